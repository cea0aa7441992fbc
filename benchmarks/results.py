"""What a comparison measured."""

import statistics
from dataclasses import dataclass, field

from benchmarks.roster import Contender
from benchmarks.workloads import Workload


@dataclass
class Results:
    workloads: list[Workload]
    contenders: list[Contender]
    # Each round's rate, by contender and workload name: batches per second or, with actors, steps stored.
    rates: dict[tuple[str, str], list[float]] = field(default_factory=dict)
    # The batches per second that reached the trainer meanwhile.
    trainer_rates: dict[tuple[str, str], list[float]] = field(default_factory=dict)
    # The machine, the versions and the rounds, by workload name.
    setups: dict[str, str] = field(default_factory=dict)
    # Why a contender, or one of its workloads, has no figure.
    absences: list[str] = field(default_factory=list)

    def median(self, contender: str, workload: str) -> float | None:
        rates = self.rates.get((contender, workload))
        return statistics.median(rates) if rates else None

    def measured(self, workload: str) -> list[Contender]:
        return [contender for contender in self.contenders if (contender.name, workload) in self.rates]
