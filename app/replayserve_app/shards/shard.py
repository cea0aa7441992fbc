"""A server's end of one actor: finding or making it, calling it, and knowing whether it is up."""

import logging
import time
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

import ray
from ray.exceptions import ActorDiedError, GetTimeoutError, RayActorError, RayError

from replayserve._gather.base import Gather
from replayserve.errors import Overloaded

from ..model import Array
from ..runtime.settings import Settings
from .actor import Report, ShardActor
from .capacity import demands
from .partitions import Partition

logger = logging.getLogger("replayserve")

# A frozen or cut-off node gives no error until Ray declares it dead, which takes much longer.
_SILENT_SECONDS = 5
_WAIT_SECONDS = 0.25
_NOWHERE = {"node": None, "host": None, "pid": None}


class Shard:
    def __init__(self, label: str, content: str, partition: Partition, device: str, settings: Settings):
        """Servers that give the same `label`, `content` and `device` share the actor."""
        self.label, self.partition = label, partition
        self.report: Report | None = None  # the latest that the actor has sent
        self._was_made_here = self._is_removed = False
        self.losses = 0
        self._name = f"{label} ({content}, {device}, {version('replayserve')})"
        self.demands = demands(partition, device, settings)
        self._arguments = partition, device, settings.shard_linger_seconds
        self._actor: Any = None
        self._question: Any = None
        self._down: str | None = "is waiting for a Ray node"
        self._heard_at = time.monotonic()

    def trouble(self) -> str | None:
        is_silent = time.monotonic() - self._heard_at > _SILENT_SECONDS
        state = self._down or (is_silent and "does not answer")
        return f"{self.label} {state}" if state else None

    def describe(self) -> dict[str, Any]:
        return {
            **(self.report.whereabouts if self.report else _NOWHERE),
            "first_episode": self.partition.episodes.start,
            "episodes": len(self.partition.episodes),
            "bytes": self.partition.nbytes,
            "up": not self.trouble(),
        }

    def check_up(self) -> None:
        if trouble := self.trouble():
            raise Overloaded(f"{trouble}; retry")

    def ask(self, gathers: Sequence[Gather], nbytes: int) -> Any:
        return self._actor.gather.remote(gathers, nbytes)

    def answer(self, asked: Any) -> Array:
        """Waits for as long as the shard is up, since a large gather may rightly take long."""
        while True:
            try:
                data = ray.get(asked, timeout=_WAIT_SECONDS)
            except GetTimeoutError:
                self.check_up()
                continue
            except RayActorError:
                self._set_down("was lost, and Ray is restarting it")
                data = None
            except RayError as error:  # such as a full object store, or rows lost with their node
                logger.warning("%s could not answer: %s", self.label, error)
                raise Overloaded(f"{self.label} could not answer ({_last_line(error)}); retry") from None
            if data is None:
                raise Overloaded(f"{self.label} is restarting; retry")
            return data

    def ask_for_report(self) -> Any:
        """Ask for a report unless one is pending, and return its future. This keeps the actor alive."""
        if self._question is None:
            self._question = (self._actor or self._find_or_make()).report.remote()
        return self._question

    def take_report(self) -> None:
        question, self._question = self._question, None
        try:
            report = ray.get(question)
        except RayError as error:
            self._set_down("was lost, and Ray is restarting it")
            # This error is final: the actor ended itself, was killed for good, or never started.
            if isinstance(error, ActorDiedError) and not self._is_removed:
                if error.actor_init_failed:
                    self._fail_to_start(error)
                self._find_or_make()
            return
        self._heard_at = time.monotonic()
        if report.failure:
            self._set_down(f"failed on {report.whereabouts['host']}: {report.failure}")
        elif not report.loaded:
            self._set_down("is loading its rows")
        elif self._down:
            self._down = None
            logger.info("%s is up on %s", self.label, report.whereabouts["host"])
        self.report = report

    def remove_if_made_here(self) -> None:
        self._is_removed = True
        if self._was_made_here and self._actor:
            ray.kill(self._actor, no_restart=True)

    def _fail_to_start(self, error: RayError) -> None:
        failure = f"{_last_line(error)}; every Ray node needs this release of replayserve[ray]"
        self._set_down(f"cannot start on its node: {failure}")
        self.report = Report(_NOWHERE, False, failure)

    def _set_down(self, state: str) -> None:
        was_up, self._down = self._down is None, state
        if was_up:
            self.losses += 1
            logger.warning("%s %s", self.label, state)

    def _find_or_make(self) -> Any:
        try:
            self._actor = ray.get_actor(self._name)
        except ValueError:
            self._was_made_here = True
            self._actor = ShardActor.options(  # type: ignore[attr-defined]
                name=self._name,
                get_if_exists=True,  # another server may be making it just now
                lifetime="detached",
                max_restarts=-1,
                max_task_retries=0,  # clients retry; a call that waited for a restart would hold a thread
                scheduling_strategy="SPREAD",
                enable_task_events=False,
                num_cpus=self.demands["CPU"],
                num_gpus=self.demands.get("GPU"),
                memory=self.demands.get("memory"),
            ).remote(*self._arguments)
        return self._actor


def refresh(shards: Sequence[Shard], seconds: float) -> None:
    """Ask every shard how it is, and take the answers that come within `seconds`."""
    questions = {shard.ask_for_report(): shard for shard in shards}
    if questions:
        answered, _ = ray.wait(list(questions), num_returns=len(questions), timeout=seconds)
        for question in answered:
            questions[question].take_report()


def _last_line(error: Exception) -> str:
    return str(error).strip().rpartition("\n")[2][:300]
