import subprocess
import sys
from itertools import islice

import numpy as np

from harness import environment
from replayserve._arrays.nesting import flatten


def steps(count, start=0, width=64):
    """Episodes of 100 steps, in which every observation is different and hard to compress."""
    numbers = np.arange(start, start + count)
    observations = np.random.default_rng(start).random((count, width), np.float32)
    return {
        "observations": observations,
        "actions": -observations[:, :2],
        "rewards": numbers.astype(np.float32),
        "terminals": numbers % 100 == 99,
    }


def as_bytes(batch):
    """All that makes two batches the same: the fields' order and nesting, their dtypes, shapes and bytes."""
    leaves, tuples = {}, []
    for name, value in batch.as_dict().items():
        flatten(name, value, leaves, tuples)
    arrays = {
        name: leaf if isinstance(leaf, np.ndarray) else leaf.cpu().numpy() for name, leaf in leaves.items()
    }
    assert all(array.flags.c_contiguous and array.flags.writeable for array in arrays.values())
    return (
        type(batch),
        tuples,
        [(name, each.dtype, each.shape, each.tobytes()) for name, each in arrays.items()],
    )


def first(iterator, count):
    with iterator:
        return [as_bytes(batch) for batch in islice(iterator, count)]


def everything(dataset, **options):
    return as_bytes(dataset.take(range(dataset.info.total_transitions), **options))


def assert_whole(dataset, **options):
    assert everything(dataset, **options) == everything(dataset, **options | {"gather": "server"})


def start_python(program, *arguments, prefix=(), **variables):
    return subprocess.Popen(
        [*prefix, sys.executable, "-c", program, *map(str, arguments)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env=environment(**variables),
    )


def output_of(process):
    output, errors = process.communicate(timeout=120)
    assert process.returncode == 0, f"exit status {process.returncode}\n{errors[-3000:]}"
    return output.strip()
