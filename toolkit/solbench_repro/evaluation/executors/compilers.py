"""Compiling solutions into the build cache before their turn, on cores that nothing is timed on."""

import threading
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress

from solbench_repro.evaluation.building import build_library
from solbench_repro.evaluation.executors import Assignment
from solbench_repro.evaluation.judge_session import Survey, open_judge
from solbench_repro.evaluation.machine import Machine
from solbench_repro.evaluation.options import RunOptions
from solbench_repro.evaluation.plans import solution_program
from solbench_repro.evaluation.requirements import missing_requirement
from solbench_repro.runtime.interface import Cancelled
from solbench_repro.signals import uninterrupted

# One build parses torch's headers about three times at once, in up to 3 GB each.
_CORES_OF_BUILD, _MAX_BUILDS = 3, 4


def parallel_builds(cores: Sequence[int]) -> int:
    return min(max(len(cores) // _CORES_OF_BUILD, 1), _MAX_BUILDS)


class Compilers:
    def __init__(self, machine: Machine, options: RunOptions, cores: Sequence[int]):
        self._machine = machine
        self._options = options
        self._cores = cores
        self._cancel = threading.Event()
        self._pool = ThreadPoolExecutor(parallel_builds(cores))
        self._builds: dict[str, Future[None]] = {}

    def would_take(self, assignment: Assignment) -> bool:
        options = self._options
        return (
            bool(self._cores)
            and options.overlap
            and options.build_cache
            and assignment.needs_compiler
        )

    def submit(self, assignment: Assignment, survey: Survey) -> Future[None]:
        if assignment.slot not in self._builds:
            self._builds[assignment.slot] = self._pool.submit(self._compile, assignment, survey)
        return self._builds[assignment.slot]

    def settle(self, assignment: Assignment) -> None:
        """Its turn has come: wait for its build, or withdraw one that has not begun."""
        if (build := self._builds.pop(assignment.slot, None)) and not build.cancel():
            build.result()

    def close(self) -> None:
        with uninterrupted():
            self._cancel.set()
            self._pool.shutdown(cancel_futures=True)

    def _compile(self, assignment: Assignment, survey: Survey) -> None:
        """In a judge of its own. If it fails here, the evaluation tries again and records why."""
        machine, seconds = self._machine, self._options.compile_timeout
        with suppress(Exception, Cancelled):
            problem, solution = assignment.load()
            program = solution_program(problem, solution)
            if not program.build or missing_requirement(solution, survey):
                return
            with open_judge(
                machine.stack.runtime,
                machine.gpu_uuid,
                cores=self._cores,
                is_confined=True,
                cancel=self._cancel,
                use_cache=True,
            ) as judge:
                build_library(judge, program, survey, seconds, use_cache=True)
