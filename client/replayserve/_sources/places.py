"""The option `gather`, and the source that each of its values stands for."""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, cast, get_args

from ..errors import InvalidRequest
from ..options import GatherPlace
from .base import BatchSource, Kind
from .replies import Endpoint, ReplySource

if TYPE_CHECKING:
    from .._storage.local_rows import LocalRows


def _checked(value: Any, name: str) -> GatherPlace:
    """`name` is the argument or the variable that gave the value."""
    if not isinstance(value, str) or value not in get_args(GatherPlace):
        raise InvalidRequest(f"{name} is {value!r:.100}; choose from: {', '.join(get_args(GatherPlace))}")
    return cast(GatherPlace, value)


def client_gather(given: Any) -> GatherPlace:
    if given is None:
        return _checked(os.environ.get("REPLAYSERVE_GATHER") or "auto", "REPLAYSERVE_GATHER")
    return _checked(given, "gather")


def dataset_source(
    endpoint: Endpoint, rows: Callable[[], "LocalRows"], kind: Kind, options: dict[str, Any], device: Any
) -> BatchSource:
    """Takes `gather` out of `options`. Without it, the client's setting applies."""
    given = options.pop("gather", None)
    asked = endpoint.transport.gather if given is None else _checked(given, "gather")
    if asked == "device" and device is None:
        if given:
            raise InvalidRequest("gather='device' needs a torch device to hold the rows; give device= too")
        asked = "auto"  # a client's setting must not break the calls that give NumPy arrays
    if asked == "server" or (asked == "auto" and os.name != "posix"):
        return ReplySource(endpoint, kind, options, device)
    if os.name != "posix":
        raise InvalidRequest(f"gather={asked!r} needs Linux or macOS; use gather='server'")
    from .plans import PlanSource

    return PlanSource(endpoint, rows(), kind, options, device, asked)


def buffer_source(endpoint: Endpoint, kind: Kind, options: dict[str, Any], device: Any) -> BatchSource:
    """Takes `gather` out of `options`. The client's setting is only for datasets."""
    given = options.pop("gather", None)
    if given is not None and _checked(given, "gather") not in ("auto", "server"):
        raise InvalidRequest(
            f"gather is {given!r}, but a replay buffer's rows change with every add, so the server gathers "
            "them; leave gather out"
        )
    return ReplySource(endpoint, kind, options, device)
