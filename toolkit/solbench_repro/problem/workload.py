"""One line of workload.jsonl: sizes, where the inputs come from, and the tolerance."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from solbench_repro.problem.definition import Definition, Dtype
from solbench_repro.problem.fields import Size, SolModel, Text, is_empty

_Bound = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class RandomInput(SolModel):
    type: Literal["random"] = "random"


class ScalarInput(SolModel):
    type: Literal["scalar"]
    value: int | float | bool
    """Passed as it is, with no cast."""


class SafetensorsInput(SolModel):
    type: Literal["safetensors"]
    path: Text
    tensor_key: Text


class CustomInput(SolModel):
    """Made by the definition's `custom_inputs_entrypoint`."""

    type: Literal["custom"]


Input = Annotated[
    RandomInput | ScalarInput | SafetensorsInput | CustomInput, Field(discriminator="type")
]


class Tolerance(SolModel):
    max_atol: _Bound = 0.01
    max_rtol: _Bound = 0.01
    required_matched_ratio: Annotated[float, Field(ge=0, le=1)] = 0.99
    """The share of an output's elements that must be within the two bounds."""
    max_error_cap: _Bound | None = None
    """No element may be further off than this."""
    allow_negative_inf: bool = False
    # SOL-ExecBench's traces lack these two, so ours have them only where they matter.
    bound: Literal["sum", "larger", "fitted"] = Field(
        "sum", exclude_if=lambda bound: bound == "sum"
    )
    """Of the absolute and the relative part. FlashInfer-Bench takes the larger. With "fitted",
    the judge finds a bound for each output, and the two parts serve only SOL-ExecBench."""
    more_checked_calls: int = Field(0, ge=0, le=10_000, exclude_if=lambda calls: not calls)
    """Untimed, in each trial. A problem's own check may need them for a distribution."""

    @property
    def fitted_ratio(self) -> float:
        """A fitted bound holds for every element, unless a share is stated."""
        is_stated = "required_matched_ratio" in self.model_fields_set
        return self.required_matched_ratio if is_stated else 1.0


class Variant(SolModel):
    """What a workload of a problem in plain Python has besides its sizes."""

    number: Size
    """Its place in the problem's WORKLOADS."""
    values: dict[Text, str]
    """As they are shown."""
    dtypes: dict[Text, Dtype]
    """Of the inputs and outputs that have another than the definition's."""
    absent: list[Text]
    """The inputs and outputs that it lacks."""
    shapes: dict[Text, list[Text] | None] = Field(default={}, exclude_if=is_empty)
    """Of those that have another number of dimensions than the definition's."""


class Workload(SolModel):
    axes: dict[Text, Size]
    inputs: dict[Text, Input]
    """A declared input that is not listed is random."""
    uuid: Text
    tolerance: Tolerance = Tolerance()
    standalone_values: dict[Text, str] = Field(default={}, exclude_if=is_empty)
    """Those of a program's case that are no sizes."""
    solbench_variant: Variant | None = Field(default=None, exclude_if=is_empty)

    @property
    def values(self) -> dict[str, int | str]:
        variant = self.solbench_variant
        return {**self.standalone_values, **(variant.values if variant else {}), **self.axes}

    def narrowed(self, definition: Definition) -> Definition:
        """With this workload's dtypes and shapes. An input that it lacks has no shape."""
        if not (variant := self.solbench_variant):
            return definition
        specs = definition.inputs | definition.outputs
        for name, spec in specs.items():
            shape = None if name in variant.absent else variant.shapes.get(name, spec.shape)
            dtype = variant.dtypes.get(name, spec.dtype)
            specs[name] = spec.model_copy(update={"shape": shape, "dtype": dtype})
        inputs = {name: specs[name] for name in definition.inputs}
        outputs = {name: specs[name] for name in definition.outputs if name not in variant.absent}
        return definition.model_copy(update={"inputs": inputs, "outputs": outputs})

    @property
    def label(self) -> str:
        return " ".join(f"{key}={value}" for key, value in self.values.items()) or self.uuid

    @model_validator(mode="after")
    def _custom_is_all_or_nothing(self) -> Self:
        others = [name for name, source in self.inputs.items() if source.type != "custom"]
        if 0 < len(others) < len(self.inputs):
            raise ValueError(
                f"field inputs.{others[0]} is not custom, but other inputs are. "
                "Make all of them custom, or none."
            )
        return self
