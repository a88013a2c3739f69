"""Compiling solutions' Triton kernels before their turn, in judges that have no GPU.

Nothing here gives a verdict. What fails is found again by the solution's first trial.
"""

import tempfile
import threading
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path

from solbench_repro.evaluation.executors import Assignment
from solbench_repro.evaluation.executors.compilers import parallel_builds
from solbench_repro.evaluation.judge_session import JudgeSession, Survey, open_judge
from solbench_repro.evaluation.machine import Machine
from solbench_repro.evaluation.options import RunOptions
from solbench_repro.evaluation.plans import solution_program
from solbench_repro.problem import Problem, Solution
from solbench_repro.runtime.interface import Cancelled
from solbench_repro.sandbox.wire.plans import InputPlan, OutputPlan
from solbench_repro.sandbox.wire.precompiling import Precompile, Signature
from solbench_repro.signals import uninterrupted

_MOST_SECONDS = 120
_POLL_SECONDS = 0.2


@dataclass(frozen=True)
class _Compiler:
    judge: JudgeSession
    cancel: threading.Event


@dataclass
class _Job:
    packed: Future[Path | None] = field(init=False)
    compiler: _Compiler | None = None
    """While it has one."""


class Precompilers:
    def __init__(self, machine: Machine, options: RunOptions, cores: Sequence[int]):
        self._machine = machine
        self._options = options
        self._cores = cores
        self._pool = ThreadPoolExecutor(parallel_builds(cores))
        self._lock = threading.Lock()
        self._idle: list[_Compiler] = []
        self._cleanup = ExitStack()
        self._is_closed = False
        self._jobs: dict[str, _Job] = {}
        self._overtaken: list[_Job] = []

    @property
    def are_wanted(self) -> bool:
        return bool(self._cores and self._machine.card and self._options.overlap)

    def launch(self) -> None:
        """A judge, which imports torch meanwhile, unless one is idle."""
        with self._lock:
            self._idle = self._idle or [self._open()]

    def submit(self, assignment: Assignment, survey: Survey) -> None:
        with self._lock:
            if assignment.slot not in self._jobs:
                self._jobs[assignment.slot] = job = _Job()
                job.packed = self._pool.submit(self._compile, job, assignment, survey)

    def take(self, assignment: Assignment, wait_until: threading.Event | None) -> bytes:
        """Its turn has come. Returns its kernels, if they are ready or it waits for them."""
        with self._lock:
            # They have had a whole evaluation's time, and may hang.
            self._interrupt(self._overtaken)
            job, self._overtaken = self._jobs.pop(assignment.slot, None), []
        if job is None:
            return b""
        try:
            while wait_until and not (wait_until.is_set() or job.packed.done()):
                wait([job.packed], _POLL_SECONDS)
        finally:
            self._overtaken.append(job)
        if not job.packed.cancel() and job.packed.done() and (path := job.packed.result()):
            with suppress(OSError):
                packed = path.read_bytes()
                path.unlink()
                return packed
        return b""

    def close(self) -> None:
        with uninterrupted():
            with self._lock:
                self._is_closed = True
                self._interrupt([*self._jobs.values(), *self._overtaken])
            self._pool.shutdown(cancel_futures=True)
            self._cleanup.close()

    def _interrupt(self, jobs: list[_Job]) -> None:
        for job in jobs:
            if job.compiler:
                job.compiler.cancel.set()

    def _open(self) -> _Compiler:
        runtime, cancel = self._machine.stack.runtime, threading.Event()
        judge = self._cleanup.enter_context(
            open_judge(
                runtime,
                None,
                cores=self._cores,
                is_confined=True,
                cancel=cancel,
                use_cache=self._options.build_cache,
            )
        )
        judge.launch_for_triton()
        return _Compiler(judge, cancel)

    def _compile(self, job: _Job, assignment: Assignment, survey: Survey) -> Path | None:
        with suppress(Exception, Cancelled):
            problem, solution = assignment.load()
            if not (uses_triton(solution) and survey.capability):
                return None
            program, seconds = (
                solution_program(problem, solution),
                min(self._options.timeout, _MOST_SECONDS),
            )
            gpu = survey.capability, survey.multiprocessors
            return self._ask(job, Precompile(program, signatures(problem), *gpu, seconds))
        return None

    def _ask(self, job: _Job, request: Precompile) -> Path | None:
        with self._lock:
            if self._is_closed:
                return None
            job.compiler = compiler = self._idle.pop() if self._idle else self._open()
        judge = compiler.judge
        try:
            packed = judge.precompile(request)
            # A campaign's kernels wait for hours, which is too long for memory.
            with tempfile.NamedTemporaryFile(dir=judge.staging.root, delete=False) as file:
                file.write(packed)
            return Path(file.name)
        finally:
            # What one solution leaves must not reach the kernels of the next.
            with suppress(Cancelled):
                judge.sweep(for_another_solution=True)
            with self._lock:
                job.compiler = None
                compiler.cancel.clear()
                self._idle.append(compiler)


def uses_triton(solution: Solution) -> bool:
    is_python = not (solution.needs_compiler or solution.spec.standalone)
    return is_python and any("triton" in text for text in solution.files.values())


def autotunes(solution: Solution) -> bool:
    """It likely has so many kernels that to compile them side by side is worth a wait."""
    return uses_triton(solution) and any("autotune" in text for text in solution.files.values())


def signatures(problem: Problem) -> list[Signature]:
    """Shapes, types and scalars: all that a solution's first call shows it anyway."""
    found = []
    for case in problem.cases:
        definition, given = case.workload.narrowed(problem.definition), case.workload.inputs
        scalars = {name: it.value for name, it in given.items() if it.type == "scalar"}
        inputs = [
            InputPlan(name, spec.dtype, spec.resolve_shape(case.axes), value=scalars.get(name))
            for name, spec in definition.inputs.items()
        ]
        outputs = [
            OutputPlan(name, spec.dtype, spec.resolve_shape(case.axes))
            for name, spec in definition.outputs.items()
        ]
        found.append(Signature(inputs, outputs))
    return found
