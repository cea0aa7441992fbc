"""Files written by other projects."""

import shutil

import numpy as np
import pytest

from formats.support import SHARED_DATA, assert_matches_manifest, load, manifest_entries
from replayserve.errors import BadFile
from replayserve_app import model
from replayserve_app.formats import WRITERS, file_suffix, find_datasets, source_files, write

needs_samples = pytest.mark.skipif(not SHARED_DATA.exists(), reason="the sample files are absent")


@pytest.mark.parametrize("entry", manifest_entries())
def test_sample_matches_its_manifest_and_exports_to_its_own_format(entry, tmp_path):
    path, options = SHARED_DATA / entry["path"], entry["expect"].get("options", {})
    if "refused" in entry["expect"]:
        with pytest.raises(BadFile, match="simulator states and actions but no observations"):
            load(path)
        return
    source = load(path, **options)
    assert source.header.format == entry["format"]
    assert_matches_manifest(entry, source.plain)
    if entry["format"] in WRITERS:
        (exported, *_) = write(source, tmp_path / f"out{file_suffix(entry['format'])}", entry["format"])
        assert_matches_manifest(entry, load(exported, **options).plain)
        if entry["format"] == "pantheonrl":
            np.testing.assert_array_equal(np.load(exported), np.load(path), strict=True)


@pytest.mark.parametrize("entry", manifest_entries())
def test_sample_reads_as_an_upload_in_small_pieces(entry, tmp_path, monkeypatch):
    monkeypatch.setattr(model, "PIECE_BYTES", 200_000 if entry["path"].startswith("public") else 3000)
    path, body = SHARED_DATA / entry["path"], tmp_path / "body"
    if path.is_file() and source_files(path) == [path]:
        shutil.copy(path, body)
    else:
        for file in source_files(path):
            copy = tmp_path / "packed" / file.relative_to(path.parent)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, copy)
        shutil.move(shutil.make_archive(tmp_path / "packed", "zip", tmp_path / "packed"), body)
    options = entry["expect"].get("options", {})
    if "refused" in entry["expect"]:
        with pytest.raises(BadFile, match=r"^The upload has simulator states"):
            load(body, untrusted=True)
    else:
        assert_matches_manifest(entry, load(body, untrusted=True, max_bytes=1 << 26, **options).plain)


@needs_samples
def test_a_folder_of_mixed_formats_gives_each_dataset_once():
    found = {str(path.relative_to(SHARED_DATA)) for path in find_datasets(SHARED_DATA)}
    listed = {parameter.values[0]["path"] for parameter in manifest_entries()}
    covered = {path.partition("/")[0] for path in listed}  # other folders have manifests of their own
    assert {
        path for path in found if path.partition("/")[0] in covered and "source_rollouts" not in path
    } == listed


@needs_samples
def test_the_partners_view_of_a_turn_based_game_exports_the_whole_game(tmp_path):
    path = SHARED_DATA / "written/pantheonrl/liarsdice_turnbased.npy"
    partner = load(path, kind="turn_based", observation_size=30, agent="partner")
    write(partner, tmp_path / "out.npy", "pantheonrl")
    np.testing.assert_array_equal(np.load(tmp_path / "out.npy"), np.load(path))
