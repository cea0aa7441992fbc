"""Times replayserve beside its peers, in interleaved rounds. benchmarks/install_peers.sh installs them."""

import argparse
import contextlib
import importlib.util
import signal
import sys
from pathlib import Path

from benchmarks import report
from benchmarks.namespace import confine_to_loopback
from benchmarks.records import update_records
from benchmarks.results import Results
from benchmarks.roster import CONTENDERS, REPOSITORY, Contender
from benchmarks.worker_process import WorkerError, WorkerProcess
from benchmarks.workloads import WORKLOADS, Workload

RAY_SHARDS = "replayserve-ray"


def main() -> int:
    arguments = parse_arguments()
    contenders = [contender for name, contender in CONTENDERS.items() if name in arguments.contenders]
    contenders = [c for c in contenders if set(c.workloads) & set(arguments.workloads)]
    workloads = [workload for name, workload in WORKLOADS.items() if name in arguments.workloads]
    results = Results(workloads, contenders)
    runnable = runnable_contenders(results)

    # Paused workers cannot notice that this process has gone, so it must unwind and end them.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    for workload in workloads:
        rounds, seconds = arguments.rounds, max(arguments.seconds, workload.min_seconds)
        run_workload(
            workload, [c for c in runnable if workload.name in c.workloads], rounds, seconds, results
        )
        results.setups[workload.name] = report.setup(runnable, rounds, seconds)

    print(report.markdown(results, with_targets=True))
    if arguments.write:
        from benchmarks.chart import draw_chart

        recorded = update_records(arguments.page.with_suffix(".json"), results)
        chart, text = arguments.page.with_suffix(".png"), report.markdown(recorded, with_targets=False)
        draw_chart(recorded, chart)
        report.replace_block(arguments.page, f"![The rates, by workload]({chart.name})\n\n{text}")
    expected = [(c.name, w.name) for c in runnable for w in workloads if w.name in c.workloads]
    return 0 if all(key in results.rates for key in expected) else 1


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.compare", description=__doc__)
    add = parser.add_argument
    add("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS), help="default: all")
    add(
        "--contenders",
        nargs="+",
        choices=CONTENDERS,
        default=[name for name in CONTENDERS if name != RAY_SHARDS],
        metavar="NAME",
        help=f"any of {', '.join(CONTENDERS)}; default: all but the Ray shards",
    )
    add("--ray", action="store_true", help="add replayserve on 2 Ray shards")
    add("--rounds", type=int, default=5, help="default: %(default)s")
    add("--seconds", type=float, default=0.5, help="timed per contender and round; default: %(default)s")
    add("--write", action="store_true", help="replace these workloads in the page, its chart and its records")
    add("--page", type=Path, default=REPOSITORY / "docs/performance.md", help="default: docs/performance.md")
    arguments = parser.parse_args()
    if arguments.rounds < 1 or arguments.seconds <= 0:
        parser.error("--rounds and --seconds must be positive")
    if arguments.write and not report.has_block(arguments.page):
        parser.error(f"{arguments.page} must exist and hold {report.START_MARKER} and {report.END_MARKER}")
    if arguments.write and not importlib.util.find_spec("matplotlib"):
        parser.error("--write needs matplotlib: pip install matplotlib")
    if arguments.ray:
        arguments.contenders = [*arguments.contenders, RAY_SHARDS]
    return arguments


def runnable_contenders(results: Results) -> list[Contender]:
    """Those that are installed and can be kept on loopback. The others are noted in the results."""
    installed = []
    for contender in results.contenders:
        if missing := [package for package, version in contender.versions().items() if not version]:
            results.absences.append(f"{contender.label} was not run: {missing[0]} is not installed.")
        else:
            installed.append(contender)
    exposed = [contender for contender in installed if contender.needs_namespace]
    if exposed and (obstacle := confine_to_loopback()):
        results.absences += [
            f"{c.label} was not run: it cannot be kept on loopback ({obstacle})." for c in exposed
        ]
        return [contender for contender in installed if not contender.needs_namespace]
    return installed


def run_workload(
    workload: Workload, contenders: list[Contender], rounds: int, seconds: float, results: Results
) -> None:
    with contextlib.ExitStack() as cleanup:
        log(f"{workload.name}: setting up {len(contenders)} contenders")
        workers = {
            c.name: cleanup.enter_context(contextlib.closing(WorkerProcess(c, workload))) for c in contenders
        }

        def drop(name: str, error: WorkerError) -> None:
            log(f"{name} failed on {workload.name}: {error}")
            workers.pop(name).close()
            results.rates.pop((name, workload.name), None)
            results.absences.append(f"{CONTENDERS[name].label} failed on {workload.name}.")

        for name in list(workers):
            try:
                workers[name].wait_until_ready()
            except WorkerError as error:
                drop(name, error)
        for number in range(1, rounds + 1):
            rates = {}
            for name in list(workers):
                try:
                    rates[name], trainer_rate = workers[name].measure(seconds)
                    results.trainer_rates.setdefault((name, workload.name), []).append(trainer_rate)
                    results.rates.setdefault((name, workload.name), []).append(rates[name])
                except WorkerError as error:
                    drop(name, error)
            log(
                f"{workload.name} round {number}: "
                + ", ".join(f"{name} {rate:.0f}" for name, rate in rates.items())
            )


def log(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


if __name__ == "__main__":
    sys.exit(main())
