import base64
import json
import pickle
from collections import OrderedDict

import msgpack
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from formats.support import load
from logs.libraries.checks import FILES, assert_refused, copy_of, cut_off, load_every_way, spans, whole
from replayserve.errors import TooLarge
from replayserve_app.formats import find_datasets

OBS, AHEAD = np.float32([[0, 0], [0, 1], [0, 2]]), np.float32([0, 1])


def frame(content):
    """As the lz4 package writes it, with the size stated. Its one block is not compressed."""
    header = b"\x68\x40" + len(content).to_bytes(8, "little")
    block = (len(content) | 1 << 31).to_bytes(4, "little") + content
    for checksum in range(256):
        candidate = b"\x04\x22\x4d\x18" + header + bytes([checksum]) + block + bytes(4)
        try:
            pa.decompress(candidate, len(content), "lz4")
        except OSError:
            continue
        return base64.b64encode(candidate).decode()


def pack(value, protocol=5):
    return frame(pickle.dumps(value, protocol))


def batch(**changes):
    steps = {
        "obs": OBS.tolist(),
        "new_obs": (OBS + AHEAD).tolist(),
        "actions": [0, 1, 0],
        "rewards": [1, 2, 3],
    }
    return {"type": "SampleBatch", "eps_id": [7] * 3, "dones": [False, False, True], **steps, **changes}


def lines(path, *records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("packed", whole(*range(2, 10))),
        ("plain", whole(*range(2, 10))),
        # RLlib wrote episode 3 twice, in two batches, while the other agent's episode went on.
        ("agents", [*whole(2, 3, 3, 4, 5), (6, 0, 5), (7, 0, 2)]),
        ("columns", whole(*range(8))),
        ("repeated", [*whole(*range(8)), (8, 0, 1)]),
        ("episodes", whole(0, 1, 3, 4, 6, 7)),
    ],
)
def test_the_librarys_files(tmp_path, name, expected):
    source = load_every_way(FILES / "rllib" / name, tmp_path, "rllib")
    assert spans(source) == expected
    assert source.header.discrete_action and source.header.columns["observations"].dtype == np.float32
    assert source.warnings.keys() <= {"unfinished_episodes"}
    assert source.header.columns["action_dist_inputs"].shape == (3,)


def test_each_agent_has_its_own_episodes_and_its_policys_name():
    source = load(FILES / "rllib/agents")
    policies = [set(names) for names in source.values("policy_id")]
    assert policies == [{f"p{indices[0]}"} for indices in source.values("agent_index")]
    assert {"p0"} in policies and {"p1"} in policies


def test_recorded_episodes_state_the_number_of_actions():
    assert load(FILES / "rllib/episodes").header.action_size == 3


def test_nothing_is_joined_across_a_missing_file(tmp_path):
    folder = copy_of("rllib/packed", tmp_path)
    next(folder.glob("*_1.json")).write_bytes(b"")
    assert sum(stop - first for _, first, stop in spans(load(folder))) == 20


def test_output_among_the_files_of_a_trial(tmp_path):
    folder = copy_of("rllib/packed", tmp_path)
    (folder / "params.json").write_text("{}")
    (folder / "progress.csv").write_text("episode_reward_mean\n1\n")
    assert spans(load(folder)) == whole(*range(2, 10))


def test_repeated_writes_of_a_step_in_each_line(tmp_path):
    columns = batch(obs=list(map(pack, OBS)), new_obs=list(map(pack, OBS + AHEAD)))
    steps = [{key: values[i] for key, values in columns.items() if key != "type"} for i in range(3)]
    for write, count in ((1, 2), (2, 3)):
        (folder := tmp_path / f"run-000001-0000{write}").mkdir()
        for i in range(count):
            lines(folder / f"id_{i:06}.json", steps[i])
    assert load(tmp_path).values("rewards") == [[1, 2, 3]]


def test_unrelated_files_are_separate_datasets(tmp_path):
    paths = [lines(tmp_path / name, batch()) for name in ("cartpole.json", "pendulum.json")]
    assert find_datasets(tmp_path) == paths


def test_an_id_may_come_again_after_its_episode_has_ended(tmp_path):
    source = load(lines(tmp_path / "a.json", batch(), batch()))
    assert source.each("length") == [3, 3] and source.each("terminated") == [True, True]


def test_old_releases_report_a_time_limit_in_the_infos(tmp_path):
    limited = batch(infos=[{}, {}, {"TimeLimit.truncated": True}])
    source = load(lines(tmp_path / "a.json", batch(infos=[{}] * 3), limited))
    assert source.each("terminated") == [True, False] and source.each("truncated") == [False, True]


@pytest.mark.parametrize("protocol", [3, 4, 5])
@pytest.mark.parametrize("stored", [np.array, np.asfortranarray, lambda rows: rows.astype(">f8")])
def test_packed_arrays_in_every_layout(tmp_path, protocol, stored):
    records = [
        batch(obs=pack(stored(rows), protocol), new_obs=pack(stored(rows + AHEAD), protocol))
        for rows in (OBS, OBS + 10)
    ]
    source = load(lines(tmp_path / "a.json", *records))
    assert source.values("observations") == [OBS.ravel().tolist(), (OBS + 10).ravel().tolist()]


def test_packed_dicts_and_tuples(tmp_path):
    def nested(rows):
        return pack(OrderedDict(arm=rows, parts=(rows[:, 1].astype(np.uint8), rows * 2)))

    source = load(lines(tmp_path / "a.json", batch(obs=nested(OBS), new_obs=nested(OBS + AHEAD))))
    assert source.values("observations/parts/0", final=True) == [[0, 1, 2, 3]]
    assert source.values("observations/arm") == [OBS.ravel().tolist()]
    chosen = load(tmp_path / "a.json", columns={"observations": "obs/parts/0"})
    assert chosen.values("observations/parts/0", final=True) == [[0, 1, 2, 3]]


class Touch:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_a_pickle_of_anything_else_is_never_run(tmp_path):
    packed = pack(Touch(tmp_path / "touched"))
    assert_refused(
        lines(tmp_path / "a.json", batch(obs=packed)), r"'obs'.*open.*output_compress_columns=\[\]"
    )
    assert (
        "'infos'"
        in load(lines(tmp_path / "a.json", batch(infos=packed))).warnings["columns_skipped"]["message"]
    )
    assert not (tmp_path / "touched").exists()


@pytest.mark.parametrize(
    ("record", "words"),
    [
        (batch(obs=pack(OBS)[:-40]), "'obs' is packed, and cut off.*line 2"),
        (batch(obs=frame(pickle.dumps(OBS)[:-20])), "'obs' is packed, and damaged inside"),
        (batch(obs=pack(np.array([None] * 3))), "holds more than numbers"),
        (batch(obs=pack([[0.0, 0.0]] * 3)), "opcode BINGET"),
        (batch(rewards=[1.0]), "3 rows of 'obs' but 1 of 'rewards'"),
        (batch(obs=[[0.0], [1.0], [2.0]]), "'obs' changes shape"),
        ({"type": "Other"}, "neither a SampleBatch nor a MultiAgentBatch"),
    ],
)
def test_bad_lines(tmp_path, record, words):
    assert_refused(lines(tmp_path / "a.json", batch(), record), words)


def test_a_packed_value_counts_against_the_limit(tmp_path):
    with pytest.raises(TooLarge):
        load(lines(tmp_path / "a.json", batch(obs=pack(np.zeros((3, 1000))))), max_bytes=10_000)


@pytest.mark.parametrize("name", ["packed", "columns", "episodes"])
@pytest.mark.parametrize("index", [0, -1])
def test_a_cut_file_is_named(tmp_path, name, index):
    folder = copy_of(f"rllib/{name}", tmp_path)
    path = sorted(folder.rglob("*.*"))[index]
    cut_off(path)
    assert_refused(folder, f"{path.name}.*(cut off|damaged)")


def test_whole_batches_in_parquet(tmp_path):
    pq.write_table(pa.Table.from_pylist([batch(obs=pack(OBS)), batch(obs=pack(OBS))]), tmp_path / "a.parquet")
    assert load(tmp_path / "a.parquet").values("rewards") == [[1, 2, 3]] * 2


@pytest.mark.parametrize("stated", [b"[2, 1]", pickle.dumps((2, 1))])
def test_tensors_get_the_shape_in_their_metadata(tmp_path, stated):
    table = pa.table({key: value for key, value in batch().items() if key != "type"})
    metadata = {"ARROW:extension:name": "ray.data.arrow_tensor_v2", "ARROW:extension:metadata": stated}
    fields = [field.with_metadata(metadata) if "obs" in field.name else field for field in table.schema]
    pq.write_table(table.cast(pa.schema(fields)), tmp_path / "a.parquet")
    assert load(tmp_path / "a.parquet").header.columns["observations"].shape == (2, 1)


def test_parts_of_an_episode_with_lookback_and_dict_observations(tmp_path):
    def part(first, stop, lookback):
        def buffer(values):
            return {"data": list(values), "lookback": lookback}

        steps = range(first - lookback, stop)
        state = {
            "id_": "e",
            "is_terminated": stop == 4,
            "is_truncated": False,
            "infos": buffer([{}] * (len(steps) + 1)),
        }
        state["observations"] = buffer({"x": float(t)} for t in [*steps, stop])
        return msgpack.packb(state | {"actions": buffer(steps), "rewards": buffer(map(float, steps))})

    pq.write_table(pa.table({"item": [part(0, 2, 0), part(2, 4, 1)]}), tmp_path / "a.parquet")
    source = load(tmp_path / "a.parquet")
    assert source.values("observations/x", final=True) == [[0, 1, 2, 3, 4]]
    assert source.values("rewards") == [[0, 1, 2, 3]] and source.each("terminated") == [True]
