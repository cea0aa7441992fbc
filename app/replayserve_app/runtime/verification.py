"""Reading everything in a data folder, to find damage that the quick checks at opening miss."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

from replayserve.errors import BadFile, Error, NotFound

from ..buffers.journal import Journal, reading, stored_header
from ..buffers.options import BufferSettings
from ..buffers.ownership import JournalLock
from ..buffers.steps import check_stored
from ..refusals import Damaged, unavailable
from ..store.generation import Generation
from ..store.manifest import MANIFEST, Manifest


def findings(root: Path, names: list[str]) -> Iterator[dict[str, str]]:
    """Check the datasets and buffers called `names`, or all of them if `names` is empty.

    Each finding has a `kind`, a `name`, a `cause`, and a `state` that is "ok" or one of those in a listing.
    """
    if not root.is_dir():
        raise NotFound(f"there is no data folder {root}; give --data-dir")
    stored: list[tuple[str, str, Callable[[Path], None], Path]] = [
        *(
            ("dataset", path.parent.name, _verify_dataset, path.parent)
            for path in root.glob(f"datasets/*/{MANIFEST}")
        ),
        *(
            ("import", _import_name(path.parent), _verify_import, path.parent)
            for path in root.glob(f"imports/*/{MANIFEST}")
        ),
        *(("buffer", path.stem, _verify_buffer, path) for path in root.glob("buffers/*.sqlite")),
    ]
    for name in set(names).difference(name for _, name, _, _ in stored):
        raise NotFound(f"{root} stores nothing named {name!r}; give no name to check everything")
    for kind, name, check, path in sorted(stored, key=lambda entry: entry[:2]):
        if names and name not in names:
            continue
        try:
            check(path)
        except NotFound:  # another program's file
            continue
        except Error as error:
            yield {"kind": kind, **unavailable(name, error)}
        else:
            yield {"kind": kind, "name": name, "state": "ok", "cause": ""}


def _import_name(folder: Path) -> str:
    with suppress(BadFile):
        source = Manifest.load(folder).source or {}
        return str(source.get("path") or source.get("demo") or folder.name)
    return folder.name


def _verify_dataset(folder: Path) -> None:
    Generation.open(folder).verify()


def _verify_import(folder: Path) -> None:
    try:
        _verify_dataset(folder)
    except Damaged as error:
        raise Damaged(
            f"its stored copy is damaged: {error.cause}; stop the server and remove {folder}, "
            "to have it made again"
        ) from None


def _verify_buffer(path: Path) -> None:
    """Make the checks that a restore makes, but in bounded memory.

    A buffer that a server has open cannot be checked here, but the server checked it when it restored it.
    """
    with reading(path), ExitStack() as stack:
        lock = JournalLock(path, "`replayserve verify`")
        stack.callback(lock.release, keep_progress=True)
        journal = Journal(path, lock)
        stack.callback(journal.disconnect)
        journal.check_structure()
        state = journal.state()
        settings, next_id = BufferSettings(**state["settings"]), state.get("first_id", 0)
        if header := stored_header(state):
            for steps in journal.steps(header):
                next_id = check_stored(steps, settings.n_streams, next_id)
        journal.receipts()
        for _ in journal.priorities():
            pass
        journal.check_complete(state.get("first_id", 0), next_id)
