import itertools
import os
import signal
import uuid

import pytest
from hypothesis import HealthCheck, settings

from harness import Server, needs_cuda
from replayserve_app.runtime.memory import importing_quickly

pytest_plugins = ["allowed_skips"]

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# A script's background jobs ignore Ctrl-C, and so would the processes that tests start and then interrupt.
if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.default_int_handler)

# The idle threads of torch and of NumPy's BLAS would spin, on cores that other tests need.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")

_SLOWEST_FILES = (
    "test_faults.py",
    "test_shards.py",
    "test_kills.py",
    "test_private_ray.py",
    "test_iterators.py",
    "test_examples.py",
    "test_pages.py",
    "test_admission.py",
    "test_model.py",
    "test_properties.py",
    "test_replicas.py",
    "test_stalls.py",
    "test_memory.py",
    "test_docs.py",
    "test_same_bytes.py",
    "test_kinds_of_column.py",
    "test_real_lerobot.py",
)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Keeps the objects of torch and the other libraries out of every later garbage collection."""
    with importing_quickly():
        return (yield)


def pytest_collection_modifyitems(items):
    """The slowest files go first, so that parallel workers finish together."""
    items.sort(key=lambda item: item.path.name not in _SLOWEST_FILES)


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for variable in ("REPLAYSERVE_GATHER", "REPLAYSERVE_STORE", "REPLAYSERVE_CACHE_BYTES"):
            patch.delenv(variable, raising=False)
        patch.setenv("REPLAYSERVE_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


def _shared_server(tmp_path_factory, *arguments, **options):
    server = Server(tmp_path_factory.mktemp("server"), "--demo", *arguments, **options).start()
    yield server
    assert server.stop() == 0
    assert "Traceback" not in server.log, server.log[server.log.index("Traceback") :][:5000]


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """Has the demo datasets. Tests share it, so they give what they create a fresh `name`."""
    yield from _shared_server(tmp_path_factory)


@pytest.fixture(scope="session")
def distant_server(tmp_path_factory):
    """Like `server`, but trainers cannot see its store."""
    yield from _shared_server(tmp_path_factory, is_distant=True)


@pytest.fixture(scope="session")
def torch_cpu_server(tmp_path_factory):
    yield from _shared_server(tmp_path_factory, "--device=torch-cpu")


@pytest.fixture(scope="session")
def cuda_server(tmp_path_factory):
    yield from _shared_server(tmp_path_factory, "--device=cuda")


@pytest.fixture(params=["server", "torch_cpu_server", pytest.param("cuda_server", marks=needs_cuda)])
def any_server(request):
    """Like `server`, once for each back end."""
    return request.getfixturevalue(request.param)


@pytest.fixture
def client(server, request):
    """An indirect parameter gives its `gather`."""
    with server.client(gather=getattr(request, "param", None)) as client:
        yield client


@pytest.fixture
def any_client(any_server):
    """Leaves the gathering to the server, or its back end would go untested."""
    with any_server.client(gather="server") as client:
        yield client


@pytest.fixture
def name():
    return f"test-{uuid.uuid4().hex[:12]}"


@pytest.fixture
def serve(tmp_path):
    """Starts servers of the test's own: serve(*arguments, **environment)."""
    servers, numbers = [], itertools.count()

    def start(*arguments, wait=True, **options):
        servers.append(Server(tmp_path / f"server-{next(numbers)}", *arguments, **options))
        return servers[-1].start(wait)

    yield start
    for server in servers:
        server.stop()
