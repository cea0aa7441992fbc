"""`replayserve cache`: what trainers on this machine keep in their cache folder."""

import json
from datetime import datetime
from typing import Annotated, Any

import typer

from replayserve.errors import InvalidRequest, NotFound

from ..text import format_size, format_table, printable
from .arguments import AsJson


def cache(
    words: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[list|clear] [NAME]...",
            help="By default it lists. Names choose entries; by default all.",
        ),
    ] = None,
    clear: Annotated[bool, typer.Option("--clear", help="The same as the word clear.")] = False,
    as_json: AsJson = False,
) -> None:
    """List or clear the mirrors, downloads and imports in REPLAYSERVE_CACHE_DIR."""
    from replayserve._storage.cache import cache_bound, cache_folder, entries

    names = list(words or ())
    if names[:1] in (["list"], ["clear"]):
        clear |= names.pop(0) == "clear"
    if clear and as_json:
        raise InvalidRequest("--json is for the list; leave it out when clearing")
    found = [(entry, *entry.describe()) for entry in reversed(entries())]
    for name in set(names).difference(name for _, name, _ in found):
        raise NotFound(f"{cache_folder()} has nothing named {name!r}; `replayserve cache` lists what it has")
    found = [each for each in found if not names or each[1] in names]
    if clear:
        for entry, name, _ in found:
            outcome = "removed" if entry.remove() else "kept, as it is in use or read-only:"
            print(printable(f"{outcome} the {entry.kind} of {name}, {format_size(entry.nbytes)}"))
        if not found:
            print(f"{cache_folder()} is empty")
        return
    rows: list[dict[str, Any]] = [
        {
            "name": name,
            "kind": entry.kind,
            "nbytes": entry.nbytes,
            "last_used": datetime.fromtimestamp(entry.last_used).astimezone().isoformat(timespec="seconds"),
            "source": source,
            "folder": str(entry.folder),
        }
        for entry, name, source in found
    ]
    if as_json:
        print(json.dumps(rows, indent=2))
        return
    if rows:
        table = [(r["name"], r["kind"], format_size(r["nbytes"]), r["last_used"], r["source"]) for r in rows]
        print(format_table([("NAME", "KIND", "SIZE", "LAST USED", "SOURCE"), *table]), end="\n\n")
    bound = "" if (most := cache_bound()) is None else f", of at most {format_size(most)}"
    print(f"{format_size(sum(row['nbytes'] for row in rows))} in {cache_folder()}{bound}")
