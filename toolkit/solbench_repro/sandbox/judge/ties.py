"""Elements that miss a fitted bound only because a tie fell the other way.

No share is allowed on trust. An element is excused where the reference jumps too, once the inputs
of that same call are moved by a few rounding steps. A reference need not rank to have ties: a logit
that is rounded to bfloat16 the other way moves its probability by several percent.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import torch

from .arithmetic import Answers
from .comparison import OutputBound, deviation
from .fitting import or_else
from .nudging import nudge_all
from .scales import as_numbers, shape_in_numbers, widened

_CHUNK_ELEMENTS = 2**22
# Each is tried up and then down, so that one of the two leans towards any given tie.
_STEPS = (2, 1) * 6 + (4, 2, 1, 4) * 5
# Rounding alone moves a typical element by a sixth of its bound or less, for each step.
_JUMPED_ROW = 0.3
_LEAST_WIDTH = 16
# Of a row's jump. The solution may have picked a third expert, and then shares half of it.
_UNLIKE, _SHARED = 1.05, 0.4
# Of more rows than these, ties spoil no more than half.
_FEW_ROWS = 16
# Where the dry run saw no jump, only so few misses, of so many bounds, are worth the calls.
_NEAR_SHARE, _NEAR_BOUNDS = 0.01, 4


def without_ties(
    actual: list[torch.Tensor],
    expected: list[torch.Tensor],
    bounds: list[OutputBound],
    answers: Answers,
) -> tuple[list[torch.Tensor], float] | None:
    """`actual` with the expected value wherever it missed, and the largest share of such places.

    None unless ties explain every miss.
    """
    outputs = [*zip(actual, expected, bounds, strict=True)]
    if not all(bound.allows_ties or _is_near(x, y, bound) for x, y, bound in outputs):
        return None
    misses = {
        at: found
        for at, (ours, theirs, bound) in enumerate(outputs)
        if (found := _Misses.of(ours, theirs, bound))
    }
    if not (misses and all(it.may_be_ties for it in misses.values())):
        return None
    in_tf32 = any(bound.allows_tf32 for bound in bounds)
    for steps, seed in _nudges():
        moved = or_else(answers, partial(nudge_all, steps=steps, seed=seed, in_tf32=in_tf32), [])
        for at, it in misses.items():
            if moved and moved[at].shape == expected[at].shape:
                it.excuse(moved[at], abs(steps))
        del moved
        if not any(it.is_open.any() for it in misses.values()):
            mended = [misses[at].mended() if at in misses else it for at, it in enumerate(actual)]
            return mended, max(it.share for it in misses.values())
    return None


def _is_near(actual: torch.Tensor, expected: torch.Tensor, bound: OutputBound) -> bool:
    if not expected.numel():
        return True
    ours, theirs, size = as_numbers(actual), as_numbers(expected), bound.chunk_size(_CHUNK_ELEMENTS)
    is_fitted = bound.scale and bound.tolerance.matched_ratio == 1
    spare = math.ceil(_NEAR_SHARE * len(theirs)) if is_fitted else 0
    for x, y in zip(ours.split(size), theirs.split(size), strict=True):
        found = deviation(x, y, bound)
        spare -= int(found.is_outside.count_nonzero())
        if spare < 0 or (found.error > _NEAR_BOUNDS * found.allowed).any():
            return False
    return True


def _nudges() -> Iterator[tuple[int, int]]:
    for seed, steps in enumerate(_STEPS):
        yield from ((steps, seed), (-steps, seed))


@dataclass
class _Misses:
    """The rows of one output that hold a miss."""

    actual: torch.Tensor
    expected: torch.Tensor
    bound: OutputBound
    rows: torch.Tensor
    allowed: torch.Tensor
    is_open: torch.Tensor
    """For each element of those rows, that it missed and has not been excused."""

    def __post_init__(self) -> None:
        self.share = int(self.is_open.count_nonzero()) / len(as_numbers(self.expected))

    @classmethod
    def of(
        cls, actual: torch.Tensor, expected: torch.Tensor, bound: OutputBound
    ) -> "_Misses | None":
        if not expected.numel():
            return None
        ours, theirs = _rows(actual), _rows(expected)
        size, parts = max(_CHUNK_ELEMENTS // theirs.shape[1], 1), []
        for start in range(0, len(theirs), size):
            x, y = ours[start : start + size], theirs[start : start + size]
            found = deviation(x.flatten(), y.flatten(), bound)
            is_outside = found.is_outside.view(y.shape)
            rows = is_outside.any(1).nonzero().flatten()
            parts.append((rows + start, found.allowed.view(y.shape)[rows], is_outside[rows]))
        rows, allowed, is_open = (torch.cat(it) for it in zip(*parts, strict=True))
        return cls(actual, expected, bound, rows, allowed, is_open) if len(rows) else None

    @property
    def may_be_ties(self) -> bool:
        return len(_rows(self.expected)) <= _FEW_ROWS or self.share <= 1 / 2

    def excuse(self, moved: torch.Tensor, steps: int) -> None:
        x, y, other = (widened(_rows(it)[self.rows]) for it in (self.actual, self.expected, moved))
        # In units of the bound, which for codes is 0.
        unit = self.allowed.clamp_min(torch.finfo(y.dtype).tiny)
        error, jump = (x - y) / unit, ((other - y) / unit).nan_to_num_(0)
        self.is_open &= ~((jump.abs() > steps) & ((x - other).abs() <= self.allowed))
        if self.bound.scale and (width := y.shape[1]) >= _LEAST_WIDTH:
            # A token that goes to another expert changes as a whole.
            has_jumped = jump.abs().kthvalue(width * 3 // 4).values > steps * _JUMPED_ROW
            is_alike = (error - jump).norm(dim=1) <= _UNLIKE * jump.norm(dim=1)
            is_alike &= (error * jump).sum(1) >= _SHARED * jump.square().sum(1)
            is_near = error.abs() <= 1 + 2 * jump.abs().amax(1, keepdim=True)
            self.is_open &= ~((has_jumped & is_alike)[:, None] & is_near)

    def mended(self) -> torch.Tensor:
        """NaN stays, for the comparison to refuse."""
        copy = self.actual.clone(memory_format=torch.contiguous_format)
        x, y = _rows(copy)[self.rows], _rows(self.expected)[self.rows]
        _rows(copy)[self.rows] = y.where((widened(x) - widened(y)).abs() > self.allowed, x)
        return copy


def _rows(output: torch.Tensor) -> torch.Tensor:
    """As a `Scale` has them."""
    shape = shape_in_numbers(output)
    return as_numbers(output).view(-1, shape[-1] if shape and shape[-1] <= _CHUNK_ELEMENTS else 1)
