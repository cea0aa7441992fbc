import sys

import numpy as np
import pytest


@pytest.fixture(autouse=True)
def one_thread():
    if torch := sys.modules.get("torch"):  # the test files that use it have imported it
        torch.set_num_threads(1)


@pytest.fixture
def file_f(client, name):
    """Terminated, truncated and unfinished episodes, with the transitions 10 11 12 20 21 30."""
    return client.create(
        name,
        np.float32([10, 11, 12, 20, 21, 22, 30, 31])[:, None],
        np.float32([0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8])[:, None],
        np.float32([1, 2, 3, 4, 5, 6, 7, 8]),
        terminals=np.bool_([0, 0, 1, 0, 0, 0, 0, 0]),
        timeouts=np.bool_([0, 0, 0, 0, 0, 1, 0, 0]),
    )


@pytest.fixture
def counting(client, name):
    """counting(n) is a dataset of one terminated episode, whose transition i has the observation i."""

    def create(count):
        steps = np.arange(count, dtype=np.float32)
        return client.create(
            f"{name}-{count}", steps[:, None], -steps[:, None], steps, terminals=steps == count - 1
        )

    return create


@pytest.fixture
def robot(client, name):
    """Two episodes of three steps. Step i has an encoded image of the pixels i, and the task "do i"."""
    numbers = np.arange(6)
    frames = np.uint8(numbers)[:, None, None, None] + np.zeros((8, 8, 3), np.uint8)
    dataset = client.create(
        f"{name}-robot",
        frames,
        {"arm": np.float32(numbers), "grip": np.ones(6, np.float32)},
        np.float32(numbers),
        terminals=numbers % 3 == 2,
        next_observations=frames + 1,
        extras={"task": [f"do {number}" for number in numbers]},
        image_storage="zstd",
    )
    assert dataset.info.columns["observations"]["codec"] == "zstd"
    return dataset
