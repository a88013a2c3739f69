"""Linux's means of protecting a process and of ending all that it started."""

import ctypes
import os
import resource
import signal
import traceback
from collections import defaultdict
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

_SET_PARENT_DEATH_SIGNAL = 1
_SET_DUMPABLE = 4
_SET_CHILD_SUBREAPER = 36
_SET_NO_NEW_PRIVILEGES = 38

_libc = ctypes.CDLL(None, use_errno=True)


def guard_this_process() -> None:
    """Close our memory and descriptors to the same user, and adopt our orphans."""
    set_dumpable(False)
    _prctl(_SET_CHILD_SUBREAPER, 1)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def set_dumpable(is_open: bool) -> None:
    """Whether the same user's processes may read and write our memory and descriptors."""
    _prctl(_SET_DUMPABLE, is_open)


def run_and_exit(action: Callable[[], None]) -> NoReturn:
    """A fork must never return into the code of its parent."""
    exit_code = 1
    try:
        action()
        exit_code = 0
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(exit_code)


def become_expendable() -> None:
    """Die with the parent, and be the first choice of the out-of-memory killer."""
    set_dumpable(True)
    _prctl(_SET_NO_NEW_PRIVILEGES, 1)
    _prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
    os.setsid()
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")


def live_descendants(ancestor: int) -> list[int]:
    children = defaultdict(list)
    ended = set()
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError, ValueError):
            fields = (folder / "stat").read_bytes().rpartition(b")")[2].split()
            state, parent, threads = fields[0], int(fields[1]), int(fields[17])
            children[parent].append(int(folder.name))
            # A process whose main thread has ended looks dead while its others run on.
            if state in b"ZX" and threads <= 1:
                ended.add(int(folder.name))
    family = list(children[ancestor])
    for pid in family:
        family.extend(children.pop(pid, []))
    return [pid for pid in family if pid not in ended]


def kill_descendants(spared: Collection[int] = ()) -> set[int]:
    """Returns the ids of the children that have ended."""
    # Reaped only at the end, so that a fork bomb at its limit cannot refill the freed slots.
    while family := [it for it in live_descendants(os.getpid()) if it not in spared]:
        for pid in family:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
    ended = set()
    with suppress(ChildProcessError):
        while pid := os.waitpid(-1, os.WNOHANG)[0]:
            ended.add(pid)
    return ended


def threads_of(pid: int) -> list[int]:
    return [int(folder.name) for folder in Path(f"/proc/{pid}/task").glob("*")] or [pid]


def scheduling_of(thread: int) -> object:
    priority = os.getpriority(os.PRIO_PROCESS, thread), os.sched_getscheduler(thread)
    return priority, frozenset(os.sched_getaffinity(thread))


def free_memory_bytes() -> int:
    """Of the host, or of this container if that is less."""
    facts = dict(line.split()[:2] for line in Path("/proc/meminfo").read_text().splitlines())
    free = 1024 * int(facts.get("MemAvailable:", 0))
    for names in (
        ("memory.max", "memory.current"),
        ("memory/memory.limit_in_bytes", "memory/memory.usage_in_bytes"),
    ):
        # The limit may be "max".
        with suppress(OSError, ValueError):
            limit, used = (int(Path("/sys/fs/cgroup", name).read_text()) for name in names)
            free = min(free, limit - used)
    return free


def queued_ns(pid: int) -> int:
    """How long its main thread has been ready to run and without a CPU, by the kernel's count."""
    # Not pathlib, which would take longer than the reading, four times in each call.
    with suppress(OSError), open(f"/proc/{pid}/schedstat", "rb", buffering=0) as file:  # noqa: PTH123
        return int(file.read(128).split()[1])
    return 0


def refused_forks() -> int:
    """How often this container has run into its limit on processes."""
    for events in ("/sys/fs/cgroup/pids.events", "/sys/fs/cgroup/pids/pids.events"):
        with suppress(OSError):
            return int(Path(events).read_text().split()[1])
    return 0


def has_met_memory_limit() -> bool:
    """Of this container. Where that cannot be read, it is taken to have."""
    with suppress(OSError):
        events = Path("/sys/fs/cgroup/memory.events").read_text().splitlines()
        return dict(line.split() for line in events)["oom"] != "0"
    # The first version of cgroups has no such count.
    with suppress(OSError):
        peak, limit = (
            int(Path(f"/sys/fs/cgroup/memory/memory.{name}_in_bytes").read_text())
            for name in ("max_usage", "limit")
        )
        return peak >= 0.99 * limit
    return True


def _prctl(option: int, value: int) -> None:
    if _libc.prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0))):
        raise OSError(ctypes.get_errno(), f"prctl {option} failed")
