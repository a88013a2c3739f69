"""Spreading the host's own work, such as verifying or drawing, over its cores.

Light enough for `--help` to import.
"""

import gc
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from solbench_repro.errors import MachineError

T = TypeVar("T")
# More would wait for the process that takes their results.
_MAX_WORKERS = 8
_allowed: ContextVar[int] = ContextVar("workers", default=1)


@contextmanager
def worker_processes(count: int | None = None) -> Iterator[None]:
    """Inside, many bundles or figures are handled by several processes, by default one a core.

    Each imports the main script, which so needs `if __name__ == "__main__"`.
    """
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    token = _allowed.set(count or min(cores or 1, _MAX_WORKERS))
    try:
        yield
    finally:
        _allowed.reset(token)


def results_of(calls: Iterable[Callable[[], T]], useful_workers: int) -> Iterator[T]:
    """In order, and only a few ahead of the reader. The calls and their results must pickle.

    A worker is useful for each second of work, which is about what it takes to start.
    """
    if (count := min(_allowed.get(), useful_workers)) < 2:
        yield from (call() for call in calls)
        return
    from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor
    from multiprocessing import get_context

    try:
        # A fork would inherit a campaign's lock, a judge's pipes and other threads' locks.
        with _without_working_folder():
            pool = ProcessPoolExecutor(
                count, get_context("spawn"), _follow_parent, gc.get_threshold()[:1]
            )
    except (NotImplementedError, OSError):
        # A host without /dev/shm has no semaphores.
        yield from results_of(calls, 1)
        return
    pending: deque[Future[T]] = deque()
    try:
        for call in calls:
            with _without_working_folder():
                pending.append(pool.submit(call))
            if len(pending) > 2 * count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    except BrokenExecutor as error:
        raise MachineError(
            "A worker process died, as when memory runs out. Run the command again, and to use "
            "no workers, put `taskset -c 0` before it."
        ) from error
    finally:
        pool.shutdown(cancel_futures=True)


@contextmanager
def _without_working_folder() -> Iterator[None]:
    """A new Python would import from there first, and it may be a stranger's unpacked archive."""
    before = os.environ.get("PYTHONSAFEPATH", "")
    os.environ["PYTHONSAFEPATH"] = "1"
    try:
        yield
    finally:
        os.environ["PYTHONSAFEPATH"] = before


def _follow_parent(collection_threshold: int) -> None:
    """Ctrl-C is the parent's to handle, and a parent that is killed leaves no worker behind."""
    from multiprocessing import parent_process

    def leave_with_it() -> None:
        if parent := parent_process():
            parent.join()
        os._exit(1)

    gc.set_threshold(collection_threshold)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=leave_with_it, daemon=True).start()
