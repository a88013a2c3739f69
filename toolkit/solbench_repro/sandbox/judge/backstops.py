"""Wrong answers that a stated tolerance lets through, though no rounding or tie explains them."""

from dataclasses import dataclass, field, replace
from functools import partial

import torch

from .arithmetic import Answers, Arithmetic
from .comparison import MatchedCall, OutputBound, WrongValues, compare_outputs
from .fitting import FEW_ELEMENTS, Fit, is_float, movement_rtol
from .nudging import nudge_all
from .scales import Scale, as_numbers

# More than arithmetic in bfloat16 costs.
_LEAST_RTOL = 0.05
_LEAST_MATCHED = 0.75
# What is left of a sum that cancels is far below its tolerance, or moves by its own size.
_NEGLIGIBLE, _MOST_RTOL = 100, 0.5


@dataclass(frozen=True)
class Backstops:
    is_exact: bool = False
    """The reference computes with integers alone, so no element may miss."""
    small: dict[int, Fit] = field(default_factory=dict)
    """By its position, a bound for each output that is typically smaller than its tolerance."""

    @classmethod
    def of(
        cls,
        answers: Answers,
        expected: list[torch.Tensor],
        bounds: list[OutputBound],
        dtypes: set[torch.dtype],
    ) -> "Backstops":
        """`expected` is the answer to that draw, and `dtypes` are its inputs'."""
        if any(bound.tolerance.is_fitted for bound in bounds):
            return cls()
        dtypes = dtypes | {output.dtype for output in expected}
        has_floats = any(dtype.is_floating_point or dtype.is_complex for dtype in dtypes)
        small = [
            at
            for at, (it, bound) in enumerate(zip(expected, bounds, strict=True))
            if is_float(it)
            and bound.tolerance.atol
            and it.numel() >= FEW_ELEMENTS
            and 1 / _NEGLIGIBLE < Scale(it, as_numbers(it)).overall / bound.tolerance.atol <= 1
        ]
        if has_floats and not small:
            return cls()
        seen = Arithmetic()
        moved = seen.watch(answers, partial(nudge_all, dtype=torch.bfloat16))
        if seen.chooses or not moved:
            return cls()
        rtols = {at: _LEAST_RTOL + movement_rtol(expected[at], moved[at]) for at in small}
        fits = {at: Fit(rtol) for at, rtol in rtols.items() if rtol < _MOST_RTOL}
        return cls(not (has_floats or seen.has_floats or seen.scatters), fits)

    def require(self, call: MatchedCall) -> None:
        names, actual, expected, bounds, errors = call
        for at, (name, usual) in enumerate(zip(names, bounds, strict=True)):
            if self.is_exact and errors.matched_ratio < 1:
                bound = OutputBound(replace(usual.tolerance, matched_ratio=1))
                why = "but a reference that computes with integers alone has no rounding"
            elif fit := self.small.get(at):
                tolerance = replace(usual.tolerance, matched_ratio=_LEAST_MATCHED)
                bound = fit.bound(tolerance, expected[at], 1)
                why = f"but its tolerance, {tolerance.atol:.3g}, is larger than a typical element"
            else:
                continue
            try:
                compare_outputs([name], [actual[at]], [expected[at]], [bound])
            except WrongValues as wrong:
                words = f"{wrong} The source's own rule would have passed it, {why}."
                raise WrongValues(at, words, errors, bound) from None
