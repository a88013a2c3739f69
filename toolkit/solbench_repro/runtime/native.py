"""A judge with no container. The solution runs with all of the user's rights."""

import os
import signal
import site
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from solbench_repro.errors import MachineError
from solbench_repro.record import setup
from solbench_repro.runtime.interface import Line
from solbench_repro.runtime.staging import EVALUATOR_MODULE, Staging
from solbench_repro.signals import uninterrupted

# What locates software. All else is withheld: it may be a secret, or quietly change a result.
_INHERITED = (
    "CC",
    "CPATH",
    "CUDA_HOME",
    "CUDA_PATH",
    "CUDNN_HOME",
    "CUTLASS_DIR",
    "CXX",
    "LD_LIBRARY_PATH",
    "LIBRARY_PATH",
    "MAX_JOBS",
    "TRITON_LIBCUDA_PATH",
    "TRITON_PTXAS_PATH",
)
_GRACE_SECONDS = 5


class NativeRuntime:
    def __init__(
        self,
        python: Path | None = None,
        environment: Mapping[str, str] | None = None,
        image: setup.Image | None = None,
    ):
        """By default, with the Python that runs this code."""
        self._python = python or Path(sys.executable)
        self._environment = _own_environment() if environment is None else environment
        self.record = setup.Runtime(
            name="native", isolated=False, pinned=image is not None, image=image
        )
        self.remedy = (
            "The native runtime needs torch beside solbench-repro: install its `cpu` or `cuda` "
            "extra, or pass --image."
        )

    def visible_path(self, staging: Staging, staged: Path) -> str:
        return str(staged)

    @contextmanager
    def launch(self, staging: Staging, gpu_uuid: str | None) -> Iterator[Line]:
        if sys.platform != "linux":
            raise MachineError("Kernels are evaluated on Linux only. Use a Linux host.")
        scratch = tempfile.mkdtemp(prefix="scratch-", dir=staging.root)
        # Sockets, which unlike pipes cannot be opened again through /proc.
        ours, theirs = socket.socketpair()
        our_errors, their_errors = socket.socketpair()
        with theirs, their_errors:
            process = subprocess.Popen(
                [
                    self._python,
                    "-B",
                    "-m",
                    EVALUATOR_MODULE,
                    "cuda" if gpu_uuid else "cpu",
                    scratch,
                ],
                cwd=staging.shown,
                env={
                    **self._environment,
                    "HOME": scratch,
                    "USER": "solbench",
                    "PYTHONUTF8": "1",
                    "CUDA_VISIBLE_DEVICES": gpu_uuid or "",
                },
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                stderr=their_errors.fileno(),
                start_new_session=True,
            )
        line = Line(ours.sendall)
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


def _own_environment() -> dict[str, str]:
    environment = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    # For ninja, which a virtual environment that is not activated would hide.
    tools = [str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)]
    environment["PATH"] = os.pathsep.join(tools)
    environment["PYTHONUSERBASE"] = site.getuserbase()
    if entries := os.environ.get("PYTHONPATH"):
        absolute = (str(Path(entry).absolute()) for entry in entries.split(os.pathsep))
        environment["PYTHONPATH"] = os.pathsep.join(absolute)
    return environment


def _read(answers: socket.socket, errors: socket.socket, line: Line) -> None:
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
    from solbench_repro.evaluator.processes import live_descendants

    with suppress(subprocess.TimeoutExpired):
        judge.wait(_GRACE_SECONDS)
        return
    for pid in live_descendants(judge.pid):
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    judge.kill()
    judge.wait()
