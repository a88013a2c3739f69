"""Deciding which call each piece of device activity belongs to.

The candidate marks each phase of a call with a memset of its own size. Activity is put in
launch order, by correlation id, and cut at the marks, so no host clock is involved.
"""

from collections.abc import Iterable, Sequence
from enum import Enum
from typing import NamedTuple

from .failures import Failure

COPY = "[memcpy]"
FILL = "[memset]"
_MAX_NAMES = 200


class Phase(Enum):
    """The value is the size of the phase's mark, in bytes."""

    PRIME = 976
    UNSEAL = 992
    CALL = 1008
    CAPTURE = 1024


class Activity(NamedTuple):
    launch: int
    start: int
    end: int
    name: str
    mark: Phase | None = None


class HarnessWork(NamedTuple):
    """What an empty call launches. It is learned before any solution code is loaded."""

    unsealing: frozenset[str]
    before_call: list[str]

    @classmethod
    def of_empty_call(cls, activities: Iterable[Activity]) -> "HarnessWork":
        (call,) = _split(activities, 1)
        return cls(frozenset(_names(call[Phase.UNSEAL])), _names(call[Phase.CALL]))


class Attribution(NamedTuple):
    spans_ns: list[int]
    """For each call, from its earliest start to its latest end on any stream; 0 if it had none."""
    kernels: list[str]
    kernels_vary: bool


def attribute(
    activities: Iterable[Activity], harness: HarnessWork, calls: int, outputs: int
) -> Attribution:
    spans = []
    names_by_call = []
    lead = len(harness.before_call)
    for call in _split(activities, calls):
        captures = _names(call[Phase.CAPTURE])
        strays = [
            *(name for name in _names(call[Phase.UNSEAL]) if name not in harness.unsealing),
            *(name for name in captures if name != COPY),
            *captures[outputs:],
        ]
        if strays:
            raise Failure("work_outside_call", f"{strays[0]:.200} was launched outside any call.")
        if _names(call[Phase.CALL][:lead]) != harness.before_call:
            raise Failure("work_outside_call", "Other work took the place of the cache flush.")
        work = call[Phase.CALL][lead:]
        if any(not 0 < item.start <= item.end for item in work):
            raise Failure("timer_failed", "CUPTI gave a record without its timestamps.")
        spans.append(max(i.end for i in work) - min(i.start for i in work) if work else 0)
        names_by_call.append(tuple(dict.fromkeys(_names(work))))
    kernels = list(dict.fromkeys(name for names in names_by_call for name in names))
    # The first half may still be tuning or capturing a graph.
    settled = {frozenset(names) for names in names_by_call[calls // 2 :]}
    return Attribution(spans, kernels[:_MAX_NAMES], len(settled) > 1)


def _split(activities: Iterable[Activity], calls: int) -> list[dict[Phase, list[Activity]]]:
    segments: list[tuple[Phase, list[Activity]]] = []
    for activity in sorted(activities, key=lambda item: (item.launch, item.start)):
        if activity.mark is not None:
            segments.append((activity.mark, []))
        elif segments:
            segments[-1][1].append(activity)
    if [phase for phase, _ in segments] != list(Phase) * calls:
        raise Failure(
            "timer_failed",
            f"CUPTI reported {len(segments)} of the timer's {len(Phase) * calls} marks. "
            "Is a profiler attached, or does the solution use one?",
        )
    return [dict(segments[i : i + len(Phase)]) for i in range(0, len(segments), len(Phase))]


def _names(activities: Sequence[Activity]) -> list[str]:
    return [activity.name for activity in activities]
