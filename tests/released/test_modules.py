"""modules-0.1.0.txt lists every module of the first release. It must never be made anew."""

import subprocess
import sys
from pathlib import Path

import pytest

import replayserve

MODULES = Path(__file__).with_name("modules-0.1.0.txt").read_text().split()


def run(program, *arguments):
    """In a process of its own, so that only the program's imports can have installed the aliases."""
    done = subprocess.run([sys.executable, "-c", program, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout.split()


def test_every_released_module_imports():
    pytest.importorskip("ray")  # Importing it starts nothing.
    # The adapters have not moved, and their own tests import them with their libraries.
    modules = [name for name in reversed(MODULES) if ".adapters." not in name or "._" in name]
    program = "import importlib, sys\nfor name in sys.argv[1:]: importlib.import_module(name); print(name)"
    assert run(program, *modules) == modules


def test_every_alias_leads_to_something():
    from importlib import import_module

    from replayserve._aliases import _ENTRIES

    for released, words in _ENTRIES.items():
        if ".ray" not in released:
            for word in words:
                old, is_renamed, new = word.partition("=")
                assert getattr(import_module(released), old) if is_renamed else import_module(word), new


def test_released_names_are_the_present_objects():
    import replayserve_app.formats.csv_table
    from replayserve.stream import BatchIterator
    from replayserve_app.backends.cpu import CpuBackend
    from replayserve_app.errors import BadFile, Problem

    from replayserve._gather.numba_backend import NumbaBackend
    from replayserve_app.formats._containers import csv_file

    assert (BatchIterator, CpuBackend) == (replayserve.BatchIterator, NumbaBackend)
    assert (BadFile, Problem) == (replayserve.BadFile, replayserve.Error)
    assert replayserve_app.formats.csv_table is csv_file  # so that patching one patches the other
    with pytest.raises(ImportError, match="Missing"):
        from replayserve_app.errors import Missing  # noqa: F401


def test_a_released_module_is_still_an_attribute_of_the_sdk():
    assert run("import replayserve; print(replayserve.mixing.Mix.__name__)") == ["Mix"]
