"""The GPUs in use, each reserved, at its clocks and with its judge for as long as they are."""

import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from functools import cached_property

from solbench_repro.errors import InputError
from solbench_repro.evaluation.bench import Bench, open_bench
from solbench_repro.evaluation.executors import Assignment, Unsupported
from solbench_repro.evaluation.executors.compilers import Compilers
from solbench_repro.evaluation.executors.cores import plan_cores
from solbench_repro.evaluation.judge_session import Survey
from solbench_repro.evaluation.measuring import BenchFacts, bench_facts
from solbench_repro.evaluation.options import RunOptions
from solbench_repro.evaluation.requirements import missing_requirement
from solbench_repro.evaluation.station import Station, Turn
from solbench_repro.gpu.cards import choose_cards, open_cards
from solbench_repro.reporting import Reporter

MAX_WAITING_JUDGES = 2


class Machines:
    def __init__(self, benches: list[Bench], options: RunOptions, *, many: bool):
        """With `many`, the cores are divided at once, else when something compiles ahead."""
        self.benches = benches
        self.options = options
        self.cores = plan_cores(len(benches))
        self.cancel = threading.Event()
        self._is_divided = many
        spare = self.cores.spare
        self.stations = [Station(it, options, self.cancel, spare * many) for it in benches]
        free_cores = len(spare) - MAX_WAITING_JUDGES * len(benches)
        self.compilers = Compilers(benches[0], options, spare, free_cores)

    @cached_property
    def survey(self) -> Survey:
        """By the judge that goes on to serve the first GPU's first problem."""
        return self.stations[0].survey()

    @cached_property
    def facts(self) -> list[BenchFacts]:
        return [bench_facts(bench, self.survey.software) for bench in self.benches]

    def compile_ahead(self, assignment: Assignment) -> Future[None] | None:
        is_wanted = self.compilers.would_take(assignment)
        return self.compilers.submit(assignment, self.survey) if is_wanted else None

    def turn(self, station: Station, assignment: Assignment) -> AbstractContextManager[Turn]:
        problem, solution = assignment.load()
        if assignment.is_optional and (lacking := missing_requirement(solution, self.survey)):
            raise Unsupported(f"It needs {lacking}.")
        self.compilers.settle(assignment)
        is_divided = self._is_divided or self.compilers.were_used
        cores = self.cores.timing[self.stations.index(station)] if is_divided else []
        if cores and problem.definition.standalone and station.bench.card is None:
            # Its threads are what is measured, and a rerun would give it every core.
            cores = [*self.cores.spare, *cores]
        return station.turn(problem, solution, cores)


@contextmanager
def open_machines(
    options: RunOptions, lock_required: bool, reporter: Reporter, *, many: bool
) -> Iterator[Machines]:
    """With `many`, `options.gpu` may be a list with commas, or `all`."""
    with ExitStack() as cleanup:
        benches = [
            cleanup.enter_context(open_bench(replace(options, gpu=gpu), lock_required, reporter))
            for gpu in (_gpus(options.gpu) if many else [options.gpu])
        ]
        machines = Machines(benches, options, many=many)
        for station in machines.stations:
            cleanup.callback(station.close)
        cleanup.callback(machines.compilers.close)
        reporter.progress("Starting the evaluator")
        machines.stations[0].launch_ahead(0)
        if many:
            # A machine on which no judge starts is no task's fault.
            _ = machines.survey
        yield machines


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
