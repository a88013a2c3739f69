"""A published record's latencies against a bundle's, or against another record's."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import geometric_mean
from typing import NamedTuple

from solbench_repro.bundle import Bundle
from solbench_repro.bundle.caveats import Caveats
from solbench_repro.record.claims import (
    ClaimedResult,
    Conditions,
    Published,
    WorkloadName,
    pair_up,
    workload_names,
)
from solbench_repro.record.equivalence import Side
from solbench_repro.record.rules import THRESHOLDS
from solbench_repro.record.speedups import Timed
from solbench_repro.record.statistics import whole_ns
from solbench_repro.review.comparing import (
    Contrast,
    Match,
    gate_tail,
    mean_contrast,
    names_of,
)


class ComparedResult(NamedTuple):
    label: str
    statuses: tuple[str, str]
    latencies_ns: tuple[int | None, int | None]
    contrast: Contrast
    match: Match | None = None
    """If both have a latency."""


@dataclass(frozen=True)
class ClaimComparison:
    """In call time, which is all that a record has."""

    base: Bundle | Published
    other: Bundle | Published
    workloads: list[ComparedResult]
    suite: ComparedResult | None
    obstacles: list[str]

    def is_slower_by(self, share: float) -> bool:
        timed = max(sum(bool(it.match) for it in self.workloads), 1)

        def tested(result: ComparedResult) -> Contrast:
            tail = gate_tail(timed, 1, is_mean=result is self.suite)
            return mean_contrast([result.match], tail) if result.match else result.contrast

        return any(it and tested(it).is_slower_by(share) for it in (*self.workloads, self.suite))


def compare_claim(base: Bundle | Published, other: Bundle | Published) -> ClaimComparison:
    sides = one, two = _Results(base), _Results(other)
    is_alike = names_of(base)[0] == names_of(other)[0]
    places = enumerate(pair_up(one.names, two.names) if is_alike else [])
    pairs = [(here, there) for here, there in places if there is not None]
    workloads = [
        _compared(one.names[here].label, one.mean([here]), two.mean([there]))
        for here, there in pairs
    ]
    timed = [pair for pair, it in zip(pairs, workloads, strict=True) if it.contrast.latency_ratio]
    means = [side.mean(part) for side, part in zip(sides, zip(*timed, strict=True), strict=False)]
    if is_alike and not pairs and not (one.names and two.names):
        means = [it for it in (one.whole(two.size), two.whole(one.size)) if it]
    suite = _compared("", *means) if len(means) == 2 else None
    reasons = [
        f"{name} ({ours} against {theirs})"
        for name, (ours, theirs) in one.conditions.obstacles(two.conditions).items()
    ]
    if not (pairs or suite):
        reasons.append("workloads (they have none in common)")
    return ClaimComparison(base, other, workloads, suite, reasons)


class _Mean(NamedTuple):
    status: str
    timed: Timed | None


class _Results:
    """Either kind of side."""

    def __init__(self, side: Bundle | Published):
        self._side = side
        self.size: int | None
        if isinstance(side, Published):
            self.conditions, self.names = side.claim.conditions, side.names
            self.size = side.claim.suite_size if side.claim.suite else len(side.names)
            return
        self.conditions = Conditions.of(side.predicate.setup)
        self.size = side.predicate.workloads
        if documents := side.record.documents:
            self.names = workload_names(documents)
        else:
            self.names = [WorkloadName(frozenset(it)) for it in side.workload_digests]

    def mean(self, places: Sequence[int]) -> _Mean:
        side = self._side
        if isinstance(side, Published):
            return _claimed([side.claim.workloads[place] for place in places])
        evidence = [side.record.evidence[place] for place in places]
        if failed := [it.status for it in evidence if not it.passed]:
            return _Mean(failed[0], None)
        return _Mean("PASSED", Timed.of(evidence, side.predicate.setup.method.protocol))

    def whole(self, size: int | None) -> _Mean | None:
        """Over all of the problem, if it has that and the other side has as many workloads."""
        side = self._side
        if None not in (size, self.size) and size != self.size:
            return None
        if isinstance(side, Published) and side.claim.suite:
            return _claimed([side.claim.suite])
        if isinstance(side, Published) and size is None:
            return None
        if isinstance(side, Bundle):
            caveats = Caveats(side)
            is_changed = caveats.dataset and caveats.dataset.changes
            if is_changed or side.predicate.swept_axes or len(set(caveats.coverage)) > 1:
                return None
        return self.mean(range(len(self.names)))


def _claimed(results: Sequence[ClaimedResult]) -> _Mean:
    status = next((it.status for it in results if not it.passed), "PASSED")
    latencies = [it.latency_ns for it in results if it.latency_ns]
    if len(latencies) < len(results):
        return _Mean(status, None)
    ns = geometric_mean(latencies)
    return _Mean(status, Timed(Side.of([ns]), whole_ns(ns), THRESHOLDS.gpu_resolution_ns))


def _compared(label: str, base: _Mean, other: _Mean) -> ComparedResult:
    passed = base.status == "PASSED", other.status == "PASSED"
    match = Match(base.timed, other.timed) if base.timed and other.timed else None
    if match:
        contrast = mean_contrast([match])
    elif all(passed):
        contrast = Contrast("unclear")
    elif passed[0]:
        contrast = Contrast("now fails")
    else:
        contrast = Contrast("now passes" if passed[1] else "both fail")
    latencies = base.timed.ns if base.timed else None, other.timed.ns if other.timed else None
    return ComparedResult(label, (base.status, other.status), latencies, contrast, match)
