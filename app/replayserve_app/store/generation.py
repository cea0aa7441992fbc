"""Reading a stored dataset. Every number that is later used as an index is checked when it is opened."""

import itertools
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from replayserve.errors import FingerprintMismatch

from ..model import EPISODE, Array, Column, transition_counts
from .hashes import checksum_of, digest, empty_commit, extend_fingerprint, store_checksum, stored_checksums
from .manifest import EPISODES, LOG, Commit, Manifest, first_timesteps_of, parse_log, reading
from .mapping import StoredColumns, map_columns, map_rows
from .places import Places, extended_places, with_places

_keys = itertools.count()


class Generation:
    """One dataset's content, from its creation until it is overwritten or deleted.

    It only grows, so a row number means the same for ever, and every earlier commit stays readable.
    Opening it raises `Damaged` unless its manifest, log and episode records are as they were written.
    """

    records: Array  # one EPISODE record for each episode

    def __init__(self, folder: Path, manifest: Manifest):
        self.id = manifest.generation  # the name of its folder, which a restored copy has too
        self.key = next(_keys)  # identifies it in caches; unlike `id`, it is unique within the process
        self.folder = folder
        self.header = manifest.header
        self.alignment = manifest.alignment
        self.image_storage = manifest.image_storage
        self.columns = StoredColumns()
        self.by_key: dict[str, Commit] = {}
        self.first_timesteps = np.zeros((0, 2), np.int64)  # those of all commits
        self.latest = empty_commit(self.header)
        self._commits: dict[str, Commit] = {}  # by fingerprint, oldest first
        self._places: Places = {}
        self._log_bytes, self._log_hash = 0, 0
        self._unstored_checksum: bytes | None = None
        # Fingerprints cover only the steps. A pin adds this suffix, so that it covers the named splits too.
        self._splits_suffix = f".{digest(self.header.splits)[:16]}" if self.header.splits else ""
        with reading(folder):
            self._take_in(manifest, manifest.read_log(folder))

    @classmethod
    def open(cls, folder: Path) -> "Generation":
        return cls(folder, Manifest.load(folder))

    def follow(self, manifest: Manifest) -> "Generation":
        """Load the commits that `manifest` adds and return self, or a new generation if it was replaced."""
        if (manifest.generation, manifest.header) == (self.id, self.header):
            with reading(self.folder):
                log = manifest.read_log(self.folder)
                if xxhash.xxh3_128_intdigest(log[: self._log_bytes]) == self._log_hash:
                    self._take_in(manifest, log)
                    return self
        return Generation(self.folder, manifest)

    def store_missing_checksum(self) -> None:
        """Save the checksum of a commit made by release 0.1.0, so that its rows are verified only once."""
        if self._unstored_checksum:
            with suppress(OSError):  # it is only a shortcut, and the disk may be full
                store_checksum(self.folder / self.id, self._log_bytes, self._unstored_checksum)
            self._unstored_checksum = None

    def verify(self) -> None:
        """Read every row, and raise `Damaged` unless each commit has its fingerprint."""
        with reading(self.folder):
            _check_rows([empty_commit(self.header), *self._commits.values()], self.records, self.columns)

    def commit(self, pin: str | None, name: str) -> Commit:
        """The commit that `pin` names, or the latest if it is empty. A pin may lack the splits' suffix."""
        if not pin:
            return self.latest
        commit = self._commits.get(pin.removesuffix(self._splits_suffix))
        if commit is None:
            only_splits = pin.partition(".")[0] in self._commits
            change = "the same steps, but with other named splits" if only_splits else "other content"
            raise FingerprintMismatch(
                f"dataset {name!r} has fingerprint {self.latest.fingerprint} and no longer holds "
                f"{pin!r}: it was replaced by {change}. Open it again to use the new content"
            )
        return commit

    def pin_of(self, commit: Commit) -> str:
        return commit.fingerprint + self._splits_suffix

    @property
    def first(self) -> Commit:
        return next(iter(self._commits.values()))

    def check_sizes(self, commit: Commit, columns: Iterable[str]) -> None:
        """Raise `Damaged` if one of these columns was cut off after it was mapped."""
        with reading(self.folder):
            for file, nbytes in commit.file_sizes(self.header, columns).items():
                with suppress(FileNotFoundError):  # a moved or deleted file is still whole in its map
                    if (self.folder / self.id / file).stat().st_size < nbytes:
                        raise ValueError(f"{file} is cut off")

    def warnings(self, commit: Commit) -> list[dict[str, Any]]:
        """The commit's warnings, with the `places` of their rows where those are known."""
        return with_places(commit.warnings, self._places)

    def describe(self, commit: Commit) -> dict[str, Any]:
        header = self.header
        return {
            "fingerprint": commit.fingerprint,
            "pin": self.pin_of(commit),
            "format": header.format,
            "alignment": self.alignment,
            "total_episodes": commit.episodes,
            "total_steps": commit.steps,
            "has_first_timesteps": bool((self.first_timesteps[:, 0] < commit.episodes).any()),
            "total_transitions": commit.transitions,
            "discrete_action": header.discrete_action,
            "action_size": commit.action_size,
            "action_parts": header.action_parts,
            "columns": header.describe_columns(),
            "image_storage": self.image_storage,
            "tuples": header.tuples,
            "splits": {name: len(episodes) for name, episodes in header.splits.items()},
            "nbytes": commit.nbytes(header),
            "attributes": header.attributes,
            "warnings": self.warnings(commit),
            "normalization": {},
        }

    def _take_in(self, manifest: Manifest, log: bytes) -> None:
        files = self.folder / self.id
        commits = [self.latest, *parse_log(log[self._log_bytes :])]
        latest = commits[-1]
        records = map_rows(files / EPISODES, Column(EPISODE, ()), latest.episodes, mark_in_use=True)
        checksum, stored = checksum_of(manifest.text, log, records), stored_checksums(files, len(log))
        if stored and checksum not in stored:
            raise ValueError(f"its manifest, {LOG} or {EPISODES} does not match its checksum")
        _check_totals(commits, records)
        columns = map_columns(files, self.header, latest.rows, latest.heap_bytes, self.columns)
        if not stored:  # with no checksum, fall back on the fingerprints, which cover the records too
            _check_rows(commits, records, columns)
        self._places = extended_places(self._places, files, commits, records, columns)
        # Other threads read without a lock, so the rows and `latest` must be in place before a commit is.
        self.columns.update(columns)
        if added := [pair for commit in commits[1:] for pair in commit.first_timesteps]:
            self.first_timesteps = np.concatenate([self.first_timesteps, added])
        self.records, self.latest = records, latest
        self._commits.update({commit.fingerprint: commit for commit in commits[1:]})
        self.by_key.update({commit.key: commit for commit in commits[1:] if commit.key})
        self._log_bytes, self._log_hash = len(log), xxhash.xxh3_128_intdigest(log)
        self._unstored_checksum = None if stored else checksum


def _check_totals(commits: list[Commit], records: Array) -> None:
    """Check the episode records against the log, so that every row of a plan lies within the columns."""
    for before, commit in itertools.pairwise(commits):
        added = records[before.episodes : commit.episodes]
        lengths, steps = added["length"], commit.steps - before.steps
        if (
            not 0 < len(added) == commit.episodes - before.episodes
            or not 1 <= lengths.min() <= lengths.max() <= steps
            or lengths.sum(dtype=np.float64) != steps  # as floats, which cannot wrap around
            or transition_counts(added).sum() != commit.transitions - before.transitions
        ):
            raise ValueError(f"{EPISODES} does not add up to the totals in {LOG}")
        for episode, timestep in commit.first_timesteps:
            if not (before.episodes <= episode < commit.episodes and 0 < timestep < 2**62):
                raise ValueError(f"{LOG} has the first timestep {timestep} for episode {episode}")


def _check_rows(commits: list[Commit], records: Array, columns: StoredColumns) -> None:
    for before, commit in itertools.pairwise(commits):
        added = records[before.episodes : commit.episodes]
        if extend_fingerprint(before, added, columns, first_timesteps_of(commit)) != commit.fingerprint:
            raise ValueError(
                f"episodes {before.episodes} to {commit.episodes - 1} do not match their fingerprint"
            )
