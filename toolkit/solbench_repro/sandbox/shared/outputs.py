"""What a call returned, in any of the forms that SOL-ExecBench accepts."""

from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

import torch

from ..wire.plans import OutputPlan
from ..wire.verdicts import Cause, Failure
from .layouts import torch_dtype


def unpack_outputs(result: Any, declared: Sequence[OutputPlan]) -> list[torch.Tensor]:
    """One plain tensor for each declared output. Numbers become tensors on the CPU."""
    if not declared:
        return []
    if isinstance(result, dict):
        if missing := [output.name for output in declared if output.name not in result]:
            raise Failure(Cause.EXCEPTION, f"The returned dict has no {', '.join(missing)}.")
        values = [result[output.name] for output in declared]
    else:
        values = list(result) if isinstance(result, tuple | list) else [result]
    if result is None:
        raise Failure(
            Cause.EXCEPTION,
            "It returned None. Return the outputs. Most problems also let it fill them instead: "
            "take them as the last parameters, and in any solution.json set "
            "destination_passing_style to true.",
        )
    if len(values) != len(declared):
        raise Failure(Cause.EXCEPTION, f"It returned {len(values)} outputs, not {len(declared)}.")
    return [_as_tensor(value, output) for value, output in zip(values, declared, strict=True)]


def _as_tensor(value: Any, output: OutputPlan) -> torch.Tensor:
    name = output.name
    # A Parameter overrides nothing, so it cannot put off its work.
    if type(value) in (torch.Tensor, torch.nn.Parameter):
        if value.layout != torch.strided or value.is_nested or not (value.is_cpu or value.is_cuda):
            raise Failure(Cause.EXCEPTION, f"Output {name} is not a dense tensor in memory.")
        if value.numel() and not value.data_ptr():
            raise Failure(Cause.LAZY_OUTPUT, f"Output {name} has no memory behind it.")
        tensor: torch.Tensor = value
        return tensor.resolve_conj().resolve_neg()
    if isinstance(value, torch.Tensor):
        raise Failure(
            Cause.LAZY_OUTPUT,
            f"Output {name} is a {type(value).__name__}, which could put off its work until it "
            "is read. Return a plain torch.Tensor.",
        )
    if isinstance(value, Real):
        number = int(value) if isinstance(value, Integral) else float(value)
        return torch.tensor(number, dtype=torch_dtype(output.dtype), device="cpu")
    raise Failure(Cause.EXCEPTION, f"Output {name} is a {type(value).__name__}, not a tensor.")
