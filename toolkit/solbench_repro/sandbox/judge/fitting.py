"""A bound for each output of a problem that states none.

An element may be off by `rtol * (abs(y) + scale)`. `rtol` is what its dtype allows, and what the
rounding of the inputs does to the reference's own output.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

import torch

from ..wire.plans import RTOL_OF_DTYPE, ErrorBounds
from ..wire.verdicts import Failure
from .arithmetic import Answers, Arithmetic, Change
from .comparison import OutputBound
from .nudging import HALVES, nudge_all, shrink_halves
from .scales import Scale, as_numbers, widened

_CHUNK_ELEMENTS = 2**22
_SAMPLED_ELEMENTS = 2**16
# A whole step moves an input over three times as far as rounding does, so this is ample.
_MOVEMENTS_ALLOWED = 6
_LARGEST_ALLOWED = 1.5
# One draw says little of an output that is smaller, such as a lone sum that may be near zero.
FEW_ELEMENTS = 64
_MORE_DRAWS = 3
_JUMP = 4
# Tensor cores cut TF32's digits off, so its errors add up where random ones would cancel.
_TF32_RTOL = 2e-3
_MEAN_SHARE = 1 / 3
_WIDEST_SPREAD = 0.25
# On the CPU, torch's own mean cross-entropy is about that far from the one in float32.
_LONE_STEPS = 2


@dataclass(frozen=True)
class Fit:
    rtol: float = 0.0
    least_scale: float = 0.0
    allows_ties: bool = False
    allows_tf32: bool = False
    mean_rtol: float = 0.0
    """A closer bound on the mean of an output whose elements all lie near one value."""

    def bound(self, tolerance: ErrorBounds, expected: torch.Tensor, growth: float) -> OutputBound:
        # A problem that states a share has said what it allows.
        allows = self.allows_ties and tolerance.matched_ratio == 1, self.allows_tf32
        if not (self.rtol and expected.numel() and is_float(expected)):
            return OutputBound(replace(tolerance, atol=0, rtol=0), None, *allows)
        numbers, rtol = as_numbers(expected), self.rtol * growth
        scale, limits = Scale(expected, numbers), torch.finfo(numbers.dtype)
        # GPUs flush float32's subnormals to zero. Narrower types keep theirs.
        least = max(limits.tiny * limits.eps, min(limits.tiny, torch.finfo(torch.float32).tiny))
        atol = max(rtol * max(scale.overall, self.least_scale), least)
        return OutputBound(replace(tolerance, atol=atol, rtol=rtol), scale, *allows)


def fit_outputs(
    draws: Iterator[Answers], known: list[torch.Tensor] | None, dtypes: set[torch.dtype]
) -> list[Fit]:
    """`known` is the answer to the first draw, if it is at hand. `dtypes` are the inputs'."""
    answers = next(draws)
    expected = known or answers(None)
    # Tensor cores add up float8 products in fewer bits than float32 has.
    has_codes = any(dtype.is_floating_point and dtype.itemsize == 1 for dtype in dtypes)
    least_rtol = RTOL_OF_DTYPE["float16"] if has_codes else 0
    rtols = [rtol and max(rtol, least_rtol) for rtol in map(_rtol_of, expected)]
    if not any(rtols) and all(output.dtype != torch.int8 for output in expected):
        return [Fit()] * len(expected)
    seen = Arithmetic()
    nudged = seen.watch(answers, nudge_all)
    in_tf32 = seen.multiplies_matrices and torch.float32 in dtypes
    round_all = partial(nudge_all, in_tf32=in_tf32)
    if in_tf32:
        nudged = []
        outputs = zip(rtols, expected, strict=True)
        rtols = [
            max(rtol, _TF32_RTOL) if it.dtype == torch.float32 else rtol for rtol, it in outputs
        ]
    few = [at for at, it in enumerate(expected) if rtols[at] and 0 < it.numel() < FEW_ELEMENTS]
    pairs = {at: list[tuple[torch.Tensor, torch.Tensor]]() for at in few}
    for other in islice(draws, _MORE_DRAWS if few else 0):
        before = [output.clone() for at, output in enumerate(other(None)) if at in few]
        after = or_else(other, round_all, [])
        for at, output in zip(few, before, strict=True):
            pairs[at].append((output, after[at].clone() if after else output))
        del after
    least_scales = [0.0] * len(expected)
    drawn = [[it, *(other for other, _ in pairs.get(at, []))] for at, it in enumerate(expected)]
    for at in few:
        least_scales[at] = max(Scale(it, as_numbers(it)).overall for it in drawn[at] if it.numel())

    def movements(change: Change) -> list[torch.Tensor]:
        return list(map(_movement, expected, or_else(answers, change, expected), least_scales))

    moved = list(map(_movement, expected, nudged, least_scales)) or movements(round_all)
    del nudged
    for at in few:
        moved[at] = torch.cat([moved[at], *(_movement(*it, least_scales[at]) for it in pairs[at])])
    coarsest = max((torch.finfo(it).eps for it in dtypes if it in HALVES), default=0)
    if any(0 < rtol < coarsest / 2 for rtol in rtols):
        # Random roundings cancel in a mean. That of a shared factor does not.
        drifts = movements(shrink_halves)
        rtols = [
            rtol and max(rtol, min(coarsest / 2, _MOVEMENTS_ALLOWED * _typical(drift)))
            for rtol, drift in zip(rtols, drifts, strict=True)
        ]
    fits = []
    for each, fit in zip(drawn, map(_fit, rtols, moved, least_scales), strict=True):
        # int8 holds a quantiser's codes. Indices and masks stay exact.
        may_tie = seen.chooses and (bool(fit.rtol) or each[0].dtype == torch.int8)
        fit = replace(fit, allows_ties=fit.allows_ties or may_tie, allows_tf32=in_tf32)
        is_smooth = not (fit.allows_ties or has_codes)
        fits.append(replace(fit, mean_rtol=_mean_rtol(fit.rtol, each) if is_smooth else 0))
    return fits


def movement_rtol(before: torch.Tensor, after: torch.Tensor) -> float:
    """The part of a bound that allows for such a movement."""
    return _MOVEMENTS_ALLOWED * _typical(_movement(before, after, 0))


def or_else(
    answers: Answers, change: Change | None, default: list[torch.Tensor]
) -> list[torch.Tensor]:
    try:
        return answers(change)
    except Failure:  # The changed inputs have left the reference's domain.
        return default


def _fit(rtol: float, movement: torch.Tensor, least_scale: float) -> Fit:
    if not rtol:
        return Fit()
    rtol += _MOVEMENTS_ALLOWED * _typical(movement)
    largest = float(movement.max()) if len(movement) else 0.0
    has_jumps = largest > _JUMP * rtol
    # Through a high power, a few elements move far more than the rest.
    rtol = rtol if has_jumps else max(rtol, _LARGEST_ALLOWED * largest)
    return Fit(float(f"{rtol:.3g}"), least_scale, has_jumps)


def _mean_rtol(rtol: float, drawn: list[torch.Tensor]) -> float:
    """`drawn` are one output in each draw. The bound of a wider dtype is close as it is."""
    if drawn[0].dtype not in HALVES:
        return 0.0
    sample = torch.cat([it.flatten()[:: it.numel() // _SAMPLED_ELEMENTS + 1] for it in drawn])
    # A loss is zero for the tokens that are ignored.
    sample = sample[(sample != 0) & sample.isfinite()].double()
    is_few = drawn[0].numel() < FEW_ELEMENTS
    if len(sample) <= (_MORE_DRAWS if is_few else FEW_ELEMENTS // 2):
        return 0.0
    spread, step = float(sample.std() / sample.mean().abs()), torch.finfo(drawn[0].dtype).eps
    if spread > _WIDEST_SPREAD:
        return 0.0
    # Roundings cancel only among many elements that differ by more than a step.
    return _MEAN_SHARE * rtol + (_LONE_STEPS * step if is_few or spread < step else 0)


def _movement(before: torch.Tensor, after: torch.Tensor, least_scale: float) -> torch.Tensor:
    """Of the furthest element and a sample of those that are not zero, over size and scale."""
    if not (before.numel() and before.shape == after.shape and is_float(before)):
        return torch.zeros(0, device="cpu")
    numbers = as_numbers(before)
    scale, chance = Scale(before, numbers), torch.Generator().manual_seed(0)
    size, share = scale.whole_rows(_CHUNK_ELEMENTS), _SAMPLED_ELEMENTS / len(numbers)
    samples = []
    for ours, theirs in zip(numbers.split(size), as_numbers(after).split(size), strict=True):
        y = widened(ours)
        ratios = (widened(theirs) - y).abs_()
        ratios /= scale.around(ours).clamp_min_(least_scale).add_(y.abs())
        samples.append(ratios.nan_to_num_(0, 0).max().float().cpu().view(1))
        if share < 1:
            count = math.ceil(share * len(y))
            picks = torch.randint(len(y), [count], generator=chance, device="cpu").to(y.device)
            y, ratios = y[picks], ratios[picks]
        samples.append(ratios[(y != 0) & y.isfinite()].float().cpu())
    return torch.cat(samples)


def _typical(movement: torch.Tensor) -> float:
    """Its root mean square, without the jumps of a tie or a threshold: no bound should span one."""
    if not len(movement):
        return 0.0
    most = _JUMP * float(movement.quantile(0.75, interpolation="higher"))
    return float(movement[movement <= most].square().mean().sqrt())


def is_float(tensor: torch.Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


def _rtol_of(output: torch.Tensor) -> float:
    """0 for the codes of float4 and for shared exponents, which are exact."""
    return RTOL_OF_DTYPE.get(str(output.dtype).removeprefix("torch."), 0.0)
