"""What the host asks of the judge. The host imports this too, so it must stay free of torch."""

from typing import Literal, NotRequired, TypedDict

Role = Literal["solution", "reference"]
Scalar = int | float | bool

CHECKED_CALLS = 10


class Argument(TypedDict):
    name: str
    dtype: str
    shape: list[int] | None


class InputPlan(Argument):
    kind: Literal["random", "scalar", "safetensors", "custom"]
    description: str
    value: NotRequired[Scalar]
    file: NotRequired[str]
    tensor_key: NotRequired[str]


class Tolerance(TypedDict):
    atol: float
    rtol: float
    integer_rtol: float
    matched_ratio: float
    error_cap: float | None
    allow_negative_inf: bool


class CasePlan(TypedDict):
    uuid: str
    axes: dict[str, int]
    scalars: dict[str, Scalar]
    inputs: list[InputPlan]
    outputs: list[Argument]
    tolerance: Tolerance


class BuildPlan(TypedDict):
    targets: list[str]
    cflags: list[str]
    cuda_cflags: list[str]
    ld_flags: list[str]


class Program(TypedDict):
    files: dict[str, str]
    entry_file: str
    entry_function: str
    destination_passing: bool
    build: BuildPlan | None
    """None for Python."""


class Job(TypedDict):
    gated: bool
    strict: bool
    seed: str
    """Holds the run's nonce, so it must never reach a candidate."""
    warmups: int
    iterations: int
    timeout: float
    compile_timeout: float
    op_type: str | None
    custom_inputs_entrypoint: str | None
    reference: Program
    solution: Program
    cases: list[CasePlan]
    cores: list[int]
    """For the timed processes. Empty is any."""


class ProfilePlan(TypedDict):
    job: Job
    case: int
    device_kind: str
    home: str
    library: str | None
