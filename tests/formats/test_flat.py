"""D4RL's rules, from files and from arrays."""

import tracemalloc

import h5py
import numpy as np
import pytest
from pydantic import ValidationError

from formats.support import MemorySource, file_f, load, write_hdf5
from replayserve.errors import InvalidRequest
from replayserve_app import model
from replayserve_app.formats import ReaderOptions, from_arrays, open_recording

NEXT = np.float32([11, 12, 13, 21, 22, 23, 31, 32])[:, None]


@pytest.fixture(params=["hdf5", "npz", "arrays"])
def read(request, tmp_path, any_piece_size):
    def read(arrays, **options):
        if request.param == "arrays":
            return MemorySource.of(from_arrays(arrays, [], ReaderOptions(**options)))
        if request.param == "npz":
            np.savez_compressed(tmp_path / "data.npz", **arrays)
            return load(tmp_path / "data.npz", **options)
        return load(write_hdf5(tmp_path / "data", arrays), **options)

    return read


def transitions(source):
    return [
        (observations[t], observations[t + 1], bool(episode["columns"]["terminals"][t]))
        for episode, observations in zip(source.plain, source.values("observations", final=True), strict=True)
        for t in range(episode["length"] - (not episode["has_final"] and not episode["terminated"]))
    ]


def test_no_transition_crosses_an_episodes_end(read):
    source = read(file_f())
    assert [sum(rewards) for rewards in source.values("rewards")] == [6, 15, 15]
    assert source.each("truncated") == [False, True, False]
    assert transitions(source) == [
        (10, 11, 0),
        (11, 12, 0),
        (12, 0, 1),
        (20, 21, 0),
        (21, 22, 0),
        (30, 31, 0),
    ]
    assert source.warnings["no_transition"]["rows"] == [5, 7]
    assert source.warnings["unfinished_episodes"]["rows"] == [7]


def test_next_observations_give_every_step_a_transition(read):
    found = transitions(read(file_f(next_observations=NEXT)))
    assert len(found) == 8 and (12, 13, True) in found and (22, 23, False) in found


def test_one_terminated_step_is_an_episode(read):
    arrays = {name: rows[2:3] for name, rows in file_f(next_observations=NEXT).items()}
    assert transitions(read(arrays)) == [(12, 13, True)]


def test_runs_of_terminals_stay_inside_an_episode_only_on_request(read):
    arrays = {name: rows[:4] for name, rows in file_f().items()}
    arrays |= {"terminals": np.float32([0, 1, 1, 1]), "timeouts": np.float32([0, 0, 0, 1])}
    assert read(arrays, episode_ends="timeouts").values("terminals") == [[0, 1, 1, 1]]
    default = read(arrays)
    assert default.each("length") == [2, 1, 1]
    assert 'episode_ends="timeouts"' in default.warnings["terminal_runs"]["message"]
    assert default.warnings["terminal_runs"]["rows"] == [2, 3]


def test_an_unflagged_jump_truncates_but_rounding_does_not(read):
    source = read(file_f(next_observations=NEXT.astype(float) * (1 + 2e-7), timeouts=None))
    assert source.each("length") == [3, 3, 2] and source.each("truncated") == [False, True, False]
    assert source.warnings["unflagged_jumps"]["rows"] == [5]


def test_the_time_limit_counts_from_each_episodes_start(read):
    source = read(file_f(timeouts=None), max_episode_steps=2)
    assert source.values("observations") == [[10, 11], [12], [20, 21], [22, 30], [31]]
    assert source.each("truncated") == [True, False, True, True, False]
    after_jump = read(file_f(timeouts=None, next_observations=NEXT), max_episode_steps=2)
    assert after_jump.each("length") == [2, 1, 2, 1, 2]


def test_options_without_effect_are_reported(read):
    source = read(file_f(), max_episode_steps=2, image_size=8)
    assert source.each("length") == [3, 3, 2]
    assert {"max_episode_steps_unused", "image_size_unused"} <= source.warnings.keys()


def test_late_rewards_make_the_last_row_final(read):
    source = read(file_f(timeouts=np.bool_([0, 0, 0, 0, 0, 0, 1, 0])), stored_reward_timing="arrival")
    assert source.values("observations", final=True) == [[10, 11, 12], [20, 21, 22, 30]]
    assert source.values("rewards", final=True) == [[2, 3, 0], [5, 6, 7, 0]]
    assert source.values("terminals") == [[0, 1], [0, 0, 0]]
    assert source.each("first_reward") == [1, 4]
    assert source.warnings["one_row_episodes"]["rows"] == [7]


def test_values_that_are_not_finite_are_kept_and_located(read):
    arrays = file_f(next_observations=NEXT.copy())
    arrays["rewards"][1] = np.inf
    arrays["observations"][4] = arrays["next_observations"][3] = arrays["next_observations"][7] = np.nan
    source = read(arrays)
    assert source.each("length") == [3, 3, 2]
    assert source.warnings["non_finite"]["rows"] == [1, 4, 7]


def test_columns_take_their_canonical_form(read):
    arrays = file_f(observations=np.arange(8, dtype=">i2"), actions=np.arange(8.0) % 3)
    arrays |= {"rewards": np.ones((8, 1), np.uint8), "terminals": np.zeros((8, 1))}
    assert not read(arrays).header.discrete_action
    header = read(arrays, discrete_action="true", action_size="5").header
    assert {name: str(column) for name, column in header.columns.items()} == {
        "observations": "int16[]",
        "actions": "int64[1]",
        "rewards": "float32[]",
        "terminals": "bool[]",
    }
    assert header.action_size == 5 and header.columns["observations"].dtype.isnative


@pytest.mark.parametrize(
    ("shape", "resized"), [((3, 9, 7), (3, 6, 6)), ((9, 7, 3), (6, 6, 3)), ((9, 7), (6, 6))]
)
def test_images_are_resized_with_their_channels_in_place(read, shape, resized):
    frames = np.stack([np.full(shape, value, np.uint8) for value in range(9)])
    source = read(file_f(observations=frames[:-1], next_observations=frames[1:]), image_size=6)
    assert source.header.columns["observations"].shape == resized
    assert source.plain[0]["columns"]["observations"].reshape(4, -1).mean(axis=1).tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("changes", "options", "cause"),
    [
        ({}, {"discrete_action": True}, "whole numbers"),
        ({}, {"action_size": 3}, "continuous actions of size 1"),
        ({"actions": np.arange(8)}, {"action_size": 3}, "does not fit an action_size of 3"),
        ({}, {"kind": "single"}, "kind=single does not apply"),
        ({"timeouts": None}, {"episode_ends": "timeouts"}, "also set max_episode_steps"),
    ],
)
def test_options_that_contradict_the_data_are_refused(read, changes, options, cause):
    with pytest.raises(InvalidRequest, match=cause):
        read(file_f(**changes), **options)


@pytest.mark.parametrize("options", [{"format": "parquet"}, {"image_size": 0}, {"colour": "red"}])
def test_unknown_or_out_of_range_options_are_refused(options):
    with pytest.raises(ValidationError, match=next(iter(options))):
        ReaderOptions(**options)


def test_extras_become_columns_and_metadata_becomes_attributes(tmp_path):
    others = {"costs": np.ones((8, 1)), "infos/qpos": np.ones((8, 2)), "infos/short": np.ones(3)}
    others |= {"infos/text": [b"a"] * 8, "metadata/algorithm": "SAC", "metadata/policy/bias": np.ones(8000)}
    source = load(write_hdf5(tmp_path / "data", file_f(**others), {"best": np.inf}))
    assert [str(source.header.columns[name]) for name in ("costs", "infos/qpos")] == [
        "float64[]",
        "float64[2]",
    ]
    assert source.header.attributes == {
        "best": "inf",
        "algorithm": "SAC",
        "policy": {"bias": "<float64[8000]>"},
    }
    assert source.warnings["columns_skipped"]["count"] == 1
    assert source.values("infos/text") == [["a"] * 3, ["a"] * 3, ["a"] * 2]


def test_naming_the_format_allows_a_file_without_rewards(tmp_path):
    source = load(write_hdf5(tmp_path / "data", file_f(rewards=None)), format="d4rl")
    assert source.values("rewards")[2] == [0, 0] and "missing_rewards" in source.warnings


def test_arrays_keep_tuples_and_extras():
    arrays = file_f(observations=None) | {f"observations/{i}": np.arange(8) + i for i in range(2)}
    source = MemorySource.of(
        from_arrays(arrays | {"extras/timeouts": np.arange(8)}, ["observations"], ReaderOptions())
    )
    assert (source.header.format, source.header.tuples) == ("arrays", ["observations"])
    assert source.values("timeouts")[1] == [3, 4, 5] and source.values("observations/1")[2] == [7, 8]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"dones": np.zeros(8)}, "unknown arrays 'dones'"),
        ({"terminals": None}, "missing 'terminals'"),
        ({"rewards": np.ones(7)}, "unequal length"),
        ({"extras/cost": np.ones(7)}, "'extras/cost' does not have a row per step"),
        ({"extras/rewards": np.ones(8)}, "named like the main columns"),
        ({"extras/../x": np.ones(8)}, "name that no column can have"),
        ({"observations/arm": np.ones(8)}, "both an array 'observations'"),
        ({"observations": np.ones((8, 0))}, "no values in a row"),
        ({name: rows[:0] for name, rows in file_f().items()}, "no steps"),
    ],
)
def test_bad_arrays_are_an_invalid_request(changes, cause):
    with pytest.raises(InvalidRequest, match=cause):
        from_arrays(file_f(**changes), [], ReaderOptions())


@pytest.mark.parametrize("container", ["hdf5", "npz", "fortran npz"])
def test_one_long_compressed_episode_is_read_in_bounded_memory(container, tmp_path, monkeypatch):
    monkeypatch.setattr(model, "PIECE_BYTES", 1 << 18)
    frames = np.repeat(np.arange(8000) % 251, 4096).astype(np.uint8).reshape(8000, 64, 64)
    arrays = {"actions": np.zeros(8000), "rewards": np.zeros(8000), "terminals": np.zeros(8000)}
    path = tmp_path / "data.npz"
    if container == "hdf5":
        with h5py.File(write_hdf5(path, arrays), "a") as file:
            file.create_dataset("observations", data=frames, chunks=(300, 16, 16), compression="lzf")
    else:
        np.savez_compressed(
            path, observations=np.asarray(frames, order="C" if container == "npz" else "F"), **arrays
        )
    tracemalloc.start()
    try:
        with open_recording(path, ReaderOptions(), scratch=tmp_path) as recording:
            corners = [piece.columns["observations"][:, -1, -1].tolist() for piece in recording.pieces]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert np.concatenate(corners).tolist() == frames[:, 0, 0].tolist()
    assert peak < frames.nbytes / 4
