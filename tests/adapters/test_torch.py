import pickle
from itertools import islice

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, Subset

import replayserve
from replayserve.adapters import torch as adapter
from replayserve.adapters.torch import BatchDataset, StepDataset, WindowDataset, collate

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


def loader(dataset, workers=0, context="fork", **options):
    context = context if workers else None
    return DataLoader(
        dataset, batch_size=None, num_workers=workers, multiprocessing_context=context, **options
    )


def numbers(batches):
    return [batch.indices.tolist() for batch in batches]


def joined(batches):
    return [index for batch in batches for index in batch]


@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_workers_divide_the_stream_of_a_used_client(client, context):
    dataset = client.dataset("pendulum")
    with dataset.batches(16, seed=3) as running:
        expected = numbers(islice(running, 21))
        batches = BatchDataset(dataset, 16, seed=3, n_batches=21)
        found = numbers(loader(batches, 2, context))
        assert next(running).indices.tolist() == dataset.sample(16, seed=3, step=21).indices.tolist()
    assert found == expected
    assert len(set(map(tuple, found))) == 21
    assert not set(map(tuple, found)) & set(map(tuple, numbers(batches))), "the workers' pass was counted"


@pytest.mark.parametrize(
    ("workers", "context", "batch_size", "count"),
    [
        (0, None, 1, 6),
        (0, None, 4, 2),
        (0, None, 16, 1),
        (2, "fork", 2, 3),
        (3, "fork", 4, 2),
        (2, "spawn", 2, 3),
    ],
)
def test_ranks_get_equally_many_batches_and_cover_an_epoch(counting, workers, context, batch_size, count):
    dataset = counting(11)
    shares = [BatchDataset(dataset, batch_size, epochs=1, rank=rank, world_size=2) for rank in range(2)]
    # The ranks need not have equally many workers.
    first, second = numbers(loader(shares[0], workers, context)), numbers(loader(shares[1]))
    assert len(first) == len(second) == len(shares[0]) == len(shares[1]) == count
    assert {len(batch) for batch in first + second} == {batch_size}
    in_stream_order = joined(batch for pair in zip(first, second, strict=True) for batch in pair)
    assert sorted(in_stream_order[:11]) == list(range(11))


@pytest.mark.parametrize("workers", [0, 2])
def test_one_rank_sees_each_transition_once_with_a_short_last_batch(counting, workers):
    batches = list(loader(BatchDataset(counting(11), 3, epochs=1), workers))
    assert [len(batch.rewards) for batch in batches] == [3, 3, 3, 2]
    assert sorted(torch.cat([batch["observations"] for batch in batches])[:, 0].tolist()) == list(range(11))


@pytest.mark.parametrize("options", [{"workers": 2}, {"workers": 2, "persistent_workers": True}])
def test_each_pass_is_fresh_and_the_same_as_without_workers(counting, options):
    dataset = counting(40)
    plain, batches = (BatchDataset(dataset, 8, epochs=1, seed=1) for _ in range(2))
    expected = [numbers(plain) for _ in range(5)]
    assert len({str(epoch) for epoch in expected}) == 5
    assert all(sorted(joined(epoch)) == list(range(40)) for epoch in expected)

    with_workers = loader(batches, **options)
    assert numbers(with_workers) == expected[0]
    assert next(iter(with_workers)).indices.tolist() == expected[1][0]  # a pass that is abandoned
    assert numbers(with_workers) == expected[2]
    batches.set_epoch(1)
    assert [numbers(with_workers) for _ in range(2)] == expected[1:3]
    assert numbers(loader(batches, 3)) == expected[3]
    assert numbers(batches) == expected[4]


def test_passes_differ_when_torch_is_seeded_alike_before_each(counting):
    batches = BatchDataset(counting(40), 8, epochs=1, seed=1)
    plain, copied = (pickle.loads(pickle.dumps(batches)) for _ in range(2))
    for _ in range(3):
        torch.manual_seed(0)
        assert numbers(loader(copied, 2)) == numbers(plain)


def test_the_default_seed_follows_torch(client):
    def first_batch(seed):
        torch.manual_seed(seed)
        return next(iter(BatchDataset(client.dataset("pendulum"), 8))).indices.tolist()

    assert first_batch(0) == first_batch(0) != first_batch(1)


def test_an_epoch_of_windows(file_f):
    batches = BatchDataset(file_f, 3, length=2, epochs=1, order="sequential")
    assert len(batches) == 2
    windows = torch.cat([batch.observations for batch in batches])[..., 0]
    assert windows.tolist() == [[10, 11], [11, 12], [20, 21], [21, 22], [30, 31]]


def test_batches_of_a_buffer(client, counting, name):
    buffer = client.create_buffer(name, 100)
    buffer.extend(counting(5))
    batches = list(loader(BatchDataset(buffer, 64, n_batches=3), 2))
    assert len(batches) == 3
    assert torch.cat([batch.observations for batch in batches]).unique().tolist() == [0, 1, 2, 3, 4]
    with pytest.raises(replayserve.InvalidRequest, match="use n_batches"):
        BatchDataset(buffer, 4, epochs=1)
    with pytest.raises(replayserve.InvalidRequest, match="use BatchDataset"):
        StepDataset(buffer)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"epochs": 1, "n_batches": 2}, "not both"),
        ({"epochs": 1, "order": "uniform"}, "no epochs"),
        ({"epochs": -1}, "epochs is -1"),
        ({"rank": 2, "world_size": 2}, "rank is 2"),
        ({"step": 5}, "set_epoch"),
        ({"epochs": 1, "length": 9}, "length"),
    ],
)
def test_bad_options_are_named(file_f, options, cause):
    with pytest.raises(replayserve.InvalidRequest, match=cause):
        BatchDataset(file_f, 2, **options)


def test_a_dataset_made_before_its_process_group_is_refused(file_f, monkeypatch):
    early = BatchDataset(file_f, 2)
    monkeypatch.setattr(adapter, "_place_in_group", lambda: (1, 2))
    with pytest.raises(replayserve.InvalidRequest, match="init_process_group"):
        iter(early)
    assert (BatchDataset(file_f, 2).rank, BatchDataset(file_f, 2).world_size) == (1, 2)


def test_steps_are_sliced_like_a_list(file_f):
    steps, observations = StepDataset(file_f), [10, 11, 12, 20, 21, 22, 30, 31]
    assert len(steps) == 8
    assert steps[-1].keys() == {"observations", "actions"}
    assert (steps[-1].observations.tolist(), steps[-1].actions.tolist()) == ([31], [pytest.approx(0.8)])
    for part in (slice(2, 6), slice(None, None, -3), slice(5, 5)):
        assert isinstance(steps[part], StepDataset)
        assert [step.observations.item() for step in steps[part]] == observations[part]
    assert steps[2:][1:][0].observations.item() == 20
    with pytest.raises(IndexError, match="no item 4"):
        steps[2:6][4]


@pytest.mark.parametrize("collate_fn", [collate, None])
def test_a_batch_of_steps_is_one_request(file_f, monkeypatch, collate_fn):
    steps, requests, post = StepDataset(file_f), [], replayserve.Dataset._post
    monkeypatch.setattr(replayserve.Dataset, "_post", lambda *call: requests.append(call) or post(*call))
    batches = list(DataLoader(Subset(steps, [7, 0, 0, 5, 3]), batch_size=3, collate_fn=collate_fn))
    assert [batch.observations.tolist() for batch in batches] == [[[31], [10], [10]], [[22], [20]]]
    assert len(requests) == 2


def test_nested_steps_collate_from_a_plain_list(client, name):
    rows = np.arange(4, dtype=np.float32)[:, None]
    observations = {"arm": rows, "pair": (rows + 10, rows + 20)}
    steps = StepDataset(
        client.create(name, observations, np.arange(4), np.ones(4), terminals=np.zeros(4, bool))
    )
    batch = collate([steps[3], steps[1]])
    assert batch.observations["arm"].tolist() == [[3], [1]]
    assert batch.observations["pair"][1].tolist() == [[23], [21]]
    assert (batch.actions.tolist(), batch.actions.dtype) == ([[3], [1]], torch.int64)


def test_windows_for_diffusion_policy_through_workers(file_f):
    windows = WindowDataset(
        file_f.view(episodes=[0]), 4, pad_before=1, pad_after=2, padding="edge", lengths={"observations": 2}
    )
    batches = list(
        DataLoader(windows, batch_size=2, num_workers=2, multiprocessing_context="fork", collate_fn=collate)
    )
    assert torch.cat([batch.observations for batch in batches])[..., 0].tolist() == [
        [10, 10],
        [10, 11],
        [11, 12],
    ]
    rewards = torch.cat([batch.rewards for batch in batches])[..., 0]
    assert rewards.tolist() == [[1, 1, 2, 3], [1, 2, 3, 3], [2, 3, 3, 3]]


def test_text_passes_through_data_loaders(robot):
    tasks, fields = [f"do {number}" for number in range(6)], ["task", "observations"]
    batches = BatchDataset(robot, 4, epochs=1, order="sequential", fields=fields)
    first, last = DataLoader(batches, batch_size=None)
    assert [*first.task, *last.task] == tasks and last.observations[:, 0, 0, 0].tolist() == [4, 5]
    steps, windows = StepDataset(robot, fields=fields), WindowDataset(robot, 2, fields=fields)
    assert (steps[1].task, windows[2].task) == ("do 1", tasks[3:5])
    assert list(next(iter(DataLoader(steps, batch_size=3))).task) == tasks[:3]
    assert list(map(list, next(iter(DataLoader(windows, batch_size=2))).task)) == [tasks[:2], tasks[1:3]]
    for dataset, expected in [(steps, tasks[:2]), (windows, [tasks[:2], tasks[1:3]])]:
        assert next(iter(DataLoader(dataset, batch_size=2, collate_fn=collate))).task.tolist() == expected
        assert collate([dataset[0], dataset[1]]).task.tolist() == expected


def test_text_stays_on_the_host_in_a_mix_and_in_a_moved_batch(robot, client, name):
    buffer, options = client.create_buffer(name, 8), {"fields": ["task", "rewards"], "device": "cpu"}
    buffer.extend(robot)
    with replayserve.mix(robot.batches(3, **options), buffer.batches(5, **options)) as batches:
        batch = next(batches)
    assert batch.task.tolist() == [f"do {reward:.0f}" for reward in batch.rewards.ravel().tolist()]
    assert isinstance(batch.sources, torch.Tensor) and batch.sources.sum() == 5
    moved = robot.take([4], fields=["task", "observations", "indices"]).to("cpu")
    assert moved.task.tolist() == ["do 4"] and isinstance(moved.observations, torch.Tensor)
    assert (moved[0].observation == 4).all() and (moved[0].next_transition.next_observation == 6).all()
    assert robot[1].columns["task"].tolist() == ["do 3", "do 4", "do 5"]
    assert [step.observation[0, 0, 0] for step in robot[1]] == [3, 4, 5]


def test_offsets_take_the_place_of_a_length(client):
    dataset, offsets = client.dataset("pendulum").view(episodes=[0]), {"actions": range(-1, 3)}
    expected = dataset.take_windows(range(200), offsets=offsets, device="cpu")
    batches = list(BatchDataset(dataset, 64, offsets=offsets, epochs=1, order="sequential"))
    assert torch.equal(torch.cat([batch.actions for batch in batches]), expected.actions)
    windows = WindowDataset(dataset, offsets=offsets)
    assert len(windows) == 200 and windows[199].masks["actions"].tolist() == [1, 1, 0, 0]
