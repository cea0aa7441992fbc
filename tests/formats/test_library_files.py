"""Small files that d3rlpy, Tianshou and Minari write themselves."""

import dataclasses

import numpy as np
import pyarrow as pa
import pyarrow.parquet as parquet
import pytest

from formats.support import load
from replayserve.errors import BadFile
from replayserve_app.formats import write

pytestmark = pytest.mark.usefixtures("any_piece_size")


@pytest.fixture
def tianshou():
    return pytest.importorskip("tianshou.data")


@pytest.fixture
def spaces():
    return pytest.importorskip("gymnasium.spaces")


@pytest.fixture
def write_minari(tmp_path, monkeypatch):
    """write_minari(episodes, **options) gives the dataset's folder. An episode is a dict of its arrays."""
    minari = pytest.importorskip("minari")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))

    def write(episodes, **options):
        buffers = [minari.data_collector.EpisodeBuffer(**episode) for episode in episodes]
        with pytest.warns(UserWarning, match="None"):  # Minari misses an author, an environment and so on.
            minari.create_dataset_from_buffers("written-v0", buffers, **options)
        return tmp_path / "written-v0"

    return write


def test_d3rlpy_episodes_come_in_numeric_order(tmp_path):
    d3rlpy = pytest.importorskip("d3rlpy").dataset

    @dataclasses.dataclass(frozen=True)
    class CostlyEpisode(d3rlpy.Episode):
        cost: np.ndarray

        def serialize(self):
            return super().serialize() | {"cost": self.cost}

    rows = [np.full((2, 1), i, np.float32) for i in range(12)]
    episodes = [CostlyEpisode(rows[i : i + 2], rows[i] / 16, rows[i], i == 2, rows[i]) for i in range(11)]
    with (tmp_path / "buffer.h5").open("w+b") as file:
        d3rlpy.create_infinite_replay_buffer(episodes).dump(file)
    source = load(tmp_path / "buffer.h5")
    assert source.header.tuples == ["observations"] and source.values("cost")[10] == [10, 10]
    assert source.values("observations/1") == [[i + 1] * 2 for i in range(11)]
    assert source.each("truncated") == [i != 2 for i in range(11)]


def test_whole_floats_in_a_d3rlpy_file_get_a_warning_that_names_the_option(tmp_path):
    d3rlpy = pytest.importorskip("d3rlpy").dataset
    rows, path = np.float32([[0], [2], [1]]), tmp_path / "buffer.h5"
    buffer = d3rlpy.create_infinite_replay_buffer([d3rlpy.Episode(rows, rows, rows, True)])
    assert buffer.dataset_info.action_space.name == "DISCRETE"
    with path.open("w+b") as file:
        buffer.dump(file)
    source = load(path)
    assert "discrete_action=true" in source.warnings["discrete_suspected"]["message"]
    assert not source.header.discrete_action
    discrete = load(path, discrete_action=True)
    assert discrete.header.discrete_action and not discrete.warnings

    lost = []
    write(source, tmp_path / "again.h5", "d3rlpy_v2", warn=lost.append)
    assert "for d3rlpy, the fact that the actions are continuous" in lost[0]["message"]
    again = load(tmp_path / "again.h5")
    assert not again.header.discrete_action and not again.warnings


def tianshou_step(number, ending=None, **changes):
    observation = np.float32([number])
    flags = {"terminated": ending == "terminated", "truncated": ending == "truncated"}
    return {"obs": observation, "obs_next": observation + 1, "act": 0, "rew": number, **flags} | changes


def saved(buffer, tmp_path):
    buffer.save_hdf5(str(tmp_path / "buffer.h5"))
    return tmp_path / "buffer.h5"


def test_a_wrapped_tianshou_ring_starts_at_its_oldest_step(tianshou, tmp_path):
    buffer, endings = tianshou.ReplayBuffer(5), {11: "terminated", 22: "truncated"}
    for number in (9, 10, 11, 20, 21, 22, 30):
        buffer.add(tianshou.Batch(tianshou_step(number, endings.get(number))))
    source = load(saved(buffer, tmp_path))
    assert source.values("observations", final=True) == [[11, 12], [20, 21, 22, 23], [30, 31]]
    assert source.values("rewards") == [[11], [20, 21, 22], [30]]
    assert source.each("terminated") == [True, False, False]
    assert source.each("truncated") == [False, True, False]
    assert source.warnings["unfinished_episodes"]["rows"] == [1]


def test_tianshou_sub_buffers_are_never_joined(tianshou, tmp_path):
    buffer = tianshou.VectorReplayBuffer(9, 3)
    # The second stays empty, and the third wraps round to begin where the first ends.
    for ring, number in [(0, 1), (0, 2), (2, 2), (2, 3), (2, 4), (2, 5)]:
        buffer.add(tianshou.Batch([tianshou_step(number)]), [ring])
    assert load(saved(buffer, tmp_path)).values("observations") == [[1, 2], [3, 4, 5]]


def test_tianshou_pickles_are_skipped_or_refused(tianshou, tmp_path):
    def with_one_step(**changes):
        buffer = tianshou.ReplayBuffer(2)
        buffer.add(tianshou.Batch(tianshou_step(1, "terminated", **changes)))
        return saved(buffer, tmp_path)

    source = load(with_one_step(info={"thing": object()}))
    assert "'info/thing' is a pickle" in source.warnings["columns_skipped"]["message"]
    with pytest.raises(BadFile, match="'obs' as a pickle"):
        load(with_one_step(obs=object()))

    nested = {"obs": np.float32([1]), "agent_id": "a"}
    source = load(with_one_step(obs=nested, obs_next=nested | {"obs": np.float32([2])}))
    assert source.values("observations/obs", final=True) == [[1, 2]]
    assert "'obs/agent_id' is a pickle" in source.warnings["columns_skipped"]["message"]
    for changes in ({"obs": {"agent_id": "a"}}, {"obs": nested, "obs_next": nested | {"agent_id": 1}}):
        with pytest.raises(BadFile, match="'obs/agent_id' as a pickle"):
            load(with_one_step(**changes))


def cut_into_batches(path):
    """As pyarrow cuts a far longer episode."""
    if path.suffix == ".parquet":
        parquet.write_table(parquet.read_table(path), path, row_group_size=2)
        return
    table = pa.ipc.open_file(path.read_bytes()).read_all()
    with pa.ipc.new_file(path, table.schema) as writer:
        writer.write_table(table, max_chunksize=2)


@pytest.mark.parametrize("in_batches", [False, True])
@pytest.mark.parametrize("storage", ["arrow", "parquet"])
def test_minari_tables_drop_their_padding_and_regain_their_shapes(write_minari, spaces, storage, in_batches):
    frames = np.stack([np.full((32, 32), 50 * t, np.uint8) for t in range(3)])
    episodes = [
        {
            "observations": (np.arange(12.0).reshape(3, 2, 2) + number, frames),
            "actions": np.array([3, 4]),
            "rewards": [1.0, 2.0],
            "terminations": [False, True],
            "truncations": [False, True],
            "infos": {"ok": [False, False, True], "note": ["text"] * 3},
        }
        for number in range(11)
    ]
    grid, image = spaces.Box(-np.inf, np.inf, (2, 2), np.float64), spaces.Box(0, 255, (32, 32), np.uint8)
    folder = write_minari(
        episodes,
        observation_space=spaces.Tuple([grid, image]),
        action_space=spaces.Discrete(9),
        data_format=storage,
    )
    tables = list(folder.glob(f"data/*/*.{storage}"))
    assert len(tables) == 11
    for path in tables if in_batches else ():
        cut_into_batches(path)
    source = load(folder)
    assert [rows[0] for rows in source.values("observations/0")] == list(range(11))
    third = source.plain[2]
    assert third["columns"]["observations/0"][2].tolist() == [[10, 11], [12, 13]]
    assert third["columns"]["observations/1"][:, 0, 0].tolist() == [0, 50, 100]
    assert third["terminated"] and third["truncated"] and source.values("actions") == [[3, 4]] * 11
    assert source.values("infos/ok", final=True)[0] == [0, 0, 1]
    assert (source.header.action_size, source.header.tuples) == (9, ["observations"])


def test_minari_infos_keep_shapes_that_are_noted_as_bytes(write_minari, spaces):
    """As releases 0.5.0 and 0.5.1 note them. In ASCII, 44 is a comma and 51 is the digit 3."""
    shapes = {"a": (3,), "b": (2, 3), "c": (44,), "d": (51,), "e": (1,), "f": ()}
    episode = {"observations": np.arange(2), "actions": np.array([0]), "rewards": [1.0]}
    episode |= {"terminations": [True], "truncations": [False]}
    episode["infos"] = {key: np.ones((2, *shape)) for key, shape in shapes.items()}
    space = spaces.Discrete(2)
    folder = write_minari([episode], observation_space=space, action_space=space, data_format="arrow")
    table = pa.ipc.open_file((path := folder / "data/0/part-0.arrow").read_bytes()).read_all()
    infos = table["infos"].chunk(0)
    fields = [field.with_metadata({"shape": bytes(shapes[field.name])}) for field in infos.type]
    table = table.drop(["infos"]).append_column(
        "infos", pa.StructArray.from_arrays(infos.flatten(), fields=fields)
    )
    with pa.ipc.new_file(path, table.schema) as writer:
        writer.write_table(table)
    columns = load(folder).header.columns
    assert {key: columns[f"infos/{key}"].shape for key in shapes} == shapes


@pytest.mark.parametrize("part", ["", "data/main_data.hdf5"], ids=["folder", "file alone"])
def test_minari_hdf5_decodes_equal_length_jpegs_and_joins_nested_actions(
    write_minari, spaces, tmp_path, part
):
    episodes = [
        {
            "observations": {"view": np.full((2, 32, 32), 80, np.uint8), "mission": ["go", "go"]},
            "actions": (np.array([1]), np.float32([[0.5, 0.25]])),
            "rewards": rewards,
            "terminations": [False],
            "truncations": [False],
            "infos": infos,
        }
        for rewards, infos in [([1], {}), ([0.5], {"rare": [1, 2]})]
    ]
    path = write_minari(
        episodes,
        observation_space=spaces.Dict(view=spaces.Box(0, 255, (32, 32), np.uint8), mission=spaces.Text(9)),
        action_space=spaces.Tuple([spaces.Discrete(2), spaces.Box(-1, 1, (2,))]),
    )
    source = load((path / part).rename(tmp_path / "body"))
    assert source.values("observations/view", final=True)[0] == [80] * 2 * 32 * 32
    assert source.values("actions")[0] == [1, 0.5, 0.25] and source.values("rewards") == [[1], [0.5]]
    assert source.warnings["columns_skipped"]["count"] == 1 and "actions_joined" in source.warnings
    assert source.header.action_parts == {"0": [0, 1], "1": [1, 3]}
    assert source.header.columns["mission"].is_text and "observations/mission" not in source.header.columns
