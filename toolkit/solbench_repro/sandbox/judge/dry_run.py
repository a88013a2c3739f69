"""Trying a workload on the reference alone, before any solution code has run.

This finds a broken problem early, so that no solution is blamed for it. It also has the reference's
JIT compilers done with their caches before a solution could write to them.
"""

import secrets
from collections.abc import Callable
from functools import partial
from itertools import count
from time import perf_counter
from typing import Any

import torch

from ..shared.layouts import bytes_of, lay_out
from ..wire.to_judge import DryRunReport
from ..wire.verdicts import Cause, Failure, Flag
from . import weak_checks
from .backstops import Backstops
from .fitting import fit_outputs
from .nudging import is_rounded, nudge
from .recurrence import Recurrence, gross_places
from .reference import Oracle, false_declaration
from .traffic import written_bytes
from .updates import find_updates

# These seed the inputs, which are the same in every run.
FIXED_NONCE, _FIRST_DRAW, _SECOND_DRAW = "rehearsal", "rehearsal/0", "rehearsal/1"
_SAMPLED_BYTES = 2**16
_CHUNK_BYTES = 2**24


def dry_run(oracle: Oracle, *, strict: bool) -> DryRunReport:
    """It holds one draw at a time, since a large one may fill a quarter of the GPU."""
    findings = oracle.findings
    findings.written, findings.fits, findings.recurrence = {}, [], Recurrence()
    findings.updates = []
    other_prints = list(map(fingerprint, oracle.inputs(_SECOND_DRAW)))
    started = perf_counter()
    inputs = oracle.inputs(_FIRST_DRAW)
    draw_seconds, prints = perf_counter() - started, list(map(fingerprint, inputs))
    names = [plan.name for plan in oracle.case.inputs]
    same = [one == other for one, other in zip(prints, other_prints, strict=True)]
    tensors = [at for at, it in enumerate(inputs) if torch.is_tensor(it) and it.numel()]
    fixed = {at: weak_checks.is_all_ones(inputs[at]) for at in tensors if same[at]}
    fixed_floats = [at for at in fixed if is_rounded(inputs[at])]
    dtypes = {inputs[at].dtype for at in tensors}
    input_bytes = lay_out([value for value in inputs if torch.is_tensor(value)])[1]
    kept = oracle.kept_for_check(inputs)
    given = {at: inputs[at].detach() for at in tensors}
    expected = oracle.expected(inputs)
    written = written_bytes(inputs, expected)
    del inputs
    if oracle.is_current:
        expected += _take_written_inputs(oracle, given, prints, expected)
    del given
    oracle.require_finite(expected)
    output_bytes = sum(output.nbytes for output in expected)
    written_input_bytes = sum(output.nbytes for output in expected[len(oracle.case.outputs) :])
    is_own_checked = oracle.has_own_check and not (findings.written and oracle.case.outputs)
    if oracle.case.tolerance.is_fitted and not is_own_checked:
        repeats = list(map(fingerprint, oracle.inputs(_FIRST_DRAW))) == prints
        draws = (_Answers(oracle, repeats, f"rehearsal/{number}") for number in count())
        findings.fits = fit_outputs(draws, expected if repeats else None, dtypes)
    call_seconds, draws_repeat = _require_repeatable(oracle, prints, kept, expected)
    if oracle.is_current and draws_repeat and not oracle.has_own_check:
        answers = _Answers(oracle, draws_repeat, _FIRST_DRAW)
        findings.backstops = Backstops.of(answers, expected, oracle.bounds(expected), dtypes)
        if findings.fits:
            drawn = oracle.inputs(_FIRST_DRAW)
            findings.updates = find_updates(answers, names, drawn, expected, findings.fits)
            del drawn
    if oracle.is_current and oracle.has_own_check:
        weak_checks.refuse_blind_check(oracle, kept, expected)
    flags = {}
    if strict or oracle.is_current:
        other = None if all(same) else oracle.expected(oracle.inputs(_SECOND_DRAW))
        if other and oracle.is_current:
            findings.recurrence.outputs = _varying_outputs(oracle, expected, other)
        flags = weak_checks.guess_flags(oracle, kept, expected, other)
        del other
    unvaried = {names[at]: is_ones for at, is_ones in fixed.items() if at not in findings.written}
    if all(same):
        flags[Flag.FIXED_INPUTS] = "Every call gets the same inputs, so a stored answer would pass."
    elif oracle.is_current and (words := weak_checks.unvaried_words(unvaried, oracle.module)):
        flags[Flag.UNVARIED_INPUT] = words
    flags |= weak_checks.tolerance_flags(oracle, expected)
    belied = next(filter(None, map(false_declaration, oracle.case.outputs, expected)), "")
    del expected, kept
    if fixed_floats and findings.recurrence.outputs:
        answers = _Answers(oracle, draws_repeat, _FIRST_DRAW)
        if _has_ties(oracle, answers, fixed_floats):
            findings.recurrence.outputs = []
    return DryRunReport(
        input_bytes,
        output_bytes,
        written,
        [names[at] for at in fixed],
        flags,
        draw_seconds,
        call_seconds,
        oracle.calls,
        belied,
        draws_repeat,
        written_input_bytes,
    )


def _take_written_inputs(
    oracle: Oracle, after: dict[int, torch.Tensor], prints: list[Any], returned: list[torch.Tensor]
) -> list[torch.Tensor]:
    """One that is also returned is checked as that output, wherever a solution puts it."""
    changed = [at for at, value in after.items() if fingerprint(value) != prints[at]]
    written = {
        at: after[at] for at in changed if not any(_is_all_of(it, after[at]) for it in returned)
    }
    oracle.findings.changed = changed
    if not (written or returned):
        words = "The reference returns nothing, and writes to none of its inputs."
        raise Failure(Cause.REFERENCE_FAILED, words)
    after.clear()
    before = oracle.inputs(_FIRST_DRAW) if written else []
    oracle.findings.written = {at: _changed_share(before[at], it) for at, it in written.items()}
    return oracle.on_device([*written.values()])


def _is_all_of(output: torch.Tensor, value: torch.Tensor) -> bool:
    is_shared = output.untyped_storage().data_ptr() == value.untyped_storage().data_ptr()
    return is_shared and output.nbytes >= value.nbytes


def _changed_share(before: torch.Tensor, after: torch.Tensor) -> float:
    if before.shape != after.shape:
        return 1.0
    one, two = (bytes_of(it.contiguous()).view(-1, it.itemsize) for it in (before, after))
    pairs = zip(one.split(_CHUNK_BYTES), two.split(_CHUNK_BYTES), strict=True)
    return sum(int((x != y).any(1).count_nonzero()) for x, y in pairs) / len(one)


class _Answers:
    """The reference's outputs for one draw, under changes to it."""

    def __init__(self, oracle: Oracle, draws_repeat: bool, occasion: str):
        self._oracle, self._occasion = oracle, occasion
        # A problem with a generator of its own gives no draw twice.
        self._kept = None if draws_repeat else oracle.inputs(occasion)

    def __call__(self, change: Callable[[list[Any]], None] | None = None) -> list[torch.Tensor]:
        if self._kept is None:
            inputs = self._oracle.inputs(self._occasion)
        else:
            inputs = [_copy(value) for value in self._kept]
        if change:
            change(inputs)
        return self._oracle.expected(inputs)


def _copy(value: Any) -> Any:
    if not torch.is_tensor(value):
        return value
    return value.detach().clone().requires_grad_(value.requires_grad)


def _varying_outputs(
    oracle: Oracle, one: list[torch.Tensor], other: list[torch.Tensor]
) -> list[int]:
    """Those of which two draws are independent trials, if a share of their elements may miss."""
    if oracle.has_own_check or oracle.case.tolerance.matched_ratio == 1:
        return []
    return [at for at, it in enumerate(one) if fingerprint(it) != fingerprint(other[at])]


def _has_ties(oracle: Oracle, answers: _Answers, fixed: list[int]) -> bool:
    """A tie among inputs that never vary, such as stored routing logits, stays in one place."""
    try:
        up, down = (
            answers(partial(nudge, positions=fixed, steps=steps, dtype=torch.bfloat16))
            for steps in (1, -1)
        )
    except Failure:
        return True
    return any(
        one.shape != other.shape or len(gross_places(one, other, bound))
        for one, other, bound in zip(up, down, oracle.bounds(down), strict=True)
    )


def _require_repeatable(
    oracle: Oracle, prints: list[Any], kept: list[Any], expected: list[torch.Tensor]
) -> tuple[float, bool]:
    """Returns the seconds of a call that has nothing to compile, and whether the draw repeated."""
    inputs = oracle.inputs(_FIRST_DRAW)
    are_the_same = list(map(fingerprint, inputs)) == prints
    # The draw has put the generators where they were before the first call.
    torch.manual_seed(secrets.randbits(63))
    started = perf_counter()
    again = oracle.expected(inputs)
    seconds = perf_counter() - started
    try:
        if are_the_same:
            oracle.compare(kept, again, expected)
        # A problem's own check may take far longer than its reference.
        seconds = perf_counter() - started if oracle.has_own_check else seconds
    except Failure as failure:
        words = (
            f"The reference's own output does not pass. {failure}"
            if oracle.has_own_check
            else f"The reference disagrees with itself on the same inputs. {failure} Pass its "
            "random numbers, and any state that it keeps between calls, in as inputs, and put a "
            "module with dropout in eval(). Or widen the tolerance to its own rounding, or give "
            "the problem its own check."
        )
        raise Failure(Cause.REFERENCE_FAILED, words) from None
    return seconds, are_the_same


def fingerprint(value: Any) -> Any:
    """A sample of the bytes tells another order, and their sum any single change."""
    if not torch.is_tensor(value):
        return value
    raw = bytes_of(value)
    # A sum widens each element to 64 bits, so words are several times faster than bytes.
    words = raw if len(raw) % 4 or raw.storage_offset() % 4 else raw.view(torch.int32)
    total = sum(int(chunk.sum()) for chunk in words.split(_CHUNK_BYTES // words.itemsize))
    return total, raw[:: len(raw) // _SAMPLED_BYTES | 1].cpu().numpy().tobytes()
