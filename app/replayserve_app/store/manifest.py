"""What a dataset's folder holds.

    manifest.json        replaced atomically, last; names the generation and the length of its log
    <generation>/
        0.bin, 1.bin     one raw file per column, in the manifest's order, T + 1 rows per episode
        1.heap           format 2 only: a text column's strings, or the bytes of an encoded column's rows.
                         Its .bin file then has a string's number or a range of the heap for each row.
        episodes.bin     EPISODE records
        commits.jsonl    one line per write
        checksums.txt    checksums of all the above except the columns; see hashes.py
        places.txt       the episode and the step of the rows that warnings name, if any; see places.py

Files in a generation only grow. Bytes beyond what the manifest commits to are an interrupted append.
A dataset is written in the oldest format that can hold it. Format 3 begins with the first commit that has
`first_timesteps`, so that earlier releases, which would count from 0, refuse the dataset.
"""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from replayserve.errors import BadFile

from ..model import Header
from ..refusals import Damaged, raise_if_out_of_descriptors
from ..schema import check_stored_header

FORMAT_VERSION = 3
MANIFEST = "manifest.json"
EPISODES = "episodes.bin"
LOG = "commits.jsonl"
CHECKSUMS = "checksums.txt"
PLACES = "places.txt"
GENERATION_NAME = re.compile("[0-9a-f]{32}")


@contextmanager
def reading(folder: Path) -> Iterator[None]:
    """Report anything missing or malformed in a dataset's folder as `Damaged`."""
    subject = f"dataset {folder.name!r}"
    try:
        yield
    except FileNotFoundError as error:
        raise Damaged.of(subject, f"{Path(error.filename).name} is missing") from error
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError, SyntaxError) as error:
        raise Damaged.of(subject, str(error) if type(error) is ValueError else repr(error)) from error
    except OSError as error:
        raise_if_out_of_descriptors(error)
        raise BadFile(f"{subject} cannot be read: {error.strerror}") from error


@dataclass
class Commit:
    """A prefix of a dataset, as it stood after one write. All numbers are totals."""

    fingerprint: str
    episodes: int = 0
    steps: int = 0
    transitions: int = 0
    action_size: int = 0
    warnings: list[dict[str, Any]] = field(default_factory=list)
    key: str | None = None  # the client's name for this write, which makes a retry safe
    heap_bytes: dict[str, int] = field(default_factory=dict)  # by text or encoded column
    # (episode, timestep) for those of the episodes that this write added whose first timestep is not 0
    first_timesteps: list[list[int]] = field(default_factory=list)

    @property
    def rows(self) -> int:
        return self.steps + self.episodes

    def nbytes(self, header: Header) -> int:
        return sum(self.file_sizes(header).values())

    def file_sizes(self, header: Header, columns: Iterable[str] | None = None) -> dict[str, int]:
        """How much of each file of these columns, by default of all, belongs to this commit."""
        sizes, files = {}, column_files(header)
        for name in files if columns is None else columns:
            sizes[files[name]] = self.rows * header.columns[name].stored.row_bytes
            if not header.columns[name].is_array:
                sizes[heap_of(Path(files[name])).name] = self.heap_bytes.get(name, 0)
        return sizes


@dataclass
class Manifest:
    generation: str
    header: Header
    alignment: str
    log_bytes: int = 0
    # For an imported dataset: what it was read from, and a hash that tells whether that has changed since.
    source: dict[str, Any] | None = None
    text: bytes = b""  # as it was read from the disk
    image_storage: str | None = None  # see `Recording`
    has_first_timesteps: bool = False  # whether any commit has some

    def encode(self) -> bytes:
        version = 3 if self.has_first_timesteps else 2 if self.image_storage else self.header.format_version
        content = {"format_version": version, **vars(self), "header": self.header.to_json()}
        del content["text"], content["has_first_timesteps"]
        if version == 1:
            del content["image_storage"]
        return json.dumps(content).encode()

    @classmethod
    def load(cls, folder: Path) -> "Manifest":
        with reading(folder):
            text = (folder / MANIFEST).read_bytes()
            try:
                content = json.loads(text)
                version = content.pop("format_version")
                if version > FORMAT_VERSION:
                    raise BadFile(
                        f"dataset {folder.name!r} is stored in format {version}, from a later release; "
                        "upgrade replayserve"
                    )
                manifest = cls(header=Header.from_json(content.pop("header")), text=text, **content)
                manifest.has_first_timesteps = version >= 3
            except (ValueError, KeyError, TypeError) as error:
                raise ValueError(f"{MANIFEST} cannot be parsed ({error!r:.200})") from error
            if version < 1 or not GENERATION_NAME.fullmatch(manifest.generation) or manifest.log_bytes < 1:
                raise ValueError(f"{MANIFEST} names no commit")
            check_stored_header(manifest.header)
            return manifest

    def read_log(self, folder: Path) -> bytes:
        """The part of the log that this manifest commits to."""
        log = (folder / self.generation / LOG).read_bytes()[: self.log_bytes]
        if len(log) < self.log_bytes or not log.endswith(b"\n"):
            raise ValueError(f"{LOG} does not end where the manifest says")
        return log


def parse_log(lines: bytes) -> list[Commit]:
    try:
        commits = [Commit(**json.loads(line)) for line in lines.splitlines()]
    except (ValueError, TypeError) as error:
        raise ValueError(f"{LOG} cannot be parsed ({error!r:.200})") from error
    for commit in commits:
        totals: tuple[int, ...] = commit.episodes, commit.steps, commit.transitions, commit.action_size
        totals += tuple(commit.heap_bytes.values())
        totals += tuple(number for pair in commit.first_timesteps for number in pair)
        if any(type(total) is not int for total in totals) or any(
            warning.keys() != {"code", "count", "message", "rows"} for warning in commit.warnings
        ):
            raise ValueError(f"{LOG} has a line that is no commit")
    return commits


def log_line(commit: Commit) -> bytes:
    content = asdict(commit)
    for key in ("heap_bytes", "first_timesteps"):  # earlier formats have no such keys
        if not content[key]:
            del content[key]
    return json.dumps(content).encode() + b"\n"


def first_timesteps_of(commit: Commit) -> dict[int, int]:
    return {pair[0]: pair[1] for pair in commit.first_timesteps}


def heap_of(column_file: Path) -> Path:
    return column_file.with_suffix(".heap")


def column_files(header: Header) -> dict[str, str]:
    # Files are numbered, so that names from users' files never become paths.
    return {name: f"{number}.bin" for number, name in enumerate(header.columns)}
