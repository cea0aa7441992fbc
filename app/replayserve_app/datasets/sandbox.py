"""Parsing an uploaded file in a process of its own, which may crash, hang or run out of memory."""

import json
import logging
import math
import os
import resource
import sys
import time
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen, TimeoutExpired
from typing import Any

from replayserve._private_server import module_command
from replayserve.errors import BY_CODE, BadFile, Error, TooLarge

from ..formats import ReaderOptions, open_recording
from ..refusals import ColumnChoices, choices_behind, raise_if_disk_full
from ..stopping import check_wanted
from ..store import writing

logger = logging.getLogger("replayserve")

_POLL_SECONDS = 0.1
_WITHHELD = ("REPLAYSERVE_", "_REPLAYSERVE_", "AWS_", "FSSPEC_", "GOOGLE_", "HF_", "HUGGING_FACE_")
_REFUSED = 65  # the exit status after a refusal, which is then on standard output as JSON
# The libraries' thread pools and memory pools would use up the memory limit before any data is read.
_FRUGAL_ENV = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1", "ARROW_DEFAULT_MEMORY_POOL": "system"}


@dataclass
class ParseLimits:
    seconds: float
    memory_bytes: int
    expanded_bytes: int


def parse_upload(
    body: Path, staged: Path, options: ReaderOptions, label: str, key: str | None, limits: ParseLimits
) -> None:
    """Store the file `body` as the dataset folder `staged`."""
    job = {
        "body": str(body),
        "staged": str(staged),
        "label": label,
        "key": key,
        "limits": asdict(limits),
        "options": options.model_dump(mode="json", exclude_defaults=True),
        "server": os.getpid(),
    }
    job_file = staged.with_name("job.json")
    job_file.write_text(json.dumps(job))
    # The parser reads untrusted files, so it is not given the server's settings, which include its tokens,
    # nor the credentials of remote sources.
    environment = {name: value for name, value in os.environ.items() if not name.startswith(_WITHHELD)}
    command = [*module_command(__name__), str(job_file)]
    with Popen(command, stdin=DEVNULL, stdout=PIPE, stderr=PIPE, env=environment | _FRUGAL_ENV) as parser:
        try:
            answer, complaints = _wait_for(parser, limits.seconds, label)
        finally:
            parser.kill()
    check_wanted()  # the last chance to leave the store as it was
    if parser.returncode == 0:
        return
    if parser.returncode == _REFUSED:
        with suppress(json.JSONDecodeError, UnicodeDecodeError):  # a library may have printed there too
            refusal = json.loads(answer)
            choices = ColumnChoices(refusal["choices"]) if refusal["choices"] else None
            raise BY_CODE[refusal["code"]](refusal["detail"]) from choices
    last_words = complaints[-2000:].decode(errors="replace").strip()
    logger.warning("the reader of %s ended with status %d: %s", label, parser.returncode, last_words)
    raise BadFile(
        f"the reader of {label} crashed, and the server's log has its last words. The file may be damaged, "
        "or need more than the server's parse_memory_bytes"
    )


def _wait_for(parser: Popen[bytes], seconds: float, label: str) -> tuple[bytes, bytes]:
    """Wait up to `seconds` for the parser to exit, and return its standard output and standard error."""
    deadline = time.monotonic() + seconds
    while (left := deadline - time.monotonic()) > 0:
        check_wanted()
        with suppress(TimeoutExpired):
            return parser.communicate(timeout=min(left, _POLL_SECONDS))
    raise TooLarge(f"reading {label} took over {seconds:g} s, the server's parse_seconds")


def _parse(job: dict[str, Any]) -> None:
    limits, label, staged = ParseLimits(**job["limits"]), job["label"], Path(job["staged"])
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # The server enforces the time limit. This one ends an orphan whose server was killed.
    resource.setrlimit(resource.RLIMIT_CPU, (math.ceil(limits.seconds) + 1,) * 2)
    with suppress(ValueError):  # macOS refuses it
        resource.setrlimit(resource.RLIMIT_DATA, (limits.memory_bytes,) * 2)
    scratch = staged.with_name("unpacked")
    scratch.mkdir()
    body, options, max_bytes = Path(job["body"]), ReaderOptions(**job["options"]), limits.expanded_bytes
    try:
        with open_recording(
            body, options, scratch=scratch, untrusted=True, max_bytes=max_bytes, label=label
        ) as recording:
            room = max_bytes // sum(column.row_bytes for column in recording.header.columns.values())

            def count(steps: int) -> None:
                nonlocal room
                room -= steps
                if os.getppid() != job["server"]:
                    sys.exit("the server has gone")
                if room < 0:
                    raise TooLarge(f"{label} expands beyond the server's max_expanded_bytes, {max_bytes:,}")

            writing.create(staged, recording, key=job["key"], progress=count)
    except MemoryError:
        raise TooLarge(
            f"reading {label} needs more than the server's parse_memory_bytes, {limits.memory_bytes:,}"
        ) from None
    except OSError as error:
        raise_if_disk_full(error)
        raise


if __name__ == "__main__":
    try:
        _parse(json.loads(Path(sys.argv[1]).read_text()))
    except Error as error:
        json.dump({"code": error.code, "detail": str(error), "choices": choices_behind(error)}, sys.stdout)
        sys.exit(_REFUSED)
