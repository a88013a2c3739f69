"""The memory that a call needs, as its own process sees it. A solution can forge these."""

import ctypes
import re
from contextlib import suppress
from pathlib import Path

import torch

# Linux updates its count of resident pages in batches, so a smaller rise can read as anything.
_LEAST_RESIDENT_BYTES = 2**20


class MemoryWatch:
    """It is made just before a call. This one sees nothing."""

    def after_call(self) -> None:
        pass

    def peak_bytes(self) -> int | None:
        """Once the trial's calls are made."""
        return None

    def cancel(self) -> None:
        """Leave the memory as if it had not been watched."""


class AllocatorWatch(MemoryWatch):
    """What torch allocates on the GPU. It misses a bare cudaMalloc, and what is kept for long."""

    def __init__(self) -> None:
        torch.cuda.reset_peak_memory_stats()
        self._before = torch.cuda.memory_allocated()

    def after_call(self) -> None:
        self._peak = max(torch.cuda.max_memory_allocated() - self._before, 0)

    def peak_bytes(self) -> int | None:
        return self._peak


class ResidentWatch(MemoryWatch):
    """The growth of the process's resident memory, where Linux lets its peak be reset."""

    def __init__(self) -> None:
        self._before: int | None = None
        self._peak: int | None = None
        # Otherwise the call would reuse the pages that the last one freed.
        ctypes.CDLL(None).malloc_trim(0)
        with suppress(OSError):
            Path("/proc/self/clear_refs").write_text("5")
            self._before = _resident_peak()

    def after_call(self) -> None:
        with suppress(OSError):
            if self._before is not None and (peak := _resident_peak()) is not None:
                rise = peak - self._before
                self._peak = rise if rise >= _LEAST_RESIDENT_BYTES else None

    def peak_bytes(self) -> int | None:
        return self._peak


def _resident_peak() -> int | None:
    found = re.search(rb"^VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_bytes(), re.M)
    return 1024 * int(found[1]) if found else None
