"""Keeping each GPU busy with one evaluation at a time. The threads only wait for their judges."""

import queue
import threading
from collections import Counter, deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress

from solbench_repro.bundle.contents import Evaluation
from solbench_repro.errors import MachineError, SolbenchError
from solbench_repro.evaluation.executors import (
    Assignment,
    Given,
    Result,
    Unsupported,
    problem_of,
)
from solbench_repro.evaluation.gpu_worker import GpuWorker
from solbench_repro.evaluation.requirements import UnfitMachineError
from solbench_repro.runtime.interface import Cancelled
from solbench_repro.signals import uninterrupted

_POLL_SECONDS = 0.2
# A GPU that has failed would otherwise use up the tasks of the others.
_FAULTS_TO_RETIRE = 3

Evaluate = Callable[[GpuWorker, Assignment, int], Evaluation]
"""It also gets the number of that problem's tasks that no worker has taken."""


class TaskQueue:
    """Untaken tasks, given out so that a warm judge is kept as long as it has work."""

    def __init__(self, tasks: Sequence[Assignment], cancel: threading.Event):
        self._cancel = cancel
        self._untaken = Counter(map(problem_of, tasks))
        self._ready: dict[str, deque[Assignment]] = {}
        self._served: dict[object, str] = {}
        self._changed = threading.Condition()

    def followers(self, task: Assignment) -> int:
        with self._changed:
            return self._untaken[problem_of(task)]

    def release(self, task: Assignment) -> None:
        """It is compiled, or need not be."""
        with self._changed:
            self._ready.setdefault(problem_of(task), deque()).append(task)
            self._changed.notify_all()

    def take(self, worker: object) -> Assignment | None:
        """Waits for a task. None if there are no more."""
        with self._changed:
            while self._untaken and not self._cancel.is_set():
                if (problem := self._choose(worker)) is not None:
                    self._served[worker] = problem
                    return self._pop(problem)
                self._changed.wait(_POLL_SECONDS)
        return None

    def _choose(self, worker: object) -> str | None:
        """Its own problem while that has tasks, else one that no worker has, else any."""
        if (own := self._served.get(worker)) in self._untaken:
            return own if own in self._ready else None
        free = (problem for problem in self._ready if problem not in self._served.values())
        return next(free, next(iter(self._ready), None))

    def _pop(self, problem: str) -> Assignment:
        task = self._ready[problem].popleft()
        self._untaken[problem] -= 1
        if not self._ready[problem]:
            del self._ready[problem]
        if not self._untaken[problem]:
            del self._untaken[problem]
        return task


class WorkerPool:
    """For one set of tasks. To end early, it sets `cancel` until its threads have stopped."""

    def __init__(
        self,
        workers: Sequence[GpuWorker],
        cancel: threading.Event,
        compile_ahead: Callable[[Assignment], Future[None] | None],
        evaluate: Evaluate,
        lead: int,
    ):
        """A worker waits while more than `lead` results are not yet dealt with."""
        self._workers = workers
        self._cancel = cancel
        self._compile_ahead = compile_ahead
        self._evaluate = evaluate
        self._results: queue.Queue[tuple[Assignment, Result]] = queue.Queue()
        self._lead = lead
        self._undealt = 0
        self._dealt = threading.Condition()

    def results(self, tasks: Sequence[Given]) -> Generator[tuple[Given, Result], None, None]:
        """Each task once, as it finishes."""
        untaken, pending = TaskQueue(tasks, self._cancel), {task.slot: task for task in tasks}
        threads = ThreadPoolExecutor(len(self._workers))
        try:
            for waiting in tasks:
                self._release_once_compiled(waiting, untaken)
            running = [threads.submit(self._work, worker, untaken) for worker in self._workers]
            while pending and not (all(it.done() for it in running) and self._results.empty()):
                try:
                    task, result = self._results.get(timeout=_POLL_SECONDS)
                except queue.Empty:
                    continue
                yield pending.pop(task.slot), result
                with self._dealt:
                    self._undealt -= 1
                    self._dealt.notify_all()
        finally:
            with uninterrupted():
                self._cancel.set()
                threads.shutdown()
                self._cancel.clear()
        for left in pending.values():
            yield left, MachineError("This machine kept failing before its turn came.")

    def _release_once_compiled(self, task: Assignment, untaken: TaskQueue) -> None:
        if build := self._compile_ahead(task):
            build.add_done_callback(lambda _: untaken.release(task))
        else:
            untaken.release(task)

    def _work(self, worker: GpuWorker, untaken: TaskQueue) -> None:
        faults = 0
        with suppress(Cancelled):
            while faults < _FAULTS_TO_RETIRE and (task := untaken.take(worker)):
                result = self._result(worker, task, untaken.followers(task))
                is_fault = isinstance(result, MachineError) and not isinstance(
                    result, UnfitMachineError
                )
                faults = faults + 1 if is_fault else 0
                self._hand_over(task, result)
            if faults == _FAULTS_TO_RETIRE:
                worker.close()

    def _result(self, worker: GpuWorker, task: Assignment, followers: int) -> Result:
        try:
            return self._evaluate(worker, task, followers)
        except (SolbenchError, Unsupported) as error:
            return error
        except Exception as error:
            return MachineError(f"Unexpected {error!r}.")

    def _hand_over(self, task: Assignment, result: Result) -> None:
        with self._dealt:
            self._undealt += 1
            self._results.put((task, result))
            while self._undealt > self._lead and not self._cancel.is_set():
                self._dealt.wait(_POLL_SECONDS)
