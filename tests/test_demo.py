"""What `make demo` runs once it has installed the server."""

import re
import signal
import socket
import subprocess
import sys

import pytest

import replayserve
from harness import ROOT, environment, free_port


def test_the_demo_shows_batches_arriving_and_serves_until_ctrl_c(tmp_path):
    port, shown = free_port(), ""
    with subprocess.Popen(
        [sys.executable, ROOT / "scripts" / "demo.py", str(port)],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env=environment(REPLAYSERVE_DATA_DIR=str(tmp_path)),
    ) as demo:
        try:
            while "Press Ctrl-C" not in shown:
                line = demo.stdout.readline()
                assert line, shown
                shown += line
            rates = re.findall(r"^(pendulum\S*) +\d+ +\d+ +([\d,]+) .* (\w+)$", shown, re.MULTILINE)
            assert [(name, place) for name, rate, place in rates if rate != "0"] == [
                (name, place) for name in ("pendulum", "pendulum-pixels") for place in ("server", "trainer")
            ], shown
            with replayserve.Client(f"http://127.0.0.1:{port}") as client:
                assert client.dataset("pendulum").sample(4).observations.shape == (4, 3)
            demo.send_signal(signal.SIGINT)
            shown += demo.communicate(timeout=60)[0]
        finally:
            demo.kill()
    assert demo.returncode == 0 and "Traceback" not in shown, shown
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", port))
