import subprocess
from pathlib import Path

import pytest

import real_lerobot
from harness import environment


@pytest.mark.skipif(not real_lerobot.PYTHON.exists(), reason="LeRobot is not installed")
def test_lerobot_gives_the_same_batches_loads_our_exports_and_trains_act(server, tmp_path):
    run = subprocess.run(
        [real_lerobot.PYTHON, Path(__file__).with_name("beside_lerobot.py"), tmp_path],
        env=environment(REPLAYSERVE_URL=server.url, **real_lerobot.variables(tmp_path / "cache")),
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stderr[-5000:]
    assert "ACT's loss went from" in run.stdout
