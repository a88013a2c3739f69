"""From raw samples to a latency. A trial, not a call, is the unit of observation."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, geometric_mean, median, quantiles, stdev

Trials = Sequence[Sequence[int]]
CUPTI_TICK_NS = 32
# Student's t at 97.5%, by the degrees of freedom from 1, as scipy gives it. Importing scipy would
# take a third of `verify`.
_T_975 = (
    12.706204736174694, 4.302652729749462, 3.1824463052837078, 2.7764451051977934,
    2.5705818356363146, 2.4469118511449786, 2.364624251592784, 2.306004135204166,
    2.262157162798205, 2.228138851986274, 2.200985160091639, 2.1788128296672284,
    2.1603686564627913, 2.144786687917804, 2.131449545559776, 2.1199052992212546,
    2.1098155778333156, 2.1009220402410382, 2.0930240544083087, 2.085963447265864,
    2.0796138447276795, 2.0738730679040254, 2.0686576104190486, 2.0638985616280245,
    2.0595385527532972, 2.0555294386428735, 2.0518305164802846, 2.0484071417952454,
    2.045229642132703,
)  # fmt: skip


@dataclass(frozen=True)
class Estimate:
    ns: int
    interval: tuple[int, int] | None
    """95% confidence. One trial gives none."""


def whole_ns(value: float) -> int:
    """Halves round up, as in KernelIndex."""
    return math.floor(value + 0.5)


def t_quantile(freedom: float, probability: float) -> float:
    if probability == 0.975 and freedom in range(1, len(_T_975) + 1):
        return _T_975[int(freedom) - 1]
    from scipy.special import stdtrit

    return float(stdtrit(freedom, probability))


def workload_latency(trials: Trials, tick_ns: int = 0, added: int = 0) -> Estimate:
    """The median of the trials' medians, by a timer that counts in steps of `tick_ns`.

    The last `added` trials were made because of the spread of those before them.
    """
    medians = [median(samples) for samples in trials]
    return _estimate(median(medians), medians, tick_ns / 2, added)


def suite_latency(workloads: Sequence[Trials], tick_ns: int = 0, added: int = 0) -> Estimate:
    """The geometric mean of the workloads' latencies.

    The workloads of a trial share its process, so the interval is over the trials' own means. A
    trial that some workload lacks, as when it was replayed less often, takes no part in that.
    """
    medians = [[median(samples) for samples in trials] for trials in workloads]
    latencies = [whole_ns(median(own)) for own in medians]
    centre = geometric_mean(latencies)
    by_trial = [*map(geometric_mean, zip(*medians, strict=False))]
    return _estimate(centre, by_trial, centre * fmean(tick_ns / 2 / ns for ns in latencies), added)


def trials_for(trials: Trials, share: float, least_ns: float) -> int:
    """How many trials in all would narrow the interval to ± `share`, or to ± `least_ns`."""
    medians = [median(samples) for samples in trials]
    wanted = max(share, least_ns / median(medians))
    return math.ceil((_spread([math.log(ns) for ns in medians]) / wanted) ** 2)


def calls_for(samples: Sequence[int], share: float) -> int:
    """How many such samples give their median a standard error of `share`."""
    if len(samples) < 2:
        return 1
    low, middle, high = quantiles(samples, method="inclusive")
    # For a normal distribution, that error is 0.93 interquartile ranges over the root of the count.
    return math.ceil((0.93 * (high - low) / max(middle, 1) / share) ** 2)


def _spread(logs: Sequence[float]) -> float:
    """An interval's half width, times the root of its number of trials."""
    return t_quantile(len(logs) - 1, 0.975) * stdev(logs) if len(logs) > 1 else 0


def _estimate(
    centre: float, observations: Sequence[float], rounding_ns: float, added: int
) -> Estimate:
    """Student's t interval on the logarithms, widened to hold the centre and its rounding.

    Trials that all land on one tick have no spread, and more of them would not find the rest.
    """
    if len(observations) < 2:
        return Estimate(whole_ns(centre), None)
    logs = [math.log(value) for value in observations]
    spread = _spread(logs)
    # Stein's two-stage interval: a number of trials that follows the first ones' spread keeps its
    # coverage only if that spread is kept too.
    if added:
        spread = max(spread, _spread(logs[: len(logs) - added]))
    half_width = spread / math.sqrt(len(logs))
    low, high = math.exp(fmean(logs) - half_width), math.exp(fmean(logs) + half_width)
    low, high = min(low, max(centre - rounding_ns, 0)), max(high, centre + rounding_ns)
    bounds = whole_ns(low), whole_ns(min(high, 2**53 - 2))
    return Estimate(whole_ns(centre), bounds)
