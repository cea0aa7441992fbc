"""Measures latency, import, memory, buffers and more against their targets."""

import argparse
import importlib
import tempfile
from pathlib import Path

from benchmarks import report
from benchmarks.roster import REPOSITORY

USUAL = (
    "calls",
    "trainers",
    "gathering",
    "sampling",
    "episodes",
    "goals",
    "buffers",
    "imports",
    "large_file",
    "slow_link",
)
ON_REQUEST = ("robots", "logs", "soak", "gpu", "earlier", "tuning")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.checks", description=__doc__)
    parser.add_argument(
        "names", nargs="*", metavar="NAME", help=f"default: {' '.join(USUAL)}; also: {' '.join(ON_REQUEST)}"
    )
    parser.add_argument("--write", action="store_true", help="put each table into docs/performance.md")
    arguments = parser.parse_args()
    for name in set(arguments.names).difference(USUAL, ON_REQUEST):
        parser.error(f"there is no check {name!r}")
    for name in arguments.names or USUAL:
        lines = ["| Measure | Result |", "|---|---|"]
        with tempfile.TemporaryDirectory() as folder:
            for figure in importlib.import_module(f"{__package__}.{name}").measure(Path(folder)):
                lines.append(figure.row())
                print(lines[-1], figure.verdict(), flush=True)
        if arguments.write and name != "earlier":  # the docs describe only today's product
            report.replace_block(REPOSITORY / "docs/performance.md", "\n".join(lines), name)


if __name__ == "__main__":
    main()
