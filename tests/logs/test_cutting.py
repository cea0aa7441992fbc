"""Where a log's episodes end, and why."""

import numpy as np
import pytest

from formats.support import load, write_hdf5
from logs.support import ACT, DONE, NEXT, OBS, REW, assert_two_episodes, npz, refusal, steps, text

pytestmark = pytest.mark.usefixtures("any_piece_size")


def test_a_bare_done_is_terminal_unless_it_is_on_the_limit(tmp_path):
    path = npz(tmp_path, **steps(terminated=None, done=DONE))
    source = load(path)
    assert source.each("terminated") == [True, True]
    assert "max_episode_steps" in source.warnings["done_as_terminal"]["message"]
    source = load(path, max_episode_steps=3)
    assert source.each("terminated") == [False, True] and source.each("truncated") == [True, False]
    assert source.warnings.keys() == {"no_transition"}


@pytest.mark.parametrize(
    "flags",
    [
        {"done": DONE, "timeout": [0, 0, 1, 0, 0]},
        {"done": [0, 0, 0, 0, 1], "truncated": [0, 0, 1, 0, 0]},
        {"done": DONE, "terminal": [0, 0, 0, 0, 1]},
        {"dones_float": DONE * 1.0, "masks": [1, 1, 1, 1, 0]},
        {"terminated": [False, True], "episode_lengths": [3, 2]},
        {"not_done": ~DONE, "infos/TimeLimit.truncated": [0, 0, 1, 0, 0]},
        {"terminated": [0, 0, 0, 0, 1], "episode": [4, 4, 4, 2, 2]},
        {"terminated": [0, 0, 0, 0, 1], "t": [0, 1, 2, 0, 1]},
        {"terminated": [0, 0, 0, 0, 1], "episode_start": [1, 0, 0, 1, 0]},
        {"terminated": [0, 0, 0, 0, 1], "episode_lengths": [3, 2]},
    ],
    ids=lambda flags: "+".join(flags),
)
def test_a_time_limit_is_told_from_a_terminal(tmp_path, flags):
    source = load(write_hdf5(tmp_path / "log.h5", steps(terminated=None) | flags))
    assert_two_episodes(source)
    assert source.each("terminated") == [False, True] and source.each("truncated") == [True, False]


def test_with_no_flags_next_observations_or_a_limit_end_episodes(tmp_path):
    assert_two_episodes(load(npz(tmp_path, **steps(terminated=None, next_obs=NEXT))), finals=True)
    path = npz(tmp_path, **steps(terminated=None))
    assert load(path).each("length") == [5] and "missing_flags" in load(path).warnings
    assert_two_episodes(load(path, max_episode_steps=3))


def test_interleaved_environments_are_never_joined(tmp_path):
    order = [0, 3, 1, 4, 2]
    mixed = {name: rows[order] for name, rows in steps(next_obs=NEXT).items()}
    source = load(npz(tmp_path, **mixed))
    assert source.values("observations", True) == [[0, 1], [10, 11], [1, 2], [11, 12], [2, 3]]
    source = load(npz(tmp_path, **mixed, env_id=[0, 1, 0, 1, 0], episode=[0] * 5))
    assert_two_episodes(source, finals=True)
    assert "episodes_regrouped" in source.warnings


def test_shuffled_rows_are_sorted_by_step_but_a_rollouts_counter_moves_nothing(tmp_path):
    arrays = steps(episode=np.array(list("aaabb")), step=np.array([0, 1, 2, 0, 1]))
    assert_two_episodes(load(npz(tmp_path, **{name: rows[[1, 4, 0, 3, 2]] for name, rows in arrays.items()})))
    assert_two_episodes(load(npz(tmp_path, **arrays | {"step": [2, 3, 0, 1, 2]})))


@pytest.mark.parametrize(
    "rows",
    [
        pytest.param("0,0,1 1,1,2 2,0,4 3,, 10,1,8 11,1,16 12,,", id="final rows"),
        pytest.param("0,0, 1,1,1 2,0,2 3,,4 10,1, 11,1,8 12,,16", id="late rewards"),
        pytest.param("0,0,0 1,1,1 2,0,2 3,,4 10,1,0 11,1,8 12,,16", id="late rewards after a 0"),
        pytest.param("0,, 1,0,1 2,1,2 3,0,4 10,, 11,1,8 12,1,16", id="late actions too"),
    ],
)
def test_empty_cells_show_the_alignment(tmp_path, rows):
    source = load(text(tmp_path, "obs,action,reward\n" + rows.replace(" ", "\n")))
    assert_two_episodes(source, finals=True)
    assert source.header.discrete_action


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("0,0,,0 1,1,2,1 10,1,8,0 11,1,16,1", "empty cell in row 2, column 'reward'"),
        ("0,0,1,0 1,,2,0 2,1,8,1", "empty cell in row 3, column 'action'"),
        ("0,0,1,0 1,1,2,2", "2 in row 3 of 'done', where a flag must be 0 or 1"),
    ],
)
def test_a_cell_that_fits_no_alignment_is_refused(tmp_path, rows, cause):
    assert cause in refusal(text(tmp_path, "obs,action,reward,done\n" + rows.replace(" ", "\n")))


@pytest.mark.parametrize("marks", [{"lengths": [3, 2]}, {"mask": [[1, 1, 1], [1, 1, 0]]}])
def test_padding_is_left_out(tmp_path, marks):
    padded = {
        name: np.append(rows, rows[:1] + 5, axis=0).reshape(2, 3, *rows.shape[1:])
        for name, rows in steps(terminated=None).items()
    }
    assert_two_episodes(load(npz(tmp_path, **padded, **marks), layout="episode_first"))


@pytest.mark.parametrize(("mask", "terminated"), [("filled", False), ("filled", True), ("mask", True)])
def test_a_mask_may_keep_a_row_for_the_final_observation(tmp_path, mask, terminated):
    """PyMARL chooses an action on that row too, which is never taken."""
    arrays = {
        "state": np.float32([[0, 1, 2, 3], [10, 11, 12, 0]])[..., None],
        "actions": [[0, 1, 0, 1], [1, 1, 1, 0]],
        "reward": [[1.0, 2, 4, 0], [8, 16, 0, 0]],
        "terminated": [[0, 0, 0, 0], [0, terminated, 0, 0]],
        mask: [[1, 1, 1, 1], [1, 1, 1, 0]],
    }
    source = load(npz(tmp_path, **arrays), layout="episode_first")
    assert_two_episodes(source, finals=True)
    assert source.each("terminated") == [False, terminated] and not source.warnings


def test_an_axis_that_could_be_either_is_refused_and_a_plain_one_is_found(tmp_path):
    random = np.random.default_rng(0)
    done = np.zeros((6, 4), bool)
    done[2, 1] = done[3, 2] = True
    arrays = {"action": random.normal(size=(6, 4, 2)), "reward": np.ones((6, 4)), "done": done}
    path = npz(tmp_path, obs=random.normal(size=(6, 4, 3)), **arrays)
    assert 'layout="time_first"' in refusal(path)
    assert sorted(load(path, layout="time_first").each("length")) == [2, 3, 3, 4, 6, 6]
    smooth = np.arange(6)[:, None, None] + 100.0 * np.arange(4)[:, None]
    source = load(npz(tmp_path, obs=smooth, **arrays))
    assert source.values("observations")[1] == [100, 101, 102] and "layout_guessed" in source.warnings


@pytest.mark.parametrize("pattern", ["data/run {}/{}", "ep{}_{}", "{1}/{0}", "{1}_{0}"])
def test_each_way_of_naming_a_group_per_episode(tmp_path, pattern):
    parts = {9: slice(3), 10: slice(3, 5)}
    arrays = {
        pattern.format(n, name): rows[part] for n, part in parts.items() for name, rows in steps().items()
    }
    assert_two_episodes(
        load(
            write_hdf5(tmp_path / "log.h5", arrays | {"obs_min": np.ones(3)} if "data" in pattern else arrays)
        )
    )


def test_a_groups_flag_may_be_one_value_and_its_lengths_must_agree(tmp_path):
    arrays = {"a/obs": OBS[:3], "a/act": ACT[:3], "a/rew": REW[:3], "a/terminated": False}
    arrays |= {"b/obs": OBS[3:], "b/act": ACT[3:], "b/rew": REW[3:], "b/terminated": True}
    source = load(write_hdf5(tmp_path / "log.h5", arrays))
    assert_two_episodes(source)
    assert source.each("terminated") == [False, True]
    message = refusal(write_hdf5(tmp_path / "log.h5", arrays | {"b/rew": REW[2:]}))
    assert "'rew' has 3 rows in episode 1, which has 2 steps" in message


def test_flags_of_whole_episodes_go_on_their_last_real_steps(tmp_path):
    padded = {
        name: np.append(rows, rows[:1] * 0, axis=0).reshape(2, 3, *rows.shape[1:])
        for name, rows in steps(terminated=None).items()
    }
    source = load(npz(tmp_path, **padded, lengths=[3, 2], terminated=[False, True]))
    assert_two_episodes(source)
    assert source.each("terminated") == [False, True]
    assert_two_episodes(load(npz(tmp_path, **padded, masks=[[1, 1, 0], [1, 0, 0]]), layout="episode_first"))
    assert load(npz(tmp_path, **steps(terminated=True))).each("terminated") == [True]


def test_the_unfilled_rows_of_a_buffer_are_left_out(tmp_path):
    arrays = steps(obs=np.hstack([OBS, NEXT]))
    source = load(
        npz(tmp_path, **{name: np.concatenate([rows, rows * 0, rows * 0]) for name, rows in arrays.items()})
    )
    assert source.each("length") == [3, 2] and source.warnings["padding_dropped"]["count"] == 10


def test_terminals_of_any_name_work_with_done_or_a_limit(tmp_path):
    path = npz(tmp_path, **steps(terminated=None, done=DONE, dw=[0, 0, 0, 0, 1]))
    assert load(path, columns={"terminals": "dw"}).each("terminated") == [False, True]
    path = npz(tmp_path, **steps(terminated=None, over=DONE))
    assert load(path, columns={"terminals": "over"}, max_episode_steps=3).each("terminated") == [False, True]


def test_an_episode_that_goes_on_in_the_next_file_is_named(tmp_path):
    text(tmp_path, "episode,obs,action\n0,0,0\n0,1,1\n1,5,0\n", "part-0.csv")
    text(tmp_path, "episode,obs,action\n1,6,0\n1,7,1\n", "part-1.csv")
    assert "'part-0.csv'" in load(tmp_path).warnings["episodes_cut"]["message"]
