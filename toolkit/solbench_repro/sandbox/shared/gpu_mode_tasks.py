"""What a GPU MODE task's reference.py means, as a problem in plain Python.

Digests name the class and do not cover this text, so other behaviour needs another name.
"""

import inspect
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import numpy
import torch
from torch.utils._pytree import tree_map, tree_map_only

# As large as the tasks' own. Some add the seed to their values, which a larger one would swamp.
_SEEDS = 2**20
_BLACKWELL = (10, 0)
_UNINITIALISED = (torch.empty, torch.empty_like, torch.empty_strided, torch.Tensor.new_empty)
# Such bytes make a finite number that is not negligible, in every floating-point type.
_STALE_BYTES = 0x3C, 0x40


class _StaleBuffers(torch.overrides.TorchFunctionMode):
    """An output buffer among the inputs promises nothing, so it must not happen to hold zeros."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        made = func(*args, **(kwargs or {}))
        if func in _UNINITIALISED and made.dtype != torch.bool:
            raw = torch.tensor([], dtype=torch.uint8, device=made.device)
            raw.set_(made.untyped_storage()).random_(*_STALE_BYTES)
        return made


class TaskV1:
    def __init__(self, module: ModuleType, *, multiplies_float4: bool = False):
        if multiplies_float4 and not (
            torch.cuda.is_available() and torch.cuda.get_device_capability() >= _BLACKWELL
        ):
            raise RuntimeError(
                "Its reference multiplies float4 matrices, which needs a Blackwell GPU."
            )
        self._module = module
        self._takes_seed = "seed" in inspect.signature(module.generate_input).parameters
        self._nesting: Any = True

    def inputs(self, **case: Any) -> tuple[Any]:
        """The judge has seeded torch with a secret, so each call gets a seed of its own."""
        seed = int(torch.randint(_SEEDS, (), device="cpu"))
        numpy.random.seed(seed)
        if self._takes_seed:
            case["seed"] = seed
        with _StaleBuffers():
            try:
                return (self._module.generate_input(**case),)
            except torch.OutOfMemoryError:
                raise
            except (RuntimeError, TypeError):
                # It was written for a default device that is the CPU, which draws far more slowly.
                with torch.device("cpu"):
                    return (self._module.generate_input(**case),)

    def reference(self, data: Any) -> Any:
        result = self._module.ref_kernel(data)
        self._nesting = tree_map(lambda leaf: leaf is not None, result)
        return result

    def objection(self, inputs: Sequence[Any], actual: Any) -> str | None:
        """The judge has just called `reference`, whose nesting the outputs get back."""
        outputs = iter(actual if isinstance(actual, list) else [actual])
        output = tree_map(lambda is_given: next(outputs) if is_given else None, self._nesting)
        # The check calls the reference, which may write to them.
        data = tree_map_only(torch.Tensor, torch.clone, inputs[0])
        match self._module.check_implementation(data, output):
            case (is_right, message):
                return None if is_right else str(message)
            case str(message):
                return message or None
            case other:
                raise TypeError(
                    f"check_implementation returned {other!r:.60}, and not (ok, message) or a "
                    "message that is empty for a pass."
                )
