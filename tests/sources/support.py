import json

import numpy as np

from formats.support import write_hdf5
from replayserve_app.datasets.sources import import_all
from replayserve_app.runtime.settings import Settings
from replayserve_app.store.generation import Generation


def serve_in(store, *sources, **settings):
    """What a server would import as it starts."""
    return import_all(Settings(paths=list(map(str, sources)), data_dir=store, **settings))


def steps_by_name(imported):
    """Each dataset's number of steps, under every name that it has."""
    folders = imported | {alias: imported[name] for alias, name in imported.aliases.items()}
    return {name: Generation.open(folder).latest.steps for name, folder in folders.items()}


def write_minari(folder, steps):
    arrays = {
        "observations": np.zeros((steps + 1, 2)),
        "actions": np.full((steps, 1), 0.5),
        "rewards": np.ones(steps),
        "terminations": np.arange(steps) == steps - 1,
        "truncations": np.zeros(steps, bool),
    }
    (folder / "data").mkdir(parents=True)
    write_hdf5(folder / "data/main_data.hdf5", {f"episode_0/{name}": rows for name, rows in arrays.items()})
    (folder / "data/metadata.json").write_text(json.dumps({"total_episodes": 1, "data_format": "hdf5"}))
    return folder
