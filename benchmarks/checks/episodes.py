"""What the dashboard's list of episodes costs with a million episodes, beside a hundred."""

import itertools
import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import numpy as np
from benchmarks.checks.measuring import Figure, interleaved, seconds_of, serving
from tests.harness import Server

COUNTS = {"hundred": 100, "million": 1_000_000}
STEPS = 5
FILTER = {"where": {"task": "lift"}, "ending": "terminated", "min_return": -1.0}


def measure(folder: Path) -> Iterator[Figure]:
    with serving(folder) as server, server.client() as client:
        for name, count in COUNTS.items():
            client.create(name, **_columns(count))
        rng, excluded = np.random.default_rng(0), itertools.count()

        def page(name: str, **query: Any) -> float:
            return _seconds(server, f"{name}/episodes", limit=10, around=rng.integers(COUNTS[name]), **query)

        for subject, query in {
            "in stored order": {},
            "sorted by return": {"sort": "-return"},
            "sorted, and filtered by task, ending and return": {
                "sort": "-return",
                "view": json.dumps(FILTER),
            },
        }.items():
            page("hundred", **query)
            first = page("million", **query)
            each = interleaved({name: partial(page, name, **query) for name in COUNTS}, 201)
            detail = f"{each['million'] * 1e3:.2f} against {each['hundred'] * 1e3:.2f} ms"
            detail += f"; the first takes {first * 1e3:,.0f} ms"
            ratio = each["million"] / each["hundred"]
            yield Figure(
                f"Cost of a page of 10^6 episodes over that of 100, {subject}", ratio, detail, at_most=1.5
            )

        def exclude_one() -> float:
            view = json.dumps({"exclude": [next(excluded)]})
            return _seconds(server, "million/stats", view=view, columns="actions,rewards")

        seconds = interleaved({"": exclude_one}, 5)[""]
        yield Figure("New counts and histograms after one of 10^6 episodes is excluded", seconds, unit=" s")


def _columns(count: int) -> dict[str, Any]:
    rng, steps = np.random.default_rng(0), count * STEPS
    is_last, is_terminal = np.arange(steps) % STEPS == STEPS - 1, rng.random(steps) < 0.5
    return {
        "observations": rng.standard_normal((steps, 3), dtype=np.float32),
        "actions": rng.standard_normal((steps, 2), dtype=np.float32),
        "rewards": rng.standard_normal(steps, dtype=np.float32),
        "terminals": is_last & is_terminal,
        "timeouts": is_last & ~is_terminal,
        "extras": {"task": rng.choice(["lift", "push"], count).repeat(STEPS)},
    }


def _seconds(server: Server, path: str, **query: Any) -> float:
    def ask() -> None:
        answer = server.http("GET", f"/v1/datasets/{path}?{urlencode(query)}")
        assert answer.status == 200, answer.body

    return seconds_of(ask)
