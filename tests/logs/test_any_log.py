"""Random episodes under random names, layouts and containers read back equal, or are refused."""

import os
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from formats.support import load
from logs import layouts
from replayserve.errors import BadFile
from replayserve_app import model


def read(log, path):
    """Only an axis that could be either may be refused, and then the option in the refusal settles it."""
    try:
        return load(path)
    except BadFile as refusal:
        assert log.layout in ("episode_axis", "padded", "time_axis") and "layout=" in str(refusal)
    return load(path, layout="time_first" if log.layout == "time_axis" else "episode_first")


@settings(max_examples=int(os.environ.get("LOG_EXAMPLES", 300)))
@given(layouts.logs(), st.sampled_from([200, model.PIECE_BYTES]))
def test_no_log_is_read_wrongly(log, piece_bytes):
    with tempfile.TemporaryDirectory() as folder, mock.patch.object(model, "PIECE_BYTES", piece_bytes):
        source = read(log, layouts.write(log, Path(folder)))
    assert source.each("length") == [len(episode) for episode in log.episodes]
    for found, true in zip(source.plain, log.episodes, strict=True):
        columns, length = found["columns"], len(true)
        assert found["has_final"] == bool(log.finals) and found["terminated"] == true.terminated
        assert found["truncated"] != true.terminated
        rows = length + found["has_final"]
        np.testing.assert_array_equal(columns["observations"][:rows], true.observations[:rows], strict=False)
        np.testing.assert_array_equal(columns["actions"][:length].ravel(), true.actions.ravel())
        np.testing.assert_array_equal(columns["rewards"][:length], true.rewards)
    assert source.header.discrete_action == (log.episodes[0].actions.dtype.kind == "i")
