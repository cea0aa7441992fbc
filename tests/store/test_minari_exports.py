"""Datasets that Minari wrote, exported and given back to Minari."""

import io
import json
import warnings
import zipfile

import numpy as np
import pytest

from formats.support import file_f, load
from replayserve.info import ExportWarning
from replayserve_app.formats import write

minari = pytest.importorskip("minari")
from gymnasium import spaces  # noqa: E402
from minari.cli import _show_dataset_table  # noqa: E402

ID = "lab/door/human-v2"
BOX = spaces.Box(-2, 2, (2,))
RGBD = np.broadcast_to(np.float32([1, 1, 1, 9]), (12, 12, 4))
SPACES = {
    "blackjack": (spaces.Tuple([spaces.Discrete(32), spaces.Discrete(11, start=1)]), spaces.Discrete(9)),
    "negative": (spaces.MultiBinary((2, 3)), spaces.Discrete(3, start=-1)),
    "multi": (spaces.MultiDiscrete([[3, 4], [5, 6]]), spaces.MultiDiscrete([9, 9], start=[-4, 2])),
    "integers": (spaces.Box(0, 7, (3, 3), np.uint8), spaces.Box(-5, 5, (1,), np.int32)),
    "scalars": (spaces.Box(0, 1, ()), spaces.Box(0, 1, ())),
    "bits": (spaces.Tuple([spaces.Text(5), BOX]), spaces.MultiBinary(3)),
    "nested": (
        spaces.Dict(mission=spaces.Text(9, min_length=2, charset="abc"), rewards=spaces.Text(3), at=BOX),
        spaces.Dict(
            kind=spaces.Discrete(4), how=spaces.Tuple([spaces.Box(0, 1, (2, 2)), spaces.MultiBinary(2)])
        ),
    ),
    "large": (
        spaces.Dict(
            rgbd=spaces.Box(0, RGBD),
            joints=spaces.Box(-np.arange(1, 6001, dtype="f4"), np.inf),
            many=spaces.Dict({str(i): spaces.Discrete(i + 1) for i in range(130)}),
        ),
        spaces.MultiDiscrete(np.arange(1, 200)),
    ),
}


def stacked(space, count):
    if isinstance(space, spaces.Dict):
        return {key: stacked(member, count) for key, member in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(stacked(member, count) for member in space)
    space.seed(0)
    samples = [space.sample() for _ in range(count)]
    return samples if isinstance(space, spaces.Text) else np.array(samples)


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "root"))
    return tmp_path / "root"


def recorded(observation_space, action_space):
    steps = {"observations": stacked(observation_space, 4), "actions": stacked(action_space, 3)}
    steps |= {"rewards": [0.0, 1, 2], "terminations": [False, False, True], "truncations": [False] * 3}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Minari misses an environment, an algorithm and so on.
        dataset = minari.create_dataset_from_buffers(
            ID,
            [minari.data_collector.EpisodeBuffer(**steps)],
            observation_space=observation_space,
            action_space=action_space,
            author="A. N.",
        )
    dataset.storage.update_metadata({"ref_min_score": 1.0, "ref_max_score": 5.0})
    return dataset


@pytest.fixture
def door(client, name, root):
    recorded(BOX, BOX)
    return client.upload(name, root / ID)


def listed():
    """The ids that `minari list local` shows."""
    with warnings.catch_warnings():
        warnings.simplefilter("error")  # Minari skips a dataset whose id is not its path, with a warning.
        datasets = minari.list_local_datasets()
    _show_dataset_table(datasets, "")
    return set(datasets) - {ID}


def score(id):
    return minari.get_normalized_score(minari.load_dataset(id), np.array(3.0))


@pytest.mark.parametrize("kind", SPACES)
def test_spaces_stay(root, tmp_path, kind):
    before = recorded(*SPACES[kind])
    source = load(root / ID)
    write(source, tmp_path / "between.hdf5", "d4rl")
    write(load(tmp_path / "between.hdf5"), root / "again-v0", "minari", warn=pytest.fail)
    after = minari.load_dataset("again-v0")
    assert (after.observation_space, after.action_space) == SPACES[kind]
    for part in ("observations", "actions"):
        np.testing.assert_equal(getattr(after[0], part), getattr(before[0], part))
    assert load(root / "again-v0").header.columns == source.header.columns
    assert score("again-v0") == 0.5 and after.storage.metadata["author"] == {"A. N."}


def test_what_a_view_made_untrue_is_left_out_and_named(door, name, root):
    view = door.view(observation_normalize="standard", action_clip=(-1, 1), reward_scale=2.0)
    for source in (view, view.copy(f"{name}-copy")):
        with pytest.warns(ExportWarning) as caught:
            source.dump(root / "scaled-v0", "minari")
        assert ["spaces of 'observations'," in str(each.message) for each in caught] == [True, False]
        scaled = minari.load_dataset("scaled-v0")
        assert scaled.action_space == BOX and not scaled.observation_space.is_bounded("below")
        with pytest.raises(ValueError, match="Reference score not provided"):
            score("scaled-v0")


def test_appended_steps_that_leave_a_space_are_named(client, name, root):
    recorded(BOX, spaces.Discrete(2))
    dataset, rows = client.upload(name, root / ID), np.float32([[0, 9]])
    dataset.append(rows, [4], [0.0], terminals=[True], next_observations=rows)
    with pytest.warns(ExportWarning):
        first, second = dataset.dump(root / "more-v0", "minari").warnings
    assert "spaces of 'actions'" in first["message"] and "'observations' stay within" in second["message"]
    assert minari.load_dataset("more-v0").action_space == spaces.Discrete(5)


def test_an_export_has_the_id_of_its_place(server, door, name, root):
    assert not door.dump(root / "lab" / "copy-v3", "minari").warnings
    reply = server.http("GET", f"/v1/datasets/{name}/export?format=minari")
    zipfile.ZipFile(io.BytesIO(reply.body)).extractall(root)
    assert listed() == {"lab/copy-v3", f"{name}-v2"} and score("lab/copy-v3") == score(f"{name}-v2") == 0.5


def test_an_unversioned_path_in_minaris_folder_loads_and_its_warning_mends_the_listing(door, root):
    for _ in range(2):
        with pytest.warns(ExportWarning, match="move this dataset to 'lab/mine-v2'") as caught:
            assert door.dump(root / "lab/mine", "minari") == root / "lab/mine"
    assert len(caught) == 1 and score("lab/mine") == 0.5
    (root / "lab/mine").rename(root / "lab/mine-v2")
    assert listed() == {"lab/mine-v2"}


def test_a_zip_can_hold_a_folder_with_the_datasets_name(server, door, name, tmp_path):
    reply = server.http("GET", f"/v1/datasets/{name}/export?format=minari&versioned=false")
    zipfile.ZipFile(io.BytesIO(reply.body)).extractall(tmp_path)
    assert minari.MinariDataset(tmp_path / name / "data").id == ID


@pytest.mark.parametrize("place", ["out", "root/.hidden"])
def test_an_unversioned_path_that_minari_does_not_list_is_the_dataset_itself(door, tmp_path, place):
    with pytest.warns(ExportWarning, match=ID):
        assert door.dump(tmp_path / place, "minari") == tmp_path / place
    assert minari.MinariDataset(tmp_path / place / "data").id == ID


def test_attributes_that_would_break_minari_are_named(root, tmp_path):
    np.savez(tmp_path / "f.npz", **file_f())
    source = load(tmp_path / "f.npz")
    source.header.attributes = {"env_spec": "Hopper", "action_space": 3, "author": "A. N.", "lab": {"a": 1}}
    write(source, root / "odd-v0", "minari", lossy=True, warn=(lost := []).append)
    assert "the attributes 'env_spec', 'action_space'." in lost[-1]["message"]
    assert listed() == {"odd-v0"} and len(minari.load_dataset("odd-v0")) == 3
    assert json.loads((root / "odd-v0/data/metadata.json").read_text())["lab"] == {"a": 1}
