"""Candidates and replayers that were started side by side, and wait for their turns.

Each has a CUDA context, but no program, no recording and no shared buffer. They start
only while nothing is timed and no process of a solution's lives, and then sleep.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ..shared.processes import free_memory_bytes, scheduling_of, threads_of
from ..wire.plans import Party
from ..wire.to_candidate import StartTimer
from ..wire.to_judge import ProcessKind
from ..wire.to_replayer import OpenContext
from ..wire.turns import TakeTurn, Wait
from ..wire.verdicts import Failure
from .leftovers import remove
from .supervision import SupervisedProcess

_START_SECONDS, _TURN_SECONDS = 60, 5
# Each may take 512 MiB of the host's memory, and all of them a quarter of what is free.
_FREE_BYTES_FOR_EACH = 2 * 2**30


@dataclass(eq=False)
class _Waiter:
    kind: ProcessKind
    process: SupervisedProcess
    first_home: Path | None
    """The driver has read where its cache lies, so this name must lead to the later home."""
    pid: int = 0
    """Known once it is ready."""
    scheduling: object = None


class WaitingProcesses:
    def __init__(
        self, start: Callable[[Party], SupervisedProcess], new_folder: Callable[[str], str]
    ):
        self._start = start
        self._new_folder = new_folder
        self._waiters: list[_Waiter] = []
        self._can_start = True

    def __len__(self) -> int:
        return len(self._waiters)

    def count_alive(self) -> int:
        """A solution may have killed some."""
        return sum(not it.process.has_hung_up() for it in self._waiters)

    def has(self, kind: ProcessKind) -> bool:
        return any(it.kind == kind for it in self._waiters)

    def start(self, wanted: Sequence[ProcessKind], room: int, *, gated: bool) -> None:
        """Returns at once. `wanted` are in the order of their turns, with those that wait."""
        room = min(room - len(self), free_memory_bytes() // _FREE_BYTES_FOR_EACH)
        there = Counter(it.kind for it in self._waiters)
        for kind in wanted:
            there[kind] -= 1
            if there[kind] < 0 < room and self._can_start:
                room -= 1
                self._start_one(kind, gated)

    def await_starts(self) -> None:
        for waiter in [it for it in self._waiters if not it.pid]:
            try:
                waiter.process.allow(_START_SECONDS)
                waiter.process.collect()
                self._put_to_sleep(waiter)
            except (Failure, OSError):
                # One that is started in its turn will say why, or has the memory that this lacked.
                self._can_start = False
                self._dismiss(waiter)
            if waiter.first_home:
                remove(waiter.first_home)
        if not self._can_start:
            self.dismiss_all()

    def take(self, kind: ProcessKind, home: str, cores: list[int]) -> SupervisedProcess | None:
        """One that is as it was left. Its turn has then begun."""
        if (waiter := next((it for it in self._waiters if it.kind == kind), None)) is None:
            return None
        self._waiters.remove(waiter)
        (process := waiter.process).begin_turn()
        with suppress(Failure, OSError):
            # Any process of this user's can change these, and so slow the reference down.
            if _scheduling(waiter.pid) == waiter.scheduling:
                if waiter.first_home:
                    waiter.first_home.symlink_to(home)
                process.allow(_TURN_SECONDS)
                process.ask(TakeTurn(home, cores))
                return process
        process.close()
        self.dismiss_all()
        return None

    def keep(self, kind: ProcessKind, process: SupervisedProcess) -> None:
        """For another turn, before all others. Only if it has run nothing of a solution's."""
        self._waiters.insert(0, waiter := _Waiter(kind, process, None))
        try:
            process.allow(_TURN_SECONDS)
            self._put_to_sleep(waiter)
            process.wait_again()
        except (Failure, OSError):
            self._dismiss(waiter)

    def dismiss_all(self) -> None:
        for waiter in self._waiters[:]:
            self._dismiss(waiter)

    def dismiss_kept(self) -> None:
        for waiter in [it for it in self._waiters if it.first_home is None]:
            self._dismiss(waiter)

    def _start_one(self, kind: ProcessKind, gated: bool) -> None:
        home, process = self._new_folder("waiting"), self._start(kind.party)
        self._waiters.append(_Waiter(kind, process, Path(home)))
        if kind.party is Party.REPLAYER:
            process.post(OpenContext())
        else:
            process.post(StartTimer(home, gated, [], kind.recorded))

    def _put_to_sleep(self, waiter: _Waiter) -> None:
        waiter.pid = waiter.process.ask(Wait()).pid
        waiter.scheduling = _scheduling(waiter.pid)

    def _dismiss(self, waiter: _Waiter) -> None:
        self._waiters.remove(waiter)
        waiter.process.close()


def _scheduling(pid: int) -> object:
    """What cannot be read is left out, which differs from having been read before."""
    facts = {scheduling_of(pid)}
    with suppress(OSError):
        facts.add(Path(f"/proc/{pid}/limits").read_text())
    for thread in threads_of(pid):
        with suppress(ProcessLookupError):
            facts.add(scheduling_of(thread))
    return facts
