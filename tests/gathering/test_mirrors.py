"""Mirrors and the cache folder."""

import json
import os
import shutil
import subprocess
import time

import pytest

import replayserve
from gathering.support import as_bytes, assert_whole, everything, output_of, start_python, steps
from harness import run_cli
from proxy import Proxy
from replayserve._http import columns
from sdk.gateway import Gateway, encoded

ONLY = {"fields": ["observations"], "gather": "trainer"}
COLUMN_BYTES = 4040 * 256  # the observations of `steps(4000)`
CHUNK_BYTES = 100_000


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(columns, "_CHUNK_BYTES", CHUNK_BYTES)


@pytest.fixture
def stored(distant_client, name):
    return distant_client.create(name, **steps(4000))


@pytest.fixture
def downloaded(distant_server, name):
    """Samples as a new process would, checks every row, and gives the bytes that the mirror needed."""

    def sample(dataset_name=name, fingerprint=None, **options):
        with distant_server.client() as client:
            dataset = client.dataset(dataset_name, fingerprint=fingerprint)
            dataset.sample(1, **ONLY | options)
            nbytes = client.received_bytes
            assert_whole(dataset, **ONLY | options)
            return nbytes

    return sample


def place(server, name, **options):
    with server.client() as client:
        return client.dataset(name).batches(4, **options).gather


def about(nbytes):
    return pytest.approx(nbytes, abs=5000)


def test_a_mirror_has_the_columns_asked_for_and_is_fetched_once(distant_server, stored, downloaded, cache):
    assert place(distant_server, stored.name, fields=["observations"]) == "server" and not cache.exists()
    assert downloaded() == about(COLUMN_BYTES)
    assert [path.stat().st_size for path in cache.rglob("*.bin")] == [COLUMN_BYTES]
    assert downloaded() == downloaded(gather="auto") == about(0)
    assert place(distant_server, stored.name, fields=["next_observations", "rewards"]) == "trainer"
    assert place(distant_server, stored.name) == "server"  # the actions are missing, and auto never downloads
    assert downloaded(fields=None) == about(4040 * 8)
    assert place(distant_server, stored.name) == "trainer"


def test_only_what_an_append_added_is_fetched(distant_server, stored, downloaded):
    earlier = stored.fingerprint
    downloaded()
    stored.append(**steps(1000, start=4000))
    assert place(distant_server, stored.name, fields=["observations"]) == "server"
    assert downloaded() == about(1010 * 256)
    assert downloaded(fingerprint=earlier) == downloaded() == about(0)


def test_other_content_under_the_same_name_is_never_taken_for_it(distant_client, name, stored, downloaded):
    stored.append(**steps(100, start=4000))
    running = stored.batches(4, **ONLY)
    next(running)
    distant_client.create(name, **steps(4000), overwrite=True).append(**steps(100, start=7000))
    assert downloaded() == about(COLUMN_BYTES + 101 * 256)
    distant_client.create(name, **steps(4000, start=100), overwrite=True)
    assert downloaded() == about(COLUMN_BYTES)


def flip(path, at):
    content = bytearray(path.read_bytes())
    content[at] ^= 1
    path.write_bytes(content)


DAMAGE = {
    "a flipped bit": (lambda column: flip(column, 250_000), CHUNK_BYTES),
    "cut off": (lambda column: os.truncate(column, 750_000), COLUMN_BYTES - 700_000),
    "emptied": (lambda column: os.truncate(column, 0), COLUMN_BYTES),
    "deleted": (lambda column: column.unlink(), COLUMN_BYTES),
    "no checksums": (lambda column: (column.touch(), column.with_suffix(".chunks").unlink()), COLUMN_BYTES),
    "a wrong checksum": (
        lambda column: (column.touch(), flip(column.with_suffix(".chunks"), 3)),
        CHUNK_BYTES,
    ),
    "a damaged record": (lambda column: flip(column.with_name("mirror.json"), 20), COLUMN_BYTES),
    "an empty record": (lambda column: column.with_name("mirror.json").write_text(""), COLUMN_BYTES),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_what_is_damaged_is_fetched_again(distant_server, stored, downloaded, cache, damage):
    downloaded()
    spoil, nbytes = DAMAGE[damage]
    spoil(next(cache.rglob("*.bin")))
    assert place(distant_server, stored.name, fields=["observations"]) == "server"
    assert downloaded() == about(nbytes)
    assert downloaded() == about(0)


@pytest.mark.parametrize("gather", ["trainer", "auto"])
def test_a_mirror_that_is_changed_in_use_gives_no_wrong_batch(stored, cache, gather):
    stored.sample(1, **ONLY)
    batches = stored.batches(4000, order="sequential", prefetch=0, fields=["observations"], gather=gather)
    next(batches)
    with next(cache.rglob("*.bin")).open("r+b") as column:
        column.write(bytes(1000))
    assert (next(batches).observations == steps(4000)["observations"]).all()
    assert batches.gather == gather.replace("auto", "server")


def test_an_append_to_a_mirror_does_not_disturb_those_that_use_it(stored, downloaded):
    downloaded()
    batches = stored.batches(4, prefetch=0, fields=["observations"])
    next(batches)
    stored.append(**steps(100, start=4000))
    downloaded()
    assert len(next(batches)) == len(next(batches)) == 4 and batches.gather == "trainer"


def test_a_copied_cache_is_checked_and_used(distant_server, stored, downloaded, cache, tmp_path, monkeypatch):
    downloaded()
    monkeypatch.setenv("REPLAYSERVE_CACHE_DIR", str(shutil.copytree(cache, tmp_path / "copy")))
    assert place(distant_server, stored.name, fields=["observations"]) == "trainer"


def test_a_download_that_was_cut_off_resumes(distant_server, stored, downloaded):
    def refuse_the_rest(exchange):
        if "/bytes" in exchange.target and "start=600000" in exchange.target:
            return exchange.close()
        exchange.relay()

    with Gateway(distant_server) as gateway:
        gateway.usual = refuse_the_rest
        with pytest.raises(replayserve.Unreachable):
            gateway.client(timeout=0.3).dataset(stored.name).sample(1, **ONLY)
    assert place(distant_server, stored.name, fields=["observations"]) == "server"
    assert downloaded() == about(COLUMN_BYTES - 600_000)


@pytest.mark.parametrize("times", [2, 3])
def test_bytes_that_change_on_the_way_are_not_kept(distant_server, stored, downloaded, times):
    left = [times]

    def spoil(exchange):
        head, body = encoded(exchange.forward(), "plain")
        if "start=200000" in exchange.target and left[0]:
            left[0], body = left[0] - 1, body[:-1] + bytes([body[-1] ^ 1])
        exchange.send(head + body)

    with Gateway(distant_server) as gateway:
        gateway.usual = spoil
        dataset = gateway.client().dataset(stored.name)
        if times == 3:
            with pytest.raises(replayserve.Error, match="arrived damaged 3 times"):
                dataset.sample(1, **ONLY)
        assert everything(dataset, **ONLY) == everything(stored, fields=["observations"], gather="server")


TRAINER = """
import sys
sys.modules["numba"] = None
import replayserve
client = replayserve.Client(sys.argv[1], compress=False)
dataset = client.dataset(sys.argv[2])
print("ready", flush=True)
sys.stdin.read()
try:
    batch = dataset.take(range(0, 4000, 40), fields=["observations"], gather="trainer")
    print(client.received_bytes, batch.observations.sum(dtype=float))
except replayserve.Error as error:
    print(type(error).__name__, error)
"""


def test_processes_that_start_at_once_share_one_download_and_see_progress(distant_server, stored):
    with Proxy(distant_server.port, bytes_per_second=1e6) as proxy:
        trainers = [start_python(TRAINER, proxy.url, stored.name) for _ in range(4)]
        for trainer in trainers:
            assert trainer.stdout.readline() == "ready\n"
        for trainer in trainers:
            trainer.stdin.close()
        results = [trainer.stdout.read().split() for trainer in trainers]
        logs = [trainer.stderr.read() for trainer in trainers]
        assert [trainer.wait() for trainer in trainers] == [0] * 4
    assert sum(int(nbytes) for nbytes, _ in results) == about(COLUMN_BYTES)
    assert {float(total) for _, total in results} == {steps(4000)["observations"][::40].sum(dtype=float)}
    assert sum(f"Mirroring {stored.name}" in log for log in logs) == 1


def test_a_full_disk_is_a_clear_error(distant_server, stored, cache):
    namespace = ["unshare", "--map-root-user", "--mount"]
    if subprocess.run([*namespace, "true"], capture_output=True).returncode:
        pytest.skip("cannot make a mount namespace")
    cache.mkdir()
    prefix = [*namespace, "sh", "-c", f'mount -t tmpfs -o size=512k tmpfs "{cache}" && exec "$@"', "sh"]
    output = output_of(start_python(TRAINER, distant_server.url, stored.name, prefix=prefix))
    assert f"DiskFull the mirror of {stored.name} cannot be written to {cache}: it needs 1,034,240" in output


def test_a_disk_that_fills_during_the_download(distant_server, stored, downloaded):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, 500_000))\n"
    output = output_of(start_python(limit + TRAINER, distant_server.url, stored.name))
    assert "DiskFull" in output and "replayserve cache clear" in output
    downloaded()


def test_a_cache_that_cannot_be_written(distant_server, stored, cache):
    cache.write_text("a file")
    with pytest.raises(replayserve.Error, match=r"cannot be written to .*REPLAYSERVE_CACHE_DIR"):
        stored.sample(1, **ONLY)
    assert place(distant_server, stored.name) == "server"


def listed():
    result = run_cli("cache", "--json")
    assert result.returncode == 0, result.stderr
    return [entry["name"] for entry in json.loads(result.stdout)]


def test_the_bound_drops_what_is_longest_unused(distant_client, name, downloaded, cache, monkeypatch):
    a, b, c = (distant_client.create(f"{name}-{letter}", **steps(4000)) for letter in "abc")
    monkeypatch.setenv("REPLAYSERVE_CACHE_BYTES", "2.5MiB")
    a.sample(1, **ONLY)
    running = b.batches(4, seed=0, prefetch=0, **ONLY)
    next(running)
    time.sleep(0.02)  # a folder's times advance only with the kernel's tick
    a.sample(1, **ONLY)
    downloaded(c.name)
    assert listed() == [c.name, a.name]
    expected = b.sample(4, seed=0, step=1, fields=["observations"], gather="server")
    assert as_bytes(next(running)) == as_bytes(expected)  # it goes on with the mirror that was dropped
    assert b.batches(4, fields=["observations"]).gather == "server"

    monkeypatch.setenv("REPLAYSERVE_CACHE_BYTES", "1000000")
    with pytest.raises(replayserve.DiskFull, match=r"needs 1,034,240 bytes .* is 1,000,000"):
        downloaded(b.name)
    assert len(list(cache.glob("mirrors/*"))) == 2
    monkeypatch.setenv("REPLAYSERVE_CACHE_BYTES", "plenty")
    with pytest.raises(replayserve.InvalidRequest, match="REPLAYSERVE_CACHE_BYTES is 'plenty'"):
        downloaded(b.name)


def test_the_cache_command_lists_and_clears(distant_server, stored, downloaded, cache):
    downloaded()
    downloaded("pendulum")
    (cache / "mirrors" / "notes").mkdir()
    table = run_cli("cache").stdout
    assert all(word in table for word in (stored.name, "pendulum", "1.04MB", distant_server.url, str(cache)))
    assert "has nothing named 'other'" in run_cli("cache", "clear", "other").stderr
    assert "removed the mirror of pendulum" in run_cli("cache", "clear", "pendulum").stdout
    assert listed() == [stored.name]
    assert run_cli("cache", "--clear").returncode == 0
    assert [path.name for path in cache.glob("mirrors/*")] == ["notes"]
    assert downloaded() == about(COLUMN_BYTES)
