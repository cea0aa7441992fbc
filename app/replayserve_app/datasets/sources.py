"""Finding the sources that the settings name, giving them dataset names, and importing them."""

import logging
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from replayserve._names import as_name
from replayserve._urls import is_remote, scheme_of, source_name
from replayserve.errors import BadFile, Error, InvalidRequest

from ..formats import ReaderOptions, are_datasets, find_datasets, is_dataset
from ..refusals import invalid
from ..runtime.settings import Settings
from ..store.catalog import NAME_PATTERN, check_name
from ..text import parse_pairs
from . import demo
from .downloads import Download, Downloads
from .imports import Imports
from .naming import Claim, claims_in, give_names

logger = logging.getLogger("replayserve")


class Imported(dict[str, Path]):
    """Each served dataset's folder, by the name under which it is listed."""

    def __init__(self) -> None:
        self.aliases: dict[str, str] = {}  # the listed name for each further one


@dataclass
class _Source:
    claim: Claim
    path: Path
    download: Download | None
    was_named: bool  # whether the user named it, rather than its parent folder


def reader_options(values: dict[str, Any]) -> ReaderOptions:
    try:
        return ReaderOptions(**values)
    except ValidationError as error:
        known = ", ".join(ReaderOptions.model_fields)
        raise InvalidRequest(f"{invalid(error.errors())}. Reader options: {known}") from None


def import_all(settings: Settings) -> Imported:
    """Download and import what is new or changed, and give each name's folder."""
    imports, downloads = _copies(settings)
    reader_options(parse_pairs(settings.option))
    sources = list(_sources(settings, downloads))
    if not settings.read_only:
        if not settings.import_dir:  # the cache folder of `open` has its own bound
            downloads.remove_unused()
        imports.remove_orphans()
    claims = [source.claim for source in sources]
    give_names(claims, settings.data_dir, lambda: set(imports.originals().values()))
    for name in settings.datasets.keys() - {name for claim in claims for name in claim.names}:
        raise InvalidRequest(
            f"the config file has [datasets.{name}] with no path, and no served file has that name"
        )

    imported = Imported()
    for source in sources:
        path, download, (name, *aliases) = source.path, source.download, source.claim.names
        # `merge` has done its work in finding the source, and must not make a second copy of it.
        options = _options_of([*aliases, name], settings).model_copy(update={"merge": None})
        try:
            imported[name] = (
                imports.of_download(download, path, options) if download else imports.of_file(path, options)
            )
            imported.aliases |= dict.fromkeys(aliases, name)
        except Error as error:
            if source.was_named:
                raise
            logger.warning("skipped %s: %s", download.label(path) if download else path, error)
    if settings.demo or (settings.demo_if_empty and not sources):
        for name, simulate in demo.DATASETS.items():
            if name not in imported and name not in imported.aliases:
                read = lambda _, simulate=simulate: nullcontext(simulate())  # noqa: E731
                imported[name] = imports.of({"demo": name}, demo.VERSION, name, read)
    return imported


def _options_of(names: list[str], settings: Settings) -> ReaderOptions:
    tables = [settings.datasets.get(name, {}) for name in names]
    own = {key: value for table in tables for key, value in table.items() if key != "path"}
    return reader_options(parse_pairs(settings.option) | own)


def _copies(settings: Settings) -> tuple[Imports, Downloads]:
    root = settings.import_dir or settings.data_dir
    if settings.read_only and root.exists() and not os.access(root, os.W_OK):
        spare = Path(tempfile.gettempdir(), f"replayserve-imports-{os.getuid()}")
        return Imports(root, Imports(spare)), Downloads(root, Downloads(spare))
    return Imports(root), Downloads(root)


def _sources(settings: Settings, downloads: Downloads) -> Iterator[_Source]:
    configured = [(name, str(table["path"])) for name, table in settings.datasets.items() if "path" in table]
    arguments = [
        (name and check_name(name), text) for name, text in [*map(_split_name, settings.paths), *configured]
    ]
    for name, text in arguments:
        path, download = downloads.locate(text)
        label, claim = download.url if download else str(path), _claim_of(name, text)
        if not path.is_dir() or is_dataset(path):
            yield _Source(claim, path, download, True)
            continue
        found = find_datasets(path, bool(_options_of([name or source_name(text)], settings).merge))
        if name and len(found) != 1 and not are_datasets(found):
            yield _Source(claim, path, download, True)  # Reading it finds its one dataset, or describes it.
            continue
        if name and len(found) != 1:
            listed = f" ({', '.join(file.name for file in found):.300})"
            raise BadFile(
                f"{label} is a folder of {len(found)} datasets{listed}, so it cannot be the one dataset "
                f"{name!r}; give the path of one, serve the folder without a name, or set merge=true if they "
                "are like files in one folder"
            )
        if not found and not settings.demo_if_empty:
            logger.warning("found no datasets in %s", label)
        if name or found == [path]:
            yield _Source(claim, found[0], download, True)
        else:
            claims = claims_in(path, found, label if download else str(path.resolve()))
            yield from (
                _Source(claim, file, download, False) for claim, file in zip(claims, found, strict=True)
            )


def _claim_of(name: str | None, text: str) -> Claim:
    """The claim of a source that is one dataset. A Minari id also goes by its last part."""
    if not name and is_remote(text) and scheme_of(text) == "minari":
        return Claim(text, source_name(text), short=as_name(re.split("[:/]", text)[-1]))
    return Claim("", name or source_name(text))


def _split_name(argument: str) -> tuple[str | None, str]:
    name, _, source = argument.partition("=")
    # A bad name before a URL is refused as such, since a message about a missing path would quote the URL.
    is_named = source and (
        re.fullmatch(NAME_PATTERN, name) or (is_remote(source) and not is_remote(argument))
    )
    return (name or None, source) if is_named and not os.path.exists(argument) else (None, argument)
