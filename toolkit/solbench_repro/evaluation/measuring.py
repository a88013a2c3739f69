"""The order of an evaluation, and the record of it.

It calibrates, makes the trials of the solution and of the reference, and calibrates again. The
reference comes last so that it is timed only where the solution passed, in fresh folders, when
every process of the solution's has ended. What the judge has measured for an earlier solution is
left out. Solutions that are measured together take turns at the judge, a trial at a time.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from solbench_repro.bundle import layout, self_check
from solbench_repro.bundle.contents import Evaluation
from solbench_repro.documents import json_lines
from solbench_repro.errors import InputError
from solbench_repro.evaluation.distributions import (
    find_distributions,
    require_same,
)
from solbench_repro.evaluation.machine_faults import UnexplainedKill
from solbench_repro.evaluation.options import RunOptions
from solbench_repro.evaluation.overlap import (
    CANDIDATE,
    MOST_WAITING,
    processes_of_reference,
    processes_of_solution,
)
from solbench_repro.evaluation.requirements import require_machine
from solbench_repro.evaluation.setups import (
    MAX_SAMPLES,
    MAX_SAMPLES_OF_WORKLOAD,
    MAX_TRIALS,
    machine_facts,
    most_trials,
    planned_setup,
)
from solbench_repro.evaluation.solution_run import SolutionRun
from solbench_repro.evaluation.strict_checks import check_strictly
from solbench_repro.evaluation.task_tests import check_tests
from solbench_repro.evaluation.timing import Steps, time_reference, time_solution
from solbench_repro.evaluation.yardsticks import calibrate_after, calibrate_before, count_read_bytes
from solbench_repro.gpu.sensors import Monitor
from solbench_repro.kernelindex.scalars import now
from solbench_repro.problem import Problem, Solution
from solbench_repro.programs.schedule import ProgramSchedule, refuse_options
from solbench_repro.programs.sources import source_bytes
from solbench_repro.record.flags import FlagRules
from solbench_repro.record.rules import THRESHOLDS
from solbench_repro.record.setup import (
    Distribution,
    Gpu,
)
from solbench_repro.record.telemetry import clocks_held
from solbench_repro.record.trials import reference_trials
from solbench_repro.record.work import count_work
from solbench_repro.record.yardsticks import Calibration, Yardsticks
from solbench_repro.runtime.interface import CrowdedOut
from solbench_repro.runtime.staging import Staging
from solbench_repro.sandbox.wire.plans import Role
from solbench_repro.sandbox.wire.verdicts import Cause, Failure

_Measured = tuple[int, Calibration | None]
"""With the number of trials made."""


def check_fit(problem: Problem, options: RunOptions, model: str | None) -> None:
    """Refuse what could not be recorded. `model` is the GPU's name or "cpu", if that is known."""
    if problem.definition.standalone:
        refuse_options(problem, options)
    if options.planned_trials > most_trials(problem):
        raise InputError(
            f"{len(problem.cases)} workloads × {options.planned_trials} trials × "
            f"{problem.config.iterations} iterations is more than a bundle holds "
            f"({MAX_SAMPLES:,} samples in {MAX_TRIALS:,} trials, {MAX_SAMPLES_OF_WORKLOAD:,} for "
            "one workload). Lower one of the three."
        )
    if model and problem.baselines and not problem.baselines.fit(model):
        raise InputError(
            f"The baselines are times on a {problem.baselines.gpu}, and this run would use the "
            f"{model}. Drop --baselines, or run on that GPU."
        )


def measure(run: SolutionRun) -> Evaluation:
    return measure_interleaved([run])[0]


def measure_interleaved(runs: Sequence[SolutionRun]) -> list[Evaluation]:
    """They are of one problem, at one judge."""
    try:
        return _measure_past_kill(runs)
    except CrowdedOut:
        runs[0].reporter.detail("Memory may have been short. It starts again, without overlap.")
    evaluations = _measure_past_kill([replace(run, is_alone=True) for run in runs])
    runs[0].shared.lacks_room = all(it.passed for one in evaluations for it in one.evidence)
    return evaluations


def _measure_past_kill(runs: Sequence[SolutionRun]) -> list[Evaluation]:
    """A kill from outside does not come again, so only a second one is held against a solution."""
    with suppress(UnexplainedKill):
        return _measure([replace(run, repeats_kill=True) for run in runs])
    names = " with ".join(run.solution.name for run in runs)
    runs[0].reporter.note(f"A process was killed, perhaps from outside. {names} starts again.")
    return _measure([replace(run, repeats_kill=False) for run in runs])


def _measure(runs: Sequence[SolutionRun]) -> list[Evaluation]:
    last = runs[-1]
    machine, problem, options = last.machine, last.problem, last.options
    check_fit(problem, options, machine.model)
    # Before any of the solution's code runs.
    imported = {run: find_distributions(run.solution, machine.stack) for run in runs}
    if options.rerun_of:
        require_same(options.rerun_of.distributions, imported[last], machine.stack, last.reporter)
    if options.keep_staging:
        _stage_for_inspection(last.judge.staging, problem, last.solution)
        last.reporter.note(f"The staging folder is kept at {last.judge.staging.root}.")
    gpu = machine.card.describe() if machine.card else None
    # While the judge imports torch, and not after the last trial.
    self_check.prepare()
    with last.shared.begin():
        measured = _take_turns({run: _steps(run, gpu) for run in runs})
    return [_evaluation(run, *measured[run], imported[run]) for run in runs]


def _take_turns(pending: dict[SolutionRun, Steps[_Measured]]) -> dict[SolutionRun, _Measured]:
    """In the order A B B A, which cancels a steady drift and halves the changes of solution."""
    measured, serving = {}, None
    while pending:
        for run, steps in list(pending.items()):
            if serving and serving is not run:
                serving.step_aside()
            serving = run
            try:
                next(steps)
            except StopIteration as end:
                measured[run] = end.value
                del pending[run]
        pending = dict(reversed(pending.items()))
    return measured


def _steps(run: SolutionRun, gpu: Gpu | None) -> Steps[_Measured]:
    machine, problem = run.machine, run.problem
    if problem.definition.standalone:
        make_trials = ProgramSchedule(run).time()
    else:
        make_trials = _time_solution_and_reference(run, gpu)
    if problem.config.lock_clocks and not (machine.clocks and machine.clocks.sm_mhz):
        failure = Failure(
            Cause.CLOCKS_NOT_FIXED,
            "lock_clocks is set, but no GPU clocks are locked. Pass --clocks lock on a GPU, or "
            "drop --lock-clocks and the config's lock_clocks.",
        )
        for workload in run.workloads:
            workload.fail(Role.SOLUTION, failure, "")
    _expect_processes(run)
    run.start()
    require_machine(problem, run.solution, run.survey, gpu)
    if not problem.definition.standalone:
        # While the run's processes start. The calibration waits for them.
        run.try_reference(Role.SOLUTION)
    before = calibrate_before(run)
    trials = yield from make_trials
    return trials, calibrate_after(run, before) if before else None


def _expect_processes(run: SolutionRun) -> None:
    method, trials = run.method, reference_trials(run.method.trials, THRESHOLDS)
    for_tests = [CANDIDATE] if run.problem.tests else []
    own = [*for_tests, *processes_of_solution(method, method.trials)]
    lacking = run.shared.lacking_trials(len(run.workloads), trials)
    of_reference = processes_of_reference(method, lacking) if method.benchmark_reference else []
    run.expected = [*own, *of_reference, *own * min(run.followers, MOST_WAITING)]


def _time_solution_and_reference(run: SolutionRun, gpu: Gpu | None) -> Steps[int]:
    """Returns the number of the solution's trials."""
    check_tests(run)
    trials = yield from time_solution(run)
    check_strictly(run)
    count_read_bytes(run, gpu)
    if run.method.benchmark_reference:
        time_reference(run, trials - _added_trials(run, trials))
    return trials


def _added_trials(run: SolutionRun, trials: int) -> int:
    """Those for --precision are stated by the precision."""
    return 0 if run.method.precision else trials - run.method.trials


def _evaluation(
    run: SolutionRun, trials: int, calibration: Calibration | None, imported: list[Distribution]
) -> Evaluation:
    machine, problem, solution, workloads = run.machine, run.problem, run.solution, run.workloads
    facts = machine_facts(machine, run.survey.software)
    setup = planned_setup(facts, problem, solution, run.options, imported)
    timed = [trial for workload in workloads for trial in workload.counted_trials]
    seen = machine.clocks and machine.clocks.model_copy(
        update={"held": clocks_held(machine.clocks, timed)}
    )
    made = {"trials": trials, "added_trials": _added_trials(run, trials)}
    method = setup.method.model_copy(update=made)
    setup = setup.model_copy(update={"method": method, "clocks": seen})
    yardsticks = Yardsticks(calibration, problem.baselines_on(setup.model))
    rules = FlagRules(setup, yardsticks, problem.definition, solution)
    attachments = {
        layout.IMAGE_FOLDER + name: data for name, data in machine.stack.image_files.items()
    }
    if isinstance(monitor := run.shared.monitor, Monitor):
        attachments[layout.TELEMETRY] = json_lines([item.model_dump() for item in monitor.readings])
    cache_bytes = run.survey.cache_bytes
    evidence = [
        workload.evidence(count_work(problem.definition, case.workload), cache_bytes, rules)
        for workload, case in zip(workloads, problem.cases, strict=True)
    ]
    return Evaluation(
        problem=problem,
        solution=solution,
        setup=setup,
        nonce=run.nonce,
        created_at=now(),
        evidence=evidence,
        logs=[
            workload.log(run.log_keeper, is_self_timed=item.self_timed is not None)
            for workload, item in zip(workloads, evidence, strict=True)
        ],
        library_digest=run.library_digest,
        attachments=attachments,
        calibration=calibration,
        build_tools=run.build_tools,
    )


def _stage_for_inspection(staging: Staging, problem: Problem, solution: Solution) -> None:
    staging.put(staging.root / "problem", problem.portable_files())
    staging.put(staging.root / "solution", source_bytes(solution))
