"""The files are written here, by TorchRL."""

import json

import numpy as np
import pytest

from formats.support import load
from logs.libraries import walks
from logs.libraries.checks import assert_refused, cut_off, load_every_way, spans, whole

torch = pytest.importorskip("torch")
tensordict = pytest.importorskip("tensordict")
data = pytest.importorskip("torchrl.data")


def steps(*episodes, ids=True):
    """The layout of a collector's output."""
    rows = [(e, t) for e in episodes for t in range(walks.length(e))]
    done = torch.tensor([[t + 1 == walks.length(e)] for e, t in rows])
    terminated = done & torch.tensor([[walks.terminates(e)] for e, _ in rows])
    flags = {"done": done, "terminated": terminated, "truncated": done & ~terminated}

    def seen(ahead):
        return {
            "observation": np.stack([walks.observation(e, t + ahead) for e, t in rows]),
            "step_count": torch.tensor([[t + ahead] for _, t in rows]),
        }

    content = seen(0) | {name: torch.zeros_like(done) for name in flags}
    content["action"] = torch.tensor([walks.action(e, t) for e, t in rows])
    content["next"] = seen(1) | flags | {"reward": torch.tensor([[walks.reward(e, t)] for e, t in rows])}
    if ids:
        content["collector"] = {"traj_ids": torch.tensor([e for e, _ in rows])}
    return tensordict.TensorDict(content, [len(rows)])


def two_environments(ids=True):
    """Its shape is (environment, time)."""
    return torch.stack([steps(0, 1, 2, 3, ids=ids), steps(6, 7, 4, 5, ids=ids)])


def dumped(folder, batches, capacity, ndim=1, **options):
    buffer = data.TensorDictReplayBuffer(storage=data.LazyTensorStorage(capacity, ndim=ndim), **options)
    for batch in batches:
        buffer.extend(batch)
    buffer.dumps(folder / "buffer")
    return folder / "buffer"


def test_a_buffer_below_its_capacity(tmp_path):
    path = dumped(tmp_path, [steps(0, 1, 2)], 50)
    source = load_every_way(path, tmp_path, "torchrl")
    assert spans(source) == spans(load(path / "storage")) == whole(0, 1, 2)
    assert source.values("step_count")[0] == [0, 1, 2, 3] and not source.warnings


@pytest.mark.parametrize("ids", [True, False])
def test_a_ring_that_has_wrapped(tmp_path, ids):
    source = load(dumped(tmp_path, steps(0, 1, 2, 3, ids=ids)[:14].split(3), 9))
    assert spans(source) == [(1, 1, 3), (2, 0, 6), (3, 0, 1)]
    assert [observed[0] for observed in source.values("observations")] == [1, 2, 3]


def test_flattened_batches_of_a_collector_are_sorted_by_trajectory(tmp_path):
    batches = [batch.reshape(-1) for batch in two_environments().split(5, 1)]
    assert spans(load(dumped(tmp_path, batches, 40))) == whole(*range(8))


@pytest.mark.parametrize("ids", [True, False])
@pytest.mark.parametrize(
    ("capacity", "expected"),
    [
        (60, whole(*range(8))),
        (30, whole(*range(8))),
        (24, [(0, 3, 4), *whole(1, 2, 3, 4, 5), (6, 3, 6), (7, 0, 2)]),
    ],
)
def test_a_storage_with_an_axis_of_environments(tmp_path, ids, capacity, expected):
    assert spans(load(dumped(tmp_path, two_environments(ids).split(5, 1), capacity, ndim=2))) == expected


@pytest.mark.parametrize("options", [{"capacity": 5}, {"capacity": 60, "ndim": 2, "dim_extend": 0}])
def test_a_storage_whose_rows_are_rollouts(tmp_path, options):
    assert spans(load(dumped(tmp_path, [two_environments(ids=False)], **options))) == whole(*range(8))


def test_a_tensordict_saved_by_itself(tmp_path):
    two_environments().memmap(tmp_path / "rollout")
    assert spans(load_every_way(tmp_path / "rollout", tmp_path, "torchrl")) == whole(*range(8))


def test_padded_trajectories(tmp_path):
    from torchrl.collectors.utils import split_trajectories

    split_trajectories(steps(0, 1, 2), prefix="collector").memmap(tmp_path / "padded")
    assert spans(load(tmp_path / "padded")) == whole(0, 1, 2)


def test_a_real_collector(tmp_path):
    from torchrl import collectors, envs

    env = envs.SerialEnv(2, lambda: envs.PendulumEnv().append_transform(envs.StepCounter(4)))
    env.set_seed(0)
    batches = [batch.clone() for batch in collectors.Collector(env, frames_per_batch=6, total_frames=24)]
    source = load(dumped(tmp_path, batches, 100, ndim=2))
    true = torch.cat(batches, 1).reshape(6, 4)
    assert source.each("truncated") == [True] * 6
    assert sorted(source.values("rewards")) == sorted(true["next", "reward"][..., 0].tolist())
    observed = torch.cat([true["th"], true["next", "th"][:, -1:]], 1)
    assert sorted(source.values("observations/th", final=True)) == sorted(observed.tolist())
    chosen = load(tmp_path / "buffer", columns={"observations": "th"})
    assert chosen.values("observations", final=True) == source.values("observations/th", final=True)


def test_entries_of_other_kinds(tmp_path):
    content = steps(0).apply(lambda rows: rows.bfloat16() if rows.is_floating_point() else rows)
    content["task"] = "walk"
    content["notes"] = tensordict.NonTensorStack(*"abcd")
    content["objects"] = tensordict.NonTensorStack(int, str, float, bool)
    content["with space"], content["waves"] = torch.ones(4), torch.ones(4, dtype=torch.complex64)
    content.memmap(tmp_path / "saved")
    source = load(tmp_path / "saved")
    assert spans(source) == whole(0) and source.values("with space") == [[1] * 4]
    assert source.values("task") == [["walk"] * 4] and source.values("notes") == [list("abcd")]
    assert all(name in source.warnings["columns_skipped"]["message"] for name in ("'objects'", "'waves'"))


@pytest.mark.parametrize("kind", [dict, lambda content: tensordict.TensorDict(content, [7])])
def test_plain_keys_without_flags(tmp_path, kind):
    true = steps(0, 1)
    content = {"state": true["observation"], "action": true["action"], "reward": true["next", "reward"]}
    buffer = data.ReplayBuffer(storage=data.LazyTensorStorage(10))
    buffer.extend(kind(content | {"next_state": true["next", "observation"]}))
    buffer.dumps(tmp_path / "buffer")
    source = load(tmp_path / "buffer")
    assert source.header.format == "torchrl" and source.each("length") == [4, 3]
    assert source.values("observations", final=True)[1] == [1, 0, 1, 1, 1, 2, 1, 3]


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


ONE_MORE = {"shape": [9], "dtype": "torch.float32"}


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda path: cut_off(path / "storage/next/reward.memmap"), "reward.memmap', which is cut off"),
        (lambda path: (path / "storage/action.memmap").unlink(), "missing the file 'storage/action.memmap'"),
        (lambda path: cut_off(path / "storage/next/meta.json"), "next/meta.json', which is not a JSON"),
        (
            lambda path: edit(path / "storage/meta.json", **{"../../x": ONE_MORE}),
            "leaves the dataset's folder",
        ),
        (lambda path: edit(path / "storage/storage_metadata.json", len=10), "10 steps.*shape \\[9\\]"),
        (lambda path: edit(path / "storage/storage_metadata.json", len=0), "has no steps"),
    ],
)
def test_damage(tmp_path, damage, words):
    damage(path := dumped(tmp_path, [steps(0)], 9))
    assert_refused(path, words)


def test_layouts_that_are_refused_with_a_remedy(tmp_path):
    path = dumped(tmp_path, [steps(0, 2)], 10, checkpointer=data.FlatStorageCheckpointer())
    assert_refused(path, "default checkpointer")
    tensordict.lazy_stack([steps(0), steps(4)]).memmap(tmp_path / "lazy")
    assert_refused(tmp_path / "lazy", "lazy stack.*contiguous")
