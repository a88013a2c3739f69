"""The trials of the solution and of the reference. What differs by protocol is in `protocols`."""

from collections.abc import Callable, Generator
from itertools import count
from typing import TypeVar

from solbench_repro.evaluation import witnessing
from solbench_repro.evaluation.memory_checks import check_memory
from solbench_repro.evaluation.overlap import processes_of_solution
from solbench_repro.evaluation.protocols import PROTOCOLS
from solbench_repro.evaluation.setups import most_trials
from solbench_repro.evaluation.solution_run import Settled, SolutionRun
from solbench_repro.evaluation.workload_state import WorkloadState
from solbench_repro.record.rules import THRESHOLDS
from solbench_repro.record.statistics import Trials, trials_for
from solbench_repro.record.trials import reference_trials
from solbench_repro.record.witness import clocks_agree
from solbench_repro.sandbox.wire.plans import Party, Role
from solbench_repro.sandbox.wire.to_judge import CheckCase
from solbench_repro.sandbox.wire.verdicts import Cause, Failure

# A device time's interval is wide beyond both. They are two fifths of a rerun's default margin
# and of its floor, since no rerun can make up for the original's own spread.
_WIDE_SHARE, _WIDE_NS = 0.02, 40
_MOST_DEFAULT_TRIALS = 10
# A rerun that ends inconclusive was made in vain.
_MOST_RERUN_TRIALS = 20

T = TypeVar("T")
Steps = Generator[None, None, T]
"""It yields after each trial, when the judge may serve another solution."""


def time_solution(run: SolutionRun) -> Steps[int]:
    """Returns the most trials that a workload had."""
    role, numbers = Role.SOLUTION, count(1)
    run.total = run.method.trials * len(run.workloads)
    PROTOCOLS[run.method.protocol].prepare(run, role, run.workloads)
    first = yield from repeat_trials(
        run, lambda words: _fill(run, role, run.workloads, next(numbers), words)
    )
    wide, most = _wide_workloads(run, first)
    if wide:
        run.total += (most - first) * len(wide)
        run.expected[:0] = processes_of_solution(run.method, most - first)
    for added in range(1, most - first + 1):
        for workload in wide:
            workload.added_trials = added
        _fill(run, role, wide, first, f"{first + added} of {most}, for a wide interval")
        yield
    # One trial alone can neither accuse nor clear.
    doubted = [workload for workload in run.open(role) if workload.is_doubted]
    _fill(run, role, doubted, THRESHOLDS.forged_recordings, f"{most + 1}, for a slower replay")
    for workload in run.open(role):
        witnessing.hold_against_replays(workload, first + workload.added_trials)
    _fill(run, role, run.workloads, first, "with guarded calls")
    return most


def default_trials(device_times: list[Trials], most: int = _MOST_DEFAULT_TRIALS) -> list[int]:
    """For each workload in all, where its first replays had these samples.

    It is decided once. To stop at the first narrow interval would favour those that miss. Five
    trials are often narrow by luck, so a workload gets as many as the widest unless one would do.
    """
    needs = [trials_for(it, _WIDE_SHARE, _WIDE_NS) for it in device_times]
    widest = min(max(needs, default=0), most)
    pairs = zip(device_times, needs, strict=True)
    return [max(len(made), widest if need > 1 else 0) for made, need in pairs]


def _wide_workloads(run: SolutionRun, made: int) -> tuple[list[WorkloadState], int]:
    """Those that get more trials, and how many in all."""
    if run.options.trials is not None or run.method.precision:
        return [], made
    role, is_replayed = Role.SOLUTION, run.method.timer.replays
    believed = [workload for workload in run.open(role) if not workload.is_doubted]
    replays = [(it, it.trials[role] if is_replayed else it.replayed(role)) for it in believed]
    times = {it.index: [trial.samples_ns for trial in own] for it, own in replays if own}
    most = _MOST_RERUN_TRIALS if run.options.rerun_of else _MOST_DEFAULT_TRIALS
    wanted = default_trials([*times.values()], min(most, most_trials(run.problem)))
    wide = [run.workloads[at] for at, trials in zip(times, wanted, strict=True) if trials > made]
    return wide, max([made, *wanted])


def repeat_trials(run: SolutionRun, make_trial: Callable[[str], None]) -> Steps[int]:
    """As many as are planned, and more until the precision is reached. Returns their number.

    `make_trial` gets the trial's number, in words for the progress line.
    """
    precision, trials = run.method.precision, run.method.trials
    for trial in range(trials):
        make_trial(f"{trial + 1} of {trials}")
        yield
    while precision and trials < precision.max_trials:
        if not any(one.needs_trials(precision.percent) for one in run.open(Role.SOLUTION)):
            break
        trials += 1
        run.total += len(run.workloads)
        make_trial(f"{trials}, for ±{precision.percent:g}%")
        yield
    return trials


def time_reference(run: SolutionRun, solution_trials: int) -> None:
    role, trials = Role.REFERENCE, reference_trials(solution_trials, THRESHOLDS)
    for workload in run.open(role):
        run.shared.lend_reference(workload, trials)
    if not (lacking := _with_fewer_than(trials, role, run.workloads)):
        return
    run.total += sum(trials - len(workload.trials[role]) for workload in lacking)
    run.reporter.detail(run.judge.sweep(for_another_solution=False))
    PROTOCOLS[run.method.protocol].prepare(run, role, lacking)
    for trial in range(1, trials + 1):
        _fill(run, role, _with_fewer_than(trial, role, lacking), trial, f"{trial} of {trials}")
    for workload in lacking:
        run.shared.keep_reference(workload)


def _with_fewer_than(trials: int, role: Role, among: list[WorkloadState]) -> list[WorkloadState]:
    """Beside those that were added."""
    return [it for it in among if it.is_open(role) and it.first_trials(role) < trials]


def _fill(
    run: SolutionRun, role: Role, workloads: list[WorkloadState], trials: int, number: str
) -> None:
    """Until each has that many. One that is disturbed, or lacks its replay, does not count."""
    goal = min(run.done + len(workloads), run.total)
    while pending := _with_fewer_than(trials, role, workloads):
        # Those that failed beside a recorder get a process without one.
        others = [workload for workload in pending if workload.bears_recorder(role)]
        _trial(run, role, number, others or pending, goal)
    run.done = goal


def _trial(
    run: SolutionRun, role: Role, number: str, pending: list[WorkloadState], goal: int
) -> None:
    """One process times each of these workloads and records a call, and another replays those."""
    protocol, witness = PROTOCOLS[run.method.protocol], witnessing.TrialWitness(run, role)

    def step(workload: WorkloadState, process: int) -> None:
        if workload.index in untimed:
            checked = run.ask(role, workload, CheckCase(workload.index, process))
            workload.reference_calls += checked.reference_calls
            return
        request = protocol.trial_request(run, role, workload, process)
        trial, report = run.run_trial(role, workload, request)
        workload.note(role, report, run.judge.output)
        if role is Role.SOLUTION:
            protocol.after_solution_trial(run, workload, request, trial)
        else:
            workload.reference_calls += protocol.reference_calls(report)
        if workload.is_made_again(role, trial):
            return
        run.done = min(run.done + 1, goal)
        if not clocks_agree(trial, THRESHOLDS):
            fail(workload, Failure(Cause.TIMER_FAILED, witnessing.clock_words(trial)))
        elif has_recorder and workload.may_be_recorded(role):
            witness.record(workload, process, trial)
        else:
            workload.trials[role].append(trial)
            if run.method.has_two_times:
                workload.replays[role] = []
        if role is Role.SOLUTION:
            party = Party.REPLAYER if run.method.timer.replays else Party.CANDIDATE
            try:
                check_memory(run, workload, process, party)
            except Settled:
                witness.had_failure = True
                raise

    def fail(workload: WorkloadState, failure: Failure) -> None:
        if not (has_recorder and witness.takes_failure(workload, failure)):
            workload.fail(role, protocol.failure_of_trial(failure), run.judge.output)

    # Even if it records nothing: it tells the timer of code that launches from the device.
    has_recorder = run.method.has_two_times and all(it.bears_recorder(role) for it in pending)
    if has_recorder:
        witnessing.forget_recordings(run)
    start = protocol.start_request(run, role, recorded=has_recorder)
    activity = f"Timing: {role} trial {number}"
    untimed = _called_before(run, role, pending)
    called = sorted([*untimed.values(), *pending], key=lambda workload: workload.index)
    run.in_one_process(role, activity, called, start, step, fail, lambda _: not witness.is_full)
    witness.replay()


def _called_before(
    run: SolutionRun, role: Role, pending: list[WorkloadState]
) -> dict[int, WorkloadState]:
    """The others that a whole trial would have called first, by their indices.

    torch.compile and autotuners choose a shape's code by the shapes that came before it.
    """
    if role is Role.REFERENCE or run.method.timer.replays:
        return {}
    timed = {workload.index for workload in pending}
    earlier = (it for it in run.workloads[: max(timed)] if it.index not in timed)
    return {it.index: it for it in earlier if it.bears_recorder(role)}
