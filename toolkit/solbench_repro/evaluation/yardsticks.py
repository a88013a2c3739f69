"""Measuring what a latency is held against: what the card can do, and the bytes that must move."""

import time
from contextlib import suppress
from statistics import median

from solbench_repro.evaluation.judge_session import GRACE_SECONDS
from solbench_repro.evaluation.shared_measurements import CardState
from solbench_repro.evaluation.solution_run import SolutionRun
from solbench_repro.evaluation.workload_state import WorkloadState
from solbench_repro.gpu.sensors import Monitor
from solbench_repro.record.rules import THRESHOLDS
from solbench_repro.record.setup import Gpu
from solbench_repro.record.work import floor_ns
from solbench_repro.record.yardsticks import Calibration, Ceilings
from solbench_repro.sandbox.wire import to_judge
from solbench_repro.sandbox.wire.plans import Role
from solbench_repro.sandbox.wire.verdicts import Failure

_COUNTING_CALLS = 50
# The sensors do not show all that can move a ceiling.
_STEADY_SECONDS = 300


def calibrate_before(run: SolutionRun) -> Ceilings | None:
    """Once for all that one GPU evaluates, unless it moves."""
    run.shared.ceilings = run.shared.ceilings or _ceilings(run)
    return run.shared.ceilings


def calibrate_after(run: SolutionRun, before: Ceilings) -> Calibration:
    """Left out while the sensors show the card as it was at the last one."""
    shared, now = run.shared, _card_state(run)
    if run.options.overlap and shared.steady and now and _is_alike(shared.steady, now):
        return Calibration(before=before)
    calibration = Calibration(before=before, after=_ceilings(run))
    if calibration.after:
        shared.steady = now
    shared.note_calibration(calibration)
    return calibration


def _card_state(run: SolutionRun) -> CardState | None:
    """None if anything disturbed the solution's trials, or if the sensors cannot tell."""
    trials = [
        trial
        for workload in run.workloads
        for trial in (*workload.counted_trials, *workload.discarded)
    ]
    if not isinstance(monitor := run.shared.monitor, Monitor):
        return None
    edges = {moment for trial in trials for moment in trial.window_s}
    readings = [it for it in monitor.readings if it.time_s in edges]
    clocks = [(it.sm_mhz, it.memory_mhz) for it in readings if it.sm_mhz and it.memory_mhz]
    if not clocks or any(trial.disturbances for trial in trials):
        return None
    sm_mhz, memory_mhz = map(median, zip(*clocks, strict=True))
    return CardState(time.monotonic(), (sm_mhz, memory_mhz))


def _is_alike(then: CardState, now: CardState) -> bool:
    moves = (abs(one - other) for one, other in zip(then.clocks_mhz, now.clocks_mhz, strict=True))
    is_recent = now.seen_at - then.seen_at < _STEADY_SECONDS
    return is_recent and max(moves) <= THRESHOLDS.clock_tolerance_mhz


def count_read_bytes(run: SolutionRun, gpu: Gpu | None) -> None:
    """It takes many calls of the reference, so it is done only where it could refute a time."""
    for workload in run.open(Role.SOLUTION):
        if _might_be_too_fast(run, workload, gpu):
            _count_read_bytes(run, workload)


def _ceilings(run: SolutionRun) -> Ceilings | None:
    if run.survey.capability is None or not run.open(Role.SOLUTION):
        return None
    run.start()
    run.progress("Calibrating the card")
    try:
        return Ceilings(**vars(run.judge.ask(to_judge.Calibrate(), 2 * GRACE_SECONDS)))
    except Failure as failure:
        run.reporter.note(f"The card could not be calibrated ({failure.cause}).")
        return None


def _might_be_too_fast(run: SolutionRun, workload: WorkloadState, gpu: Gpu | None) -> bool:
    """If every byte of its inputs had to be read."""
    traffic = workload.traffic(run.survey.cache_bytes)
    most = traffic.model_copy(update={"read_bytes": workload.dry_run.input_bytes})
    is_affordable = _COUNTING_CALLS * workload.dry_run.call_seconds < run.options.reference_budget
    least_ns, most_ns = (floor_ns(it, gpu, THRESHOLDS) for it in (traffic, most))
    return is_affordable and any(least_ns <= it.ns < most_ns for it in workload.times)


def _count_read_bytes(run: SolutionRun, workload: WorkloadState) -> None:
    workload.read_bytes = run.shared.read_bytes.get(workload.index)
    if workload.read_bytes is not None:
        return
    run.start()
    run.progress("Counting the bytes that must move")
    # Without the count, the floor is only lower.
    with suppress(Failure):
        found = run.ask(Role.REFERENCE, workload, to_judge.CountReadBytes(workload.index))
        workload.read_bytes = run.shared.read_bytes[workload.index] = found.count
        workload.reference_calls += found.reference_calls
