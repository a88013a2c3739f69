"""definition.json: an operation's axes, arguments and reference code."""

from collections.abc import Mapping
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from solbench_repro.choices import Pass
from solbench_repro.kernelindex.expressions import evaluate_expression, parse_expression
from solbench_repro.kernelindex.scalars import MAX_SAFE_INTEGER
from solbench_repro.problem.fields import OptionalText, Size, SolModel, Text, is_empty
from solbench_repro.problem.python_source import top_level_functions
from solbench_repro.programs.rules import ProgramRules

BYTES_OF_DTYPE = {
    "complex128": 16,
    **dict.fromkeys(("float64", "complex64", "int64", "uint64"), 8),
    **dict.fromkeys(("float32", "int32", "uint32"), 4),
    **dict.fromkeys(("float16", "bfloat16", "int16", "uint16"), 2),
    **dict.fromkeys(("float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz"), 1),
    **dict.fromkeys(("float8_e8m0fnu", "float4_e2m1", "float4_e2m1fn_x2"), 1),
    **dict.fromkeys(("int8", "uint8", "bool"), 1),
}
_DTYPE_OF_ALIAS = {
    **dict.fromkeys(("double", "fp64"), "float64"),
    **dict.fromkeys(("float", "fp32"), "float32"),
    **dict.fromkeys(("half", "fp16"), "float16"),
    **dict.fromkeys(("float8_e4m3", "fp8_e4m3"), "float8_e4m3fn"),
    "bf16": "bfloat16",
    "fp8_e5m2": "float8_e5m2",
    "long": "int64",
    "int": "int32",
}
CALL_INPUT = "_solbench_call"
"""As in the sandbox, where it is a string that describes the call."""
MEASURED_AXIS = "Measured by running the problem."
"""The description of a converted problem's axis that follows from the others by no known rule."""


def plain_dtype(written: str) -> str:
    name = written.lower().removeprefix("torch.")
    if (name := _DTYPE_OF_ALIAS.get(name, name)) not in BYTES_OF_DTYPE:
        raise ValueError(f"{written!r:.40} is no dtype. Use one of {', '.join(BYTES_OF_DTYPE)}.")
    return name


Dtype = Annotated[str, AfterValidator(plain_dtype), Field(examples=list(BYTES_OF_DTYPE))]


def _arithmetic(expression: str) -> str:
    parse_expression(expression)
    return expression


Expression = Annotated[Text, AfterValidator(_arithmetic)]


class ConstantAxis(SolModel):
    type: Literal["const"]
    value: Size
    description: str | None = None


class VariableAxis(SolModel):
    """Each workload gives the value."""

    type: Literal["var"]
    description: str | None = None


class ExpressionAxis(SolModel):
    type: Literal["expr"]
    expression: Expression
    """Arithmetic on constants, variables and earlier expression axes."""
    description: str | None = None


Axis = Annotated[ConstantAxis | VariableAxis | ExpressionAxis, Field(discriminator="type")]


class TensorSpec(SolModel):
    shape: list[Text] | None
    """Axis names or runs of digits. Null is a Python scalar, and [] a 0-d tensor."""
    dtype: Dtype
    description: str | None = None
    """Some words here choose how random values are drawn."""

    def resolve_shape(self, axes: Mapping[str, int]) -> list[int] | None:
        if self.shape is None:
            return None
        for name in self.shape:
            if not is_literal(name) and name not in axes:
                raise ValueError(f"axis {name} has no value. Add it to the workload's axes.")
        sizes = [int(name) if is_literal(name) else axes[name] for name in self.shape]
        if not all(0 <= size <= MAX_SAFE_INTEGER for size in sizes):
            raise ValueError(f"shape {self.shape} comes to {sizes}. Change the axes.")
        return sizes


class WorkCounts(SolModel):
    """What one call must do, as arithmetic on the axes. SOL-ExecBench ignores this."""

    bytes: Expression | None = None
    """Default: the size of each input and output tensor."""
    flops: Expression | None = None

    def resolve(self, axes: Mapping[str, int]) -> dict[str, int]:
        try:
            counts = {name: evaluate_expression(text, axes) for name, text in self if text}
        except ValueError as error:
            raise ValueError(f"field work of the definition: {error}") from None
        if any(count < 0 for count in counts.values()):
            raise ValueError(f"field work of the definition comes to {counts}. Mend it.")
        return counts


class Definition(SolModel):
    """An operation. The order of `axes`, `inputs` and `outputs` carries meaning."""

    name: Text
    axes: dict[Text, Axis]
    inputs: dict[Text, TensorSpec]
    outputs: dict[Text, TensorSpec]
    """Empty for a reference that only writes to its inputs."""
    reference: str
    """Python source with a top-level `run` that takes the inputs and returns the outputs."""
    description: str | None = None
    op_type: OptionalText = None
    hf_id: OptionalText = None
    custom_inputs_entrypoint: OptionalText = None
    """A function of the reference that takes (axes and scalars, device) and returns inputs."""
    work: WorkCounts = WorkCounts()
    standalone: ProgramRules | None = Field(default=None, exclude_if=is_empty)
    """For a program that checks and times itself. Its `reference` is empty."""
    check_entrypoint: OptionalText = None
    """A function of the reference that judges the values, in place of the tolerance."""
    solution_wrapper: OptionalText = None
    """A function of the reference that takes (a solution's entry point, device) and returns what
    is called. It runs in the solution's process, and the solution starts with the reference's
    public names."""
    inline_builds: bool = False
    """A Python solution may compile C++ with torch's `load` or `load_inline`."""
    reference_modules: dict[Text, str] = Field(default={}, exclude_if=is_empty)
    """The text of each file that the reference imports from beside it, by its relative path."""
    passes: Pass = Field(default=Pass.FORWARD, exclude_if=lambda it: it is Pass.FORWARD)
    """Set by `--pass`, as a problem in plain Python is converted."""

    @property
    def has_signature(self) -> bool:
        """A solution takes what the problem's `inputs` made, and not the inputs listed here."""
        return CALL_INPUT in self.inputs

    @model_validator(mode="after")
    def _names_agree(self) -> Self:
        if self.passes is not Pass.FORWARD and not self.has_signature:
            raise ValueError("field passes is for a problem converted from Python. Remove it.")
        for name in self.inputs:
            if name in self.axes or name in self.outputs:
                raise ValueError(f"field inputs.{name} is also an axis or an output. Rename one.")
        for group, specs in (("inputs", self.inputs), ("outputs", self.outputs)):
            for name, spec in specs.items():
                for axis in spec.shape or []:
                    if not is_literal(axis) and axis not in self.axes:
                        raise ValueError(
                            f"field {group}.{name}.shape: {axis!r} is not a declared axis. "
                            "Declare it under axes."
                        )
        return self

    @model_validator(mode="after")
    def _reference_fits(self) -> Self:
        if self.standalone and not (self.reference or self.inputs):
            return self
        if self.standalone:
            raise ValueError("field standalone goes with no reference and no inputs. Remove it.")
        try:
            functions = top_level_functions(self.reference)
        except ValueError as error:
            raise ValueError(f"field reference: {error}") from None
        if "run" not in functions:
            raise ValueError("field reference has no top-level `def run`. Add one.")
        if functions["run"] != list(self.inputs):
            raise ValueError(
                f"field reference: run takes ({', '.join(functions['run'])}), but the inputs are "
                f"({', '.join(self.inputs)}). Give them the same names in the same order."
            )
        for field in ("custom_inputs_entrypoint", "check_entrypoint", "solution_wrapper"):
            if getattr(self, field) not in (None, *(functions.keys() - {"run"})):
                raise ValueError(
                    f"field {field}: {getattr(self, field)!r} is not another "
                    "top-level function of the reference. Name one that is."
                )
        return self

    def resolve_axes(self, given: Mapping[str, int]) -> dict[str, int]:
        """Constants, then what the workload gives, then expressions in their declared order."""
        constants = {
            name: axis.value for name, axis in self.axes.items() if isinstance(axis, ConstantAxis)
        }
        values = {**constants, **given}
        for name, axis in self.axes.items():
            if isinstance(axis, ExpressionAxis):
                try:
                    values[name] = evaluate_expression(axis.expression, values)
                except ValueError as error:
                    raise ValueError(f"axis {name} of the definition: {error}") from None
        return values


def is_literal(dimension: str) -> bool:
    return dimension.isascii() and dimension.isdigit()
