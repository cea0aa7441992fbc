"""Tensors, shared frames and compression all deliver what plain HTTP does."""

from itertools import islice

import numpy as np
import pytest

import oracle
import replayserve
from harness import needs_cuda
from proxy import Proxy
from replayserve._arrays.nesting import map_leaves

DEVICES = ["cpu", pytest.param("cuda", marks=needs_cuda)]


def as_numpy(batch):
    return map_leaves(lambda tensor: tensor.cpu().numpy(), batch.as_dict())


@pytest.mark.parametrize("device", [None, *DEVICES])
@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize("shape", [(2, 5, 5), (5, 6, 3), (3, 4)])
def test_stacked_images_arrive_as_plain_http_gives_them(server, name, shape, compress, device):
    if device:
        pytest.importorskip("torch")
    images = np.random.default_rng(0).integers(0, 256, (20, *shape), np.uint8)
    dataset = server.client(compress=compress, gather="server").create(
        name, images, np.zeros(20), np.zeros(20), terminals=np.arange(20) % 5 == 4
    )
    for action, batches, options in [
        ("sample", dataset.batches, {}),
        ("windows", dataset.window_batches, {"length": 3, "pad_before": 1}),
    ]:
        options |= {"batch_size": 4, "seed": 0, "n_frames": 3}
        for step, batch in enumerate(islice(batches(**options, device=device), 8)):
            _, plain = server.http("POST", f"/v1/datasets/{name}/{action}", options | {"step": step}).frame
            oracle.assert_same(as_numpy(batch) if device else batch, plain)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("gather", ["server", "trainer", "device"])
def test_tensors_are_on_the_device_and_independent(client, device, gather):
    torch = pytest.importorskip("torch")
    pendulum = client.dataset("pendulum")
    batches = list(islice(pendulum.batches(256, seed=0, device=device, gather=gather), 400))
    for found, expected in zip(batches, pendulum.batches(256, seed=0), strict=False):
        assert {tensor.device.type for tensor in found.as_dict().values()} == {device}
        oracle.assert_same(as_numpy(found), expected)
    oracle.assert_same(as_numpy(expected.to(device)), expected)
    assert batches[0][0].observation.shape == (3,)
    weight = torch.ones(1, requires_grad=True, device=device)
    loss = (batches[3].observations * weight).sum()
    batches[3].rewards *= 2
    batches[4].observations *= 2
    loss.backward()
    assert weight.grad.item() == pytest.approx(batches[3].observations.sum().item())
    mixed = next(replayserve.mix(pendulum.batches(2, device=device), pendulum.batches(2, device=device)))
    assert (mixed.sources.tolist(), mixed.sources.device.type) == ([0, 1, 0, 1], device)


def test_images_are_compressed_on_a_slow_link(server, client):
    with (
        Proxy(server.port, bytes_per_second=10e6) as proxy,
        replayserve.Client(proxy.url, gather="server") as slow,
    ):
        batches = list(islice(slow.dataset("pendulum-pixels").batches(32, seed=0, n_frames=4), 60))
    oracle.assert_same(batches[-1], client.dataset("pendulum-pixels").sample(32, seed=0, step=59, n_frames=4))
    assert proxy.reply_bytes < sum(2 * batch.observations.nbytes for batch in batches) / 10


@pytest.mark.parametrize(
    ("accepted", "encoding"),
    [("gzip", None), ("gzip, zstd", "zstd"), ("zstd;q=0, br", None), ("zstd;q=0.5", "zstd")],
)
def test_zstd_goes_only_to_those_who_ask(server, accepted, encoding):
    answer = server.http(
        "POST", "/v1/datasets/pendulum/sample", {"batch_size": 4}, {"Accept-Encoding": accepted}
    )
    assert (answer.status, answer.headers["content-encoding"]) == (200, encoding)


@pytest.mark.parametrize("shape", [(2, 5, 5), (5, 6, 3), (3, 4)])
def test_the_way_to_a_gpu_gives_the_same_on_torchs_cpu_device(server, client, name, shape):
    pytest.importorskip("torch")
    from replayserve import frame
    from replayserve._arrays import tensors

    images = np.random.default_rng(0).integers(0, 256, (20, *shape), np.uint8)
    client.create(name, images, np.zeros(20), np.zeros(20), terminals=np.arange(20) % 5 == 4)
    route, options = f"/v1/datasets/{name}/sample", {"batch_size": 4, "seed": 0, "n_frames": 3}
    body = server.http("POST", route, options | {"share_frames": True}).body
    transfer = tensors.Transfer(tensors.resolve("cpu"))
    block = transfer.allocate(len(body))
    block.data[:] = body
    found = {key: tensor.numpy() for key, tensor in transfer.tensors(frame.decode(block)).items()}
    oracle.assert_same(found, server.http("POST", route, options).frame[1])
