"""Evaluating on this host."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from solbench_repro.bundle import Bundle
from solbench_repro.errors import InputError
from solbench_repro.evaluation.executors import Assignment, Deliver, Given
from solbench_repro.evaluation.executors.lanes import run_lanes
from solbench_repro.evaluation.executors.machines import Machines, open_machines
from solbench_repro.evaluation.measuring import BenchFacts, measure, planned_setup
from solbench_repro.evaluation.options import RunOptions
from solbench_repro.evaluation.trying import TriedWorkload, check
from solbench_repro.reporting import Reporter


class LocalExecutor:
    """With `many`, it keeps each GPU busy, and goes on past errors.

    Otherwise it works in the caller's thread, with each stage's progress, and errors are raised.
    """

    def __init__(self, machines: Machines, reporter: Reporter, *, many: bool):
        self.machines = machines
        self._reporter = reporter
        self._many = many

    def would_make(self, assignment: Assignment, earlier: Bundle) -> bool:
        return would_make_on(self.machines.facts, self.machines.options, assignment, earlier)

    def prepare(self, assignments: Sequence[Assignment]) -> None:
        for assignment in assignments:
            self.machines.compile_ahead(assignment)

    def check(self, assignment: Assignment) -> list[TriedWorkload]:
        with self.machines.turn(self.machines.stations[0], assignment) as turn:
            return check(turn, self._reporter)

    def evaluate(self, assignments: Sequence[Given], deliver: Deliver[Given]) -> None:
        if self._many:
            run_lanes(assignments, self.machines, deliver, self._reporter)
            return
        for assignment in assignments:
            with self.machines.turn(self.machines.stations[0], assignment) as turn:
                evaluation = measure(turn, self._reporter)
            deliver(assignment, evaluation)


def would_make_on(
    benches: list[BenchFacts], options: RunOptions, assignment: Assignment, earlier: Bundle
) -> bool:
    try:
        problem, solution = assignment.load()
    except InputError:
        return False
    setup = earlier.predicate.setup
    clocks = setup.clocks and setup.clocks.model_copy(update={"held": False})
    planned = setup.model_copy(update={"method": setup.method.planned, "clocks": clocks})
    return (
        earlier.replication is None
        and earlier.predicate.solution == solution.name
        and earlier.record.yardsticks.baselines == problem.baselines_on(setup.model)
        and any(planned == planned_setup(bench, problem, solution, options) for bench in benches)
    )


@contextmanager
def open_local(
    options: RunOptions, lock_required: bool, reporter: Reporter, *, many: bool
) -> Iterator[LocalExecutor]:
    """With `many`, `options.gpu` may be a list with commas, or `all`."""
    with open_machines(options, lock_required, reporter, many=many) as machines:
        yield LocalExecutor(machines, reporter, many=many)
