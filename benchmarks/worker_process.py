"""Starts, pauses, times and ends a `benchmarks.worker` together with the servers that it starts."""

import contextlib
import json
import os
import select
import signal
import subprocess
import tempfile
import time
from typing import Any

import psutil
from benchmarks.roster import REPOSITORY, Contender
from benchmarks.workloads import Workload

REPLY_TIMEOUT_SECONDS = 300
EXIT_TIMEOUT_SECONDS = 15
# Lets requests in flight finish before a pause, and overdue timers fire after it.
SETTLE_SECONDS = 0.03
# With glibc's defaults, every large batch is mapped afresh and paid for in page faults.
TUNED_MALLOC = {"MALLOC_MMAP_THRESHOLD_": str(32 * 2**20), "MALLOC_TRIM_THRESHOLD_": str(256 * 2**20)}


class WorkerError(Exception):
    pass


class WorkerProcess:
    def __init__(self, contender: Contender, workload: Workload) -> None:
        environment = {name: value for name, value in os.environ.items() if not name.startswith("MALLOC_")}
        if contender.group != "replayserve":
            environment |= TUNED_MALLOC
        arguments = [contender.module, workload.name, json.dumps(contender.options)]
        self._log = tempfile.TemporaryFile("w+", errors="replace")  # noqa: SIM115 (closed by `close`)
        self._process = subprocess.Popen(
            [contender.python, "-m", "benchmarks.worker", *arguments],
            cwd=REPOSITORY,
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            bufsize=0,
            start_new_session=True,
        )
        self._family = [psutil.Process(self._process.pid)]

    def wait_until_ready(self) -> None:
        self._read_reply()
        self._pause()

    def measure(self, seconds: float) -> tuple[float, float]:
        """The workload's rate and the trainer's. The worker and its servers run only during this call."""
        self._signal_family(signal.SIGCONT)
        time.sleep(SETTLE_SECONDS)
        with contextlib.suppress(BrokenPipeError):  # The missing reply reports a dead worker, with its log.
            self._process.stdin.write(f"{seconds}\n".encode())
        rate, trainer_rate = self._read_reply()
        self._pause()
        return rate, trainer_rate

    def close(self) -> None:
        self._signal_family(signal.SIGCONT)
        self._process.stdin.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(EXIT_TIMEOUT_SECONDS)
        self._signal_family(signal.SIGKILL)
        self._process.wait()
        self._process.stdout.close()
        self._log.close()

    def _pause(self) -> None:
        time.sleep(SETTLE_SECONDS)
        self._signal_family(signal.SIGSTOP)

    def _signal_family(self, number: signal.Signals) -> None:
        """Goes by descent, since servers may leave the process group, and remembers those orphaned since."""
        with contextlib.suppress(psutil.NoSuchProcess):
            descendants = self._family[0].children(recursive=True)
            self._family += [process for process in descendants if process not in self._family]
        for process in self._family:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.send_signal(number)

    def _read_reply(self) -> Any:
        deadline = time.monotonic() + REPLY_TIMEOUT_SECONDS
        # A forked server can hold the pipe open after the worker has died, so its end is no signal.
        while self._process.poll() is None:
            if select.select([self._process.stdout], [], [], 1)[0] and (
                line := self._process.stdout.readline()
            ):
                return json.loads(line)
            if time.monotonic() > deadline:
                raise WorkerError(f"no reply in {REPLY_TIMEOUT_SECONDS} s")
        self._log.seek(0)
        raise WorkerError(f"exit status {self._process.returncode}\n{self._log.read()[-3000:]}")
