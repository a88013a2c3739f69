"""Whether a solution is correct, with no timing and no record."""

from dataclasses import dataclass, field

from solbench_repro.evaluation.measuring import check_fit
from solbench_repro.evaluation.memory_checks import check_memory
from solbench_repro.evaluation.requirements import require_machine
from solbench_repro.evaluation.solution_run import SolutionRun
from solbench_repro.evaluation.strict_checks import check_strictly
from solbench_repro.evaluation.task_tests import check_tests
from solbench_repro.evaluation.workload_state import WorkloadState
from solbench_repro.problem import Status
from solbench_repro.programs.schedule import ProgramSchedule
from solbench_repro.record.evidence import Accuracy, Check, WorkloadLog
from solbench_repro.sandbox.wire.plans import Party, Role
from solbench_repro.sandbox.wire.to_judge import CheckCase
from solbench_repro.sandbox.wire.verdicts import Cause, Failure


@dataclass(frozen=True)
class TriedWorkload:
    number: int
    label: str
    cause: Cause | None
    accuracy: Accuracy | None
    log: WorkloadLog
    checks: dict[str, Check] = field(default_factory=dict)
    """Those of --strict."""

    @property
    def passed(self) -> bool:
        return self.cause is None

    @property
    def status(self) -> Status:
        return Status(self.cause.status) if self.cause else Status.PASSED


def check(run: SolutionRun) -> list[TriedWorkload]:
    problem, card = run.problem, run.machine.card
    run.start()
    require_machine(problem, run.solution, run.survey, card.describe() if card else None)
    if problem.definition.standalone:
        check_fit(problem, run.options, None)
        ProgramSchedule(run).check()
    else:
        check_tests(run)
        _check_each(run)
        check_strictly(run)
    return [
        TriedWorkload(
            number,
            label,
            workload.failure.cause if workload.failure else None,
            workload.accuracy(),
            workload.log(run.log_keeper, is_self_timed=False),
            {str(name): result for name, result in workload.checks.items()},
        )
        for number, label, workload in zip(
            problem.numbers, problem.labels, run.workloads, strict=True
        )
    ]


def _check_each(run: SolutionRun) -> None:
    role, judge = Role.SOLUTION, run.judge

    def step(workload: WorkloadState, process: int) -> None:
        report = run.ask(role, workload, CheckCase(workload.index, process))
        workload.accuracies.append(Accuracy(**vars(report.errors)))
        workload.warnings |= report.flags
        workload.output = judge.output
        run.done += 1
        check_memory(run, workload, process, Party.CANDIDATE)

    def fail(workload: WorkloadState, failure: Failure) -> None:
        workload.fail(role, failure, judge.output)
        run.done += 1

    run.total = len(run.workloads)
    run.in_one_process(role, "Checking", run.workloads, run.candidate(role), step, fail)
