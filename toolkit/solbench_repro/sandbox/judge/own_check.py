"""A problem's own check, for outputs that no tolerance can judge, such as samples or indices."""

import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from ..shared.diagnosis import describe
from ..wire.verdicts import Cause, Errors, Failure
from .comparison import largest_magnitude, require_same_layout


class OwnCheck:
    def __init__(self, function: Callable[..., Any]):
        self._function = function
        self.takes_history = "history" in inspect.signature(function).parameters
        self._takes_any_dtype = getattr(function, "takes_any_dtype", False)

    def require(
        self,
        names: Sequence[str],
        inputs: list[Any],
        actual: list[torch.Tensor],
        expected: list[torch.Tensor],
        history: list[Any],
    ) -> None:
        """`history` is the check's to fill, and comes back with each call that belongs with it."""
        pairs = zip(actual, expected, strict=True)
        if not (self._takes_any_dtype and all(one.shape == other.shape for one, other in pairs)):
            require_same_layout(names, actual, expected)
        # NaN is on the passing side of every `>`.
        for name, ours, theirs in zip(names, actual, expected, strict=True):
            if math.isnan(largest_magnitude(ours)) and not math.isnan(largest_magnitude(theirs)):
                errors = Errors(matched_ratio=0.0, has_nan=True)
                raise Failure(Cause.WRONG_VALUES, f"Output {name}: it holds NaN.", errors)
        try:
            objection = self._objection(inputs, actual, expected, history)
        except Failure:
            # A dtype that it cannot compute with is the solution's choice.
            require_same_layout(names, actual, expected)
            raise
        if objection is not None:
            words = f"The problem's own check rejects it. {objection:.2000}".strip()
            raise Failure(Cause.WRONG_VALUES, words, Errors(matched_ratio=0.0, is_measured=False))

    def _objection(
        self,
        inputs: list[Any],
        actual: list[torch.Tensor],
        expected: list[torch.Tensor],
        history: list[Any],
    ) -> str | None:
        outputs = (actual, expected) if actual[1:] else (actual[0], expected[0])
        more = {"history": history} if self.takes_history else {}
        try:
            answer = self._function(inputs, *outputs, **more)
            if isinstance(answer, str):
                return answer
            if isinstance(answer, tuple | list):
                raise TypeError("it must return None, a bool or a message, and not several values")
            return None if answer is None or answer else ""
        except AssertionError as error:
            return str(error)
        except torch.OutOfMemoryError:
            raise
        except (Exception, SystemExit) as error:
            words = f"The problem's own check failed, and so gave no verdict. {describe(error)}"
            raise Failure(Cause.REFERENCE_FAILED, words) from None
