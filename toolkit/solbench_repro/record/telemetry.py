"""What the GPU's sensors showed during an evaluation."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence

from solbench_repro.kernelindex.scalars import Natural, Token
from solbench_repro.record.fields import RecordModel
from solbench_repro.record.rules import THRESHOLDS, Thresholds
from solbench_repro.record.setup import Clocks
from solbench_repro.record.trials import TrialSamples


class Reading(RecordModel):
    """What the GPU's sensors showed at one moment. One that this GPU lacks gives null."""

    time_s: float
    """Since the evaluation began."""
    sm_mhz: int | None
    memory_mhz: int | None
    power_watts: float | None
    temperature_c: int | None
    throttles: list[Token]
    """The reasons for which the clocks are held down at this moment."""
    throttled_ns: dict[Token, int]
    """For each reason, the total time since the first reading. It shows what polling misses."""
    processes: int | None
    """Those with a CUDA context on the GPU."""
    waiting: Natural = 0
    """Those of them that are ours, and sleep until their turn. They are counted in each trial."""

    def shows(self, clocks: Clocks, thresholds: Thresholds = THRESHOLDS) -> bool:
        pairs = ((clocks.sm_mhz, self.sm_mhz), (clocks.memory_mhz, self.memory_mhz))
        return all(
            wanted is None
            or (seen is not None and abs(seen - wanted) <= thresholds.clock_tolerance_mhz)
            for wanted, seen in pairs
        )


def clocks_held(clocks: Clocks, trials: Sequence[TrialSamples]) -> bool:
    """Whether fixed clocks were seen to hold in every trial, of which there must be one."""
    lapses = {reason for trial in trials for reason in trial.disturbances} - {"foreign_process"}
    return clocks.sm_mhz is not None and bool(trials) and not lapses


def disturbances(
    readings: Sequence[Reading],
    window_s: tuple[float, float],
    clocks: Clocks,
    thresholds: Thresholds,
) -> list[str]:
    """What speaks against the calls that were timed in this window."""
    start = bisect_left(readings, window_s[0], key=lambda reading: reading.time_s)
    seen = readings[start : bisect_right(readings, window_s[1], key=lambda reading: reading.time_s)]
    if not seen:
        return ["no_telemetry"]
    first, last = seen[0].throttled_ns, seen[-1].throttled_ns
    found = {reason for reading in seen for reason in reading.throttles}
    found |= {reason for reason in first if last.get(reason, 0) > first[reason]}
    if not all(reading.shows(clocks, thresholds) for reading in seen):
        found.add("clock_drift")
    if any((it.processes or 0) - it.waiting > thresholds.own_processes for it in seen):
        found.add("foreign_process")
    return sorted(found)
