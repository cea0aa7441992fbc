"""Runs programs beside the real LeRobot, which `benchmarks/install_peers.sh lerobot` gives an environment."""

import os
from pathlib import Path

_PEER = Path(__file__).parents[1] / ".venv-peers" / "lerobot"
PYTHON = _PEER / "bin" / "python"


def variables(cache):
    """What LeRobot needs to find FFmpeg, to stay offline, and to keep its files in the folder `cache`."""
    libraries = os.pathsep.join(
        filter(None, [str(_PEER / "ffmpeg" / "lib"), os.environ.get("LD_LIBRARY_PATH")])
    )
    return {"LD_LIBRARY_PATH": libraries, "HF_HUB_OFFLINE": "1", "HF_HOME": str(cache), "SVT_LOG": "0"}
