"""A Ray of one node for `--ray local`, which stays on loopback and leaves nothing behind.

A process of its own holds it and ends it when its standard input closes, however the server ends.
"""

import logging
import os
import secrets
import shutil
import site
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil

from replayserve._gather.jit import CACHE_ROOT
from replayserve.errors import Error

# Ray puts its sockets about 65 characters below its folder, and a socket's path may have 103.
_LONGEST_TEMPORARY_FOLDER = 15
_OBJECT_STORE_BYTES = 1 << 30  # it holds only answers on their way to the server


def confine(home: Path) -> dict[str, str]:
    """Prepare `home` as Ray's HOME, and return the variables that keep its processes on loopback."""
    # Without this file Ray asks the clouds' metadata addresses where it is, even with statistics off.
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    return {
        "HOME": str(home),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        # These default to folders under HOME, and must stay where they were.
        "NUMBA_CACHE_DIR": CACHE_ROOT,
        "PYTHONUSERBASE": site.getuserbase(),
    }


class PrivateRay:
    def __init__(self) -> None:
        """Start Ray. Call this before the process imports Ray, which reads its token only once."""
        # Ray runs code for whoever reaches it, and any user of this machine can reach loopback.
        os.environ.update(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=secrets.token_hex(32))
        self._holder = subprocess.Popen(
            [sys.executable, "-c", f"from {__name__} import hold; hold()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,  # so that Ctrl-C stops the server first
        )

    def wait_for_address(self) -> str:
        assert self._holder.stdout is not None
        if address := self._holder.stdout.readline().strip():
            return address
        raise Error("the private Ray did not start; its error is above")

    def stop(self) -> None:
        assert self._holder.stdin is not None
        self._holder.stdin.close()
        self._holder.wait()


def hold() -> None:
    """Run the holder process: start Ray, report its address, and clean up once standard input closes."""
    to_server = os.dup(1)
    os.dup2(2, 1)
    is_short = len(tempfile.gettempdir()) <= _LONGEST_TEMPORARY_FOLDER
    folder = Path(tempfile.mkdtemp(prefix="replayserve-", dir=None if is_short else "/tmp"))
    try:
        # Ray lowers its actors' priority, which would let a trainer here starve the shards it waits for.
        os.environ.update(confine(folder), RAY_worker_niceness="0")
        import ray

        ray.init(
            address="local",
            num_cpus=1,  # Ray starts an idle process per CPU, and shards reserve next to none
            object_store_memory=min(_OBJECT_STORE_BYTES, psutil.virtual_memory().available // 4),
            include_dashboard=False,
            log_to_driver=False,
            logging_level=logging.ERROR,
            _node_ip_address="127.0.0.1",
            _temp_dir=str(folder),
        )
        with suppress(BrokenPipeError):
            os.write(to_server, f"{ray.get_runtime_context().gcs_address}\n".encode())
        sys.stdin.read()
    except Exception as error:
        print(f"Ray failed: {error!r}", file=sys.stderr, flush=True)
    finally:
        _kill_descendants()
        shutil.rmtree(folder, ignore_errors=True)
        os._exit(0)  # Ray's exit handlers would wait for the processes that are gone


def _kill_descendants() -> None:
    """Ray has nothing to save here, and an orderly stop takes it seconds."""
    descendants = psutil.Process().children(recursive=True)
    for process in descendants:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    psutil.wait_procs(descendants, timeout=2)
