"""Whatever is written reads back equal, or was refused with the loss named."""

import tempfile
from dataclasses import replace
from pathlib import Path
from unittest import mock

import h5py
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from formats.support import MemorySource, file_f, load, write_hdf5
from replayserve._arrays.lerobot import features_of
from replayserve.errors import InvalidRequest
from replayserve_app import model
from replayserve_app.formats import WRITERS, file_suffix, write
from replayserve_app.model import Column, Header, is_observation

OBSERVATIONS = {
    "vector": {"observations": ("f4", (3,))},
    "doubles": {"observations": ("f8", (2,))},
    "scalar": {"observations": ("i8", ())},
    "large integers": {"observations": ("u8", (1,))},
    "matrix": {"observations": ("f2", (2, 2))},
    "bits": {"observations": ("?", (2,))},
    "image": {"observations": ("u1", (3, 5, 6))},
    "channels last": {"observations": ("u1", (6, 5, 3))},
    "grey": {"observations": ("u1", (5, 6))},
    "tuple": {"observations/0": ("i4", ()), "observations/1": ("f4", (2,))},
    "dict": {
        "observations/arm/0": ("f8", (2,)),
        "observations/arm/1": ("?", ()),
        "observations/goal": ("f4", (1,)),
    },
}
TUPLES = {"tuple": ["observations"], "dict": ["observations/arm"]}
ACTIONS = [("f4", (2,)), ("i8", (1,)), ("f8", (1,)), ("i4", (2,)), ("f4", (2, 2))]
EXTRAS = [
    "infos/qpos",
    "costs",
    "timeouts",
    "next_observations",
    "metadata/x",
    "discrete_action",
    "replayserve/ends",
]

# What each format can hold, so that many drawn datasets are written whole instead of refused.
SUITED = {
    "d4rl": {},
    "d3rlpy_legacy": {"ending": ["terminated", "truncated"], "extras": [], "inner": [False]},
    "d3rlpy_v2": {"ending": ["terminated", "truncated"], "extras": [], "inner": [False], "final": ["none"]},
    "lerobot": {"ending": ["terminated", "truncated"], "inner": [False], "final": ["none"]},
    "minari": {"extras": ["infos/qpos"], "inner": [False], "final": ["all"]},
    "minerva_csv": {"ending": ["terminated"], "extras": [], "inner": [False], "final": ["all", "late"]},
    "pantheonrl": {
        "ending": ["neither"],
        "extras": [],
        "inner": [False],
        "final": ["none"],
        "episodes": [1],
        "paid": [False],
    },
}


@st.composite
def datasets(draw, format):
    limits = SUITED[format] if draw(st.integers(0, 3)) else {}

    def choose(key, *values):
        return draw(st.sampled_from(limits.get(key, values)))

    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    kind = choose("observations", *OBSERVATIONS)
    specs = OBSERVATIONS[kind] | {
        "actions": choose("actions", *ACTIONS),
        "rewards": (choose("rewards", "f4", "f8"), ()),
    }
    specs |= {name: ("f4", ()) for name in limits.get("extras", EXTRAS) if not draw(st.integers(0, 3))}
    columns = {name: Column(np.dtype(dtype), shape) for name, (dtype, shape) in specs.items()}
    final, inner = choose("final", "all", "none", "late", "some"), choose("inner", False, True)
    paid, whole = choose("paid", True, False), choose("whole", False, True)

    def rows(column, count):
        values = random.normal(size=(count, *column.shape))
        if column.dtype.kind == "f" and not whole:
            return values.astype(column.dtype)
        return random.integers(0, 2**64 if column.dtype == "u8" else 2, values.shape, "u8").astype(
            column.dtype
        )

    episodes = []
    for _ in range(choose("episodes", 3, 1, 2, 4)):
        length, ending = (
            draw(st.integers(1, 4)),
            choose("ending", "terminated", "truncated", "both", "neither"),
        )
        has_final = final in ("all", "late") or (final == "some" and draw(st.booleans()))
        data = {name: rows(column, length + 1) for name, column in columns.items()}
        data["terminals"] = (random.random(length + 1) < 0.5) & inner
        data["terminals"][length - 1 :] = ending in ("terminated", "both"), False
        data["rewards"][length if paid else 0 :] = 0
        for name in data:
            if not (has_final if name != "actions" else final == "late"):
                data[name][length] = 0
        first_reward = 0.5 * (final == "late")
        flags = {"terminated": ending in ("terminated", "both"), "truncated": ending in ("truncated", "both")}
        flags |= {"has_final": has_final, "has_last_action": final == "late", "first_reward": first_reward}
        episodes.append({"columns": data, "length": length, **flags})
    discrete = columns["actions"].dtype.kind == "i"
    columns["terminals"] = Column(np.dtype(bool), ())
    size = choose("size", None, 7) if discrete else None
    header = Header(
        "arrays", columns, discrete, size, TUPLES.get(kind, []), {"env": ["é", 1]}, {"train": [0]}
    )
    return MemorySource(header, episodes)


def assert_same_data(found, expected):
    assert found.header.columns.keys() == expected.header.columns.keys()
    assert (found.header.discrete_action, found.header.tuples) == (
        expected.header.discrete_action,
        expected.header.tuples,
    )
    for field in ("length", "terminated", "truncated", "has_final", "first_reward"):
        assert found.each(field) == expected.each(field), field
    for name, column in expected.header.columns.items():
        assert found.header.columns[name].shape == column.shape
        assert found.values(name, final=True) == expected.values(name, final=True), name


def under_former_names(found, source):
    """LeRobot has names of its own, adds its numbering, and keeps a row of one number as a scalar."""
    features = features_of(source.header.columns, {}, {})
    names = {each.name: found.header.attributes["features"][key]["column"] for key, each in features.items()}
    names["terminals"] = "terminals"
    columns = {name: found.header.columns[read] for name, read in names.items()}
    columns |= {name: each for name, each in source.header.columns.items() if each.shape == (1,)}
    plain = [
        each | {"columns": {name: each["columns"][read] for name, read in names.items()}}
        for each in found.plain
    ]
    return MemorySource(replace(found.header, columns=columns), plain)


@pytest.mark.parametrize("format", WRITERS)
def test_a_dataset_reads_back_equal_or_is_refused(format):
    outcomes = []

    @settings(
        derandomize=True,
        max_examples=60,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(datasets(format), st.sampled_from([model.PIECE_BYTES, 1, 200]))
    def round_trip(source, piece_bytes):
        options = {}
        if format == "pantheonrl":
            width = sum(
                column.width for name, column in source.header.columns.items() if is_observation(name)
            )
            options = {"kind": "single", "observation_size": width}
        with tempfile.TemporaryDirectory() as folder, mock.patch.object(model, "PIECE_BYTES", piece_bytes):
            path = Path(folder) / f"out{file_suffix(format)}"
            try:
                written = write(source, path, format, warn=(lost := []).append)
            except InvalidRequest as refusal:
                assert format != "d4rl" and not list(Path(folder).iterdir())
                outcomes.append("refused")
                if "would lose: " in str(refusal) and source.episodes["length"].max() > 1:
                    write(source, path, format, lossy=True)
                    lost = source.episodes["length"].sum() - load(path, **options).episodes["length"].sum()
                    assert lost == 0 or (lost <= len(source.plain) and "the last step of" in str(refusal))
                else:
                    assert "would lose: " in str(refusal) or "no step here has one" in str(refusal)
                return
            assert written[0] == path and set(written) == set(Path(folder).iterdir())
            found = load(path, **options)
            assert_same_data(under_former_names(found, source) if format == "lerobot" else found, source)
            outcomes.append("equal")
            header, named = found.header, " ".join(warning["message"] for warning in lost)
            assert header.attributes.get("env") == ["é", 1] or "the attributes 'env'" in named
            assert header.splits == {"train": [0]} or "the splits 'train'" in named
            assert source.header.action_size in (None, header.action_size) or "action_size of 7" in named
            if format == "d4rl":
                assert vars(found.header) == vars(source.header) | {"format": "d4rl"}
                assert found.each("has_last_action") == source.each("has_last_action")

    round_trip()
    assert outcomes.count("equal") >= 5


@pytest.fixture
def source_f(tmp_path):
    return load(write_hdf5(tmp_path / "f", file_f(costs=np.ones(8))))


@pytest.mark.parametrize(
    ("format", "losses"),
    [
        ("d3rlpy_legacy", ["the columns 'costs'"]),
        ("d3rlpy_v2", ["the columns 'costs'", "the unfinished state of 1 episode"]),
        ("minari", ["'costs' (they move into infos)", "the last step of 2 episodes"]),
        ("minerva_csv", ["the truncated flag of 1 episode", "1 episode had no final observation"]),
        ("pantheonrl", ["the rewards", "where episodes end"]),
        ("rlds", ["cannot be written; choose from d3rlpy_legacy"]),
    ],
)
def test_a_refusal_names_each_loss(source_f, tmp_path, format, losses):
    with pytest.raises(InvalidRequest) as refusal:
        write(source_f, tmp_path / "out", format)
    assert [loss for loss in losses if loss not in str(refusal.value)] == []


@pytest.mark.parametrize("format", sorted(WRITERS.keys() - {"d4rl"}))
def test_what_describes_the_steps_is_kept_or_named(tmp_path, format):
    source = example("vector", ACTIONS[0], has_final=True)
    parts, splits = {"arm": [0, 1], "grip": [1, 2]}, {"odd": [1, 0]}
    source.header = replace(source.header, action_parts=parts, splits=splits, first_timesteps={1: 4})
    write(source, path := tmp_path / "out", format, lossy=True, warn=(lost := []).append)
    named = " ".join(warning["message"] for warning in lost)
    header = load(path, **{"kind": "single", "observation_size": 3} if format == "pantheonrl" else {}).header
    assert (header.action_parts == parts) != ("parts" in named)
    assert (header.splits == splits) != ("the splits 'odd'" in named)
    assert "the timesteps of 1 episode" in named
    assert ("accepted_loss" in {warning["code"] for warning in lost}) == (format != "minari")


def test_minari_splits_follow_the_episodes_that_were_written(source_f, tmp_path):
    alone = load(write_hdf5(tmp_path / "g", file_f(costs=np.ones(8), timeouts=np.arange(8) == 0))).plain[0]
    header = replace(source_f.header, splits={"a": [0, 2]})
    write(MemorySource(header, [alone, *source_f.plain]), tmp_path / "out", "minari", lossy=True)
    assert load(tmp_path / "out").header.splits == {"a": [1]}


def test_a_d4rl_export_is_an_ordinary_d4rl_file_to_others(tmp_path):
    arrays = file_f(next_observations=np.float32([11, 12, 13, 21, 22, 23, 31, 32])[:, None], costs=np.ones(8))
    write(load(write_hdf5(tmp_path / "f", arrays)), tmp_path / "out", "d4rl")
    with h5py.File(tmp_path / "out") as file:
        for key, rows in arrays.items():
            np.testing.assert_array_equal(file[key][()], rows, strict=True)
        assert {len(dataset) for dataset in file["replayserve"].values()} == {8}


def test_other_d4rl_readers_see_the_end_of_an_unfinished_episode_in_the_middle(source_f, tmp_path):
    write(MemorySource(source_f.header, source_f.plain[::-1]), tmp_path / "out", "d4rl")
    with h5py.File(tmp_path / "out") as file:
        assert np.flatnonzero(file["timeouts"]).tolist() == [1, 4] and "next_observations" not in file
    assert load(tmp_path / "out").each("truncated") == [False, True, False]


def example(kind, actions, has_final):
    random = np.random.default_rng(0)
    specs = OBSERVATIONS.get(kind, {"observations": ("u1", (32, 32, 3))}) | {
        "actions": actions,
        "rewards": ("f4", ()),
    }
    specs |= {"infos/qpos": ("f8", (2,))} if has_final else {}
    episodes = []
    for length, terminated in ((3, True), (2, False)):
        data = {
            name: random.uniform(0, 3, (length + 1, *shape)).astype(dtype)
            for name, (dtype, shape) in specs.items()
        }
        data["terminals"] = (np.arange(length + 1) == length - 1) & terminated
        for name in ("actions", "rewards") if has_final else data:
            data[name][length] = 0
        flags = {"terminated": terminated, "truncated": not terminated, "has_final": has_final}
        episodes.append(
            {"columns": data, "length": length, "has_last_action": False, "first_reward": 0, **flags}
        )
    columns = {name: Column.of(rows) for name, rows in data.items()}
    return MemorySource(Header("arrays", columns, "i" in actions[0], tuples=TUPLES.get(kind, [])), episodes)


def leaves(tree):
    members = tree.values() if isinstance(tree, dict) else tree if isinstance(tree, list | tuple) else None
    return [tree] if members is None else [leaf for member in members for leaf in leaves(member)]


def assert_peer_reads(source, episodes, final):
    for ours, theirs in zip(source.plain, episodes, strict=True):
        columns, length = ours["columns"], ours["length"]
        for name, rows in zip(filter(is_observation, columns), leaves(theirs.observations), strict=True):
            np.testing.assert_array_equal(rows, columns[name][: length + final], strict=True)
        np.testing.assert_array_equal(theirs.actions.ravel(), columns["actions"][:length].ravel())
        np.testing.assert_array_equal(theirs.rewards.ravel(), columns["rewards"][:length])


@pytest.mark.parametrize(
    ("kind", "actions"),
    [
        ("vector", ACTIONS[0]),
        ("pixels", ACTIONS[1]),
        ("tuple", ACTIONS[3]),
        ("dict", ACTIONS[2]),
        ("bits", ACTIONS[4]),
    ],
)
def test_minari_opens_what_is_written(tmp_path, monkeypatch, kind, actions):
    minari = pytest.importorskip("minari")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    source = example(kind, actions, has_final=True)
    write(source, tmp_path / "export-v0", "minari")
    dataset = minari.load_dataset("export-v0")
    episodes = list(dataset.iterate_episodes())
    assert_peer_reads(source, episodes, final=True)
    assert dataset.spec.total_steps == 5 and episodes[0].infos["qpos"].shape == (4, 2)
    assert [(e.terminations[-1], e.truncations[-1]) for e in episodes] == [(True, False), (False, True)]
    assert all(dataset.action_space.contains(action) for action in episodes[0].actions)


@pytest.mark.parametrize(
    ("format", "kind", "actions"),
    [
        ("d3rlpy_v2", "vector", ACTIONS[0]),
        ("d3rlpy_v2", "tuple", ACTIONS[1]),
        ("d3rlpy_legacy", "vector", ACTIONS[0]),
        ("d3rlpy_legacy", "image", ACTIONS[1]),
    ],
)
def test_d3rlpy_opens_what_is_written(tmp_path, format, kind, actions):
    d3rlpy = pytest.importorskip("d3rlpy").dataset
    source = example(kind, actions, has_final=False)
    write(source, tmp_path / "out.h5", format)
    with (tmp_path / "out.h5").open("rb") as file:
        if format == "d3rlpy_v2":
            buffer = d3rlpy.ReplayBuffer.load(file, d3rlpy.InfiniteBuffer())
        else:
            buffer = d3rlpy.create_infinite_replay_buffer(d3rlpy.load_v1(file))
    assert_peer_reads(source, buffer.episodes, final=False)
    assert [episode.terminated for episode in buffer.episodes] == [
        True,
        False,
    ] and buffer.transition_count == 4
