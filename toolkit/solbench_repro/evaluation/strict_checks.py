"""The checks of --strict, in a process of their own: other sizes change a solution's code."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from solbench_repro.errors import InputError
from solbench_repro.evaluation.plans import stage_plan
from solbench_repro.evaluation.solution_run import Settled, SolutionRun
from solbench_repro.evaluation.workload_state import WorkloadState
from solbench_repro.problem.definition import MEASURED_AXIS
from solbench_repro.problem.loading import resolve_cases
from solbench_repro.record.checks import strict_result
from solbench_repro.sandbox.wire.plans import CasePlan, CorrectnessRules, Role
from solbench_repro.sandbox.wire.strict import (
    SCALES,
    Facts,
    PlanStrictCheck,
    RunStrictCheck,
    StrictCheck,
    Varied,
)
from solbench_repro.sandbox.wire.verdicts import Cause, Failure

_SIZES = StrictCheck.NEIGHBOURING_SIZES
_NOT_THE_SOLUTIONS = (
    Cause.REFERENCE_FAILED,
    Cause.INPUTS_FAILED,
    Cause.JUDGE_LOST,
    Cause.OUT_OF_MEMORY,
)
_REFUSALS = (Cause.EXCEPTION, Cause.COMPILE_ERROR, Cause.EXITED)
_DEVICE_FAULT = re.compile(
    r"illegal.(memory|address|instruction)|misaligned.address|launch.fail", re.I
)


@dataclass(frozen=True)
class _Task:
    check: StrictCheck
    neighbour: CasePlan | None = None
    facts: Facts = field(default_factory=dict)
    words: str = ""


def check_strictly(run: SolutionRun) -> None:
    """Under the first correctness rules, each trial makes its own variations."""
    if not run.plan.strict or run.plan.correctness is CorrectnessRules.V1:
        return
    role, workloads = Role.SOLUTION, run.open(Role.SOLUTION)
    tasks = [(it, _Task(check)) for it in workloads for check in StrictCheck if check is not _SIZES]
    tasks += [(it, task) for it in workloads for task in _neighbours(run, it)]
    waiting = {it.index: iter([task for own, task in tasks if own is it]) for it in workloads}

    def step(workload: WorkloadState, process: int) -> None:
        _make(run, workload, next(waiting[workload.index]))

    def fail(workload: WorkloadState, failure: Failure) -> None:
        workload.fail(role, failure, run.judge.output)

    queue = [workload for workload, _ in tasks]
    run.in_one_process(role, "Checking other inputs", queue, run.candidate(role), step, fail)
    for workload in run.open(role):
        workload.checks.setdefault(_SIZES, strict_result(None, {}))


def _neighbours(run: SolutionRun, workload: WorkloadState) -> Iterator[_Task]:
    """Each free axis one larger and one smaller."""
    problem = run.problem
    axes, case = problem.definition.axes, problem.cases[workload.index]
    if case.tensor_files or any(axis.description == MEASURED_AXIS for axis in axes.values()):
        return
    free = [name for name, axis in axes.items() if axis.type == "var"]
    # The judge's buffers would double for a larger one.
    steps = (-1,) if workload.dry_run.is_large else (1, -1)
    for number, name in enumerate(free):
        for size in (case.axes[name] + step for step in steps if case.axes[name] + step > 0):
            document = {**case.written, "axes": case.workload.axes | {name: size}}
            with suppress(InputError):
                cases = resolve_cases([("", document)], problem.definition, Path())
                plan = stage_plan(run.judge, replace(problem, cases=cases), run.options).cases[0]
                yield _Task(_SIZES, plan, {"axis": number, "size": size}, f"{name} = {size}")


def _make(run: SolutionRun, workload: WorkloadState, task: _Task) -> None:
    request = PlanStrictCheck(workload.index, task.check, task.neighbour)
    _note(workload, task.check, None, {})
    try:
        plan = run.ask(Role.REFERENCE, workload, request)
    except Failure as failure:
        raise Settled(failure) from None
    workload.reference_calls += plan.reference_calls
    for varied in plan.variations:
        facts = task.facts or _facts(task.check, varied)
        try:
            report = run.ask(Role.SOLUTION, workload, RunStrictCheck(varied))
        except Failure as failure:
            _take_failure(run, workload, task, varied, failure)
            raise Settled(failure) from None
        workload.reference_calls += report.reference_calls
        _note(workload, task.check, report.held, facts)


def _take_failure(
    run: SolutionRun, workload: WorkloadState, task: _Task, varied: Varied, failure: Failure
) -> None:
    output, check = run.judge.output, task.check
    if failure.cause in _NOT_THE_SOLUTIONS or not run.judge.has_plan:
        return
    run.faults.refuse_fault("The solution", failure, output)
    if check is _SIZES and _is_refusal(failure, output):
        _note(workload, check, None, {"refused": True})
        return
    _note(workload, check, False, task.facts or _facts(check, varied))
    # Calls on the usual values must not crash, whatever check they belong to.
    if check is not StrictCheck.NAN_PASSED_ON:
        names = ", ".join(run.plan.cases[workload.index].inputs[at].name for at in varied.positions)
        words = f"With {task.words or _change(check, varied, names)} (--strict, {check}): {failure}"
        workload.fail(Role.SOLUTION, Failure(failure.cause, words, failure.errors), output)


def _is_refusal(failure: Failure, output: str) -> bool:
    if failure.cause is Cause.CRASHED:
        return "Assertion" in output
    return failure.cause in _REFUSALS and not _DEVICE_FAULT.search(f"{failure}{output}")


def _note(workload: WorkloadState, check: StrictCheck, held: bool | None, facts: Facts) -> None:
    """Of a check's variations, the first that failed is signed, or else how many held."""
    before = workload.checks.get(check)
    if before and (
        before.outcome == "failed" or (held is None and (before.outcome == "held" or not facts))
    ):
        return
    if held and check in (_SIZES, StrictCheck.INFINITE_VALUES, StrictCheck.NAN_PASSED_ON):
        facts = {"variations": 1 + int(before.facts.get("variations", 0) if before else 0)}
    workload.checks[check] = strict_result(held, facts)


def _facts(check: StrictCheck, varied: Varied) -> Facts:
    """Evidence quotes no problem, so an input is named by its position."""
    facts: Facts = {f"input_{position}": True for position in varied.positions}
    if check in SCALES:
        facts["scale"] = SCALES[check]
    if varied.element:
        facts["element"] = varied.element.replace("-", "minus_")
    return facts


def _change(check: StrictCheck, varied: Varied, names: str) -> str:
    if varied.element:
        return f"{varied.element} as the middle element of {names}"
    if check in SCALES:
        return f"{names} times {SCALES[check]:g}"
    return f"random values in {names}" if names else "the same inputs again"
