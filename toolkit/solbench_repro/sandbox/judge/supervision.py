"""The judge's hold on one candidate or replayer, of which it believes nothing."""

import os
import secrets
import select
import signal
import socket
from contextlib import suppress
from time import monotonic, sleep
from typing import Any

from ..shared.processes import queued_ns, refused_forks
from ..wire.channel import Channel
from ..wire.messages import Answer, Envelope, Request, open_line
from ..wire.plans import Party
from ..wire.to_candidate import FlushOutput, Raised
from ..wire.to_judge import MEMORY_FAULTS
from ..wire.verdicts import Cause, Failure
from .spawner import Spawner

MAX_OUTPUT_BYTES = 64 * 2**20
KEPT_OUTPUT_BYTES = 16 * 2**10
_POLL_SECONDS = 0.25
_FLUSH_SECONDS = 2
# These need the judge's own evidence, so a candidate cannot declare them.
_JUDGE_ONLY_CAUSES = {
    Cause.WRONG_VALUES,
    *MEMORY_FAULTS,
    Cause.CHECK_FAILED,
    Cause.REFERENCE_FAILED,
    Cause.INPUTS_FAILED,
    Cause.CLOCKS_NOT_FIXED,
    Cause.NOT_REPLAYABLE,
}


class SupervisedProcess:
    def __init__(self, spawner: Spawner, party: Party, *, spin: bool, isolated: bool):
        """It starts meanwhile, and waits until `begin_turn`."""
        ours, theirs = socket.socketpair()
        self._output, output_end = os.pipe()
        os.set_blocking(self._output, False)
        self._number = spawner.start(party, theirs, output_end)
        theirs.close()
        os.close(output_end)
        self._spawner = spawner
        self._channel = Channel(ours, spin=spin)
        self._channel.watch(self._output)
        self._output_is_open = True
        self._running, self._has_turn = True, False
        self._is_isolated = isolated
        self._refused_forks: int | None = None
        self._head = self._tail = b""
        self._printed_bytes = 0
        self.allow(0)

    def begin_turn(self) -> None:
        self._pid, self._has_turn = self._spawner.begin_turn(self._number), True
        self._refused_forks = refused_forks() if self._is_isolated else None

    def wait_again(self) -> None:
        self._has_turn = False
        self._spawner.end_turn(keep=True)

    def has_hung_up(self) -> bool:
        """Of one that waits, and so has nothing to say."""
        (readable := select.poll()).register(self._channel.connection, select.POLLIN)
        return bool(readable.poll(0))

    def allow(self, seconds: float) -> None:
        """Set the time that all requests from now on may take together, pauses left out."""
        self._allowed_seconds = self._seconds_left = seconds

    def queued_ns(self) -> int:
        """How long it and the judge have waited for a CPU so far."""
        return queued_ns(self._pid) + queued_ns(os.getpid())

    def ask(self, request: Request[Answer], *, is_long: bool = False) -> Answer:
        """Return the answer, or raise the Failure that took its place.

        We sleep through a long request, since spinning could slow a thread on the same core.
        """
        self._deadline = monotonic() + self._seconds_left
        self._enforce_deadline()
        self.post(request)
        answer: Answer = self._receive(spin=not is_long)
        return answer

    def post(self, request: Request[Any]) -> None:
        """Ask without waiting. `collect` must come next."""
        self._asked = Envelope(request, secrets.token_hex(8))
        # Reading then finds that it has died.
        with suppress(ConnectionError):
            self._channel.send(self._asked.line())

    def collect(self) -> None:
        self._deadline = monotonic() + self._seconds_left
        self._receive(spin=False)

    def _receive(self, *, spin: bool) -> Any:
        try:
            while (line := self._channel.poll(_POLL_SECONDS, spin=spin)) is None:
                self._read_output()
                self._enforce_limits()
            answer: Envelope[Any] = open_line(line, [self._asked.message.answer_type(), Raised])
            if answer.ticket != self._asked.ticket:
                raise ValueError("it answers no request")
            if isinstance(answer.message, Raised):
                self._enforce_process_limit()
                raise _declared_failure(answer.message)
        except (EOFError, ConnectionError):
            raise self._explain_death() from None
        except ValueError as error:
            raise forged_message(error) from None
        self._seconds_left = self._deadline - monotonic()
        return answer.message

    def flush_output(self) -> None:
        """Of a process that has failed already, so nothing that it does now counts."""
        self.allow(_FLUSH_SECONDS)
        with suppress(Failure):
            self.ask(FlushOutput())

    def take_output(self) -> str:
        """What it printed since the last time: the start and the end, if that was much."""
        while self._printed_bytes <= MAX_OUTPUT_BYTES and self._read_output():
            pass
        left_out = self._printed_bytes - len(self._head) - len(self._tail)
        gap = b"\n[%d bytes left out]\n" % left_out if left_out else b""
        text = (self._head + gap + self._tail).decode(errors="replace")
        self._head = self._tail = b""
        self._printed_bytes = 0
        return text

    def close(self) -> None:
        self._stop()
        self._channel.connection.close()
        os.close(self._output)

    def _stop(self) -> int | None:
        was_running, self._running = self._running, False
        if was_running and not self._has_turn:
            self.begin_turn()
        return self._spawner.end_turn() if was_running else None

    def _read_output(self) -> bool:
        try:
            data = os.read(self._output, 2**20)
        except BlockingIOError:
            return False
        if not data and self._output_is_open:
            self._output_is_open = False
            self._channel.unwatch(self._output)
        self._printed_bytes += len(data)
        room = KEPT_OUTPUT_BYTES - len(self._head)
        self._head += data[:room]
        self._tail = (self._tail + data[room:])[-KEPT_OUTPUT_BYTES:]
        return bool(data)

    def _enforce_limits(self) -> None:
        self._enforce_process_limit()
        if self._printed_bytes > MAX_OUTPUT_BYTES:
            raise Failure(Cause.OUTPUT_FLOOD, f"It printed more than {MAX_OUTPUT_BYTES >> 20} MiB.")
        self._enforce_deadline()

    def _enforce_deadline(self) -> None:
        if monotonic() > self._deadline:
            raise Failure(Cause.TIMEOUT, f"It did not finish within {self._allowed_seconds:g} s.")

    def _enforce_process_limit(self) -> None:
        if self._refused_forks is not None and refused_forks() > self._refused_forks:
            raise Failure(
                Cause.TOO_MANY_PROCESSES, "It reached the container's limit on processes."
            )

    def _explain_death(self) -> Failure:
        self._enforce_process_limit()
        # A dying process closes its socket a moment before its exit code can be read.
        sleep(_POLL_SECONDS)
        exit_code = self._stop()
        if exit_code is None:
            return Failure(Cause.CRASHED, "Its process closed its connection to the judge.")
        if exit_code >= 0:
            return Failure(
                Cause.EXITED, f"Its process exited with code {exit_code} before the end."
            )
        if exit_code == -signal.SIGKILL:
            return Failure(Cause.OUT_OF_MEMORY, "Its process was killed, as when memory runs out.")
        return Failure(Cause.CRASHED, f"Its process died: {signal.strsignal(-exit_code)}.")


def forged_message(error: Exception) -> Failure:
    return Failure(
        Cause.FORGED_MESSAGE, f"The judge got a message that is not ours: {error!r:.200}"
    )


def _declared_failure(declared: Raised) -> Failure:
    if declared.cause in _JUDGE_ONLY_CAUSES:
        raise ValueError("it declares a failure that only the judge can find")
    return Failure(declared.cause, declared.message[-50_000:])
