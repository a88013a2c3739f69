"""The mean of an output whose elements all lie near one value, as a loss's do.

A fitted bound follows that value, so it hides a lost part of a sum. Such an error has one sign
everywhere, where rounding errors cancel.
"""

import math
from contextlib import suppress
from typing import Any

import torch

from ..wire.verdicts import Failure
from .arithmetic import Answers
from .comparison import MatchedCall
from .fitting import Fit
from .nudging import halves, shrink_halves

_CHUNK_ELEMENTS = 2**22


def require_means(call: MatchedCall, fits: list[Fit], answers: Answers) -> None:
    """`answers` are to that call's inputs."""
    if call.errors.matched_ratio < 1 or call.errors.tied_ratio:
        return
    for at, fit in enumerate(fits):
        if not fit.mean_rtol:
            continue
        shift = _shift(call.actual[at], call.expected[at], fit.least_scale)
        if abs(shift) <= fit.mean_rtol:
            continue
        allowed = fit.mean_rtol + _own_shift(answers, at, call.expected[at], fit.least_scale)
        if abs(shift) > allowed:
            words = (
                f"each element is within the bound, but their mean is {abs(shift):.2%} too "
                f"{'large' if shift > 0 else 'small'}, and rounding explains only {allowed:.2%}. "
                "Look for a part of a sum that is lost or counted twice"
            )
            raise call.wrong(at, words)


def _own_shift(answers: Answers, at: int, expected: torch.Tensor, least_scale: float) -> float:
    """By the reference's own roundings, and by that of a factor which all elements share."""
    with suppress(Failure, torch.OutOfMemoryError):
        others = (answers(change)[at] for change in (_widen_halves, shrink_halves))
        return sum(abs(_shift(it, expected, least_scale)) for it in others)
    # The error may then be the reference's.
    return math.inf


def _widen_halves(inputs: list[Any]) -> None:
    for at in halves(inputs):
        inputs[at] = inputs[at].detach().float().requires_grad_(inputs[at].requires_grad)


def _shift(actual: torch.Tensor, expected: torch.Tensor, least_scale: float) -> float:
    """The mean error away from zero, over the mean size."""
    if actual.shape != expected.shape:
        return math.inf
    ours, theirs = (it.flatten().split(_CHUNK_ELEMENTS) for it in (actual, expected))
    sums = []
    for x, y in zip(ours, theirs, strict=True):
        y = y.float().nan_to_num(0, 0, 0)
        errors = (x.float() - y).nan_to_num_(0, 0, 0).mul_(y.sign())
        sums.append(torch.stack([errors.sum(), y.abs().sum()]))
    error, size = torch.stack(sums).sum(0).tolist()
    return error / max(size, least_scale * expected.numel()) if size else 0.0
