"""Each page's Python blocks, run from top to bottom as one program, with a demo server and a D4RL file."""

import re
import subprocess
import sys
import textwrap

import pytest

from harness import ROOT, environment

BLOCK = re.compile(
    r"^(?P<skip> *<!-- not run -->\s*\n)?(?P<indent> *)```python\b.*\n(?P<code>(?s:.*?))^(?P=indent)```",
    re.MULTILINE,
)


def program_of(page):
    """The blocks to run, each on the lines that it has in the page, so that a traceback points into it."""
    program = ""
    for block in BLOCK.finditer(page):
        if not block["skip"]:
            program += "\n" * (page.count("\n", 0, block.start("code")) - program.count("\n"))
            program += textwrap.dedent(block["code"])
    return program


PAGES = [
    page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if program_of(page.read_text())
]


def test_blocks_are_found_on_their_own_lines():
    lines = [
        "```python",
        "a = 1",
        "```",
        "<!-- not run -->",
        "```python",
        "b = 2",
        "```",
        "```sh",
        "ls",
        "```",
    ]
    lines += ["- item", "  ```python", "  if a:", "      c = 3", "  ```"]
    assert program_of("\n".join(lines)).splitlines() == ["", "a = 1", *[""] * 10, "if a:", "    c = 3"]
    assert ROOT / "docs" / "recipes.md" in PAGES


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_page_runs(page, serve, tmp_path):
    server, folder = serve("--demo"), tmp_path / "work"
    folder.mkdir()
    with server.client() as client:
        client.dataset("pendulum").dump(folder / "hopper-medium-v2.hdf5", format="d4rl")
    script = tmp_path / f"{page.name}.py"
    script.write_text(program_of(page.read_text()).replace("http://127.0.0.1:8000", server.url))
    run = subprocess.run(
        [sys.executable, script],
        cwd=folder,
        env=environment(REPLAYSERVE_URL=server.url, OMP_NUM_THREADS="1"),
        capture_output=True,
        text=True,
        timeout=240,
    )
    assert run.returncode == 0, run.stderr[-5000:]
    assert "Traceback" not in server.log, server.log[-5000:]
