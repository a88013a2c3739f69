"""Sampling a GPU's sensors throughout an evaluation."""

import re
import threading
import time
from collections.abc import Callable, Sequence
from typing import Self

import pynvml as nvml

from solbench_repro.gpu.cards import Card, optional
from solbench_repro.record.rules import THRESHOLDS
from solbench_repro.record.setup import Clocks
from solbench_repro.record.telemetry import Reading, disturbances

# NVML takes driver locks that launches need too, so polling is slow. The judge asks for further
# readings during each trial.
POLL_SECONDS = 0.25

# Idle, application clocks, sync boost and display are reasons too, but slow no kernel down.
_REASON_OF_BIT = {
    0x04: "power_cap",
    0x08: "hardware_slowdown",
    0x20: "software_thermal",
    0x40: "hardware_thermal",
    0x80: "power_brake",
}
_POWER_CAP_COUNTER, _INSTANT_POWER = 74, 186
_SLOWDOWNS = ("software_thermal", "hardware_thermal", "power_brake")


def counter_fields(driver: str) -> dict[int, str]:
    """NVML's numbers of the fields that count each reason's time.

    From 575 until 580.82, the slowdowns' numbers were swapped with those of power smoothing.
    Earlier drivers have no fields from 269 on.
    """
    version = tuple(map(int, re.findall(r"\d+", driver)[:2]))
    first = 251 if (575,) <= version < (580, 82) else 269
    return {_POWER_CAP_COUNTER: "power_cap", **dict(enumerate(_SLOWDOWNS, first))}


def uncorrected_errors(card: Card) -> int:
    """In its memory, since the driver was loaded."""
    kind = nvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, nvml.NVML_VOLATILE_ECC
    return optional(nvml.nvmlDeviceGetTotalEccErrors, card.handle, *kind) or 0


def read_sensors(card: Card, time_s: float = 0.0) -> Reading:
    """`throttled_ns` is since the driver was loaded."""
    handle, counters = card.handle, counter_fields(card.driver)
    fields = optional(nvml.nvmlDeviceGetFieldValues, handle, [*counters, _INSTANT_POWER])
    values = {field.fieldId: field.value for field in fields or [] if field.nvmlReturn == 0}
    milliwatts = (
        values[_INSTANT_POWER].uiVal
        if _INSTANT_POWER in values
        else optional(nvml.nvmlDeviceGetPowerUsage, handle)
    )
    reasons = optional(nvml.nvmlDeviceGetCurrentClocksEventReasons, handle) or 0
    processes = optional(nvml.nvmlDeviceGetComputeRunningProcesses, handle)
    return Reading(
        time_s=time_s,
        sm_mhz=optional(nvml.nvmlDeviceGetClockInfo, handle, nvml.NVML_CLOCK_SM),
        memory_mhz=optional(nvml.nvmlDeviceGetClockInfo, handle, nvml.NVML_CLOCK_MEM),
        power_watts=None if milliwatts is None else milliwatts / 1000,
        temperature_c=optional(nvml.nvmlDeviceGetTemperatureV, handle, nvml.NVML_TEMPERATURE_GPU),
        throttles=[reason for bit, reason in _REASON_OF_BIT.items() if reasons & bit],
        throttled_ns={
            reason: values[field].ullVal for field, reason in counters.items() if field in values
        },
        processes=None if processes is None else len(processes),
    )


class Stopwatch:
    """Times the windows of trials. On the CPU, that is all there is to monitor."""

    def __init__(self) -> None:
        self._origin = time.monotonic()

    def __enter__(self) -> Self:
        """For one evaluation. The next goes on with the same clock."""
        return self

    def __exit__(self, *error: object) -> None:
        pass

    def keep_only(self, windows_s: Sequence[tuple[float, float]]) -> None:
        """Of the readings so far."""

    def tick(self) -> float:
        """Seconds since the first evaluation began."""
        return round(time.monotonic() - self._origin, 6)

    def disturbances(self, window_s: tuple[float, float]) -> list[str]:
        return []


class Monitor(Stopwatch):
    def __init__(self, card: Card, clocks: Clocks, count_waiting: Callable[[], int] = lambda: 0):
        super().__init__()
        self._card = card
        self._clocks = clocks
        self._count_waiting = count_waiting
        self._baseline = read_sensors(card).throttled_ns
        self.readings: list[Reading] = []
        self._reading = threading.Lock()

    def __enter__(self) -> Self:
        self._stop = threading.Event()
        self._poller = threading.Thread(target=self._poll, daemon=True)
        self._poller.start()
        return self

    def __exit__(self, *error: object) -> None:
        self._stop.set()
        self._poller.join()

    def keep_only(self, windows_s: Sequence[tuple[float, float]]) -> None:
        self.readings = [
            reading
            for reading in self.readings
            if any(start <= reading.time_s <= end for start, end in windows_s)
        ]

    def tick(self) -> float:
        """Take a reading, and return its time."""
        with self._reading:
            reading = read_sensors(self._card, super().tick())
            since_start = {
                reason: total - self._baseline.get(reason, total)
                for reason, total in reading.throttled_ns.items()
            }
            ours = {"throttled_ns": since_start, "waiting": self._count_waiting()}
            self.readings.append(reading.model_copy(update=ours))
        return reading.time_s

    def disturbances(self, window_s: tuple[float, float]) -> list[str]:
        with self._reading:
            return disturbances(self.readings, window_s, self._clocks, THRESHOLDS)

    def _poll(self) -> None:
        self.tick()
        # Ever more slowly, so that hours of readings still fit in a bundle.
        while not self._stop.wait(POLL_SECONDS * (1 + len(self.readings) // 1000)):
            self.tick()
