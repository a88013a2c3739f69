"""What differs between the CPU and a GPU: memory that two processes share, and raw copies."""

import ctypes
import os
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import NamedTuple, Protocol

import torch

from ..wire.to_candidate import BufferHandle

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_PERTURB = -1, -3, -6
_KEPT_BYTES = 2**30
# The most that glibc accepts.
_LARGEST_FROM_HEAP = 32 * 2**20

_mallopt = ctypes.CDLL(None).mallopt


class SharedBuffer(NamedTuple):
    name: str
    data: torch.Tensor

    @property
    def handle(self) -> BufferHandle:
        return BufferHandle(self.name, len(self.data))


class ComputeDevice(Protocol):
    torch_device: torch.device

    def share(self, size: int) -> SharedBuffer:
        """Allocate bytes that another process can attach to. They last as long as we do."""

    def attach(self, handle: BufferHandle) -> torch.Tensor: ...

    def copy(self, destination: int, source: int, size: int, *, from_host: bool = False) -> None:
        """Copy by address. Unlike torch's operators, this cannot be overridden by a solution."""

    def zero(self, destination: int, size: int) -> None: ...

    def fill(self, destination: int, value: int, size: int) -> None: ...

    def filled_scratch(self, value: int) -> AbstractContextManager[None]:
        """Within it, new allocations hold this byte. No code is hooked, so none can be upset."""

    def synchronize(self) -> None: ...


def open_device(kind: str, folder: Path) -> ComputeDevice:
    if kind == "cpu":
        return CpuDevice(folder)
    from .cuda_device import CudaDevice

    return CudaDevice()


# Keeps the interpreter's lock, so that no Python thread finishes an output during its capture.
_memmove = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)(
    ("memmove", ctypes.CDLL(None))
)


class CpuDevice:
    torch_device = torch.device("cpu")

    def __init__(self, folder: Path):
        self._folder = folder
        # Otherwise the heap's layout decides whether each call faults its temporaries in anew,
        # which makes one process five times as slow as the next.
        _mallopt(_M_MMAP_THRESHOLD, _LARGEST_FROM_HEAP)
        _mallopt(_M_TRIM_THRESHOLD, _KEPT_BYTES)

    def share(self, size: int) -> SharedBuffer:
        descriptor, path = tempfile.mkstemp(dir=self._folder)
        os.posix_fallocate(descriptor, 0, size)
        os.close(descriptor)
        return SharedBuffer(path, self.attach(BufferHandle(path, size)))

    def attach(self, handle: BufferHandle) -> torch.Tensor:
        return torch.from_file(
            handle.name, shared=True, size=handle.size, dtype=torch.uint8, device="cpu"
        )

    def copy(self, destination: int, source: int, size: int, *, from_host: bool = False) -> None:
        _memmove(destination, source, size)

    def zero(self, destination: int, size: int) -> None:
        ctypes.memset(destination, 0, size)

    def fill(self, destination: int, value: int, size: int) -> None:
        ctypes.memset(destination, value, size)

    @contextmanager
    def filled_scratch(self, value: int) -> Iterator[None]:
        # glibc fills with the complement of the lowest byte, and takes 0 for "off".
        _mallopt(_M_PERTURB, 0x100 | value ^ 0xFF)
        try:
            yield
        finally:
            _mallopt(_M_PERTURB, 0)

    def synchronize(self) -> None:
        """Work on the CPU is done when its call returns."""
