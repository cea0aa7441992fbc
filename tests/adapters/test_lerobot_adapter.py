"""The adapter against LeRobot's rules as a plain loop. tests/robots has it against LeRobot itself."""

import pickle
import uuid

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import replayserve
from robots.lerobot_files import CAMERA, FPS, TASKS, write_lerobot

torch = pytest.importorskip("torch")
from replayserve.adapters.lerobot import LeRobotDataset  # noqa: E402

MORE = {
    "action.arm": lambda number, length: np.arange(2.0 * length).reshape(-1, 2) + number,
    "action.grip": lambda number, length: np.arange(length, dtype=np.float32),
    "masks": lambda number, length: np.arange(length, dtype=np.int16),
}


@pytest.fixture(scope="module")
def robot(server, tmp_path_factory):
    truth = write_lerobot(folder := tmp_path_factory.mktemp("robot"), more=MORE, without=["action"])
    with server.client() as client:
        yield client.upload(uuid.uuid4().hex, folder, image_storage="source"), truth


def plain_item(episode, step, deltas):
    item = {}
    for key, rows in episode.items():
        wanted = step + np.array(deltas.get(key, 0))
        values = rows[wanted.clip(0, len(rows) - 1)]
        if key in deltas:
            item[f"{key}_is_pad"] = (wanted < 0) | (wanted >= len(rows))
        if key == CAMERA:
            values = np.moveaxis(values[0] if wanted.shape == (1,) else values, -1, -3) / np.float32(255)
        item[key] = values.astype({"f": np.float32, "i": np.int64}.get(values.dtype.kind, values.dtype))
    return item


@settings(max_examples=25)
@given(data=st.data())
def test_a_batch_is_what_lerobots_rules_give(robot, data):
    dataset, truth = robot
    keys = st.sampled_from([key for key in truth[0] if key != "task"])
    deltas = data.draw(st.dictionaries(keys, st.lists(st.integers(-16, 16), min_size=1, max_size=3)))
    episodes = data.draw(st.sampled_from([None, [2, 1]]))
    adapted = LeRobotDataset(
        dataset, {key: np.divide(steps, FPS) for key, steps in deltas.items()}, episodes=episodes
    )
    steps = [(each, step) for each in truth[1 if episodes else 0 :] for step in range(len(each["index"]))]
    indices = data.draw(st.lists(st.integers(0, len(steps) - 1), min_size=1, max_size=4))
    batch, items = adapted.take(indices), [plain_item(*steps[index], deltas) for index in indices]
    assert len(adapted) == len(steps) and batch.keys() == items[0].keys()
    assert batch.pop("task") == [item["task"] for item in items]
    for key, values in batch.items():
        np.testing.assert_array_equal(
            values.numpy(), np.stack([item[key] for item in items]), key, strict=True
        )


def test_batches_cover_an_epoch_resume_and_suit_a_data_loader(robot):
    adapted = LeRobotDataset(robot[0], return_uint8=True, image_transforms=torch.nn.Identity())
    with adapted.batches(8, seed=1, epochs=1) as batches:
        head, state = next(batches), batches.state_dict()
        rest = [batch["index"].tolist() for batch in batches]
    assert sorted(head["index"].tolist() + [index for batch in rest for index in batch]) == list(range(28))
    assert (head[CAMERA].dtype, head[CAMERA].shape) == (torch.uint8, (8, 3, 64, 64))
    with pickle.loads(pickle.dumps(adapted)).batches(8, epochs=1) as resumed:
        resumed.load_state_dict(state)
        assert next(resumed)["index"].tolist() == rest[0]
    loaded = next(iter(torch.utils.data.DataLoader(adapted, 8, sampler=head["index"].tolist())))
    assert torch.equal(loaded[CAMERA], head[CAMERA]) and loaded["task"] == head["task"]
    with pytest.raises(IndexError, match="no item 28"):
        adapted[28]


def test_the_metadata_has_what_policies_are_built_from(robot):
    meta, truth = LeRobotDataset(robot[0]).meta, robot[1]
    assert (meta.fps, meta.camera_keys, meta.total_tasks, meta.get_task_index(TASKS[1])) == (
        FPS,
        [CAMERA],
        2,
        1,
    )
    assert meta.features["action.arm"] == {"dtype": "float64", "shape": (2,), "names": ["a0", "a1"]}
    assert meta.episodes["dataset_to_index"] == [9, 23, 28]
    for key in ("action.arm", "action.grip", "observation.state", "next.reward", "masks"):
        values = np.concatenate([episode[key] for episode in truth]).reshape(28, -1)
        np.testing.assert_allclose(meta.stats[key]["std"], values.std(axis=0), 1e-5, strict=False)
        np.testing.assert_allclose(meta.stats[key]["q01"], np.quantile(values, 0.01, axis=0), 1e-5)
    frames = np.concatenate([episode[CAMERA] for episode in truth]) / 255
    np.testing.assert_allclose(
        meta.stats[CAMERA]["mean"], frames.mean(axis=(0, 1, 2))[:, None, None], strict=True
    )


def test_episodes_and_tasks_go_by_the_numbers_that_batches_have(robot, client, name, tmp_path):
    later = LeRobotDataset(robot[0].view(episodes=[1, 2]), episodes=[2])
    assert (len(later), later[0]["episode_index"], later.meta.episodes["episode_index"]) == (5, 2, [1, 2])
    write_lerobot(tmp_path, more=MORE, without=["action"])
    pq.write_table(
        pa.table({"task_index": [0, 1], "task": ["wipe", "fold"]}), tmp_path / "meta/tasks.parquet"
    )
    joined = client.upload(name, tmp_path)
    joined.extend(robot[0])
    meta = LeRobotDataset(joined).meta
    assert sorted(map(meta.get_task_index, [*TASKS, "wipe", "fold"])) == [0, 1, 2, 3]


def test_data_of_any_format_gets_lerobots_keys(client, name):
    frames = np.arange(6 * 3 * 8 * 10, dtype=np.uint8).reshape(6, 3, 8, 10)
    observations = {"qpos": np.arange(6.0)[:, None].repeat(2, 1), "images": {"top": frames}}
    dataset = client.create(name, observations, np.ones((6, 2)), np.arange(6), terminals=[0, 1, 0, 0, 0, 1])
    rename = {"observation.qpos": "observation.state"}
    adapted = LeRobotDataset(dataset, {"observation.state": [-0.1, 0]}, episodes=[1], rename=rename, fps=10)
    item = adapted[1]
    assert item["observation.state"].tolist() == [[2, 2], [3, 3]] and item["task"] == ""
    assert torch.equal(item["observation.images.top"], torch.from_numpy(frames[3]) / 255)
    assert [item[key].item() for key in ("index", "episode_index", "frame_index", "next.reward")] == [
        3,
        1,
        1,
        3,
    ]
    assert item["next.done"].dtype == torch.bool
    assert adapted.features["observation.images.top"]["shape"] == (8, 10, 3)
    assert adapted.meta.stats["next.done"]["mean"] == pytest.approx([1 / 3])
    for options, cause in [
        ({"delta_timestamps": {"action": [0]}}, "give fps="),
        (
            {"delta_timestamps": {"action": [0, 0.15]}, "fps": 10},
            r"has \[0.15\]; it needs multiples of 1/10 s",
        ),
        ({"delta_timestamps": {"actions": [0]}, "fps": 10}, "unknown key 'actions'; choose from: .*action"),
        ({"keys": ["state"]}, "keys has the unknown key 'state'"),
        ({"rename": {"observation.qpos": "action"}}, "two features the same key"),
    ]:
        with pytest.raises(replayserve.InvalidRequest, match=cause):
            LeRobotDataset(dataset, **options)
