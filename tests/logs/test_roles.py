"""Which columns get which roles, and the refusals that show an option to paste."""

import json

import numpy as np
import pytest

from formats.support import SHARED_DATA, assert_matches_manifest, file_f, load, write_hdf5
from harness import run_cli
from logs.support import ACT, DONE, NEXT, OBS, REW, assert_two_episodes, npz, pasted, refusal, steps, text
from replayserve.errors import BadFile, Error
from replayserve_app.formats import find_datasets
from replayserve_app.formats._reading.common_names import meaning
from replayserve_app.refusals import choices_behind

OWN_NAMES = "x,y,push,pay,over\n0,5,0,1,0\n1,5,1,2,0\n2,5,0,4,1\n10,5,1,8,0\n11,5,1,16,1\n"
OWN_COLUMNS = {"observations": "x", "actions": "push", "rewards": "pay", "terminals": "over"}


@pytest.mark.parametrize(
    ("role", "names"),
    [
        (
            "observations",
            "obs Observations state_12 obs[3] observation:0 state_feature_1 obs/pos s currentState",
        ),
        ("next_observations", "next_obs nextState obs_tp1 s' s_ new_obs next/observation state_2_next"),
        ("actions", "a ACTS action_0 action.left"),
        ("done", "dones Done not_done next.done"),
        ("timeouts", "truncations TimeLimit.truncated info/TimeLimit.truncated"),
        ("episode", "eps_id Episode trajectory_index"),
        (None, "action_prob action_mask state_value prev_actions reward_ctrl status news infos/state"),
    ],
)
def test_the_table_of_names(role, names):
    assert {found and found.role for found in map(meaning, names.split())} == {role}


def test_two_names_for_one_role_are_refused_with_an_option_that_works(tmp_path):
    path = npz(tmp_path, **steps(state=OBS * 2, next_state=NEXT * 2))
    message = refusal(path)
    assert all(repr(name) in message for name in ("obs", "state", "action", "reward", "terminated"))
    assert pasted(message) == {"observations": "obs"}
    assert_two_episodes(load(path, columns=pasted(message)))  # `next_state` does not follow `obs`.
    assert load(path, columns={"observations": "state"}).values("observations", True)[1] == [20, 22, 24]


def test_missing_roles_are_asked_for_until_the_file_reads(tmp_path):
    path = text(tmp_path, OWN_NAMES)
    assert "'x', 'y', 'push', 'pay', 'over'" in refusal(path) and "observations" in pasted(refusal(path))
    asked = pasted(refusal(path, columns={"observations": "x"}))
    assert asked.keys() == {"observations", "actions"}
    source = load(path, columns=OWN_COLUMNS)
    assert_two_episodes(source)
    assert source.values("y") == [[5] * 3, [5] * 2] and "done_as_terminal" not in source.warnings
    assert load(path, columns=OWN_COLUMNS | {"observations": ["y", "x"]}).values("observations")[1] == [
        5,
        10,
        5,
        11,
    ]
    assert "missing_actions" in load(path, columns=OWN_COLUMNS | {"actions": []}).warnings
    assert "nothing that matches 'z*'" in refusal(path, columns={"observations": "z*"})


def test_numbered_columns_are_joined_by_number_and_none_may_be_missing(tmp_path):
    numbers = [10, 2, 1, 0, 3, 4, 5, 6, 7, 8, 9]
    header = ",".join(f"state_{n}" for n in numbers) + ",action,done\n"
    path = text(tmp_path, header + ",".join(map(str, numbers)) + ",0,1\n")
    assert load(path).values("observations") == [list(range(11))]
    assert "number 4 is missing" in refusal(text(tmp_path, path.read_text().replace("state_4", "other")))


def test_dict_observations_text_and_successors_of_any_names(tmp_path):
    lines = [
        {
            "obs": {"pos": o, "mission": "go"},
            "next_obs": {"mission": "go", "pos": n},
            "action": {"b": a, "a": [7, 8]},
        }
        | {"reward": r, "instruction": "007"}
        for o, n, a, r in zip(OBS.tolist(), NEXT.tolist(), ACT.tolist(), REW.tolist(), strict=True)
    ]
    source = load(text(tmp_path, "\n".join(map(json.dumps, lines)), "log.jsonl"))
    assert source.values("observations/pos", True) == [[0, 1, 2, 3], [10, 11, 12]]
    assert source.values("mission")[1] == ["go"] * 2 and source.values("task")[1] == ["007"] * 2
    assert source.header.action_parts == {"a": [0, 2], "b": [2, 3]}

    arrays = {"x": OBS[:, 0], "y": OBS[:, 0], "next/y": NEXT[:, 0], "next/x": NEXT[:, 0], "a": ACT}
    source = load(write_hdf5(tmp_path / "log.h5", arrays), columns={"observations": ["x", "y"]})
    assert source.values("observations", True)[1] == [10, 10, 11, 11, 12, 12]


def test_the_option_chooses_among_a_d4rl_files_columns(tmp_path):
    path = write_hdf5(tmp_path / "f.h5", file_f(**{"infos/qpos": np.arange(8.0)[:, None]}))
    source = load(path, columns={"observations": "infos/qpos"})
    assert source.values("observations") == [[0, 1, 2], [3, 4, 5], [6, 7]]
    assert source.each("truncated") == [False, True, False]


def test_columns_reach_the_reader_from_everywhere(serve, tmp_path):
    path = text(tmp_path, OWN_NAMES)
    report = run_cli("inspect", path, "-o", f"columns={json.dumps(OWN_COLUMNS)}").stdout
    assert pasted(report) == OWN_COLUMNS
    table = ", ".join(f'{role} = "{name}"' for role, name in OWN_COLUMNS.items())
    config = text(tmp_path, f'[datasets.mine]\npath = "{path}"\ncolumns = {{ {table} }}\n', "config.toml")
    client = serve("--config", config).client()
    for dataset in (client.dataset("mine"), client.upload("sent", path, columns=OWN_COLUMNS)):
        assert dataset.info.format == "logs" and [each.compute_return() for each in dataset] == [7, 24]


def test_a_search_finds_json_logs_but_no_settings(tmp_path):
    (tmp_path / "meta").mkdir()
    text(tmp_path, '{"obs": {"mean": [0]}, "action": {"mean": [1]}}', "meta/stats.json")
    for name, part in (("1.json", slice(3)), ("2.json", slice(3, 5))):
        episode = {"obs": OBS[part], "actions": ACT[part], "rewards": REW[part], "terminated": DONE[part]}
        text(tmp_path, json.dumps({key: rows.tolist() for key, rows in episode.items()}, indent=1), name)
    assert find_datasets(tmp_path) == [tmp_path / "1.json", tmp_path / "2.json"]
    assert_two_episodes(load(tmp_path))


@pytest.mark.parametrize(
    ("names", "words"),
    [
        ([f"run{i}/{i}.pkl" for i in range(5)], "5 .pkl.*pickles"),
        (["obs.npy", "action.npy"], "2 .npy.*np.savez"),
        (["a/x.bin", "b/y.bin"], "2 .bin, such as 'a/x.bin'.*obs, action"),
        (["data.tar.gz"], "tar archive compressed with gzip; unpack"),
    ],
)
def test_an_unknown_folder_is_described(tmp_path, names, words):
    for name in names:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(b"\x1f\x8b\0" if name.endswith(".gz") else b"\0")
    with pytest.raises(BadFile, match=words):
        load(tmp_path)


def test_the_sample_logs_match_their_manifest():
    if not (manifest := SHARED_DATA / "logs/MANIFEST.json").exists():
        pytest.skip("the sample files are absent")
    entries = json.loads(manifest.read_text())
    assert {path.name for path in find_datasets(manifest.parent)} == {entry["path"] for entry in entries}
    for entry in entries:
        assert_matches_manifest(entry, load(manifest.parent / entry["path"]).plain)


@pytest.mark.parametrize(
    "names", [("prev_obs", "obs"), ("x", "next_x"), ("prev_state_0", "state_0"), ("obs1", "obs2")]
)
def test_a_pasted_option_never_takes_successors_for_observations(tmp_path, names):
    wide = [np.hstack([rows, rows]) if names[0] == "obs1" else rows for rows in (OBS, NEXT)]
    path = npz(tmp_path, **steps(obs=None) | dict(zip(names, wide, strict=True)))
    source = load(path, columns=pasted(refusal(path)))
    assert [sorted(set(each)) for each in source.values("observations", True)] == [[0, 1, 2, 3], [10, 11, 12]]


def test_names_that_usually_mean_something_else_get_no_role(tmp_path):
    others = {"eps": [9, 8, 7, 6, 5], "rollout": [0, 0, 1, 1, 2], "d": REW, "ep": REW / 3}
    assert_two_episodes(load(npz(tmp_path, **steps(**others))))
    source = load(npz(tmp_path, **steps(obs=None, obs_0=OBS, obs_speed=REW)))
    assert "'obs_speed'" in source.warnings["observations_left_out"]["message"]


def test_a_refusal_carries_the_columns_and_settles_every_doubt_at_once(tmp_path):
    def choices(path, **options):
        with pytest.raises(Error) as caught:
            load(path, **options)
        return choices_behind(caught.value)

    path = npz(tmp_path, **steps(state=OBS, act=ACT))
    offered = choices(path)
    assert offered["columns"][0] == {"name": "obs", "dtype": "float32", "shape": [5, 1]}
    assert offered["suggested"] == {"observations": ["obs"], "actions": ["act"]}
    assert offered["recognised"] == {"rewards": ["reward"], "terminals": ["terminated"]}
    assert_two_episodes(load(path, columns=offered["suggested"]))
    misspelt = choices(path, columns={"observations": "stat", "actions": "ac*"})
    assert misspelt["suggested"] == {"actions": ["act", "action"]} and len(misspelt["columns"]) == 6
    assert choices(npz(tmp_path, **{f"{'x' * 60_000}{i}": ACT for i in range(9)})) is None
