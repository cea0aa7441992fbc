"""Starting a server of one's own, for notebooks and tests, and any other module in a process of its own."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from typing_extensions import Unpack

from .client import Client
from .errors import Error
from .options import PathLike, ReaderOptions


@contextmanager
def local(
    *paths: PathLike, demo: bool = False, server_args: Sequence[str] = (), **options: Unpack[ReaderOptions]
) -> Iterator[Client]:
    """Start a private server for a `with` block, and give a client for it. It needs the `server` extra.

    It serves `paths` as `replayserve serve` would, on a free loopback port and from a temporary data folder.

    Args:
        demo: Also serve the two simulated datasets.
        server_args: Further flags of `replayserve serve`.
        **options: Reader options for every path.

    Raises:
        Error: The server did not start. The message has the end of its log.
    """
    # The server makes this folder and removes it, so that it goes even if this process is killed.
    folder = Path(tempfile.gettempdir(), f"replayserve-{uuid.uuid4().hex}")
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        command = [
            *module_command("replayserve_app"),
            "serve",
            "--port=0",
            f"--data-dir={folder}/store",
            f"--temporary-folder={folder}",
            "--stop-with-stdin",
        ]
        command += [f"--option={key}={value}" for key, value in options.items()] + ["--demo"] * demo
        # The caller's variables describe some other server.
        environment = {
            name: value for name, value in os.environ.items() if not name.startswith("REPLAYSERVE_")
        }
        with subprocess.Popen(
            [*command, "--log-level=warning", *server_args, "--", *(os.fspath(path) for path in paths)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            env=environment,
            text=True,
            start_new_session=True,  # so that interrupting a notebook's cell does not stop it
        ) as server:
            try:
                assert server.stdout is not None
                url = next(
                    filter(None, (re.search(r"serving on (\S+)", line) for line in server.stdout)), None
                )
                if url is None:
                    log.seek(0)
                    raise Error(f"the server did not start: {log.read().strip()[-2000:]}")
                with Client(url[1], token="") as client:
                    yield client
            finally:
                server.terminate()
                try:
                    server.wait(15)
                except subprocess.TimeoutExpired:
                    server.kill()
                shutil.rmtree(folder, ignore_errors=True)  # if it was the server that was killed


_RUN = (
    "import sys; sys.path[:] = filter(None, sys.path); "
    "import runpy; runpy.run_module(sys.argv.pop(1), run_name='__main__')"
)


def module_command(module: str) -> list[str]:
    """Like `python -m`, which would let a `random.py` in the working folder stand in for the real one."""
    return [sys.executable, "-c", _RUN, module]
