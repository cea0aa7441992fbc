"""Each format's alignment, on small files built by hand.

The d3rlpy and Tianshou files here have layouts that today's releases no longer write. For the layouts that
they and Minari do write, see test_library_files.py.
"""

import h5py
import numpy as np
import pytest
from PIL import Image

from formats.support import load, write_hdf5
from replayserve.errors import InvalidRequest
from replayserve_app.formats import find_datasets, is_dataset, source_files, write

pytestmark = pytest.mark.usefixtures("any_piece_size")

# d3rlpy wrote this layout before release 2.
LEGACY = {
    "observations": np.float32([10, 11, 12, 20, 30, 31])[:, None],
    "actions": np.float32([0, 1, 2, 3, 4, 5]),
    "rewards": np.float32([7, 1, 2, 8, 9, 3]),
    "terminals": np.float32([0, 1, 1, 0, 0, 0]),
    "episode_terminals": np.float32([0, 0, 1, 1, 0, 1]),
    "discrete_action": True,
}


def test_old_d3rlpy_files_store_rewards_one_row_late(tmp_path):
    source = load(write_hdf5(tmp_path / "old", LEGACY))
    assert source.values("observations", final=True) == [[10, 11, 12], [30, 31]]
    assert source.values("actions", final=True) == [[0, 1, 2], [4, 5]]
    assert source.values("rewards") == [[1, 2], [3]] and source.each("first_reward") == [7, 9]
    assert source.each("terminated") == [True, False] and source.each("truncated") == [False, True]
    assert source.warnings["one_row_episodes"]["rows"] == [3]
    assert source.warnings["inner_terminals"]["rows"] == [1]


@pytest.mark.parametrize(
    ("marker", "options"), [({"version": "1.0"}, {}), ({}, {"stored_reward_timing": "action"})]
)
def test_a_version_or_an_option_puts_rewards_on_their_actions_row(tmp_path, marker, options):
    source = load(write_hdf5(tmp_path / "new", LEGACY | marker), **options)
    assert source.values("rewards") == [[7, 1, 2], [8], [9, 3]] and not any(source.each("has_final"))


def test_an_old_file_saved_again_with_a_version_is_suspected(tmp_path):
    arrays = LEGACY | {"version": "1.0", "rewards": np.float32([0, 1, 2, 0, 0, 3])}
    assert (
        "arrival"
        in load(write_hdf5(tmp_path / "resaved", arrays)).warnings["late_rewards_suspected"]["message"]
    )


def test_a_time_limit_truncates_where_the_oldest_files_say_terminated(tmp_path):
    arrays = {key: rows for key, rows in LEGACY.items() if key != "episode_terminals"}
    path = write_hdf5(tmp_path / "oldest", arrays | {"terminals": np.float32([0, 1, 0, 0, 0, 1])})
    assert load(path).each("terminated") == [True, True]
    assert load(path, max_episode_steps=3).each("terminated") == [True, False]


def test_stacked_d3rlpy_2_files_number_tuple_members_instead_of_episodes(tmp_path):
    """Only releases 2.0.2 and 2.0.3 wrote these."""
    stack = np.arange(6.0).reshape(2, 3, 1)
    arrays = {"columns": ["observations", "actions", "rewards", "terminated"], "total_size": 2}
    arrays |= {"observations_0": stack, "observations_1": -stack, "actions": stack, "rewards": stack}
    source = load(write_hdf5(tmp_path / "v2", arrays | {"terminated": [False, True]}))
    assert source.values("observations/1") == [[0, -1, -2], [-3, -4, -5]]
    assert source.each("terminated") == [False, True]


def test_robomimic_demos_come_in_numeric_order_and_are_never_split_on_dones(tmp_path):
    arrays = {"mask/train": [b"demo_10"], "mask/valid": np.empty(0, "S1")}
    for n, dones in ((10, [0, 0, 0]), (2, [0, 1, 1])):
        demo = {"obs/arm": n + np.arange(3), "next_obs/arm": n + np.arange(1, 4), "dones": dones}
        demo |= {"actions": np.ones((3, 2)), "rewards": np.ones(3), "states": np.empty((3, 0))}
        arrays |= {f"data/demo_{n}/{key}": rows for key, rows in demo.items()}
    source = load(write_hdf5(tmp_path / "demos", arrays))
    assert source.values("observations/arm", final=True) == [[2, 3, 4, 5], [10, 11, 12, 13]]
    assert source.values("terminals") == [[0, 0, 1], [0, 0, 0]]
    assert source.header.splits == {"train": [1], "valid": []} and "states" not in source.header.columns


def test_libero_keeps_its_pairing_and_says_so(tmp_path):
    demo = {
        "data/demo_0/obs/actions": [5, 6],
        "data/demo_0/actions": [0.5, 0.25],
        "data/demo_0/states/arm": [1, 2],
    }
    with h5py.File(write_hdf5(tmp_path / "libero", demo), "a") as file:
        file["data"].attrs["problem_info"] = "{}"
    source = load(tmp_path / "libero")
    assert source.values("observations/actions") == [[5, 6]] and source.values("actions") == [[0.5, 0.25]]
    assert {"observation_after_action", "missing_rewards"} <= source.warnings.keys()


def test_an_old_tianshou_ring_tells_time_limits_by_the_environments_report(tmp_path):
    """Before release 0.4.10 a step has only `done`, and the place to write next is `_index`."""
    observations = np.float32([22, 30, 11, 20, 21])
    steps = {"obs": observations, "obs_next": observations + 1, "act": np.zeros(5, int), "rew": observations}
    steps |= {"done": [1, 0, 1, 0, 0], "info/TimeLimit.truncated": [1, 0, 0, 0, 0]}
    arrays = {f"_meta/{key}": rows for key, rows in steps.items()}
    source = load(write_hdf5(tmp_path / "ring", arrays, {"maxsize": 5, "_size": 5, "_index": 2}))
    assert source.values("observations", final=True) == [[11, 12], [20, 21, 22, 23], [30, 31]]
    assert source.each("terminated") == [True, False, False]
    assert source.each("truncated") == [False, True, False]
    assert source.warnings["unfinished_episodes"]["rows"] == [1]


def test_ogbench_terminals_only_mark_the_final_row(tmp_path):
    np.savez(tmp_path / "og.npz", observations=np.arange(5), actions=np.ones(5), terminals=[0, 0, 1, 0, 1])
    source = load(tmp_path / "og.npz")
    assert source.values("observations", final=True) == [[0, 1, 2], [3, 4]]
    assert source.each("terminated") == [False, False] and source.each("truncated") == [True, True]


def test_drq_shifts_actions_and_rewards_and_sorts_files_by_index(tmp_path):
    for index, discount in ((10, 1), (2, 0)):
        rows = index + np.arange(3.0)[:, None]
        arrays = {"observation": rows, "action": rows, "reward": rows, "physics": rows}
        np.savez(tmp_path / f"run_{index}_2.npz", **arrays, discount=[[1], [1], [discount]])
    source = load(tmp_path)
    assert is_dataset(tmp_path) and source.header.format == "drq"
    assert source.values("observations", True) == source.values("physics", True) == [[2, 3, 4], [10, 11, 12]]
    assert source.values("actions", True) == source.values("rewards", True) == [[3, 4, 0], [11, 12, 0]]
    assert source.each("terminated") == [True, False]


def test_vd4rl_shards_split_on_step_type(tmp_path):
    rows = np.arange(7.0)
    arrays = {"observation": rows, "action": rows, "reward": rows, "discount": [1, 1, 0, 1, 1, 1, 1]}
    for name in ("shard_1.hdf5", "shard_2.hdf5"):
        path = write_hdf5(tmp_path / name, arrays | {"step_type": [0.0, 1, 2, 0, 2, 0, 1]})
    source = load(path)
    assert source.values("actions") == [[1, 2], [4], [6]]
    assert source.each("terminated") == [True, False, False] and source.each("truncated") == [
        False,
        True,
        False,
    ]
    assert load(tmp_path).values("actions") == 2 * source.values("actions")


def test_dreamer_episodes_trust_is_terminal_over_the_discount(tmp_path):
    arrays = {"image": np.zeros((3, 5, 5, 3), np.uint8), "action": [0.0, 1, 2], "reward": [0, 3, 4]}
    np.savez(tmp_path / "episode.npz", **arrays, discount=np.ones(3), is_terminal=[0, 0, 1])
    source = load(tmp_path / "episode.npz")
    assert (
        source.header.format == "vd4rl"
        and source.values("rewards") == [[3, 4]]
        and source.each("terminated")[0]
    )


def test_stable_baselines_flags_first_rows_and_may_name_images(tmp_path):
    (tmp_path / "frames").mkdir()
    for i in range(3):
        Image.new("RGB", (6, 5), (i, 0, 0)).save(tmp_path / "frames" / f"{i}.png")
    arrays = {
        "obs": [f"logs/frames/{i}.png" for i in range(3)],
        "actions": [[0], [1], [0]],
        "rewards": [[1], [2], [3]],
    }
    np.savez(tmp_path / "expert.npz", **arrays, episode_starts=[True, False, True], episode_returns=[3, 3])
    source = load(tmp_path / "expert.npz")
    assert source.values("rewards") == [[1, 2], [3]] and not any(source.each("terminated"))
    assert source.plain[1]["columns"]["observations"][0, 4, 5].tolist() == [2, 0, 0]
    assert (
        find_datasets(tmp_path) == [tmp_path / "expert.npz"]
        and len(source_files(tmp_path / "expert.npz")) == 4
    )


# observation, action, flag: games of the partner alone, several moves in a row, and an unfinished one
TURNS = np.float32([[i + 0.5, i % 3, flag] for i, flag in enumerate([3, 1, 0, 1, 1, 0, 3, 0, 2, 1, 2, 1])])


@pytest.mark.parametrize(
    ("agent", "moves", "terminated"),
    [("ego", [[2, 5], [7, 8], [10]], [1, 1, 1]), ("partner", [[0], [1, 3, 4, 6], [9], [11]], [1, 1, 1, 0])],
)
def test_either_player_of_a_turn_based_game_keeps_the_whole_game(tmp_path, agent, moves, terminated):
    np.save(tmp_path / "game.npy", TURNS)
    source = load(tmp_path / "game.npy", kind="turn_based", observation_size=1, agent=agent)
    assert source.values("observations") == [[move + 0.5 for move in game] for game in moves]
    assert source.each("terminated") == terminated and "discrete_guessed" in source.warnings
    write(source, tmp_path / "between.hdf5", "d4rl")
    write(load(tmp_path / "between.hdf5"), tmp_path / "again.npy", "pantheonrl")
    np.testing.assert_array_equal(np.load(tmp_path / "again.npy"), TURNS, strict=True)


def test_the_partner_of_a_simultaneous_game_is_the_second_half_of_each_row(tmp_path):
    table = np.array([[1, 0, 5, 2, 0], [2, 1, 6, 3, 1], [3, 0, 7, 4, 0]])
    np.save(tmp_path / "game.npy", table)
    source = load(tmp_path / "game.npy", kind="simultaneous", observation_size=1, agent="partner")
    assert source.values("actions") == [[2, 3], [4]] and source.values("ego/observations") == [[1, 2], [3]]
    write(source, tmp_path / "again.npy", "pantheonrl")
    np.testing.assert_array_equal(np.load(tmp_path / "again.npy"), table)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "kind .* and observation_size"),
        ({"kind": "turn_based", "observation_size": 2}, "3 columns, which do not fit"),
        ({"kind": "single", "observation_size": 1, "agent": "partner"}, "only one player"),
    ],
)
def test_pantheonrl_needs_options_that_fit(tmp_path, options, cause):
    np.save(tmp_path / "game.npy", TURNS)
    with pytest.raises(InvalidRequest, match=cause):
        load(tmp_path / "game.npy", **options)
