"""Where an output that failed its comparison is wrong, in words."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import torch

from ..wire.verdicts import Failure
from .comparison import OutputBound, WrongValues, deviation
from .scales import as_numbers, shape_in_numbers

# A quarter of the comparison's, which leaves room for 64-bit indices.
_CHUNK_ELEMENTS = 2**22
_MOSTLY = 0.8
_WHERE = "in the problem's TOLERANCE or workload.jsonl"
_TF32_ERROR = 5e-3
_WORST_SHOWN = 5
_RANGES_SHOWN = 4
_NOUNS = {1: ("position",), 2: ("row", "column")}


def explained(
    failure: Failure,
    actual: Sequence[torch.Tensor],
    expected: Sequence[torch.Tensor],
    inputs: Mapping[str, Any],
) -> Failure:
    """The verdict stands even if there is no memory to explain it. `inputs` are as drawn."""
    if isinstance(failure, WrongValues):
        with suppress(MemoryError, RuntimeError):
            ours, theirs = actual[failure.position], expected[failure.position]
            lines = _describe(ours, theirs, failure.bound)
            lines += _unchanged(ours, inputs) or _advice(failure, theirs.dtype)
            return Failure(failure.cause, "\n".join([str(failure), *lines]), failure.errors)
    return failure


def _unchanged(output: torch.Tensor, inputs: Mapping[str, Any]) -> list[str]:
    """A step that was left out can look like a rounding error, and no wider bound mends it."""
    kind = output.shape, output.dtype, output.device
    for name, given in inputs.items():
        is_alike = torch.is_tensor(given) and (given.shape, given.dtype, given.device) == kind
        if is_alike and output.numel() > 1 and output.equal(given):
            return [f"It holds the input {name}, unchanged."]
    return []


def _advice(failure: WrongValues, dtype: torch.dtype) -> list[str]:
    """For an output that misses a fitted bound in few places, or narrowly."""
    bound, errors = failure.bound, failure.errors
    if not (bound.tolerance.is_fitted and errors):
        return []
    if errors.matched_ratio > _MOSTLY and bound.tolerance.matched_ratio == 1:
        if bound.allows_ties:
            return ["Ties were allowed for, and do not explain all of these."]
        if not (dtype.is_floating_point or dtype.is_complex):
            return [f"If these are ties, set a required_matched_ratio below 1 {_WHERE}."]
    is_tf32_sized = bound.tolerance.rtol < errors.relative_rms_error < _TF32_ERROR
    if dtype == torch.float32 and is_tf32_sized and not bound.allows_tf32:
        return [
            "The error is of TF32's size, but no matrix product was seen in the reference. If "
            f"it has one, state a tolerance {_WHERE}."
        ]
    return []


class _Axis:
    """The places along one axis that hold a wrong element. Of a very long one, only their span."""

    def __init__(self, size: int, stride: int, device: torch.device):
        self._size, self._stride = size, stride
        self._first, self._last = size, -1
        is_short = size <= _CHUNK_ELEMENTS
        self._marks = torch.zeros(size, dtype=torch.bool, device=device) if is_short else None

    def place(self, element: int) -> int:
        return element // self._stride % self._size

    def mark(self, elements: torch.Tensor) -> None:
        places = (elements // self._stride).remainder_(self._size)
        self._first = min(self._first, int(places.min()))
        self._last = max(self._last, int(places.max()))
        if self._marks is not None:
            self._marks.index_fill_(0, places, True)

    def words(self, noun: str) -> str | None:
        """None if they are everywhere."""
        first, last = self._first, self._last
        if first == last:
            return f"{noun} {first}" if self._size > 1 else None
        span = f"{noun}s between {first} and {last}"
        if self._marks is None:
            return span if last - first + 1 < self._size else None
        places = self._marks.nonzero().flatten()
        if len(places) == self._size:
            return None
        steps = places.diff()
        gaps = (steps > 1).nonzero().flatten()
        if len(gaps) < _RANGES_SHOWN:
            starts, ends = [first, *places[gaps + 1].tolist()], [*places[gaps].tolist(), last]
            ranges = (f"{a} to {b}" if a < b else f"{a}" for a, b in zip(starts, ends, strict=True))
            return f"{noun}s {', '.join(ranges)}"
        if steps.min() == steps.max():
            return f"{noun}s {first} to {last} in steps of {int(steps[0])}"
        # Along a lone axis, their count is that of the wrong elements.
        return span if noun == "position" else f"{len(places):,} {span}"


def _describe(actual: torch.Tensor, expected: torch.Tensor, bound: OutputBound) -> list[str]:
    shape, ours, theirs = shape_in_numbers(expected), as_numbers(actual), as_numbers(expected)
    axes = [_Axis(size, math.prod(shape[at + 1 :]), ours.device) for at, size in enumerate(shape)]
    count = 0
    worst: list[tuple[float, int]] = []
    size = bound.chunk_size(_CHUNK_ELEMENTS)
    for start in range(0, len(ours), size):
        chunk = slice(start, start + size)
        elements, errors = _wrong(ours[chunk], theirs[chunk], bound)
        if not len(elements):
            continue
        count += len(elements)
        elements += start
        for axis in axes:
            axis.mark(elements)
        top = errors.topk(min(_WORST_SHOWN, len(errors)))
        worst += zip((-top.values).tolist(), elements[top.indices].tolist(), strict=True)
        worst = sorted(worst)[:_WORST_SHOWN]
    if not count:
        return []
    if len(ours) == 1:
        return [f"It is {_number(ours)}, and the reference's is {_number(theirs)}."]
    rows = [
        (str([axis.place(at) for axis in axes]), _number(theirs[at]), _number(ours[at]))
        for _, at in worst
    ]
    where = _where(axes) if count < len(ours) else ""
    summary = f"Wrong: {count:,} of {len(ours):,} elements of {shape}{where}. The worst:"
    return [summary, *_table([("index", "expected", "actual"), *rows])]


def _wrong(
    actual: torch.Tensor, expected: torch.Tensor, bound: OutputBound
) -> tuple[torch.Tensor, torch.Tensor]:
    """The indices of a chunk's wrong elements, and their errors. That of a NaN is infinite."""
    found = deviation(actual, expected, bound)
    is_wrong = found.is_outside | ~found.error.isfinite()
    if (cap := bound.tolerance.error_cap) is not None:
        is_wrong |= found.error > cap
    elements = is_wrong.nonzero().flatten()
    return elements, found.error[elements].nan_to_num_(math.inf, math.inf)


def _where(axes: list[_Axis]) -> str:
    nouns = _NOUNS.get(len(axes)) or [f"axis {at}'s position" for at in range(len(axes))]
    parts = [words for axis, noun in zip(axes, nouns, strict=True) if (words := axis.words(noun))]
    return f", all in {' and '.join(parts)}" if parts else ", spread along every axis"


def _number(element: torch.Tensor) -> str:
    value = element.item()
    return f"{value:.8g}" if isinstance(value, float) and element.itemsize < 8 else str(value)


def _table(rows: list[tuple[str, str, str]]) -> list[str]:
    index, expected, actual = (max(map(len, column)) for column in zip(*rows, strict=True))
    return [f"  {a:<{index}}  {b:>{expected}}  {c:>{actual}}" for a, b, c in rows]
