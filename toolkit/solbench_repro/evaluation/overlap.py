"""Which of a run's processes are started ahead of their turns, and how many may wait."""

from collections.abc import Sequence

from solbench_repro.evaluation.requirements import least_bytes
from solbench_repro.problem import Problem
from solbench_repro.record.setup import Method
from solbench_repro.sandbox.wire.plans import Party
from solbench_repro.sandbox.wire.to_judge import WAITING_GPU_BYTES, ProcessKind

MOST_WAITING = 16
# Beside the copies that checking takes, there are the candidate's own and all temporaries.
_HEADROOM = 4
CANDIDATE, RECORDED = ProcessKind(Party.CANDIDATE), ProcessKind(Party.CANDIDATE, recorded=True)
REPLAYER = ProcessKind(Party.REPLAYER)


def room_to_wait(problem: Problem, memory_bytes: int | None) -> int:
    """They get at most a quarter of the GPU's memory, and none that a workload may need."""
    if problem.definition.standalone:
        return 0
    if memory_bytes is None:
        return MOST_WAITING
    largest = max(least_bytes(problem, case) for case in (*problem.cases, *problem.tests))
    spare = min(memory_bytes // 4, memory_bytes - _HEADROOM * largest)
    return min(max(spare, 0) // WAITING_GPU_BYTES, MOST_WAITING)


def processes_of_solution(method: Method, trials: int) -> Sequence[ProcessKind]:
    if method.timer.replays:
        return [RECORDED, *[REPLAYER] * trials]
    return [RECORDED, REPLAYER] * trials if method.has_two_times else [CANDIDATE] * trials


def processes_of_reference(method: Method, trials: int) -> Sequence[ProcessKind]:
    """One replayer takes the recordings of all its trials."""
    if not trials:
        return []
    if method.has_two_times:
        return [RECORDED, REPLAYER, *[RECORDED] * (trials - 1)]
    return processes_of_solution(method, trials)
