"""What a replayer does for each of the judge's requests."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch

from ..shared import driver
from ..shared.calls import Calls
from ..shared.cuda_device import bytes_at
from ..shared.layouts import extent, view
from ..shared.processes import guard_this_process
from ..shared.serving import Caller
from ..wire import to_candidate
from ..wire import to_replayer as asked
from ..wire.recording import Recording, Region, without
from .launches import Launches
from .memory import AddressSpace
from .peaks import WrittenMemory
from .variables import Module, Variables

# With so few bytes to read, where they lie in the GPU's memory can decide a tenth of the time.
_FEW_ARGUMENT_BYTES = 2**20


class ReplayedCalls(Calls):
    addresses: AddressSpace
    variables: Variables
    recording: Recording

    @contextmanager
    def _filled_scratch(self, value: int) -> Iterator[None]:
        recording = self.recording
        for region in without(recording.memory, [recording.arguments, *recording.state]):
            self._device.fill(region.start, value, region.size)
        self._device.synchronize()
        yield

    def _new_watch(self) -> WrittenMemory:
        staged = self._staged
        arguments = Region(staged.address, staged.input_bytes + staged.destination_bytes)
        lasts = not self.workload.in_place
        return WrittenMemory(self.recording, arguments, self.variables.size, lasts=lasts)

    def _prime(self) -> None:
        # Here, since the timer takes a fill at any other time for stray work.
        self.addresses.remap()
        if self.is_timing and self.recording.arguments.size <= _FEW_ARGUMENT_BYTES:
            self.addresses.move()
        self.variables.reset()
        super()._prime()
        self.variables.reset()


class Replayer:
    _last_stage: to_candidate.Stage
    _last_call: to_candidate.Call

    def __init__(self) -> None:
        self._code: dict[str, bytes] = defaultdict(bytes)
        self._modules: dict[str, Module] = {}
        self._has_started = False

    def handle(self, request: asked.ReplayerRequest) -> object:
        match request:
            case asked.OpenContext():
                self._addresses.reserve([])
            case asked.StartReplaying(timer, memory):
                self._addresses.reserve(memory)
                if not self._has_started:
                    self._caller, self._has_started = Caller("cuda", timer), True
                guard_this_process()
            case asked.AddCode(parcel, size, sha256):
                self._code[sha256] += self._caller.attach(parcel)[:size].cpu().numpy().tobytes()
            case asked.LoadRecording():
                self._load(request)
            case asked.WriteMemory(parcel, region):
                device = self._caller.device
                device.copy(region.start, self._caller.attach(parcel).data_ptr(), region.size)
                device.synchronize()
            case asked.RepeatCall(count):
                for _ in range(count):
                    self.handle(self._last_stage)
                    self.handle(self._last_call)
            case to_candidate.OpenWorkload():
                self._open_workload(request)
            case to_candidate.StartTiming():
                self._event_ns.clear()
                self._queued_ahead.clear()
                self._caller.start_timing()
            case to_candidate.StopTiming():
                queued_ahead = 2 * sum(self._queued_ahead) > len(self._queued_ahead)
                timings = self._caller.stop_timing()
                return replace(timings, event_ns=self._event_ns, queued_ahead=queued_ahead)
            case to_candidate.ReleaseMemory():
                self._caller.device.synchronize()
                self._addresses.release(self._loaded.recording.state)
            case to_candidate.CloseWorkload():
                self._launches.close()
                self._addresses.unmap()
                self._caller.close_workload()
            case _:
                answer = self._caller.handle(request)
                if isinstance(request, to_candidate.Stage):
                    self._last_stage = request
                if isinstance(request, to_candidate.Call):
                    self._last_call = request
                    self._event_ns.append(self._launches.elapsed_ns())
                    self._queued_ahead.append(self._launches.was_queued_ahead)
                return answer
        return None

    @cached_property
    def _addresses(self) -> AddressSpace:
        return AddressSpace([])

    def _load(self, request: asked.LoadRecording) -> None:
        recording, self._loaded = request.recording, request
        while self._code:
            sha256, code = self._code.popitem()
            self._modules[sha256] = Module(code)
        if recording.persisting_bytes != driver.fetch("cuCtxGetLimit", driver.PERSISTING_L2_LIMIT):
            driver.call("cuCtxSetLimit", driver.PERSISTING_L2_LIMIT, recording.persisting_bytes)
        self._addresses.map_zeros(recording.memory)
        self._launches = Launches(recording, self._modules)
        self._event_ns: list[int] = []
        self._queued_ahead: list[bool] = []

    def _open_workload(self, request: to_candidate.OpenWorkload) -> None:
        caller, loaded = self._caller, self._loaded
        recording = loaded.recording
        outputs = [
            view(replace(layout, offset=0), bytes_at(address, extent(layout)))
            for layout, address in zip(loaded.outputs, recording.outputs, strict=True)
        ][: len(request.outputs)]

        def replay(*arguments: Any) -> list[torch.Tensor]:
            self._launches.launch()
            return outputs

        arena = bytes_at(recording.arguments.start, recording.arguments.size)
        caller.calls = calls = ReplayedCalls(replay, caller.device, caller.timer, request, arena)
        calls.addresses, calls.variables = self._addresses, self._launches.variables
        calls.recording = recording
        calls.variables.relocate_contents()
