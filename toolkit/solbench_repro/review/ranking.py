"""Solutions of one problem in the order of their latencies. `compare`'s rule says what is a tie."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from solbench_repro.bundle import Bundle
from solbench_repro.choices import Time
from solbench_repro.record.equivalence import choose_time, has_two_times, other_time
from solbench_repro.record.replication import obstacles
from solbench_repro.record.speedups import Timed
from solbench_repro.review.comparing import (
    Contrast,
    Match,
    counts_of,
    is_reordered,
    mean_contrast,
    set_apart,
    times_of,
    unbeaten,
)


@dataclass(frozen=True)
class Place:
    name: str
    rank: int
    """From 1, by the geometric mean of its workloads."""
    to_first: Contrast | None
    to_previous: Contrast | None
    """Each is its latency over the other's. The first has neither."""


@dataclass(frozen=True)
class Winner:
    workload: str
    name: str
    rivals: dict[str, str]
    """Those that are not shown to be slower, fastest first, each with its contrast's reading."""


@dataclass(frozen=True)
class Ranking:
    places: list[Place]
    winners: list[Winner]
    time: Time = Time.CALL
    has_two_times: bool = False
    other_order: list[str] = field(default_factory=list)
    """By the other time, if that shows one to be faster than one above it."""
    apart: list[str] = field(default_factory=list)
    """The self-timed, which take no place beside witnessed ones."""


def rank(bundles: Mapping[str, Bundle], time: Time | None = None) -> list[Ranking]:
    """By their names, those that passed. One ranking for each group that can be compared.

    It goes by device time where they have one. With `Time.CALL`, the self-timed compete too.
    """
    groups: list[dict[str, Bundle]] = []
    for name, bundle in bundles.items():
        if not bundle.passed:
            continue
        alike = (group for group in groups if all(_are_alike(bundle, it) for it in group.values()))
        if (group := next(alike, None)) is None:
            groups.append(group := {})
        group[name] = bundle
    return [_ranking(group, time) for group in groups if len(group) > 1]


def _are_alike(one: Bundle, other: Bundle) -> bool:
    digests = {bundle.predicate.setup.problem_digest for bundle in (one, other)}
    return len(digests) == 1 and not obstacles(one.observed, other.observed)


def _ranking(group: Mapping[str, Bundle], asked: Time | None) -> Ranking:
    some = next(iter(group.values()))
    record, protocol = some.record, some.predicate.setup.method.protocol
    times = {name: times_of(it.record.evidence, protocol) for name, it in group.items()}
    apart = sorted(set_apart(times, asked))
    group = {name: it for name, it in group.items() if name not in apart}
    time = choose_time((counts_of(times[name]) for name in group), asked)
    whole = _Race(group, range(len(record.evidence)), time)
    first, places = whole.order[0], []
    for above, name in enumerate(whole.order):
        to_first = whole.contrast(first, name) if above else None
        to_previous = whole.contrast(whole.order[above - 1], name) if above else None
        places.append(Place(name, above + 1, to_first, to_previous))
    winners = [
        _Race(group, [index], time).winner(label) for index, label in enumerate(record.labels)
    ]
    other_order, other = [], other_time(time)
    if is_reordered((times[name] for name in whole.order), time):
        able = (name for name in whole.order if other in times[name])
        other_order = sorted(able, key=lambda name: times[name][other].ns)
    has_both = any(has_two_times(it.record.evidence) for it in group.values())
    return Ranking(places, winners, time, has_both, other_order, apart)


class _Race:
    def __init__(self, group: Mapping[str, Bundle], workloads: Sequence[int], time: Time):
        protocol = next(iter(group.values())).predicate.setup.method.protocol
        self._timed = {
            name: Timed.of([bundle.record.evidence[index] for index in workloads], protocol, time)
            for name, bundle in group.items()
        }
        self.order = sorted(group, key=lambda name: (self._timed[name].ns, name))

    def contrast(self, base: str, other: str) -> Contrast:
        return mean_contrast([Match(self._timed[base], self._timed[other])])

    def winner(self, workload: str) -> Winner:
        first, *others = self.order
        # With one trial each, none is shown to be slower, and all pairs would be tried.
        has_intervals = any(it.side.trials > 1 for it in self._timed.values())
        best = unbeaten(self.order, self.contrast) if has_intervals else self.order
        rivals: dict[str, str] = {
            name: self.contrast(first, name).reading for name in others if name in best
        }
        return Winner(workload, first, rivals)
