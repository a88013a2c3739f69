"""What a runtime provides: a way to start a judge, and a line to it."""

import json
import queue
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from solbench_repro.record import setup
from solbench_repro.runtime.staging import Staging

_KEPT_STDERR_BYTES = 8192
_POLL_SECONDS = 0.2


class JudgeLost(Exception):
    """The judge died, or did not answer in time."""

    def __init__(self, message: str, *, timed_out: bool = False):
        super().__init__(message)
        self.timed_out = timed_out


class Cancelled(BaseException):
    """To a thread, what KeyboardInterrupt is to the main one."""


@dataclass(frozen=True)
class Limits:
    """Of a container. None means a share of the engine's memory."""

    memory_bytes: int | None = None
    scratch_bytes: int | None = None
    processes: int = 4096


class Line:
    """Lines of JSON to and from a judge. The runtime's reader threads feed it."""

    def __init__(self, write: Callable[[bytes], None]):
        self._write = write
        self._lines: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._partial = bytearray()
        self._stderr = b""
        self.has_ended = False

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
        request: str,
        arguments: dict[str, Any],
        seconds: float,
        tick: Callable[[], None] = lambda: None,
        cancel: threading.Event | None = None,
    ) -> dict[str, Any]:
        self._send({"request": request, "arguments": arguments})
        deadline = time.monotonic() + seconds
        while True:
            if cancel and cancel.is_set():
                raise Cancelled
            try:
                line = self._lines.get(timeout=_POLL_SECONDS)
                answer: dict[str, Any] = json.loads(line or b"")
            except queue.Empty:
                if time.monotonic() < deadline:
                    continue
                raise JudgeLost(f"No answer came within {seconds:g} s.", timed_out=True) from None
            except ValueError:
                last_words = self._stderr.decode(errors="replace").strip()
                raise JudgeLost(f"The judge's process ended.\n{last_words}".strip()) from None
            if "tick" not in answer:
                return answer
            tick()
            self._send({"ticked": True})

    def _send(self, message: dict[str, Any]) -> None:
        # If the judge is gone, its last words say more than a broken pipe would.
        with suppress(OSError):
            self._write(json.dumps(message).encode() + b"\n")


class Runtime(Protocol):
    record: setup.Runtime
    stack_id: str
    """Differs between runtimes that could compile a solution differently."""
    remedy: str
    """What to do when a judge cannot start here."""

    def visible_path(self, staging: Staging, staged: Path) -> str:
        """Where the judge finds a staged file."""

    def launch(self, staging: Staging, gpu_uuid: str | None) -> AbstractContextManager[Line]:
        """Start a judge. Leaving the block ends it and all that it started."""
