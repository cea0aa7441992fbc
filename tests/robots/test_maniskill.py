import numpy as np

from formats.support import load
from replayserve_app.formats import source_files
from robots.made_by_hand import LFS_POINTER, refusal, write_maniskill


def test_only_the_group_ends_an_episode(tmp_path):
    path = write_maniskill(tmp_path / "run.rgb.h5", (10, 1, 0))
    source = load(path)
    assert source.values("observations/agent/qpos", final=True)[1:] == [
        [10, 11, 12, 13],
        [100, 101, 102, 103],
    ]
    assert source.values("env_states/cube", final=True)[1] == [-10, -11, -12, -13]
    assert source.each("terminated") == [True, False, False] and source.each("truncated") == [
        False,
        True,
        False,
    ]
    assert source.values("terminated")[0] == [False, True, True] and all(source.each("has_final"))
    assert source.values("episode_metadata/episode_seed") == [[100] * 3, [101] * 3, [110] * 3]
    assert source.values("episode_metadata/control_mode")[0] == ["pd"] * 3
    assert source.header.attributes == {"env_info": {"env_id": "Toy-v1"}}
    assert source_files(path) == [path, tmp_path / "run.rgb.json"]


def test_states_stand_in_for_observations_and_action_groups_are_joined(tmp_path):
    changes = {
        "obs/agent/qpos": None,
        "actions": None,
        "actions/left": np.ones((3, 2)),
        "actions/right": np.ones(3),
    }
    source = load(write_maniskill(tmp_path / "run.h5", described=False, **changes))
    assert source.values("observations/env_states/cube", final=True)[1] == [-10, -11, -12, -13]
    assert source.header.action_parts == {"left": [0, 2], "right": [2, 3]}
    assert {"states_as_observations", "missing_metadata"} <= source.warnings.keys()


def test_an_upload_of_one_file_does_not_see_its_neighbour(tmp_path):
    assert "missing_metadata" in load(write_maniskill(tmp_path / "run.h5"), untrusted=True).warnings


def test_damage_is_refused(tmp_path):
    assert "unequal length in traj_0" in refusal(write_maniskill(tmp_path / "a.h5", rewards=np.ones(2)))
    path = write_maniskill(tmp_path / "b.h5")
    path.with_suffix(".json").write_bytes(LFS_POINTER)
    assert "'b.json', which is a Git LFS pointer" in refusal(path)
