"""Comparisons with the episodes of walks.py, and the ways in which a dataset reaches a reader."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from formats.support import load
from logs.libraries import walks
from replayserve.errors import BadFile
from replayserve_app.formats import find_datasets

FILES = Path(__file__).with_name("files")


def spans(source, observations="observations"):
    """Each episode's number, first step and last step + 1, once all its values are found to be the walk's."""
    found = []
    for episode in source.plain:
        columns, length = episode["columns"], episode["length"]
        number, first = map(int, columns[observations][0])
        steps, is_whole = range(first, first + length), first + length == walks.length(number)
        assert episode["has_final"]
        np.testing.assert_array_equal(
            columns[observations], [walks.observation(number, t) for t in range(first, first + length + 1)]
        )
        actions, rewards = columns["actions"][:length, 0].tolist(), columns["rewards"][:length]
        if source.header.format == "rllib":  # See write_files.py.
            rewards = rewards - 100 * np.array(actions)
        else:
            assert actions == [walks.action(number, t) for t in steps]
        assert rewards.tolist() == [walks.reward(number, t) for t in steps]
        assert episode["terminated"] == (is_whole and walks.terminates(number))
        if source.header.format != "imitation":  # It does not record truncation.
            assert episode["truncated"] == (is_whole and not walks.terminates(number))
        found.append((number, first, first + length))
    return sorted(found)


def whole(*numbers):
    return [(number, 0, walks.length(number)) for number in numbers]


def load_every_way(path, tmp_path, format):
    """By its path, by a search of a folder that has it, and as an uploaded zip, which must all agree."""
    served = tmp_path / "served"
    served.mkdir()
    (shutil.copytree if path.is_dir() else shutil.copy)(path, served / path.name)
    (found,) = find_datasets(served)
    archive = Path(shutil.make_archive(tmp_path / "upload", "zip", served))
    direct, *others = load(path), load(found), load(archive, untrusted=True, max_bytes=1 << 24)
    for other in others:
        assert other.header == direct.header
        assert all(other.values(name, True) == direct.values(name, True) for name in direct.header.columns)
    assert direct.header.format == format
    return direct


def copy_of(name, tmp_path):
    return Path(shutil.copytree(FILES / name, tmp_path / "copy"))


def cut_off(path, keep=0.5):
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * keep)])


def assert_refused(path, words, **options):
    with pytest.raises(BadFile, match=words):
        load(path, **options)
