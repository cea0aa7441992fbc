"""A buffer's durable copy: one SQLite database in WAL mode.

A commit reaches the operating system before an add is acknowledged, so it survives the death of the
process. A checkpoint, at least every second, syncs it to the disk.

Steps are kept in segments, one per add and stream, so that a slow stream never pins a fast one's steps.
"""

import json
import sqlite3
from array import array
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from replayserve.errors import BadFile, TooLarge

from ..model import PIECE_BYTES, Array
from ..refusals import Damaged, raise_if_disk_full
from ..store.disk import sync_path
from .database import PAGE_BYTES, check_structure, checked_rows, connect, migrate, with_checksum
from .ownership import JournalLock, lock_path, owned_elsewhere
from .steps import Steps

_PRIORITIES_PER_ROW = 1 << 20
# SQLite's words for trouble that is not the file's.
_NOT_DAMAGE = ("disk I/O error", "unable to open database file")


def journal_files(path: Path) -> list[Path]:
    return [path, Path(f"{path}-wal")]


def remove_journal(path: Path) -> None:
    for file in journal_files(path):
        file.unlink(missing_ok=True)


def create_journal(path: Path, state: dict[str, Any]) -> None:
    """It appears whole or not at all, so a journal with no settings is always a damaged one."""
    draft = path.with_suffix(".draft")
    try:
        remove_journal(draft)
        remove_journal(path)  # an interrupted deletion may have left its write-ahead log
        with closing(connect(draft, is_new=True)) as database:
            migrate(database)
            with database:
                _set_state(database, state)
            database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        draft.rename(path)
        sync_path(path.parent)
    finally:
        remove_journal(draft)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Whatever makes no sense while a journal is restored is damage, and is named as that."""
    try:
        yield
    except MemoryError as error:
        raise TooLarge(f"buffer {path.stem!r} does not fit in the server's memory") from error
    except (
        sqlite3.Error,
        OSError,
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        OverflowError,
    ) as error:
        raise_if_disk_full(error)
        if "database is locked" in str(error):
            raise owned_elsewhere(path) from None
        if isinstance(error, OSError) or str(error) in _NOT_DAMAGE:
            raise BadFile(f"buffer {path.stem!r} cannot be read: {error}") from error
        cause = str(error) if type(error) is ValueError or isinstance(error, sqlite3.Error) else repr(error)
        raise Damaged.of(f"buffer {path.stem!r}", cause) from error


class Journal:
    """It is read whole first: `state`, `receipts`, `steps`, `priorities`, and then `start_writing`."""

    def __init__(self, path: Path, lock: JournalLock):
        self._path, self._journal_lock = path, lock
        self._db = connect(path)
        self._last_ids = array("q")
        self._first_id = self.logged_priorities = self.unsynced_bytes = 0

    def check_complete(self, first_id: int, next_id: int) -> None:
        """The ids are those that restoring has arrived at."""
        if (first_id, next_id) < (self._journal_lock.earlier_progress() or (0, 0)):
            raise ValueError(
                "it lacks writes that were acknowledged before its server was killed (to go on without "
                f"them, remove {lock_path(self._path).name})"
            )

    def start_writing(self, first_id: int) -> None:
        migrate(self._db)
        self._first_id = first_id

    def state(self) -> dict[str, Any]:
        return {key: json.loads(value) for key, value in checked_rows(self._db, "state", "key")}

    def receipts(self) -> dict[str, tuple[int, bytes]]:
        rows = checked_rows(self._db, "receipts", "add_id")
        return {writer: (int(sequence), bytes(reply)) for writer, sequence, _, reply in rows}

    def check_structure(self) -> None:
        check_structure(self._db)

    def steps(self, record: np.dtype[Any], final: np.dtype[Any]) -> Iterator[Steps]:
        """All that is kept, in order of id, many whole adds at a time."""
        records, finals, current = bytearray(), bytearray(), None

        def in_order() -> Steps:
            steps = Steps(np.frombuffer(records, record), np.frombuffer(finals, final))
            ids = steps.records["label"]["id"]
            return steps if (np.diff(ids) > 0).all() else steps.take(ids.argsort())

        for last_id, add_id, more_records, more_finals in checked_rows(self._db, "segments", "last_id"):
            self._last_ids.append(last_id)
            if add_id != current and len(records) > PIECE_BYTES // 16:
                yield in_order()
                records, finals = bytearray(), bytearray()
            records += more_records
            finals += more_finals
            current = add_id
        if records:
            yield in_order()

    def priorities(self) -> Iterator[tuple[Array, Array]]:
        """Updates, oldest first."""
        for ids, priorities in checked_rows(self._db, "priorities", "rowid"):
            self.logged_priorities += len(ids) // 8
            yield np.frombuffer(ids, "<i8"), np.frombuffer(priorities, "<f8")

    def add(
        self,
        steps: Steps,
        add_id: int,
        state: dict[str, Any],
        receipt: tuple[str, int, bytes] | None,
        forgotten: str | None,
    ) -> None:
        """One transaction. `forgotten` is a writer whose receipt makes room for this one."""
        segments = [
            with_checksum(
                int(part.records["label"]["id"][-1]), add_id, part.records.tobytes(), part.finals.tobytes()
            )
            for part in steps.by_stream()
        ]
        segments.sort()
        with self._db:
            self._db.executemany("INSERT INTO segments VALUES (?, ?, ?, ?, ?)", segments)
            if state:
                _set_state(self._db, state)
            if receipt:
                self._db.execute(
                    "REPLACE INTO receipts VALUES (?, ?, ?, ?, ?)",
                    with_checksum(*receipt[:2], add_id, receipt[2]),
                )
            if forgotten:
                self._db.execute("DELETE FROM receipts WHERE writer = ?", (forgotten,))
        self._journal_lock.note_progress(self._first_id, segments[-1][0] + 1)
        self._last_ids.extend(segment[0] for segment in segments)
        self.unsynced_bytes += steps.records.nbytes + steps.finals.nbytes + 3 * PAGE_BYTES

    def save(
        self,
        state: dict[str, Any],
        updates: tuple[Array, Array] | None = None,
        *,
        replace_updates: bool = False,
    ) -> None:
        ids, priorities = updates or (np.zeros(0), np.zeros(0))
        parts = [
            slice(start, start + _PRIORITIES_PER_ROW) for start in range(0, len(ids), _PRIORITIES_PER_ROW)
        ]
        with self._db:
            _set_state(self._db, state)
            if replace_updates:
                self._db.execute("DELETE FROM priorities")
            self._db.executemany(
                "INSERT INTO priorities VALUES (?, ?, ?)",
                (with_checksum(ids[part].tobytes(), priorities[part].tobytes()) for part in parts),
            )
        self.logged_priorities = len(ids) + (0 if replace_updates else self.logged_priorities)
        self.unsynced_bytes += 16 * len(ids) + PAGE_BYTES

    def prune(self, is_held: Callable[[Array], Array]) -> None:
        """Delete the segments whose newest step has been evicted. Later ones reuse their pages."""
        last_ids = np.array(self._last_ids, np.int64)
        held = is_held(last_ids)
        if not held.all():
            with self._db:
                self._db.executemany("DELETE FROM segments WHERE last_id = ?", zip(last_ids[~held].tolist()))
            self._last_ids = array("q", last_ids[held].tobytes())

    def clear(self, first_id: int, state: dict[str, Any]) -> None:
        """`first_id` is the next step's."""
        with self._db:
            self._db.execute("DELETE FROM segments")
            self._db.execute("DELETE FROM priorities")
            _set_state(self._db, state | {"first_id": first_id})
        self._first_id = first_id
        self._journal_lock.note_progress(first_id, first_id)
        self._last_ids, self.logged_priorities = array("q"), 0
        self.unsynced_bytes += PAGE_BYTES

    def checkpoint(self) -> None:
        self._db.execute("PRAGMA wal_checkpoint(RESTART)")
        self.unsynced_bytes = 0

    def disconnect(self) -> None:
        self._db.close()

    def close(self, *, remove: bool) -> None:
        """And leave it to any other server."""
        self.disconnect()
        if remove:
            remove_journal(self._path)
        self._journal_lock.release()


def _set_state(database: sqlite3.Connection, state: dict[str, Any]) -> None:
    rows = [with_checksum(key, json.dumps(value)) for key, value in state.items()]
    database.executemany("REPLACE INTO state VALUES (?, ?, ?)", rows)
