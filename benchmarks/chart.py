"""A comparison's results as a picture: one panel of bars per workload."""

import math
from pathlib import Path

from benchmarks.results import Results
from benchmarks.workloads import Workload
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

GROUP_COLOURS = {"replayserve": "#0072b2", "remote": "#e69f00", "in process": "#9aa0a6"}
GROUP_LABELS = {
    "replayserve": "replayserve",
    "remote": "remote peer",
    "in process": "in the trainer's process",
}


def draw_chart(results: Results, path: Path) -> None:
    n_columns = min(2, len(results.workloads))
    n_rows = math.ceil(len(results.workloads) / n_columns)
    figure = Figure(figsize=(6.4 * n_columns, 3.6 * n_rows + 0.8), layout="constrained")
    figure.suptitle(
        "Batches per second reaching one trainer, or steps stored (longer is better)", fontweight="bold"
    )
    for number, workload in enumerate(results.workloads, start=1):
        _draw_panel(figure.add_subplot(n_rows, n_columns, number), results, workload)
    legend = [Patch(color=colour, label=GROUP_LABELS[group]) for group, colour in GROUP_COLOURS.items()]
    figure.legend(handles=legend, loc="outside lower center", ncols=len(legend), frameon=False)
    figure.savefig(path, dpi=130)


def _draw_panel(axes: Axes, results: Results, workload: Workload) -> None:
    contenders = [c for c in results.measured(workload.name) if c.group in GROUP_COLOURS]
    contenders.sort(key=lambda contender: results.median(contender.name, workload.name))
    bars = axes.barh(
        [contender.label.replace("`", "") for contender in contenders],
        [results.median(contender.name, workload.name) for contender in contenders],
        color=[GROUP_COLOURS[contender.group] for contender in contenders],
    )
    axes.bar_label(bars, fmt="{:,.0f}", padding=3)
    axes.set_title(f"{workload.name}: {workload.description}", loc="left", fontsize=11, fontweight="bold")
    # As a bar, the limit would flatten all the others.
    if limit := results.median("socket", workload.name):
        axes.text(1, 0.02, f"bare socket: {limit:,.0f}", ha="right", color="#555", transform=axes.transAxes)
    axes.margins(x=0.2)
    axes.set_xticks([])
    axes.tick_params(left=False)
    axes.spines[["top", "right", "bottom"]].set_visible(False)
