"""Each row of a warning has the place of the step that it became, whatever the layout of its file."""

import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from formats.support import file_f, load, places_of, write_hdf5
from logs import layouts
from logs.support import npz, text
from replayserve_app import model
from replayserve_app.formats import file_suffix, write
from robots.made_by_hand import rlds_episode, write_aloha, write_maniskill, write_rlds

AXES = {"episode_axis": "episode_first", "padded": "episode_first", "time_axis": "time_first"}
PIECE_BYTES = st.sampled_from([1, 200, model.PIECE_BYTES])
ROWS = st.sampled_from(["", "", "end", "obs", "obs end", "reward", "reward end"])  # "obs" has a NaN there


def located(source, code):
    return list(zip(source.warnings[code]["rows"], places_of(source.warnings[code]), strict=True))


def non_finite(source):
    return places_of(source.warnings["non_finite"])


@settings(max_examples=100)
@given(layouts.logs(), PIECE_BYTES, st.data())
def test_an_infinite_observation_is_found_in_any_log(log, piece_bytes, data):
    episode = data.draw(st.integers(0, len(log.episodes) - 1))
    length = len(log.episodes[episode])
    row = data.draw(st.integers(0, length - (not log.finals)))
    log.episodes[episode].observations[row, 0] = np.inf
    with tempfile.TemporaryDirectory() as folder, mock.patch.object(model, "PIECE_BYTES", piece_bytes):
        source = load(layouts.write(log, Path(folder)), layout=AXES.get(log.layout))
    assert non_finite(source) == [(episode, min(row, length - 1))]


@settings(max_examples=100)
@given(
    st.lists(st.lists(ROWS, min_size=3, max_size=9), min_size=1, max_size=3),
    st.booleans(),
    st.sampled_from([None, 2, 3]),
    PIECE_BYTES,
)
def test_places_agree_with_a_plain_loop(files, is_late, limit, piece_bytes):
    files[0][0] = "reward"  # so that there is a step, and a warning
    expected, episode = [], 0
    for kinds in files:
        rows = []
        for number, kind in enumerate(kinds):
            rows.append(kind)
            if "end" in kind or number == len(kinds) - 1 or len(rows) - is_late == limit:
                steps = len(rows) - is_late
                for row, each in enumerate(rows):
                    step = max(0, row - is_late) if "reward" in each else min(row, steps - 1)
                    if "obs" in each or "reward" in each:
                        expected.append((episode, step) if steps else None)
                rows, episode = [], episode + (steps > 0)

    with tempfile.TemporaryDirectory() as folder, mock.patch.object(model, "PIECE_BYTES", piece_bytes):
        for number, kinds in enumerate(files):
            obs, reward, end = (
                np.array([word in kind for kind in kinds]) for word in ("obs", "reward", "end")
            )
            arrays = {"observations": np.where(obs, np.nan, 1), "rewards": np.where(reward, np.nan, 1)}
            write_hdf5(Path(folder, f"{number}.h5"), arrays | {"actions": 1.0 * end, "terminals": end})
        timing = "arrival" if is_late else "action"
        source = load(Path(folder), stored_reward_timing=timing, max_episode_steps=limit)
    assert non_finite(source) == expected[:10]


@pytest.mark.filterwarnings("ignore:invalid value")  # LeRobot's export takes quantiles
@pytest.mark.parametrize("format", ["d4rl", "d3rlpy_legacy", "d3rlpy_v2", "minari", "minerva_csv", "lerobot"])
def test_infinite_values_are_found_in_each_format_that_is_written(tmp_path, format):
    arrays = file_f(next_observations=file_f()["observations"] + 1)
    arrays["rewards"][[0, 5]] = arrays["actions"][[3, 7]] = np.inf
    path = tmp_path / f"out-v0{file_suffix(format)}"
    write(load(write_hdf5(tmp_path / "in.h5", arrays)), path, format, lossy=True)
    assert non_finite(load(path)) == [(0, 0), (1, 0), (1, 2), (2, 1)]


def test_robot_files_with_final_rows_and_in_folders(tmp_path):
    write_aloha(tmp_path / "aloha/episode_0.hdf5", 0, 3)
    write_aloha(tmp_path / "aloha/episode_1.hdf5", 0, 2, action=np.float32([[np.nan], [0]]))
    assert located(load(tmp_path / "aloha"), "non_finite") == [(3, (1, 0))]
    path = write_maniskill(tmp_path / "skill/a.h5", **{"obs/agent/qpos": [np.nan, 0, 0, np.nan]})
    assert non_finite(load(path)) == [(0, 0), (0, 2), (1, 0), (1, 2)]


def test_last_rows_of_rlds_are_steps_or_final_rows(tmp_path):
    episodes = [rlds_episode(0, rows, last=1.0) for rows in (3, 0, 1, 2)]
    folder = write_rlds(tmp_path / "toy", {"train": [episodes]})
    assert located(load(folder), "last_row_kept") == [(2, (0, 2)), (3, (1, 0)), (5, (2, 1))]
    assert located(load(folder, last_row="final"), "last_row_dropped") == [
        (2, (0, 1)),
        (3, None),
        (5, (1, 0)),
    ]


def test_a_ring_is_numbered_from_its_oldest_step(tmp_path):
    observations = np.float32([22, 30, 11, 20, 21])
    steps = {"obs": observations, "act": np.zeros(5, int), "rew": [np.nan, 0, np.nan, 0, 0]}
    arrays = {f"_meta/{key}": rows for key, rows in (steps | {"done": [1, 0, 1, 0, 0]}).items()}
    source = load(write_hdf5(tmp_path / "ring", arrays, {"maxsize": 5, "_size": 5, "_index": 2}))
    assert located(source, "non_finite") == [(2, (0, 0)), (0, (1, 2))]


def test_games_without_a_move_of_the_player_have_no_place(tmp_path):
    np.save(tmp_path / "game.npy", np.float32([[0, 0, 3], [1, 0, 0], [2, 0, 1], [np.nan, 0, 2]]))
    source = load(tmp_path / "game.npy", kind="turn_based", observation_size=1)
    assert located(source, "empty_episodes") == [(0, None)] and located(source, "non_finite") == [(3, (0, 1))]


def test_a_late_terminal_flag_belongs_to_the_step_before_its_row(tmp_path):
    flags = {"terminals": np.arange(8) == 4, "episode_terminals": np.isin(range(8), [0, 2, 7])}
    source = load(write_hdf5(tmp_path / "old.h5", file_f(**flags, timeouts=None, discrete_action=False)))
    assert located(source, "inner_terminals") == [(4, (1, 0))]
    assert located(source, "one_row_episodes") == [(0, None)]


@pytest.mark.parametrize("format", ["d4rl", "logs"])
def test_a_dropped_reset_row_is_at_the_last_step_before_it(tmp_path, format):
    zeros, rows = np.zeros(40), np.arange(40.0)
    arrays = {"observations": rows[:, None], "actions": np.where(rows == 21, np.inf, 0), "rewards": zeros}
    path = npz(tmp_path, **arrays, terminals=zeros, timeouts=np.isin(rows, [9, 19, 29]))
    source = load(path, format=format, autoreset="next_step")
    assert located(source, "reset_rows_guessed") == [(10, (0, 9)), (20, (1, 8)), (30, (2, 8))]
    assert located(source, "non_finite") == [(21, (2, 0))]


def test_lines_of_a_log_that_are_regrouped_or_dropped(tmp_path):
    lines = [
        "episode,obs,action,reward",
        "9,0,,",
        "5,1,0,1",
        "7,2,0,1",
        "5,3,0,1",
        "7,4,0,inf",
        "5,inf,,",
        "7,6,,",
    ]
    source = load(text(tmp_path, "\n".join(lines)))
    assert source.values("observations", final=True) == [[1, 3, np.inf], [2, 4, 6]]
    assert located(source, "one_row_episodes") == [(2, None)]
    assert located(source, "episodes_regrouped") == [(4, (1, 0))]
    assert located(source, "non_finite") == [(5, (0, 1)), (6, (1, 1))]
