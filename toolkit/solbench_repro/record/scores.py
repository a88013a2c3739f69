"""The leaderboard's figures, from local latencies. A workload that failed counts as 0."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from solbench_repro.problem.baselines import Baselines, Times
from solbench_repro.record.calibration import Calibration
from solbench_repro.record.evidence import WorkloadEvidence


@dataclass(frozen=True)
class Yardsticks:
    """What a run's latencies are held against."""

    calibration: Calibration | None = None
    baselines: Baselines | None = None


@dataclass(frozen=True)
class Score:
    workloads: list[float]
    average_speedup: float
    fast_1_count: int

    @property
    def sol_score(self) -> float:
        return fmean(self.workloads)


def score_of(evidence: Sequence[WorkloadEvidence], baselines: Baselines) -> Score:
    scores, speedups = [], []
    for item, times in zip(evidence, baselines.workloads, strict=True):
        latency_ms = item.latency.ns / 1e6 if item.latency else None
        scores.append(sol_score(latency_ms, times) if latency_ms else 0.0)
        speedups.append(times.baseline_latency_ms / latency_ms if latency_ms else 0.0)
    return Score(scores, fmean(speedups), sum(speedup > 1 for speedup in speedups))


def sol_score(latency_ms: float, times: Times) -> float:
    """0.5 at the baseline and 1 at the speed of light, not clamped."""
    headroom, excess = times.baseline_latency_ms - times.sol_ms, latency_ms - times.sol_ms
    # The formula also has a pole, far below the speed of light.
    if headroom <= 0 or excess + headroom <= 0:
        return float(excess <= 0)
    return headroom / (excess + headroom)
