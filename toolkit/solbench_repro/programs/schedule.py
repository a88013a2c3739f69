"""A standalone program's trials: one build, then one run of each case for each trial."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from solbench_repro.choices import ProtocolName
from solbench_repro.errors import InputError
from solbench_repro.evaluation.judge_session import GRACE_SECONDS
from solbench_repro.evaluation.log_keeping import LogKeeper
from solbench_repro.evaluation.options import RunOptions
from solbench_repro.evaluation.requirements import UnfitMachineError
from solbench_repro.evaluation.solution_run import SolutionRun
from solbench_repro.evaluation.timing import Steps, repeat_trials
from solbench_repro.evaluation.workload_state import WorkloadState
from solbench_repro.kernelindex.scalars import now
from solbench_repro.problem import Problem
from solbench_repro.problem.config import PROGRAM_CONFIG
from solbench_repro.programs import nvbench_options
from solbench_repro.programs.benchmark_reports import MachineFailure
from solbench_repro.programs.rules import Values, filled
from solbench_repro.programs.runs import ending_failure, kept_output, read_run
from solbench_repro.programs.sources import source_bytes
from solbench_repro.record.evidence import ProgramRun, WorkloadLog
from solbench_repro.record.trials import TrialSamples
from solbench_repro.sandbox.wire import standalone as asked
from solbench_repro.sandbox.wire.messages import Answer, Request
from solbench_repro.sandbox.wire.plans import Role
from solbench_repro.sandbox.wire.verdicts import Cause, Failure

# For all runs, and for those of one case. They keep a bundle within what `verify` reads.
_TOTAL_CHARACTERS, _CASE_CHARACTERS = 3_000_000, 400_000
_OUTPUT_CHARACTERS = 16_000
# For the judge's own work around a command, such as reading a long trace.
_PATIENCE_SECONDS = 8 * GRACE_SECONDS
# A build that met a limit has no error in its sources, and a campaign repeats it under another.
_CAUSE_OF_WORDS = {
    "No space left on device": Cause.DISK_FULL,
    "Killed signal terminated program": Cause.OUT_OF_MEMORY,
}


def refuse_options(problem: Problem, options: RunOptions) -> None:
    """Those that no program can follow."""
    given = {
        f"--protocol {options.protocol}": options.protocol not in (None, ProtocolName.CPU),
        "--strict": options.strict,
        "--dump": options.dump,
        "--baselines": problem.baselines,
        "--iterations": problem.config.model_copy(update={"lock_clocks": False}) != PROGRAM_CONFIG,
    }
    if option := next((option for option, is_given in given.items() if is_given), None):
        raise InputError(
            f"{problem.definition.name} is a program that checks and times itself, so {option} "
            "cannot apply. Drop it."
        )


@dataclass
class ProgramState(WorkloadState):
    """What has been seen of one case so far."""

    is_self_checked = True

    runs: list[ProgramRun] = field(default_factory=list)
    """One for each trial."""
    build_output: str = ""

    def take_run(self, trial: TrialSamples, run: ProgramRun, tick_ns: int) -> bool:
        """As `take`. A program's step is that of its finest figure."""
        self.observed_at = now()
        if is_counted := self.take(Role.SOLUTION, trial):
            self.tick_ns = min(self.tick_ns, tick_ns) if self.runs else tick_ns
            self.runs.append(run)
        return is_counted

    def accuracy(self) -> None:
        """A program checks itself."""

    def log(self, keeper: LogKeeper, *, is_self_timed: bool) -> WorkloadLog:
        own = {"runs": self.runs, "build": keeper.clean(self.build_output)}
        return super().log(keeper, is_self_timed=is_self_timed).model_copy(update=own)


class ProgramSchedule:
    def __init__(self, run: SolutionRun):
        """Before anything is noted of the run's workloads, which it replaces by its own."""
        rules, build = run.problem.definition.standalone, run.solution.spec.standalone
        assert rules and build
        self._solution_run, self._rules, self._build = run, rules, build
        self._workloads = [ProgramState(it.index, it.tick_ns) for it in run.workloads]
        run.workloads = [*self._workloads]
        method = run.method
        trials = method.precision.max_trials if method.precision else method.trials
        self._room = min(_TOTAL_CHARACTERS // len(run.workloads), _CASE_CHARACTERS) // trials
        self._is_built = False
        self._sets_throttle_threshold = bool(rules.time.nvbench)
        if run.machine.card and not build.gpu:
            run.reporter.note(
                f"{run.solution.name} is not known to use a GPU, but its result will name the "
                f"{run.machine.model}. Pass --device cpu, or set gpu = true."
            )

    def time(self) -> Steps[int]:
        """Returns the number of trials made."""
        run = self._solution_run
        run.total = run.method.trials * len(self._workloads)
        return (yield from repeat_trials(run, self._trial))

    def check(self) -> None:
        """For `try`, which also shows what a run that passed printed."""
        self._solution_run.total = len(self._workloads)
        self._trial("1 of 1")
        for workload in self._workloads:
            if workload.failure is None:
                workload.output = "".join(run.output for run in workload.runs)

    def _trial(self, number: str) -> None:
        for workload in self._workloads:
            is_counted = False
            while not is_counted and self._prepare(workload):
                self._solution_run.progress(f"Running: trial {number}")
                workload.output = ""
                try:
                    is_counted = self._run_case(workload)
                except MachineFailure as failure:
                    raise UnfitMachineError(str(failure)) from None
                except Failure as failure:
                    self._refuse_machine_fault(failure, workload.output)
                    workload.fail(Role.SOLUTION, failure, workload.output)
            self._solution_run.done += 1

    def _prepare(self, workload: ProgramState) -> bool:
        """False if it has failed, now or earlier."""
        if workload.failure is None and not (self._is_built and self._solution_run.has_begun):
            self._solution_run.start()
            self._solution_run.progress("Building")
            first = self._workloads[0]
            first.build_output = ""
            try:
                self._build_copy(first)
            except Failure as failure:
                self._refuse_machine_fault(failure, first.build_output)
                for one in self._solution_run.open(Role.SOLUTION):
                    one.fail(Role.SOLUTION, failure, first.build_output)
                first.build_output = ""
        return workload.failure is None

    def _refuse_machine_fault(self, failure: Failure, output: str) -> None:
        faults = self._solution_run.faults
        checks = faults.checks_made
        faults.refuse_fault("The program", failure, output, with_torch=False)
        if faults.checks_made > checks:
            # The judge has cleared its folders.
            self._is_built = False

    def _build_copy(self, first: ProgramState) -> None:
        """The first workload's log keeps what the build printed."""
        build, seconds = self._build, self._solution_run.options.compile_timeout
        request = asked.BuildProgram(
            source_bytes(self._solution_run.solution),
            build.executable,
            build.commands,
            build.environment,
            seconds,
            self._solution_run.survey.capability,
            traced=bool(self._rules.time.trace),
        )
        built = self._ask(request, seconds)
        self._solution_run.build_tools = built.tools
        for command, step in zip(build.commands, built.steps, strict=False):
            self._solution_run.reporter.detail(step.output)
            first.build_output = step.output if step.exit_code else first.build_output + step.output
            subject = f"Its build, `{' '.join(command)}`,"
            _require_end(step, command, subject, seconds, "--compile-timeout")
            if step.exit_code:
                raise ending_failure(subject, step.exit_code, _build_cause(step.output))
        self._is_built = True

    def _run_case(self, workload: ProgramState) -> bool:
        """False if it is to be made again, as when it was disturbed."""
        rules, monitor = self._rules, self._solution_run.shared.monitor
        values = self._solution_run.problem.cases[workload.index].workload.values
        request, ticks = self._request(values), list[float]()
        ran = self._ask(request, request.seconds, ticks)
        self._solution_run.reporter.detail(ran.ended.output)
        workload.output = ran.ended.output
        if len(workload.output) > 2 * _OUTPUT_CHARACTERS:
            ends = workload.output[:_OUTPUT_CHARACTERS], workload.output[-_OUTPUT_CHARACTERS:]
            workload.output = "\n[...]\n".join(ends)
        exit_code = _require_end(ran.ended, request.command, "It", request.seconds, "--timeout")
        if self._sets_throttle_threshold and nvbench_options.refuses_option(
            exit_code, ran.ended.output
        ):
            self._sets_throttle_threshold = False
            return False
        run = ProgramRun(exit_code=exit_code, output=ran.ended.output, report=ran.report)
        if rules.check and exit_code == 0:
            run = self._checked(run, _filled(rules.check, values), request)
        time = read_run(run, rules, values, wall_ns := ran.ended.wall_ns)
        kept = self._kept(run, time.report, values)
        trial = TrialSamples(
            samples_ns=[time.ns],
            call_wall_ns=[wall_ns],
            judge_wall_ns=[wall_ns],
            checked=[0] if rules.is_checked else [],
            window_s=(window := (ticks[0], ticks[-1])),
            disturbances=monitor.disturbances(window),
        )
        workload.output = ""
        return workload.take_run(trial, kept, time.tick_ns)

    def _request(self, values: Values) -> asked.RunProgram:
        rules, time = self._rules, self._rules.time
        names = (it and filled(it, values) for it in (time.range, time.outside, time.kernels))
        environment = {name: filled(value, values) for name, value in rules.environment.items()}
        command = _filled(rules.command, values)
        return asked.RunProgram(
            nvbench_options.keeping_samples(command) if self._sets_throttle_threshold else command,
            environment,
            self._solution_run.options.timeout,
            time.report_file and filled(time.report_file, values),
            asked.TracePlan(*names) if time.trace else None,
        )

    def _checked(self, run: ProgramRun, command: list[str], of: asked.RunProgram) -> ProgramRun:
        ended = self._ask(asked.CheckProgram(command, of.environment, of.seconds), of.seconds)
        exit_code = _require_end(ended, command, "Its check", of.seconds, "--timeout")
        output = ended.output[-min(self._room // 4, _OUTPUT_CHARACTERS) :]
        return run.model_copy(update={"check_exit_code": exit_code, "check_output": output})

    def _kept(self, run: ProgramRun, report: str | None, values: Values) -> ProgramRun:
        clean = self._solution_run.log_keeper.anonymous
        room = min(self._room // 4, _OUTPUT_CHARACTERS)
        texts = {
            "output": kept_output(run.output, self._rules, room, clean, values),
            "check_output": clean(run.check_output),
            "report": report,
        }
        if (size := sum(len(text or "") for text in texts.values())) > self._room:
            raise Failure(
                Cause.OUTPUT_FLOOD,
                f"Its verdict and its time rest on {size:,} characters, and a bundle of this many "
                f"runs holds {self._room:,} for each. Use fewer cases, trials or repetitions.",
            )
        return run.model_copy(update=texts)

    def _ask(
        self, request: Request[Answer], seconds: float, ticks: list[float] | None = None
    ) -> Answer:
        def read_sensors() -> None:
            if ticks is not None:
                ticks.append(self._solution_run.shared.monitor.tick())

        try:
            return self._solution_run.judge.ask(request, seconds + _PATIENCE_SECONDS, read_sensors)
        except Failure:
            # The judge has cleared its folders, or is lost.
            self._is_built = False
            raise


def _build_cause(output: str) -> Cause:
    found = (cause for words, cause in _CAUSE_OF_WORDS.items() if words in output)
    return next(found, Cause.COMPILE_ERROR)


def _filled(command: Sequence[str], values: Mapping[str, int | str]) -> list[str]:
    return [filled(word, values) for word in command]


def _require_end(
    ended: asked.Ended, command: Sequence[str], subject: str, seconds: float, option: str
) -> int:
    """The exit code of a command that ran to its end."""
    if ended.lacks:
        hint = " -v shows what it printed." if ended.output else ""
        raise UnfitMachineError(
            f"The program needs {ended.lacks}, which is not here. Install it, or use an --image "
            f"with it.{hint}"
        )
    if ended.flooded:
        words = f"{subject} printed more than {asked.MAX_PRINTED_BYTES >> 20} MiB, and was stopped."
        raise Failure(Cause.OUTPUT_FLOOD, words)
    if ended.overdue:
        words = f"{subject} did not finish within {seconds:g} s. {option} allows more."
        raise Failure(Cause.TIMEOUT, words)
    if ended.exit_code is None:
        raise Failure(Cause.EXCEPTION, f"{command[0]} cannot be started: {ended.refusal}.")
    return ended.exit_code
