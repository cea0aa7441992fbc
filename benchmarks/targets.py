"""The speed targets: ratios of two rates from one run, since rates alone say more about the machine."""

from dataclasses import dataclass

from benchmarks.results import Results
from benchmarks.roster import CONTENDERS, Contender

BEST_REMOTE_PEER = "best remote peer"


@dataclass(frozen=True)
class Target:
    workload: str
    contender: str
    baseline: str
    ratio: float | None  # None for a ratio that is only reported

    def measured_baseline(self, results: Results) -> Contender | None:
        if self.baseline != BEST_REMOTE_PEER:
            return CONTENDERS[self.baseline] if results.median(self.baseline, self.workload) else None
        peers = [p for p in results.measured(self.workload) if p.group == "remote" and not p.eases_workload]
        return max(peers, key=lambda peer: results.median(peer.name, self.workload), default=None)

    def measured_ratio(self, results: Results) -> float | None:
        rate = results.median(self.contender, self.workload)
        baseline = self.measured_baseline(results)
        return rate / results.median(baseline.name, self.workload) if rate and baseline else None


# A remote peer sends whole batches, so it is compared only with batches that the server gathers.
TARGETS = (
    Target("V", "replayserve", "numpy-take", 2.2),
    Target("V4096", "replayserve", "numpy-take", 1.6),
    Target("S", "replayserve", "numpy-take", 2.0),
    Target("I", "replayserve", "numpy-take", 1.1),
    Target("V", "replayserve-plain", "numpy-take", 1.5),
    Target("V4096", "replayserve-plain", "numpy-take", 1.1),
    Target("S", "replayserve-plain", "numpy-take", 1.3),
    Target("I", "replayserve-plain", "numpy-take", 1.1),
    Target("V", "replayserve-server", "numpy-index", 1.5),
    Target("V", "replayserve-server", "numpy-take", 1.2),
    Target("V4096", "replayserve-server", "numpy-take", 0.8),
    Target("V", "replayserve-server", BEST_REMOTE_PEER, 20),
    Target("V4096", "replayserve-server", BEST_REMOTE_PEER, 6),
    Target("I", "replayserve-server", BEST_REMOTE_PEER, 2.5),
    Target("S", "replayserve-server", BEST_REMOTE_PEER, 10),
    Target("P", "replayserve-server", BEST_REMOTE_PEER, 2),
    Target("P", "replayserve-server", "tianshou", 0.5),
    Target("P", "replayserve-prefetch", "tianshou", 1.2),
    Target("V", "replayserve-ray", BEST_REMOTE_PEER, 3),
    Target("I", "replayserve-ray", BEST_REMOTE_PEER, 1),
    Target("W", "replayserve-writer", BEST_REMOTE_PEER, 2),
    Target("W", "replayserve-writer", "torchrl-extend-256", None),
    Target("W", "replayserve-add", "torchrl-add", None),
    Target("W", "replayserve-add-4096", "torchrl-extend-4096", None),
)
