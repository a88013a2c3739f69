"""The only code that changes a GPU's settings."""

import os
import time
from collections.abc import Callable
from typing import Any

import pynvml as nvml

from solbench_repro.errors import MachineError
from solbench_repro.gpu.cards import Card
from solbench_repro.gpu.sensors import read_sensors
from solbench_repro.record.setup import Clocks

READONLY_VARIABLE = "SOLBENCH_REPRO_READONLY_GPU"
SETTLE_SECONDS = 3.0


class ClocksRefusedError(MachineError):
    """The GPU's settings were left as they were."""


def is_readonly() -> bool:
    return os.environ.get(READONLY_VARIABLE, "") not in ("", "0")


def apply_lock(card: Card, wanted: Clocks) -> Clocks:
    """Lock this GPU alone, and return what took effect. The memory clock may not."""
    _change(card, nvml.nvmlDeviceSetGpuLockedClocks, wanted.sm_mhz, wanted.sm_mhz)
    sm_only = wanted.model_copy(update={"memory_mhz": None})
    if not settles_at(card, sm_only):
        raise MachineError(
            f"{card} accepted a lock at {wanted.sm_mhz} MHz, but runs at "
            f"{read_sensors(card).sm_mhz} MHz. Choose a lower --sm-clock, or pass --clocks observe."
        )
    if wanted.memory_mhz is None:
        return sm_only
    try:
        _change(card, nvml.nvmlDeviceSetMemoryLockedClocks, wanted.memory_mhz, wanted.memory_mhz)
    except ClocksRefusedError:
        # Hopper offers only a deferred lock, which would survive reboots.
        return sm_only
    if settles_at(card, wanted):
        return wanted
    _change(card, nvml.nvmlDeviceResetMemoryLockedClocks)
    return sm_only


def release_lock(card: Card, *, memory: bool) -> None:
    _change(card, nvml.nvmlDeviceResetGpuLockedClocks)
    if memory:
        _change(card, nvml.nvmlDeviceResetMemoryLockedClocks, unless_unsupported=True)


def settles_at(card: Card, clocks: Clocks, seconds: float = SETTLE_SECONDS) -> bool:
    """A change of clock shows as a hardware slowdown for a moment."""
    deadline = time.monotonic() + seconds
    while True:
        reading = read_sensors(card)
        is_late = time.monotonic() >= deadline
        if is_late or (reading.shows(clocks) and "hardware_slowdown" not in reading.throttles):
            return reading.shows(clocks)
        time.sleep(0.05)


def _change(
    card: Card, setter: Callable[..., Any], *values: Any, unless_unsupported: bool = False
) -> None:
    remedies = (
        f"Either have an administrator run `solbench-repro clocks lock --gpu {card.index}` and "
        "pass --clocks verify, or pass --clocks observe to run at whatever clocks the GPU chooses."
    )
    if is_readonly():
        raise ClocksRefusedError(
            f"{READONLY_VARIABLE} is set, so the clocks of {card} may not be changed. {remedies}"
        )
    try:
        setter(card.handle, *values)
    except nvml.NVMLError_NoPermission:
        raise ClocksRefusedError(
            f"No permission to change the clocks of {card}: that needs root. {remedies}"
        ) from None
    except (nvml.NVMLError_NotSupported, nvml.NVMLError_FunctionNotFound):
        if not unless_unsupported:
            raise ClocksRefusedError(
                f"{card} does not support locked clocks. Pass --clocks observe."
            ) from None
