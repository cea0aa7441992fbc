"""A file that nearly matches a named format is read right, or gets a warning that names the column."""

import numpy as np
import pytest

from formats.support import file_f, load, write_hdf5
from logs.support import ACT, DONE, NEXT, OBS, REW, assert_two_episodes, npz, pasted, text

pytestmark = pytest.mark.usefixtures("any_piece_size")
TIMEOUTS = file_f()["timeouts"]


@pytest.mark.parametrize("flags", [{"truncations": TIMEOUTS}, {"dones": TIMEOUTS | file_f()["terminals"]}])
def test_d4rl_takes_timeouts_under_another_name(tmp_path, flags):
    source = load(write_hdf5(tmp_path / "f.h5", file_f(timeouts=None, **flags)))
    assert source.header.format == "d4rl" and flags.keys() <= source.header.columns.keys()
    assert source.each("length") == [3, 3, 2] and source.each("truncated") == [False, True, False]
    assert "columns_unused" not in source.warnings


@pytest.mark.parametrize(
    "arrays",
    [
        pytest.param({"observations": OBS, "actions": ACT, "reward": REW, "terminals": DONE}, id="ogbench"),
        pytest.param(
            {"obs": OBS, "actions": ACT, "rew": REW, "episode_starts": np.roll(DONE, 1)}, id="sb_expert"
        ),
        pytest.param({"image": OBS, "action": ACT, "reward": REW, "done": DONE}, id="vd4rl"),
        pytest.param(
            {"observation": OBS, "action": ACT, "rewards": REW, "discount": REW, "done": DONE}, id="drq"
        ),
    ],
)
def test_an_npz_that_only_resembles_a_format_is_a_log(tmp_path, arrays):
    assert_two_episodes(load(npz(tmp_path, **arrays)))


@pytest.mark.parametrize("group", ["episode_{}", "traj_{}", "data/demo_{}"])
def test_groups_that_only_resemble_a_formats_are_a_log(tmp_path, group):
    arrays = {"obs": OBS, "actions": ACT, "reward": REW, "done": DONE}
    parts = enumerate([slice(3), slice(3, 5)])
    grouped = {f"{group.format(n)}/{name}": rows[part] for n, part in parts for name, rows in arrays.items()}
    assert_two_episodes(load(write_hdf5(tmp_path / "log.h5", grouped)))


@pytest.mark.parametrize(
    "header", ["episode,observation:0,action:0,reward,done", "episode,observation_0,action,reward,"]
)
def test_a_csv_with_rewards_on_their_actions_rows_is_not_minervas(tmp_path, header):
    rows = zip([0, 0, 0, 1, 1], OBS[:, 0], ACT, REW, DONE, strict=True)
    assert_two_episodes(
        load(
            text(
                tmp_path,
                "\n".join(
                    [header, *(",".join(map(str, row if "done" in header else row[:4])) for row in rows)]
                ),
            )
        )
    )


def test_a_placeholder_that_is_not_zero_is_named(tmp_path):
    source = load(text(tmp_path, "episode,observation:0,action:0,reward\n0,0,0,1\n0,1,1,2\n"))
    assert source.header.format == "minerva_csv" and source.warnings["first_reward_dropped"]["rows"] == [2]
    source = load(npz(tmp_path, observation=OBS, action=ACT + 1, reward=REW, discount=REW))
    assert (
        source.header.format == "drq" and "format=logs" in source.warnings["first_action_dropped"]["message"]
    )


@pytest.mark.parametrize(
    ("name", "rows", "role"),
    [
        ("game_over", [0, 1, 0, 0, 0], "terminals"),
        ("infos/TimeLimit.truncated", [0, 0, 1, 0, 0], "timeouts"),
        ("env_reward", REW * 2, "rewards"),
        ("next_obs", NEXT, "next_observations"),
        ("episode_id", [0, 1, 1, 2, 2], "episode"),
        ("masks", [1, 0, 0, 1, 0], "terminals"),
    ],
)
def test_a_lookalike_that_disagrees_is_named_with_an_option_that_uses_it(tmp_path, name, rows, role):
    arrays = {
        "observations": OBS,
        "actions": ACT,
        "rewards": REW,
        "terminals": DONE,
        "timeouts": DONE & False,
    }
    path = write_hdf5(tmp_path / "f.h5", arrays | {name: rows})
    source = load(path)
    assert_two_episodes(source)
    assert pasted(source.warnings["columns_unused"]["message"]) == {role: name}
    assert repr(name) not in str(load(path, columns={role: name}).warnings.get("columns_unused"))


def test_columns_that_agree_or_mean_something_else_give_no_warning(tmp_path):
    arrays = file_f()
    others = {
        "dones": arrays["terminals"] | TIMEOUTS,
        "reward": arrays["rewards"],
        "end_effector": np.ones((8, 3)),
    }
    others |= {"infos/reward_ctrl": np.ones(8), "prev_rewards": np.ones(8), "masks": ~arrays["terminals"]}
    assert "columns_unused" not in load(write_hdf5(tmp_path / "f.h5", arrays | others)).warnings


def test_minervas_rows_under_other_spellings_read_as_they_did(tmp_path):
    path = text(
        tmp_path, "episode,observation_0,action_0,reward,end_time\n0,0,0,0,1.5\n0,1,1,0,1.5\n0,2,0,1,1.5\n"
    )
    source = load(path)
    assert (
        source.values("rewards") == [[0, 1]]
        and "format=logs" in source.warnings["late_rewards_assumed"]["message"]
    )
    path.write_text(path.read_text().replace("0,0,0,0", "0,0,0,7"))
    assert load(path).header.format == "logs"
    assert load(path, stored_reward_timing="action").header.format == "minerva_csv"
