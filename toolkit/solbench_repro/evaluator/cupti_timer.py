"""sol-v1.1 and gated-v1: the span of a call's device activity, from a cold L2 cache."""

from typing import Any

import torch
from cupti import cupti

from .attribution import COPY, FILL, Activity, Attribution, HarnessWork, Phase, attribute
from .cuda_device import CudaDevice

MIN_GATE_NS = 200_000
MAX_GATE_NS = 10_000_000
# No GPU clocks much above 2 GHz, so a gate is at least about as long as asked.
_CYCLES_PER_NS = 2
_MARK_VALUE = 0xA5
_PHASE_OF_SIZE = {phase.value: phase for phase in Phase}
_BUFFER_BYTES = 8 * 2**20
_FLUSH_ALL = 1
_KINDS = (
    cupti.ActivityKind.CONCURRENT_KERNEL,
    cupti.ActivityKind.MEMCPY,
    cupti.ActivityKind.MEMSET,
)


class CuptiTimer:
    def __init__(self, device: CudaDevice, *, gated: bool):
        self._device = device
        self._gated = gated
        self._activities: list[Activity] = []
        cache_bytes = torch.cuda.get_device_properties(0).L2_cache_size
        self._eviction = torch.empty(2 * cache_bytes, dtype=torch.int8, device=device.torch_device)
        self._marks = torch.empty(max(_PHASE_OF_SIZE), dtype=torch.int8, device=device.torch_device)
        self._marks_address = self._marks.data_ptr()
        cupti.activity_register_callbacks(lambda: (_BUFFER_BYTES, 0), self._collect)

    def start(self) -> None:
        self._activities.clear()
        for kind in _KINDS:
            cupti.activity_enable(kind)

    def mark(self, phase: Phase) -> None:
        if phase is Phase.CALL:
            self._device.reset_persisting_cache()
        self._device.fill(self._marks_address, _MARK_VALUE, phase.value)

    def before_call(self, launch_ns: int | None) -> int:
        self._eviction.zero_()
        if not self._gated:
            return 0
        gate_ns = min(MIN_GATE_NS + 2 * (launch_ns or MAX_GATE_NS), MAX_GATE_NS)
        torch.cuda._sleep(gate_ns * _CYCLES_PER_NS)
        return gate_ns

    def calibrate(self) -> None:
        self._cache_policy = self._device.cache_policy()
        self._harness = HarnessWork.of_empty_call(self._drain())

    def stop(self, wall_ns: list[int], outputs: int) -> Attribution:
        found = attribute(self._drain(), self._harness, len(wall_ns), outputs)
        return found._replace(pins_cache=self._device.cache_policy() != self._cache_policy)

    def _drain(self) -> list[Activity]:
        self._device.synchronize()
        cupti.activity_flush_all(_FLUSH_ALL)
        for kind in _KINDS:
            cupti.activity_disable(kind)
        return self._activities

    def _collect(self, records: list[Any]) -> None:
        for record in records:
            kind, mark = record.kind, None
            if kind == cupti.ActivityKind.CONCURRENT_KERNEL:
                name = record.name
            elif kind == cupti.ActivityKind.MEMCPY:
                name = COPY
            elif kind == cupti.ActivityKind.MEMSET:
                name = FILL
                if int(record.value) & 0xFF == _MARK_VALUE:
                    mark = _PHASE_OF_SIZE.get(int(record.bytes))
            else:
                continue
            times = int(record.correlation_id), int(record.start), int(record.end)
            self._activities.append(Activity(*times, name, mark))
