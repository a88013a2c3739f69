"""The rules `plain-v2`: what a problem's `inputs`, `reference` and `WORKLOADS` mean.

Digests name these rules and do not cover this text, so other behaviour needs another name.
"""

import inspect
import json
import keyword
import random
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import wraps
from typing import Any, NamedTuple

import torch

from ..wire.plans import CALL_INPUT, SPLITS_PASSES, WORKLOAD_NUMBER
from .signatures import (
    Call,
    FlatFunction,
    Function,
    described,
    has_gradient,
    leaves,
    rebuilt,
    received,
    weights_of,
)


class _Derivatives(NamedTuple):
    """What the reference's backward pass takes and gives."""

    outputs: dict[str, torch.Tensor]
    """Those that have a gradient, without their values."""
    gradients: list[str | None]


class PlainProblem:
    def __init__(self, names: Mapping[str, Any]):
        self._names = names
        self._references: dict[torch.device, FlatFunction] = {}
        self._derivatives: dict[tuple[str, torch.device], _Derivatives] = {}

    def settings(self) -> dict[str, Any]:
        workloads = self._names["WORKLOADS"]
        optional = {name.lower(): self._names.get(name) for name in ("TOLERANCE", "WORK")}
        if not (isinstance(workloads, list | tuple) and all(type(it) is dict for it in workloads)):
            return {"workloads": workloads, **optional}
        others = {name for it in workloads for name, value in it.items() if not _is_size(value)}
        shown = [
            {name: _label(value) if name in others else value for name, value in it.items()}
            for it in workloads
        ]
        return {"workloads": shown, **optional}

    def draw(self, axes: Mapping[str, int], device: torch.device) -> dict[str, Any]:
        listed = self._names["WORKLOADS"][axes.get(WORKLOAD_NUMBER, 0)]
        values = {name: axes.get(name, value) for name, value in listed.items()}
        if SPLITS_PASSES not in axes:
            call, tensors = self._arguments(values, device, trains=False)
            return tensors.with_call(call._replace(gradients=[]))
        if (key := (repr(values), device)) not in self._derivatives:
            self._derivatives[key] = self._differentiate(values, device)
        known = self._derivatives[key]
        call, tensors = self._arguments(values, device, trains=True)
        incoming = {
            name: torch.randn_like(output, device=device) for name, output in known.outputs.items()
        }
        return tensors.with_call(
            call._replace(
                incoming=described(incoming, "grad", tensors.place),
                gradients=known.gradients,
                splits_passes=bool(axes[SPLITS_PASSES]),
            )
        )

    def _differentiate(self, values: Mapping[str, Any], device: torch.device) -> _Derivatives:
        """On a draw of its own, which must not change what is drawn next."""
        state = random.getstate()
        with torch.random.fork_rng([device] if device.type == "cuda" else []), torch.enable_grad():
            call, tensors = self._arguments(values, device, trains=True)
            if not call.gradients:
                raise TypeError(
                    "No input or weight requires a gradient. Make one in inputs() with "
                    "requires_grad=True, or run with --pass forward."
                )
            sources, returned = self._reference_on(device).forward(call, tensors.flat)
            outputs = {name: it for name, it in (returned or {}).items() if has_gradient(it)}
            incoming = [*map(torch.ones_like, ends := [*outputs.values()])]
            found = ends and torch.autograd.grad(ends, sources, incoming, allow_unused=True)
        random.setstate(state)
        if all(it is None for it in found):
            raise TypeError(
                "No output of the reference depends on a tensor that requires a gradient. Remove "
                "any no_grad or detach from it, or run with --pass forward."
            )
        pairs = zip(call.gradients, found, strict=True)
        return _Derivatives(
            {name: torch.empty_like(it, device="meta") for name, it in outputs.items()},
            [None if gradient is None else name for name, gradient in pairs],
        )

    def _arguments(
        self, values: Mapping[str, Any], device: torch.device, *, trains: bool
    ) -> tuple[Call, "_Tensors"]:
        """Weights require a gradient if it `trains`, or if an argument does."""
        reference, inputs = self._names["reference"], self._names["inputs"]
        is_class, tensors = isinstance(reference, type), _Tensors(values, device)
        construction = _taken(reference, values) if is_class else {}
        dtype = values.get("dtype") if is_class else None
        recipe = [
            described(it, "WORKLOADS", tensors.place)
            for it in (construction, dtype if isinstance(dtype, torch.dtype) else None)
        ]
        function = self._reference_on(device).built(*recipe)
        taken = _taken(inputs, values)
        with device:
            made = inputs(
                **{k: v for k, v in values.items() if k in taken or k not in construction}
            )
            made = tuple(made) if isinstance(made, list | Iterator) else made
        positional, keywords = _bound(function, made)
        trains |= any(has_gradient(it) for _, it in leaves([positional, keywords], ""))
        is_module = isinstance(function, torch.nn.Module)
        weights = _drawn_weights(function, trains=trains) if is_module else {}
        tensors.count([positional, keywords])

        def each(named: Mapping[str, Any]) -> list[Any]:
            return [[name, described(it, name, tensors.place)] for name, it in named.items()]

        by_position = ["tuple", *(it for _, it in each(positional))]
        by_name = [["dict", *each(keywords)], ["dict", *each(weights)]]
        call = Call([], by_position, by_name[0], by_name[1], recipe[0], recipe[1])
        return call._replace(gradients=_gradient_names(positional, keywords, weights)), tensors

    def reference(self, *flat: Any) -> Any:
        devices = (it.device for it in flat if isinstance(it, torch.Tensor))
        return self._reference_on(next(devices, torch.device("cpu")))(*flat)

    def checking(self, check: Function) -> Function:
        """It gets the arguments as the reference does, those by keyword last."""

        @wraps(check)
        def with_arguments(inputs: list[Any], *others: Any, **named: Any) -> Any:
            call, tensors = received(inputs)
            keywords = rebuilt(call.keywords, tensors).values()
            return check([*rebuilt(call.positional, tensors), *keywords], *others, **named)

        return with_arguments

    def _reference_on(self, device: torch.device) -> FlatFunction:
        if device not in self._references:
            self._references[device] = FlatFunction(self._names["reference"], device)
        return self._references[device]


class _Tensors:
    """One call's tensors, by names that a definition allows. A view brings its whole storage."""

    def __init__(self, values: Mapping[str, Any], device: torch.device):
        self.flat: dict[str, torch.Tensor] = {}
        self._values, self._device = values, device
        self._uses: Counter[int] = Counter()
        self._storages: dict[int, str] = {}

    def with_call(self, call: Call) -> dict[str, Any]:
        flat = dict(sorted(self.flat.items()))
        return {**flat, CALL_INPUT: json.dumps(call._replace(tensors=list(flat)))}

    def count(self, arguments: Any) -> None:
        tensors = (it for _, it in leaves(arguments, "") if isinstance(it, torch.Tensor))
        self._uses.update(it.untyped_storage().data_ptr() for it in tensors if it.numel())

    def place(self, tensor: torch.Tensor, name: str) -> list[Any]:
        storage = tensor.untyped_storage()
        address, offset = storage.data_ptr(), tensor.storage_offset()
        if not tensor.numel() or not (offset or self._uses[address] > 1):
            return ["tensor", self._add(name, tensor)]
        if address not in self._storages:
            whole = tensor.detach().as_strided([storage.nbytes() // tensor.itemsize], [1], 0)
            # Its shape is one that the axes explain.
            base = tensor if tensor._base is None else tensor._base
            if base.is_contiguous() and base.nbytes == storage.nbytes():
                whole = base.detach()
            self._storages[address] = self._add(f"{name}_storage", whole)
        layout = str(tensor.dtype).removeprefix("torch."), tensor.shape, tensor.stride(), offset
        return ["view", self._storages[address], *layout, tensor.requires_grad]

    def _add(self, name: str, tensor: torch.Tensor) -> str:
        name = re.sub(r"\W", "_", name, flags=re.ASCII)
        # Outputs and gradients are named so.
        name = f"in_{name}" if re.match(r"out(_|$)|grad_|\d", name) else name
        while name in self.flat or name in self._values or keyword.iskeyword(name):
            name += "_"
        self.flat[name] = tensor.detach().to(self._device).requires_grad_(tensor.requires_grad)
        return name


def _gradient_names(*groups: Mapping[str, Any]) -> list[str]:
    names: list[str] = []
    for place, value in (leaf for group in groups for leaf in leaves(group, "grad")):
        if has_gradient(value):
            name = re.sub(r"\W", "_", place, flags=re.ASCII)
            while name in names:
                name += "_"
            names.append(name)
    return names


def _is_size(value: Any) -> bool:
    is_whole = type(value) is int or (type(value).__module__ == "numpy" and value.dtype.kind == "i")
    return is_whole and bool(value >= 0)


def _label(value: Any) -> str:
    if isinstance(value, tuple | list):
        return f"({','.join(map(_label, value))})"
    if isinstance(value, torch.dtype):
        return str(value).removeprefix("torch.")
    if value is None or isinstance(value, int | float | str) or type(value).__module__ == "numpy":
        return str(value)
    raise TypeError(
        f"WORKLOADS holds a {type(value).__name__}. Use numbers, strings, dtypes, None and tuples "
        "of those, and make anything else in inputs()."
    )


def _taken(function: Function, values: Mapping[str, Any]) -> dict[str, Any]:
    names = inspect.signature(function).parameters
    return {name: value for name, value in values.items() if name in names}


def _bound(function: Function, made: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """By position as far as the reference allows, so that a solution may use other names."""
    called = function.forward if isinstance(function, torch.nn.Module) else function
    try:
        signature = inspect.signature(called)
    except ValueError:  # One of torch's own operators.
        signature = inspect.signature(lambda *values, **keywords: None)
    values = made if isinstance(made, tuple) else (made,)
    try:
        bound = signature.bind(**made) if isinstance(made, dict) else signature.bind(*values)
    except TypeError as error:
        words = f"What inputs() returns does not fit reference{signature}: {error}."
        raise TypeError(words) from None
    names = [it.name for it in signature.parameters.values() if it.kind < it.VAR_POSITIONAL]
    names += [f"input{n}" for n in range(len(names), len(bound.args))]
    return dict(zip(names, bound.args, strict=False)), bound.kwargs


def _drawn_weights(module: Any, *, trains: bool) -> dict[str, torch.Tensor]:
    """Noise on the initial ones keeps their scale, and shows up a solution that assumes ones."""
    drawn = {}
    for name, initial in weights_of(module).items():
        value = initial.detach().clone()
        if isinstance(initial, torch.nn.Parameter) and value.is_floating_point() and value.numel():
            wide = value.to(torch.float64 if value.dtype is torch.float64 else torch.float32)
            spread = float(wide.std(correction=0)) or 0.5
            value = (wide + spread * torch.randn_like(wide)).to(value.dtype)
        drawn[name] = value.requires_grad_(trains and initial.requires_grad)
    return drawn
