"""Deciding which call each piece of device activity belongs to.

The candidate marks each phase of a call with a memset of its own size. Activity is put in
launch order, by correlation id, and cut at the marks, so no host clock is involved.
Calls that are made back to back have only CALL between them, since each mark widens their gaps.
Where the backward pass is timed apart, BACKWARD and a second flush follow the forward pass.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from enum import Enum
from itertools import pairwise
from typing import NamedTuple

from ..wire.verdicts import Cause, Failure

COPY = "[memcpy]"
PEER_COPY = "[peer memcpy]"
"""To or from another context's memory, such as the judge's."""
FILL = "[memset]"
BOUNDARY = "[boundary]"
"""A mark before or after work that CUPTI does not report, so that the span takes that in."""
BOUNDARY_BYTES = 944
MARK_VALUE = 0xA5
_MAX_NAMES = 200
_SLACK_NS = 2_000
_MISPLACED_NS = 10_000
"""A record that is given to a neighbouring call is off by at least a flush of the cache."""


class Phase(Enum):
    """The value is the size of the phase's mark, in bytes."""

    PRIME = 960
    JOIN = 976
    UNSEAL = 992
    CALL = 1008
    BACKWARD = 928
    CAPTURE = 1024


def _steps(*, is_loop: bool, splits_passes: bool) -> set[tuple[Phase, Phase]]:
    """Each mark with one that may follow it."""
    call = [Phase.CALL, Phase.BACKWARD] if splits_passes else [Phase.CALL]
    calls = [*call, *call] if is_loop else [Phase.UNSEAL, *call]
    return {*pairwise([Phase.PRIME, Phase.JOIN, *calls, Phase.CAPTURE, Phase.PRIME])}


_AFTER_CALL = ([Phase.CALL], [Phase.BACKWARD])


class Activity(NamedTuple):
    launch: int
    start: int
    end: int
    name: str
    mark: Phase | None = None


class _Call(NamedTuple):
    marks: dict[Phase, int]
    """When the device reached each mark."""
    work: dict[Phase, list[Activity]]


class HarnessWork(NamedTuple):
    """What an empty call launches. It is learned before any solution code is loaded."""

    unsealing: frozenset[str]
    before_call: list[str]
    is_loop: bool = False
    restoring: int = 1
    """How many of `before_call` concern the arguments. The rest flush the cache."""

    @classmethod
    def of_empty_call(cls, activities: Iterable[Activity]) -> "HarnessWork":
        ((_, call),) = _split(activities, 1, _steps(is_loop=False, splits_passes=False))
        return cls(frozenset(_names(call[Phase.UNSEAL])), _names(call[Phase.CALL]))

    def in_loop(self, restoring: Sequence[str]) -> "HarnessWork":
        """Back to back, restoring the arguments takes the place of the copy that saves them."""
        return HarnessWork(frozenset(), [*restoring, *self.flush], True, len(restoring))

    @property
    def flush(self) -> list[str]:
        return self.before_call[self.restoring :]


class Attribution(NamedTuple):
    spans_ns: list[int]
    """For each call, from its earliest start to its latest end on any stream; 0 if it had none."""
    busy_ns: list[int]
    """The part of each span in which the device was at work."""
    kernels: list[str]
    kernels_vary: bool = False
    unjoined: bool = False
    """Work went on after the calling stream had caught up. The spans include it."""
    pins_cache: bool = False
    forward_ns: Sequence[int] = ()
    """The span of each forward pass, where the other spans are of the backward pass."""


def attribute(
    activities: Iterable[Activity],
    harness: HarnessWork,
    calls: int,
    outputs: int,
    *,
    splits_passes: bool = False,
) -> Attribution:
    spans, busy, forward = [], [], []
    unjoined = False
    names_by_call = []
    split = _split(activities, calls, _steps(is_loop=harness.is_loop, splits_passes=splits_passes))
    for index, (marks, call) in enumerate(split):
        unjoined |= any(item.end > marks[Phase.JOIN] + _SLACK_NS for item in call[Phase.PRIME])
        captures = [name for name in _names(call[Phase.CAPTURE]) if name != PEER_COPY]
        strays = [
            *(name for name in _names(call[Phase.UNSEAL]) if name not in harness.unsealing),
            *(name for name in captures if name != COPY),
            *captures[outputs:],
        ]
        if strays:
            raise Failure(
                Cause.WORK_OUTSIDE_CALL, f"{strays[0]:.200} was launched outside any call."
            )
        work, opened = _own_work(call[Phase.CALL], harness.before_call), marks[Phase.CALL]
        if splits_passes:
            _refuse_misplaced(work, opened, marks[Phase.BACKWARD])
            forward.append(_span_ns(work))
            work, opened = _own_work(call[Phase.BACKWARD], harness.flush), marks[Phase.BACKWARD]
        # Back to back, a call is closed by the next one's mark.
        is_captured = Phase.CAPTURE in marks
        closed = marks[Phase.CAPTURE] if is_captured else split[index + 1].marks[Phase.CALL]
        _refuse_misplaced(work, opened, closed)
        spans.append(_span_ns(work))
        work = [item for item in work if item.name != BOUNDARY]
        busy.append(_busy_ns(work))
        names_by_call.append(tuple(dict.fromkeys(_names(work))))
    kernels = list(dict.fromkeys(name for names in names_by_call for name in names))
    # The first half may still be tuning or capturing a graph.
    settled = {frozenset(names) for names in names_by_call[calls // 2 :]}
    names = kernels[:_MAX_NAMES]
    return Attribution(spans, busy, names, len(settled) > 1, unjoined, forward_ns=forward)


def _own_work(launched: list[Activity], lead: list[str]) -> list[Activity]:
    """What follows the harness's own launches."""
    if _names(launched[: len(lead)]) != lead:
        raise Failure(Cause.WORK_OUTSIDE_CALL, "Other work took the place of the cache flush.")
    work = launched[len(lead) :]
    if any(not 0 < item.start <= item.end for item in work):
        raise Failure(Cause.TIMER_FAILED, "CUPTI gave a record without its timestamps.")
    return work


def _refuse_misplaced(work: list[Activity], opened: int, closed: int) -> None:
    """Some releases of CUPTI give a graph's kernels the correlation ids of other launches."""
    for item in work:
        if not opened - _MISPLACED_NS <= item.start <= closed + _MISPLACED_NS:
            raise Failure(
                Cause.TIMER_FAILED,
                f"CUPTI gave {item.name:.200} to a call during which it did not start.",
            )


def _span_ns(work: list[Activity]) -> int:
    """It begins as an opening boundary ends, and ends as a closing one begins."""
    times: list[int] = []
    for item in work:
        if item.name == BOUNDARY:
            times.append(item.start if times else item.end)
        else:
            times += item.start, item.end
    return max(times) - min(times) if times else 0


def _busy_ns(work: list[Activity]) -> int:
    total = reached = 0
    for item in sorted(work, key=lambda item: item.start):
        total += max(item.end - max(item.start, reached), 0)
        reached = max(reached, item.end)
    return total


def _split(
    activities: Iterable[Activity], count: int, allowed: set[tuple[Phase, Phase]]
) -> list[_Call]:
    calls: list[_Call] = []
    phases: list[Phase] = []
    for activity in sorted(activities, key=lambda item: (item.launch, item.start)):
        is_repeat = activity.mark is Phase.CALL and phases[-1:] in _AFTER_CALL
        if activity.mark is Phase.PRIME or is_repeat:
            calls.append(_Call({}, defaultdict(list)))
        if calls and activity.mark:
            phases.append(activity.mark)
            calls[-1].marks[activity.mark] = activity.start
        elif calls:
            calls[-1].work[phases[-1]].append(activity)
    steps = pairwise([Phase.CAPTURE, *phases, Phase.PRIME])
    if len(calls) != count or not allowed.issuperset(steps):
        raise Failure(
            Cause.TIMER_FAILED,
            f"CUPTI reported {len(phases)} of the timer's marks, which do not make {count} calls. "
            "Is a profiler attached, or does the solution use one?",
        )
    return calls


def _names(activities: Sequence[Activity]) -> list[str]:
    return [activity.name for activity in activities]
