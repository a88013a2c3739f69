"""What a runtime provides: a way to start a judge, and a line to it."""

import queue
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from solbench_repro.errors import MachineError
from solbench_repro.record import setup
from solbench_repro.runtime.staging import Staging
from solbench_repro.sandbox.wire.messages import Answer, Done, Envelope, Request, open_line
from solbench_repro.sandbox.wire.to_judge import Crowded, Failed, ReadSensors, Unusable
from solbench_repro.sandbox.wire.verdicts import Failure

_KEPT_STDERR_BYTES = 8192
_POLL_SECONDS = 0.2


class JudgeLost(Exception):
    """The judge died, or did not answer in time."""

    def __init__(self, message: str, *, timed_out: bool = False):
        super().__init__(message)
        self.timed_out = timed_out


class CrowdedOut(Exception):
    """A step may have lacked what the waiting processes held. That is no fault of a solution's."""


class Cancelled(BaseException):
    """To a thread, what KeyboardInterrupt is to the main one."""


@dataclass(frozen=True)
class Limits:
    """Of a container. None means a share of the engine's memory."""

    memory_bytes: int | None = None
    scratch_bytes: int | None = None
    processes: int = 4096


class JudgeConnection:
    """Requests to a judge, and its answers. The runtime's reader threads feed it."""

    def __init__(self, write: Callable[[bytes], None]):
        self._write = write
        self._lines: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._partial = bytearray()
        self._stderr = b""
        self.has_ended = False
        self.device_is_broken = False
        self.waiting = 0
        """The judge's sleeping processes on the GPU, as it last counted them."""
        self.output = ""
        """What a candidate printed during the last request."""

    def feed_stdout(self, data: bytes) -> None:
        *ends, start = data.split(b"\n")
        for end in ends:
            self._lines.put(bytes(self._partial + end))
            self._partial.clear()
        self._partial += start

    def feed_stderr(self, data: bytes) -> None:
        self._stderr = (self._stderr + data)[-_KEPT_STDERR_BYTES:]

    def feed_end(self) -> None:
        self.has_ended = True
        self._lines.put(None)

    def ask(
        self,
        request: Request[Answer],
        seconds: float,
        read_sensors: Callable[[], None] = lambda: None,
        cancel: threading.Event | None = None,
    ) -> Answer:
        """Raises the Failure of the workload in hand, JudgeLost, CrowdedOut or MachineError."""
        self._send(request)
        self.output, deadline = "", time.monotonic() + seconds
        kinds: list[type[Any]] = [request.answer_type(), Failed, Unusable, Crowded, ReadSensors]
        while True:
            if cancel and cancel.is_set():
                raise Cancelled
            try:
                envelope = open_line(self._lines.get(timeout=_POLL_SECONDS) or b"", kinds)
            except queue.Empty:
                if time.monotonic() < deadline:
                    continue
                raise JudgeLost(f"No answer came within {seconds:g} s.", timed_out=True) from None
            except ValueError:
                last_words = self._stderr.decode(errors="replace").strip()
                raise JudgeLost(f"The judge's process ended.\n{last_words}".strip()) from None
            self.output = envelope.output
            match envelope.message:
                case Crowded():
                    raise CrowdedOut
                case ReadSensors(waiting):
                    self.waiting = waiting
                    read_sensors()
                    self._send(Done())
                case Unusable(reason):
                    raise MachineError(reason)
                case Failed(cause, message, errors, device_is_broken):
                    self.device_is_broken = device_is_broken
                    raise Failure(cause, message, errors)
                case _:
                    answer: Answer = envelope.message
                    return answer

    def _send(self, message: object) -> None:
        # If the judge is gone, its last words say more than a broken pipe would.
        with suppress(OSError):
            self._write(Envelope(message).line())


class JudgeRuntime(Protocol):
    record: setup.Runtime
    stack_id: str
    """Differs between runtimes that could compile a solution differently."""
    remedy: str
    """What to do when a judge cannot start here."""
    sets_limits: bool
    """It gives a solution `Limits` of its own, within what the machine has."""

    def visible_path(self, staging: Staging, staged: Path) -> str:
        """Where the judge finds a staged file."""

    def launch(
        self, staging: Staging, gpu_uuid: str | None
    ) -> AbstractContextManager[JudgeConnection]:
        """Start a judge. Leaving the block ends it and all that it started."""
