"""The ratio of two latencies: which time it is of, and what its trials' medians show."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from statistics import fmean, geometric_mean, variance
from typing import Literal, NamedTuple, Self

from solbench_repro.choices import Time
from solbench_repro.record.evidence import WorkloadEvidence
from solbench_repro.record.rules import Thresholds
from solbench_repro.record.statistics import CUPTI_TICK_NS, t_quantile

_LARGEST_LOG = 100.0
_FEWEST_TO_TRIM = 6

Equivalence = Literal["within", "slower", "faster", "undecided"]


class TrialCounts(NamedTuple):
    """How many trials one side of a comparison has of each time."""

    call: int = 0
    device: int = 0

    @classmethod
    def of(cls, evidence: Sequence[WorkloadEvidence], *, reference: bool = False) -> Self:
        """The fewest that any of the workloads has."""
        trials = WorkloadEvidence.reference_trials_of if reference else WorkloadEvidence.trials_of
        times = Time.CALL, Time.DEVICE
        return cls(*(min((len(trials(it, time)) for it in evidence), default=0) for time in times))


def choose_time(sides: Iterable[TrialCounts], asked: Time | None = None) -> Time:
    """The time by which these are compared: device time, if each of them has one.

    Unless it is asked for, it also yields where it would cost the interval, as format 2's lone
    replays would.
    """
    sides = list(sides)
    if asked == Time.CALL or not (sides and all(side.device for side in sides)):
        return Time.CALL
    calls, replays = (max(counts) for counts in zip(*sides, strict=True))
    return Time.CALL if asked is None and replays == 1 < calls else Time.DEVICE


def leading_time(sides: Iterable[TrialCounts], asked: Time | None = None) -> Time:
    """The time that comes first in a list of results, of which some may lack a device time."""
    return choose_time((side for side in sides if side.device), asked)


def leading_time_of(evidence: Iterable[WorkloadEvidence], asked: Time | None = None) -> Time:
    return leading_time((TrialCounts.of([item]) for item in evidence), asked)


def other_time(time: Time) -> Time:
    return Time.CALL if time == Time.DEVICE else Time.DEVICE


def has_two_times(evidence: Iterable[WorkloadEvidence]) -> bool:
    """Under replay-v1, the device time is the only one."""
    return any(it.device and it.trials_of(Time.DEVICE) != it.trials for it in evidence)


@dataclass(frozen=True)
class Side:
    mean: float
    variance: float | None
    trials: int
    added: int = 0
    """Trials that give no freedom: those made for the spread of earlier ones, or left out."""

    @classmethod
    def of(cls, medians_ns: Sequence[float], added: int = 0) -> Self:
        logs = [math.log(value) for value in medians_ns]
        # A workload may have fewer replays than trials.
        added = min(added, max(len(logs) - 2, 0))
        # Stein's rule, as in a latency's interval: the first trials' spread and freedom are kept.
        first = logs[: len(logs) - added]
        samples = (logs, first) if added else (logs,)
        spread = max(*map(variance, samples), _rounding(medians_ns)) if first[1:] else None
        return cls(fmean(logs), spread, len(logs), added)

    @classmethod
    def of_typical(cls, medians_ns: Sequence[float], added: int, factor: float | None) -> Self:
        """Yuen's trimmed mean, if the fifth at each end raises the variance by over `factor`.

        A latency is a median, so an autotuner's rare bad choice does not move it either.
        """
        whole, count = cls.of(medians_ns, added), len(medians_ns)
        if factor is None or count < _FEWEST_TO_TRIM:
            return whole
        logs, cut = sorted(map(math.log, medians_ns)), count // 5
        kept = logs[cut:-cut]
        winsorized = variance([*kept[:1] * cut, *kept, *kept[-1:] * cut])
        spread = winsorized * count * (count - 1) / (len(kept) * (len(kept) - 1))
        if factor * spread >= variance(logs):
            return whole
        spread = max(spread, _rounding(medians_ns))
        return cls(fmean(kept), spread, count, max(whole.added, 2 * cut))

    @property
    def freedom(self) -> int:
        return self.trials - self.added - 1


def _rounding(medians_ns: Sequence[float]) -> float:
    """Trials that all land on one tick of the timer are not free of noise."""
    return (CUPTI_TICK_NS / geometric_mean(medians_ns)) ** 2 / 12


@dataclass(frozen=True)
class Ratio:
    """The other latency over the base's: above 1 is slower."""

    base: Side
    other: Side
    floor_ns: float

    @classmethod
    def of(cls, base: Sequence[float], other: Sequence[float], floor_ns: float) -> Self:
        return cls(Side.of(base), Side.of(other), floor_ns)

    @property
    def value(self) -> float:
        return math.exp(self.other.mean - self.base.mean)

    @property
    def floor(self) -> float:
        """The smallest share of the base's latency that the timer can tell apart."""
        return self.floor_ns / math.exp(self.base.mean)

    def interval(self, tail: float = 0.025) -> tuple[float, float] | None:
        """Welch's, missing on each side with the chance `tail`. None if both have one trial."""
        sides = [side for side in (self.base, self.other) if side.variance is not None]
        if not sides:
            return None
        # A side with one trial is taken to be as noisy as the other.
        shares = [
            (side.variance or sides[0].variance or 0) / side.trials
            for side in (self.base, self.other)
        ]
        freedom: float = sides[0].freedom
        if len(sides) == 2:
            parts = (share**2 / side.freedom for share, side in zip(shares, sides, strict=True))
            freedom = sum(shares) ** 2 / sum(parts)
        half_width = min(t_quantile(freedom, 1 - tail) * math.sqrt(sum(shares)), _LARGEST_LOG)
        return self.value / math.exp(half_width), self.value * math.exp(half_width)

    def equivalence(self, margin: float, tests: int, thresholds: Thresholds) -> Equivalence:
        """Two one-sided tests. `tests` is how many ratios could each call the whole different."""
        near, far = (
            self.interval(thresholds.rerun_risk),
            self.interval(thresholds.rerun_risk / 2 / tests),
        )
        if near is None or far is None:
            return "undecided"
        bound = 1 + max(margin, self.floor)
        if 1 / bound <= near[0] and near[1] <= bound:
            return "within"
        if far[0] > bound:
            return "slower"
        return "faster" if far[1] < 1 / bound else "undecided"

    def more_trials(self, margin: float, tests: int, thresholds: Thresholds) -> int | None:
        """How many would decide it, if ratio and noise stay as seen. The base's are fixed."""
        noise = self.other.variance or self.base.variance
        for trials in range(self.other.trials + 1, thresholds.useful_trials + 1) if noise else ():
            longer = replace(self, other=Side(self.other.mean, noise, trials))
            if longer.equivalence(margin, tests, thresholds) != "undecided":
                return trials - self.other.trials
        return None
