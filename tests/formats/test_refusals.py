"""Bad files, and the guards on files that nobody vouches for."""

import pickle
import shutil
import subprocess
import sys
import zipfile

import h5py
import numpy as np
import pytest

from formats.support import file_f, load, write_hdf5
from replayserve.errors import BadFile, TooLarge
from replayserve_app.formats import ReaderOptions, find_datasets, open_recording, write


def refusal(path, kind=BadFile, **options):
    with pytest.raises(kind) as caught:
        load(path, untrusted=True, **options)
    assert str(caught.value).startswith("The upload ") and "/tmp" not in str(caught.value)
    assert str(path.parent) not in str(caught.value)
    return str(caught.value)


def zipped(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return path


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "does not exist"),
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n", "Git LFS pointer"),
        (b"<html>404</html>", "not an HDF5"),
        (bytes(range(256)), "not an HDF5"),
        (pickle.dumps([1]), "is a pickle"),
        (b"PK\x03\x04 and then nothing", "cut off"),
    ],
)
def test_what_is_not_a_dataset_is_named(tmp_path, content, cause):
    if content is not None:
        (tmp_path / "body").write_bytes(content)
    assert cause in refusal(tmp_path / "body")


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        (file_f(actions=None), "missing 'actions'"),
        (file_f(rewards=None, observations=None), "missing 'observations', 'rewards'"),
        (file_f(rewards=np.ones(7)), "'observations' has 8 rows but 'rewards' has 7"),
        (file_f(costs=np.ones(7)), "'costs' has 7"),
        (file_f(rewards=1.0), "single value for 'rewards'"),
        (file_f(terminals=np.full(8, np.nan)), "nan in row 0 of 'terminals'"),
        (file_f(actions=[b"left"] * 8), "'actions' is not numeric"),
        (file_f(next_observations=np.ones((8, 2))), "'next_observations' of float64[8, 2]"),
        ({name: rows[:0] for name, rows in file_f().items()}, "no steps"),
        ({"dense/kernel": np.ones(3)}, "no known format: it has 'dense/kernel'"),
    ],
)
def test_a_malformed_file_is_refused_with_its_cause(tmp_path, arrays, cause):
    assert cause in refusal(write_hdf5(tmp_path / "body", arrays))


def test_cut_off_files_say_so(tmp_path):
    np.save(tmp_path / "table.npy", np.ones((50, 3)))
    np.savez(tmp_path / "arrays.npz", **file_f())
    for path in (write_hdf5(tmp_path / "body", file_f()), tmp_path / "table.npy", tmp_path / "arrays.npz"):
        path.write_bytes(path.read_bytes()[:-30])
        assert "cut off" in refusal(path)


def test_the_wrong_format_says_what_it_needs(tmp_path):
    path = write_hdf5(tmp_path / "body", file_f())
    assert "format=drq needs an .npz file or a folder" in refusal(path, format="drq")
    assert "missing 'columns'" in refusal(path, format="d3rlpy_v2")


def test_damage_met_while_reading_is_a_bad_file_under_the_label(tmp_path):
    with h5py.File(write_hdf5(tmp_path / "body", file_f(actions=None)), "a") as file:
        dataset = file.create_dataset("actions", (8, 1), "f4", chunks=(8, 1), compression="gzip")
        dataset.id.write_direct_chunk((0, 0), b"not gzip")
    with (
        open_recording(tmp_path / "body", ReaderOptions(), scratch=tmp_path, label="hopper") as recording,
        pytest.raises(BadFile, match=r"^hopper is damaged"),
    ):
        next(recording.pieces)


def test_the_callers_own_errors_pass_through(tmp_path):
    path = write_hdf5(tmp_path / "body", file_f())
    with pytest.raises(KeyError), open_recording(path, ReaderOptions(), scratch=tmp_path):
        raise KeyError


@pytest.mark.parametrize(
    "route", ["an external link", "a soft link", "external storage", "a virtual dataset"]
)
def test_hdf5_may_not_reach_other_files(tmp_path, route):
    other = str(write_hdf5(tmp_path / "other", {"secret": np.arange(8.0)}))
    with h5py.File(write_hdf5(tmp_path / "body", file_f()), "a") as file:
        if route == "an external link":
            file["infos/x"] = h5py.ExternalLink(other, "secret")
        elif route == "a soft link":
            file["infos/x"] = h5py.SoftLink("/rewards")
        elif route == "external storage":
            file.create_dataset("infos/x", (8,), "u1", external=[(other, 0, 8)])
        else:
            layout = h5py.VirtualLayout((8,), "f8")
            layout[:] = h5py.VirtualSource(other, "secret", (8,))
            file.create_virtual_dataset("infos/x", layout)
    assert f"{route} at 'infos/x'" in refusal(tmp_path / "body")


def test_object_arrays_are_never_unpickled(tmp_path):
    np.save(tmp_path / "table.npy", np.array([[{}]]))
    assert "pickle" in refusal(tmp_path / "table.npy")
    for needed in ("observations", "actions", "rewards", "terminals", "next_observations"):
        np.savez(tmp_path / "arrays.npz", **file_f(**{needed: np.array([{}] * 8)}))
        assert f"'{needed}' as a pickle" in refusal(tmp_path / "arrays.npz")


def test_a_pickle_that_nothing_needs_is_skipped_unread(tmp_path):
    np.savez(tmp_path / "arrays.npz", **file_f(infos=np.array([{}] * 8), metadata={"seed": 1}, note={}))
    source = load(tmp_path / "arrays.npz")
    assert source.each("length") == [3, 3, 2] and source.warnings["columns_skipped"]["count"] == 3
    assert "'infos' is a pickle" in source.warnings["columns_skipped"]["message"]


@pytest.mark.parametrize("name", ["../escaped", "a/../../escaped", "..\\escaped", "C:\\escaped", "/escaped"])
def test_zip_members_may_not_leave_the_upload(tmp_path, name):
    assert "leaves the dataset's folder" in refusal(zipped(tmp_path / "body", {name: b"x"}))


def test_zip_members_may_not_be_links(tmp_path):
    link = zipfile.ZipInfo("data.csv")
    link.external_attr = 0o120777 << 16
    assert "symbolic link" in refusal(zipped(tmp_path / "body", {link: "../other"}))


def test_a_zip_must_hold_exactly_one_dataset(tmp_path):
    data = write_hdf5(tmp_path / "f", file_f()).read_bytes()
    one = zipped(tmp_path / "one", {"top/f.h5": data, "top/README.md": "", "__MACOSX/top/._f.h5": "x"})
    assert load(one, untrusted=True).each("length") == [3, 3, 2]
    assert "2 datasets where one is needed: 'a.h5', 'b.h5'" in refusal(
        zipped(tmp_path / "two", {"a.h5": data, "b.h5": data}), merge=False
    )
    assert "holds no dataset" in refusal(zipped(tmp_path / "none", {"0.png": "x"}))
    assert "another zip" in refusal(zipped(tmp_path / "deep", {"one.zip": one.read_bytes()}))


def test_the_expanded_size_is_bounded_before_anything_is_expanded(tmp_path):
    with h5py.File(write_hdf5(tmp_path / "declared", file_f()), "a") as file:
        file.create_dataset("infos/huge", (10**12,), "f4", chunks=(1024,))
    np.savez_compressed(tmp_path / "packed.npz", **file_f(observations=np.zeros((8, 10**5))))
    for path in (
        tmp_path / "declared",
        tmp_path / "packed.npz",
        zipped(tmp_path / "zip", {"f": bytes(10**7)}),
    ):
        assert "more than the limit of 1,000,000" in refusal(path, TooLarge, max_bytes=10**6)


def test_decoded_images_count_towards_the_expanded_size(tmp_path):
    arrays = file_f(observations=np.zeros((8, 3, 8, 8), np.uint8))
    assert "limit" in refusal(
        write_hdf5(tmp_path / "body", arrays), TooLarge, max_bytes=10**6, image_size=500
    )


def test_a_minari_folder_that_lost_episodes_is_refused(tmp_path):
    write(load(write_hdf5(tmp_path / "f", file_f())), tmp_path / "set-v0", "minari", lossy=True)
    with h5py.File(tmp_path / "set-v0/data/main_data.hdf5", "a") as file:
        del file["episode_2"]
    assert "counts 3 episodes, but it has 2" in refusal(tmp_path / "set-v0")


def test_a_folder_search_leaves_out_what_is_plainly_not_data(tmp_path):
    for name in (
        "README",
        "notes.json",
        ".hidden.h5",
        "sub/broken.h5",
        "sub/set-v0/data/metadata.json",
        "z.csv",
    ):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("x")
    shutil.copytree(tmp_path / "sub", tmp_path / ".cache")
    (tmp_path / "sub" / "loop").symlink_to(tmp_path)
    assert find_datasets(tmp_path) == [
        tmp_path / "sub/broken.h5",
        tmp_path / "sub/set-v0",
        tmp_path / "z.csv",
    ]


def test_importing_the_readers_loads_nothing_heavy():
    heavy = "{'numba', 'fastapi', 'torch', 'pyarrow', 'PIL'}"
    program = f"import sys, replayserve_app.formats; print(sorted({heavy} & sys.modules.keys()))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "[]"
