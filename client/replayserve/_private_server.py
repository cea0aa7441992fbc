"""Starting a server of one's own, and any other module in a process of its own."""

import json
import os
import re
import select
import shutil
import subprocess
import sys
import tempfile
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from typing_extensions import Unpack

from ._forks import ProcessBound
from ._http.requests import to_json
from .client import Client
from .errors import BY_CODE, Error
from .options import PathLike, ReaderOptions

# How a private server tells its parent, on standard output, which error kept it from starting.
REFUSAL_PREFIX = "replayserve refused: "
# How it is given its sources, as a JSON list. Other users can read a command line, and URLs hold secrets.
SOURCES_VARIABLE = "_REPLAYSERVE_SOURCES"
_PROGRESS = re.compile(rb"(?:(?:\r|^)(?:Import|Download)ing|Using the kept copy) [^\r\n]*\n?", re.MULTILINE)


class PrivateServer(ProcessBound):
    """`replayserve serve` on a free loopback port and a temporary data folder. It ends with this process."""

    def __init__(
        self,
        arguments: Sequence[str],
        variables: Mapping[str, str] | None = None,
        sources: Sequence[str] = (),
    ):
        """Start it, without waiting until it is ready."""
        super().__init__()
        # The server makes this folder and removes it, so that it goes even if this process is killed.
        self._folder = Path(tempfile.gettempdir(), f"replayserve-{uuid.uuid4().hex}")
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (closed by `stop`)
        self.refusal: Error | None = None
        own = f"--data-dir={self._folder}/store", f"--temporary-folder={self._folder}", "--stop-with-stdin"
        # The caller's variables describe some other server.
        environment = {
            name: value for name, value in os.environ.items() if not name.startswith("REPLAYSERVE_")
        }
        self._process = subprocess.Popen(
            [
                *module_command("replayserve_app"),
                "serve",
                "--port=0",
                "--log-level=warning",
                *own,
                *arguments,
            ],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env=environment | dict(variables or {}) | {SOURCES_VARIABLE: json.dumps(list(sources))},
            start_new_session=True,  # so that interrupting a notebook's cell does not stop it
        )

    @property
    def is_running(self) -> bool:
        """This goes by whether its standard output is open, which a forked child can see too."""
        assert self._process.stdout is not None
        while self._has_output(0):
            if not self._process.stdout.read(1 << 16):
                return False
        return True

    def wait_for_url(self, *, show_progress: bool = False) -> str:
        """Raises `Error`, with the end of its log, if it does not start. `refusal` may have the cause."""
        assert self._process.stdout is not None
        shown = 0
        while True:
            has_output = self._has_output(0.2)
            if show_progress:
                logged = self._logged(shown)
                shown += len(logged)
                print(b"".join(_PROGRESS.findall(logged)).decode(errors="replace"), end="", file=sys.stderr)
            if not has_output:
                continue
            if not (line := self._process.stdout.readline().decode(errors="replace")):
                raise Error(
                    f"the server did not start: {self._logged(0).decode(errors='replace').strip()[-2000:]}"
                )
            if line.startswith(REFUSAL_PREFIX):
                code, detail = json.loads(line.removeprefix(REFUSAL_PREFIX))
                self.refusal = BY_CODE.get(code, Error)(detail)
            elif url := re.search(r"serving on (\S+)", line):
                return url[1]

    def stop(self) -> None:
        if self.is_inherited or self._log.closed:
            return
        with self._process, self._log:
            self._process.terminate()
            try:
                self._process.wait(15)
            except subprocess.TimeoutExpired:
                self._process.kill()
        shutil.rmtree(self._folder, ignore_errors=True)  # if it was the server that was killed

    def _has_output(self, seconds: float) -> bool:
        assert self._process.stdout is not None
        poller = select.poll()
        poller.register(self._process.stdout, select.POLLIN)
        return bool(poller.poll(seconds * 1000))

    def _logged(self, start: int) -> bytes:
        # `read` would move the offset that the server writes at.
        return os.pread(self._log.fileno(), os.fstat(self._log.fileno()).st_size - start, start)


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
    texts = {
        key: to_json(dict(value)) if isinstance(value, Mapping) else value for key, value in options.items()
    }
    flags = [f"--option={key}={text}" for key, text in texts.items() if text is not None] + ["--demo"] * demo
    server = PrivateServer([*flags, *server_args], sources=[os.fspath(path) for path in paths])
    try:
        with Client(server.wait_for_url(), token="") as client:
            yield client
    finally:
        server.stop()


_RUN = (
    "import sys; sys.path[:] = filter(None, sys.path); "
    "import runpy; runpy.run_module(sys.argv.pop(1), run_name='__main__')"
)


def module_command(module: str) -> list[str]:
    """Like `python -m`, which would let a `random.py` in the working folder stand in for the real one."""
    return [sys.executable, "-c", _RUN, module]
