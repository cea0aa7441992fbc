"""Moving whole datasets into and out of the store. All of it blocks, and works in a scratch folder."""

import copy
import mmap
import zipfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from replayserve._gather.decoding import with_decoding
from replayserve._gather.numba_backend import NumbaBackend
from replayserve.errors import BadFile

from .. import formats
from ..encoding import LOSSY_WARNING
from ..formats.export import Warn, versioned_name
from ..model import CHANGED_BY_VIEW, PIECE_BYTES, Array, Place, Recording, Warnings, pieces_of, place_at
from ..runtime.settings import Settings
from ..sampling.spans import FIRST_ROW, LENGTH, PLAIN_REWARDS
from ..sampling.table import EpisodeTable
from ..sampling.views import View, plain_view
from ..schema import check_names, decode_frame
from ..stopping import check_wanted
from ..store import writing
from ..store.catalog import Catalog
from ..store.generation import Generation
from ..store.manifest import Commit, Manifest
from .sandbox import ParseLimits, parse_upload

_FRAME_START = b"\x84\xa4meta"
_ABOUT_VALUES = {"observation_space", "action_space", "ref_min_score", "ref_max_score"}  # attributes


@dataclass
class Upload:
    body: Path
    is_frame: bool  # according to its Content-Type; a frame is also recognised by its first bytes
    options: formats.ReaderOptions
    label: str
    key: str | None


@dataclass
class Destination:
    """The name under which a new dataset is to be stored."""

    catalog: Catalog
    name: str
    overwrite: bool
    key: str | None  # the request's idempotency key

    def is_pending(self) -> bool:
        """Whether the dataset still has to be stored, which it need not be if an earlier try succeeded.

        Raises if it may not be stored under this name.
        """
        return self.catalog.check_creatable(self.name, overwrite=self.overwrite, key=self.key)

    def store(self, recording: Recording, scratch: Path) -> None:
        staged = scratch / "staged"
        writing.create(staged, recording, key=self.key)
        self._publish(staged)

    def store_view(self, view: View, scratch: Path) -> None:
        self.store(recording_of(view), scratch)

    def store_upload(self, upload: Upload, settings: Settings) -> None:
        if recording := _read_frame(upload, settings):
            return self.store(recording, upload.body.parent)
        self._publish(_parse(upload, settings))

    def _publish(self, staged: Path) -> None:
        self.catalog.publish(self.name, staged, overwrite=self.overwrite, key=self.key)


def append(catalog: Catalog, name: str, upload: Upload, settings: Settings) -> Commit:
    # A few episodes are not enough to infer the kind of action from, so use the dataset's.
    generation = catalog.get(name)
    inherited = {
        "discrete_action": generation.header.discrete_action,
        "image_storage": _storage_of(generation),
    }
    upload.options = upload.options.model_copy(
        update=inherited | upload.options.model_dump(exclude_none=True)
    )
    recording = _read_frame(upload, settings)
    if not recording:
        recording = recording_of(whole_view(Generation.open(_parse(upload, settings))))
    return catalog.append(name, recording, key=upload.key)


def _storage_of(generation: Generation) -> str | None:
    """The `image_storage` that suits new episodes of a dataset."""
    has_jpeg = any(column.codec == "jpeg" for column in generation.header.columns.values())
    if has_jpeg and any(warning["code"] == LOSSY_WARNING for warning in generation.first.warnings):
        return "jpeg"
    return "source" if generation.columns.encoded else None


def export(
    view: View,
    name: str,
    format: str,
    scratch: Path,
    *,
    lossy: bool,
    versioned: bool = True,
    warn: Warn | None = None,
) -> tuple[Path, bool]:
    """The exported file, and whether it is a zip that bundles several."""
    folder = scratch / "export"
    folder.mkdir()
    source = source_of(view)
    own_name = (
        versioned_name(name, source.header, format) if versioned else name + formats.file_suffix(format)
    )
    paths = formats.write(source, folder / own_name, format, lossy=lossy, warn=warn)
    if len(paths) == 1 and paths[0].is_file():
        return paths[0], False
    with zipfile.ZipFile(scratch / f"{name}.zip", "w") as bundle:
        for path in sorted(folder.rglob("*")):
            if path.is_file():
                _add_to_bundle(bundle, path, path.relative_to(folder))
                path.unlink()
    return scratch / f"{name}.zip", True


def _add_to_bundle(bundle: zipfile.ZipFile, path: Path, name: Path) -> None:
    with path.open("rb") as source, bundle.open(zipfile.ZipInfo.from_file(path, name), "w") as member:
        while piece := source.read(PIECE_BYTES):
            check_wanted()
            member.write(piece)


def whole_view(generation: Generation) -> View:
    """A view of a whole dataset that is not being served, such as one in a scratch folder."""
    backend = with_decoding(NumbaBackend(generation.columns.arrays), generation.columns.encoded)
    return plain_view(generation, generation.latest, backend)


def source_of(view: View) -> EpisodeTable:
    """The view as exporters read it.

    A view may lack the highest discrete action, so its header declares the whole dataset's `action_size`.
    """
    table = view.source()
    size = view.commit.action_size if table.header.discrete_action else table.header.action_size
    return replace(table, header=replace(table.header, action_size=size, attributes=_attributes_of(table)))


def _attributes_of(table: EpisodeTable) -> dict[str, Any]:
    """The table's attributes. If some describe values, another one lists the columns that were rescaled."""
    attributes = table.header.attributes
    # A scaling's rows are shifts, scales and bounds. Values that were only clipped keep their meaning.
    changed = [name for name, rows in table.scalings.items() if rows[0].any() or (rows[1] != 1).any()]
    changed += ["rewards"] * bool(table.reward_source or not np.array_equal(table.reward_map, PLAIN_REWARDS))
    if not changed or not attributes.keys() & _ABOUT_VALUES:
        return attributes
    return attributes | {CHANGED_BY_VIEW: list(dict.fromkeys([*table.header.changed_by_view, *changed]))}


def recording_of(view: View) -> Recording:
    table = source_of(view)
    recording = Recording(table.header, pieces_of(table), view.commit.steps, view.generation.alignment)
    if len(table.spans) == view.commit.episodes:  # warnings have row numbers, which hold only for the whole
        entries = view.generation.warnings(view.commit)
        for entry in entries:
            if "places" in entry and view.transitions.kept is not None:
                entry["places"] = [place and _moved(place, view, table.spans) for place in entry["places"]]
        recording.warnings = Warnings({entry["code"]: entry for entry in copy.deepcopy(entries)})
    else:
        for entry in view.commit.warnings:
            if entry["code"] == LOSSY_WARNING:  # this holds for any part
                recording.warnings.add(LOSSY_WARNING, entry["message"])
    return recording


def _moved(place: Place, view: View, spans: Array) -> Place | None:
    """Where a step of the dataset is among the stretches that a subsample keeps, if they have its row."""
    row = (view.generation.records["length"][: place["episode"]] + 1).sum() + place["step"]
    episode = np.searchsorted(spans[:, FIRST_ROW], row, side="right") - 1
    step, length = row - spans[episode, FIRST_ROW], spans[episode, LENGTH]
    return place_at(episode, min(step, length - 1)) if 0 <= step <= length else None


def _read_frame(upload: Upload, settings: Settings) -> Recording | None:
    with upload.body.open("rb") as file:
        start = file.read(len(_FRAME_START))
        if not start:
            raise BadFile("the upload is empty")
        if not upload.is_frame and start != _FRAME_START:
            return None
        decoded, tuples = decode_frame(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), settings)
    return formats.from_arrays(decoded.arrays, tuples, upload.options)


def _parse(upload: Upload, settings: Settings) -> Path:
    """Read an uploaded file in the sandbox, and return the folder that holds it as a stored dataset."""
    staged = upload.body.with_name("staged")
    limits = ParseLimits(settings.parse_seconds, settings.parse_memory_bytes, settings.max_expanded_bytes)
    parse_upload(upload.body, staged, upload.options, upload.label, upload.key, limits)
    check_names(Manifest.load(staged).header.columns, settings)
    return staged
