"""A candidate's recorded calls, and how it hands its recordings over."""

import torch

from ..shared import driver
from ..shared.calls import Calls, Staged
from ..shared.cuda_device import CudaDevice
from ..shared.cupti_timer import CuptiTimer
from ..shared.layouts import BAND_BYTES, extent, lay_out
from ..shared.serving import Caller
from ..wire.recording import Region
from ..wire.to_candidate import DescribeCall, DescribedCall, ReadCode, ReadMemory
from .footprint import leave_room_for_replayer
from .modules import NotRecordable
from .recorder import CallRecorder


class RecordedCalls(Calls):
    _recorder: CallRecorder | None = None

    def record_with(self, recorder: CallRecorder) -> None:
        self._recorder = recorder

    def describe(self, harness: list[int], persisting_bytes: int) -> DescribedCall:
        """Of the last call. `harness` are the addresses of the harness's other buffers."""
        assert self._recorder
        staged = self._staged
        guarded_bytes = staged.input_bytes + staged.destination_bytes + BAND_BYTES
        arguments = Region(staged.address, min(guarded_bytes, len(self._arena) - staged.shift))
        harness = [*harness, self._pristine_address]
        try:
            if None in self._output_regions:
                raise NotRecordable("An output is on the host.")
            outputs = [region for region in self._output_regions if region]
            recording = self._recorder.finish(arguments, outputs, harness, persisting_bytes)
        except NotRecordable as obstacle:
            return DescribedCall(None, str(obstacle))
        return DescribedCall(recording)

    def _invoke(self, staged: Staged) -> list[torch.Tensor]:
        if self._recorder is None:
            return super()._invoke(staged)
        with self._recorder.recording():
            outputs = super()._invoke(staged)
        self._output_regions = [
            Region(tensor.data_ptr() or staged.address, extent(layout))
            if tensor.is_cuda or not tensor.numel()
            else None
            for tensor, layout in zip(outputs, lay_out(outputs)[0], strict=True)
        ]
        return outputs


class RecordingSession:
    calls_type = RecordedCalls

    def __init__(self) -> None:
        leave_room_for_replayer()
        self._recorder = CallRecorder()

    def pause(self, is_paused: bool) -> None:
        self._recorder.pause(is_paused)

    def record_next_call(self, caller: Caller) -> None:
        assert isinstance(caller.calls, RecordedCalls)
        # An autotuner leaves much memory cached, which the replayer would have to map too.
        caller.release_memory()
        caller.calls.record_with(self._recorder)

    def hand_over(
        self, request: DescribeCall | ReadCode | ReadMemory, caller: Caller
    ) -> DescribedCall | None:
        calls, device, timer = caller.calls, caller.device, caller.timer
        assert isinstance(calls, RecordedCalls)
        assert isinstance(device, CudaDevice) and isinstance(timer, CuptiTimer)
        match request:
            case DescribeCall():
                # A kernel's unused argument bytes may still point into one of these.
                harness = [*timer.buffer_addresses, *caller.shared_addresses]
                return calls.describe(harness, persisting_bytes=device.cache_policy()[0])
            case ReadCode(parcel, sha256, start, size):
                part = self._recorder.code(sha256)[start : start + size]
                driver.call("cuMemcpyHtoD_v2", caller.attach(parcel).data_ptr(), part, size)
            case ReadMemory(parcel, region):
                device.copy(caller.attach(parcel).data_ptr(), region.start, region.size)
        device.synchronize()
        return None
