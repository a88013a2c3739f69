"""SOL-ExecBench's rule for when an output is correct."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch

from ..wire.plans import ErrorBounds
from ..wire.verdicts import Cause, Errors, Failure
from .float4 import unpack_float4

# float32 counts exactly up to here.
_CHUNK_ELEMENTS = 2**24


class WrongValues(Failure):
    """`position` is that of the output at fault."""

    def __init__(self, position: int, message: str, errors: Errors):
        super().__init__(Cause.WRONG_VALUES, message, errors)
        self.position = position


class Deviation(NamedTuple):
    """One chunk of an output, in a type that is wide enough to compare in."""

    actual: torch.Tensor
    expected: torch.Tensor
    error: torch.Tensor
    magnitude: torch.Tensor
    is_outside: torch.Tensor
    compared: torch.Tensor
    """How many elements are not exempt."""


def compare_outputs(
    names: Sequence[str],
    actual: Sequence[torch.Tensor],
    expected: Sequence[torch.Tensor],
    tolerance: ErrorBounds,
) -> Errors:
    """Return the errors reached, or raise the Failure."""
    require_same_layout(names, actual, expected)
    worst = Errors()
    for position, (name, ours, theirs) in enumerate(zip(names, actual, expected, strict=True)):
        errors, fault = _compare(ours, theirs, tolerance)
        if fault:
            raise WrongValues(position, f"Output {name}: {fault}.", errors)
        worst = worst.worst_with(errors)
    return worst


def require_same_layout(
    names: Sequence[str], actual: Sequence[torch.Tensor], expected: Sequence[torch.Tensor]
) -> None:
    for name, ours, theirs in zip(names, actual, expected, strict=True):
        if ours.shape != theirs.shape:
            raise Failure(
                Cause.WRONG_SHAPE,
                f"Output {name} is {list(ours.shape)}, the reference's {list(theirs.shape)}.",
            )
        if ours.dtype != theirs.dtype:
            raise Failure(
                Cause.WRONG_DTYPE, f"Output {name} is {ours.dtype}, the reference's {theirs.dtype}."
            )


def as_numbers(tensor: torch.Tensor) -> torch.Tensor:
    """One row, in a dtype that torch can convert."""
    if tensor.is_complex():
        return torch.view_as_real(tensor).flatten()
    return unpack_float4(tensor) if tensor.dtype == torch.float4_e2m1fn_x2 else tensor.flatten()


def largest_magnitude(tensor: torch.Tensor) -> float:
    """NaN if it holds one."""
    chunks = as_numbers(tensor).split(_CHUNK_ELEMENTS) if tensor.numel() else ()
    peaks = [chunk.double().abs().max() for chunk in chunks]
    return float(torch.stack(peaks).max()) if peaks else 0.0


def _compare(
    actual: torch.Tensor, expected: torch.Tensor, tolerance: ErrorBounds
) -> tuple[Errors, str | None]:
    if expected.numel() == 0:
        return Errors(), None
    chunks = zip(
        as_numbers(actual).split(_CHUNK_ELEMENTS),
        as_numbers(expected).split(_CHUNK_ELEMENTS),
        strict=True,
    )
    # Gathered on the device, so that one wait serves the whole output.
    rows = torch.stack([torch.stack([*_measure(x, y, tolerance)]) for x, y in chunks]).tolist()
    counts, bad, peaks, expected_peaks, norms, error_norms, absolute, relative = zip(
        *rows, strict=True
    )

    if any(math.isnan(peak) for peak in peaks + expected_peaks):
        return Errors(matched_ratio=0.0, has_nan=True), "it holds NaN"
    if math.inf in peaks + expected_peaks:
        return Errors(matched_ratio=0.0, has_inf=True), "it holds an infinity"
    ratio = 1 - sum(bad) / max(sum(counts), 1)
    norm = _finite(math.hypot(*norms))
    if max(peaks) == 0 and max(expected_peaks) > 0:
        return Errors(norm, norm, ratio), "it is all zeros, and the reference's is not"
    outliers = ratio < 1 and max(absolute) > norm / math.sqrt(sum(counts))
    errors = Errors(
        _finite(max(absolute)),
        _finite(max(relative)),
        ratio,
        relative_rms_error=_finite(_finite(math.hypot(*error_norms)) / norm) if norm else 0.0,
        has_outliers=outliers,
    )
    if ratio < tolerance.matched_ratio:
        return errors, (
            f"{ratio:.2%} of the elements match, and {tolerance.matched_ratio:.2%} must "
            f"(largest error {errors.max_absolute_error:.3g})"
        )
    if tolerance.error_cap is not None and errors.max_absolute_error > tolerance.error_cap:
        return errors, f"an error of {errors.max_absolute_error:.3g} is over the cap"
    return errors, None


def deviation(actual: torch.Tensor, expected: torch.Tensor, tolerance: ErrorBounds) -> Deviation:
    is_integer = not expected.dtype.is_floating_point
    # float32 would blur float64, and integers above 2**24.
    wide = torch.float64 if is_integer or expected.dtype == torch.float64 else torch.float32
    x, y = actual.to(wide), expected.to(wide)
    count = x.new_full((), len(x))
    if tolerance.allow_negative_inf:
        exempt = x.isneginf() & y.isneginf()
        x, y, count = x.masked_fill(exempt, 0), y.masked_fill(exempt, 0), count - exempt.sum()
    error, magnitude = (x - y).abs_(), y.abs()
    if is_integer:
        error = torch.maximum(error, (actual != expected).to(wide))
    rtol = tolerance.integer_rtol if is_integer else tolerance.rtol
    bound = magnitude * rtol
    combine = bound.clamp_min_ if tolerance.takes_larger else bound.add_
    is_outside = error > combine(tolerance.atol)
    return Deviation(x, y, error, magnitude, is_outside, count)


def _measure(
    actual: torch.Tensor, expected: torch.Tensor, tolerance: ErrorBounds
) -> Iterator[torch.Tensor]:
    x, y, error, magnitude, is_outside, count = deviation(actual, expected, tolerance)
    yield count
    yield is_outside.sum(dtype=x.dtype)
    del is_outside
    yield torch.linalg.vector_norm(x, math.inf)
    yield magnitude.max()
    yield torch.linalg.vector_norm(y)
    yield torch.linalg.vector_norm(error)
    yield error.max()
    floor = max(tolerance.atol, torch.finfo(error.dtype).tiny)
    yield error.div_(magnitude.clamp_(min=floor)).max()


def _finite(value: float) -> float:
    """The difference of two finite values can overflow, and JSON has no infinity."""
    return min(value, torch.finfo(torch.float64).max)
