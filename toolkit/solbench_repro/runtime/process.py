"""A judge as a child process of ours, directly or through a launcher."""

import os
import signal
import socket
import subprocess
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from solbench_repro.runtime.interface import JudgeConnection
from solbench_repro.runtime.starting import StartedProcess, start_process
from solbench_repro.signals import uninterrupted

_GRACE_SECONDS = 5


def judge_process(
    command: Sequence[str], folder: Path, environment: Mapping[str, str]
) -> AbstractContextManager[JudgeConnection]:
    return connected(start_process(command, folder, environment))


@contextmanager
def connected(started: StartedProcess) -> Iterator[JudgeConnection]:
    """Leaving the block ends the process."""
    process, ours, our_errors = started.process, started.line, started.errors
    line = JudgeConnection(ours.sendall)
    reader = threading.Thread(target=_read, args=(ours, our_errors, line), daemon=True)
    try:
        reader.start()
        yield line
    finally:
        with uninterrupted():
            ours.shutdown(socket.SHUT_RDWR)
            _end(process)
            our_errors.shutdown(socket.SHUT_RDWR)
            if reader.is_alive():
                reader.join()
            ours.close()
            our_errors.close()


def _read(answers: socket.socket, errors: socket.socket, line: JudgeConnection) -> None:
    error_reader = threading.Thread(target=_pump, args=(errors, line.feed_stderr), daemon=True)
    error_reader.start()
    _pump(answers, line.feed_stdout)
    error_reader.join(_GRACE_SECONDS)
    line.feed_end()


def _pump(source: socket.socket, feed: Callable[[bytes], None]) -> None:
    with suppress(OSError):
        while data := source.recv(2**16):
            feed(data)


def _end(judge: subprocess.Popen[bytes]) -> None:
    """A judge leaves when its line closes, unless it is stuck."""
    # It needs Linux, and `verify` does not.
    from solbench_repro.sandbox.shared.processes import live_descendants

    with suppress(subprocess.TimeoutExpired):
        judge.wait(_GRACE_SECONDS)
        return
    for pid in live_descendants(judge.pid):
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    judge.kill()
    judge.wait()
