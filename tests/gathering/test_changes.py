"""What a running trainer sees when its dataset changes, or the files under it fail."""

import shutil
import signal
from itertools import islice
from pathlib import Path

import numpy as np
import pytest

import replayserve
from gathering.support import assert_whole, output_of, start_python, steps
from harness import eventually

GIVEN = steps(1000)["observations"]


@pytest.fixture(params=["store", "mirror", "device"])
def trainer(request):
    """A client, and the options that gather in one place."""
    server = request.getfixturevalue("distant_server" if request.param == "mirror" else "server")
    with server.client() as client:
        yield client, {"gather": "device" if request.param == "device" else "trainer", "device": "cpu"}


def check(batches, count):
    for batch in islice(batches, count):
        np.testing.assert_array_equal(batch.observations, GIVEN[batch.indices])


def test_an_append_leaves_running_iterators_alone(trainer, name):
    client, options = trainer
    dataset = client.create(name, **steps(1000))
    batches = dataset.batches(512, prefetch=8, **options)
    check(batches, 3)
    before = client.dataset(name)
    dataset.append(**steps(500, start=1000))
    assert_whole(dataset, **options)
    assert_whole(before, **options)
    check(batches, 40)


@pytest.mark.parametrize("error", [replayserve.FingerprintMismatch, replayserve.NotFound])
def test_an_overwrite_or_a_delete_ends_them_with_the_usual_error(trainer, name, error):
    client, options = trainer
    dataset = client.create(name, **steps(1000))
    batches = dataset.batches(4096, **options)
    check(batches, 3)
    if error is replayserve.NotFound:
        client.delete(name)
    else:
        client.create(name, **steps(1000, start=100), overwrite=True)
    with pytest.raises(error):
        check(batches, 1000)
    with pytest.raises(error):
        dataset.sample(4, **options)
    with pytest.raises(error):
        dataset.sample(4, fields=["actions"], **options)
    assert f"/{name}/" not in Path("/proc/self/maps").read_text()


def test_an_overwrite_with_the_same_content_goes_unnoticed(server, client, name):
    dataset = client.create(name, **steps(1000))
    batches = dataset.batches(64, prefetch=0)
    check(batches, 1)
    client.create(name, **steps(1000), overwrite=True)
    eventually(lambda: not list(server.store.glob("scratch/replayserve-retired-*")))
    check(batches, 5)
    assert batches.gather == dataset.batches(4, fields=["actions"]).gather == "trainer"


def test_closing_the_client_unmaps_the_store(server, name):
    with server.client() as client:
        dataset = client.create(name, **steps(100))
        dataset.sample(4)
        assert f"/{name}/" in Path("/proc/self/maps").read_text()
    assert f"/{name}/" not in Path("/proc/self/maps").read_text()


# Cuts a mapped file off from another thread, so most likely in the middle of a gather.
CUTTING = """
import faulthandler, glob, os, sys, threading
url, name, gather, pattern, kept_bytes, backend = sys.argv[1:]
if backend == "numpy":
    sys.modules["numba"] = None
import replayserve
dataset = replayserve.Client(url).dataset(name)
given = dataset.observations
batches = dataset.batches(2048, fields=["observations", "indices"], gather=gather)
next(batches)
faulthandler.enable()
for _ in range(100):
    next(batches)
(path,) = (path for path in glob.glob(pattern) if os.path.getsize(path) > given.nbytes)
threading.Timer(0.01, os.truncate, [path, int(kept_bytes)]).start()
try:
    for _ in range(1000):
        batch = next(batches)
        assert (batch.observations == given[batch.indices]).all()
        if batches.gather == "server":
            break
    print(batches.gather, os.path.getsize(path) == int(kept_bytes))
except replayserve.Error as error:
    print(type(error).__name__, error)
"""


@pytest.mark.parametrize(("backend", "kept_bytes"), [("numba", 0), ("numpy", 100_000), ("numpy", 258_100)])
def test_a_mounted_store_that_is_cut_off_makes_auto_use_the_server(
    distant_server, distant_client, name, tmp_path, backend, kept_bytes
):
    """The last case cuts within the last page, whose rest then reads as zeros and causes no fault."""
    distant_client.create(name, **steps(1000))
    shutil.copytree(distant_server.store / "datasets" / name, tmp_path / "datasets" / name)
    pattern = tmp_path / "datasets" / name / "*" / "*.bin"
    trainer = start_python(
        CUTTING,
        distant_server.url,
        name,
        "auto",
        pattern,
        kept_bytes,
        backend,
        REPLAYSERVE_STORE=str(tmp_path),
    )
    assert output_of(trainer) == "server True"


def test_the_servers_own_store_that_is_cut_off_is_reported_as_damaged(server, client, name):
    client.create(name, **steps(1000))
    pattern = server.store / "datasets" / name / "*" / "*.bin"
    output = output_of(start_python(CUTTING, server.url, name, "auto", pattern, 0, "numpy"))
    assert output.startswith(f"BadFile dataset '{name}' is damaged: 0.bin is cut off")
    client.delete(name)


def test_a_mirror_that_is_cut_off_in_use_is_fetched_again(distant_server, distant_client, name, cache):
    distant_client.create(name, **steps(1000))
    trainer = start_python(
        CUTTING, distant_server.url, name, "trainer", cache / "mirrors/*/*.bin", 0, "numpy"
    )
    assert output_of(trainer) == "trainer False"


@pytest.mark.parametrize("cause", ["data[9000]", "os.kill(os.getpid(), signal.SIGBUS); time.sleep(30)"])
def test_other_bus_errors_still_reach_their_handler(server, tmp_path, cause):
    program = f"""
import faulthandler, mmap, os, resource, signal, sys, time
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
sys.modules["numba"] = None
import replayserve
dataset = replayserve.Client(sys.argv[1], gather="trainer").dataset("pendulum")
dataset.sample(4)
faulthandler.enable()
dataset.sample(4)
with open(sys.argv[2], "w+b") as file:
    file.truncate(10000)
    data = mmap.mmap(file.fileno(), 10000)
    file.truncate(0)
    {cause}
"""
    process = start_python(program, server.url, tmp_path / "own")
    errors = process.communicate(timeout=60)[1]
    assert process.returncode == -signal.SIGBUS and "Fatal Python error: Bus error" in errors
