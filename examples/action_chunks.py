"""Trains a small policy on a LeRobot folder. It sees cameras and a state, and predicts a chunk of actions."""

import argparse
import itertools

import torch
from torch import nn

import replayserve
from replayserve.adapters.lerobot import LeRobotDataset

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", help="a LeRobot dataset that has `observation.state` and `action`")
parser.add_argument("--chunk", type=int, default=16, help="how many actions the policy predicts at once")
parser.add_argument("--updates", type=int, default=1000)
parser.add_argument("--image-storage", choices=["raw", "source", "zstd", "jpeg"])
parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
arguments = parser.parse_args()
torch.manual_seed(0)


class Policy(nn.Module):
    def __init__(self, meta):
        super().__init__()
        self.cameras = [key for key in meta.camera_keys if meta.shapes[key][2] == 3]
        self.see = nn.Sequential(
            nn.AdaptiveAvgPool2d(64),
            *(nn.Conv2d(3, 16, 8, stride=4), nn.ReLU(), nn.Conv2d(16, 16, 4, stride=2), nn.ReLU()),
            *(nn.Flatten(), nn.Linear(16 * 6 * 6, 32)),
        )
        inputs, outputs = (
            32 * len(self.cameras) + meta.shapes["observation.state"][0],
            meta.shapes["action"][0],
        )
        self.act = nn.Sequential(nn.Linear(inputs, 256), nn.ReLU(), nn.Linear(256, arguments.chunk * outputs))

    def forward(self, batch):
        seen = [self.see(batch[key] - 0.5) for key in self.cameras]
        return self.act(torch.cat([batch["observation.state"], *seen], dim=1)).view_as(batch["action"])


def loss_of(policy, batch):
    """The mean error of the actions that lie within their episode."""
    return (policy(batch) - batch["action"]).abs()[~batch["action_is_pad"]].mean()


def held_out_loss(policy):
    with torch.no_grad(), test.batches(32, seed=0, epochs=1) as batches:
        return torch.stack([loss_of(policy, batch) for batch in itertools.islice(batches, 20)]).mean()


dataset = replayserve.open(arguments.folder, image_storage=arguments.image_storage)
deltas = {"action": [step / dataset.info.attributes["fps"] for step in range(arguments.chunk)]}
# Both parts are normalised by the statistics of the episodes that are trained on.
normalize = {"observations/state": "standard", "actions": "quantile"}
train, test = (
    LeRobotDataset(dataset.view(split={"part": part}, normalize=normalize), deltas, device=arguments.device)
    for part in ("train", "test")
)
policy = Policy(train.meta).to(arguments.device)
optimizer = torch.optim.Adam(policy.parameters(), 1e-3)
print(f"{len(train):,} steps, with the cameras {policy.cameras}")
print(f"held-out error before training: {held_out_loss(policy):.3f}")
with train.batches(32, seed=0) as batches:
    for batch in itertools.islice(batches, arguments.updates):
        optimizer.zero_grad()
        loss_of(policy, batch).backward()
        optimizer.step()
print(f"held-out error after training: {held_out_loss(policy):.3f}")
