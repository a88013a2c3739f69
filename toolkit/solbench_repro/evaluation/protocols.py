"""One object for each way of timing a solution. `timing` asks it wherever they differ."""

from dataclasses import replace
from statistics import median

from solbench_repro.choices import ProtocolName
from solbench_repro.evaluation import witnessing
from solbench_repro.evaluation.memory_checks import check_memory
from solbench_repro.evaluation.solution_run import SolutionRun
from solbench_repro.evaluation.workload_state import WorkloadState
from solbench_repro.record.trials import TrialSamples, median_ns
from solbench_repro.sandbox.wire.messages import Done, Request
from solbench_repro.sandbox.wire.plans import Loop, Party, Role
from solbench_repro.sandbox.wire.to_judge import RecordCase, RunTrial, StartReplayer, TrialReport
from solbench_repro.sandbox.wire.verdicts import Cause, Failure

# With less idle time than this between its launches, a pause before a call cannot matter.
_BUSY_SHARE = 0.95
_NOT_THE_REPLAYS = (Cause.REFERENCE_FAILED, Cause.INPUTS_FAILED, Cause.JUDGE_LOST)


class TimingProtocol:
    """As it stands, a candidate makes guarded calls, and with a witness then records one."""

    reference_loop = Loop.BACK_TO_BACK

    def prepare(self, run: SolutionRun, role: Role, workloads: list[WorkloadState]) -> None:
        """Before the role's first trial."""

    def start_request(self, run: SolutionRun, role: Role, *, recorded: bool) -> Request[Done]:
        """For the process that makes a trial's calls."""
        return run.candidate(role, recorded=recorded)

    def trial_request(
        self, run: SolutionRun, role: Role, workload: WorkloadState, process: int
    ) -> RunTrial:
        method, allowed = run.method, workload.allowance
        if role is Role.SOLUTION:
            calls = method.warmups, method.iterations, allowed.checks
            return RunTrial(workload.index, process, *calls, self.solution_loop(run, workload))
        checks = self.reference_checks(workload)
        calls = allowed.reference_warmups, allowed.reference_iterations, checks
        return RunTrial(workload.index, process, *calls, self.reference_loop)

    def solution_loop(self, run: SolutionRun, workload: WorkloadState) -> Loop:
        return Loop.GUARDED

    def after_solution_trial(
        self, run: SolutionRun, workload: WorkloadState, request: RunTrial, trial: TrialSamples
    ) -> None:
        """While its process still runs."""

    def reference_checks(self, workload: WorkloadState) -> int:
        """The reference is trusted."""
        return 0

    def reference_calls(self, report: TrialReport) -> int:
        """How often the timed process of a reference's trial ran the reference's code."""
        return report.program_calls

    def failure_of_trial(self, failure: Failure) -> Failure:
        return failure


class GatedProtocol(TimingProtocol):
    """gated-v1. The plan has the candidate's timer hold the device while a call is queued."""


class CpuProtocol(TimingProtocol):
    """cpu-v1. Every solution is called with pauses, which leave the caches cold."""

    reference_loop = Loop.GUARDED


class SolProtocol(TimingProtocol):
    """sol-v1.1. Calls that a replay is to guard run back to back."""

    def solution_loop(self, run: SolutionRun, workload: WorkloadState) -> Loop:
        has_guard = run.method.witness and workload.may_be_recorded(Role.SOLUTION)
        return Loop.BACK_TO_BACK if has_guard else Loop.GUARDED

    def after_solution_trial(
        self, run: SolutionRun, workload: WorkloadState, request: RunTrial, trial: TrialSamples
    ) -> None:
        """The judge's turn before each guarded call leaves the host cold, which widens its gaps."""
        has_gaps = median(trial.busy_ns) < _BUSY_SHARE * median_ns(trial)
        if has_gaps and not trial.is_back_to_back and workload.back_to_back_ns is None:
            loop = replace(request, checks=0, loop=Loop.BACK_TO_BACK)
            workload.back_to_back_ns = median_ns(run.run_trial(Role.SOLUTION, workload, loop)[0])


class ReplayProtocol(TimingProtocol):
    """replay-v1. A call is recorded once, and each trial is a replayer's."""

    reference_loop = Loop.GUARDED

    def prepare(self, run: SolutionRun, role: Role, workloads: list[WorkloadState]) -> None:
        def fail(workload: WorkloadState, failure: Failure) -> None:
            workload.fail(role, failure, run.judge.output)

        def record(workload: WorkloadState, process: int) -> None:
            allowed, is_solution = workload.allowance, role is Role.SOLUTION
            warmups = run.method.warmups if is_solution else allowed.reference_warmups
            checks = allowed.checks if is_solution else 0
            report = run.ask(role, workload, RecordCase(workload.index, process, warmups, checks))
            workload.reference_calls += report.reference_calls
            if is_solution:
                workload.warnings |= report.flags
                workload.output = workload.output or run.judge.output
            if report.summary is None:
                fail(workload, Failure(Cause.NOT_REPLAYABLE, report.obstacle))
            elif is_solution:
                workload.replays[role].append(witnessing.unreplayed(report.summary))
                check_memory(run, workload, process, Party.CANDIDATE)

        witnessing.forget_recordings(run)
        start = run.candidate(role, recorded=True)
        run.in_one_process(role, f"Recording the {role}", workloads, start, record, fail)

    def start_request(self, run: SolutionRun, role: Role, *, recorded: bool) -> Request[Done]:
        return StartReplayer()

    def reference_checks(self, workload: WorkloadState) -> int:
        """The reference is trusted, but its recording may be incomplete."""
        return workload.allowance.checks

    def reference_calls(self, report: TrialReport) -> int:
        return 0

    def failure_of_trial(self, failure: Failure) -> Failure:
        if failure.cause in _NOT_THE_REPLAYS:
            return failure
        return Failure(Cause.NOT_REPLAYABLE, witnessing.replay_failure(failure)[1])


PROTOCOLS: dict[str, TimingProtocol] = {
    ProtocolName.SOL: SolProtocol(),
    ProtocolName.GATED: GatedProtocol(),
    ProtocolName.REPLAY: ReplayProtocol(),
    ProtocolName.CPU: CpuProtocol(),
}
