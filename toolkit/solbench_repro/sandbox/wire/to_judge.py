"""What the host asks of the judge, and the answers."""

from dataclasses import dataclass, field
from enum import StrEnum, auto

from .messages import Done, Request
from .plans import LARGE_WORKLOAD_BYTES, Attempt, Loop, Party, Plan, Program, Role
from .precompiling import Precompile
from .recording import RecordingSummary
from .standalone import ProgramRequest
from .strict import StrictRequest
from .to_candidate import NcuRun, ProfiledCalls
from .verdicts import Cause, Errors, Flag

MEMORY_FAULTS = (Cause.UNWRITTEN_OUTPUT, Cause.NEEDS_ZEROS, Cause.WRITE_OUTSIDE)
"""The verdicts of `CheckMemory`."""
WAITING_GPU_BYTES = 2**30
"""What a waiting process may hold: its context, and the buffer that flushes L2."""


@dataclass(frozen=True)
class Failed:
    """In place of any answer."""

    cause: Cause
    message: str
    errors: Errors | None
    device_is_broken: bool
    """This judge can serve no further request."""


@dataclass(frozen=True)
class Unusable:
    """In place of any answer: this environment cannot evaluate on the device asked for."""

    reason: str


@dataclass(frozen=True)
class Crowded:
    """In place of any answer: what the waiting processes held may have been lacking.

    They have been ended, and what was seen of the solution counts for nothing.
    """


@dataclass(frozen=True)
class ReadSensors:
    """The judge's one request of the host, amid timed calls. It waits for `Done`."""

    waiting: int = 0
    """Its processes that have a CUDA context, and sleep."""


@dataclass(frozen=True)
class FoundGpu:
    uuid: str
    capability: str
    """As in "90"."""
    cache_bytes: int
    multiprocessors: int


@dataclass(frozen=True)
class Environment:
    gpu: FoundGpu | None
    operating_system: str
    torch: str
    cuda: str | None
    compiler: str | None
    libraries: dict[str, str]
    has_new_bytecode: bool


@dataclass(frozen=True)
class DescribeEnvironment(Request[Environment]):
    pass


class Need(StrEnum):
    """What a failure may say that the machine lacks."""

    SCRATCH = auto()
    SHARED_MEMORY = auto()
    EXECUTABLE_SCRATCH = auto()
    OPEN_FILES = auto()
    THREADS = auto()
    ADDRESS_SPACE = auto()
    CPU_TIME = auto()
    HOST_MEMORY = auto()
    """Asked in a container, after the kernel has killed a process for want of memory."""
    HEADER = auto()
    LINK_LIBRARY = auto()
    SHARED_LIBRARY = auto()
    COMPILER = auto()
    PROGRAM = auto()


@dataclass(frozen=True)
class Shortage:
    words: str
    """Empty if the need is met."""


@dataclass(frozen=True)
class CheckMachine(Request[Shortage]):
    """Try it, once all that the solution left is removed."""

    need: Need
    name: str


@dataclass(frozen=True)
class FileContent:
    content: bytes


@dataclass(frozen=True)
class FetchBytecode(Request[FileContent]):
    compiles_triton: bool = False
    """With that of the imports for `Precompile`."""


@dataclass(frozen=True)
class OpenPlan(Request[Done]):
    plan: Plan


@dataclass(frozen=True)
class Renew(Request[Done]):
    """End this judge. A new one, which has seen no problem, gives the answer."""


@dataclass(frozen=True)
class BeginAttempt(Request[Done]):
    attempt: Attempt


@dataclass(frozen=True)
class Swept:
    remains: list[str]
    """What is not as it was. Such a judge is fit for no other program."""
    holds_more_memory: bool


@dataclass(frozen=True)
class Sweep(Request[Swept]):
    """End the processes, and remove all that they left: files, buffers' content, recordings."""


@dataclass(frozen=True)
class MeasuredCeilings:
    launch_ns: float
    bandwidth_gb_per_s: float
    matrix_tflop_per_s: float


@dataclass(frozen=True)
class Calibrate(Request[MeasuredCeilings]):
    pass


@dataclass(frozen=True)
class DryRunReport:
    input_bytes: int
    output_bytes: int
    written_bytes: int
    """The part of the outputs that any solution must write."""
    fixed_inputs: list[str]
    """Tensors that were the same in two draws."""
    flags: dict[Flag, str]
    draw_seconds: float
    call_seconds: float
    reference_calls: int
    false_declaration: str = ""
    """In words, an output whose declaration the reference belies."""
    draws_repeat: bool = False
    """Drawn again for the same occasion, the inputs were the same."""
    written_input_bytes: int = 0
    """The part of `output_bytes` that is inputs which the reference writes."""

    @property
    def is_large(self) -> bool:
        return self.input_bytes + self.output_bytes >= LARGE_WORKLOAD_BYTES

    @property
    def outbox_bytes(self) -> int:
        """A large workload's written inputs come back in the inbox."""
        return self.output_bytes - (self.written_input_bytes if self.is_large else 0)


@dataclass(frozen=True)
class DryRun(Request[DryRunReport]):
    """Try a workload on the reference alone."""

    case: int


@dataclass(frozen=True)
class BuildLibrary(Request[FileContent]):
    program: Program
    capability: str | None
    seconds: float


@dataclass(frozen=True)
class UseLibrary(Request[Done]):
    """The attempt's compiled solution."""

    library: bytes


@dataclass(frozen=True)
class UseKernels(Request[Done]):
    """What `Precompile` gave for the attempt's solution."""

    cache: bytes


@dataclass(frozen=True)
class ProcessKind:
    party: Party
    recorded: bool = False


@dataclass(frozen=True)
class StartAhead(Request[Done]):
    """Unless one like the first waits, start these side by side. They get ready meanwhile."""

    processes: list[ProcessKind]
    """In the order in which they will be needed."""
    room: int
    """How many may wait at once."""


@dataclass(frozen=True)
class ReferenceCall:
    seconds: float


@dataclass(frozen=True)
class TimeReference(Request[ReferenceCall]):
    """A dry run's `call_seconds` again, once no process is starting."""

    case: int


@dataclass(frozen=True)
class StartCandidate(Request[Done]):
    """A fresh process, which loads the solution or the reference."""

    role: Role
    seconds: float
    """For loading, and then for each workload."""
    recorded: bool = False


@dataclass(frozen=True)
class StartReplayer(Request[Done]):
    """A fresh process for the recordings that the last recorded candidates left."""

    is_kept: bool = False
    """It waits for the next such request afterwards. Only the reference's recordings allow that."""


@dataclass(frozen=True)
class StopProcess(Request[Done]):
    pass


@dataclass(frozen=True)
class ForgetRecordings(Request[Done]):
    pass


@dataclass(frozen=True)
class RecordingReport:
    summary: RecordingSummary | None
    obstacle: str
    """Why there is no summary."""
    flags: dict[Flag, str]
    reference_calls: int
    lacks_room: bool = False
    """The judge could keep it, once it has forgotten the others."""


@dataclass(frozen=True)
class RecordCase(Request[RecordingReport]):
    """Two opening calls, the warm-ups and the recorded call, in the last candidate."""

    case: int
    process: int
    warmups: int
    checks: int


@dataclass(frozen=True)
class ReadBytes:
    count: int
    reference_calls: int


@dataclass(frozen=True)
class CountReadBytes(Request[ReadBytes]):
    """Those of the inputs that any solution must read. It costs some fifty reference calls."""

    case: int


@dataclass(frozen=True)
class TimedCalls:
    samples_ns: list[int]
    busy_ns: list[int]
    call_wall_ns: list[int]
    event_ns: list[int]
    judge_wall_ns: list[int]
    loop_wall_ns: int | None
    checked: list[int]
    forward_ns: list[int] = field(default_factory=list)
    peak_bytes: int | None = None


@dataclass(frozen=True)
class TrialReport:
    calls: TimedCalls
    errors: Errors
    kernels: list[str]
    flags: dict[Flag, str]
    reference_calls: int
    """By the judge."""
    program_calls: int
    queued_ahead: bool


@dataclass(frozen=True)
class RunTrial(Request[TrialReport]):
    """In the process that was started last."""

    case: int
    process: int
    """A number that no other process of this attempt has, so that no inputs repeat."""
    warmups: int
    iterations: int
    checks: int
    """How many of the timed calls are checked. With 0, no call is."""
    loop: Loop = Loop.GUARDED

    @property
    def lead_in(self) -> int:
        """The calls before those that count: the warm-ups, or more to make room for checks."""
        return max(self.warmups, self.checks - self.iterations)

    @property
    def calls(self) -> int:
        return self.lead_in + self.iterations


@dataclass(frozen=True)
class CheckReport:
    errors: Errors
    flags: dict[Flag, str]
    reference_calls: int


@dataclass(frozen=True)
class CheckCase(Request[CheckReport]):
    """A trial with no timed calls."""

    case: int
    process: int


@dataclass(frozen=True)
class MemoryReport:
    flags: dict[Flag, str]
    reference_calls: int


@dataclass(frozen=True)
class CheckMemory(Request[MemoryReport]):
    """Untimed calls with guard bands and fillers, in the process that was started last."""

    case: int
    process: int
    breaks_promise: bool = False
    """It fills only the destinations, of a format that promises them zeroed."""


@dataclass(frozen=True)
class FetchFailedCall(Request[FileContent]):
    """The next part of a safetensors file, or nothing. Any other request drops the call."""

    offset: int


@dataclass(frozen=True)
class ProfileCase(Request[ProfiledCalls]):
    case: int


@dataclass(frozen=True)
class ProfileCaseWithNcu(Request[NcuRun]):
    case: int
    section_set: str


@dataclass(frozen=True)
class SmokeTest(Request[Done]):
    """Build and load a program, and call it once with the capability of the GPU to compile for."""

    program: Program
    architecture: str | None
    seconds: float


@dataclass(frozen=True)
class SeenSettings:
    json: str


@dataclass(frozen=True)
class OpenProbe(Request[SeenSettings]):
    """Import a problem of another format, and call its entry function."""

    program: Program


@dataclass(frozen=True)
class SeenValue:
    name: str
    dtype: str
    shape: list[int] | None
    """None for a Python number."""


@dataclass(frozen=True)
class SeenCall:
    axes: dict[str, int]
    inputs: list[SeenValue]
    outputs: list[SeenValue]
    has_placed_inputs: bool = False
    """One is misaligned or starts where another does, which a copy of each would hide."""


@dataclass(frozen=True)
class ProbeCall(Request[SeenCall]):
    """Call two functions of the open probe, the second on what the first returns."""

    draw: str
    reference: str
    axes: dict[str, int]
    meta_first: bool = False
    """It is tried on torch's meta device, which computes shapes alone, before the real one."""


JudgeRequest = (
    DescribeEnvironment
    | CheckMachine
    | FetchBytecode
    | OpenProbe
    | ProbeCall
    | OpenPlan
    | BeginAttempt
    | Sweep
    | Calibrate
    | DryRun
    | BuildLibrary
    | UseLibrary
    | Precompile
    | UseKernels
    | StartAhead
    | TimeReference
    | StartCandidate
    | StartReplayer
    | StopProcess
    | RecordCase
    | ForgetRecordings
    | CountReadBytes
    | RunTrial
    | CheckCase
    | CheckMemory
    | StrictRequest
    | FetchFailedCall
    | ProfileCase
    | ProfileCaseWithNcu
    | SmokeTest
    | ProgramRequest
)
