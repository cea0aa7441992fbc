"""Finding the sources that the settings name, giving them dataset names, and importing them."""

import logging
import os
import re
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from replayserve.errors import BadFile, Error, InvalidRequest

from ..formats import ReaderOptions, find_datasets, folder_format, is_dataset
from ..refusals import invalid
from ..runtime.settings import Settings
from ..store.catalog import NAME_PATTERN, check_name
from ..text import default_name, parse_pairs
from . import demo
from .imports import Imports

logger = logging.getLogger("replayserve")

_RELEASED_FOLDER_FORMATS = ("minari", "vd4rl", "drq")


def reader_options(values: dict[str, Any]) -> ReaderOptions:
    try:
        return ReaderOptions(**values)
    except ValidationError as error:
        known = ", ".join(ReaderOptions.model_fields)
        raise InvalidRequest(f"{invalid(error.errors())}. Reader options: {known}") from None


def import_all(settings: Settings) -> dict[str, Path]:
    """Import what is new or changed, and give each name's folder."""
    imports = _imports(settings)
    reader_options(parse_pairs(settings.option))
    if not settings.read_only:
        imports.remove_orphans()
    sources = list(_sources(settings))
    names = Counter(name for name, _, _ in sources)
    for name, count in names.items():
        if count > 1:
            raise InvalidRequest(f"{count} datasets would be named {name!r}; name them with NAME=PATH")
    for name in settings.datasets.keys() - names.keys():
        raise InvalidRequest(
            f"the config file has [datasets.{name}] with no path, and no served file has that name"
        )

    imported = {}
    for name, path, was_named in sources:
        # `merge` has done its work in finding the source, and must not make a second copy of it.
        options = _options_of(name, settings).model_copy(update={"merge": None})
        try:
            imported[name] = imports.of_file(path, options)
        except Error as error:
            if was_named:
                raise
            logger.warning("skipped %s: %s", path, error)
    if settings.demo or (settings.demo_if_empty and not sources):
        for name, simulate in demo.DATASETS.items():
            if name not in imported:
                read = lambda _, simulate=simulate: nullcontext(simulate())  # noqa: E731
                imported[name] = imports.of({"demo": name}, demo.VERSION, name, read)
    return imported


def _options_of(name: str, settings: Settings) -> ReaderOptions:
    own = {key: value for key, value in settings.datasets.get(name, {}).items() if key != "path"}
    return reader_options(parse_pairs(settings.option) | own)


def _imports(settings: Settings) -> Imports:
    root = settings.import_dir or settings.data_dir
    if settings.read_only and root.exists() and not os.access(root, os.W_OK):
        return Imports(root, Imports(Path(tempfile.gettempdir(), f"replayserve-imports-{os.getuid()}")))
    return Imports(root)


def _sources(settings: Settings) -> Iterator[tuple[str, Path, bool]]:
    """Yield each source's name and path, and whether the user named it rather than its parent folder."""
    configured = [(name, Path(table["path"])) for name, table in settings.datasets.items() if "path" in table]
    for name, path in [*map(_split_name, settings.paths), *configured]:
        if not path.is_dir() or is_dataset(path):
            yield check_name(name or default_name(path)), path, True
            continue
        found = find_datasets(path, bool(_options_of(name or default_name(path), settings).merge))
        if found == [path]:
            yield check_name(name or default_name(path)), path, True
            continue
        if name and len(found) != 1:
            listed = f" ({', '.join(file.name for file in found):.300})" if found else ""
            raise BadFile(
                f"{path} is a folder of {len(found)} datasets{listed}, so it cannot be the one dataset "
                f"{name!r}; give the path of one, serve the folder without a name, or set merge=true if they "
                "are like files in one folder"
            )
        if not found and not settings.demo_if_empty:
            logger.warning("found no datasets in %s", path)
        if name:
            yield check_name(name), found[0], True
        else:
            yield from ((name, file, False) for name, file in _distinct_names(path, found))


def _split_name(argument: str) -> tuple[str | None, Path]:
    named = re.fullmatch(f"({NAME_PATTERN})=(.+)", argument)
    if named and not Path(argument).exists():
        return named[1], Path(named[2]).expanduser()
    return None, Path(argument).expanduser()


def _distinct_names(folder: Path, files: list[Path]) -> Iterator[tuple[str, Path]]:
    """Files that share a stem are named by their whole path within the folder.

    A folder that release 0.1.0 did not take for a dataset changes no name that it gave. If such a folder
    shares a stem, its whole path is followed by its format.
    """
    formats = {file: folder_format(file) or "merged" for file in files if file.is_dir()}
    newer = {file: format for file, format in formats.items() if format not in _RELEASED_FOLDER_FORMATS}
    stems = Counter(map(default_name, files))
    released_stems = Counter(default_name(file) for file in files if file not in newer)
    for file in files:
        parts = [*file.relative_to(folder).parts, *([newer[file]] if file in newer else [])]
        is_unique = (stems if file in newer else released_stems)[default_name(file)] == 1
        yield default_name(file if is_unique else Path("-".join(parts) + ".suffix")), file
