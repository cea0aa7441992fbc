"""The figures behind a page, kept beside it as JSON, so that a run can replace only some workloads."""

import json
import statistics
from pathlib import Path

from benchmarks.results import Results
from benchmarks.roster import CONTENDERS
from benchmarks.workloads import WORKLOADS


def update_records(path: Path, results: Results) -> Results:
    """Replaces each of the run's workloads whole, so that no ratio mixes runs, and gives all the records."""
    records = json.loads(path.read_text(encoding="utf-8")) if path.exists() else {}
    for workload in results.workloads:
        record = {"setup": results.setups[workload.name], "absences": results.absences}
        for kind in ("rates", "trainer_rates") if workload.actors else ("rates",):
            record[kind] = {
                c.name: round(statistics.median(getattr(results, kind)[c.name, workload.name]), 1)
                for c in results.measured(workload.name)
            }
        records[workload.name] = record
    records = {name: records[name] for name in WORKLOADS if name in records}
    path.write_text(json.dumps(records, indent=2) + "\n", encoding="utf-8")
    return _as_results(records)


def _as_results(records: dict[str, dict]) -> Results:
    measured = {name for record in records.values() for name in record["rates"]}
    results = Results(
        [WORKLOADS[name] for name in records], [c for c in CONTENDERS.values() if c.name in measured]
    )
    for workload, record in records.items():
        results.setups[workload] = record["setup"]
        results.absences += [each for each in record["absences"] if each not in results.absences]
        for kind in ("rates", "trainer_rates"):
            getattr(results, kind).update(
                {(name, workload): [rate] for name, rate in record.get(kind, {}).items()}
            )
    return results
