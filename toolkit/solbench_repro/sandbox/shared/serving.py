"""What every process that the judge times has in common: its loop, its device and its timer."""

import faulthandler
import gc
import os
import socket
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, assert_never

import torch

from ..wire import to_candidate as asked
from ..wire.channel import Channel
from ..wire.messages import Done, Envelope, open_line
from ..wire.plans import OutputPlan
from .calls import Calls
from .devices import open_device
from .diagnosis import diagnose
from .layouts import ALIGNMENT
from .printing import flush_output, print_by_line
from .programs import use_private_caches
from .timers import Timer, WallTimer


def answer_requests(
    connection: socket.socket,
    kinds: Iterable[type[Any]],
    handle: Callable[[Any], object],
    *,
    spin: bool,
) -> None:
    faulthandler.enable()
    print_by_line(True)
    channel, pid = Channel(connection, spin=spin), os.getpid()
    with suppress(EOFError):
        while True:
            request = open_line(channel.receive(), kinds)
            try:
                answer = handle(request.message) or Done()
            except BaseException as error:
                failure = diagnose(error)
                answer = asked.Raised(failure.cause, str(failure))
            if os.getpid() != pid:
                return  # A fork that the solution let run on.
            if not isinstance(answer, asked.Returned):
                flush_output()
            channel.send(Envelope(answer, request.ticket).line())


class Caller:
    """A device with its timer, and the calls of the workload in hand."""

    calls: Calls

    def __init__(self, device_kind: str, start: asked.StartTimer):
        if start.cores:
            os.sched_setaffinity(0, start.cores)
        use_private_caches(Path(start.home))
        self.device = open_device(device_kind, Path(start.home))
        self.timer = self._open_timer(device_kind, start.gated)
        self._attached: dict[asked.BufferHandle, torch.Tensor] = {}
        self._trial: asked.PrepareTrial | None = None
        self._watched: Calls | None = None
        self._calibrate_timer()

    def handle(self, request: asked.CallRequest) -> asked.Returned | asked.Contents | None:
        match request:
            case asked.AttachMailboxes(inbox, outbox):
                self.inbox, self.outbox = self.attach(inbox), self.attach(outbox)
            case asked.Stage(inputs, input_bytes, filling):
                self.calls.stage(inputs, input_bytes, filling)
            case asked.PrepareTrial():
                if self._watched:
                    self._watched.watch.cancel()
                self._trial, self._watched = request, None
            case asked.Call(key):
                self._prepare_call()
                return self.calls.call(self.inbox, self.outbox, key)
            case asked.CallBackToBack(count):
                return self.calls.call_back_to_back(count)
            case asked.Capture():
                return self.calls.capture(self.outbox)
            case asked.ShowInputs():
                self.calls.show_inputs(self.inbox)
            case asked.ShowSpans(spans):
                return self.calls.show_spans(spans)
            case asked.ReleaseMemory():
                self.release_memory()
            case asked.FlushOutput():
                flush_output()
            case _:
                assert_never(request)
        return None

    @property
    def shared_addresses(self) -> list[int]:
        return [buffer.data_ptr() for buffer in self._attached.values()]

    def attach(self, handle: asked.BufferHandle) -> torch.Tensor:
        if handle not in self._attached:
            self._attached[handle] = self.device.attach(handle)
        return self._attached[handle]

    def start_timing(self) -> None:
        print_by_line(False)
        self.calls.wall_ns.clear()
        self.calls.forward_wall_ns.clear()
        self.calls.is_timing = True
        self.timer.start()

    def stop_timing(self) -> asked.Timings:
        calls, wall_ns = self.calls, self.calls.wall_ns[:]
        restoring = calls.restoring_launches() if calls.is_back_to_back else None
        outputs = len(calls.workload.outputs) + len(calls.workload.written_inputs)
        forward_ns = calls.forward_wall_ns[:] if calls.splits_passes else None
        found = self.timer.stop(wall_ns, outputs, restoring, forward_ns)
        calls.is_timing = False
        print_by_line(True)
        seen: dict[str, Any] = found._asdict() | {"forward_ns": [*found.forward_ns]}
        peak_bytes = calls.peak_bytes()
        return asked.Timings(wall_ns=wall_ns, calls_made=calls.made, peak_bytes=peak_bytes, **seen)

    def close_workload(self) -> None:
        del self.calls
        self._trial = self._watched = None
        self.release_memory()

    def release_memory(self) -> None:
        gc.collect()
        if self.device.torch_device.type == "cuda":
            torch.cuda.empty_cache()

    def _prepare_call(self) -> None:
        if trial := self._trial:
            self.calls.splits_passes = trial.splits_passes
            if trial.watches_memory and self.calls.made == 1:
                self.calls.watches_next_call, self._watched = True, self.calls

    def _open_timer(self, device_kind: str, gated: bool) -> Timer:
        if device_kind == "cpu":
            return WallTimer()
        from .cuda_device import CudaDevice
        from .cupti_timer import CuptiTimer, GatedTimer

        assert isinstance(self.device, CudaDevice)
        return GatedTimer(self.device) if gated else CuptiTimer(self.device)

    def _calibrate_timer(self) -> None:
        def do_nothing(*arguments: Any) -> None:
            pass

        workload = asked.OpenWorkload([OutputPlan("nothing", "int8", [ALIGNMENT])], 1, True)
        calls = Calls(do_nothing, self.device, self.timer, workload)
        inbox, outbox = torch.empty(
            2, ALIGNMENT, dtype=torch.uint8, device=self.device.torch_device
        )
        self.timer.start()
        calls.stage([asked.CallArgument(asked.Layout("int8", [ALIGNMENT], [1], 0))], ALIGNMENT)
        calls.call(inbox, outbox, key=0)
        self.timer.calibrate()
