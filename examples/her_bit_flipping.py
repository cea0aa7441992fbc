"""DQN with hindsight experience replay learns to turn one string of bits into another, through a buffer.

Only the exact goal pays, and random flips almost never find it. So the buffer draws a state that each episode
reached later, and the learner pretends that this was the goal.
"""

import argparse
import copy
import uuid
from itertools import islice

import numpy as np
import torch
from torch import nn

import replayserve

ENVIRONMENTS, BATCH_SIZE, UPDATES_PER_ROUND, GAMMA = 64, 256, 20, 0.9
HINDSIGHT = {"future": 1, "min_offset": 0, "source": "next_observations/achieved_goal"}


def values(network, states, goals):
    """Of flipping each bit."""
    return network(torch.cat([torch.as_tensor(states), torch.as_tensor(goals)], 1) * 2.0 - 1)


@torch.no_grad()
def play(network, random, count, bits, epsilon=0.0, buffer=None):
    """Runs `count` episodes side by side, and returns the share of them that met their goals."""
    states, goals = random.integers(2, size=(2, count, bits), dtype=np.uint8)
    is_solved = np.zeros(count, bool)
    for step in range(bits):
        best = values(network, states, goals).argmax(1).numpy()
        actions = np.where(random.random(count) < epsilon, random.integers(bits, size=count), best)
        following = states ^ np.eye(bits, dtype=np.uint8)[actions]
        is_met = (following == goals).all(1)
        if buffer is not None:
            buffer.add(  # row i goes to stream i
                {"achieved_goal": states, "desired_goal": goals},
                actions,
                is_met - 1.0,
                terminals=np.zeros(count, bool),
                timeouts=np.full(count, step == bits - 1),
                next_observations={"achieved_goal": following, "desired_goal": goals},
            )
        states, is_solved = following, is_solved | is_met
    return is_solved.mean()


def loss_of(batch, network, target, share):
    goals, relabelled = batch.observations["desired_goal"], int(share * len(batch))
    goals[:relabelled] = batch.hindsight[:relabelled]
    states, following = batch.observations["achieved_goal"], batch.next_observations["achieved_goal"]
    with torch.no_grad():  # each flip costs 1 until the goal is met
        is_missed = (following != goals).any(1)
        targets = is_missed * (-1 + GAMMA * values(target, following, goals).amax(1).clamp(max=0))
    return (values(network, states, goals).gather(1, batch.actions)[:, 0] - targets).square().mean()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bits", type=int, default=15)
    parser.add_argument("--rounds", type=int, default=60, help=f"each has {UPDATES_PER_ROUND} updates")
    parser.add_argument("--hindsight", type=float, default=0.8, help="the share of rows that get a new goal")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(args.seed)

    random = np.random.default_rng(args.seed)
    network = nn.Sequential(nn.Linear(2 * args.bits, 256), nn.ReLU(), nn.Linear(256, args.bits))
    optimizer = torch.optim.Adam(network.parameters(), 3e-3)
    print(f"share solved before training: {play(network, random, 1000, args.bits):.3f}")

    buffer = replayserve.Client().create_buffer(
        f"bits-{uuid.uuid4().hex[:8]}",
        50_000,
        n_streams=ENVIRONMENTS,
        complete_episodes_only=True,
        durable=False,
    )
    try:
        with buffer.batches(
            BATCH_SIZE, seed=args.seed, goals={"hindsight": HINDSIGHT}, device="cpu"
        ) as batches:
            for _ in range(args.rounds):
                play(network, random, ENVIRONMENTS, args.bits, epsilon=0.2, buffer=buffer)
                target = copy.deepcopy(network)
                for batch in islice(batches, UPDATES_PER_ROUND):
                    optimizer.zero_grad()
                    loss_of(batch, network, target, args.hindsight).backward()
                    optimizer.step()
    finally:
        buffer.delete()
    print(f"share solved after training: {play(network, random, 1000, args.bits):.3f}")


if __name__ == "__main__":
    main()
