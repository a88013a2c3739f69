"""What a call returned, in any of the forms that SOL-ExecBench accepts."""

from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

import torch

from .failures import Failure
from .job import Argument
from .layouts import torch_dtype


def unpack_outputs(result: Any, declared: Sequence[Argument]) -> list[torch.Tensor]:
    """One plain tensor for each declared output. Numbers become tensors on the CPU."""
    if isinstance(result, dict):
        if missing := [output["name"] for output in declared if output["name"] not in result]:
            raise Failure("exception", f"The returned dict has no {', '.join(missing)}.")
        values = [result[output["name"]] for output in declared]
    else:
        values = list(result) if isinstance(result, tuple | list) else [result]
    if result is None:
        raise Failure(
            "exception",
            "It returned None. Return the outputs, or set destination_passing_style to true.",
        )
    if len(values) != len(declared):
        raise Failure("exception", f"It returned {len(values)} outputs, not {len(declared)}.")
    return [_as_tensor(value, output) for value, output in zip(values, declared, strict=True)]


def _as_tensor(value: Any, output: Argument) -> torch.Tensor:
    name = output["name"]
    if type(value) is torch.Tensor:
        if value.layout != torch.strided or value.is_nested or not (value.is_cpu or value.is_cuda):
            raise Failure("exception", f"Output {name} is not a dense tensor in memory.")
        if value.numel() and not value.data_ptr():
            raise Failure("lazy_output", f"Output {name} has no memory behind it.")
        return value.resolve_neg()
    if isinstance(value, torch.Tensor):
        raise Failure(
            "lazy_output",
            f"Output {name} is a {type(value).__name__}, which could put off its work until it "
            "is read. Return a plain torch.Tensor.",
        )
    if isinstance(value, Real):
        number = int(value) if isinstance(value, Integral) else float(value)
        return torch.tensor(number, dtype=torch_dtype(output["dtype"]), device="cpu")
    raise Failure("exception", f"Output {name} is a {type(value).__name__}, not a tensor.")
