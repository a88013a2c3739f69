"""The tensors of a call whose outputs were wrong, as a safetensors file."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch

from ..shared.diagnosis import diagnose
from ..wire.plans import CasePlan
from ..wire.verdicts import Failure
from .dry_run import fingerprint

_PART_BYTES = 8 * 2**20


@dataclass
class FailedCall:
    """It copies nothing until the host asks, by when the verdict has been given."""

    case: CasePlan
    output_names: list[str]
    inputs: list[Any]
    draw_again: Callable[[], list[Any]]
    actual: list[torch.Tensor]
    expected: list[torch.Tensor]

    def part(self, offset: int) -> bytes:
        try:
            return self._file[offset : offset + _PART_BYTES]
        except Exception as error:
            raise diagnose(error) from None

    @cached_property
    def _file(self) -> bytes:
        from safetensors.torch import save

        names = [f"input.{plan.name}" for plan in self.case.inputs]
        for side in ("expected", "actual"):
            names += [f"{side}.{name}" for name in self.output_names]
        values = [*self._inputs_as_drawn(), *self.expected, *self.actual]
        given = {name: it for name, it in zip(names, values, strict=True) if it is not None}
        # Such as the one that says how nested arguments are put together.
        texts = {name: it for name, it in given.items() if isinstance(it, str)}
        tensors = {name: _on_host(it) for name, it in given.items() if name not in texts}
        return save(tensors, texts or None)

    def _inputs_as_drawn(self) -> list[Any]:
        """The reference may have written to ours. But a problem's own code may ignore the seed."""
        prints = list(map(fingerprint, self.draw_again()))
        again = self.draw_again()
        return again if list(map(fingerprint, again)) == prints else self.inputs


class WrongCall(Failure):
    def __init__(self, failure: Failure, call: FailedCall):
        super().__init__(failure.cause, str(failure), failure.errors)
        self.call: FailedCall | None = call


def _on_host(value: Any) -> torch.Tensor:
    """The format takes neither strides nor shared memory."""
    if not isinstance(value, torch.Tensor):
        return torch.tensor(value, dtype=torch.float64 if isinstance(value, float) else None)
    return value.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
