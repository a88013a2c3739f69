"""What the judge asks of a replayer. Its calls are then made and timed as a candidate's are."""

from dataclasses import dataclass

from .messages import Done, Request
from .recording import Recording, Region
from .to_candidate import BufferHandle, CallRequest, Layout, StartTimer, WorkloadRequest


@dataclass(frozen=True)
class OpenContext(Request[Done]):
    """The slow part of its start, which is all that can be done ahead of its recordings."""


@dataclass(frozen=True)
class StartReplaying(Request[Done]):
    """A replayer that is kept is asked again for each trial."""

    timer: StartTimer
    memory: list[Region]
    """Of all recordings to come. Its addresses are reserved before torch can take them."""


@dataclass(frozen=True)
class AddCode(Request[Done]):
    """The next part of a module lies at the start of the parcel."""

    parcel: BufferHandle
    size: int
    sha256: str


@dataclass(frozen=True)
class LoadRecording(Request[Done]):
    recording: Recording
    outputs: list[Layout]


@dataclass(frozen=True)
class WriteMemory(Request[Done]):
    """From the start of the parcel."""

    parcel: BufferHandle
    region: Region


@dataclass(frozen=True)
class RepeatCall(Request[Done]):
    """Stage and make the last call again, on the inputs that still lie sealed in the inbox."""

    count: int


ReplayerRequest = (
    CallRequest
    | WorkloadRequest
    | OpenContext
    | StartReplaying
    | AddCode
    | LoadRecording
    | WriteMemory
    | RepeatCall
)
