"""Which HDF5 files with groups `episode_<n>` are Minari's, and which are someone's own logs."""

import h5py
import numpy as np
import pytest

from formats.support import load, write_hdf5
from replayserve.errors import BadFile
from replayserve_app.formats._containers.input import Input
from replayserve_app.formats.minari import FORMAT

STEPS, FLAGS = np.float32([[1], [2]]), np.array([False, True])
MINARI = {
    "observations": np.float32([[0], [1], [2]]),
    "actions": STEPS,
    "rewards": STEPS[:, 0],
    "terminations": FLAGS,
    "truncations": FLAGS,
}
LOGS = {
    "other names": {"obs": STEPS, "action": STEPS, "reward": STEPS, "done": FLAGS},
    "other flags": {"observations": MINARI["observations"], "actions": STEPS, "dones": FLAGS},
    "no final observation": MINARI | {"observations": STEPS},
}


def written(path, episode, **attributes):
    return write_hdf5(path, {f"episode_0/{key}": rows for key, rows in episode.items()}, attributes)


def is_minari(path):
    with Input(path) as file:
        return FORMAT.recognises(file)


def test_the_layout_is_enough(tmp_path):
    assert load(written(tmp_path / "a.h5", MINARI)).header.format == "minari"


@pytest.mark.parametrize("episode", LOGS.values(), ids=LOGS)
def test_other_groups_are_left_to_other_formats(tmp_path, episode):
    path = written(tmp_path / "a.h5", episode, total_episodes=1)
    assert not is_minari(path)
    with pytest.raises(BadFile, match="episode_0"):
        load(path, format="minari")


def test_a_damaged_file_is_known_by_its_metadata(tmp_path):
    damaged = LOGS["no final observation"]
    assert is_minari(written(tmp_path / "old.h5", damaged, minari_version="0.4.3"))
    with h5py.File(written(tmp_path / "new.h5", damaged), "a") as file:
        file["episode_0"].attrs.update(id=0, total_steps=2)
    assert is_minari(tmp_path / "new.h5")
    (tmp_path / "metadata.json").write_text("{}")
    assert is_minari(written(tmp_path / "main_data.hdf5", damaged))
