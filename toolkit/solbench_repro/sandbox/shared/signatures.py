"""Calls with any Python signature. They cross between processes as tensors and one string.

The string is the JSON of a `Call`: all but the tensors' values.
"""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import torch

from ..wire.verdicts import Cause, Failure
from .layouts import torch_dtype
from .passes import end_forward

Tensors = Mapping[str, torch.Tensor]
Function = Callable[..., Any]


class Call(NamedTuple):
    tensors: list[str]
    """Their names, in the order in which they are passed."""
    positional: Any
    keywords: Any
    weights: Any
    construction: Any
    """The keywords for a module's class."""
    dtype: Any
    """What a module is cast to, if anything."""
    incoming: Any = None
    """For a call with a backward pass: the gradient of each output that has one, by its name."""
    gradients: Sequence[str | None] = ()
    """A name for that of each tensor that requires one. None where the reference gives none."""
    splits_passes: bool = False


def described(value: Any, name: str, place: Callable[[torch.Tensor, str], Any]) -> Any:
    """As JSON, where a list starts with its kind. `place` describes a tensor."""
    if isinstance(value, torch.Tensor):
        return place(value, name)
    if isinstance(value, torch.dtype):
        return ["dtype", str(value).removeprefix("torch.")]
    if isinstance(value, dict):
        pairs = ((described(k, name, place), v, f"{name}_{k}") for k, v in value.items())
        return ["dict", *([key, described(it, inner, place)] for key, it, inner in pairs)]
    if type(value) in (tuple, list, torch.Size):
        items = (described(it, f"{name}_{number}", place) for number, it in enumerate(value))
        return ["list" if isinstance(value, list) else "tuple", *items]
    if type(value).__module__ == "numpy" and value.ndim == 0:
        value = value.item()
    if value is None or type(value) in (bool, int, float, str):
        return value
    raise TypeError(
        f"The input {name} is a {type(value).__name__}. Make it a tensor, a number, a string, a "
        "dtype or None, or a tuple, list or dict of those."
    )


def rebuilt(description: Any, tensors: Tensors) -> Any:
    match description:
        case ["tensor", name]:
            return tensors[name]
        case ["view", name, dtype, shape, strides, offset, requires_grad]:
            view = (
                tensors[name].view(-1).view(torch_dtype(dtype)).as_strided(shape, strides, offset)
            )
            return view.detach().requires_grad_() if requires_grad else view
        case ["dtype", name]:
            return torch_dtype(name)
        case ["dict", *pairs]:
            return {rebuilt(key, tensors): rebuilt(value, tensors) for key, value in pairs}
        case ["list", *items]:
            return [rebuilt(item, tensors) for item in items]
        case ["tuple", *items]:
            return tuple(rebuilt(item, tensors) for item in items)
    return description


@lru_cache(maxsize=8)
def _parsed(text: str) -> Call:
    return Call(*json.loads(text))


def received(flat: Sequence[Any]) -> tuple[Call, Tensors]:
    """A tensor that this workload lacks arrives as None."""
    call = _parsed(flat[-1])
    return call, dict(zip(call.tensors, (it for it in flat[:-1] if it is not None), strict=True))


def leaves(value: Any, name: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from leaves(item, f"{name}_{key}")
    elif isinstance(value, tuple | list):
        for number, item in enumerate(value):
            yield from leaves(item, f"{name}_{number}")
    elif value is not None:
        yield name, value


def weights_of(module: torch.nn.Module) -> dict[str, torch.Tensor]:
    """A tied one counts once. A buffer that is not saved is the module's own affair."""
    saved = module.state_dict().keys()
    buffers = {name: it for name, it in module.named_buffers() if name in saved}
    return {**dict(module.named_parameters()), **buffers}


class FlatFunction:
    """A reference or a solution, as the harness calls it."""

    def __init__(
        self,
        entry: Function,
        device: torch.device,
        compiler: Callable[[Function], Function] | None = None,
    ):
        self._entry, self._device = entry, device
        self._apply = compiler(_apply) if compiler else _apply
        self._built: tuple[Any, Function] | None = None
        self._fitting: Call | None = None

    def __call__(self, *flat: Any) -> dict[str, Any] | None:
        call, tensors = received(flat)
        if call.incoming is None:
            outputs, gradients = self.forward(call, tensors)[1], {}
        else:
            with torch.enable_grad():
                sources, outputs = self.forward(call, tensors)
            gradients = _backward(call, tensors, sources, outputs or {})
        if outputs is None:
            return None
        # Their graph would keep what was saved for a backward pass alive after the call.
        return {name: it.detach() if has_gradient(it) else it for name, it in outputs.items()} | (
            gradients
        )

    def forward(
        self, call: Call, tensors: Tensors
    ) -> tuple[list[torch.Tensor], dict[str, Any] | None]:
        """Returns the arguments and weights that require a gradient, and the outputs."""
        positional, keywords = rebuilt(call.positional, tensors), rebuilt(call.keywords, tensors)
        function, weights = (
            self.built(call.construction, call.dtype),
            rebuilt(call.weights, tensors),
        )
        if weights and call is not self._fitting:
            _require_weights(function, weights)
            self._fitting = call
        given = leaves([positional, keywords, weights], "") if call.gradients else ()
        sources = [it for _, it in given if has_gradient(it)]
        result = self._apply(function, weights, positional, keywords)
        return sources, None if result is None else dict(leaves(result, "out"))

    def built(self, construction: Any, dtype: Any) -> Function:
        """Only the last is kept, since a module's weights may be large."""
        if self._built is None or self._built[0] != (construction, dtype):
            self._built = None
            self._built = (construction, dtype), self._build(construction, dtype)
        return self._built[1]

    def _build(self, construction: Any, dtype: Any) -> Function:
        entry, device = self._entry, self._device
        if isinstance(entry, type):
            # Whether it was built already must not change what is drawn next.
            with torch.random.fork_rng([device] if device.type == "cuda" else []), device:
                torch.manual_seed(0)
                entry = entry(**rebuilt(construction, {}))
            if dtype and isinstance(entry, torch.nn.Module):
                entry = entry.to(rebuilt(dtype, {}))
        return entry.to(device) if isinstance(entry, torch.nn.Module) else entry


def has_gradient(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.requires_grad


def _apply(function: Function, weights: Any, positional: Any, keywords: Any) -> Any:
    if weights and isinstance(function, torch.nn.Module):
        return torch.func.functional_call(function, weights, positional, keywords)
    return function(*positional, **keywords)


def _backward(
    call: Call, tensors: Tensors, sources: list[torch.Tensor], outputs: dict[str, Any]
) -> dict[str, torch.Tensor]:
    incoming = rebuilt(call.incoming, tensors)
    for name, gradient in incoming.items():
        if name not in outputs:
            raise Failure(Cause.EXCEPTION, f"It returned no {name}.")
        if not has_gradient(outputs[name]):
            raise Failure(
                Cause.EXCEPTION,
                f"Output {name} has no backward pass, though the reference's has. Call its kernels "
                "from a torch.autograd.Function, or run with --pass forward.",
            )
        if outputs[name].shape != gradient.shape:
            shapes = f"{list(outputs[name].shape)}, not {list(gradient.shape)}"
            raise Failure(Cause.WRONG_SHAPE, f"Output {name} has the shape {shapes}.")
    wanted = {name: it for name, it in zip(call.gradients, sources, strict=True) if name}
    ends = [outputs[name] for name in incoming], [*wanted.values()], [*incoming.values()]
    if call.splits_passes:
        end_forward()
    found = dict(zip(wanted, torch.autograd.grad(*ends, allow_unused=True), strict=True))
    if missing := [name for name, gradient in found.items() if gradient is None]:
        words = f"Its backward pass gives no {', '.join(missing)}, though the reference's does."
        raise Failure(Cause.EXCEPTION, words)
    return found


def _require_weights(function: Function, given: Tensors) -> None:
    if not isinstance(function, torch.nn.Module):
        raise TypeError(
            f"The reference is a module with the weights {', '.join(given)}. Make the solution "
            "an nn.Module, or its class, with weights of those names."
        )
    ours, theirs = (
        [f"{name}{list(it.shape)}" for name, it in weights.items()]
        for weights in (given, weights_of(function))
    )
    if set(ours) != set(theirs):
        lacking = ", ".join(it for it in ours if it not in theirs) or "none"
        extra = ", ".join(it for it in theirs if it not in ours) or "none"
        raise TypeError(
            f"Weights are copied by name. Only the reference has: {lacking}. Only the solution "
            f"has: {extra}. Give them the reference's names and shapes, and register any other "
            "as a buffer with persistent=False."
        )
