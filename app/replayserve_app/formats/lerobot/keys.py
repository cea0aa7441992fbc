"""Which role each of LeRobot's features has, and which column it becomes."""

from collections.abc import Mapping

from replayserve._arrays.lerobot import NUMBERING, RENAMED

from ...schema import is_main
from .._reading.base_options import BaseOptions
from .._reading.roles import chosen_names
from .metadata import Feature

_USUAL = {
    "actions": ("action", "actions", "action.*", "actions.*"),
    "rewards": ("next.reward", "reward", "rewards"),
    "terminals": ("next.done", "done"),
    "timeouts": ("next.truncated", "truncated"),
    "observations": (),  # `_observed` chooses them
}
_NEVER_OBSERVED = {
    "action",
    "actions",
    "next",
    "reward",
    "rewards",
    "done",
    "truncated",
    "terminated",
    "success",
}
_NEVER_OBSERVED |= {"is_first", "is_last", "is_terminal", "subtask_index", *NUMBERING}


def roles_of(features: Mapping[str, Feature], options: BaseOptions) -> dict[str, list[str]]:
    """The keys that fill each role."""
    roles = chosen_names([key for key, each in features.items() if each.dtype != "string"], _USUAL, options)
    if "actions" not in (options.columns or {}):  # its parts are joined in the dataset's own order
        roles["actions"] = [key for key in features if key in roles["actions"]]
    if not roles["observations"]:
        roles["observations"] = _observed(features, {key for keys in roles.values() for key in keys})
    return roles


def _observed(features: Mapping[str, Feature], taken: set[str]) -> list[str]:
    """Cameras, `state` and what is marked as an observation. If nothing is, all that has no other use."""
    marked = [key for key, each in features.items() if _root(key) == "observation" and each.dtype != "string"]
    return [
        key
        for key, each in features.items()
        if key in marked
        or each.is_camera
        or (key == "state" and key not in taken and "observation.state" not in marked)
        or not (marked or key in taken or each.dtype == "string" or _root(key) in _NEVER_OBSERVED)
    ]


def columns_of(features: Mapping[str, Feature], roles: Mapping[str, list[str]]) -> dict[str, str]:
    """Each column's key. The parts of an action are `actions/<part>`, which are joined later."""
    columns = {}
    for role, roots in (("observations", ("observation",)), ("actions", ("action", "actions"))):
        for key in roles[role]:
            root, slash, rest = (path := _path(key, features)).partition("/")
            is_whole = len(roles[role]) == 1 and (key in roots or (role == "actions" and root not in roots))
            columns[role if is_whole else f"{role}/{rest if slash and root in roots else path}"] = key
    if len(roles["rewards"]) == 1:
        columns["rewards"] = roles["rewards"][0]
    for key in [key for key in features if key not in columns.values()]:
        name = _path(key, features)
        if features[key].dtype == "string":
            name = name.removeprefix("observation/")
        if key in RENAMED and RENAMED[key] not in features:
            name = RENAMED[key]
        columns[f"extras/{name}" if is_main(name) or name in columns else name] = key
    return columns


def _root(key: str) -> str:
    return key.partition(".")[0]


def _path(key: str, features: Mapping[str, Feature]) -> str:
    """Dots become slashes, except after a part that is a feature itself, as a column cannot be a branch."""
    first, *parts = key.split(".")
    path = prefix = first
    for part in parts:
        path, prefix = f"{path}{'.' if prefix in features else '/'}{part}", f"{prefix}.{part}"
    return path
