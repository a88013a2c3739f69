"""What is to be evaluated. The problem's plan is apart from a solution's attempt at it."""

from dataclasses import dataclass, field
from enum import StrEnum, auto

Scalar = int | float | bool

CHECKED_CALLS = 10
LARGE_WORKLOAD_BYTES = 2 * 2**30
"""Inputs and outputs together, from which on they are copied as little as can be."""
RTOL_OF_DTYPE = {
    **dict.fromkeys(("float64", "complex128"), 1e-9),
    **dict.fromkeys(("float32", "complex64"), 1e-4),
    "float16": 1e-2,
    "bfloat16": 2e-2,
    # One step between neighbouring values.
    **dict.fromkeys(("float8_e4m3fn", "float8_e4m3fnuz"), 0.125),
    **dict.fromkeys(("float8_e5m2", "float8_e5m2fnuz"), 0.25),
}
"""Where a problem states no tolerance."""
_COMPILED_SUFFIXES = (".cu", ".cpp", ".cc", ".cxx", ".c")
CALL_INPUT = "_solbench_call"
"""The last input of a problem with a Python signature: a string that describes the call."""
WORKLOAD_NUMBER = "_solbench_workload"
"""Beside the axes, it tells such a problem which of its WORKLOADS has the other values."""
SPLITS_PASSES = "_solbench_splits_passes"
"""Given likewise if a call has a backward pass. It says whether that is timed apart."""
BYTECODE_FILE = "bytecode"
"""Where the host stages compiled libraries, in the sandbox's folder."""


class Party(StrEnum):
    """Of those that the judge starts."""

    CANDIDATE = auto()
    REPLAYER = auto()


class Role(StrEnum):
    SOLUTION = auto()
    REFERENCE = auto()


class Loop(StrEnum):
    """How a trial makes its timed calls."""

    GUARDED = auto()
    """The judge gives each call new values, and may check any. So it pauses between them."""
    BACK_TO_BACK = auto()
    """As SOL-ExecBench times. Something else must guard these calls: a replay, or trust."""


class CorrectnessRules(StrEnum):
    """What makes an answer right. A rerun follows its original's."""

    V1 = "correctness-v1"
    """Only what is returned counts, and only by the problem's tolerance or its own check."""
    V2 = "correctness-v2"
    """Also what no tolerance excuses, such as an element that is unwritten or always far off."""


class InputKind(StrEnum):
    RANDOM = auto()
    SCALAR = auto()
    SAFETENSORS = auto()
    CUSTOM = auto()


@dataclass(frozen=True)
class OutputPlan:
    name: str
    dtype: str
    shape: list[int] | None


@dataclass(frozen=True)
class InputPlan:
    name: str
    dtype: str
    shape: list[int] | None
    kind: InputKind = InputKind.RANDOM
    description: str = ""
    value: Scalar | None = None
    file: str = ""
    tensor_key: str = ""


@dataclass(frozen=True)
class ErrorBounds:
    atol: float
    rtol: float
    integer_rtol: float
    matched_ratio: float
    error_cap: float | None
    allow_negative_inf: bool
    takes_larger: bool = False
    """Of the absolute and the relative part, in place of their sum."""
    is_fitted: bool = False
    """The judge finds a bound for each output, in place of `atol` and `rtol`."""


@dataclass(frozen=True)
class CasePlan:
    uuid: str
    axes: dict[str, int]
    scalars: dict[str, Scalar]
    inputs: list[InputPlan]
    outputs: list[OutputPlan]
    tolerance: ErrorBounds
    more_checked_calls: int = 0
    promises_zeros: bool = True
    """Its format says that destinations are zeroed, as SOL-ExecBench's does."""
    splits_passes: bool = False
    """A call's time is that of its backward pass, and its forward pass is timed apart."""
    baseline_has_tf32: bool = False


class Binding(StrEnum):
    """How compiled code is called."""

    TORCH = auto()
    TVM_FFI = "tvm-ffi"
    C = auto()
    INLINE = auto()
    """By Python that builds it with torch's `load` or `load_inline`."""


@dataclass(frozen=True)
class BuildPlan:
    targets: list[str]
    cflags: list[str]
    cuda_cflags: list[str]
    ld_flags: list[str]
    binding: Binding = Binding.TORCH
    units: list[str] | None = None
    """The files to compile. None is those at the top level."""
    unlinked: list[str] | None = None
    """Compile only these, and link nothing. What is built is then the JSON of their `objects`."""
    objects: dict[str, str] | None = None
    """Each unit's object file, packed. They are linked, and nothing is compiled."""

    def cuda_flags(self, capability: str | None) -> list[str]:
        given = self.cuda_cflags
        if any("-gencode" in flag or "-arch" in flag for flag in given):
            return given
        # tcgen05 does not compile for plain sm_100, and sm_100a holds all that that does.
        named = {"B200": "100a", "LOCAL": "100a" if capability == "100" else capability}
        chosen = dict.fromkeys(it for target, it in named.items() if it and target in self.targets)
        return [f"-gencode=arch=compute_{one},code=sm_{one}" for one in chosen] + given


@dataclass(frozen=True)
class CParameter:
    """Of a C entry point. A pointer with no `position` is the stream."""

    ctype: str
    """As ctypes names it."""
    position: int | None = None
    """Among a call's arguments."""
    dimension: int | None = None
    """It takes this size of that argument."""
    constant: int | None = None


@dataclass(frozen=True)
class CSignature:
    parameters: list[CParameter]
    returns_status: bool


@dataclass(frozen=True)
class Wrapper:
    """A function of the problem that makes, from a solution's entry point, what is called."""

    code: str
    function: str


@dataclass(frozen=True)
class Program:
    files: dict[str, str]
    entry_file: str
    entry_function: str
    destination_passing: bool = False
    build: BuildPlan | None = None
    """None where there is nothing to compile."""
    c_signature: CSignature | None = None
    wrapper: Wrapper | None = None
    may_build_inline: bool = False
    modules: dict[str, str] = field(default_factory=dict)
    """The files that a problem imports from beside it."""
    has_signature: bool = False
    """It takes the arguments that `CALL_INPUT` describes, in place of the inputs themselves."""
    uses_torch_compile: bool = False
    """Like the next, this is for a reference that is timed as a named baseline."""
    allows_tf32: bool = False

    @property
    def units(self) -> list[str]:
        """The files that a C++ build compiles, in the order in which they are linked."""
        named = (self.build and self.build.units) or [it for it in self.files if "/" not in it]
        return sorted(name for name in named if name.endswith(_COMPILED_SUFFIXES))


@dataclass(frozen=True)
class Plan:
    """A problem, and how it is measured. It is the same for every solution."""

    reference: Program
    op_type: str | None
    custom_inputs_entrypoint: str | None
    cases: list[CasePlan]
    seed: int
    warmups: int
    gated: bool
    strict: bool
    check_entrypoint: str | None = None
    correctness: CorrectnessRules = CorrectnessRules.V2


@dataclass(frozen=True)
class Attempt:
    """One solution's try at a plan."""

    solution: Program
    nonce: str
    """With the seed, it decides the inputs. So it must never reach a candidate."""
    timeout: float
    """For each workload in each process. The judge's own turns do not count."""
    compile_timeout: float
    cores: list[int]
    """For the timed processes. Empty is any."""
