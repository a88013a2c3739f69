"""Starting a judge's process. This imports little, so that a command can do it before all else."""

import atexit
import json
import os
import site
import socket
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from solbench_repro.errors import MachineError
from solbench_repro.locations import key_paths
from solbench_repro.runtime.sealed_cache import CacheEntry
from solbench_repro.runtime.staging import Staging, judge_environment, open_staging
from solbench_repro.sandbox import DEVICE_FOLLOWS, HIDDEN_PATHS_VARIABLE

# What locates software. All else is withheld: it may be a secret, or quietly change a result.
_INHERITED = (
    "CC",
    "CMAKE_PREFIX_PATH",
    "CPATH",
    "CUDACXX",
    "CUDAHOSTCXX",
    "CUDA_HOME",
    "CUDA_PATH",
    "CUDNN_HOME",
    "CUTLASS_DIR",
    "CXX",
    "FC",
    "LD_LIBRARY_PATH",
    "LIBRARY_PATH",
    "MAX_JOBS",
    "PKG_CONFIG_PATH",
    "TRITON_LIBCUDA_PATH",
    "TRITON_PTXAS_PATH",
)


@dataclass(frozen=True)
class StartedProcess:
    process: subprocess.Popen[bytes]
    line: socket.socket
    errors: socket.socket


@dataclass(frozen=True)
class EarlyJudge:
    """A native one, which imports torch and then waits to be told its device."""

    stack_id: str
    staging: Staging
    started: StartedProcess
    cleanup: ExitStack


_early: list[EarlyJudge] = []


def start_process(
    command: Sequence[str], folder: Path, environment: Mapping[str, str]
) -> StartedProcess:
    # Sockets, which unlike pipes cannot be opened again through /proc.
    ours, theirs = socket.socketpair()
    our_errors, their_errors = socket.socketpair()
    with theirs, their_errors, ExitStack() as on_failure:
        on_failure.enter_context(ours)
        on_failure.enter_context(our_errors)
        process = subprocess.Popen(
            command,
            cwd=folder,
            env=environment,
            stdin=theirs.fileno(),
            stdout=theirs.fileno(),
            stderr=their_errors.fileno(),
            start_new_session=True,
        )
        on_failure.pop_all()
    return StartedProcess(process, ours, our_errors)


def start_native(
    python: Path,
    environment: Mapping[str, str],
    staging: Staging,
    gpu_uuid: str | None,
    device: str | None = None,
) -> StartedProcess:
    if sys.platform != "linux":
        raise MachineError("Kernels are evaluated on Linux only. Use a Linux host.")
    scratch = staging.new_scratch()
    command = [str(python), *staging.judge_arguments(gpu_uuid, scratch, device)]
    own = {**judge_environment(gpu_uuid, scratch), HIDDEN_PATHS_VARIABLE: json.dumps(key_paths())}
    return start_process(command, staging.shown, {**environment, **own})


def send_device(started: StartedProcess, gpu_uuid: str | None, cores: Sequence[int]) -> None:
    """To an early judge, with the keys that have been opened since it started."""
    with suppress(OSError):
        started.line.sendall(f"{json.dumps([gpu_uuid, [*cores], key_paths()])}\n".encode())


def native_stack_id(python: Path, environment: Mapping[str, str]) -> str:
    return f"{python} {sorted(environment.items())}"


def bytecode_entry(stack_id: str, *, compiles_triton: bool = False) -> CacheEntry:
    return CacheEntry("bytecode", [stack_id, compiles_triton])


def start_early() -> None:
    """The first native judge that is opened takes its place. What fails here fails again there."""
    python, environment = Path(sys.executable), own_environment()
    stack_id = native_stack_id(python, environment)
    with suppress(MachineError, OSError), ExitStack() as cleanup:
        staging = cleanup.enter_context(open_staging())
        staging.put_sandbox(bytecode_entry(stack_id).read())
        started = start_native(python, environment, staging, None, DEVICE_FOLLOWS)
        cleanup.callback(_discard, started)
        _early.append(early := EarlyJudge(stack_id, staging, started, cleanup.pop_all()))
        atexit.register(early.cleanup.close)


def take_early(stack_id: str) -> EarlyJudge | None:
    with suppress(IndexError):
        if _early[0].stack_id == stack_id:
            return _early.pop()
    return None


def _discard(started: StartedProcess) -> None:
    """If it was never used, it has started no other process."""
    started.process.kill()
    started.process.wait()
    started.line.close()
    started.errors.close()


def own_environment() -> dict[str, str]:
    environment = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    # For ninja, which a virtual environment that is not activated would hide.
    tools = [str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)]
    environment["PATH"] = os.pathsep.join(tools)
    environment["PYTHONUSERBASE"] = site.getuserbase()
    if entries := os.environ.get("PYTHONPATH"):
        absolute = (str(Path(entry).absolute()) for entry in entries.split(os.pathsep))
        environment["PYTHONPATH"] = os.pathsep.join(absolute)
    return environment
