"""Writes MINERVA's CSV, with a zip of PNG files beside it if the observations are images."""

import csv
import re
import zipfile
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from replayserve.errors import InvalidRequest

from ...model import Array, Column, StoredEpisodes
from ...stopping import check_wanted
from .._containers.images import channel_count, encode_png, to_planes
from .._writing import Exporter, losses
from .._writing.episodes import as_vectors, late_rewards, observation_names, rows_with_final, walk

# The zip's comment records the shape of the frames, so that they read back in that shape instead of
# MINERVA's 84x84 with channels first.
SHAPE_NOTE = re.compile(rb"replayserve frames((?: [0-9]{1,6}){2,3})")


def _image_column(source: StoredEpisodes) -> Column | None:
    """The column of observations if one PNG file can hold each of them, and otherwise None."""
    column = source.header.columns.get("observations")
    if column is None or not column.is_image:
        return None
    return column if channel_count(column) in (1, 3, 4) else None


def _losses(source: StoredEpisodes) -> list[str]:
    return [
        *losses.nesting(source),
        *losses.shapes(source, "actions", *([] if _image_column(source) else ["observations"])),
        *losses.precision(source, [*observation_names(source), "actions"], np.dtype(np.float64)),
        *losses.extra_columns(source),
        *losses.unknown_final_observations(source),
        *losses.inner_terminals(source),
        *losses.truncations(source, "every episode reads as terminated"),
        *losses.unfinished(source, "every episode reads as terminated"),
        *losses.discreteness(source, rows_with_final(source)),
    ]


def _write(source: StoredEpisodes, path: Path) -> list[Path]:
    columns, names, image = source.header.columns, observation_names(source), _image_column(source)
    lengths, zip_path = rows_with_final(source), path.with_suffix(".zip")
    if image and zip_path == path:
        raise InvalidRequest(f"The images go in {path.name}, so the CSV file needs another name.")
    width = 1 if image else sum(columns[name].width for name in names)
    with ExitStack() as stack:
        output = csv.writer(stack.enter_context(path.open("w", encoding="utf-8", newline="")))
        actions = [f"action:{i}" for i in range(columns["actions"].width)]
        output.writerow(["episode", *(f"observation:{i}" for i in range(width)), *actions, "reward"])
        if image:
            archive = stack.enter_context(zipfile.ZipFile(zip_path, "w"))
            archive.comment = " ".join(["replayserve frames", *map(str, image.shape)]).encode()
        for place, episodes, steps in walk(source, lengths):
            if image:
                files = [f"observation_{row}.png" for row in range(place.start, place.stop)]
                for name, frame in zip(files, source.read("observations", episodes, steps), strict=True):
                    check_wanted()
                    archive.writestr(name, encode_png(np.moveaxis(to_planes(frame, image), 0, 2)))
            parts = [
                episodes[:, None],
                *([np.array(files)[:, None]] if image else as_vectors(source, names, episodes, steps)),
                *as_vectors(source, ["actions"], episodes, steps),
                late_rewards(source, episodes, steps)[:, None],
            ]
            parts = [part.view(np.uint8) if part.dtype == bool else part for part in parts]
            output.writerows(_cells(parts, row) for row in range(len(steps)))
    return [path, zip_path] if image else [path]


def _cells(parts: list[Array], row: int) -> list[object]:
    check_wanted()
    return [cell for part in parts for cell in part[row].tolist()]


EXPORTER = Exporter(".csv", _losses, _write, losses.everything_but_steps)
