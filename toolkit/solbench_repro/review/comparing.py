"""The latencies of one bundle against another's."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations
from statistics import fmean, geometric_mean
from typing import Literal, NamedTuple, TypeVar

from solbench_repro.bundle import Bundle
from solbench_repro.choices import AnyProtocol, Time
from solbench_repro.record.claims import Published
from solbench_repro.record.equivalence import (
    Ratio,
    Side,
    TrialCounts,
    choose_time,
    has_two_times,
    other_time,
)
from solbench_repro.record.evidence import WorkloadEvidence
from solbench_repro.record.replication import obstacles
from solbench_repro.record.speedups import Timed
from solbench_repro.record.statistics import whole_ns
from solbench_repro.record.timing import PAUSE_WORDS, is_paused, pause_bias, recorded_launches
from solbench_repro.record.wording import count, quotient
from solbench_repro.review.differences import Difference, differences

Reading = Literal[
    "faster", "slower", "tie", "unclear", "unsure", "now fails", "now passes", "both fail"
]
Gate = Literal["passes", "fails", "slower", "lost witness", "self-timed base"]
_TIE_MARGIN = 0.05
_TAIL = 0.025

T = TypeVar("T")


Times = dict[Time, Timed]
"""Each that all of its workloads have."""


def times_of(
    evidence: Sequence[WorkloadEvidence], protocol: AnyProtocol, *, reference: bool = False
) -> Times:
    if not all(item.passed for item in evidence):
        return {}
    counts = TrialCounts.of(evidence, reference=reference)._asdict()
    return {it: Timed.of(evidence, protocol, it, reference=reference) for it in Time if counts[it]}


def counts_of(times: Times) -> TrialCounts:
    return TrialCounts(**{time.value: timed.side.trials for time, timed in times.items()})


def set_apart(rivals: Mapping[str, Times], asked: Time | None) -> list[str]:
    """The self-timed, if any rival is witnessed. Asking for call time lets all compete."""
    if asked == Time.CALL or not any(Time.DEVICE in times for times in rivals.values()):
        return []
    return [name for name, times in rivals.items() if times and Time.DEVICE not in times]


def is_reordered(rivals: Iterable[Times], time: Time) -> bool:
    """Whether the other time shows one to be faster that `time` does not put ahead."""
    both = sorted((it for it in rivals if len(it) == len(Time)), key=lambda it: it[time].ns)
    other = other_time(time)
    return any(
        ahead[other].ns > behind[other].ns
        and mean_contrast([Match(behind[other], ahead[other])]).is_slower_by(0)
        for ahead, behind in combinations(both, 2)
    )


class Match(NamedTuple):
    """The same workloads of one problem."""

    base: Timed
    other: Timed


@dataclass(frozen=True)
class Contrast:
    reading: Reading
    """Unsure has no interval, for want of trials. An unclear one shows no difference and no tie."""
    latencies_ns: tuple[int, int] | None = None
    latency_ratio: float | None = None
    """The other's latency over the base's."""
    latency_ratio95: tuple[float, float] | None = None

    def is_slower_by(self, share: float) -> bool:
        if self.reading in ("slower", "unsure") and self.latency_ratio:
            return self.latency_ratio > 1 + share
        return self.reading == "now fails"


@dataclass(frozen=True)
class Pair:
    label: str
    base: WorkloadEvidence
    other: WorkloadEvidence
    contrast: Contrast
    """Of the call times."""
    device: Contrast | None = None
    """Of the device times, if both have one."""


@dataclass(frozen=True)
class Comparison:
    base: Bundle
    other: Bundle
    workloads: list[Pair]
    """Those that both have."""
    suite: Contrast | None
    """The geometric mean of the workloads that passed in both."""
    obstacles: list[str]
    """Why the ratios say nothing about the two kernels."""
    differences: list[Difference]
    remarks: list[str] = field(default_factory=list)
    """What bends the ratios, short of an obstacle."""
    device_suite: Contrast | None = None
    time: Time = Time.CALL
    """The one that leads."""
    asked: Time | None = None

    @property
    def has_two_times(self) -> bool:
        return has_two_times(it for pair in self.workloads for it in (pair.base, pair.other))

    def is_slower_by(self, share: float) -> bool:
        """In any workload or in the suite. A tie never is, and a new failure always is.

        So is the loss of a witness, unless call time was asked for.
        """
        return self.gate(share) in ("fails", "slower", "lost witness")

    def gate(self, share: float) -> Gate:
        pairs = self.workloads
        if any(pair.contrast.reading == "now fails" for pair in pairs):
            return "fails"
        timed = [pair for pair in pairs if pair.contrast.latency_ratio]
        sound = timed
        if self.asked != Time.CALL:
            if any(it.base.device and not it.other.device for it in timed):
                return "lost witness"
            sound = [it for it in timed if it.base.device or not it.other.device]
        if any(it.is_slower_by(share) for it in self._tests(sound)):
            return "slower"
        if sound != timed and any(it.is_slower_by(share) for it in self._tests(timed)):
            return "self-timed base"
        return "passes"

    def _tests(self, pairs: Sequence[Pair]) -> Iterator[Contrast]:
        protocol = self.base.predicate.setup.method.protocol
        for part in (*([pair] for pair in pairs), pairs) if pairs else ():
            times = {choose_time(_counts(part), self.asked)}
            if self.asked is None and self.has_two_times:
                times.add(Time.CALL)
            tail = gate_tail(len(pairs), len(times), is_mean=len(part) > 1)
            yield from (_contrast(part, protocol, time, tail) for time in times)


def gate_tail(workloads: int, times: int, *, is_mean: bool) -> float:
    """One test's part of the risk of a false alarm, which all of a gate's tests share.

    The mean takes half, since it shows a slowdown of the whole kernel best.
    """
    if workloads == 1:
        return _TAIL / times
    return _TAIL / times / 2 / (1 if is_mean else workloads)


def compare(base: Bundle, other: Bundle, time: Time | None = None) -> Comparison:
    """Of both times. With `time`, that one leads, and `is_slower_by` tests no other."""
    protocol = base.predicate.setup.method.protocol

    def of_device(pairs: Sequence[Pair]) -> Contrast | None:
        has_both = choose_time(_counts(pairs), Time.DEVICE) is Time.DEVICE
        return _contrast(pairs, protocol, Time.DEVICE) if has_both else None

    labels = base.record.labels
    pairs, shared = [], _shared_workloads(base, other)
    for here, there in shared:
        before, after = base.record.evidence[here], other.record.evidence[there]
        pair = Pair(labels[here], before, after, Contrast("now fails"))
        if not before.passed:
            pair = replace(pair, contrast=Contrast("now passes" if after.passed else "both fail"))
        elif after.passed:
            call = _contrast([pair], protocol, Time.CALL)
            pair = replace(pair, contrast=call, device=of_device([pair]))
        pairs.append(pair)
    timed = [pair for pair in pairs if pair.contrast.latency_ratio]
    suite = _contrast(timed, protocol, Time.CALL) if timed else None
    reasons = [
        f"{name} ({one} against {two})"
        for name, (one, two) in obstacles(base.observed, other.observed).items()
    ]
    if not pairs:
        reasons.append("workloads (they have none in common)")
    sides = {"base": (base, other, shared), "other": (other, base, [it[::-1] for it in shared])}
    remarks = [
        f"The {name} is of format 1, and was timed with {PAUSE_WORDS}."
        if side[0].format_version == 1
        else f"The {name} was timed with {PAUSE_WORDS}."
        for name, side in sides.items()
        if _carries_pauses(*side)
    ]
    if lopsided := sum(bool(it.base.device) != bool(it.other.device) for it in timed):
        remarks.append(
            f"Only call time is compared in {count(lopsided, 'workload')}, where one side is "
            "self-timed and so has no device time."
        )
    device_suite = of_device(timed)
    if suite and device_suite and {suite.reading, device_suite.reading} == {"faster", "slower"}:
        remarks.append(
            f"The two times disagree: the other is {device_suite.reading} in device time, and "
            f"{suite.reading} in call time."
        )
    lead = choose_time(_counts(timed), time)
    found = differences(base, other)
    return Comparison(base, other, pairs, suite, reasons, found, remarks, device_suite, lead, time)


def mean_contrast(matches: Sequence[Match], tail: float = _TAIL) -> Contrast:
    """Of the geometric means over problems, each of which had trials of its own."""
    bases, others = zip(*matches, strict=True)
    base, other = (_mean_side([it.side for it in runs]) for runs in (bases, others))
    ratio = Ratio(base, other, max(it.floor_ns for it in bases))
    base_ns, other_ns = (whole_ns(geometric_mean(it.ns for it in runs)) for runs in (bases, others))
    shown, bounds = quotient(base_ns, other_ns, ratio.interval(tail))
    is_too_small = abs(ratio.value - 1) <= ratio.floor
    reading: Reading
    if bounds is None:
        reading = "tie" if is_too_small else "unsure"
    elif is_too_small or bounds[0] <= 1 <= bounds[1]:
        limit = 1 + max(_TIE_MARGIN, ratio.floor)
        reading = "tie" if 1 / limit <= bounds[0] and bounds[1] <= limit else "unclear"
    else:
        reading = "slower" if shown > 1 else "faster"
    return Contrast(reading, (base_ns, other_ns), shown, bounds)


def speedup_change(before: Sequence[Match], after: Sequence[Match]) -> Ratio:
    """Of the mean speed-up over the same problems, in two runs. "Slower" is a smaller one."""

    def inverse(matches: Sequence[Match], peers: Sequence[Match]) -> Side:
        sides = []
        for match, peer in zip(matches, peers, strict=True):
            for sign, ours, theirs in zip((-1, 1), match, peer, strict=True):
                side, other = ours.side, theirs.side
                if side.variance is None and other.variance:
                    # One trial is taken to be as noisy as those of the other run.
                    side = replace(other, mean=side.mean, variance=other.variance * other.trials)
                sides.append(replace(side, mean=sign * side.mean))
        # Each problem gave two sides, so their mean is half of the logarithm.
        half = _mean_side(sides)
        return Side(2 * half.mean, half.variance and 4 * half.variance, half.trials)

    base = inverse(before, after)
    floor = fmean(max(it.floor_ns / it.ns for it in match) for match in before)
    return Ratio(base, inverse(after, before), floor * math.exp(base.mean))


def unbeaten(rivals: Sequence[T], contrast_of: Callable[[T, T], Contrast | None]) -> list[T]:
    """The best, with their ties: those that are not shown to be slower than any other."""
    return [
        one
        for one in rivals
        if not any(
            (found := contrast_of(base, one)) and found.reading == "slower"
            for base in rivals
            if base is not one
        )
    ]


def _mean_side(sides: Sequence[Side]) -> Side:
    """As the one side that has their mean's error, and Satterthwaite's degrees of freedom."""
    if len(sides) == 1:
        return sides[0]
    mean = fmean(side.mean for side in sides)
    shares = [side.variance / side.trials for side in sides if side.variance]
    if len(shares) < len(sides):
        return Side(mean, None, 1)
    parts = (share**2 / side.freedom for share, side in zip(shares, sides, strict=True))
    trials = 1 + round(sum(shares) ** 2 / sum(parts))
    return Side(mean, trials * sum(shares) / len(sides) ** 2, trials)


def _carries_pauses(one: Bundle, other: Bundle, shared: list[tuple[int, int]]) -> bool:
    setups = one.predicate.setup, other.predicate.setup
    for here, there in shared:
        ours, theirs = one.record.evidence[here], other.record.evidence[there]
        launches = None
        if setups[0].implementation == setups[1].implementation:
            launches = recorded_launches(theirs)
        if one.format_version == 1:
            launches = launches or len(one.record.logs[here].kernels) or None
        elif is_paused(theirs, setups[1]):
            continue
        if pause_bias(ours, setups[0], launches) > 1:
            return True
    return False


def names_of(side: Bundle | Published) -> tuple[str, str]:
    """The problem and the solution."""
    named = side.predicate if isinstance(side, Bundle) else side.claim
    return named.problem, named.solution


class Bases:
    """The bundles or claims to compare with. Each bundle is read again when it is needed."""

    def __init__(self, results: Iterable[Bundle | Published]):
        self._all = [
            (*names_of(it), it.digest, it.rereader() if isinstance(it, Bundle) else it)
            for it in results
        ]
        self.problems = {problem for problem, *_ in self._all}

    def find(self, other: Bundle | Published) -> Bundle | Published | None:
        """Among several, a rerun's original, or else one for the same problem and solution."""
        problem, solution = names_of(other)
        fitting = [it for it in self._all if it[0] == problem or len(self._all) == 1]
        replicated = other.predicate.replicates if isinstance(other, Bundle) else None
        originals = [it for it in fitting if it[2] == replicated]
        same_name = [it for it in fitting if it[1] == solution]
        kept = (it for *_, it in originals or same_name or fitting)
        return next((it if isinstance(it, Published) else it() for it in kept), None)


def _shared_workloads(base: Bundle, other: Bundle) -> list[tuple[int, int]]:
    """By their manifests' digests, so that a subset or another order still pairs up."""
    pairs, unpaired = [], dict(enumerate(other.workload_digests))
    for here, digests in enumerate(base.workload_digests):
        there = next((index for index, theirs in unpaired.items() if digests & theirs), None)
        if there is not None:
            del unpaired[there]
            pairs.append((here, there))
    return pairs


def _counts(pairs: Sequence[Pair]) -> list[TrialCounts]:
    return [TrialCounts.of([it.base for it in pairs]), TrialCounts.of([it.other for it in pairs])]


def _contrast(
    pairs: Sequence[Pair], protocol: AnyProtocol, time: Time, tail: float = _TAIL
) -> Contrast:
    base = Timed.of([pair.base for pair in pairs], protocol, time)
    other = Timed.of([pair.other for pair in pairs], protocol, time)
    return mean_contrast([Match(base, other)], tail)
