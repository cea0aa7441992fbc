"""`gather="device"`: what it holds, what it launches, and what it refuses."""

from collections import Counter
from itertools import islice

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import replayserve
from gathering.support import assert_whole, steps
from harness import needs_cuda
from replayserve._gather.base import DeviceFull
from replayserve._gather.torch_backend import TorchBackend
from replayserve._storage import resident

ON_CPU = {"gather": "device", "device": "cpu"}
# Each of these makes the host wait for a GPU, since its result or its size depends on the data.
SYNCHRONISING = {"_local_scalar_dense", "nonzero", "masked_select", "equal", "is_nonzero", "unique"}


class Operations(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.counts[function.overloadpacket.__name__] += 1
        return function(*args, **kwargs or {})


def test_one_launch_gathers_many_batches_and_nothing_waits_for_the_device(client):
    view = client.dataset("pendulum").view(observation_normalize="standard", action_clip=[-1, 1])
    with view.window_batches(16, 4, pad_before=3, **ON_CPU) as batches:
        next(batches)
        with Operations() as operations:
            assert sum(1 for _ in islice(batches, 2000)) == 2000
    assert 0 < operations.counts["index_select"] < 100
    assert not SYNCHRONISING & operations.counts.keys()


@needs_cuda
def test_cuda_reports_no_synchronisation(client):
    view = client.dataset("pendulum-pixels").view(action_normalize="min_max")
    with view.batches(32, n_frames=4, gather="device", device="cuda") as batches:
        next(batches)
        torch.cuda.set_sync_debug_mode("error")
        try:
            assert all(batch.observations.is_cuda for batch in islice(batches, 2000))
        finally:
            torch.cuda.set_sync_debug_mode("default")


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])
def test_batches_are_independent_of_each_other_and_of_the_columns(client, device):
    dataset, options = client.dataset("pendulum"), {"gather": "device", "device": device}
    with dataset.batches(8, order="sequential", **options) as batches:
        *_, used, changed = islice(batches, 4)
    weight = torch.ones(3, device=device, requires_grad=True)
    loss = (used.observations * weight).sum()
    changed.observations.zero_()
    used.next_rewards.zero_()
    loss.backward()
    assert torch.equal(weight.grad, used.observations.sum(0)) and used.rewards.all()
    assert_whole(dataset, **options)


def test_views_and_calls_share_one_copy_of_the_columns_that_they_need(client, monkeypatch):
    uploaded, extend = [], TorchBackend.extend
    monkeypatch.setattr(
        TorchBackend, "extend", lambda self, columns: (uploaded.append([*columns]), extend(self, columns))
    )
    dataset = client.dataset("pendulum")
    dataset.sample(4, fields=["actions", "rewards"], view={"reward_scale": 2}, **ON_CPU)
    for part in ("train", "test"):
        assert_whole(dataset.view(split={"part": part}, observation_normalize="standard"), **ON_CPU)
    assert uploaded == [["actions"], ["observations"]]


def test_data_that_does_not_fit_is_refused_before_any_download(distant_client, name, cache, monkeypatch):
    dataset = distant_client.create(name, **steps(1000))
    monkeypatch.setattr(resident, "free_bytes", lambda device: 100_000)
    sizes = r"need 266,640 bytes \(observations 258,560, actions 8,080\), and 100,000 are free"
    with pytest.raises(replayserve.TooLarge, match=sizes):
        next(dataset.batches(4, **ON_CPU))
    assert not cache.exists()
    assert_whole(dataset, fields=["actions"], **ON_CPU)


def test_a_device_that_fills_meanwhile_is_refused_too_and_can_be_tried_again(client, monkeypatch):
    def reserve(*_):
        raise DeviceFull("out of memory")

    batches = client.dataset("pendulum").batches(4, **ON_CPU)
    with monkeypatch.context() as patch, pytest.raises(replayserve.TooLarge, match="does not fit on cpu"):
        patch.setattr(TorchBackend, "reserve", reserve)
        next(batches)
    assert len(next(batches)) == 4
