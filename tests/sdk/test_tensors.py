"""What `device=` asks of torch, which has to hold from the oldest release that pyproject.toml admits."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext

import numpy as np
import pytest
import torch

import oracle
import replayserve
from harness import needs_cuda
from replayserve._arrays import tensors

DTYPES = [
    "bool",
    "int8",
    "uint8",
    "int16",
    "uint16",
    "int32",
    "uint32",
    "int64",
    "uint64",
    "float16",
    "float64",
]


@pytest.fixture
def gpu_calls(monkeypatch):
    """Stands in for a GPU under torch 2.4, where a stream is no context manager, and lists the calls to it.

    This shows which calls are made and in what order. Only the tests that need CUDA show what a GPU does.
    """
    calls, streams, empty = [], ["the trainer's stream"], torch.empty

    class Stream:
        def __init__(self, device):
            self.device = device

        def __str__(self):
            return "the side stream"

        def synchronize(self):
            calls.append(f"wait for {self}")

    @contextmanager
    def select(stream):
        streams.append(stream)
        yield
        streams.pop()

    def allocate(*shape, pin_memory, **options):
        calls.append("pin" if pin_memory else "allocate")
        return empty(*shape, **options)

    def copy(tensor, device, non_blocking):
        calls.append(f"copy on {streams[-1]}")
        return tensor.clone()

    monkeypatch.setattr(torch.cuda, "Stream", Stream)
    monkeypatch.setattr(torch.cuda, "stream", select)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda device: streams[-1])
    monkeypatch.setattr(torch.cuda, "device", nullcontext)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "empty", allocate)
    monkeypatch.setattr(torch.Tensor, "to", copy)
    monkeypatch.setattr(torch.Tensor, "record_stream", lambda _, stream: calls.append(f"keep for {stream}"))
    # The real function remembers its streams, and later tests may have a real GPU.
    monkeypatch.setattr(tensors, "_side_stream", tensors._side_stream.__wrapped__)
    return calls


def test_a_transfer_copies_once_on_a_side_stream_that_it_never_enters(gpu_calls):
    arrays = {dtype: np.arange(6).reshape(3, 2).astype(dtype) for dtype in DTYPES}
    moved = tensors.move(arrays, "cuda:0")
    assert gpu_calls == [
        "pin",
        "copy on the side stream",
        "wait for the side stream",
        "keep for the trainer's stream",
    ]
    oracle.assert_same({name: tensor.numpy() for name, tensor in moved.items()}, arrays)


def test_a_group_that_the_trainer_gathers_takes_the_same_way(client, gpu_calls):
    dataset = client.dataset("pendulum-pixels")
    moved = dataset.sample(8, seed=0, step=0, n_frames=2, gather="trainer", device="cuda:0")
    assert gpu_calls == [
        "pin",
        "copy on the side stream",
        "wait for the side stream",
        "keep for the trainer's stream",
    ]
    found = {name: tensor.numpy() for name, tensor in moved.as_dict().items()}
    oracle.assert_same(found, dataset.sample(8, seed=0, step=0, n_frames=2, gather="server"))


@needs_cuda
def test_threads_transfer_at_once_and_keep_their_own_stream():
    def transfer_many(mark):
        arrays = {"rows": np.full(1 << 20, mark, np.int32)}
        with torch.cuda.stream(own := torch.cuda.Stream()):
            for _ in range(200):
                assert (tensors.move(arrays, "cuda")["rows"] == mark).all()
                assert torch.cuda.current_stream() == own

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(transfer_many, range(4)))


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])
def test_every_dtype_is_gathered_delivered_and_mixed(any_client, name, device):
    steps = np.arange(12)
    observations = {dtype: np.stack([steps, steps % 2], 1).astype(dtype) for dtype in DTYPES}
    dataset = any_client.create(name, observations, steps % 3, steps, terminals=steps % 4 == 3)

    def mixed(**options):
        parts = (
            dataset.batches(5, seed=seed, float32=False, fields=["observations", "indices"], **options)
            for seed in (0, 1)
        )
        return next(replayserve.mix(*parts))

    batch = mixed(device=device)
    rows = batch.indices.cpu().numpy()
    found = {dtype: tensor.cpu().numpy() for dtype, tensor in batch.observations.items()}
    oracle.assert_same(found, {dtype: column[rows] for dtype, column in observations.items()})
    np.testing.assert_array_equal(rows, mixed().indices)
