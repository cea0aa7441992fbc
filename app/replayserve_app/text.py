"""Text for the terminal and the log, and the parsing of KEY=VALUE arguments."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tqdm import tqdm

from replayserve._names import default_name as default_name  # programs import it from here
from replayserve.errors import InvalidRequest


def printable(text: str) -> str:
    """Escape control characters, so that users' text cannot forge a line or steer a terminal."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def format_size(nbytes: float) -> str:
    return tqdm.format_sizeof(nbytes, "B")


def format_table(rows: Iterable[Sequence[object]], indent: str = "") -> str:
    cells = [[printable(f"{cell:,}" if type(cell) is int else str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
    return "\n".join(indent + line for line in lines)


def format_warning(warning: Mapping[str, Any]) -> str:
    return printable(f"{warning['code']} ({warning['count']:,}): {warning['message']}")


def parse_pairs(arguments: Iterable[str]) -> dict[str, str]:
    pairs = {}
    for argument in arguments:
        key, equals, value = argument.partition("=")
        if not equals:
            raise InvalidRequest(f"{argument!r} must have the form KEY=VALUE")
        pairs[key.strip().replace("-", "_")] = value.strip()
    return pairs
