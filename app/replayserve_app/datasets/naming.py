"""The names of served datasets, which a new neighbour never changes.

A dataset that is found in a folder has a long name, its path in that folder, and a short one, its stem.
Neighbours can share a stem, so `names.json` in the data folder remembers who had each name.
"""

import json
import logging
import os
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from replayserve._names import as_name, default_name
from replayserve.errors import InvalidRequest

from ..formats import folder_format
from ..store.disk import locked, replace_file
from ..store.hashes import digest
from ..store.manifest import MANIFEST

logger = logging.getLogger("replayserve")

_RECORD = "names.json"
_KEPT_STEMS = "#kept_stems"  # in the record, the keys of the claims with `keeps_stem`; no name is like it
_RELEASED_FOLDER_FORMATS = ("minari", "vd4rl", "drq", "dreamer_v3")  # The last was taken for vd4rl.

Holders = dict[str, list[str]]  # for each name, the keys of the sources that have had it, the latest first


@dataclass(eq=False)
class Claim:
    """The names that a source may get, and in `names` those that it got. The first of those is listed."""

    key: str
    fixed: str | None = None  # the name that the user gave, or that follows from a source given by itself
    released: str | None = None  # the one that earlier releases gave it, among today's neighbours
    short: str | None = None
    long: str | None = None
    lists_long: bool = False
    keeps_stem: bool = False  # It is listed by its short name all the same, as an earlier release listed it.
    names: list[str] = field(default_factory=list)

    @property
    def last_resort(self) -> str:
        return f"{self.long or '':.119}-{digest(self.key):.8}"

    @property
    def choices(self) -> list[str]:
        """In the order in which they are preferred for the listing."""
        own = (self.long, self.short) if self.lists_long and not self.keeps_stem else (self.short, self.long)
        return list(dict.fromkeys(filter(None, (self.fixed, *own, self.long and self.last_resort))))


def claims_in(folder: Path, files: list[Path], key: str) -> Iterator[Claim]:
    """The claims of the datasets that were found in the folder that `key` stands for.

    A folder that release 0.1.0 did not take for a dataset changes no name that it gave. The long name of
    such a folder ends with its format. A Minari dataset is listed by its long name, which is its id.
    """
    formats = {file: folder_format(file) or "merged" for file in files if file.is_dir()}
    newer = {file: format for file, format in formats.items() if format not in _RELEASED_FOLDER_FORMATS}
    stems = Counter(map(default_name, files))
    released_stems = Counter(default_name(file) for file in files if file not in newer)
    for file in files:
        inner, short = file.relative_to(folder), default_name(file)
        long = as_name("-".join([*inner.parts, *([newer[file]] if file in newer else [])]))
        is_unique = (stems if file in newer else released_stems)[short] == 1
        is_minari = formats.get(file) == "minari" and file.name != "data"
        yield Claim(os.path.join(key, inner), None, short if is_unique else long, short, long, is_minari)


def give_names(claims: list[Claim], data_dir: Path, imported_paths: Callable[[], Collection[str]]) -> None:
    """Fill in each claim's `names`. A replica that reads the same data folder comes to the same ones."""
    holders = _load(data_dir)
    owners: dict[str, Claim] = {}
    recorded, imported = {key for keys in holders.values() for key in keys}, cache(imported_paths)

    def is_from_a_release(claim: Claim) -> bool:
        """Earlier releases kept no record, but their imports show what they served."""
        return bool(claim.short) and claim.key not in recorded and os.path.realpath(claim.key) in imported()

    for claim in claims:
        if claim.lists_long:
            claim.keeps_stem = claim.key in holders.get(_KEPT_STEMS, []) or is_from_a_release(claim)

    def give(wishes: Sequence[tuple[str | None, Claim]]) -> None:
        """Each free name goes to the one that wishes for it, and to none if several do."""
        counts = Counter(name for name, _ in wishes)
        owners.update({n: claim for n, claim in wishes if n and n not in owners and counts[n] == 1})

    give([(claim.fixed, claim) for claim in claims])
    by_key = {claim.key: claim for claim in claims}
    for name, keys in holders.items():
        give([(name, by_key[key]) for key in keys if key in by_key and name in by_key[key].choices][:1])
    give([(claim.released, claim) for claim in claims])
    # These names are new, so they must not hide an upload.
    spare = [(claim.long, claim) for claim in claims]
    # Of those that share a stem, the one that an earlier release imported had it.
    spare += [(each.short, each) for each in claims if each.short not in owners and is_from_a_release(each)]
    for wishes in (list(dict.fromkeys(spare)), [(claim.short, claim) for claim in claims]):
        give([(n, claim) for n, claim in wishes if n and not (data_dir / "datasets" / n / MANIFEST).exists()])

    for claim in claims:
        claim.names = [name for name in claim.choices if owners.get(name) is claim]
        if not claim.names and not claim.fixed and claim.released in owners:
            claim.names = [claim.last_resort]
        if not claim.names or (claim.fixed and claim.fixed not in claim.names):
            wanted = claim.fixed or claim.released
            count = sum(wanted in (other.fixed, other.released) for other in claims)
            raise InvalidRequest(f"{count} datasets would be named {wanted!r}; name them with NAME=PATH")
    _remember(data_dir, holders, [claim for claim in claims if claim.short])


def _load(data_dir: Path) -> Holders:
    try:
        record = json.loads((data_dir / _RECORD).read_bytes())
        return {name: [str(key) for key in keys] for name, keys in record.items()}
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except (ValueError, TypeError, AttributeError):
        logger.warning("%s is damaged, so names are given as in a new data folder", data_dir / _RECORD)
        return {}


def _remember(data_dir: Path, known: Holders, claims: list[Claim]) -> None:
    new = {name: each.key for each in claims for name in each.names if known.get(name, [])[:1] != [each.key]}
    if not new:
        return
    with suppress(OSError):  # a replica's store may be read-only, and its writer keeps the record
        (data_dir / "locks").mkdir(parents=True, exist_ok=True)
        with locked(data_dir / "locks" / "names"):
            holders = _load(data_dir)
            for name, key in new.items():
                if others := [other for other in holders.get(name, []) if other != key]:
                    logger.warning("the name %s now means %s, and no longer %s", name, key, others[0])
                holders[name] = [key, *others]
            if kept := [each.key for each in claims if each.keeps_stem and each.names[0] == each.short]:
                holders[_KEPT_STEMS] = sorted({*holders.get(_KEPT_STEMS, []), *kept})
            replace_file(data_dir / _RECORD, json.dumps(holders, indent=1).encode())
