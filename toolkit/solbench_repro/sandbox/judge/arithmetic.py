"""What kinds of arithmetic a reference does, which says how a right kernel may differ from it."""

import re
import sys
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch

from ..wire.verdicts import Failure

Change = Callable[[list[Any]], None]
Answers = Callable[[Change | None], list[torch.Tensor]]
"""The reference's outputs for one draw, once that has been changed."""

_PRODUCT = re.compile(
    r"r?matmul|(add|badd|addb|scaled_|grouped_)?b?mm|(add)?mv|(bi)?linear|einsum|tensordot|"
    r"linalg_(matmul|multi_dot)|conv(_transpose)?\dd|convolution|.*attention.*|lstm|gru|rnn_.*"
)
_CHOICE = re.compile(r"topk|m?sort|arg(sort|max|min)|kthvalue|round|floor|ceil|trunc")
_SCATTER = re.compile(r"scatter|index_(put|copy)|put|setitem")


class Arithmetic(torch.overrides.TorchFunctionMode):
    """It sees calls of torch's functions, and nothing inside a reference's own kernels."""

    def __init__(self) -> None:
        super().__init__()
        self.chooses = False
        """It ranks or rounds, so that a slightly different value can give a very different one."""
        self.scatters = self.has_floats = False
        self._has_product = self._has_outer_product = self._has_sum = False

    @property
    def multiplies_matrices(self) -> bool:
        """Recurrent forms of attention spell that as outer products and sums."""
        return self._has_product or (self._has_outer_product and self._has_sum)

    def watch(self, answers: Answers, change: Change | None = None) -> list[torch.Tensor]:
        """One call of the reference, without the draw before it. Empty if it fails."""

        def begin(inputs: list[Any]) -> None:
            if change:
                change(inputs)
            if "torch._dynamo" in sys.modules:  # Under a mode, it would compile everything again.
                stack.enter_context(torch.compiler.set_stance("force_eager"))
            stack.enter_context(self)

        try:
            with ExitStack() as stack:
                return answers(begin)
        except Failure:
            return []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        made = func(*args, **(kwargs or {}))
        name = getattr(func, "__name__", "").partition(".")[0].strip("_")
        self._has_product |= bool(_PRODUCT.fullmatch(name))
        self._has_sum |= name == "sum"
        self.chooses |= bool(_CHOICE.fullmatch(name))
        self.chooses |= name in ("max", "min") and isinstance(made, tuple)
        self.scatters |= bool(_SCATTER.fullmatch(name))
        if torch.is_tensor(made) and made.is_floating_point():
            self.has_floats = True
            if name == "mul":
                sizes = [it.numel() for it in args if torch.is_tensor(it)]
                self._has_outer_product |= made.numel() > max(sizes, default=made.numel())
        return made
