"""A buffer's durable copy: one SQLite database in WAL mode.

A commit reaches the operating system before an add is acknowledged, so it survives the death of the
process. A checkpoint, at least every second, syncs it to the disk.

Steps are kept in segments, one per add and stream, so that the evicted steps of a fast stream can be
deleted while a slow stream's steps from the same add are still held. With text columns, each segment has a
row in `texts` with its own strings, so that they are deleted with it.
"""

import json
import sqlite3
from array import array
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import msgpack
import numpy as np

from replayserve._arrays.texts import distinct_strings
from replayserve.errors import BadFile, TooLarge

from ..model import PIECE_BYTES, Array, Header
from ..refusals import Damaged, raise_if_disk_full
from ..schema import check_stored_header
from ..store.disk import sync_path
from .buffer import Receipt
from .database import (
    AUTORESET_FORMAT,
    PAGE_BYTES,
    PLAIN_FORMAT,
    TEXT_FORMAT,
    check_structure,
    checked_rows,
    connect,
    migrate,
    with_checksum,
)
from .options import BufferSettings
from .ownership import JournalLock, lock_path, owned_elsewhere
from .steps import Steps, record_dtypes, text_columns

_PRIORITIES_PER_ROW = 1 << 20
# What nonsense in a journal can cause while it is restored.
_READ_ERRORS = (sqlite3.Error, OSError, ValueError, LookupError, TypeError, AttributeError, OverflowError)
# These messages of SQLite point to the system, and not to damage in the file.
_NOT_DAMAGE = ("disk I/O error", "unable to open database file")


def journal_files(path: Path) -> list[Path]:
    return [path, Path(f"{path}-wal")]


def remove_journal(path: Path) -> None:
    for file in journal_files(path):
        file.unlink(missing_ok=True)


def create_journal(path: Path, settings: BufferSettings, key: str | None) -> None:
    """Create a journal atomically, so that one without settings is certain to be damaged."""
    # Earlier releases refuse a setting that they do not know, even if it is None.
    state = {
        "settings": settings.model_dump(exclude=None if settings.autoreset else {"autoreset"}),
        "key": key,
    }
    draft = path.with_suffix(".draft")
    try:
        remove_journal(draft)
        remove_journal(path)  # an interrupted deletion may have left its write-ahead log
        with closing(connect(draft, is_new=True)) as database:
            migrate(database, AUTORESET_FORMAT if settings.autoreset else PLAIN_FORMAT)
            with database:
                _set_state(database, state)
            database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        draft.rename(path)
        sync_path(path.parent)
    finally:
        remove_journal(draft)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn any failure to restore the journal into one of our errors, which is usually `Damaged`."""
    try:
        yield
    except MemoryError as error:
        raise TooLarge(f"buffer {path.stem!r} does not fit in the server's memory") from error
    except _READ_ERRORS as error:
        raise_if_disk_full(error)
        if "database is locked" in str(error):
            raise owned_elsewhere(path) from None
        if isinstance(error, OSError) or str(error) in _NOT_DAMAGE:
            raise BadFile(f"buffer {path.stem!r} cannot be read: {error}") from error
        cause = str(error) if type(error) is ValueError or isinstance(error, sqlite3.Error) else repr(error)
        raise Damaged.of(f"buffer {path.stem!r}", cause) from error


def stored_header(state: dict[str, Any]) -> Header | None:
    """Return the header in a journal's state, which it has from its first add on. Raises ValueError."""
    if "header" not in state:
        return None
    header = Header.from_json(state["header"])
    check_stored_header(header)
    return header


class Journal:
    """An open journal.

    Read all of it first, with `state`, `receipts`, `steps` and `priorities`, and then call `start_writing`.
    """

    def __init__(self, path: Path, lock: JournalLock):
        self._path, self._journal_lock = path, lock
        self._db = connect(path)
        self._last_ids = array("q")
        self._step_tables = ["segments"]  # those that have a row for each segment
        self._first_id = self.logged_priorities = self.unsynced_bytes = 0

    def check_complete(self, first_id: int, next_id: int) -> None:
        """Raise ValueError if the restored ids are behind the progress that the lock file records."""
        if (first_id, next_id) < (self._journal_lock.earlier_progress() or (0, 0)):
            raise ValueError(
                "it lacks writes that were acknowledged before its server was killed (to go on without "
                f"them, remove {lock_path(self._path).name})"
            )

    def start_writing(self, first_id: int) -> None:
        migrate(self._db)
        self._first_id = first_id

    def prepare_for(self, header: Header) -> None:
        """Move to a format that can hold such steps. Call this before an add stores the header."""
        if header.format_version > 1:
            migrate(self._db, TEXT_FORMAT)
        self._note_tables(header)

    def state(self) -> dict[str, Any]:
        return {key: json.loads(value) for key, value in checked_rows(self._db, "state", "key")}

    def receipts(self) -> dict[str, tuple[int, bytes]]:
        rows = checked_rows(self._db, "receipts", "add_id")
        return {writer: (int(sequence), bytes(reply)) for writer, sequence, _, reply in rows}

    def check_structure(self) -> None:
        check_structure(self._db)

    def steps(self, header: Header) -> Iterator[Steps]:
        """Yield all stored steps in order of id, in pieces that each hold many whole adds."""
        self._note_tables(header)
        record, final = record_dtypes(header)
        records, finals, text_bytes, current = bytearray(), bytearray(), 0, None
        texts: dict[str, list[str]] = {name: [] for name in text_columns(header)}
        stored_texts = checked_rows(self._db, "texts", "last_id")

        def in_order() -> Steps:
            strings = {name: np.array(rows, object) for name, rows in texts.items()}
            steps = Steps(np.frombuffer(records, record), np.frombuffer(finals, final), strings)
            ids = steps.records["label"]["id"]
            return steps if (np.diff(ids) > 0).all() else steps.take(ids.argsort())

        for last_id, add_id, more_records, more_finals in checked_rows(self._db, "segments", "last_id"):
            self._last_ids.append(last_id)
            if add_id != current and len(records) + text_bytes > PIECE_BYTES // 16:
                yield in_order()
                records, finals, text_bytes = bytearray(), bytearray(), 0
                texts = {name: [] for name in texts}
            if texts:
                owner, packed = next(stored_texts, (None, b""))
                if owner != last_id:
                    raise ValueError(f"the text of step {last_id} is missing")
                for name, rows in _unpacked(
                    packed, list(texts), len(more_records) // record.itemsize
                ).items():
                    texts[name] += rows
                text_bytes += len(packed)
            records += more_records
            finals += more_finals
            current = add_id
        if records:
            yield in_order()

    def priorities(self) -> Iterator[tuple[Array, Array]]:
        """Yield the stored updates as ids and priorities, oldest first."""
        for ids, priorities in checked_rows(self._db, "priorities", "rowid"):
            self.logged_priorities += len(ids) // 8
            yield np.frombuffer(ids, "<i8"), np.frombuffer(priorities, "<f8")

    def add(
        self,
        steps: Steps | None,
        add_id: int,
        state: dict[str, Any],
        receipt: Receipt | None,
        forgotten: str | None,
    ) -> None:
        """Store an add in one transaction. The receipt of the writer `forgotten` is deleted to make room.

        `steps` is None if all of the add's rows were dropped.
        """
        segments, texts = [], []
        for part in steps.by_stream() if steps else ():
            last_id = int(part.records["label"]["id"][-1])
            segments.append(with_checksum(last_id, add_id, part.records.tobytes(), part.finals.tobytes()))
            if part.texts:
                texts.append(with_checksum(last_id, _packed(part.texts)))
        segments.sort()
        with self._db:
            self._db.executemany("INSERT INTO segments VALUES (?, ?, ?, ?, ?)", segments)
            if texts:
                self._db.executemany("INSERT INTO texts VALUES (?, ?, ?)", texts)
                self.unsynced_bytes += sum(len(packed) for _, packed, _ in texts) + PAGE_BYTES
            if state:
                _set_state(self._db, state)
            if receipt:
                row = with_checksum(*receipt[:2], add_id, receipt[2])
                self._db.execute("REPLACE INTO receipts VALUES (?, ?, ?, ?, ?)", row)
            if forgotten:
                self._db.execute("DELETE FROM receipts WHERE writer = ?", (forgotten,))
        self.unsynced_bytes += 3 * PAGE_BYTES
        if steps:
            self._journal_lock.note_progress(self._first_id, segments[-1][0] + 1)
            self._last_ids.extend(segment[0] for segment in segments)
            self.unsynced_bytes += steps.records.nbytes + steps.finals.nbytes

    def save(self, state: dict[str, Any], updates: list[tuple[Array, Array]], replace_updates: bool) -> None:
        """Store `state`, and append `updates` to the log of priorities or replace the log with them."""
        ids, priorities = map(np.concatenate, zip(*updates, strict=True)) if updates else np.zeros((2, 0))
        parts = [slice(at, at + _PRIORITIES_PER_ROW) for at in range(0, len(ids), _PRIORITIES_PER_ROW)]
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
            evicted = last_ids[~held].tolist()
            with self._db:
                for table in self._step_tables:
                    self._db.executemany(f"DELETE FROM {table} WHERE last_id = ?", zip(evicted))
            self._last_ids = array("q", last_ids[held].tobytes())

    def clear(self, first_id: int, state: dict[str, Any]) -> None:
        """Delete all steps and priorities. `first_id` is the id that the next step will get."""
        with self._db:
            for table in (*self._step_tables, "priorities"):
                self._db.execute(f"DELETE FROM {table}")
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
        """Close the database and release its lock, so that another server may open it."""
        self.disconnect()
        if remove:
            remove_journal(self._path)
        self._journal_lock.release()

    def _note_tables(self, header: Header) -> None:
        self._step_tables = ["segments", "texts"] if text_columns(header) else ["segments"]


def _packed(texts: dict[str, Array]) -> bytes:
    """A msgpack map from each column to its distinct strings, and each row's number among them."""
    return msgpack.packb({name: distinct_strings(rows) for name, rows in texts.items()})


def _unpacked(packed: bytes, names: list[str], count: int) -> dict[str, list[str]]:
    columns, texts = msgpack.unpackb(packed), {}
    for name in names:
        strings, numbers = columns[name]
        if len(numbers) != count or not all(type(string) is str for string in strings):
            raise ValueError(f"its column {name!r:.100} does not have a string for each step")
        texts[name] = [strings[number] for number in numbers]
    return texts


def _set_state(database: sqlite3.Connection, state: dict[str, Any]) -> None:
    rows = [with_checksum(key, json.dumps(value)) for key, value in state.items()]
    database.executemany("REPLACE INTO state VALUES (?, ?, ?)", rows)
