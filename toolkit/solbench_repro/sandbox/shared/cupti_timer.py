"""The GPU's timers: the span of a call's device activity, from a cold L2 cache."""

import torch

from .attribution import (
    BOUNDARY_BYTES,
    MARK_VALUE,
    Activity,
    Attribution,
    HarnessWork,
    Phase,
    attribute,
)
from .cuda_device import CudaDevice
from .cupti_gaps import untraced_work_seen
from .cupti_records import Tracer

MIN_GATE_NS = 200_000
MAX_GATE_NS = 10_000_000
# No GPU clocks much above 2 GHz, so a gate is at least about as long as asked.
_CYCLES_PER_NS = 2


class CuptiTimer:
    def __init__(self, device: CudaDevice):
        self._device = device
        cache_bytes = torch.cuda.get_device_properties(0).L2_cache_size
        self._eviction = torch.empty(2 * cache_bytes, dtype=torch.int8, device=device.torch_device)
        mark_bytes = max(phase.value for phase in Phase)
        self._marks = torch.empty(mark_bytes, dtype=torch.int8, device=device.torch_device)
        self._marks_address = self._marks.data_ptr()
        self._tracer = Tracer()
        self._is_calibrated = False
        self.buffer_addresses = [self._eviction.data_ptr(), self._marks_address]

    def start(self) -> None:
        self._tracer.start()

    def mark(self, phase: Phase) -> None:
        self._device.fill(self._marks_address, MARK_VALUE, phase.value)

    def unpin_cache(self) -> None:
        self._device.reset_persisting_cache()

    def before_call(self, launch_ns: int | None) -> int:
        self._eviction.zero_()
        gate_ns = self._gate(launch_ns)
        self._mark_boundary()
        return gate_ns

    def after_call(self) -> None:
        self._mark_boundary()

    def calibrate(self) -> None:
        self._cache_policy = self._device.cache_policy()
        self._harness = HarnessWork.of_empty_call(self._drain())
        # Only what a solution loads counts, and not the driver's or the tracer's own code.
        untraced_work_seen.clear()
        self._is_calibrated = True

    def stop(
        self,
        wall_ns: list[int],
        outputs: int,
        restoring: list[str] | None,
        forward_ns: list[int] | None = None,
    ) -> Attribution:
        harness = self._harness if restoring is None else self._harness.in_loop(restoring)
        splits = forward_ns is not None
        found = attribute(self._drain(), harness, len(wall_ns), outputs, splits_passes=splits)
        return found._replace(pins_cache=self._device.cache_policy() != self._cache_policy)

    def _gate(self, launch_ns: int | None) -> int:
        return 0

    def _mark_boundary(self) -> None:
        if self._is_calibrated and untraced_work_seen.is_set():
            self._device.fill(self._marks_address, MARK_VALUE, BOUNDARY_BYTES)

    def _drain(self) -> list[Activity]:
        self._device.synchronize()
        return self._tracer.stop()


class GatedTimer(CuptiTimer):
    """The device waits while the host queues a call, so the span has none of the host's gaps."""

    def _gate(self, launch_ns: int | None) -> int:
        wanted = MAX_GATE_NS if launch_ns is None else MIN_GATE_NS + 2 * launch_ns
        gate_ns = min(wanted, MAX_GATE_NS)
        torch.cuda._sleep(gate_ns * _CYCLES_PER_NS)
        return gate_ns
