"""A process's side of waiting for its turn."""

import os
import socket
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, get_args

from ..wire.turns import TakeTurn, TurnRequest, Wait, Waiting
from .processes import set_dumpable, threads_of
from .programs import use_private_caches
from .serving import answer_requests


def serve_turns(
    connection: socket.socket, requests: Any, handle: Callable[[Any], object], *, spin: bool
) -> None:
    """`requests` is the union of those that `handle` answers."""

    def answer(request: Any) -> object:
        match request:
            case Wait():
                set_dumpable(False)
                return Waiting(os.getpid())
            case TakeTurn(home, cores):
                set_dumpable(True)
                use_private_caches(Path(home))
                # The driver's and the tracer's threads were started on other cores.
                for thread in threads_of(os.getpid()) if cores else ():
                    with suppress(ProcessLookupError):
                        os.sched_setaffinity(thread, cores)
                return None
        return handle(request)

    answer_requests(connection, get_args(requests | TurnRequest), answer, spin=spin)
