"""Text and encoded columns through every path that rows take, against the same steps stored raw."""

import json
import uuid

import numpy as np
import pytest
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st

import replayserve
from gathering.support import as_bytes, first
from harness import run_cli
from replayserve._arrays.columns import Column
from replayserve._gather import codecs
from replayserve._gather.encoded import EncodedRows
from replayserve_app import model
from replayserve_app.datasets.imports import Imports
from replayserve_app.formats import ReaderOptions
from replayserve_app.store import rows_writer
from replayserve_app.store.generation import Generation
from robots.lerobot_files import CAMERA, write_lerobot

TOP = "observations/images/top"
PLACES = [{"gather": "server"}, {"gather": "trainer"}, {"gather": "device", "device": "cpu"}]
PLACES += [{"gather": "server", "device": "cpu"}]
STRINGS = ["", 'pick up\nthe "cube"', "=1+1", "<b>日本語</b>", "x" * 300]


def steps(count, seed=0):
    """Episodes of five steps with a final observation, a depth map, and text in two places."""
    random = np.random.default_rng(seed)
    episodes = {
        "camera": random.integers(0, 255, (count // 5, 6, 3, 8, 10), np.uint8),
        "depth": random.random((count // 5, 6, 8, 10, 1)),
        "mission": random.choice(STRINGS, (count // 5, 6)),
    }
    now, later = (
        {key: rows[:, part].reshape(count, *rows.shape[2:]) for key, rows in episodes.items()}
        for part in (np.s_[:5], np.s_[1:])
    )
    return {
        "observations": now,
        "next_observations": later,
        "actions": {"arm": random.random((count, 2), np.float32), "grip": random.integers(0, 2, count)},
        "rewards": random.random((count, 3)),
        "terminals": np.arange(count) % 5 == 4,
        "extras": {"task": [f"task {seed + step // 5}" for step in range(count)]},
    }


@pytest.fixture(scope="module")
def twins(distant_server, tmp_path_factory):
    """Pairs of datasets with the same steps, stored raw and encoded. Trainers have to mirror them."""
    with distant_server.client() as client:
        pairs = [
            [client.create(uuid.uuid4().hex, **steps(30), image_storage=each) for each in ("raw", "zstd")]
        ]
        for encoding in ("av1", "hevc open", "png"):
            write_lerobot(folder := tmp_path_factory.mktemp("twins"), encoding=encoding)
            pairs.append(
                [client.upload(uuid.uuid4().hex, folder, image_storage=each) for each in ("raw", "source")]
            )
        yield pairs


@settings(max_examples=40)
@given(data=st.data())
def test_every_place_gives_the_bytes_of_raw_storage(twins, data):
    pair, place = data.draw(st.sampled_from(twins)), data.draw(st.sampled_from(PLACES))
    raw, encoded = (
        (each.view(observation_normalize="standard") for each in pair) if data.draw(st.booleans()) else pair
    )
    options = {"seed": data.draw(st.integers(0, 9)), "n_frames": data.draw(st.integers(1, 3))}
    options["fields"] = ["rewards", "task", "next_observations", "actions", "observations"]
    windows = [None, {"length": 4, "pad_before": 2}, {"offsets": {"observations": [-2, 0, 7], "task": [9]}}]
    window = data.draw(st.sampled_from(windows))

    def batches(dataset, **more):
        return first(
            dataset.window_batches(5, **window, **options, **more)
            if window
            else dataset.batches(5, **options, **more),
            7,
        )

    assert batches(encoded, **place) == batches(raw, gather="server")


def test_text_actions_and_rewards_are_what_was_given(client, name):
    given = steps(10)
    dataset = client.create(name, **given)
    assert dataset.info.columns["mission"] == dataset.info.columns["task"] == {"dtype": "str", "shape": []}
    assert dataset.info.action_parts == {"arm": [0, 2], "grip": [2, 3]}
    assert {warning["code"] for warning in dataset.info.warnings} == {"actions_joined", "rewards_summed"}
    batch = dataset.take(
        range(10), fields=["mission", "task", "actions", "rewards", "reward_parts"], device="cpu"
    )
    assert isinstance(batch.task, np.ndarray) and batch.task.tolist() == given["extras"]["task"]
    assert batch.mission.tolist() == given["observations"]["mission"].tolist()
    assert batch.actions[:, 2].tolist() == given["actions"]["grip"].tolist()
    np.testing.assert_allclose(batch.reward_parts, given["rewards"], 1e-6)
    np.testing.assert_allclose(batch.rewards[:, 0], given["rewards"].sum(axis=1), 1e-6)
    assert "task" not in dataset.sample(2).as_dict() and dataset[1].columns["task"].tolist() == ["task 1"] * 5
    assert dataset.take_windows([0], 3, pad_before=2, fields=["task"]).task.tolist() == [["", "", "task 0"]]

    reordered = dict(reversed(given["actions"].items()))
    dataset.append(**given | {"actions": reordered})
    assert dataset[2].actions.tolist() == dataset[0].actions.tolist()
    for change, cause in [
        ({"actions": {"arm": given["actions"]["grip"], "grip": given["actions"]["arm"]}}, "have the parts"),
        ({"extras": {"task": np.arange(10)}}, r"task is int64\[\] in the new steps and text in the dataset"),
        ({"extras": {"task": [["a", "b"]] * 10}}, "more than one string in a row"),
        ({"extras": {"task": ["x" * 70_000] * 10}}, "over 65,536 characters"),
    ]:
        with pytest.raises(replayserve.InvalidRequest, match=cause):
            dataset.append(**given | change)


def test_tuple_actions_are_joined_and_absent_ones_are_zeros(client, name):
    given = steps(10) | {"actions": (np.arange(10), np.ones((10, 2)))}
    assert client.create(name, **given).info.action_parts == {"0": [0, 1], "1": [1, 3]}
    dataset = client.create(name, **given | {"actions": None}, overwrite=True)
    assert not dataset.actions.any() and "missing_actions" in [each["code"] for each in dataset.info.warnings]


@pytest.mark.parametrize("storage", ["raw", "zstd", "jpeg"])
def test_appends_copies_and_exports_keep_the_steps_and_the_fingerprint(client, name, tmp_path, storage):
    dataset = client.create(name, **steps(10), image_storage=storage)
    before = client.dataset(name)
    dataset.append(**steps(15, seed=7))
    assert dataset.info.columns == before.info.columns and dataset[2].columns["task"][0] == "task 7"
    assert (
        client.dataset(name, fingerprint=before.fingerprint).compute_stats()["columns"]["task"]["distinct"]
        == 2
    )
    copy = dataset.copy(f"{name}-copy")
    assert copy.fingerprint == dataset.fingerprint and copy.info.nbytes == dataset.info.nbytes
    parts = dataset.view(episodes=[0]).copy(f"{name}-parts")
    parts.extend(dataset.view(episodes=[1, 2, 3, 4]))
    assert parts.fingerprint == dataset.fingerprint
    assert ("lossy_images" in [each["code"] for each in parts.info.warnings]) == (storage == "jpeg")

    fields = {"fields": ["observations", "next_observations", "mission", "task", "actions"]}
    exported = client.upload(f"{name}-d4rl", dataset.dump(tmp_path / "all.hdf5"))
    assert as_bytes(exported.take(range(25), **fields)) == as_bytes(dataset.take(range(25), **fields))
    assert exported.info.action_parts == dataset.info.action_parts
    minari = client.upload(f"{name}-minari", dataset.dump(tmp_path / "all-v0", "minari", lossy=True))
    assert minari[4].columns["infos"]["mission"].tolist() == dataset[4].columns["mission"].tolist()
    with pytest.raises(replayserve.InvalidRequest, match=r"the columns .*'task'"):
        dataset.dump(tmp_path / "all.h5", "d3rlpy_v2")


def test_only_an_append_to_a_jpeg_dataset_loses_anything(client, distant_server, name):
    def cameras(dataset):
        return dataset.observations["camera"]

    lossy, exact = (
        client.create(f"{name}-{each}", **steps(5), image_storage=each) for each in ("jpeg", "raw")
    )
    exact.extend(lossy)
    mixed = exact.copy(name)
    mixed.append(**steps(5, seed=1))
    assert np.array_equal(cameras(mixed)[10:], steps(5, seed=1)["observations"]["camera"])
    with distant_server.client() as other:
        lossy.extend(other.create(name, **steps(5, seed=1)))
    assert np.array_equal(cameras(lossy)[5:], cameras(mixed)[10:])


def test_hashing_on_the_way_gives_the_same_fingerprint(client, name, tmp_path, monkeypatch):
    write_lerobot(tmp_path / "in", encoding="hevc open")
    monkeypatch.setattr(rows_writer, "HASHED_BYTES", 1)
    monkeypatch.setattr(model, "PIECE_BYTES", 50_000)
    generation = Generation.open(
        Imports(tmp_path).of_file(tmp_path / "in", ReaderOptions(image_storage="source"))
    )
    generation.verify()
    assert (
        generation.latest.fingerprint
        == client.upload(name, tmp_path / "in", image_storage="source").fingerprint
    )


def test_large_frames_as_jpeg_are_close(client, name):
    ramp = np.linspace(0, 255, 300)
    frames = np.uint8(
        [np.stack(np.broadcast_arrays(ramp[:, None], ramp, level), axis=2) for level in (0, 200)]
    )
    cameras = {"last": frames, "first": np.moveaxis(frames, 3, 1), "grey": frames[..., 0]}
    dataset = client.create(name, cameras, [0, 0], [0, 0], terminals=[0, 1], image_storage="jpeg")
    for key, found in dataset.observations.items():
        assert dataset.info.columns[f"observations/{key}"]["codec"] == "jpeg"
        assert np.abs(found.astype(int) - cameras[key]).max() <= 4


def test_frames_of_another_encoding_are_appended_exactly(client, name, tmp_path):
    encodings = ["av1", "h264 reordered", "png"]
    truths = [write_lerobot(tmp_path / each, encoding=each) for each in encodings]
    video, *others = (
        client.upload(f"{name}-{i}", tmp_path / each, image_storage="source")
        for i, each in enumerate(encodings)
    )
    raw = client.upload(name, tmp_path / "av1")
    expected = np.concatenate([episode[CAMERA] for truth in truths for episode in truth])
    for dataset in (video, raw):
        for other in others:
            dataset.extend(other)
        for place in PLACES[:2]:
            assert np.array_equal(
                dataset.take_windows(range(84), offsets={}, **place).observations["images"]["top"], expected
            )
    assert (video.info.columns[TOP]["codec"], raw.info.columns[TOP].get("codec")) == ("video", None)


def test_a_mirror_fetches_only_the_frames_that_an_append_added(distant_server, name):
    with distant_server.client(gather="trainer", compress=False) as client:
        dataset, link = client.create(name, **steps(500), image_storage="zstd"), client._transport.link
        dataset.sample(1)
        whole = link.received_bytes
        dataset.append(**steps(5, seed=1))
        assert as_bytes(dataset.take([504])) == as_bytes(dataset.take([504], gather="server"))
        assert link.received_bytes - whole < whole / 10


def test_only_a_client_with_the_codec_gets_encoded_rows(client, server, name, tmp_path, monkeypatch):
    truth = write_lerobot(tmp_path, encoding="av1")
    dataset, path = client.upload(name, tmp_path, image_storage="source"), f"/v1/datasets/{name}/sample"
    request = {"indices": [3, 4, 3], "fields": ["observations", "task"]}
    meta, arrays = server.http("POST", path, request | {"codecs": ["jpeg", "later"]}).frame
    assert np.array_equal(arrays[TOP], truth[0][CAMERA][[3, 4, 3]])
    assert [meta["texts"]["task"][number] for number in arrays["task"]] == truth[0]["task"][:3].tolist()
    assert len(server.http("POST", path, request | {"codecs": ["video"]}).body) < arrays[TOP].nbytes / 10

    monkeypatch.setitem(codecs._NEEDS, "video", ("no_such_module", "video"))
    codecs.is_installed.cache_clear()
    try:
        with dataset.batches(4, order="sequential") as batches:
            assert np.array_equal(next(batches).observations["images"]["top"], truth[0][CAMERA][:4])
            assert batches.gather == "server"
        assert dataset.batches(4, fields=["actions"]).gather == "trainer"
        with pytest.raises(replayserve.InvalidRequest, match=f"{TOP} is stored as video.*'video' extra"):
            dataset.sample(4, gather="trainer")
    finally:
        monkeypatch.undo()
        codecs.is_installed.cache_clear()


@pytest.mark.parametrize("storage", ["raw", "zstd"])
def test_a_camera_batch_of_354_megabytes_needs_no_setting(client, name, storage):
    frames = np.arange(4, dtype=np.uint8)[:, None, None, None] + np.zeros((480, 640, 3), np.uint8)
    dataset = client.create(
        name,
        dict.fromkeys("abc", frames),
        np.zeros(4),
        np.zeros(4),
        terminals=[0, 0, 0, 1],
        image_storage=storage,
    )
    for place in PLACES[:3]:
        batch = dataset.sample_windows(64, 2, **place)
        assert sum(camera.nbytes for camera in batch.observations.values()) == 353_894_400
        assert batch.observations["c"][:, :, -1, -1, -1].tolist() == batch.timesteps.tolist()


def test_a_reply_is_compressed_only_if_it_shrinks(client, server, name):
    noise = np.random.default_rng(0).integers(0, 256, (4, 200, 200, 3), np.uint8)
    client.create(
        name, {"noise": noise, "flat": noise // 128}, np.zeros(4), np.zeros(4), terminals=[0, 0, 0, 1]
    )
    for field, encoding in (("noise", None), ("flat", "zstd")):
        request = (
            f"/v1/datasets/{name}/sample",
            {"indices": [0, 1, 2], "fields": [f"observations/{field}"], "seed": 0},
        )
        answer = server.http("POST", *request, {"Accept-Encoding": "zstd"})
        assert answer.headers["content-encoding"] == encoding
        assert (zstandard.decompress(answer.body) if encoding else answer.body) == server.http(
            "POST", *request
        ).body


def test_too_much_text_for_one_reply_comes_in_smaller_ones(client, name):
    texts = [f"{step:060000}" for step in range(60)]
    dataset = client.create(
        name, np.zeros(30), np.zeros(30), np.zeros(30), terminals=np.ones(30), extras={"log": texts[:30]}
    )
    dataset.append(
        np.zeros(30), np.zeros(30), np.zeros(30), terminals=np.ones(30), extras={"log": texts[30:]}
    )
    assert dataset.read_steps(["log"])[1]["log"].tolist() == texts
    assert [
        text
        for batch in dataset.batches(20, order="sequential", epochs=2, fields=["log"])
        for text in batch.log
    ] == texts * 2
    with pytest.raises(replayserve.TooLarge, match="fewer rows of log"):
        dataset.take(range(60), fields=["log"])


def test_damaged_heaps_are_named_by_sampling_and_by_verify(serve, tmp_path):
    server = serve()
    write_lerobot(tmp_path / "in", encoding="png")
    dataset = server.client().upload("harmed", tmp_path / "in", image_storage="source")
    folder = server.store / "datasets/harmed"
    manifest = json.loads((folder / "manifest.json").read_text())
    heaps = {
        name: folder / manifest["generation"] / f"{i}.heap"
        for i, name in enumerate(manifest["header"]["columns"])
    }
    assert manifest["format_version"] == 2
    for column, start in (("task", 3), (TOP, 60)):
        whole = heaps[column].read_bytes()
        with heaps[column].open("r+b", buffering=0) as file:
            file.write(whole[:start] + b"?" * 8)
            assert "do not match their fingerprint" in run_cli("verify", "--data-dir", server.store).stdout
            for place in PLACES[:3] if column == TOP else ():
                with pytest.raises(replayserve.BadFile, match=f"a frame of {TOP} cannot be decoded"):
                    dataset.take([0], **place)
            file.seek(0)
            file.write(whole)
    server.stop()
    heaps["task"].write_bytes(b"")
    with pytest.raises(replayserve.BadFile, match=r"damaged: \d+\.heap is cut off"):
        server.start().client().dataset("harmed")


@given(st.lists(st.binary(max_size=3).map(lambda row: bytes(byte % 2 for byte in row))), st.data())
def test_a_heap_gives_back_the_rows_that_were_put_in(rows, data):
    stored = EncodedRows.of(Column(np.dtype("u1"), (2, 2), "zstd"), rows)
    assert len(stored.heap) <= sum(map(len, rows))
    chosen = np.array(data.draw(st.lists(st.integers(-1, len(rows) - 1))) if rows else [], np.int64)
    expected = [b"" if number < 0 else rows[number] for number in chosen]
    ranges, runs = stored.excerpt(chosen, 2)
    assert [b"".join([b"..", *runs])[start:stop] for start, stop in ranges] == expected
    assert list(map(bytes, stored.bytes_at(chosen))) == expected
    tail = stored.between(len(rows) // 2).in_memory()
    assert list(map(bytes, tail.bytes_at(np.arange(len(tail.ranges))))) == rows[len(rows) // 2 :]
