"""One solution's run at a judge. The steps of an evaluation all work through it.

It keeps the judge ready, and takes workloads through its processes whatever fails.
"""

import itertools
import secrets
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

from solbench_repro.digests import digest_bytes
from solbench_repro.evaluation.budget import allowance
from solbench_repro.evaluation.building import build_library
from solbench_repro.evaluation.dumping import dump_files, save_failed_call
from solbench_repro.evaluation.judge_session import GRACE_SECONDS, JudgeSession
from solbench_repro.evaluation.log_keeping import LogKeeper
from solbench_repro.evaluation.machine import Machine
from solbench_repro.evaluation.machine_faults import MachineCheck
from solbench_repro.evaluation.options import RunOptions
from solbench_repro.evaluation.overlap import REPLAYER, room_to_wait
from solbench_repro.evaluation.plans import attempt_of
from solbench_repro.evaluation.setups import planned_method
from solbench_repro.evaluation.shared_measurements import SharedMeasurements
from solbench_repro.evaluation.workload_state import WorkloadState
from solbench_repro.problem import Problem, Solution
from solbench_repro.record.statistics import CUPTI_TICK_NS
from solbench_repro.record.trials import TrialSamples
from solbench_repro.reporting import Reporter
from solbench_repro.sandbox.wire import to_judge
from solbench_repro.sandbox.wire.messages import Answer, Done, Request
from solbench_repro.sandbox.wire.plans import Attempt, Binding, Party, Plan, Role
from solbench_repro.sandbox.wire.verdicts import WRONG_OUTPUT, Cause, Failure, Flag

# The reference's time is not the solution's, so a short --timeout does not apply to it.
_MIN_REFERENCE_SECONDS = 600
# Far below what the judge reaches as it masks and compares, even on a CPU.
_SLOWEST_BYTES_PER_SECOND = 10**8
_SPARE_CALLS = 80


class Settled(Failure):
    """It ended a process, and its step has already noted what it means for the workload."""

    def __init__(self, failure: Failure):
        super().__init__(failure.cause, str(failure), failure.errors)


@dataclass(eq=False)
class SolutionRun:
    """A copy by `replace` starts afresh, on other inputs."""

    machine: Machine
    judge: JudgeSession
    plan: Plan
    shared: SharedMeasurements
    problem: Problem
    solution: Solution
    options: RunOptions
    cores: Sequence[int]
    """Those that the timed processes may use."""
    reporter: Reporter
    repeats_kill: bool = False
    """A process that is killed ends the run with UnexplainedKill, and fails no workload."""
    is_alone: bool = False
    """No process waits beside those of this run."""
    followers: int = 0
    """How many more solutions this judge is known to get."""
    kernels: Callable[[], bytes] = bytes
    """Its Triton kernels, as they were compiled ahead. It may wait for them."""

    def __post_init__(self) -> None:
        problem, options, cases = self.problem, self.options, len(self.problem.cases)
        self.nonce = secrets.token_hex(16)
        self.method = planned_method(problem, options, self.machine.protocol)
        tick_ns = CUPTI_TICK_NS if self.machine.card else 0
        self.workloads = [WorkloadState(index, tick_ns) for index in range(cases)]
        self.log_keeper = LogKeeper(self.judge.staging.root, cases, self.solution)
        self.faults = MachineCheck(
            self.machine, self.judge, options.rerun_of, repeats_kill=self.repeats_kill
        )
        self.build_tools: dict[str, str] = {}
        self.done = self.total = 0
        self._dump_files = dump_files(problem, self.solution, options)
        # Numbers every process, so that a rerun never repeats inputs.
        self._processes = itertools.count()
        self._library: bytes | None = None
        self._has_begun = self._is_built = False
        self._tried: set[int] = set()
        self.expected: list[to_judge.ProcessKind] = []
        """The processes that it and its followers are likely to need, in their order."""
        self._are_starting = False

    @cached_property
    def room(self) -> int:
        """How many processes may wait."""
        if self.is_alone or self.shared.lacks_room or not self.options.overlap:
            return 0
        card = self.machine.card
        return room_to_wait(self.problem, card.describe().memory_bytes if card else None)

    @cached_property
    def _attempt(self) -> Attempt:
        return attempt_of(self.problem, self.solution, self.options, self.nonce, self.cores)

    @property
    def library_digest(self) -> str | None:
        return digest_bytes(self._library) if self._library else None

    def start(self) -> None:
        if not self._has_begun:
            self.reporter.detail(self.judge.sweep(for_another_solution=True))
        if not self.judge.has_plan:
            self.progress("Starting the evaluator")
        if not (self.judge.has_plan and self._has_begun):
            ahead = self._ahead()
            self.survey = self.judge.start(self.plan, self._attempt, ahead)
            self._has_begun, self._is_built, self._tried = True, False, set()
            self._are_starting = ahead is not None

    def _ahead(self) -> to_judge.StartAhead | None:
        wanted = self.expected[: self.room]
        return to_judge.StartAhead(wanted, self.room) if wanted else None

    def _start_process(self, role: Role, start: Request[Done]) -> None:
        kind, seconds = REPLAYER, 2 * (self._seconds(role) + GRACE_SECONDS)
        if isinstance(start, to_judge.StartCandidate):
            kind = to_judge.ProcessKind(Party.CANDIDATE, start.recorded)
        if kind in self.expected:
            # Those before it were not needed after all.
            del self.expected[: self.expected.index(kind)]
            if ahead := self._ahead():
                self.judge.ask(ahead, seconds)
            del self.expected[0]
        self.judge.ask(start, seconds)

    def step_aside(self) -> None:
        """The judge goes to another solution. This one begins anew there when it next needs it."""
        self._has_begun, self._tried = False, set()

    @property
    def has_begun(self) -> bool:
        return self._has_begun

    def progress(self, activity: str) -> None:
        self.reporter.progress(activity, self.done, self.total or None)

    def open(self, role: Role) -> list[WorkloadState]:
        return [workload for workload in self.workloads if workload.is_open(role)]

    def candidate(self, role: Role, *, recorded: bool = False) -> to_judge.StartCandidate:
        return to_judge.StartCandidate(role, self._seconds(role), recorded)

    def in_one_process(
        self,
        role: Role,
        activity: str,
        workloads: Sequence[WorkloadState],
        start: Request[Done],
        step: Callable[[WorkloadState, int], None],
        fail: Callable[[WorkloadState, Failure], None],
        is_due: Callable[[WorkloadState], bool] = lambda workload: True,
    ) -> None:
        """And in another after each failure. `step` also gets the number of its process."""
        queue, process = deque(workloads), None
        while queue:
            if queue[0].is_open(role) and is_due(queue[0]):
                self._prepare(role)
            if not (queue[0].is_open(role) and is_due(queue[0])):
                queue.popleft()
                continue
            self.progress(activity)
            current = queue[0]
            try:
                if process is None:
                    self._start_process(role, start)
                    process = next(self._processes)
                else:
                    step(queue[0], process)
                    queue.popleft()
            except Failure as failure:
                self.reporter.detail(self.judge.output)
                # A program that does not load fails every workload alike.
                for _ in range(len(queue) if process is None else 1):
                    workload = queue.popleft()
                    if workload.is_open(role) and not isinstance(failure, Settled):
                        fail(workload, failure)
                if current.failure:
                    self.faults.refuse_fault("The solution", failure, self.judge.output)
                    self._stop_at_timeout(current.failure, queue)
                process = None
            else:
                self.reporter.detail(self.judge.output)
            if self._dump_files and current.failure and current.failure.cause in WRONG_OUTPUT:
                save_failed_call(self.judge, self._dump_files[current.index], self.reporter)
        if process is not None and self.judge.has_plan:
            with suppress(Failure):
                self.judge.ask(to_judge.StopProcess(), GRACE_SECONDS)

    def _stop_at_timeout(self, failure: Failure, later: Iterable[WorkloadState]) -> None:
        if self.options.stop_at_timeout and failure.cause is Cause.TIMEOUT:
            untried = Failure(
                Cause.TIMEOUT, "It was left out, since an earlier workload timed out."
            )
            for workload in later:
                if workload.is_open(Role.SOLUTION):
                    workload.fail(Role.SOLUTION, untried, "")

    def is_recorders_crash(self, failure: Failure) -> bool:
        """The recorder's callback also runs while a solution loads and makes untimed calls."""
        words = f"{failure}{self.judge.output}"
        return failure.cause is Cause.CRASHED and "in _on_callback" in words

    def run_trial(
        self, role: Role, workload: WorkloadState, request: to_judge.RunTrial
    ) -> tuple[TrialSamples, to_judge.TrialReport]:
        ticks: list[float] = []
        report = self.ask(role, workload, request, lambda: ticks.append(self.shared.monitor.tick()))
        workload.reference_calls += report.reference_calls
        window = ticks[0], ticks[-1]
        disturbances = self.shared.monitor.disturbances(window)
        if "foreign_process" in disturbances:
            # The judge's clock has counted the other process's turns on the GPU.
            report.flags.pop(Flag.TIME_OUTSIDE_SPAN, None)
        return TrialSamples(
            **vars(report.calls), window_s=window, disturbances=disturbances
        ), report

    def ask(
        self,
        role: Role,
        workload: WorkloadState,
        request: Request[Answer],
        read_sensors: Callable[[], None] = lambda: None,
    ) -> Answer:
        """The judge enforces the timeout. We step in only long after its own work should end."""
        seen, calls = workload.dry_run, self.method.warmups + self.method.iterations + _SPARE_CALLS
        calls += self.plan.cases[workload.index].more_checked_calls
        handling = (seen.input_bytes + seen.output_bytes) / _SLOWEST_BYTES_PER_SECOND
        own_work = calls * (3 * (seen.draw_seconds + seen.call_seconds) + handling)
        return self.judge.ask(request, self._seconds(role) + own_work + GRACE_SECONDS, read_sensors)

    def _seconds(self, role: Role) -> float:
        timeout = self._attempt.timeout
        return timeout if role is Role.SOLUTION else max(timeout, _MIN_REFERENCE_SECONDS)

    def try_reference(self, role: Role) -> None:
        """A judge that dies on a workload is replaced, and the next goes on without it."""
        while any(not (self.judge.has_plan and it.index in self._tried) for it in self.open(role)):
            self.start()
            for workload in self.open(role):
                if self.judge.has_plan and workload.index not in self._tried:
                    self._tried.add(workload.index)
                    self._dry_run(role, workload)

    def _prepare(self, role: Role) -> None:
        self.try_reference(role)
        if role is Role.SOLUTION and not self._is_built and self.open(role):
            self._is_built = True
            if self._attempt.solution.build:
                self._build()
            elif kernels := self.kernels():
                with suppress(Failure):
                    self.judge.ask(to_judge.UseKernels(kernels), GRACE_SECONDS)

    def _dry_run(self, role: Role, workload: WorkloadState) -> None:
        try:
            seen = self._dry_run_report(workload.index)
        except Failure as failure:
            self.faults.refuse_fault("The problem", failure, self.judge.output)
            if failure.cause in (Cause.TIMEOUT, Cause.JUDGE_LOST):
                words = f"The reference did not finish. {failure}"
                failure = Failure(Cause.REFERENCE_FAILED, words)
            workload.fail(role, failure, "")
            return
        budget = self.options.reference_budget
        workload.note_dry_run(seen, allowance(self.method, seen.call_seconds, budget))

    def _dry_run_report(self, case: int) -> to_judge.DryRunReport:
        judge = self.judge
        if case in judge.dry_runs:
            return replace(judge.dry_runs[case], reference_calls=0)
        self.progress("Trying the reference")
        seconds, budget = self._seconds(Role.REFERENCE), self.options.reference_budget
        seen = judge.ask(to_judge.DryRun(case), seconds)
        is_slow = allowance(self.method, seen.call_seconds, budget) != allowance(
            self.method, 0, budget
        )
        # Processes that start may have slowed it, which must not cost the solution any checks.
        if is_slow and self._are_starting:
            self._are_starting = False
            again = judge.ask(to_judge.TimeReference(case), seconds).seconds
            seen = replace(seen, call_seconds=again, reference_calls=seen.reference_calls + 1)
        judge.dry_runs[case] = seen
        return seen

    def _build(self) -> None:
        self.progress("Compiling")
        program, seconds = self._attempt.solution, self._attempt.compile_timeout
        try:
            self._library = self._library or build_library(
                self.judge, program, self.survey, seconds, use_cache=self.options.build_cache
            )
            self.judge.ask(to_judge.UseLibrary(self._library), GRACE_SECONDS)
        except Failure as failure:
            is_plain = program.build and program.build.binding in (Binding.C, Binding.TVM_FFI)
            output = self.judge.output
            self.faults.refuse_fault("The solution", failure, output, with_torch=not is_plain)
            for workload in self.open(Role.SOLUTION):
                workload.fail(Role.SOLUTION, failure, output)
