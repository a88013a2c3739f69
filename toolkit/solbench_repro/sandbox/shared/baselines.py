"""The reference as a named baseline: under torch.compile, or with TF32. Only its times change."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

Function = Callable[..., Any]
# Each workload is compiled for its own shapes. Past torch's limit, it would run eagerly.
_MOST_COMPILES = 10_000


def compiled(function: Function) -> Function:
    import torch._dynamo

    torch._dynamo.config.recompile_limit = _MOST_COMPILES
    torch._dynamo.config.accumulated_recompile_limit = _MOST_COMPILES
    return torch.compile(function, dynamic=False)


def compiled_once_called(function: Function) -> Function:
    """For a reference that builds its model in its first call, which cannot be traced."""
    fast, was_called = compiled(function), False

    def call(*arguments: Any) -> Any:
        nonlocal was_called
        if not was_called:
            function(*arguments)
            was_called = True
        return fast(*arguments)

    return call


def allow_tf32() -> None:
    """cuDNN uses it by default."""
    torch.set_float32_matmul_precision("high")


@contextmanager
def allowing_tf32() -> Iterator[None]:
    before = torch.get_float32_matmul_precision()
    allow_tf32()
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(before)
