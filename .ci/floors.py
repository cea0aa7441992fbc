"""Prints the oldest release that pyproject.toml admits of each package that users install, as `name==1.2`."""

import re
import sys
from pathlib import Path

import tomllib


def floors() -> list[str]:
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    # `remote` brings forty packages, and a second set of them would take CI over its time.
    for_users = [each for extra in extras.keys() - {"dev", "remote", "test"} for each in extras[extra]]
    pins = set()
    for requirement in project["dependencies"] + for_users:
        # Floors are tested on the oldest Python, which cannot install what needs a later one.
        if requirement.startswith(f"{project['name']}[") or "; python_version >=" in requirement:
            continue
        if not re.fullmatch(r"[\w-]+>=[\d.]+", requirement):
            sys.exit(f"cannot test the floor of {requirement!r}: write it as name>=version")
        pins.add(requirement.replace(">=", "=="))
    return sorted(pins)


if __name__ == "__main__":
    print(*floors(), sep="\n")
