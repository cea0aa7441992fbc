"""Which place is chosen, and that adapters and DataLoader workers get it unchanged."""

import os
import shutil
import sys

import pytest

import replayserve
from gathering.support import as_bytes, assert_whole, first, output_of, start_python, steps
from replayserve._storage import description
from sdk.gateway import Gateway, answering

NO_ROUTE = b'{"code": "not_found", "detail": "Not Found; the routes are listed at /docs"}'


def test_on_one_machine_only_plans_cross_the_socket(client, cache):
    batches = client.dataset("pendulum-pixels").batches(32, n_frames=4, prefetch=0)
    assert batches.gather == "trainer"
    nbytes = sum(next(batches).observations.nbytes for _ in range(20))
    assert client.received_bytes < nbytes / 50
    assert not cache.exists()


def shares_on_the_wire(client, name, batch_size, **options):
    """For three like calls, the bytes received as a share of the observations'. Each batch is checked."""
    dataset, shares = client.dataset(name), []
    for step in range(3):
        before = client.received_bytes
        batch = dataset.sample(batch_size, seed=0, step=step, **options)
        shares.append((client.received_bytes - before) / batch.observations.nbytes)
        assert (batch.observations == steps(1000)["observations"][batch.indices]).all()
    return shares


def test_auto_leaves_repeated_small_calls_to_a_server_on_this_machine(server, client, name, monkeypatch):
    client.create(name, **steps(1000))
    assert [share > 1 for share in shares_on_the_wire(client, name, 256)] == [False, True, True]
    assert max(shares_on_the_wire(client, name, 4096)) < 1
    assert max(shares_on_the_wire(client, name, 256, gather="trainer")) < 1
    monkeypatch.setenv("REPLAYSERVE_STORE", str(server.store))
    monkeypatch.setattr(description, "this_machine", lambda: "another")
    assert max(shares_on_the_wire(client, name, 255)) < 1


def test_a_small_call_over_the_servers_limit_on_replies_keeps_its_plan(serve):
    with serve("--set", "max_reply_bytes=100kB").client() as client:
        client.create("data", **steps(1000))
        assert max(shares_on_the_wire(client, "data", 256)) < 1


def test_a_call_overrides_the_client_which_overrides_the_variable(server, monkeypatch):
    monkeypatch.setenv("REPLAYSERVE_GATHER", "server")
    assert server.client().dataset("pendulum").batches(4).gather == "server"
    dataset = server.client(gather="device").dataset("pendulum")
    assert dataset.batches(4, device="cpu").gather == "device"
    assert dataset.view(top_fraction=0.5).window_batches(4, 2, gather="server").gather == "server"
    assert dataset.batches(4).gather == "trainer"  # there is no device to hold the rows
    assert dataset[0][0].next_transition.index == 1


def test_bad_values_are_refused_by_name(server, client, monkeypatch):
    dataset = client.dataset("pendulum")
    for call, message in [
        (
            lambda: server.client(gather="local"),
            "gather is 'local'; choose from: auto, server, trainer, device",
        ),
        (lambda: dataset.sample(4, gather=True), "gather is True"),
        (lambda: dataset.batches(4, gather=["server"]), r"gather is \['server'\]"),
        (lambda: dataset.batches(4, gather="device"), "give device= too"),
        (lambda: dataset.batches(4, gather="device", device="meta"), "needs a CUDA device or 'cpu'"),
        (lambda: dataset.sample(4, fields=["nothing"]), "unknown field 'nothing'"),
        (lambda: next(dataset.batches(0, gather="trainer")), "batch_size is 0"),
    ]:
        with pytest.raises(replayserve.InvalidRequest, match=message):
            call()
    assert dataset.batches(4).gather == "trainer"
    monkeypatch.setenv("REPLAYSERVE_GATHER", "gpu")
    with pytest.raises(replayserve.InvalidRequest, match="REPLAYSERVE_GATHER is 'gpu'"):
        server.client()


def test_buffers_are_gathered_by_the_server(server, name):
    with server.client(gather="trainer") as client:
        buffer = client.create_buffer(name, 100, durable=False)
        buffer.add(**steps(100), next_observations=steps(100)["observations"])
        for gather in (None, "auto", "server"):
            assert buffer.batches(4, gather=gather).gather == "server"
            assert len(buffer.sample(4, gather=gather)) == 4
        for gather in ("trainer", "device"):
            with pytest.raises(replayserve.InvalidRequest, match="replay buffer"):
                buffer.sample(4, gather=gather, device="cpu")
        buffer.delete()


def test_another_machine_uses_the_servers_path_only_when_told_to(client, cache, monkeypatch):
    monkeypatch.setattr(description, "this_machine", lambda: "another")
    assert client.dataset("pendulum").batches(4).gather == "server"
    assert_whole(client.dataset("pendulum"), gather="trainer")
    assert not cache.exists()


def test_a_store_that_is_mounted_elsewhere(distant_server, distant_client, name, cache, monkeypatch):
    distant_client.create(name, **steps(300))
    assert distant_client.dataset(name).batches(4).gather == "server"
    monkeypatch.setenv("REPLAYSERVE_STORE", str(distant_server.store))
    for dataset in map(distant_client.dataset, (name, "pendulum")):  # one is uploaded, and one imported
        assert dataset.batches(4).gather == "trainer"
        assert_whole(dataset)
    assert not cache.exists()


def replace_in(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


FLAWS = {
    "no manifest": lambda folder, files: (folder / "manifest.json").unlink(),
    "a broken manifest": lambda folder, files: (folder / "manifest.json").write_text("[{"),
    "a manifest that is a list": lambda folder, files: (folder / "manifest.json").write_text("[]"),
    "a later format": lambda folder, files: replace_in(
        folder / "manifest.json", '_version": 1', '_version": 9'
    ),
    "another generation": lambda folder, files: replace_in(folder / "manifest.json", files.name, "0" * 32),
    "another dtype": lambda folder, files: replace_in(folder / "manifest.json", "float32", "int32"),
    "another fingerprint": lambda folder, files: replace_in(
        files / "commits.jsonl", 'print": "', 'print": "0'
    ),
    "a missing column": lambda folder, files: (files / "0.bin").unlink(),
    "a short column": lambda folder, files: os.truncate(files / "0.bin", 100),
    "a column that cannot be opened": lambda folder, files: (
        (files / "0.bin").unlink(),
        (files / "0.bin").mkdir(),
    ),
}


@pytest.mark.parametrize("flaw", FLAWS)
def test_an_unreadable_store_makes_auto_use_the_server(
    distant_server, distant_client, name, tmp_path, cache, monkeypatch, flaw
):
    dataset, folder = distant_client.create(name, **steps(300)), tmp_path / "datasets" / name
    shutil.copytree(distant_server.store / "datasets" / name, folder)
    FLAWS[flaw](folder, next(path for path in folder.iterdir() if path.is_dir()))
    monkeypatch.setenv("REPLAYSERVE_STORE", str(tmp_path))
    batches = dataset.batches(8, seed=0)
    assert first(batches, 30) == first(dataset.batches(8, seed=0, gather="server"), 30)
    assert batches.gather == "server" and not cache.exists()
    assert_whole(dataset)
    assert_whole(dataset, gather="trainer")
    assert cache.exists()


def test_single_calls_look_for_the_rows_only_once(distant_server):
    with Gateway(distant_server) as gateway:
        dataset = gateway.client().dataset("pendulum")
        for _ in range(5):
            dataset.sample(4)
        assert [exchange.method for exchange in gateway.seen] == ["GET"] * 2 + ["POST"] * 5


def test_a_server_without_plans(server, client):
    def older(exchange):
        if "/storage" in exchange.target:
            return answering(404, NO_ROUTE)(exchange)
        assert b"plan" not in exchange.body()
        exchange.relay()

    with Gateway(server) as gateway:
        gateway.usual = older
        dataset = gateway.client().dataset("pendulum")
        batches = dataset.batches(8, seed=0)
        assert first(batches, 5) == first(client.dataset("pendulum").batches(8, seed=0), 5)
        assert batches.gather == "server"
        with pytest.raises(replayserve.InvalidRequest, match="upgrade the server"):
            dataset.sample(4, gather="trainer")


def test_one_older_replica_among_newer_ones(server):
    refusal = answering(422, b'{"code": "invalid_request", "detail": "plan is not an option"}')
    with Gateway(server) as gateway:
        gateway.usual = lambda exchange: refusal(exchange) if b"plan" in exchange.body() else exchange.relay()
        batches = gateway.client().dataset("pendulum").batches(8)
        assert len(next(batches)) == 8 and batches.gather == "server"


@pytest.mark.parametrize(
    ("setup", "backend"),
    [
        ("", "NumbaBackend"),
        ("sys.modules['numba'] = None", "NumpyBackend"),
        ("os.environ['NUMBA_DISABLE_JIT'] = '1'", "NumpyBackend"),
    ],
)
def test_numba_is_used_if_it_works_and_is_loaded_only_then(server, setup, backend):
    program = f"""
import os, sys, replayserve
dataset = replayserve.Client(sys.argv[1]).dataset("pendulum")
expected = dataset.sample(9, seed=0, step=0, gather="server")
assert not {{"numba", "torch", "replayserve_app"}} & sys.modules.keys()
{setup}
assert (dataset.sample(9, seed=0, step=0).observations == expected.observations).all()
assert not {{"torch", "replayserve_app"}} & sys.modules.keys()
from replayserve._gather.host import host_backend
print(host_backend().__name__)
"""
    assert output_of(start_python(program, server.url)) == backend


@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_dataloader_workers_share_one_mirror(distant_server, name, cache, context):
    from torch.utils.data import DataLoader

    from replayserve.adapters.torch import BatchDataset, StepDataset

    def loaded(gather, workers):
        with distant_server.client(gather=gather) as client:
            batches = BatchDataset(client.dataset(name), 64, epochs=1, seed=0)
            options = {"multiprocessing_context": context} if workers else {}
            loader = DataLoader(batches, batch_size=None, num_workers=workers, **options)
            return [as_bytes(replayserve.TransitionMiniBatch.from_fields(dict(each))) for each in loader]

    with distant_server.client(gather="trainer") as client:
        assert len(StepDataset(client.create(name, **steps(1000)), gather="device")) == 1000
    assert not cache.exists()  # counting the items downloads nothing
    assert loaded("trainer", 2) == loaded("server", 0)
    assert len(list(cache.glob("mirrors/*"))) == 1


@pytest.mark.skipif(sys.platform != "linux", reason="forking with threads is safe only on Linux")
def test_a_running_iterator_goes_on_in_a_forked_child(server):
    program = """
import os, sys, replayserve
dataset = replayserve.Client(sys.argv[1]).dataset("pendulum-pixels")
batches, expected = (dataset.batches(64, seed=0, n_frames=4, gather=place) for place in ("trainer", "server"))
def compare():
    for _ in range(40):
        assert (next(batches).observations == next(expected).observations).all()
compare()
child = os.fork()
compare()
if not child:
    os._exit(0)
print(os.waitpid(child, 0)[1])
"""
    assert output_of(start_python(program, server.url)) == "0"
