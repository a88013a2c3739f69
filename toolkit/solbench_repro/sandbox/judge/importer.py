"""The first process. It has imported torch, reads no request, and forks a judge for each problem.

A problem's code runs in its judge, and may change torch's settings or leave the GPU unusable. So no
judge serves two, but they all share one import and one container.
"""

import os
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import NoReturn

from ..shared.processes import guard_this_process, kill_descendants, run_and_exit
from .leftovers import SHARED_MEMORY, remove

RENEWAL_CODE = 75
"""A judge that exits with it is to be followed by another."""


def fork_judges(
    judge: Callable[[bool], None], prepare_for_more: Callable[[], None], scratch: Path
) -> NoReturn:
    """`judge` is told whether it follows another."""
    is_isolated, is_renewed = os.getpid() == 1, False
    # A solution that could stop its judge would gain time to improve what it has returned.
    events = os.WUNTRACED | os.WCONTINUED if is_isolated else 0
    places = (scratch, SHARED_MEMORY) if is_isolated else (scratch,)
    at_first = _entries(places)
    while True:
        if (child := os.fork()) == 0:
            guard_this_process()
            run_and_exit(partial(judge, is_renewed))
        status = os.waitpid(child, events)[1]
        kill_descendants()
        if not os.WIFEXITED(status) or os.WEXITSTATUS(status) != RENEWAL_CODE:
            os._exit(int(status != 0))
        for path in _entries(places) - at_first:
            remove(path)
        if _entries(places) != at_first:
            os._exit(1)
        prepare_for_more()
        is_renewed = True


def _entries(folders: Iterable[Path]) -> set[Path]:
    return {path for folder in folders for path in folder.glob("*")}
