"""SOL-ExecBench's rule for when an output is correct."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch

from ..wire.plans import ErrorBounds
from ..wire.verdicts import Cause, Errors, Failure
from .scales import Scale, widened
from .scales import as_numbers as as_numbers

# float32 counts exactly up to here.
_CHUNK_ELEMENTS = 2**24
ALL_ZEROS = "it is all zeros, and the reference's is not"


class OutputBound(NamedTuple):
    tolerance: ErrorBounds
    scale: Scale | None = None
    """With one, the absolute part grows where the output is larger than it is overall."""
    allows_ties: bool = False
    """An element may miss it where rounding the inputs makes the reference jump too."""
    allows_tf32: bool = False

    def chunk_size(self, elements: int) -> int:
        return self.scale.whole_rows(elements) if self.scale else elements

    @property
    def words(self) -> str:
        atol, rtol = self.tolerance.atol, self.tolerance.rtol
        if self.scale:
            return f"{rtol:.3g} * (|expected| + scale), with a scale of {atol / rtol:.3g} or more"
        if self.tolerance.takes_larger:
            return f"the larger of {atol:.3g} and {rtol:.3g} * |expected|"
        return f"{atol:.3g} + {rtol:.3g} * |expected|"


class WrongValues(Failure):
    """`position` is that of the output at fault."""

    def __init__(self, position: int, message: str, errors: Errors, bound: OutputBound):
        super().__init__(Cause.WRONG_VALUES, message, errors)
        self.position, self.bound = position, bound


class MatchedCall(NamedTuple):
    """A call that is within its tolerance, for the rules that may fail it all the same."""

    names: list[str]
    actual: list[torch.Tensor]
    expected: list[torch.Tensor]
    bounds: list[OutputBound]
    errors: Errors

    def wrong(self, at: int, words: str) -> WrongValues:
        return WrongValues(at, f"Output {self.names[at]}: {words}.", self.errors, self.bounds[at])


class Deviation(NamedTuple):
    """One chunk of an output, in a type that is wide enough to compare in."""

    actual: torch.Tensor
    expected: torch.Tensor
    error: torch.Tensor
    magnitude: torch.Tensor
    allowed: torch.Tensor
    is_outside: torch.Tensor
    compared: torch.Tensor
    """How many elements are not exempt."""


def compare_outputs(
    names: Sequence[str],
    actual: Sequence[torch.Tensor],
    expected: Sequence[torch.Tensor],
    tolerance: ErrorBounds | Sequence[OutputBound],
    first: int = 0,
) -> Errors:
    """Return the errors reached, or raise the Failure. Outputs before `first` are left out."""
    require_same_layout(names, actual, expected)
    worst = Errors()
    for position in range(first, len(names)):
        name, ours, theirs = names[position], actual[position], expected[position]
        bound = (
            OutputBound(tolerance) if isinstance(tolerance, ErrorBounds) else tolerance[position]
        )
        errors, fault = _compare(ours, theirs, bound)
        if fault:
            raise WrongValues(position, f"Output {name}: {fault}.", errors, bound)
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


def largest_magnitude(tensor: torch.Tensor) -> float:
    """NaN if it holds one."""
    chunks = as_numbers(tensor).split(_CHUNK_ELEMENTS) if tensor.numel() else ()
    peaks = [widened(chunk).abs().max() for chunk in chunks]
    return float(torch.stack(peaks).max()) if peaks else 0.0


def _compare(
    actual: torch.Tensor, expected: torch.Tensor, bound: OutputBound
) -> tuple[Errors, str | None]:
    if expected.numel() == 0:
        return Errors(), None
    tolerance, size = bound.tolerance, bound.chunk_size(_CHUNK_ELEMENTS)
    chunks = zip(as_numbers(actual).split(size), as_numbers(expected).split(size), strict=True)
    # Gathered on the device, so that one wait serves the whole output.
    rows = torch.stack([torch.stack([*_measure(x, y, bound)]) for x, y in chunks]).tolist()
    counts, bad, peaks, expected_peaks, norms, error_norms, absolute, relative = zip(
        *rows, strict=True
    )

    if any(math.isnan(peak) for peak in peaks + expected_peaks):
        holder = "it" if any(map(math.isnan, peaks)) else "only the reference's"
        return Errors(matched_ratio=0.0, has_nan=True), f"{holder} holds NaN"
    if math.inf in peaks + expected_peaks:
        words = "it holds an infinity" if math.inf in peaks else "it lacks the reference's infinity"
        return Errors(matched_ratio=0.0, has_inf=True), words
    ratio = 1 - sum(bad) / max(sum(counts), 1)
    norm = _finite(math.hypot(*norms))
    if max(peaks) == 0 and max(expected_peaks) > 0:
        return Errors(norm, norm, ratio), ALL_ZEROS
    outliers = ratio < 1 and max(absolute) > norm / math.sqrt(sum(counts))
    errors = Errors(
        _finite(max(absolute)),
        _finite(max(relative)),
        ratio,
        relative_rms_error=_finite(_finite(math.hypot(*error_norms)) / norm) if norm else 0.0,
        has_outliers=outliers,
        allows_tf32=bound.allows_tf32 and expected.dtype == torch.float32,
    )
    if ratio < tolerance.matched_ratio:
        is_exact = not (
            expected.is_floating_point() or expected.is_complex() or tolerance.atol >= 1
        )
        is_exact = is_exact and not tolerance.integer_rtol
        return errors, (
            f"{_shortfall(int(sum(bad)), int(sum(counts)), tolerance.matched_ratio)} "
            f"(largest error {errors.max_absolute_error:.3g}; "
            f"{'integers are exact' if is_exact else f'the bound is {bound.words}'})"
        )
    if tolerance.error_cap is not None and errors.max_absolute_error > tolerance.error_cap:
        return errors, f"an error of {errors.max_absolute_error:.3g} is over the cap"
    return errors, None


def _shortfall(wrong: int, count: int, needed: float) -> str:
    if count == 1:
        return "its one element does not match"
    matched, must = f"{1 - wrong / count:.2%}", f"{needed:.2%}"
    if matched != must:
        return f"{matched} of the elements match, and {must} must"
    allowed = min(math.floor(count - needed * count), wrong - 1)
    return f"{wrong:,} of {count:,} elements {'do' if wrong > 1 else 'does'} not match, and " + (
        f"only {allowed:,} may miss" if allowed else "all must"
    )


def deviation(
    actual: torch.Tensor, expected: torch.Tensor, bound: OutputBound | ErrorBounds
) -> Deviation:
    """With a scale, the chunks must be of whole rows."""
    bound = OutputBound(bound) if isinstance(bound, ErrorBounds) else bound
    tolerance, is_integer = bound.tolerance, not expected.dtype.is_floating_point
    x, y = widened(actual), widened(expected)
    count = x.new_full((), len(x))
    if tolerance.allow_negative_inf:
        exempt = x.isneginf() & y.isneginf()
        x, y, count = x.masked_fill(exempt, 0), y.masked_fill(exempt, 0), count - exempt.sum()
    error, magnitude = (x - y).abs_(), y.abs()
    if is_integer:
        error = torch.maximum(error, (actual != expected).to(y.dtype))
    rtol = tolerance.integer_rtol if is_integer else tolerance.rtol
    if bound.scale:
        most = bound.scale.around(y).mul_(rtol).clamp_min_(tolerance.atol)
        most.add_(magnitude, alpha=rtol)
    elif tolerance.takes_larger:
        most = (magnitude * rtol).clamp_min_(tolerance.atol)
    else:
        most = (magnitude * rtol).add_(tolerance.atol)
    return Deviation(x, y, error, magnitude, most, error > most, count)


def _measure(
    actual: torch.Tensor, expected: torch.Tensor, bound: OutputBound
) -> Iterator[torch.Tensor]:
    x, y, error, magnitude, allowed, is_outside, count = deviation(actual, expected, bound)
    yield count
    yield is_outside.sum(dtype=x.dtype)
    del allowed, is_outside
    yield torch.linalg.vector_norm(x, math.inf)
    yield magnitude.max()
    yield torch.linalg.vector_norm(y)
    yield torch.linalg.vector_norm(error)
    yield error.max()
    floor = max(bound.tolerance.atol, torch.finfo(error.dtype).tiny)
    yield error.div_(magnitude.clamp_(min=floor)).max()


def _finite(value: float) -> float:
    """The difference of two finite values can overflow, and JSON has no infinity."""
    return min(value, torch.finfo(torch.float64).max)
