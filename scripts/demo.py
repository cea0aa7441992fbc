"""`make demo`: serve the demo, show batches arriving, and keep serving until Ctrl-C."""

import re
import subprocess
import sys
from collections.abc import Iterable
from contextlib import suppress

REPLAYSERVE = [sys.executable, "-m", "replayserve_app"]


def echo_banner(lines: Iterable[str]) -> str | None:
    """Gives the server's address, or None if it stopped before it was ready."""
    url = None
    for line in lines:
        print(line, end="", flush=True)
        if announced := re.search(r"serving on (\S+)", line):
            url = announced[1]
        if "import replayserve" in line:  # the banner's last line
            return url
    return None


def main(port: str) -> int:
    print("Starting. The first start also compiles the sampling kernels.", flush=True)
    # The server stops when its standard input closes, so it ends with this process, however that ends.
    command = [*REPLAYSERVE, "serve", "--demo", f"--port={port}", "--log-level=warning", "--stop-with-stdin"]
    server = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    assert server.stdin and server.stdout
    try:
        with suppress(KeyboardInterrupt):
            if url := echo_banner(server.stdout):
                print("\nSampling, as a trainer would:\n", flush=True)
                bench = [*REPLAYSERVE, "bench", url, "--dataset=pendulum", "--dataset=pendulum-pixels"]
                if failure := subprocess.call(bench):
                    return failure
                print(f"\nThe dashboard is at {url}. Press Ctrl-C to stop.", flush=True)
            return server.wait()
        return 0
    finally:
        server.stdin.close()
        server.wait()


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
