"""Each zip here is a data folder as the first release with its format wrote it. None may be made anew."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from formats.support import file_f, write_hdf5
from replayserve_app.datasets import imports
from replayserve_app.formats import ReaderOptions, d4rl
from replayserve_app.formats._reading import columns
from replayserve_app.store.manifest import Manifest


def test_a_store_in_format_1_opens_whole_and_takes_writes(serve, tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("format-1.zip"), tmp_path / "old")
    client = serve("--data-dir", tmp_path / "old").client()

    dataset = client.dataset("appended")
    assert dataset.fingerprint == dataset.copy("rehashed").fingerprint == "a85d2cfaa481e7aa7295c1e76eb13415"
    assert len(client.dataset("appended", fingerprint="824c5a778964f90e6a143398f2b0b177")) == 3
    assert dataset.take([2, 6]).observations["a"][0].ravel().tolist() == [12, 110]
    dataset.extend(dataset)
    assert [episode.compute_return() for episode in dataset] == [6, 15, 15] * 4

    buffer = client.buffer("ring")
    batch = buffer.take(buffer.ids(), beta=1.0)
    assert batch.indices.tolist() == [2, 3, 4, 5, 6, 7]
    assert batch.next_observations.ravel().tolist() == [2, 12, 3, 13, 4, 14]
    assert batch.terminals.ravel().tolist() == [1, 0, 0, 0, 0, 0]
    assert batch.weights.ravel().tolist() == [1, 1, 1, 1, 1, 0.25]
    added = buffer.add(
        np.float32([14]), 0, 1.0, terminals=True, next_observations=np.float32([15]), streams=1
    )
    assert [column.tolist() for column in added] == [[8], [47], [5], [1]]


def test_a_store_in_format_2_opens_whole_and_takes_writes(serve, tmp_path):
    lerobot_files = pytest.importorskip("robots.lerobot_files")
    shutil.unpack_archive(Path(__file__).with_name("format-2.zip"), tmp_path / "old")
    client = serve("--data-dir", tmp_path / "old").client()
    for name, fingerprint in [
        ("arrays", "476be2fd4401d30451bbe3b7f39b8ccd"),
        ("video", "e99d6376ce3c54149e1fcfeb4efcc168"),
        ("png", "42acd78686cefce2616a65f2f30bc543"),
    ]:
        dataset = client.dataset(name)
        assert dataset.fingerprint == dataset.copy(f"{name}-rehashed").fingerprint == fingerprint

    dataset = client.dataset("arrays")
    assert len(client.dataset("arrays", fingerprint="b22829d0f992a4d274346573b05cdf45")) == 1
    assert dataset.info.action_parts == {"arm": [0, 2], "grip": [2, 3]}
    assert [dataset.info.columns[f"observations/{key}"]["codec"] for key in ("camera", "depth")] == [
        "jpeg",
        "zstd",
    ]
    dataset.extend(dataset)
    for gather in ("server", "trainer"):
        batch = dataset.take([1, 2, 9], fields=["observations", "actions", "task"], gather=gather)
        assert batch.task.tolist() == ["reach", "déjà\nvu", "push"] and batch.actions[2].tolist() == [
            3,
            -3,
            1,
        ]
        assert batch.observations["camera"].mean(axis=(1, 2, 3)).tolist() == [10, 20, 30]
        assert batch.observations["depth"].mean(axis=(1, 2, 3)).tolist() == [1, 2, 3]

    drawn = lerobot_files.pictures(1, 8)
    assert np.array_equal(client.dataset("png")[1].observations["images"]["top"], drawn)
    # The video was lossy, but a frame that is one step off would differ by over 4 levels.
    errors = np.abs(client.dataset("video")[1].observations["images"]["top"] - drawn.astype(int))
    assert errors.mean(axis=(1, 2, 3)).max() < 3


def test_only_what_needs_format_2_is_written_in_it(server, client, name):
    for extras, version in ((None, 1), ({"task": ["a"] * 8}, 2)):
        client.create(name, **file_f(), extras=extras, overwrite=True)
        assert (
            json.loads((server.store / "datasets" / name / "manifest.json").read_text())["format_version"]
            == version
        )


def test_a_dataset_without_text_still_takes_files_that_now_give_some(client, name, tmp_path):
    dataset = client.create(name, **file_f())
    dataset.extend(client.upload(f"{name}-more", write_hdf5(tmp_path / "more", file_f(note=[b"a"] * 8))))
    assert len(dataset) == 6 and "'note'" in dataset.info.warnings[-1]["message"]


def test_an_earlier_import_is_made_again_only_if_its_file_now_gives_more(tmp_path, monkeypatch):
    files = [
        write_hdf5(tmp_path / name, file_f(**more))
        for name, more in (("plain", {}), ("noted", {"note": [b"a"] * 8}))
    ]

    def generations():
        return [
            Manifest.load(imports.Imports(tmp_path / "data").of_file(file, ReaderOptions())) for file in files
        ]

    with monkeypatch.context() as as_released:
        as_released.setattr(imports, "_READS_LOGS", {})
        as_released.setattr(columns, "holds_text", lambda rows: False)
        before = generations()
    after = generations()
    assert after[0].generation == before[0].generation
    assert "note" in after[1].header.columns.keys() - before[1].header.columns.keys()
    assert generations()[1].generation == after[1].generation


def test_an_earlier_import_of_a_near_miss_is_made_again(tmp_path, monkeypatch):
    plain = write_hdf5(tmp_path / "plain", file_f(note=[b"a"] * 8))
    near = write_hdf5(tmp_path / "near", file_f(timeouts=None, truncations=file_f()["timeouts"]))
    store = imports.Imports(tmp_path / "data")
    with monkeypatch.context() as as_released:
        as_released.setattr(imports, "_READS_LOGS", imports._KEEPS_TEXT)
        as_released.setattr(d4rl, "_timeouts_by_another_name", lambda *arguments: {})
        before = [Manifest.load(store.of_file(file, ReaderOptions())).generation for file in (plain, near)]
    after = [Manifest.load(store.of_file(file, ReaderOptions())).generation for file in (plain, near)]
    assert after[0] == before[0] and after[1] != before[1]
