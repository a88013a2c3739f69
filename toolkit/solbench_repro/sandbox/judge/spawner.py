"""A process that has imported torch and knows no secret. Candidates and replayers are its forks.

It splits off before the judge reads its job or starts CUDA. So a candidate starts in
milliseconds, gets a CUDA context of its own, and inherits no seed, reference or host channel.
"""

import itertools
import json
import os
import select
import signal
import socket
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from .. import HIDDEN_PATHS_VARIABLE
from ..shared.landlock import forbid_reading
from ..shared.processes import become_expendable, guard_this_process, kill_descendants, run_and_exit
from ..wire.plans import Party

_POLL_SECONDS = 0.05
_IDLE, _TRITON, _TURN, _STOP, _KEEP, _RUNNING = "idle", "triton", "turn", "stop", "keep", "running"

_Mains = Mapping[Party, Callable[[socket.socket], None]]


class SpawnerLost(BaseException):
    """Fatal to the judge, and so not an Exception that could be blamed on one call."""


class Spawner:
    """One child at a time has its turn. When that ends, so do all processes but those waiting."""

    def __init__(
        self,
        preload: Callable[[], None],
        preload_triton: Callable[[], None],
        mains: _Mains,
        withheld_descriptors: list[int],
    ):
        self._control, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._numbers = itertools.count()
        self.pid = os.fork()
        if self.pid == 0:
            for descriptor in (*withheld_descriptors, self._control.detach()):
                os.close(descriptor)
            run_and_exit(lambda: _serve(theirs, preload, preload_triton, mains))
        theirs.close()

    def preload_triton(self) -> None:
        """Once, and meanwhile. No child may have its turn."""
        self._tell(_TRITON)

    def await_idle(self) -> None:
        """Until it has loaded all that it was to."""
        self._ask(_IDLE)

    def start(self, party: Party, connection: socket.socket, output: int) -> int:
        """Returns at once, with a number for the child. No child may have its turn."""
        number = next(self._numbers)
        self._tell(f"{party} {number}", [connection.fileno(), output])
        return number

    def begin_turn(self, number: int) -> int:
        """Returns the child's process id, or 0 if it has ended."""
        return int(self._ask(f"{_TURN} {number}"))

    def end_turn(self, *, keep: bool = False) -> int | None:
        """With `keep`, the child waits again. Returns its exit code if it had ended already."""
        answer = self._ask(_KEEP if keep else _STOP)
        return None if answer == _RUNNING else int(answer)

    def _tell(self, order: str, descriptors: Sequence[int] = ()) -> None:
        try:
            socket.send_fds(self._control, [order.encode()], descriptors)
        except OSError as error:
            raise SpawnerLost from error

    def _ask(self, order: str) -> str:
        self._tell(order)
        with suppress(OSError):
            if answer := self._control.recv(32):
                return answer.decode()
        raise SpawnerLost


def _serve(
    control: socket.socket,
    preload: Callable[[], None],
    preload_triton: Callable[[], None],
    mains: _Mains,
) -> None:
    guard_this_process()
    preload()
    waiting: dict[str, int] = {}
    with suppress(ConnectionError):
        while (received := socket.recv_fds(control, 32, 2))[0]:
            order, _, number = received[0].decode().partition(" ")
            if order == _TRITON:
                preload_triton()
            elif order == _IDLE:
                control.send(_IDLE.encode())
            elif order == _TURN:
                _give_turn(control, number, waiting)
            else:
                # To the judge, a child that could not be made is one that has died.
                with suppress(OSError):
                    if (child := os.fork()) == 0:
                        control.close()
                        run_and_exit(partial(_become_child, mains[Party(order)], *received[1]))
                    waiting[number] = child
                for descriptor in received[1]:
                    os.close(descriptor)


def _give_turn(control: socket.socket, number: str, waiting: dict[str, int]) -> None:
    child = waiting.pop(number, 0)
    control.send(b"%d" % child)
    exit_code = _wait(child, control) if child else -signal.SIGKILL
    if exit_code is None and control.recv(32, socket.MSG_PEEK) == _KEEP.encode():
        waiting[number] = child
    ended = kill_descendants(spared=waiting.values())
    # Their ids are free now, and a solution's process that got one must not be spared.
    for gone in [name for name, pid in waiting.items() if pid in ended]:
        del waiting[gone]
    control.recv(32)
    control.send((_RUNNING if exit_code is None else str(exit_code)).encode())


def _wait(child: int, control: socket.socket) -> int | None:
    """Until the child ends, or the judge speaks or dies."""
    while True:
        told_to_stop = select.select([control], [], [], _POLL_SECONDS)[0]
        ended, status = os.waitpid(child, os.WNOHANG)
        if ended:
            return os.waitstatus_to_exitcode(status)
        if told_to_stop:
            return None


def _become_child(main: Callable[[socket.socket], None], connection: int, output: int) -> None:
    become_expendable()
    # Not in the judge: Landlock rules out setuid, by which the first use of CUDA may load a module.
    forbid_reading([Path(it) for it in json.loads(os.environ.pop(HIDDEN_PATHS_VARIABLE, "[]"))])
    os.dup2(output, 1)
    os.dup2(output, 2)
    os.close(output)
    os.set_inheritable(connection, False)
    main(socket.socket(fileno=connection))
