"""Two episodes, 0>1>2>3 and 10>11>12, and ways to write them."""

import json
import re

import numpy as np
import pytest

from formats.support import load
from replayserve.errors import Error

OBS, NEXT = np.float32([0, 1, 2, 10, 11])[:, None], np.float32([1, 2, 3, 11, 12])[:, None]
ACT, REW, DONE = np.array([0, 1, 0, 1, 1]), np.array([1.0, 2, 4, 8, 16]), np.bool_([0, 0, 1, 0, 1])


def steps(**changes):
    """None removes a key."""
    arrays = {"obs": OBS, "action": ACT, "reward": REW, "terminated": DONE} | changes
    return {name: rows for name, rows in arrays.items() if rows is not None}


def npz(folder, **arrays):
    np.savez(folder / "log.npz", **arrays)
    return folder / "log.npz"


def text(folder, content, name="log.csv"):
    (folder / name).write_text(content, encoding="utf-8")
    return folder / name


def assert_two_episodes(source, finals=False):
    assert source.values("observations", finals) == (
        [[0, 1, 2, 3], [10, 11, 12]] if finals else [[0, 1, 2], [10, 11]]
    )
    assert source.values("actions") == [[0, 1, 0], [1, 1]] and source.values("rewards") == [
        [1, 2, 4],
        [8, 16],
    ]
    assert source.each("has_final") == [finals] * 2


def refusal(path, **options):
    with pytest.raises(Error) as caught:
        load(path, **options)
    return str(caught.value)


def pasted(message):
    """The `columns` option that a message shows."""
    return json.JSONDecoder().raw_decode(re.split("columns=(?={)", message)[-1])[0]
