"""Arrays that a program hands over directly, under D4RL's names and rules."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from replayserve.errors import BadFile, InvalidRequest

from ..model import Array, Recording
from ..schema import column_flaw, is_main
from . import flat
from .assemble import assemble
from .checks import listed
from .opening import check_options, guarded
from .options import ReaderOptions
from .rows import Rows, without

_EXTRAS = "extras/"


def from_arrays(arrays: Mapping[str, Array], tuples: list[str], options: ReaderOptions) -> Recording:
    """`tuples` names the branches whose members 0, 1, ... form a tuple. Every refusal is InvalidRequest."""
    with _as_invalid_request():
        if options.format not in (None, "d4rl"):
            raise InvalidRequest(f"is arrays, which cannot be read with format={options.format!r}")
        check_options(options, "arrays", flat.OPTIONS, {})
        given = {name: Rows.of(array) for name, array in arrays.items()}
        others = without(given, "observations", "next_observations")
        if unknown := [name for name in others if name not in flat.KEYS and not name.startswith(_EXTRAS)]:
            raise InvalidRequest(
                f"has unknown arrays {listed(unknown)}; use {', '.join(flat.KEYS)} or extras/<name>"
            )
        extras = {
            name.removeprefix(_EXTRAS): rows for name, rows in given.items() if name.startswith(_EXTRAS)
        }
        if taken := [name for name in extras if is_main(name)]:
            raise InvalidRequest(f"has extras named like the main columns: {listed(taken)}; rename them")

        layout = flat.flat_layout(given, extras, options, "rows of the arrays, from 0")
        # A file's unusable extras are skipped with a warning, but a program can be told to fix its own.
        length = layout.runs[0].length
        for name, rows in given.items():
            if flaw := column_flaw(name, rows.dtype, rows.shape, length):
                raise InvalidRequest(
                    f"has {length} steps, and {name!r:.300} {flaw}: its shape is {list(rows.shape)}"
                )
        layout.tuples = list(dict.fromkeys(name.removeprefix(_EXTRAS) for name in tuples))
        recording = assemble("arrays", layout, options)
    recording.pieces = guarded(recording.pieces, _as_invalid_request)
    return recording


@contextmanager
def _as_invalid_request() -> Iterator[None]:
    try:
        yield
    except (BadFile, InvalidRequest) as problem:
        raise InvalidRequest(f"The data {problem}") from problem
