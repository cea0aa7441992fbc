"""A goal-conditioned policy learns to steer a point through a maze, from walks that record no goals.

The server pairs each step with a place that its walk came to later, and the policy imitates the action that
led there. This is goal-conditioned behavioural cloning.
"""

import argparse
import uuid
from itertools import islice

import numpy as np
import torch
from torch import nn

import replayserve

MAZE = """
#########
#...#...#
###.#.#.#
#...#.#.#
#.###.#.#
#.....#.#
#########
"""
IS_WALL = np.array([list(row) for row in MAZE.split()]) == "#"
CELLS = np.argwhere(~IS_WALL)  # a cell's centre has whole coordinates
SPEED, STEPS = 0.4, 100


def cell_of(points):
    return tuple(np.rint(points).astype(int).T)


def move(points, actions):
    """Along each axis, a point moves unless that would take it into a wall."""
    for axis in np.eye(2):
        moved = points + SPEED * np.clip(actions, -1, 1) * axis
        points = np.where(IS_WALL[cell_of(moved)][:, None], points, moved)
    return np.float32(points)


def walks(random, count):
    """The arguments of `create` for noisy walks, each of which heads for one random cell and stays there."""
    is_near = np.abs(CELLS[:, None] - CELLS).sum(2) <= 1
    distances = np.where(np.eye(len(CELLS)), 0, np.inf)
    for _ in CELLS:
        distances = np.minimum(distances, np.where(is_near[..., None], distances, np.inf).min(1) + 1)
    next_cell = np.where(is_near[..., None], distances, np.inf).argmin(1)  # [from, to]

    starts, ends = random.integers(len(CELLS), size=(2, count))
    points, actions = [np.float32(CELLS[starts])], []
    for _ in range(STEPS):
        here = np.abs(points[-1][:, None] - CELLS).sum(2).argmin(1)
        heading = np.clip(2 * (CELLS[next_cell[here, ends]] - points[-1]), -1, 1)
        actions.append(np.float32(np.clip(random.normal(heading, 0.5), -1, 1)))
        points.append(move(points[-1], actions[-1]))
    return {
        "observations": np.stack(points[:-1], 1).reshape(-1, 2),
        "actions": np.stack(actions, 1).reshape(-1, 2),
        "rewards": np.zeros(count * STEPS),
        "terminals": np.zeros(count * STEPS, bool),
        "timeouts": np.arange(count * STEPS) % STEPS == STEPS - 1,
    }


@torch.no_grad()
def evaluate(policy, numbers):
    """The share of all pairs of different cells for which the policy gets from the first to the second."""
    points, goals = CELLS[np.argwhere(~np.eye(len(CELLS), dtype=bool)).T]
    has_arrived = np.zeros(len(points), bool)
    for _ in range(STEPS):
        seen = [(each + numbers["shift"]) * numbers["scale"] for each in (points, goals)]
        points = move(points, policy(torch.tensor(np.hstack(seen), dtype=torch.float32)).numpy())
        has_arrived |= np.linalg.norm(points - goals, axis=1) < 0.5
    return has_arrived.mean()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--updates", type=int, default=1500)
    parser.add_argument("--goals", default="future", choices=["future", "final", "episode", "random"])
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(args.seed)

    policy = nn.Sequential(nn.Linear(4, 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 2))
    optimizer = torch.optim.Adam(policy.parameters(), 3e-3)
    client = replayserve.Client()
    dataset = client.create(f"maze-{uuid.uuid4().hex[:8]}", **walks(np.random.default_rng(args.seed), 1000))
    try:
        view = dataset.view(observation_normalize="standard")  # goals are normalised like observations
        numbers = view.info.normalization["observation"]
        print(f"share of goals reached before training: {evaluate(policy, numbers):.3f}")
        with view.batches(256, seed=args.seed, goals={"goals": {args.goals: 1}}, device="cpu") as batches:
            for batch in islice(batches, args.updates):
                optimizer.zero_grad()
                actions = policy(torch.cat([batch.observations, batch.goals], 1))
                (actions - batch.actions).square().mean().backward()
                optimizer.step()
    finally:
        client.delete(dataset.name)
    print(f"share of goals reached after training: {evaluate(policy, numbers):.3f}")


if __name__ == "__main__":
    main()
