"""Real servers on loopback, and plain HTTP to them."""

import ctypes.util
import http.client
import json
import os
import signal
import socket
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import msgpack
import numpy as np
import pytest

import replayserve

ROOT = Path(__file__).parents[1]
COMMAND = [sys.executable, "-m", "replayserve_app"]


def _has_cuda():
    if not ctypes.util.find_library("cuda") and not Path("/dev/nvidiactl").exists():
        return False
    import torch

    return torch.cuda.is_available()


needs_cuda = pytest.mark.skipif(not _has_cuda(), reason="there is no CUDA device")


def free_port():
    """A port that the system gives to no one else for the next minute, but that a server may ask for.

    A closed connection lingers on it. Otherwise another test could get it before the server has started.
    """
    with socket.create_server(("127.0.0.1", 0)) as listener, socket.create_connection(listener.getsockname()):
        listener.accept()[0].close()
        return listener.getsockname()[1]


def environment(**variables):
    """Without this process's REPLAYSERVE_ variables, but for the one that keeps the user's cache clean."""
    kept = {
        key: value
        for key, value in os.environ.items()
        if key == "REPLAYSERVE_CACHE_DIR" or not key.startswith("REPLAYSERVE_")
    }
    return kept | variables


def suspending_parsers(folder):
    """Variables with which each parser of an uploaded file stops itself as it starts, until it gets SIGCONT.

    A parser ends within a fraction of a second, which is too soon for a test to be sure of suspending it.
    """
    (folder / "sitecustomize.py").write_text(
        "import os, signal, sys\n"
        'if "replayserve_app.datasets.sandbox" in sys.orig_argv:\n'
        "    os.kill(os.getpid(), signal.SIGSTOP)\n"
    )
    return {"PYTHONPATH": os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))}


def run_cli(*arguments, **variables):
    command = [*COMMAND, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=environment(**variables), timeout=120)


def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return result


@dataclass
class Answer:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def frame(self):
        """Meta and arrays, read as the docs tell users of other languages to."""
        assert self.status == 200, self.body
        whole = msgpack.unpackb(self.body)
        arrays = whole["arrays"].items()
        return whole["meta"], {
            name: np.ndarray(a["shape"], a["dtype"], whole["data"], a["offset"]) for name, a in arrays
        }


class Server:
    """`replayserve serve` in its own process. It keeps its port and its store through restarts."""

    def __init__(self, folder, *arguments, prefix=(), is_distant=False, **variables):
        """A distant server names its store by a path that leads there only in its own process.

        So trainers do not find the store, just as they would not from another machine.
        """
        folder.mkdir(parents=True, exist_ok=True)
        self.port, self.store, self._log = free_port(), folder / "store", folder / "server.log"
        self.url = f"http://127.0.0.1:{self.port}"
        self.arguments, self._prefix, self._variables = list(arguments), prefix, variables
        self.process, self._is_distant = None, is_distant

    def start(self, wait=True):
        own = [
            "serve",
            f"--port={self.port}",
            f"--data-dir={'/proc/self/cwd/store' if self._is_distant else self.store}",
            "--device=cpu",
            "--stop-with-stdin",
        ]
        with self._log.open("a") as log:
            self.process = subprocess.Popen(
                [*self._prefix, *COMMAND, *own, *map(str, self.arguments)],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                cwd=self.store.parent if self._is_distant else None,
                env=environment(**self._variables),
            )
        if wait:
            eventually(self.is_ready, 180)
        return self

    def is_ready(self):
        assert self.process.poll() is None, self.log
        try:
            return self.http("GET", "/readyz").status == 200
        except (OSError, http.client.HTTPException):
            return False

    def stop(self, how=signal.SIGTERM):
        """Gives the exit status."""
        self.process.send_signal(how)
        status = self.process.wait(60)
        self.process.stdin.close()
        return status

    def kill(self):
        self.stop(signal.SIGKILL)

    def restart(self, how=signal.SIGTERM):
        self.stop(how)
        return self.start()

    @property
    def log(self):
        return self._log.read_text()

    def scratch_folders(self):
        return [path for path in (self.store / "scratch").iterdir() if path.is_dir()]

    def client(self, **options):
        return replayserve.Client(self.url, **{"token": "", **options})

    def http(self, method, path, body=None, headers=None):
        """A dict as `body` is sent as JSON."""
        if isinstance(body, dict):
            body, headers = json.dumps(body), {"Content-Type": "application/json", **(headers or {})}
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        try:
            connection.request(method, path, body, headers or {})
            response = connection.getresponse()
            return Answer(response.status, response.headers, response.read())
        finally:
            connection.close()

    def metric(self, name):
        """The sum over all labels."""
        lines = self.http("GET", "/metrics").body.decode().splitlines()
        return sum(
            float(line.rpartition(" ")[2]) for line in lines if line.startswith((f"{name} ", f"{name}{{"))
        )
