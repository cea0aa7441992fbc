"""Which column each of LeRobot's features becomes."""

from collections.abc import Mapping

from replayserve._lerobot_keys import BOOKKEEPING, RENAMED

from .metadata import Feature

_ACTIONS, _REWARDS = ("action", "actions"), ("next.reward", "reward", "rewards")
_FLAGS = ("done", "success", "truncated", "terminated", "is_first", "is_last", "is_terminal")


def column_names(features: Mapping[str, Feature]) -> dict[str, str]:
    """Each key's column. The parts of an action are `actions/<part>`, which are joined later."""
    action = next((key for key in _ACTIONS if key in features), None)
    reward = next((key for key in _REWARDS if key in features), None)
    has_marked = any(
        key.partition(".")[0] == "observation" and feature.dtype not in ("image", "video", "string")
        for key, feature in features.items()
    )
    names = {}
    for key, feature in features.items():
        root, path = key.partition(".")[0], _path(key, features)
        below_root = path[len(root) :]
        if key in (action, reward):
            names[key] = "actions" if key == action else "rewards"
        elif root in _ACTIONS and action is None and feature.dtype != "string":
            names[key] = "actions" + below_root
        elif root == "observation" and feature.dtype == "string" and below_root:
            names[key] = below_root[1:]
        elif root == "observation":
            names[key] = "observations" + (below_root if below_root.startswith("/") else f"/{key}")
        elif key in RENAMED and RENAMED[key] not in features:
            names[key] = RENAMED[key]
        elif feature.dtype in ("image", "video") or not (has_marked or _has_other_role(key, feature)):
            names[key] = f"observations/{path}"
        else:
            names[key] = (
                f"extras/{path}" if root in ("actions", "rewards", "terminals", "observations") else path
            )
    if [name for name in names.values() if name.startswith("observations/")] == ["observations/observation"]:
        names["observation"] = "observations"
    return names


def _has_other_role(key: str, feature: Feature) -> bool:
    root = key.partition(".")[0]
    return feature.dtype == "string" or root in (*_ACTIONS, *_REWARDS, *_FLAGS, *BOOKKEEPING, "next")


def _path(key: str, features: Mapping[str, Feature]) -> str:
    """Dots become slashes, except after a part that is a feature itself, as a column cannot be a branch."""
    first, *parts = key.split(".")
    path = prefix = first
    for part in parts:
        path, prefix = f"{path}{'.' if prefix in features else '/'}{part}", f"{prefix}.{part}"
    return path
