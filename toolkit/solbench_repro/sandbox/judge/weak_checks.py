"""What a workload's check fails to prove, as far as the reference alone can show."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import torch

from ..wire.plans import ErrorBounds
from ..wire.verdicts import Cause, Failure, Flag
from .comparison import compare_outputs, largest_magnitude
from .nudging import is_rounded, rescale
from .reference import Oracle
from .scales import as_numbers

_SAMPLED_ELEMENTS = 2**16
_FEW_ELEMENTS = 64
_DRAWS_FOR_FEW = 10
# What is left of a sum that cancels, in float32.
_RESIDUE = 1e-7
_NAMES_SHOWN = 6
_FLOAT4_ONES = 0x22


def refuse_blind_check(oracle: Oracle, kept: list[Any], expected: list[torch.Tensor]) -> None:
    """A check that accepts every kind of garbage gives no verdict."""
    is_exact = not any(output.is_floating_point() for output in expected)
    # Samples are judged over many calls, so any single one may be right.
    if not any(output.numel() for output in expected) or (oracle.checks_history and is_exact):
        return
    # Zeros come first: as probabilities or indices they fail no assertion on a GPU.
    if not oracle.own_check_accepts(kept, [_filled(it, 0) for it in expected], expected):
        return
    if not oracle.own_check_accepts(kept, [_garbage(it) for it in expected], expected):
        return
    if is_exact:
        # On a GPU, an index out of range would cost the judge its context.
        kept = [value.cpu() if torch.is_tensor(value) else value for value in kept]
        expected = [output.cpu() for output in expected]
        if not oracle.own_check_accepts(kept, list(map(_inverted, expected)), expected):
            return
    raise Failure(
        Cause.REFERENCE_FAILED,
        "The problem's own check accepts garbage, so it proves nothing. If it computes a verdict, "
        "return that: None counts as a pass.",
    )


def guess_flags(
    oracle: Oracle, kept: list[Any], expected: list[torch.Tensor], other: list[torch.Tensor] | None
) -> dict[Flag, str]:
    """`other` is the answer to other inputs, if there are any. It is used up."""
    if oracle.checks_history or not any(output.numel() for output in expected):
        return {}
    has_few = sum(output.numel() for output in expected) < _FEW_ELEMENTS
    is_stored = is_same = False
    is_constant = bool(other) or not has_few
    constants = list(map(_typical, other or expected))
    # A few elements may pass by chance.
    for number in range((_DRAWS_FOR_FEW if has_few else 1) if other else 0):
        other = other or oracle.expected(oracle.inputs(f"stored/{number}"))
        is_stored = oracle.would_pass(kept, other, expected)
        is_same = is_stored and oracle.is_current and _are_same(other, expected)
        other.clear()
        if not is_stored:
            is_constant = not has_few
            break
    flags = {}
    guess = list(map(_filled, expected, constants))
    if is_constant and oracle.would_pass(kept, guess, expected):
        flags[Flag.WEAK_CHECK] = "A constant output would pass."
    elif is_stored:
        flags[Flag.WEAK_CHECK] = "The answer to other inputs would pass."
    del guess
    if is_same and _is_constant(oracle, expected):
        flags[Flag.CONSTANT_ANSWER] = "The problem's answer is the same whatever its inputs."
    return flags


def tolerance_flags(oracle: Oracle, expected: list[torch.Tensor]) -> dict[Flag, str]:
    flags = {}
    for name, output, bound in zip(
        oracle.output_names, expected, oracle.bounds(expected), strict=True
    ):
        if 0 < (largest := largest_magnitude(output)) <= (atol := bound.tolerance.atol):
            flags[Flag.WEAK_CHECK] = (
                f"The tolerance, {atol:.3g}, is larger than output {name} itself ({largest:.3g})."
            )
    return {} if oracle.has_own_check else flags


def unvaried_words(fixed: dict[str, bool], module: object) -> str:
    """`fixed` says of each input that never varies whether it is all ones."""
    ones = [name for name, is_ones in fixed.items() if is_ones]
    ones += [name for name, weight in _weights(module) if is_all_ones(weight)]
    others = [name for name, is_ones in fixed.items() if not is_ones]
    sentences = (
        ones and f"All ones, so a solution could ignore it: {_listed(ones)}.",
        others and f"The same in every call, so a solution could assume it: {_listed(others)}.",
    )
    return " ".join(sentence for sentence in sentences if sentence)


def is_all_ones(tensor: torch.Tensor) -> bool:
    if not (tensor.numel() and tensor.is_floating_point()):
        return False
    if tensor.dtype == torch.float4_e2m1fn_x2:
        # Unpacked, it would take over thirty times its size.
        return bool((tensor.view(torch.uint8) == _FLOAT4_ONES).all())
    chunks = as_numbers(tensor.detach()).split(2**22)
    return all(bool((chunk.float() == 1).all()) for chunk in chunks)


def _weights(module: object) -> Iterator[tuple[str, torch.Tensor]]:
    """Of the models that the KernelBench adapter has built."""
    for call in getattr(module, "_solbench_models", {}).values():
        yield from call.__wrapped__.__self__.named_parameters()


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN} more" if names[_NAMES_SHOWN:] else ""
    return ", ".join(names[:_NAMES_SHOWN]) + more


def _is_constant(oracle: Oracle, expected: list[torch.Tensor]) -> bool:
    """A mean of many values hardly moves from draw to draw, but does with their size and sign."""
    # Halving comes first: on a GPU, a probability out of range would cost the judge its context.
    for number, factor in enumerate((0.5, 3, -3)):
        inputs = oracle.inputs(f"constant/{number}")
        rescale(inputs, [at for at, value in enumerate(inputs) if is_rounded(value)], factor)
        # Outside its domain, it has no answer to go by.
        with suppress(Failure):
            other = oracle.expected(inputs)
            oracle.require_finite(other)
            if not _are_same(other, expected):
                return False
        inputs = other = []
    return True


def _are_same(one: list[torch.Tensor], other: list[torch.Tensor]) -> bool:
    """But for the last bits."""
    for ours, theirs in zip(one, other, strict=True):
        is_half = theirs.dtype in (torch.float16, torch.bfloat16)
        rtol = torch.finfo(theirs.dtype).eps if is_half else 1e-5
        try:
            compare_outputs([""], [ours], [theirs], ErrorBounds(_RESIDUE, rtol, 0, 1, None, True))
        except Failure:
            return False
    return True


def _typical(output: torch.Tensor) -> float:
    numbers = as_numbers(output)
    sample = numbers[:: len(numbers) // _SAMPLED_ELEMENTS | 1]
    return float(sample.double().median()) if len(sample) else 0.0


def _garbage(output: torch.Tensor) -> torch.Tensor:
    """Integers stay among those of the answer, since a check may use them as indices."""
    if output.dtype == torch.float4_e2m1fn_x2:
        return (~output.view(torch.uint8)).view(output.dtype)
    if output.is_floating_point() or output.is_complex():
        return _filled(output, -min(12345, torch.finfo(output.dtype).max))
    return output.long().flip(list(range(output.dim()))).to(output.dtype)


def _inverted(output: torch.Tensor) -> torch.Tensor:
    return ~output if output.dtype == torch.bool else (~output.long()).to(output.dtype)


def _filled(output: torch.Tensor, value: float) -> torch.Tensor:
    if output.dtype == torch.float4_e2m1fn_x2:
        return torch.zeros_like(output.view(torch.uint8)).view(output.dtype)
    return torch.tensor(value, dtype=torch.float64).to(output).expand(output.shape).contiguous()
