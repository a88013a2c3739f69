"""Outputs that differ from an input by less than their bound, as after an optimizer's step.

That input, unchanged, would pass as the answer. So the change itself is held to the reference's.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

from ..wire.verdicts import Failure
from .arithmetic import Answers
from .comparison import MatchedCall
from .fitting import FEW_ELEMENTS, Fit
from .nudging import nudge
from .scales import widened

_CHUNK_ELEMENTS = 2**22
# The bound is relative to an element and to its scale, so it hides a change of twice its rtol.
_HIDDEN_RTOLS = 4
_LEAST_STEPS = 8
# Rounding can lose much of so small a change, but neither all of it nor its direction.
_LEAST_SHARE = 0.1
_REPEATED_SHARE = 0.5


class Update(NamedTuple):
    """`output` and `input` are positions."""

    output: int
    input: int
    input_name: str

    def require(self, call: MatchedCall, inputs: list[Any]) -> None:
        at, given = self.output, inputs[self.input]
        if given.shape != call.expected[at].shape:
            return
        share = _share_made(given, call.actual[at], given, call.expected[at])
        if share is not None and share < _LEAST_SHARE:
            words = (
                f"it makes {share:z.0%} of the change that the reference makes to "
                f"{self.input_name}. That change is within the bound, and so is checked as a whole"
            )
            raise call.wrong(at, words)


def find_updates(
    answers: Answers,
    names: list[str],
    inputs: list[Any],
    expected: list[torch.Tensor],
    fits: list[Fit],
) -> list[Update]:
    """`inputs` are the draw of `answers`, as it was before the reference ran."""
    pairs = (
        Update(at, position, names[position])
        for at, (output, fit) in enumerate(zip(expected, fits, strict=True))
        for position, given in enumerate(inputs)
        if _is_hidden(given, output, fit.rtol)
    )
    return [it for it in pairs if _repeats(it, answers, inputs[it.input], expected[it.output])]


def _share_made(
    start: torch.Tensor, end: torch.Tensor, given: torch.Tensor, expected: torch.Tensor
) -> float | None:
    """How far `start` moved to `end` along the reference's change. None if that is too sparse."""
    along = whole = changed = 0.0
    for made, wanted in zip(_changes(start, end), _changes(given, expected), strict=True):
        sums = torch.stack([made * wanted, wanted.square(), wanted.ne(0).double()]).sum(1).tolist()
        along, whole, changed = along + sums[0], whole + sums[1], changed + sums[2]
    return along / whole if changed >= FEW_ELEMENTS and whole else None


def _is_hidden(given: Any, output: torch.Tensor, rtol: float) -> bool:
    if not (torch.is_tensor(given) and (given.shape, given.dtype) == (output.shape, output.dtype)):
        return False
    if not (rtol and output.is_floating_point() and output.itemsize > 1 and output.numel()):
        return False
    change = _norm(_changes(given, output))
    size = _norm(it.nan_to_num(0, 0, 0) for it in _chunks(output))
    # What moves by a few steps of the arithmetic is only rounded.
    least = _LEAST_STEPS * torch.finfo(widened(output.new_zeros(())).dtype).eps
    return least * size < change < _HIDDEN_RTOLS * rtol * size


def _repeats(update: Update, answers: Answers, given: torch.Tensor, expected: torch.Tensor) -> bool:
    """The reference's own rounding would fall otherwise on a neighbouring input."""
    moved: list[torch.Tensor] = []

    def move(inputs: list[Any]) -> None:
        nudge(inputs, [update.input], 1)
        moved.append(inputs[update.input].detach().clone())

    try:
        answer = answers(move)[update.output]
    except Failure:
        return False
    share = _share_made(moved[0], answer, given, expected) if answer.shape == given.shape else None
    return share is not None and share >= _REPEATED_SHARE


def _changes(before: torch.Tensor, after: torch.Tensor) -> Iterator[torch.Tensor]:
    for start, end in zip(_chunks(before), _chunks(after), strict=True):
        yield (end - start.to(end.device)).nan_to_num_(0, 0, 0)


def _chunks(tensor: torch.Tensor) -> Iterator[torch.Tensor]:
    return (it.double() for it in tensor.detach().flatten().split(_CHUNK_ELEMENTS))


def _norm(chunks: Iterator[torch.Tensor]) -> float:
    return float(torch.stack([it.norm() for it in chunks]).norm())
