import os

import numpy as np
import pytest

from formats.support import load
from replayserve_app.formats import ReaderOptions, find_datasets, open_recording
from robots.made_by_hand import LFS_POINTER, image_file, refusal, write_aloha


def padded(files, spare):
    width = max(map(len, files)) + spare
    return np.stack([np.frombuffer(file.ljust(width, b"\0"), np.uint8) for file in files])


def test_the_folder_is_one_dataset_in_the_order_of_its_numbers(tmp_path):
    for number in (10, 2, 0):
        write_aloha(tmp_path / f"arm/episode_{number}.hdf5", number, 2, base_action=np.ones((2, 2)))
    (tmp_path / "arm/dataset_stats.pkl").write_bytes(b"\x80\x04")
    assert find_datasets(tmp_path) == [tmp_path / "arm"]
    source = load(tmp_path / "arm")
    assert source.values("observations/qpos") == [[0, 1], [2, 3], [10, 11]]
    assert source.values("actions")[2] == [-10, -11] and "base_action" in source.header.columns
    assert source.header.attributes == {"sim": True}
    assert load(tmp_path / "arm/episode_2.hdf5").values("observations/qpos") == [[2, 3]]


def test_a_folder_with_other_data_is_not_claimed(tmp_path):
    episode, other = write_aloha(tmp_path / "episode_0.hdf5", 0, 2), tmp_path / "hopper.csv"
    other.write_text("x")
    assert find_datasets(tmp_path) == [episode, other]


def test_padded_jpeg_has_its_red_and_blue_put_back(tmp_path):
    files = [image_file(np.full((16, 16, 3), (level, 0, 0), np.uint8), "JPEG") for level in (100, 200)]
    for number in (0, 1):
        arrays = {"observations/images/top": padded(files, 9 * number), "compress_len": np.ones((2, 2))}
        write_aloha(tmp_path / f"episode_{number}.hdf5", 0, 2, **arrays)
    source = load(tmp_path)
    for episode in source.plain:
        pixels = episode["columns"]["observations/images/top"][:2, 0, 0]
        np.testing.assert_allclose(pixels, [[0, 0, 100], [0, 0, 200]], atol=2)
    assert "compress_len" not in source.header.columns


@pytest.mark.parametrize("image_storage", [None, "source"])
def test_a_damaged_frame_names_its_file(tmp_path, image_storage):
    whole = image_file(np.zeros((16, 16, 3), np.uint8), "JPEG")
    for number, last in enumerate((whole, whole[:40])):
        write_aloha(
            tmp_path / f"episode_{number}.hdf5", 0, 2, **{"observations/images/top": padded([whole, last], 0)}
        )
    message = refusal(tmp_path, image_storage=image_storage)
    assert "'episode_1.hdf5'" in message and "observations/images/top" in message


@pytest.mark.parametrize("number", [0, 1])
def test_a_pointer_among_the_episodes_is_named(tmp_path, number):
    paths = [write_aloha(tmp_path / f"episode_{i}.hdf5", 0, 2) for i in range(2)]
    paths[number].write_bytes(LFS_POINTER)
    assert f"'episode_{number}.hdf5', which is a Git LFS pointer" in refusal(tmp_path)


def test_no_file_stays_open(tmp_path):
    for number in range(30):
        write_aloha(tmp_path / f"episode_{number}.hdf5", 0, 2)
    before = len(os.listdir("/dev/fd"))
    with open_recording(tmp_path, ReaderOptions(), scratch=tmp_path) as recording:
        assert len(os.listdir("/dev/fd")) < before + 5
        assert sum(len(piece.ends) for piece in recording.pieces) == 30
        assert len(os.listdir("/dev/fd")) < before + 5
