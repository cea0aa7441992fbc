"""What an editor and `help` show of the SDK. scripts/typed_usage.py has what mypy must accept and refuse."""

import ast
import inspect
import subprocess
import sys
from pathlib import Path
from typing import get_args

import pytest

import replayserve
from replayserve import options
from replayserve_app.buffers.options import BufferSettings, BufferTransitionRequest, BufferWindowRequest
from replayserve_app.formats import ReaderOptions
from replayserve_app.sampling import recipe
from replayserve_app.sampling.options import TransitionRequest, WindowRequest
from replayserve_app.sampling.selectors import ORDERS

SDK = Path(replayserve.__file__).parent
# The methods take these as arguments of their own, or set them by themselves.
NOT_OPTIONS = {"batch_size", "indices", "length", "share_frames", "plan", "codecs", "capacity"}
SDK_ONLY = {"gather"}


@pytest.mark.parametrize(
    ("typed", "models"),
    [
        (options.SampleOptions, [TransitionRequest, BufferTransitionRequest]),
        (options.SampleWindowsOptions, [WindowRequest, BufferWindowRequest]),
        (options.ViewOptions, [recipe.Recipe]),
        (options.Split, [recipe.Split]),
        (options.Subsample, [recipe.Subsample]),
        (options.ReaderOptions, [ReaderOptions]),
        (options.BufferOptions, [BufferSettings]),
    ],
)
def test_typed_options_are_those_that_the_server_takes(typed, models):
    assert (
        set(typed.__annotations__) - SDK_ONLY
        == {key for model in models for key in model.model_fields} - NOT_OPTIONS
    )


def test_every_order_has_a_selector():
    assert set(get_args(options.Order)) == set(ORDERS)


def public_adapter_code():
    """Read as text, since their libraries may be absent. Of a package, only what it exports is public."""
    for path in (SDK / "adapters").glob("[!_]*.py"):
        yield path, ast.parse(path.read_text()).body
    for path in (SDK / "adapters").glob("[!_]*/_*.py"):
        exports = path.with_name("__init__.py").read_text().partition("__all__")[2]
        nodes = ast.parse(path.read_text()).body
        yield path, [node for node in nodes if isinstance(node, ast.ClassDef) and f'"{node.name}"' in exports]


def test_every_public_class_and_member_has_a_docstring():
    missing = []
    for name in replayserve.__all__:
        exported = getattr(replayserve, name)
        missing += [] if exported.__doc__ else [name]
        for base in exported.__mro__ if inspect.isclass(exported) else ():
            for member in vars(base) if base.__module__.startswith("replayserve") else ():
                value = getattr(exported, member, None)
                is_code = inspect.isroutine(value) or isinstance(value, property)
                if is_code and not member.startswith("_") and not inspect.getdoc(value):
                    missing.append(f"{name}.{member}")
    for path, nodes in public_adapter_code():
        for node in nodes:
            for each in [node, *node.body] if getattr(node, "name", "_")[0] != "_" else ():
                if getattr(each, "name", "_")[0] != "_" and not ast.get_docstring(each):
                    missing.append(f"{path.stem}.{each.name}")
    assert not missing
    assert (SDK / "py.typed").exists()


def test_the_numba_back_end_needs_no_server_and_leaves_numbas_settings_alone():
    program = (
        "import sys, numba; before = numba.config.CACHE_DIR; import replayserve._gather.numba_backend;"
        "print(numba.config.CACHE_DIR == before, 'replayserve_app' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == ["True", "False"]
