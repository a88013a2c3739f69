"""The one process whose turn it is, those that wait, and the folders that they work in."""

import os
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from ..wire.plans import Party, Role
from ..wire.to_judge import ProcessKind
from .leftovers import Baseline, remove
from .spawner import Spawner
from .supervision import SupervisedProcess
from .waiting import WaitingProcesses

# Starting a device and its timer is our work, which a short --timeout must not cut off.
MIN_START_SECONDS = 30.0


class ChildProcesses:
    def __init__(self, spawner: Spawner, folder: Path, importer: int, *, spin: bool):
        """`folder` is the judge's own, and the others are made beside it."""
        self._spawner = spawner
        self._folder = folder
        self._spin = spin
        self._importer = importer
        self._is_isolated = importer == 1
        self._homes: dict[Role, Path] = {}
        self._baseline: Baseline | None = None
        self._process: SupervisedProcess | None = None
        self.scratch = folder.parent
        self.waiting = WaitingProcesses(self._start, self.new_folder)
        self.party = Party.CANDIDATE
        """Of the process that had the last turn."""

    def spawn(self, seconds: float, party: Party = Party.CANDIDATE) -> SupervisedProcess:
        """A new process, whose turn it is."""
        self.quieten()
        self.party, self._process = party, self._start(party)
        self._process.begin_turn()
        self._process.allow(seconds)
        return self._process

    def start_ahead(self, wanted: Sequence[ProcessKind], room: int, *, gated: bool) -> None:
        """Only once the next is lacking, so that many start side by side."""
        if not self.waiting.has(wanted[0]):
            self.stop_process()
            self.waiting.start(wanted, room, gated=gated)

    def wake(self, kind: ProcessKind, home: str, cores: list[int]) -> SupervisedProcess | None:
        """A process that has waited, and whose turn it now is."""
        self.quieten()
        self.party, self._process = kind.party, self.waiting.take(kind, home, cores)
        return self._process

    def stop_process(self, *, keep: bool = False) -> None:
        """With `keep`, it waits for another turn."""
        process, self._process = self._process, None
        if process and keep:
            self.waiting.keep(ProcessKind(self.party), process)
        elif process:
            process.close()

    def quieten(self) -> None:
        """Afterwards, no process runs or starts."""
        self.stop_process()
        self.waiting.await_starts()

    def take_output(self, *, flush: bool = False) -> str:
        if self._process is None:
            return ""
        if flush:
            self._process.flush_output()
        return self._process.take_output()

    def new_folder(self, purpose: str) -> str:
        return tempfile.mkdtemp(prefix=f"{purpose}-", dir=self.scratch)

    def home_of(self, role: Role, furnish: Callable[[Path], None]) -> Path:
        """Its trials share it, and with it their compiled kernels."""
        if role not in self._homes:
            # Made only now, so nothing that ran before can have prepared it.
            self.clear()
            self._homes[role] = Path(self.new_folder(role))
            furnish(self._homes[role])
        return self._homes[role]

    def clear(self) -> None:
        """Remove what candidates left, which may have filled the disk."""
        self.waiting.await_starts()
        self._homes.clear()
        for path in self._others():
            remove(path)

    @property
    def has_baseline(self) -> bool:
        return self._baseline is not None

    def take_baseline(self) -> None:
        """No process may be running."""
        self.waiting.await_starts()
        self._spawner.await_idle()
        processes = self._importer, os.getpid(), self._spawner.pid
        self._baseline = Baseline(self._folder, processes, isolated=self._is_isolated)

    def sweep(self) -> list[str]:
        """As `restore`. The next solution gets a baseline of its own."""
        remains, self._baseline = self.restore(), None
        return remains

    def restore(self) -> list[str]:
        """Returns the names of what is not as it was at the baseline."""
        self.quieten()
        self.waiting.dismiss_kept()
        self.clear()
        return [*map(str, self._others()), *(self._baseline.restore() if self._baseline else [])]

    def _start(self, party: Party) -> SupervisedProcess:
        return SupervisedProcess(self._spawner, party, spin=self._spin, isolated=self._is_isolated)

    def _others(self) -> list[Path]:
        return [path for path in self.scratch.iterdir() if path != self._folder]
