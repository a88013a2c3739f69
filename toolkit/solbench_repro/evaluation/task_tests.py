"""A GPU MODE task's tests: checked before its benchmarks, in a process of their own."""

from solbench_repro.evaluation.memory_checks import check_memory
from solbench_repro.evaluation.solution_run import SolutionRun
from solbench_repro.evaluation.workload_state import WorkloadState
from solbench_repro.problem import Problem
from solbench_repro.problem.readers import gpu_mode
from solbench_repro.sandbox.wire.plans import Party, Role
from solbench_repro.sandbox.wire.to_judge import CheckCase
from solbench_repro.sandbox.wire.verdicts import Failure


def task_words(problem: Problem) -> str:
    """Empty for any other problem."""
    if not gpu_mode.is_task(problem.definition.reference):
        return ""
    return f"GPU MODE's. Its tests are checked and its benchmarks timed; {gpu_mode.CAVEAT}."


def check_tests(run: SolutionRun) -> None:
    """The first that fails, fails every workload: a leaderboard would rank none of them."""
    if not run.problem.tests:
        return
    role, timed = Role.SOLUTION, run.workloads
    # The plan has them after the workloads.
    cases = dict(enumerate(run.problem.tests, len(timed)))
    tests = [WorkloadState(index, 0) for index in cases]

    has_loaded = False

    def step(test: WorkloadState, process: int) -> None:
        nonlocal has_loaded
        has_loaded = True
        run.ask(role, test, CheckCase(test.index, process))
        check_memory(run, test, process, Party.CANDIDATE)

    def fail(test: WorkloadState, failure: Failure) -> None:
        # A solution that does not load has failed no test in particular.
        for workload in [test] if has_loaded else run.open(role):
            workload.fail(role, failure, run.judge.output)

    def is_due(test: WorkloadState) -> bool:
        return not any(it.failure for it in tests)

    # So that the reference has tried them all before any of the solution's code runs.
    run.workloads = timed + tests
    try:
        run.in_one_process(role, "Checking tests", tests, run.candidate(role), step, fail, is_due)
    finally:
        run.workloads = timed
    for test in tests:
        if failure := test.failure:
            words = f"At the task's test {cases[test.index].workload.label}: {failure}"
            for workload in run.open(role):
                workload.fail(role, Failure(failure.cause, words, failure.errors), test.output)
