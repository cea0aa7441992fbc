"""LeRobot's names for columns, which its adapter, its reader and its writer must agree on."""

from collections.abc import Mapping
from typing import Any

# What LeRobot numbers by itself. A dataset that was read from LeRobot has these as columns.
BOOKKEEPING = ("timestamp", "frame_index", "episode_index", "index", "task_index", "subtask_index")
# The features whose columns have other names, apart from observations and actions.
RENAMED = {
    "next.reward": "rewards",
    "next.done": "done",
    "next.success": "success",
    "next.truncated": "truncated",
}


def recorded_features(attributes: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """If the dataset was read from LeRobot, each feature's `dtype`, `shape`, `names` and `column`, by key."""
    features = attributes.get("features") if "codebase_version" in attributes else None
    entries = features.items() if isinstance(features, dict) else ()
    return {key: entry for key, entry in entries if isinstance(entry, dict) and "column" in entry}
