"""Evaluating on this host. Each GPU in use is reserved, at its clocks, and has a worker."""

import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from functools import cache, cached_property, partial

from solbench_repro.bundle import Bundle
from solbench_repro.bundle.contents import Evaluation
from solbench_repro.errors import InputError
from solbench_repro.evaluation.distributions import find_distributions
from solbench_repro.evaluation.executors import Assignment, Deliver, Given, Result, Unsupported
from solbench_repro.evaluation.executors.compilers import Compilers
from solbench_repro.evaluation.executors.cores import plan_cores
from solbench_repro.evaluation.executors.pool import WorkerPool
from solbench_repro.evaluation.executors.precompilers import Precompilers, autotunes
from solbench_repro.evaluation.gpu_worker import GpuWorker
from solbench_repro.evaluation.judge_session import Survey
from solbench_repro.evaluation.machine import Machine, open_machine
from solbench_repro.evaluation.measuring import measure, measure_interleaved
from solbench_repro.evaluation.options import RunOptions
from solbench_repro.evaluation.overlap import CANDIDATE
from solbench_repro.evaluation.requirements import missing_requirement
from solbench_repro.evaluation.setups import MachineFacts, machine_facts, planned_setup
from solbench_repro.evaluation.solution_run import SolutionRun
from solbench_repro.evaluation.trying import TriedWorkload, check
from solbench_repro.gpu.cards import choose_cards, open_cards
from solbench_repro.problem import Solution
from solbench_repro.record.setup import Distribution
from solbench_repro.reporting import Reporter
from solbench_repro.runtime.interface import CrowdedOut


class LocalExecutor:
    """With `many`, it divides the cores at once, keeps each GPU busy, and goes on past errors.

    Otherwise it works in the caller's thread, with each stage's progress, and errors are raised.
    The cores are then divided only when something compiles ahead.
    """

    def __init__(
        self, machines: list[Machine], options: RunOptions, reporter: Reporter, *, many: bool
    ):
        self._options = options
        self._reporter = _WithoutProgress(reporter) if many else reporter
        self._many = many
        self._cores = plan_cores(len(machines))
        self._cancel = threading.Event()
        spare = self._cores.spare
        self.workers = [
            GpuWorker(it, options, self._cancel, spare if many else []) for it in machines
        ]
        self.compilers = Compilers(machines[0], options, spare)
        self.precompilers = Precompilers(machines[0], options, spare)
        self._is_divided = many
        self._announced: set[str] = set()

    @cached_property
    def survey(self) -> Survey:
        """By the judge that goes on to serve the first GPU's first problem."""
        return self.workers[0].survey()

    @cached_property
    def facts(self) -> list[MachineFacts]:
        return [machine_facts(worker.machine, self.survey.software) for worker in self.workers]

    def would_make(self, assignment: Assignment, earlier: Bundle) -> bool:
        return would_make_on(self.facts, self._options, assignment, earlier, self.distributions)

    def distributions(self, solution: Solution) -> list[Distribution]:
        return find_distributions(solution, self.workers[0].machine.stack)

    def prepare(self, assignments: Sequence[Assignment]) -> None:
        for assignment in assignments:
            self._announced.add(assignment.slot)
            self._compile_ahead(assignment)

    def check(self, assignment: Assignment) -> list[TriedWorkload]:
        with self._open_run(self.workers[0], assignment) as run:
            run.expected = [CANDIDATE]
            with suppress(CrowdedOut):
                return check(run)
            return check(replace(run, is_alone=True))

    def evaluate(self, assignments: Sequence[Given], deliver: Deliver[Given]) -> None:
        if self._many:
            lead = 2 * len(self.workers)
            with closing(self._in_pool(assignments, self._options, lead)) as results:
                for finished in results:
                    deliver(*finished)
            return
        for assignment in assignments:
            deliver(assignment, self._evaluate_on(self._options, self.workers[0], assignment, 0))

    def search(self, assignments: Sequence[Given]) -> Generator[tuple[Given, Result], None, None]:
        options = replace(self._options, stop_at_timeout=True)
        return self._in_pool(assignments, options, len(assignments))

    def interleave(self, assignments: Sequence[Given], deliver: Deliver[Given]) -> None:
        for assignment in assignments:
            self.compilers.settle(assignment)
        with self._open_run(self.workers[0], assignments[0]) as first:
            runs = [
                replace(first, solution=it.load()[1], followers=len(assignments) - 1)
                for it in assignments
            ]
            evaluations = measure_interleaved(runs)
        for assignment, evaluation in zip(assignments, evaluations, strict=True):
            deliver(assignment, evaluation)

    def _in_pool(
        self, assignments: Sequence[Given], options: RunOptions, lead: int
    ) -> Generator[tuple[Given, Result], None, None]:
        """The caller signs one result while the next are measured."""
        evaluate, lead = partial(self._evaluate_on, options), lead if options.overlap else 0
        pool = WorkerPool(self.workers, self._cancel, self._compile_ahead, evaluate, lead)
        return pool.results(assignments)

    def _evaluate_on(
        self, options: RunOptions, worker: GpuWorker, assignment: Assignment, followers: int
    ) -> Evaluation:
        self._announced.discard(assignment.slot)
        with self._open_run(worker, assignment) as run:
            compilers, is_awaited = self.precompilers, autotunes(run.solution)
            # One that hangs there would cost a second timeout.
            is_awaited &= compilers.are_wanted and not options.stop_at_timeout
            if is_awaited:
                compilers.launch()
                compilers.submit(assignment, self.survey)
            kernels = cache(
                partial(compilers.take, assignment, self._cancel if is_awaited else None)
            )
            followers = max(followers, len(self._announced))
            return measure(replace(run, options=options, followers=followers, kernels=kernels))

    def _compile_ahead(self, assignment: Assignment) -> Future[None] | None:
        """Returns what its turn must wait for."""
        if self.compilers.would_take(assignment):
            self._is_divided = True
            return self.compilers.submit(assignment, self.survey)
        if self.precompilers.are_wanted and not assignment.needs_compiler:
            self._is_divided = True
            self.precompilers.submit(assignment, self.survey)
        return None

    def _open_run(
        self, worker: GpuWorker, assignment: Assignment
    ) -> AbstractContextManager[SolutionRun]:
        problem, solution = assignment.load()
        if assignment.is_optional and (lacking := missing_requirement(solution, self.survey)):
            raise Unsupported(f"It needs {lacking}.")
        self.compilers.settle(assignment)
        cores = self._cores.timing[self.workers.index(worker)] if self._is_divided else []
        if cores and problem.definition.standalone and worker.machine.card is None:
            # Its threads are what is measured, and a rerun would give it every core.
            cores = [*self._cores.spare, *cores]
        return worker.open_run(problem, solution, cores, self._reporter)


class _WithoutProgress(Reporter):
    """A campaign shows its own progress, not that of each evaluation."""

    def __init__(self, reporter: Reporter):
        self._reporter = reporter

    def note(self, text: str) -> None:
        self._reporter.note(text)

    def detail(self, text: str) -> None:
        self._reporter.detail(text)


def would_make_on(
    machines: list[MachineFacts],
    options: RunOptions,
    assignment: Assignment,
    earlier: Bundle,
    distributions: Callable[[Solution], list[Distribution]],
) -> bool:
    try:
        problem, solution = assignment.load()
    except InputError:
        return False
    setup, imported = earlier.predicate.setup, distributions(solution)
    clocks = setup.clocks and setup.clocks.model_copy(update={"held": False})
    planned = setup.model_copy(update={"method": setup.method.planned, "clocks": clocks})
    return (
        earlier.replication is None
        and earlier.predicate.solution == solution.name
        and earlier.record.yardsticks.baselines == problem.baselines_on(setup.model)
        and any(
            planned == planned_setup(machine, problem, solution, options, imported)
            for machine in machines
        )
    )


@contextmanager
def open_local(
    options: RunOptions, lock_required: bool, reporter: Reporter, *, many: bool
) -> Iterator[LocalExecutor]:
    """With `many`, `options.gpu` may be a list with commas, or `all`."""
    with ExitStack() as cleanup:
        machines = [
            cleanup.enter_context(open_machine(replace(options, gpu=gpu), lock_required, reporter))
            for gpu in (_gpus(options.gpu) if many else [options.gpu])
        ]
        executor = LocalExecutor(machines, options, reporter, many=many)
        for worker in executor.workers:
            cleanup.callback(worker.close)
        cleanup.callback(executor.compilers.close)
        cleanup.callback(executor.precompilers.close)
        reporter.progress("Starting the evaluator")
        executor.workers[0].launch()
        if many:
            # A machine on which no judge starts is no task's fault.
            _ = executor.survey
        yield executor


def _gpus(wanted: str | None) -> list[str | None]:
    if wanted is None:
        return [None]
    with open_cards() as cards:
        chosen = choose_cards(cards, wanted)
    if len({card.name for card in chosen}) > 1:
        raise InputError(
            f"--gpu {wanted} mixes {', '.join(map(str, chosen))}, whose times cannot be compared. "
            "List GPUs of one model."
        )
    return [card.uuid for card in chosen]
