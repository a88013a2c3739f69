"""From raw samples to a latency. A trial, not a call, is the unit of observation."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, geometric_mean, median, stdev

Trials = Sequence[Sequence[int]]


@dataclass(frozen=True)
class Estimate:
    ns: int
    interval: tuple[int, int] | None
    """95% confidence. One trial gives none."""


def whole_ns(value: float) -> int:
    """Halves round up, as in KernelIndex."""
    return math.floor(value + 0.5)


def workload_latency(trials: Trials) -> Estimate:
    """The median of the trials' medians."""
    medians = [median(samples) for samples in trials]
    return _estimate(median(medians), medians)


def suite_latency(workloads: Sequence[Trials]) -> Estimate:
    """The geometric mean of the workloads' latencies.

    The workloads of a trial share its process, so the interval is over the trials' own means.
    """
    centre = geometric_mean(workload_latency(trials).ns for trials in workloads)
    by_trial = [geometric_mean(map(median, trial)) for trial in zip(*workloads, strict=True)]
    return _estimate(centre, by_trial)


def _estimate(centre: float, observations: Sequence[float]) -> Estimate:
    """Student's t interval on the logarithms, widened where it would miss the centre."""
    if len(observations) < 2:
        return Estimate(whole_ns(centre), None)
    from scipy.special import stdtrit

    logs = [math.log(value) for value in observations]
    half_width = float(stdtrit(len(logs) - 1, 0.975)) * stdev(logs) / math.sqrt(len(logs))
    low, high = math.exp(fmean(logs) - half_width), math.exp(fmean(logs) + half_width)
    bounds = whole_ns(min(low, centre)), whole_ns(min(max(high, centre), 2**53 - 2))
    return Estimate(whole_ns(centre), bounds)
