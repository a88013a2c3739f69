"""The candidate: a fresh process that loads one program and calls it as the judge asks."""

import faulthandler
import gc
import os
import socket
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from . import bytecode
from .calls import Calls
from .channel import Channel, Message
from .cpp_build import build_library
from .devices import open_device
from .diagnosis import diagnose
from .failures import Failure
from .job import Argument, ProfilePlan, Program
from .layouts import ALIGNMENT
from .programs import load_entry_point, use_private_caches
from .timers import Timer, WallTimer
from .tripwires import Tripwires


def serve(connection: socket.socket, device_kind: str) -> None:
    faulthandler.enable()
    channel = Channel(connection, spin=device_kind == "cuda")
    candidate = Candidate(device_kind)
    pid = os.getpid()
    with suppress(EOFError):
        while True:
            message = channel.receive()
            try:
                answer = getattr(candidate, message["request"])(**message["arguments"])
            except BaseException as error:
                answer = {"failure": diagnose(error).as_message()}
            if os.getpid() != pid:
                return  # A fork that the solution let run on.
            if message["request"] not in ("call", "repeat") or "failure" in answer:
                _flush_output()
            channel.send({**answer, "ticket": message["ticket"]})


class Candidate:
    """Each public method is a request of the judge's."""

    def __init__(self, device_kind: str):
        self._device_kind = device_kind
        self._buffers: dict[str, torch.Tensor] = {}

    def build(self, program: Program, home: str, capability: str | None) -> Message:
        use_private_caches(Path(home))
        return {"library": str(build_library(program, Path(home), capability))}

    def save_bytecode(self, path: str) -> Message:
        bytecode.save_used(Path(path))
        return {}

    def profile(self, plan: ProfilePlan, ncu_set: str | None) -> Message:
        from .profiling import run_ncu, trace_calls

        return run_ncu(plan, ncu_set) if ncu_set else trace_calls(plan)

    def start(self, home: str, gated: bool, cores: list[int]) -> Message:
        """Set up the device and the timer, while no solution code is here yet."""
        if cores:
            os.sched_setaffinity(0, cores)
        use_private_caches(Path(home))
        self._device = open_device(self._device_kind, Path(home))
        self._timer = self._open_timer(gated)
        self._calibrate_timer()
        self._tripwires = Tripwires()
        return {}

    def load(self, program: Program, folder: str, library: str | None) -> Message:
        self._destination_passing = program["destination_passing"]
        self._function = load_entry_point(program, Path(folder), library)
        self._check_tripwires()
        return {}

    def call_with(self, argument: Any) -> Message:
        self._function(argument)
        return {}

    def attach(self, name: str, handle: str, size: int) -> Message:
        self._buffers[name] = self._device.attach(handle, size)
        return {}

    def open_workload(self, outputs: list[Argument], calls: int) -> Message:
        self._outputs = outputs
        self._calls = Calls(
            self._function, self._device, self._timer, outputs, self._destination_passing, calls
        )
        return {}

    def stage(self, inputs: list[Message], input_bytes: int) -> Message:
        self._calls.stage(inputs, input_bytes)
        return {}

    def call(self, key: int) -> Message:
        return self._calls.call(self._buffers["inbox"], self._buffers["outbox"], key)

    def repeat(self) -> Message:
        return self._calls.repeat(self._buffers["inbox"], self._buffers["outbox"])

    def show_changes(self) -> Message:
        self._calls.show_changes(self._buffers["inbox"])
        return {}

    def capture(self) -> Message:
        return self._calls.capture(self._buffers["outbox"])

    def start_timing(self) -> Message:
        self._check_tripwires()
        self._threads = threading.active_count()
        self._calls.wall_ns.clear()
        self._calls.is_timing = True
        self._timer.start()
        return {}

    def close_workload(self) -> Message:
        self._check_tripwires()
        wall_ns = self._calls.wall_ns
        timing = self._timer.stop(wall_ns, len(self._outputs))
        del self._calls
        gc.collect()
        if self._device_kind == "cuda":
            torch.cuda.empty_cache()
        return {
            **timing._asdict(),
            "wall_ns": wall_ns,
            "new_threads": threading.active_count() - self._threads,
            "patched_library": self._tripwires.patched_library(),
        }

    def _open_timer(self, gated: bool) -> Timer:
        if self._device_kind == "cpu":
            return WallTimer()
        from .cuda_device import CudaDevice
        from .cupti_timer import CuptiTimer

        assert isinstance(self._device, CudaDevice)
        return CuptiTimer(self._device, gated=gated)

    def _calibrate_timer(self) -> None:
        def do_nothing(*arguments: Any) -> None:
            pass

        outputs: list[Argument] = [{"name": "nothing", "dtype": "int8", "shape": [ALIGNMENT]}]
        calls = Calls(do_nothing, self._device, self._timer, outputs, True, 1)
        inbox, outbox = torch.empty(
            2, ALIGNMENT, dtype=torch.uint8, device=self._device.torch_device
        )
        self._timer.start()
        calls.stage([], ALIGNMENT)
        calls.call(inbox, outbox, key=0)
        self._timer.calibrate()

    def _check_tripwires(self) -> None:
        if name := self._tripwires.patched_harness():
            raise Failure("harness_patched", f"It replaced {name}.")


def _flush_output() -> None:
    with suppress(Exception):
        sys.stdout.flush()
        sys.stderr.flush()
