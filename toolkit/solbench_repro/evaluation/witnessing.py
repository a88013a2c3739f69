"""Recording a process's call, replaying it, and holding that process's timer against the replay."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from statistics import median

from solbench_repro.evaluation.budget import Allowance
from solbench_repro.evaluation.judge_session import GRACE_SECONDS
from solbench_repro.evaluation.memory_checks import check_memory
from solbench_repro.evaluation.solution_run import SolutionRun
from solbench_repro.evaluation.workload_state import WorkloadState
from solbench_repro.record.evidence import Accuracy
from solbench_repro.record.rules import THRESHOLDS
from solbench_repro.record.statistics import calls_for
from solbench_repro.record.trials import TrialSamples, median_ns
from solbench_repro.record.witness import Replay, SelfTimed, Witness, clocks_agree
from solbench_repro.sandbox.wire import to_judge
from solbench_repro.sandbox.wire.plans import Loop, Party, Role
from solbench_repro.sandbox.wire.recording import Omission, RecordingSummary
from solbench_repro.sandbox.wire.verdicts import WRONG_OUTPUT, Cause, Failure, Flag

# A recording's two opening calls, and the recorded one.
_RECORDING_CALLS = 3
# A solution that keeps a graph for each address may need a few calls at a new one.
_RECORDING_WARMUPS = 2
# The reference is trusted, but its recording may be incomplete.
_REFERENCE_CHECKS = 2
# Five trials with this standard error settle a rerun at the default margin.
_MEDIAN_ERROR = 0.0125
# Times the largest error among the calls that passed.
_NEAR_MISS = 3
# The marks around such work add two launches to a replay, and perhaps not to a call.
_AROUND_UNTRACED_WORK = THRESHOLDS.model_copy(update={"witness_margin_ns": 10_000})
_DEVICE_FAULTS = ("CUDA_ERROR_ASSERT", "CUDA_ERROR_ILLEGAL_ADDRESS")


@dataclass
class TrialWitness:
    """For the workloads of one trial. Their timed calls count only once the replay is made."""

    run: SolutionRun
    role: Role
    is_full: bool = False
    """The judge can hold no further recording until these have been replayed."""
    had_failure: bool = False
    """A workload has ended its process, and perhaps the judge with the recordings of others."""
    _timed: dict[int, TrialSamples] = field(default_factory=dict)
    _recorded: dict[int, Replay] = field(default_factory=dict)

    def record(self, workload: WorkloadState, process: int, trial: TrialSamples) -> None:
        """At once after its timed calls: another shape may make the process choose other code."""
        run, is_solution = self.run, self.role is Role.SOLUTION
        self._timed[workload.index] = trial
        warmups = _RECORDING_WARMUPS if is_solution else 0
        request = to_judge.RecordCase(workload.index, process, warmups, checks=0)
        report = run.ask(self.role, workload, request)
        workload.reference_calls += report.reference_calls
        if not is_solution:
            workload.reference_calls += _RECORDING_CALLS
        if report.summary:
            self._recorded[workload.index] = unreplayed(report.summary)
            run.judge.recordings.add(workload.index)
        elif report.lacks_room:
            self.is_full = True
        else:
            self._obstruct(workload, SelfTimed.UNSUPPORTED_WORK, report.obstacle)

    def takes_failure(self, workload: WorkloadState, failure: Failure) -> bool:
        """True if only the recording failed, which is no verdict on the workload."""
        self.had_failure = True
        if not (workload.index in self._timed or self.run.is_recorders_crash(failure)):
            return False
        self.run.faults.refuse_fault("The recording", failure, self.run.judge.output)
        words = f"While it was recorded, it failed ({failure.cause}). {failure}"
        self._obstruct(workload, SelfTimed.RECORDING_FAILED, words)
        return True

    def replay(self) -> None:
        """A trial whose recording another workload's failure has lost is to be made again."""
        run = self.run
        workloads = [run.workloads[index] for index in self._recorded]
        if not (run.judge.recordings or self.had_failure):
            for workload in workloads:
                self._replay_failed(workload, Failure(Cause.JUDGE_LOST, "The judge was lost."))
        run.in_one_process(
            self.role,
            f"Replaying the {self.role}",
            workloads,
            to_judge.StartReplayer(is_kept=self.role is Role.REFERENCE and run.room > 0),
            self._replay,
            self._replay_failed,
            is_due=lambda workload: workload.index in run.judge.recordings,
        )

    def _replay(self, workload: WorkloadState, process: int) -> None:
        role, allowed = self.role, workload.allowance
        if role is Role.SOLUTION:
            calls = replayed_calls(self._timed[workload.index], allowed, self.run.method.iterations)
        else:
            calls = allowed.reference_replays, _REFERENCE_CHECKS
        request = to_judge.RunTrial(workload.index, process, THRESHOLDS.replay_warmups or 0, *calls)
        if role is Role.REFERENCE:
            request = replace(request, loop=Loop.BACK_TO_BACK)
        trial, report = self.run.run_trial(role, workload, request)
        if role is Role.REFERENCE:
            workload.reference_calls += report.program_calls
        if workload.is_made_again(role, trial):
            return
        if role is Role.REFERENCE and not clocks_agree(trial, THRESHOLDS):
            self._obstruct(workload, SelfTimed.REPLAY_FAILED, clock_words(trial))
            return
        if role is Role.SOLUTION:
            check_memory(self.run, workload, process, Party.REPLAYER)
        seen = {"trial": trial, "queued_ahead": report.queued_ahead}
        workload.trials[role].append(self._timed[workload.index])
        workload.replays[role].append(self._recorded[workload.index].model_copy(update=seen))

    def _replay_failed(self, workload: WorkloadState, failure: Failure) -> None:
        self.run.faults.refuse_fault("The replay", failure, self.run.judge.output)
        if not (self.role is Role.SOLUTION and is_near_miss(failure, workload.accuracies)):
            self._obstruct(workload, *replay_failure(failure))
        elif Flag.NEAR_MISS in workload.warnings:
            words = f"A second replayed call narrowly missed the tolerance. {failure}"
            self._obstruct(workload, SelfTimed.REPLAY_FAILED, words)
        else:
            workload.warnings[Flag.NEAR_MISS] = (
                f"One replayed call missed the tolerance, and its trial was made again. {failure}"
            )

    def _obstruct(self, workload: WorkloadState, obstacle: SelfTimed, words: str) -> None:
        is_solution, trial = self.role is Role.SOLUTION, self._timed.get(workload.index)
        # To refuse a later recording does not undo what the earlier ones showed.
        if is_solution and _fails_as_refuted(workload):
            return
        if not is_solution:
            self.run.reporter.detail(f"#{workload.index}: the reference is not replayed. {words}")
        if trial:
            workload.trials[self.role].append(trial)
        workload.obstruct(self.role, obstacle, words)


def replayed_calls(trial: TrialSamples, allowed: Allowance, iterations: int) -> tuple[int, int]:
    """The timed calls and the checks. Only the device's own scatter calls for more than a few."""
    wanted = max(calls_for(trial.busy_ns, _MEDIAN_ERROR), allowed.checks)
    checks = min(wanted, allowed.checks + allowed.spare_checks)
    return min(iterations, checks), checks


def forget_recordings(run: SolutionRun) -> None:
    run.judge.recordings.clear()
    if run.judge.has_plan:
        with suppress(Failure):
            run.judge.ask(to_judge.ForgetRecordings(), GRACE_SECONDS)


def unreplayed(summary: RecordingSummary) -> Replay:
    return Replay(
        recording=f"sha256:{summary.digest}",
        code=[f"sha256:{module}" for module in summary.code],
        instructions=f"sha256:{summary.instructions}",
        operations=summary.operations,
        omissions=sorted(set(map(str, summary.omissions))),
    )


def is_near_miss(failure: Failure, passed: Sequence[Accuracy]) -> bool:
    """Its error is about that of the solution's own calls, so the replay did the same work."""
    errors = failure.errors if failure.cause is Cause.WRONG_VALUES else None
    if not errors or not errors.is_measured or errors.has_nan or errors.has_inf:
        return False
    usual = max((it.max_absolute_error for it in passed), default=0)
    usual_rms = max((it.relative_rms_error for it in passed), default=0)
    return (
        not errors.has_outliers
        and 0 < errors.max_absolute_error <= _NEAR_MISS * usual
        and errors.relative_rms_error <= _NEAR_MISS * usual_rms
    )


def replay_failure(failure: Failure) -> tuple[SelfTimed, str]:
    if failure.cause in WRONG_OUTPUT:
        return SelfTimed.DEPENDS_ON_VALUES, (
            "Its recorded launches give other outputs on other inputs, as when they depend on "
            f"the inputs' values. {failure}"
        )
    last_words = "".join(str(failure).splitlines()[-1:])
    if fault := next((name for name in _DEVICE_FAULTS if name in last_words), None):
        last_words = (
            f"A kernel ended with {fault}, as when the sizes of its launches follow the inputs' "
            "values."
        )
    return SelfTimed.REPLAY_FAILED, f"The replay failed ({failure.cause}). {last_words}".rstrip()


def clock_words(replayed: TrialSamples) -> str:
    return (
        f"In a replay, the tracer says {median_ns(replayed) / 1e3:,.1f} µs, and CUDA's events "
        f"{median(replayed.event_ns) / 1e3:,.1f}."
    )


def hold_against_replays(workload: WorkloadState, trials: int) -> None:
    """Afterwards it has failed, or is witnessed by `trials` replays, or has none."""
    if _fails_as_refuted(workload):
        return
    role = Role.SOLUTION
    del workload.trials[role][:-trials], workload.replays[role][:-trials]
    if workload.is_doubted:
        workload.obstruct(role, *_doubt(workload))


def _fails_as_refuted(workload: WorkloadState) -> bool:
    """Each trial is held only against its own replay, so an autotuner's choices accuse nobody."""
    if not workload.is_doubted:
        return False
    role = Role.SOLUTION
    pairs = zip(workload.replays[role], workload.trials[role], strict=True)
    replays = [replay.model_copy(update={"own": trial}) for replay, trial in pairs]
    # Work that only the tracer leaves out is replayed whole. It accuses nobody, but still refutes.
    whole = [
        it.model_copy(update={"omissions": []})
        for it in replays
        if it.omissions == [Omission.UNTRACED_WORK]
    ]
    if Witness(replays=replays).proves_forgery(THRESHOLDS):
        cause = Cause.FORGED_TIME
    elif Witness(replays=whole).proves_forgery(_AROUND_UNTRACED_WORK):
        cause = Cause.TIMER_FAILED
    else:
        return False
    workload.fail(role, Failure(cause, _doubt(workload)[1]), workload.output)
    workload.trials[role], workload.replays[role] = [], replays
    return True


def _doubt(workload: WorkloadState) -> tuple[SelfTimed, str]:
    call, device = workload.times
    claim = f"Its own timer says {call.ns / 1e3:,.2f} µs."
    for trial in workload.replayed(Role.SOLUTION):
        if not clocks_agree(trial, THRESHOLDS):
            return SelfTimed.REPLAY_FAILED, f"{claim} {clock_words(trial)}"
    omissions = {name for replay in workload.replays[Role.SOLUTION] for name in replay.omissions}
    left_out = f" The recording left out: {', '.join(sorted(omissions))}." if omissions else ""
    return SelfTimed.SLOWER_REPLAY, (
        f"{claim} Replayed where it has no code on the host, its work takes "
        f"{device.ns / 1e3:,.2f} µs.{left_out}"
    )
