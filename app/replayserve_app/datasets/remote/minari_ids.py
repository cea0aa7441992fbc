"""Where Minari itself would look for a dataset's id."""

import os
import re
from pathlib import Path

from replayserve._urls import MINARI, public_url
from replayserve.errors import InvalidRequest

_ID = re.compile(r"[-\w]+(/[-\w]+)*")
_DEFAULT_REMOTE = "hf://farama-minari"


def locate(source: str) -> Path | str:
    """The dataset's folder on this machine if there is one, and otherwise its URL."""
    dataset_id = source[len(MINARI) :]
    root = Path(os.environ.get("MINARI_DATASETS_PATH") or "~/.minari/datasets").expanduser()
    if _ID.fullmatch(dataset_id) and (root / dataset_id / "data").is_dir():
        return root / dataset_id
    if not (_ID.fullmatch(dataset_id) and re.search(r"-v\d+$", dataset_id)):
        raise InvalidRequest(
            f"{public_url(source)} is not a Minari id with a version, such as minari:D4RL/door/human-v2"
        )
    remote = (os.environ.get("MINARI_REMOTE") or _DEFAULT_REMOTE).rstrip("/")
    if not re.fullmatch(r"(hf|gcp)://[-\w.]+", remote):
        raise InvalidRequest(f"MINARI_REMOTE is {public_url(remote)!r}; give hf://OWNER or gcp://BUCKET")
    # On the Hub, the id's first part is a repository, and the rest is a folder in it.
    return f"{remote.replace('hf://', 'hf://datasets/')}/{dataset_id}"
