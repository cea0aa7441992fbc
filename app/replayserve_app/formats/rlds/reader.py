"""Reads RLDS in two passes: one that checks the records and finds the episodes, and one that gives rows."""

from array import array
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from replayserve.errors import BadFile

from ...model import Array, Column, Warnings
from .._containers.encoded import encoded_images, image_column
from .._containers.input import Input
from .._containers.repeats import held
from .._containers.rows import Rows
from .._reading.base_options import BaseOptions
from .._reading.checks import skip_column, warn_at
from .._reading.roles import assign_roles, chosen_names
from .._reading.structure import EPISODE_ROWS, Alignment, FileStructure, Format, Run
from .features import STEPS, Feature, parse_features
from .records import Records
from .shards import FEATURES, INFO, listed_shards, version_folder

_ALIGNMENTS = {
    "final": Alignment(
        "each reward is on the row of its action; the last row is the final observation", True
    ),
    "step": Alignment("each reward is on the row of its action; the last row is a step"),
}
_USUAL_NAMES = {
    "observations": ("observation",),
    "actions": ("action",),
    "rewards": ("reward",),
    "terminals": ("is_terminal",),
}
_KEPT_INFO = ("name", "configName", "version", "description", "citation")
_MAX_EPISODE_VALUE_BYTES = 4 << 10  # A larger value per episode is not worth repeating on every step.


@dataclass
class _Held:
    """A column whose value changes seldom: each value, and the row after the last that has it."""

    feature: Feature
    values: list[Any] = field(default_factory=list)
    stops: "array[int]" = field(default_factory=lambda: array("q"))

    def add(self, value: Any, stop: int) -> None:
        if self.values and isinstance(value, bytes) and value == self.values[-1]:
            self.stops[-1] = stop
        else:
            self.values.append(value)
            self.stops.append(stop)


@dataclass
class _Survey:
    """What the first pass finds. Episodes with no rows are only counted."""

    held: dict[str, _Held]
    lengths: list[int] = field(default_factory=list)
    splits: list[str] = field(default_factory=list)
    acts_on_last_row: list[bool] = field(default_factory=list)  # This is also true of a reward there.
    empty_episodes: int = 0


def _read(file: Input, options: BaseOptions) -> FileStructure:
    if (path := version_folder(file)) is None:
        raise BadFile(f"has no {INFO} and {FEATURES}, neither itself nor in a folder such as 1.0.0")
    folder, warnings = file.at(path), Warnings()
    info, features = folder.json(INFO), parse_features(folder.json(FEATURES), warnings)
    per_step = {key.removeprefix(STEPS): each for key, each in features.items() if key.startswith(STEPS)}
    if not per_step:
        raise BadFile(f"has nothing usable under 'steps' in {FEATURES}")
    file.check_size(sum(abs(feature.column.row_bytes) for feature in per_step.values()))
    per_episode = _per_episode(features, per_step, warnings)
    chosen = chosen_names(per_step | per_episode, _USUAL_NAMES, options)
    outcomes = [per_step[name] for name in chosen["actions"] + chosen["rewards"] if name in per_step]

    records = Records(list(listed_shards(folder, info)), per_step)
    texts = {name: feature for name, feature in per_step.items() if feature.encoding == "text"}
    survey = _survey(records, texts | per_episode, outcomes)
    if not records.length:
        raise BadFile("has no steps")
    if survey.empty_episodes:
        warnings.add("empty_episodes", "Episodes with no rows were dropped.", count=survey.empty_episodes)
    arrays = {
        name: _step_rows(records.rows(name), feature)
        for name, feature in per_step.items()
        if name not in texts
    } | _held_rows(survey.held, warnings)

    roles = assign_roles(arrays, _USUAL_NAMES, options)
    # A record's end is the episode's end. `is_last` is not always set there.
    extras = {name: rows for name, rows in roles.extras.items() if name not in ("is_first", "is_last")}
    last_rows = np.cumsum(survey.lengths) - 1
    ends = np.zeros(records.length, bool)
    ends[last_rows] = True
    terminals = roles.flag("terminals", records.length)
    run = Run(roles.columns, extras, terminals, ends, ~terminals | roles.flag("timeouts", records.length))
    run.mapping = roles.mapping

    alignment = _ALIGNMENTS[_last_row(options, last_rows[survey.acts_on_last_row], warnings)]
    splits: dict[str, list[int]] = {split["name"]: [] for split in info["splits"]}
    kept = (
        split for split, rows in zip(survey.splits, survey.lengths, strict=True) if rows > alignment.final_row
    )
    for episode, split in enumerate(kept):
        splits[split].append(episode)
    attributes = {key: info[key] for key in _KEPT_INFO if key in info}
    if (folder.path / "metadata.json").is_file():  # A builder's own metadata may have the rate, for instance.
        attributes = folder.json("metadata.json") | attributes
    return FileStructure(
        [run], alignment, warnings, EPISODE_ROWS, attributes=attributes, splits=splits, is_robot_data=True
    )


def _per_episode(
    features: dict[str, Feature], per_step: dict[str, Feature], warnings: Warnings
) -> dict[str, Feature]:
    usable = {}
    for path, feature in features.items():
        if path.startswith(STEPS):
            continue
        if feature.encoding == "image" or feature.column.row_bytes > _MAX_EPISODE_VALUE_BYTES:
            skip_column(warnings, path, "is too large to repeat on each step of its episode")
        else:
            usable[f"episode_metadata/{path}" if path in per_step else path] = feature
    return usable


def _survey(records: Records, seldom: dict[str, Feature], outcomes: list[Feature]) -> _Survey:
    survey = _Survey({name: _Held(feature) for name, feature in seldom.items()})
    numeric = [feature for feature in outcomes if feature.encoding not in ("text", "image")]
    for shard, steps, record in records.scan():
        if not steps:
            survey.empty_episodes += 1
            continue
        survey.lengths.append(steps)
        survey.splits.append(shard.split)
        survey.acts_on_last_row.append(any(each.unpacked(each.stored(record)[-1:]).any() for each in numeric))
        for column in survey.held.values():
            feature, stored = column.feature, column.feature.stored(record)
            if feature.key.startswith(STEPS):
                for row in np.flatnonzero(np.append(stored[1:] != stored[:-1], True)).tolist():
                    column.add(stored[row], records.length - steps + row + 1)
            elif len(stored) != 1:
                raise BadFile(f"has {len(stored)} values for {feature.key!r} in an episode of {shard.name!r}")
            else:
                column.add(
                    stored[0] if feature.encoding == "text" else feature.unpacked(stored)[0], records.length
                )
    return survey


def _held_rows(columns: dict[str, _Held], warnings: Warnings) -> dict[str, Rows]:
    arrays = {}
    for name, column in columns.items():
        try:
            is_text = column.feature.encoding == "text"
            values = (
                np.array([text.decode() for text in column.values], object)
                if is_text
                else np.array(column.values)
            )
        except UnicodeDecodeError:
            skip_column(warnings, name, "has bytes that are not text")
        else:
            arrays[name] = held(values, np.array(column.stops))
    return arrays


def _step_rows(stored: Rows, feature: Feature) -> Rows:
    if feature.encoding != "image":
        return stored.map(feature.unpacked, feature.column)
    what, column = repr(feature.key), feature.column
    if min(column.shape, default=-1) < 0:
        sides = image_column(stored.open()(0, 1)[0], what).shape
        channels = column.shape[2:] if column.shape[2:] > (0,) else sides[2:] or (1,)
        column = Column(column.dtype, (*sides[:2], *channels))
    return encoded_images(stored, column, what, fast_dct=True)  # TensorFlow decodes JPEG in that way.


def _last_row(options: BaseOptions, acting_rows: Array, warnings: Warnings) -> str:
    """The reading of last rows. `acting_rows` are those of them that have an action or a reward."""
    if options.last_row == "final":
        message = "Last rows have an action or a reward, which last_row=final leaves out of the steps."
        warn_at(warnings, "last_row_dropped", message, acting_rows, EPISODE_ROWS)
    elif options.last_row is None:
        message = (
            "Last rows have an action or a reward, so they were read as steps, although RLDS specifies that "
            "only their observation is valid. Set last_row=final to read them so, or last_row=step to agree."
        )
        warn_at(warnings, "last_row_kept", message, acting_rows, EPISODE_ROWS)
    return options.last_row or ("step" if len(acting_rows) else "final")


FORMAT = Format(
    "rlds",
    ("folder",),
    lambda file: version_folder(file) is not None,
    _read,
    ("last_row", "columns"),
    {"stored_reward_timing": "action"},
)
