"""Reinforcement-learning datasets and replay buffers, as minibatches over HTTP."""

from . import _aliases
from ._http.updates import Updated
from ._iterators.iterator import BatchIterator
from ._iterators.mixing import Mix, mix
from ._opening import open as open
from ._private_server import local
from .batch import TrajectoryMiniBatch, TransitionMiniBatch
from .buffer import Added, Buffer
from .client import Client
from .dataset import Dataset
from .episode import Episode
from .errors import (
    AlreadyExists,
    BadFile,
    Closed,
    DiskFull,
    Error,
    FingerprintMismatch,
    Forbidden,
    InvalidRequest,
    NotFound,
    Overloaded,
    OwnedElsewhere,
    ReadOnly,
    Timeout,
    TooLarge,
    Unauthorized,
    Unreachable,
)
from .info import BufferWarning, Info
from .transition import Transition
from .writer import Writer

# `open` is left out, so that `from replayserve import *` does not hide the built-in function.
__all__ = [
    "Added",
    "AlreadyExists",
    "BadFile",
    "BatchIterator",
    "Buffer",
    "BufferWarning",
    "Client",
    "Closed",
    "Dataset",
    "DiskFull",
    "Episode",
    "Error",
    "FingerprintMismatch",
    "Forbidden",
    "Info",
    "InvalidRequest",
    "Mix",
    "NotFound",
    "Overloaded",
    "OwnedElsewhere",
    "ReadOnly",
    "Timeout",
    "TooLarge",
    "TrajectoryMiniBatch",
    "Transition",
    "TransitionMiniBatch",
    "Unauthorized",
    "Unreachable",
    "Updated",
    "Writer",
    "local",
    "mix",
]

_aliases.install()
