"""What one solution's processes could leave for the next solution, or for the reference.

They run as the judge's own user. What they add is removed. What they change cannot be undone, so
it is reported, and the host starts another judge.
"""

import os
import shutil
import stat
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from ..shared.processes import scheduling_of

_SANDBOX = Path(__file__).parents[1]
# Of a container's own. Outside of one, these belong to the whole machine.
SHARED_MEMORY = Path("/dev/shm")
_WRITABLE = ("/dev", "/dev/mqueue", "/var/tmp")
_KERNEL_OBJECTS = ("/proc/sysvipc/shm", "/proc/sysvipc/sem", "/proc/sysvipc/msg", "/proc/keys")


class Baseline:
    """How things stood before the first of a solution's processes."""

    def __init__(self, folder: Path, processes: Sequence[int], *, isolated: bool):
        """`folder` is the judge's own, and `processes` are those that outlast a solution."""
        self._folder = folder
        self._processes = processes
        self._isolated = isolated
        self._cleaned = [folder, SHARED_MEMORY] if isolated else [folder]
        self._facts = dict(self._look())

    def restore(self) -> list[str]:
        """Returns the names of what is still not as it was."""
        ours = _shared_files()
        for root in self._cleaned:
            for path in _tree(root):
                if str(path) not in self._facts and str(path) not in ours:
                    remove(path)
        now = dict(self._look())
        names = self._facts.keys() | (now.keys() - ours)
        return sorted(name for name in names if self._facts.get(name) != now.get(name))

    def _look(self) -> Iterator[tuple[str, object]]:
        """What cannot be read is left out, which differs from having been read before."""
        shared = _shared_files()
        trees = (path for root in (*self._cleaned, _SANDBOX) for path in _tree(root))
        for path in (self._folder.parent, *trees):
            with suppress(OSError):
                yield str(path), _stamp(path, is_shared=str(path) in shared)
        for pid in self._processes:
            with suppress(OSError):
                yield f"the scheduling of process {pid}", scheduling_of(pid)
                yield f"the limits of process {pid}", Path(f"/proc/{pid}/limits").read_text()
        for place in map(Path, (*_WRITABLE, *_KERNEL_OBJECTS) if self._isolated else ()):
            with suppress(OSError):
                entries = place.iterdir() if place.is_dir() else place.read_text().splitlines()
                yield str(place), len(list(entries))


def remove(path: Path) -> None:
    """As far as it can be."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    else:
        with suppress(OSError):
            path.unlink()


def _stamp(path: Path, *, is_shared: bool) -> tuple[int, ...]:
    found = path.lstat()
    if stat.S_ISDIR(found.st_mode):
        return found.st_ino, found.st_mode
    # Unlike the time of the last write, that of the last change cannot be set.
    return found.st_ino, found.st_mode, found.st_size, 0 if is_shared else found.st_ctime_ns


def _tree(root: Path) -> list[Path]:
    below = (Path(at, name) for at, folders, files in os.walk(root) for name in (*folders, *files))
    return [root, *below] if root.exists() else []


def _shared_files() -> set[str]:
    """Those that this process writes to through memory, such as its mailboxes on the CPU."""
    lines = (line.split(maxsplit=5) for line in Path("/proc/self/maps").read_text().splitlines())
    return {fields[-1] for fields in lines if fields[1] == "rw-s"}
