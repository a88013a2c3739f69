"""Tensors as places in a flat buffer, which is how they cross between processes."""

from collections.abc import Sequence
from typing import NamedTuple

import torch

ALIGNMENT = 256


def torch_dtype(name: str) -> torch.dtype:
    dtype = getattr(torch, "float4_e2m1fn_x2" if name == "float4_e2m1" else name, None)
    if not isinstance(dtype, torch.dtype):
        raise ValueError(f"{name!r} is not a dtype")
    return dtype


def aligned(size: int) -> int:
    return size + -size % ALIGNMENT


class Layout(NamedTuple):
    """Travels as a JSON array."""

    dtype: str
    shape: Sequence[int]
    strides: Sequence[int]
    offset: int

    @property
    def size(self) -> int:
        """Bytes from the first element to the last: few for a broadcast, many for a slice."""
        if 0 in self.shape:
            return 0
        last = sum((size - 1) * step for size, step in zip(self.shape, self.strides, strict=True))
        return (last + 1) * torch_dtype(self.dtype).itemsize

    def view(self, buffer: torch.Tensor, shift: int = 0) -> torch.Tensor:
        """A tensor whose storage starts at its first element, which hides its neighbours."""
        dtype = torch_dtype(self.dtype)
        if not (size := self.size):
            return torch.empty(tuple(self.shape), dtype=dtype, device=buffer.device)
        start = self.offset + shift
        storage = buffer.untyped_storage()[start : start + size]
        tensor = torch.empty(0, dtype=dtype, device=buffer.device)
        return tensor.set_(storage, 0, tuple(self.shape), tuple(self.strides))


def lay_out(tensors: Sequence[torch.Tensor], start: int = 0) -> tuple[list[Layout], int]:
    """Place the tensors one after another, strides kept. Also returns where they end."""
    layouts = []
    for tensor in tensors:
        dtype = str(tensor.dtype).removeprefix("torch.")
        layouts.append(Layout(dtype, tuple(tensor.shape), tensor.stride(), start))
        start += aligned(layouts[-1].size)
    return layouts, start
