"""A comparison's results as Markdown, and their place in a page."""

import math
import os
import platform
import re
import statistics
from pathlib import Path

import psutil
from benchmarks.results import Results
from benchmarks.roster import CONTENDERS, Contender
from benchmarks.targets import BEST_REMOTE_PEER, TARGETS, Target
from benchmarks.worker import DRAIN_SECONDS

START_MARKER = "<!-- compare:start -->"
END_MARKER = "<!-- compare:end -->"
BLOCK = re.compile(f"{START_MARKER}.*?{END_MARKER}", re.DOTALL)
GROUP_PREFIXES = {"replayserve": "", "remote": "Remote: ", "in process": "In process: ", "limit": "Limit: "}


def markdown(results: Results, *, with_targets: bool) -> str:
    """The terminal shows the targets, and the docs do not."""
    absences = "\n".join(f"- {absence}" for absence in results.absences)
    tables = [_rates_table(results), *(_steps_table(results, w.name) for w in results.workloads if w.actors)]
    sections = [*tables, _ratios_table(results, with_targets), _setups(results), _method(results), absences]
    return "\n\n".join(section for section in sections if section)


def has_block(page: Path) -> bool:
    return page.is_file() and BLOCK.search(page.read_text(encoding="utf-8")) is not None


def replace_block(page: Path, content: str, name: str = "compare") -> None:
    start, end = (marker.replace("compare", name) for marker in (START_MARKER, END_MARKER))
    before, rest = page.read_text(encoding="utf-8").split(start)
    page.write_text(f"{before}{start}\n{content}\n{end}{rest.partition(end)[2]}", encoding="utf-8")


def _rates_table(results: Results) -> str:
    names = [workload.name for workload in results.workloads if not workload.actors]
    rows = [["Batches per second", *names], ["---", *["--:"] * len(names)]]
    for contender in results.contenders:
        cells = [_rate_cell(results, contender, name) for name in names]
        if any(cells):
            rows.append([GROUP_PREFIXES[contender.group] + contender.label, *cells])
    return _table(rows) if names else ""


def _steps_table(results: Results, workload: str) -> str:
    rows = [[workload, "Steps stored per second", "The trainer's batches per second"], ["---", "--:", "--:"]]
    for contender in results.contenders:
        if steps := _rate_cell(results, contender, workload):
            is_measured = contender in results.measured(workload)
            rates = results.trainer_rates[contender.name, workload] if is_measured else None
            batches = f"{statistics.median(rates):,.0f}" if rates else ""
            rows.append([GROUP_PREFIXES[contender.group] + contender.label, steps, batches])
    return _table(rows)


def _rate_cell(results: Results, contender: Contender, workload: str) -> str:
    if rate := results.median(contender.name, workload):
        return f"{rate:,.0f}"
    return "not run" if workload in contender.workloads else ""


def _ratios_table(results: Results, with_targets: bool) -> str:
    measured = [target for target in TARGETS if results.median(target.contender, target.workload)]
    rows = [
        ["Workload", "Rate of", "Divided by", "Ratio", "Target", "Met"],
        ["---", "---", "---", "--:", "--:", "---"],
        *(_target_row(results, target) for target in measured),
    ]
    return _table([row if with_targets else row[:-2] for row in rows]) if measured else ""


def _target_row(results: Results, target: Target) -> list[str]:
    if target.baseline != BEST_REMOTE_PEER:
        baseline = CONTENDERS[target.baseline].label
    elif peer := target.measured_baseline(results):
        baseline = f"{BEST_REMOTE_PEER} ({peer.label})"
    else:
        baseline = BEST_REMOTE_PEER
    ratio = target.measured_ratio(results)
    # Rounded down, so that a near miss never reads as the target.
    shown = "not run" if ratio is None else f"{math.floor(ratio * 100) / 100:.2f}"
    met = "" if ratio is None or not target.ratio else "yes" if ratio >= target.ratio else "no"
    wanted = f"{target.ratio:g}" if target.ratio else ""
    return [target.workload, CONTENDERS[target.contender].label, baseline, shown, wanted, met]


def _table(rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def setup(contenders: list[Contender], rounds: int, seconds: float) -> str:
    """The machine, the versions and the rounds of a run."""
    versions = dict.fromkeys(f"{name} {number}" for c in contenders for name, number in c.versions().items())
    return " ".join([
        f"{_processor()}, {os.cpu_count()} cores, {psutil.virtual_memory().total / 2**30:.0f} GiB, "
        f"{platform.system()} {platform.machine()}.",
        ", ".join([f"Python {platform.python_version()}", *versions]) + ".",
        f"Medians of {rounds} interleaved rounds of {seconds:g} s.",
    ])  # fmt: skip


def _setups(results: Results) -> str:
    workloads: dict[str, list[str]] = {}
    for name, text in results.setups.items():
        workloads.setdefault(text, []).append(name)
    return "\n".join(f"- **{', '.join(names)}:** {text}" for text, names in workloads.items())


def _method(results: Results) -> str:
    measured = [c for c in results.contenders if any(name == c.name for name, _ in results.rates)]
    return " ".join([
        f"There is one trainer, with servers on loopback. Each round follows {DRAIN_SECONDS:g} s untimed "
        "that drain prefetched batches, and all other contenders are paused meanwhile. "
        "Every field arrives as a contiguous array. "
        "replayserve has its default settings, which gather in the trainer, unless its row names another "
        "place. The others are tuned, and have glibc's allocator tuned too.",
        "Peers are spared padding and episode ends wherever those would slow them.",
        *(contender.note for contender in measured if contender.note),
    ])  # fmt: skip


def _processor() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    return model[1] if model else platform.processor() or "Unknown processor"
