"""d3rlpy's MDPDataset files, up to release 1.1.1.

Release 1.1.0 moved each reward from the following row to its action's row. The only sign of that in a
file is that it has a `version`.
"""

from functools import partial
from pathlib import Path

import h5py
import numpy as np

from ..model import StoredEpisodes, Warnings
from ._containers.input import Input
from ._containers.names import present, without
from ._containers.notes import NOTES
from ._reading.attributes import nested
from ._reading.base_options import BaseOptions
from ._reading.checks import (
    LATE_REWARDS_SUSPECTED,
    common_length,
    load_flags,
    load_scalar,
    looks_late,
    reaches_limit,
    require,
    unused_option,
)
from ._reading.notes import with_notes
from ._reading.structure import LATE_REWARD, SAME_ROW, FileStructure, Format, Run, chosen_alignment
from ._writing import Exporter, losses
from ._writing.episodes import as_vectors, late_rewards, observation_names, walk
from ._writing.hdf5 import write_notes

_COLUMNS = ("observations", "actions", "rewards")
_OPTIONS = ("stored_reward_timing", "max_episode_steps")


def _recognises(file: Input) -> bool:
    return "discrete_action" in file.arrays


def _read(file: Input, options: BaseOptions) -> FileStructure:
    arrays, warnings = file.arrays, Warnings()
    require(arrays, *_COLUMNS, "terminals")
    per_step = present(arrays, *_COLUMNS, "terminals", "episode_terminals")
    common_length(per_step)
    alignment = chosen_alignment(options, SAME_ROW if "version" in arrays else LATE_REWARD)
    terminals = load_flags("terminals", arrays["terminals"])
    if "episode_terminals" in arrays:
        ends = load_flags("episode_terminals", arrays["episode_terminals"])
        if options.max_episode_steps is not None:
            unused_option(warnings, "max_episode_steps", "the file tells time limits from terminals itself")
    else:
        ends = terminals
        terminals = ends & ~reaches_limit(ends, options.max_episode_steps, alignment.final_row)
    # Release 1.1 loads an older file and saves it again with a `version`, but without realigning it.
    if "version" in arrays and options.stored_reward_timing is None and looks_late(arrays["rewards"], ends):
        warnings.add("late_rewards_suspected", LATE_REWARDS_SUSPECTED)

    others = without(arrays, *per_step, "discrete_action")
    extras = {name: rows for name, rows in others.items() if rows.shape}
    declared = arrays.get("discrete_action")
    discrete = None if declared is None else bool(load_scalar("discrete_action", declared))
    run = Run(present(arrays, *_COLUMNS), extras, terminals, ends, ends & ~terminals)
    attributes = nested(without(others, *extras))
    structure = FileStructure([run], alignment, warnings, discrete_action=discrete, attributes=attributes)
    structure.may_hide_resets = True
    is_realigned = alignment.final_row and "version" in arrays
    return with_notes(structure, file.hdf5.attrs.get(NOTES), is_realigned=is_realigned)


def _is_late(source: StoredEpisodes) -> bool:
    """Whether to write late rewards. That keeps final observations, but every episode must have one."""
    return bool(source.episodes["has_final"].all())


def _losses(source: StoredEpisodes) -> list[str]:
    return [
        *losses.nesting(source),
        *losses.extra_columns(source),
        *([] if _is_late(source) else losses.final_observations(source) + losses.placeholders(source)),
        *losses.inner_terminals(source),
        *losses.both_flags(source),
        *losses.unfinished(source, "written as truncated", except_last=len(source.episodes) > 1),
    ]


def _write(source: StoredEpisodes, path: Path) -> list[Path]:
    header, records, late = source.header, source.episodes, _is_late(source)
    names = observation_names(source)
    rewards = partial(late_rewards, source) if late else partial(source.read, "rewards")
    lengths = records["length"] + late
    # An unfinished last episode is written with no end flag, unless it is the only episode, because d3rlpy
    # refuses a file that has no flag at all.
    flagged = np.ones(len(records), bool)
    flagged[-1] = records["terminated"][-1] or records["truncated"][-1] or len(records) == 1
    with h5py.File(path, "w") as file:
        write_notes(file, source)
        file["discrete_action"] = header.discrete_action
        if not late:
            file["version"] = "1.0"
        for place, episodes, steps in walk(source, lengths):
            is_last = steps == lengths[episodes] - 1
            actions = source.read("actions", episodes, steps)
            block = {
                "observations": source.read("observations", episodes, steps)
                if names == ["observations"]
                else np.hstack(as_vectors(source, names, episodes, steps)),
                "actions": actions[:, 0] if header.discrete_action and actions.shape[1:] == (1,) else actions,
                "rewards": rewards(episodes, steps),
                "terminals": (is_last & records["terminated"][episodes]).astype(np.float32),
                "episode_terminals": (is_last & flagged[episodes]).astype(np.float32),
            }
            for key, rows in block.items():
                file.require_dataset(key, (int(lengths.sum()), *rows.shape[1:]), rows.dtype)[place] = rows
    return [path]


FORMAT = Format("d3rlpy_legacy", ("hdf5",), _recognises, _read, _OPTIONS)
EXPORTER = Exporter(".h5", _losses, _write, losses.as_d3rlpy_reads)
