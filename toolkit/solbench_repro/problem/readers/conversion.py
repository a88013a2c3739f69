"""From a problem of another format, and what was seen as it ran, to an ordinary problem."""

import itertools
import keyword
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Annotated, Any, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, Field, Strict, field_validator, model_validator

from solbench_repro.problem.definition import CALL_INPUT, MEASURED_AXIS
from solbench_repro.problem.fields import Size
from solbench_repro.problem.identity import ProblemDocuments
from solbench_repro.problem.loading import MAX_WORKLOADS
from solbench_repro.problem.readers import kernelbench, plain_python
from solbench_repro.problem.readers.adapted import NAMED_INPUTS, AdaptedProblem, adapted_fields
from solbench_repro.problem.readers.shape_rules import find_rule
from solbench_repro.problem.workload import Tolerance

Values = Mapping[str, int | str]
Specs = dict[str, Any]

# These are in released problems' digests, so they stay even if the judge's own figures change.
_BOUND_OF_DTYPE = {
    **dict.fromkeys(("float64", "complex128"), 1e-9),
    **dict.fromkeys(("float32", "complex64"), 1e-4),
    "float16": 1e-2,
    "bfloat16": 2e-2,
    **dict.fromkeys(("float8_e4m3fn", "float8_e4m3fnuz"), 0.125),
    **dict.fromkeys(("float8_e5m2", "float8_e5m2fnuz"), 0.25),
}
_TOLERANCE_ALIASES = {"atol": "max_atol", "rtol": "max_rtol"}


class ProblemSettings(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    workloads: list[dict[str, Annotated[str, Strict()] | Size]] = Field(
        min_length=1, max_length=MAX_WORKLOADS
    )
    """A string is how a value that is no size is shown."""
    tolerance: dict[str, Any] | None = None
    work: dict[str, str | int] | None = None
    holds_integers: bool = False
    """A KernelBench model is built from a tensor of integers, or from a mask."""

    @field_validator("workloads", mode="before")
    @classmethod
    def _are_sizes(cls, given: Any) -> Any:
        if not (isinstance(given, list) and all(isinstance(axes, dict) for axes in given)):
            raise ValueError('it is no list of dicts. Write it as [{"rows": 8}, {"rows": 64}].')
        values = (item for axes in given for item in axes.items())
        for name, value in values:
            if type(value) not in (int, str):
                raise ValueError(f"{name} is {value!r:.60}, but an axis is a whole number.")
        return given

    @field_validator("tolerance", mode="before")
    @classmethod
    def _spelled_out(cls, given: Any) -> Any:
        if type(given) in (int, float):
            given = {"atol": given, "rtol": given}
        if given is None:
            return None
        if not isinstance(given, dict):
            raise ValueError('it is no number or dict. Write it as {"atol": 1e-3, "rtol": 1e-3}.')
        if any(name.startswith("torch.") for name in given):
            raise ValueError(
                "it holds for all dtypes. Drop it, and each gets a bound that fits it."
            )
        fields = {_TOLERANCE_ALIASES.get(name) or name: value for name, value in given.items()}
        _require_known(fields, [*_TOLERANCE_ALIASES, *Tolerance.model_fields])
        return fields

    @field_validator("work")
    @classmethod
    def _counts_are_known(cls, given: dict[str, str | int] | None) -> Any:
        _require_known(given or {}, ["flops", "bytes"])
        return given

    @model_validator(mode="after")
    def _workloads_agree(self) -> Self:
        first = self.workloads[0]
        for number, axes in enumerate(self.workloads, 1):
            if axes.keys() != first.keys():
                raise ValueError(
                    f"workload {number} has the axes ({', '.join(axes)}), but the first has "
                    f"({', '.join(first)}). Give them all the same."
                )
            if axes in self.workloads[: number - 1]:
                raise ValueError(f"workload {number} repeats an earlier one. Drop it.")
        return self

    def other_sizes(self, swept: Mapping[str, Sequence[int]]) -> list[tuple[int, dict[str, int]]]:
        """Each axis changed alone, which tells apart two that are equal in every workload.

        Then a sweep's sizes, where a rule that fits all others might not. Each comes with the
        number of the workload that gives the other values.
        """
        listed = [sizes_of(values) for values in self.workloads]
        smallest = self._one_of_each_variant(lambda number: sum(listed[number].values()))
        sizes = [
            (number, listed[number] | {name: 2 * size or 1})
            for number in smallest
            for name, size in listed[number].items()
        ]
        if swept and swept.keys() <= listed[0].keys():
            points = itertools.product(self._one_of_each_variant(int), *swept.values())
            sizes += [
                (number, listed[number] | dict(zip(swept, point, strict=True)))
                for number, *point in itertools.islice(points, MAX_WORKLOADS)
            ]
        return sizes

    def _one_of_each_variant(self, order: Callable[[int], int]) -> list[int]:
        """The number of the first, among workloads whose values other than sizes are the same."""
        found: dict[tuple[str, ...], int] = {}
        for number in sorted(range(len(self.workloads)), key=order):
            others = (it for it in self.workloads[number].values() if isinstance(it, str))
            found.setdefault(tuple(others), number)
        return list(found.values())


def _require_known(given: Collection[str], known: Sequence[str]) -> None:
    if unknown := [name for name in given if name not in known]:
        raise ValueError(f"{unknown[0]!r} is not known. Use {', '.join(known)}.")


class Operand(NamedTuple):
    name: str
    dtype: str
    shape: list[int] | None

    @property
    def rank(self) -> int | None:
        return None if self.shape is None else len(self.shape)

    def __str__(self) -> str:
        return f"{self.name}: {self.dtype}" + ("" if self.rank is None else f" {self.rank}-d")


class Observation(NamedTuple):
    axes: dict[str, int]
    inputs: list[Operand]
    outputs: list[Operand]

    @property
    def operands(self) -> list[Operand]:
        return self.inputs + self.outputs

    @property
    def signature(self) -> str:
        """All that the workloads of one problem must share."""
        inputs, outputs = (", ".join(map(str, it)) for it in (self.inputs, self.outputs))
        return f"({inputs}) -> ({outputs})"


def convert(
    source: AdaptedProblem, settings: ProblemSettings, seen: Sequence[Observation]
) -> ProblemDocuments:
    """`seen` has the workloads in order, and then those of the other sizes that ran."""
    first, listed = seen[0], seen[: len(settings.workloads)]
    is_general = source.rules == plain_python.GENERAL_RULES
    if is_general:
        shapes, inputs, outputs = _varying_operands(settings, seen)
    else:
        shapes, inputs, outputs = _fixed_operands(seen)
    specs = inputs | outputs
    # Before the axes are read, since these may add some.
    other_ranks = [
        {
            it.name: shapes.of_operand(it)
            for it in call.operands
            if is_general and it._replace(shape=specs[it.name]["shape"]).rank != it.rank
        }
        for call in listed
    ]
    tensors = (operand for operand in first.inputs if operand.shape is not None)
    if not settings.holds_integers and all("float" in operand.dtype for operand in tensors):
        source = kernelbench.with_first_rules(source)
    definition = {
        "name": source.name,
        **source.fields,
        "inline_builds": True,
        "axes": shapes.axes,
        "inputs": inputs,
        "outputs": outputs,
        "custom_inputs_entrypoint": NAMED_INPUTS,
        **adapted_fields(source.source, source.rules, source.adapter, list(inputs)),
    }
    # Its counts are those of the forward pass.
    if settings.work and "passes" not in definition:
        definition["work"] = {name: str(value) for name, value in settings.work.items()}
    workloads = []
    for number, (values, call) in enumerate(zip(settings.workloads, listed, strict=True)):
        tolerance = _default_tolerance(call.outputs) | (settings.tolerance or {})
        if not {"max_atol", "max_rtol", "bound"} & (settings.tolerance or {}).keys():
            tolerance["bound"] = "fitted"
        measured = {name: sizes[number] or 0 for name, sizes in shapes.measured.items()}
        workload = {
            "uuid": "-".join(f"{name}-{it}" for name, it in values.items()) or source.name,
            "axes": sizes_of(values) | measured,
            "inputs": {name: {"type": "custom"} for name in inputs},
            "tolerance": tolerance,
        }
        if is_general:
            own = {it.name: it.dtype for it in call.operands}
            workload["solbench_variant"] = {
                "number": number,
                "values": {name: it for name, it in values.items() if isinstance(it, str)},
                "dtypes": {name: it for name, it in own.items() if it != specs[name]["dtype"]},
                "absent": [name for name in specs if name not in own],
            } | ({"shapes": other_ranks[number]} if other_ranks[number] else {})
        workloads.append(workload)
    return ProblemDocuments(definition, workloads)


def _fixed_operands(seen: Sequence[Observation]) -> tuple["_Shapes", Specs, Specs]:
    first = seen[0]
    seen = [call for call in seen if call.signature == first.signature]
    shapes, specs = _Shapes(seen), list[tuple[str, Any]]()
    # A returned dict is read by its keys, so it is the input that gives way to a namesake.
    keys = [output.name for output in first.outputs]
    for position, operand in enumerate(first.operands):
        name = operand.name
        if position < len(first.inputs):
            name = _unused(name, [*shapes.axes, *keys, *dict(specs)])
        shape = shapes.of([call.operands[position].shape for call in seen], name)
        specs.append((name, {"shape": shape, "dtype": operand.dtype}))
    return shapes, dict(specs[: len(first.inputs)]), dict(specs[len(first.inputs) :])


def _varying_operands(
    settings: ProblemSettings, seen: Sequence[Observation]
) -> tuple["_Shapes", Specs, Specs]:
    """Each that any workload has. Its narrowest dtype is declared, whose error all may have."""
    listed, declared = seen[: len(settings.workloads)], dict[str, Operand]()
    for operand in (it for call in listed for it in call.operands):
        if _bound(operand) > _bound(declared.setdefault(operand.name, operand)):
            declared[operand.name] = operand
    shapes = _Shapes(seen)
    specs = {
        name: {"shape": shapes.of_operand(it), "dtype": it.dtype} for name, it in declared.items()
    }
    # The order in which the sandbox expects them.
    taken = sorted({it.name for call in listed for it in call.inputs} - {CALL_INPUT})
    inputs = {name: specs.pop(name) for name in (*taken, CALL_INPUT)}
    return shapes, inputs, specs


def sizes_of(values: Values) -> dict[str, int]:
    return {name: size for name, size in values.items() if isinstance(size, int)}


def label(values: Values) -> str:
    return " ".join(f"{name}={it}" for name, it in values.items()) or "its one workload"


class _Shapes:
    """Names each dimension, and declares the axes that this takes."""

    def __init__(self, seen: Sequence[Observation]):
        self._seen = seen
        self._known: dict[tuple[int | None, ...], str] = {}
        self.axes: dict[str, Any] = {name: {"type": "var"} for name in seen[0].axes}
        self.measured: dict[str, tuple[int | None, ...]] = {}

    def of(self, shapes: Sequence[list[int] | None], owner: str) -> list[str] | None:
        """There is one for each call, which is None where that lacks the tensor."""
        if (first := next((it for it in shapes if it is not None), None)) is None:
            return None
        return [
            self._name(tuple(it[at] if it else None for it in shapes), f"{owner}_dim{at}")
            for at in range(len(first))
        ]

    def of_operand(self, operand: Operand) -> list[str] | None:
        """By the calls in which it has that many dimensions."""
        key = operand.name, operand.rank
        found = (
            next((it.shape for it in call.operands if (it.name, it.rank) == key), None)
            for call in self._seen
        )
        return self.of([*found], operand.name)

    def _name(self, sizes: tuple[int | None, ...], fresh: str) -> str:
        pairs = zip(self._seen, sizes, strict=True)
        rule = find_rule([(call.axes, size) for call, size in pairs if size is not None])
        if rule and (rule in self.axes or rule.isdigit()):
            return rule
        if sizes not in self._known:
            self._known[sizes] = name = _unused(fresh, self.axes)
            if rule:
                self.axes[name] = {"type": "expr", "expression": rule}
            else:
                self.axes[name] = {"type": "var", "description": MEASURED_AXIS}
                self.measured[name] = sizes
        return self._known[sizes]


def _unused(name: str, taken: Collection[str]) -> str:
    """An argument is often named like an axis, which a definition does not allow."""
    while name in taken or keyword.iskeyword(name):
        name += "_"
    return name


def _bound(operand: Operand) -> float:
    return _BOUND_OF_DTYPE.get(operand.dtype, 0.0)


def _default_tolerance(outputs: Sequence[Operand]) -> dict[str, Any]:
    """For the part that a problem leaves out, and for SOL-ExecBench, which fits no bounds."""
    bound = max(map(_bound, outputs), default=0.0)
    # A stated max_rtol holds for integers too, and would let one index pass for another.
    has_integers = any("int" in output.dtype or output.dtype == "bool" for output in outputs)
    relative = {} if has_integers else {"max_rtol": bound}
    return {"max_atol": bound, **relative, "required_matched_ratio": 1.0}
