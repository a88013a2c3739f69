"""What the judge asks of a candidate, and the answers, each of which is only a claim.

The requests that make and time calls go to a replayer too.
"""

from dataclasses import dataclass, field
from typing import Any

from .messages import Done, Request, require_naturals
from .plans import OutputPlan, Program, Scalar
from .recording import Recording, Region
from .standalone import Execute
from .verdicts import Cause


@dataclass(frozen=True)
class Raised:
    """In place of any answer."""

    cause: Cause
    message: str


@dataclass(frozen=True)
class Layout:
    """A tensor's place in a flat buffer, which is how it crosses between processes."""

    dtype: str
    shape: list[int]
    strides: list[int]
    offset: int

    def __post_init__(self) -> None:
        require_naturals(*self.shape, *self.strides, self.offset)


@dataclass(frozen=True)
class CallArgument:
    """A tensor if it has a layout, else its value."""

    layout: Layout | None = None
    requires_grad: bool = False
    value: Scalar | str | None = None


@dataclass(frozen=True)
class BufferHandle:
    name: str
    size: int


@dataclass(frozen=True)
class Compiled:
    library: str


@dataclass(frozen=True)
class Compile(Request[Compiled]):
    program: Program
    home: str
    capability: str | None


@dataclass(frozen=True)
class SaveBytecode(Request[Done]):
    path: str


@dataclass(frozen=True)
class StartTimer(Request[Done]):
    """Set up the device and the timer, while no solution code is here yet."""

    home: str
    gated: bool
    cores: list[int]
    recorded: bool = False
    """The recorder must see every module being loaded."""


@dataclass(frozen=True)
class LoadProgram(Request[Done]):
    program: Program
    folder: str
    library: str | None


@dataclass(frozen=True)
class CallOnce(Request[Done]):
    """With one plain argument, for a smoke test."""

    argument: str | None


@dataclass(frozen=True)
class AttachMailboxes(Request[Done]):
    inbox: BufferHandle
    outbox: BufferHandle


@dataclass(frozen=True)
class OpenWorkload(Request[Done]):
    outputs: list[OutputPlan]
    calls: int
    destination_passing: bool
    in_place: bool = False
    """The arguments are too large to copy, so they are unsealed and used in the inbox."""
    recorded: bool = False
    """One of its calls will be recorded, and none is timed."""
    written_inputs: list[int] = field(default_factory=list)
    """The positions of the arguments that are outputs too. They follow the declared ones."""
    written_to_inbox: bool = False
    """Those come back at their own places in the inbox, which saves their room in the outbox."""


@dataclass(frozen=True)
class Span:
    """Bytes among a call's arguments, and the value that each of them is given."""

    start: int
    size: int
    value: int


@dataclass(frozen=True)
class Filling:
    """For a call that is not timed."""

    destinations: list[Layout]
    size: int
    """Of all the arguments, with their guard bands."""
    spans: list[Span]
    scratch: int | None
    """The value of each byte that the call allocates."""


@dataclass(frozen=True)
class Stage(Request[Done]):
    """Get ready for a call whose values are still sealed."""

    inputs: list[CallArgument]
    input_bytes: int
    filling: Filling | None = None


@dataclass(frozen=True)
class Returned:
    outputs: list[Layout]
    """In the outbox, if that has room for them."""
    gate_ns: int = 0

    def __post_init__(self) -> None:
        require_naturals(self.gate_ns)


@dataclass(frozen=True)
class Call(Request[Returned]):
    key: int


@dataclass(frozen=True)
class CallBackToBack(Request[Returned]):
    """On the last call's values, with no turn of the judge's between. Nothing is captured."""

    count: int


@dataclass(frozen=True)
class Capture(Request[Returned]):
    """The last call's outputs, if they are not in the outbox yet."""


@dataclass(frozen=True)
class ShowInputs(Request[Done]):
    """Leave in the inbox the inputs as the last call left them."""


@dataclass(frozen=True)
class Contents:
    of_spans: list[bytes]


@dataclass(frozen=True)
class ShowSpans(Request[Contents]):
    """As the last call left them."""

    spans: list[Span]


@dataclass(frozen=True)
class ReleaseMemory(Request[Done]):
    """What torch has cached, or a replayer has mapped, and the judge is about to need."""


@dataclass(frozen=True)
class FlushOutput(Request[Done]):
    """What the last call printed, which must not delay that call's own answer."""


@dataclass(frozen=True)
class PrepareTrial(Request[Done]):
    """For the next workload that is opened."""

    splits_passes: bool
    """The forward pass and the backward pass are timed apart."""
    watches_memory: bool
    """From its second call on, since the first may compile or tune."""


@dataclass(frozen=True)
class StartTiming(Request[Done]):
    pass


@dataclass(frozen=True)
class SideEffects:
    """What a program has done to its process."""

    patched_library: str | None = None
    changed_precision: list[str] = field(default_factory=list)
    compile_gave_up: bool = False


@dataclass(frozen=True)
class Timings:
    spans_ns: list[int]
    busy_ns: list[int]
    wall_ns: list[int]
    kernels: list[str]
    kernels_vary: bool
    unjoined: bool
    pins_cache: bool
    calls_made: int
    new_threads: int = 0
    side_effects: SideEffects = SideEffects()
    event_ns: list[int] = field(default_factory=list)
    """A replayer's second clock."""
    queued_ahead: bool = False
    """A replayer had made a call's last launch before the device began with its first."""
    forward_ns: list[int] = field(default_factory=list)
    """The forward passes, where the spans are of the backward passes."""
    peak_bytes: int | None = None

    def __post_init__(self) -> None:
        times = *self.spans_ns, *self.busy_ns, *self.wall_ns, *self.event_ns, *self.forward_ns
        require_naturals(self.calls_made, self.peak_bytes or 0, *times)


@dataclass(frozen=True)
class StopTiming(Request[Timings]):
    pass


@dataclass(frozen=True)
class CloseWorkload(Request[Done]):
    pass


@dataclass(frozen=True)
class RecordNextCall(Request[SideEffects]):
    pass


@dataclass(frozen=True)
class DescribedCall:
    recording: Recording | None
    obstacle: str = ""


@dataclass(frozen=True)
class DescribeCall(Request[DescribedCall]):
    pass


@dataclass(frozen=True)
class ReadCode(Request[Done]):
    """A part of a recorded module, into the parcel."""

    parcel: BufferHandle
    sha256: str
    start: int
    size: int


@dataclass(frozen=True)
class ReadMemory(Request[Done]):
    parcel: BufferHandle
    region: Region


@dataclass(frozen=True)
class ProfiledProgram:
    """A solution with one call's arguments, and nothing else of the problem."""

    load: LoadProgram
    device_kind: str
    buffer: BufferHandle
    inputs: list[CallArgument]
    outputs: list[OutputPlan]
    warmups: int


@dataclass(frozen=True)
class ProfiledCalls:
    """In Chrome's trace format."""

    calls: list[list[dict[str, Any]]]
    timeline: dict[str, Any]


@dataclass(frozen=True)
class TraceCalls(Request[ProfiledCalls]):
    subject: ProfiledProgram


@dataclass(frozen=True)
class NcuRun:
    is_installed: bool
    text: str = ""
    report: bytes | None = None


@dataclass(frozen=True)
class RunNcu(Request[NcuRun]):
    subject: ProfiledProgram
    section_set: str


CallRequest = (
    AttachMailboxes
    | Stage
    | Call
    | CallBackToBack
    | Capture
    | ShowInputs
    | ShowSpans
    | ReleaseMemory
    | PrepareTrial
    | FlushOutput
)
WorkloadRequest = OpenWorkload | StartTiming | StopTiming | CloseWorkload
RecordingRequest = RecordNextCall | DescribeCall | ReadCode | ReadMemory
CandidateRequest = (
    CallRequest
    | WorkloadRequest
    | RecordingRequest
    | Compile
    | SaveBytecode
    | StartTimer
    | LoadProgram
    | CallOnce
    | TraceCalls
    | RunNcu
    | Execute
)
