"""Checks that need the real LeRobot. `test_real_lerobot.py` runs this in its environment, with a folder."""

import sys
from pathlib import Path

import numpy as np
import torch
from lerobot.datasets.dataset_tools import delete_episodes
from lerobot.datasets.factory import resolve_delta_timestamps
from lerobot.datasets.lerobot_dataset import LeRobotDataset as Theirs
from lerobot.policies.act.configuration_act import ACTConfig
from lerobot.policies.factory import make_policy, make_pre_post_processors
from torch.utils.data import DataLoader, default_collate

import replayserve
from replayserve.adapters.lerobot import LeRobotDataset

FPS, LENGTHS = 30, (12, 21, 7)
FEATURES = {
    "observation.images.top": {
        "dtype": "video",
        "shape": (64, 96, 3),
        "names": ["height", "width", "channels"],
    },
    "observation.images.wrist": {
        "dtype": "image",
        "shape": (64, 96, 3),
        "names": ["height", "width", "channels"],
    },
    "observation.state": {"dtype": "float32", "shape": (4,), "names": list("abcd")},
    "action": {"dtype": "float32", "shape": (2,), "names": ["x", "y"]},
    "action.force": {"dtype": "float64", "shape": (1,), "names": None},
    "contacts": {"dtype": "int32", "shape": (2, 3), "names": None},
    "note": {"dtype": "string", "shape": (1,), "names": None},
    "next.reward": {"dtype": "float32", "shape": (1,), "names": None},
    "next.done": {"dtype": "bool", "shape": (1,), "names": None},
}
DELTAS = [
    None,
    {
        "observation.images.top": [-3 / FPS, 0],
        "observation.images.wrist": [0],
        "observation.state": [1 / FPS, -20 / FPS, 1 / FPS],
        "action": [step / FPS for step in range(-1, 16)],
        "next.reward": [0, 1 / FPS],
        "next.done": [2 / FPS],
    },
    {"observation.images.top": [-1 / FPS], "action.force": [0, 1], "contacts": [0, 1]},
]


def record(folder):
    dataset, random = Theirs.create("local/recorded", FPS, FEATURES, root=folder), np.random.default_rng(0)
    for episode, length in enumerate(LENGTHS):
        for step in range(length):
            frame = np.full((64, 96, 3), (60 * episode, 90, 200), np.uint8)
            frame[8:40, 4 * step :][:, :6] = 255
            state = random.normal(size=4).astype(np.float32)
            values = [
                frame,
                frame[::-1].copy(),
                state,
                np.tanh(state[:2] + state[2:]),
                np.array([0.1 * step]),
            ]
            values += [np.full((2, 3), step, np.int32), f"step {step}", np.float32([step])]
            values += [np.array([step >= length - 2])]
            task = "stack the cups" if step > 15 else f"task {episode % 2}"
            dataset.add_frame(dict(zip(FEATURES, values, strict=True)) | {"task": task})
        dataset.save_episode(parallel_encoding=False)
    dataset.finalize()


def assert_equal(ours, theirs):
    assert ours.keys() == theirs.keys(), ours.keys() ^ theirs.keys()
    for key, expected in theirs.items():
        if isinstance(expected, torch.Tensor):
            torch.testing.assert_close(
                ours[key], expected, rtol=0, atol=0, msg=lambda text, key=key: f"{key}: {text}"
            )
        else:
            assert ours[key] == expected, key


def whole(dataset):
    return default_collate([dataset[index] for index in range(len(dataset))])


def check_batches(client, folder):
    datasets = [
        client.upload(f"beside-{each}", folder, image_storage=each, overwrite=True)
        for each in ("raw", "source")
    ]
    for deltas, episodes in zip(DELTAS, (None, None, [0, 2]), strict=True):
        theirs = Theirs("local/recorded", folder, episodes, delta_timestamps=deltas)
        expected = whole(theirs)
        for dataset in datasets:
            for gather in ("server", "trainer", "device"):
                ours = LeRobotDataset(dataset, deltas, episodes=episodes, gather=gather)
                assert_equal(ours.take(range(len(ours))), expected)
            assert_equal(next(iter(DataLoader(ours, len(theirs), num_workers=1))), expected)
            assert_equal(ours[-1], theirs[len(theirs) - 1])

    for key, feature in theirs.meta.features.items():
        assert ours.meta.features[key] == {name: feature[name] for name in ("dtype", "shape", "names")}
    assert ours.meta.camera_keys == theirs.meta.camera_keys and ours.meta.tasks.equals(theirs.meta.tasks)
    for key in ("observation.state", "action", "next.reward", "observation.images.wrist"):
        for name in ("min", "max", "mean", "count", *["std"] * ("images" not in key)):
            np.testing.assert_allclose(
                ours.meta.stats[key][name], theirs.meta.stats[key][name], 1e-4, 1e-5, strict=False
            )
            assert ours.meta.stats[key][name].shape == theirs.meta.stats[key][name].shape
    return datasets


def check_exports(datasets, folder):
    expected = whole(Theirs("local/recorded", folder, delta_timestamps=DELTAS[1]))
    for dataset in datasets:
        out = dataset.dump(folder.with_name(dataset.name), "lerobot")
        for backend in ("torchcodec", "pyav"):
            exported = Theirs("local/exported", out, delta_timestamps=DELTAS[1], video_backend=backend)
            assert_equal(whole(exported), expected)


def check_export_of_another_format(client, folder):
    """LeRobot's tools make the statistics of an edited dataset from those of its episodes."""
    random, steps = np.random.default_rng(0), np.arange(12)
    frames, actions = random.integers(0, 255, (12, 3, 16, 20), np.uint8), random.random((12, 2), np.float32)
    dataset = client.create("beside-arrays", frames, actions, steps, terminals=steps % 4 == 3, overwrite=True)
    exported = Theirs("local/arrays", dataset.dump(folder / "arrays", "lerobot", lossy=True))
    assert torch.equal(exported[5]["observation.image"], LeRobotDataset(dataset)[5]["observation.image"])
    stats = delete_episodes(exported, [1], folder / "shorter").meta.stats
    expected = dataset.view(episodes=[0, 2]).compute_stats(["actions"])["action"]
    np.testing.assert_allclose(stats["action"]["std"], expected["std"], 1e-6)
    assert stats["observation.image"]["mean"].shape == (3, 1, 1)


def check_act(dataset):
    torch.manual_seed(0)
    sizes = {
        "chunk_size": 8,
        "n_action_steps": 8,
        "dim_model": 64,
        "dim_feedforward": 128,
        "n_encoder_layers": 1,
    }
    config = ACTConfig(device="cpu", pretrained_backbone_weights=None, n_vae_encoder_layers=1, **sizes)
    keys = ["observation.images.top", "observation.state", "action"]
    meta = LeRobotDataset(dataset, keys=keys).meta
    policy = make_policy(config, ds_meta=meta)
    preprocess, _ = make_pre_post_processors(config, dataset_stats=meta.stats)
    optimizer, losses = torch.optim.AdamW(policy.parameters(), 3e-4), []
    with LeRobotDataset(dataset, resolve_delta_timestamps(config, meta), keys=keys).batches(
        8, seed=0, epochs=8
    ) as batches:
        for batch in batches:
            loss, _ = policy.forward(preprocess(batch))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
    print(
        f"ACT's loss went from {np.mean(losses[:5]):.2f} to {np.mean(losses[-5:]):.2f} in {len(losses)} steps"
    )
    assert np.mean(losses[-5:]) < np.mean(losses[:5]) / 2


if __name__ == "__main__":
    recorded = Path(sys.argv[1]) / "recorded"
    record(recorded)
    with replayserve.Client() as connected:
        uploaded = check_batches(connected, recorded)
        check_exports(uploaded, recorded)
        check_export_of_another_format(connected, recorded.parent)
        check_act(uploaded[1])
