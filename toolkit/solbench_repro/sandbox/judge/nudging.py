"""Inputs that differ from a draw's by no more than rounding could."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import torch

from .comparison import largest_magnitude

_CHUNK_ELEMENTS = 2**22
HALVES = (torch.float16, torch.bfloat16)
# Narrower floats hold a quantiser's codes, which no kernel rounds again.
_ROUNDED = (*HALVES, torch.float32, torch.float64)


def is_rounded(value: Any) -> bool:
    """Whole numbers are not: as floats too, they are masks, counts and positions."""
    if not (torch.is_tensor(value) and value.dtype in _ROUNDED):
        return False
    return any(bool(chunk.frac().any()) for chunk in value.flatten().split(_CHUNK_ELEMENTS))


def nudge_all(
    inputs: list[Any], steps: float = 1, dtype: Any = None, seed: int = 0, in_tf32: bool = False
) -> None:
    for at, value in enumerate(inputs):
        if is_rounded(value):
            # TF32 has float16's digits, and cuts off less than one step of them.
            is_cut = in_tf32 and value.dtype == torch.float32
            count, kind = (steps / 2, torch.float16) if is_cut else (steps, dtype)
            nudge(inputs, [at], count, kind, seed)


def nudge(
    inputs: list[Any], positions: Iterable[int], steps: float, dtype: Any = None, seed: int = 0
) -> None:
    """Move each element by `steps` rounding steps, up or down as the seed has it.

    A step is that of the input's own dtype, unless `dtype` is given.
    """

    def move(chunk: torch.Tensor) -> torch.Tensor:
        signs = torch.empty_like(chunk).bernoulli_(generator=generator).mul_(2).sub_(1)
        leaves_range = (chunk.abs() > edge) & (signs * steps > 0)
        return chunk.addcmul(chunk, signs.masked_fill_(leaves_range, 0), value=share)

    for position in positions:
        tensor = inputs[position]
        generator = torch.Generator(tensor.device).manual_seed(seed * len(inputs) + position)
        share = steps * torch.finfo(dtype or tensor.dtype).eps
        # On a GPU, a probability above 1 or a coordinate beyond its grid fails an assertion, which
        # costs the judge its context. A lone factor has no range to go by.
        largest = largest_magnitude(tensor.detach())
        has_range = largest <= 1 or tensor.numel() > 1
        edge = max(largest, 1) * (1 - 2 * abs(share)) if has_range else math.inf
        inputs[position] = _changed(tensor, move)


def halves(inputs: list[Any]) -> list[int]:
    return [at for at, it in enumerate(inputs) if torch.is_tensor(it) and it.dtype in HALVES]


def shrink_halves(inputs: list[Any]) -> None:
    """By one step, as the rounding of a shared factor may. A probability stays below one."""
    positions = halves(inputs)
    step = max((torch.finfo(inputs[at].dtype).eps for at in positions), default=0)
    rescale(inputs, [at for at in positions if is_rounded(inputs[at])], 1 - step)


def rescale(inputs: list[Any], positions: Iterable[int], factor: float) -> None:
    for position in positions:
        inputs[position] = _changed(inputs[position], lambda chunk: chunk * factor)


def _changed(tensor: torch.Tensor, change: Callable[[torch.Tensor], torch.Tensor]) -> torch.Tensor:
    """A copy, since a problem may hand out one tensor in every draw."""
    copy = tensor.detach().clone()
    for chunk in copy.as_strided([copy.numel()], [1]).split(_CHUNK_ELEMENTS):
        changed = change(chunk)
        chunk.copy_(changed.where(changed.isfinite(), chunk))
    return copy.requires_grad_(tensor.requires_grad)
