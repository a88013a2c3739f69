"""The samples of one trial, and how many trials and calls the rules ask for."""

import math
from statistics import median
from typing import Annotated

from pydantic import Field

from solbench_repro.kernelindex.scalars import (
    Count,
    Natural,
    Token,
)
from solbench_repro.problem.fields import is_empty
from solbench_repro.record.fields import RecordModel, Since
from solbench_repro.record.rules import Thresholds
from solbench_repro.record.statistics import whole_ns


class TrialSamples(RecordModel):
    """The timed calls that one fresh process made."""

    samples_ns: Annotated[list[Count], Field(min_length=1)]
    """By the protocol's timer."""
    call_wall_ns: list[Natural]
    """Each call and the wait for the device, on the candidate's clock."""
    judge_wall_ns: list[Natural]
    """From releasing each call's inputs to receiving its outputs, on the judge's clock."""
    checked: list[Natural]
    """The calls whose outputs were compared with the reference's."""
    window_s: tuple[float, float]
    """When the calls were made, in seconds since the evaluation began."""
    disturbances: list[Token] = []
    """What the GPU's telemetry showed in that window."""
    busy_ns: Annotated[list[Natural], Since(2)] = []
    """The part of each sample in which the device was at work."""
    event_ns: Annotated[list[Natural], Since(2)] = []
    """Each call between two of CUDA's events: a replayer's second clock."""
    loop_wall_ns: Annotated[Natural | None, Since(2)] = None
    """Calls made back to back and their last warm-ups, on the judge's clock. No `judge_wall_ns`."""
    forward_ns: Annotated[list[Natural], Since(3)] = Field(default=[], exclude_if=is_empty)
    """Each call's forward pass, where the samples are of its backward pass."""
    peak_bytes: Annotated[Natural | None, Since(3)] = Field(
        default=None, exclude_if=lambda size: size is None
    )
    """The memory that a call needed beyond its inputs, as this trial's process saw it."""

    @property
    def is_back_to_back(self) -> bool:
        return self.loop_wall_ns is not None


def median_ns(trial: TrialSamples) -> int:
    return whole_ns(median(trial.samples_ns))


def fewest_checks(trials: int, thresholds: Thresholds) -> int:
    """For each trial, however slow the reference: together they make those of one whole trial."""
    return math.ceil(thresholds.checked_calls / trials)


def most_replayed_calls(iterations: int, thresholds: Thresholds) -> int:
    return min(iterations, thresholds.replay_calls or thresholds.checked_calls)


def reference_trials(trials: int, thresholds: Thresholds) -> int:
    """The reference needs less precision than the solution, but enough trials for an interval."""
    return min(trials, max(trials // 2 + 1, thresholds.reference_trials))
