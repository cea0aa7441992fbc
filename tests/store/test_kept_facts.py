"""What a stored dataset says about its actions, its last infos and its tasks."""

import h5py
import numpy as np

from formats.support import file_f, write_hdf5
from replayserve import frame
from robots.made_by_hand import write_libero


def negative(dataset):
    return [(each["count"], each["rows"]) for each in dataset.info.warnings if "negative" in each["code"]]


def test_negative_discrete_actions_get_a_warning_and_stay_as_they_are(client, name):
    actions = np.array([0, -1, 1, 0, 1, 0, -1, 0])
    dataset = client.create(name, **file_f(actions=actions))
    assert dataset.actions.ravel().tolist() == actions.tolist()
    assert negative(dataset) == negative(dataset.copy(f"{name}-copy")) == [(2, [1, 6])]
    dataset.extend(dataset.view(episodes=[0]))
    assert negative(dataset) == [(3, [1, 6, 9])]
    assert not negative(client.create(f"{name}-floats", **file_f(actions=actions), discrete_action=False))


def test_the_last_infos_are_read_and_exported(server, client, name, tmp_path):
    episode = {
        "observations": np.float32([[0], [1], [2]]),
        "actions": [0, 1],
        "rewards": [0.0, 1.0],
        "terminations": [False, True],
        "truncations": [False, False],
        "infos/success": [False, False, True],
        "infos/stage": np.array(["far", "near", "there"], h5py.string_dtype()),
    }
    path = write_hdf5(tmp_path / "a.h5", {f"episode_0/{key}": rows for key, rows in episode.items()})
    dataset = client.upload(name, path)
    assert dataset[0].final_extras == {"infos": {"success": True, "stage": "there"}}
    assert "final_extras" not in dataset[0].columns
    reply = server.http("GET", f"/v1/datasets/{name}/episodes/0?fields=final_extras/infos/success")
    assert frame.decode(reply.body).arrays == {"final_extras/infos/success": True}
    for format in ("minari", "d4rl"):
        again = client.upload(f"{name}-{format}", dataset.dump(tmp_path / f"{format}-v0", format))
        assert again[0].final_extras == dataset[0].final_extras
    assert client.create(f"{name}-plain", **file_f())[0].final_extras == {}


def test_extend_with_another_libero_task_keeps_each_instruction(client, name, tmp_path):
    dataset = client.upload(name, write_libero(tmp_path / "a.hdf5", "open it"))
    dataset.extend(client.upload(f"{name}-b", write_libero(tmp_path / "b.hdf5", "close it", lengths=[2])))
    assert [episode.task for episode in dataset] == ["open it", "open it", "close it"]
    assert dataset.take([0, 3], fields=["task"]).task.tolist() == ["open it", "close it"]


def test_steps_are_read_by_names_with_commas_and_spaces(server, client, name):
    extras = {key: np.arange(8) + shift for shift, key in enumerate(["x,y", " x ", "x", "y"])}
    dataset = client.create(name, **file_f(), extras=extras)
    for key, rows in extras.items():
        assert {key: got.tolist() for key, got in dataset.read_steps([key])[1].items()} == {key: list(rows)}
    path = f"/v1/datasets/{name}/episodes/0?fields=x,%20y&field_list="
    assert set(server.http("GET", path + "[%22x,y%22]").frame[1]) == {"x", "y", "x,y"}
    for junk in ("x", "[1]", "{}"):
        refusal = server.http("GET", path + junk).json
        assert refusal["code"] == "invalid_request"
        assert "field_list must be a JSON list" in refusal["detail"]


def test_steps_are_compressed_only_if_that_saves_enough(server, client, name):
    images = np.random.default_rng(0).integers(0, 32, (8, 128, 128, 3), np.uint8)  # five bits in each byte
    client.create(name, **file_f(observations=images))
    for query, encoding in [("", "zstd"), ("min_saving=0.5", None)]:
        reply = server.http("GET", f"/v1/datasets/{name}/steps?{query}", headers={"Accept-Encoding": "zstd"})
        assert (reply.status, reply.headers["content-encoding"]) == (200, encoding)
