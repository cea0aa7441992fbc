"""A journal's SQLite file: its tables, their checksums, and what is checked before it is trusted.

SQLite checks only its own structure, so each row ends in a checksum of its other values. Format 1 had none,
and the rows that it wrote keep NULL there. Format 3 adds the table `texts`, and its header may have text
columns and action parts. Only a buffer that has those is moved to it, so that earlier releases open the rest.
Format 4 has the same tables, and is for buffers with the setting `autoreset`.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import xxhash

from replayserve.errors import BadFile, NotFound

PLAIN_FORMAT, TEXT_FORMAT, AUTORESET_FORMAT = 2, 3, 4
FORMAT_VERSION = AUTORESET_FORMAT
PAGE_BYTES = 4096

_TABLES = ("state", "segments", "receipts", "priorities")
# Entry n turns format n into format n + 1. Format 0 is an empty file.
_MIGRATIONS = (
    """
    CREATE TABLE state (key TEXT PRIMARY KEY, json TEXT) WITHOUT ROWID;
    CREATE TABLE segments (last_id INTEGER PRIMARY KEY, add_id INTEGER, records BLOB, finals BLOB);
    CREATE TABLE receipts (writer TEXT PRIMARY KEY, sequence INTEGER, add_id INTEGER, reply BLOB)
        WITHOUT ROWID;
    CREATE TABLE priorities (ids BLOB, priorities BLOB);
    """,
    "".join(f"ALTER TABLE {table} ADD COLUMN checksum BLOB;" for table in _TABLES),
    "CREATE TABLE texts (last_id INTEGER PRIMARY KEY, strings BLOB, checksum BLOB);",
    "",
)


def connect(path: Path, *, is_new: bool = False) -> sqlite3.Connection:
    """Open a journal's database and check its tables.

    Raises ValueError or `sqlite3.Error` if the file is damaged, and `NotFound` if it is another program's.
    """
    # Only one thread uses the connection at a time. Exclusive mode saves taking a lock for each commit, and
    # keeps out a server of release 0.1.0.
    database = sqlite3.connect(path, check_same_thread=False, timeout=0)
    try:
        database.execute("PRAGMA locking_mode = EXCLUSIVE")
        if not is_new:
            _check_tables(database, path)
        database.executescript(
            f"PRAGMA page_size = {PAGE_BYTES}; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;"
            "PRAGMA fullfsync = ON;"  # only macOS needs it
            "PRAGMA wal_autocheckpoint = 0; PRAGMA secure_delete = OFF;"
            f"PRAGMA journal_size_limit = {64 << 20};"
        )
        if not is_new:  # damage to the file's header can make it read-only, which only a write shows
            database.executescript("DELETE FROM state WHERE 0")
    except BaseException:
        database.close()
        raise
    return database


def check_structure(database: sqlite3.Connection) -> None:
    """Raise ValueError for damage that would make whole rows vanish, which row checksums cannot reveal."""
    (finding,) = database.execute("PRAGMA quick_check(1)").fetchone()
    if finding != "ok":
        raise ValueError(finding.splitlines()[-1])


def migrate(database: sqlite3.Connection, target: int = PLAIN_FORMAT) -> None:
    """Upgrade the database to the format `target`, in one transaction that rewrites no row."""
    if steps := _MIGRATIONS[_version(database) : target]:
        database.executescript(f"BEGIN; {''.join(steps)} PRAGMA user_version = {target}; COMMIT;")


def with_checksum(*values: Any) -> tuple[Any, ...]:
    checksum = xxhash.xxh3_64()
    for value in values:
        checksum.update(value if type(value) is bytes else ascii(value).encode())
        checksum.update(b"\0")
    return *values, checksum.digest()


def checked_rows(database: sqlite3.Connection, table: str, order: str) -> Iterator[tuple[Any, ...]]:
    """Verify each row's checksum, and yield the row without it."""
    no_checksums = ", NULL" if _version(database) == 1 else ""
    for row in database.execute(f"SELECT *{no_checksums} FROM {table} ORDER BY {order}"):
        if row[-1] is not None and row[-1] != with_checksum(*row[:-1])[-1]:
            raise ValueError(f"a row of its {table} does not match its checksum")
        yield row[:-1]


def _version(database: sqlite3.Connection) -> int:
    return database.execute("PRAGMA user_version").fetchone()[0]


def _definitions(database: sqlite3.Connection) -> dict[str, str]:
    rows = database.execute("SELECT name, sql FROM sqlite_master WHERE type = 'table'")
    return {name: "".join(str(sql).split()) for name, sql in rows if not str(name).startswith("sqlite_")}


def _check_tables(database: sqlite3.Connection, path: Path) -> None:
    found, version = _definitions(database), _version(database)
    if found and len(found.keys() & _TABLES) < 2:
        raise NotFound(f"there is no buffer {path.stem!r}: {path.name} is some other program's database")
    if version > FORMAT_VERSION:
        raise BadFile(f"{path.name} is stored in format {version}, from a later release; upgrade replayserve")
    with closing(sqlite3.connect(":memory:")) as model:
        migrate(model, max(version, 1))
        if version < 1 or found != _definitions(model):
            raise ValueError("its tables are not those of a buffer")
