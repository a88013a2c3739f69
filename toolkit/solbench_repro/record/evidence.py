"""What was observed for one workload. Every figure in a record follows from this.

It quotes neither problem nor solution. Text that might is in the logs.
"""

from functools import cached_property
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from solbench_repro.problem.trace import Status
from solbench_repro.record.scalars import Count, Instant, Natural, NonNegative, Ratio, Token
from solbench_repro.record.statistics import Estimate, workload_latency


class RecordModel(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", use_attribute_docstrings=True, defer_build=True
    )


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


class Accuracy(RecordModel):
    max_absolute_error: NonNegative
    max_relative_error: NonNegative
    matched_ratio: Ratio
    """The lowest share of an output's elements that was within tolerance."""
    has_nan: bool
    has_inf: bool
    relative_rms_error: NonNegative
    """The norm of the error over the norm of the reference's output, at its largest."""
    has_outliers: bool
    """An element outside the tolerance is off by as much as a typical element is large."""


class Counted(RecordModel):
    value: Natural
    method: Literal["declared", "tensor_sizes"]
    """By the definition's `work`, or as the size of each input and output, taken once."""


class Work(RecordModel):
    """Of one call. A count that is not known is null."""

    bytes: Counted | None = None
    flops: Counted | None = None
    narrow: bool = False
    """It has inputs of 8 bits or fewer, for which the card's matrix rate is not measured."""


class WorkloadEvidence(RecordModel):
    status: Status
    cause: Token | None = None
    """Why it failed, more finely than the status says."""
    observed_at: Instant
    accuracy: Accuracy | None = None
    work: Work | None = None
    warnings: list[Token] = []
    tick_ns: Natural = 0
    """The step of the timer. No interval is narrower."""
    trials: list[TrialSamples] = []
    reference_trials: list[TrialSamples] = []
    discarded_trials: list[TrialSamples] = []
    """Disturbed trials of the solution that were made again. No statistic uses them."""

    @model_validator(mode="after")
    def _status_fits(self) -> Self:
        if self.passed != (self.cause is None) or (self.passed and not self.trials):
            raise ValueError("a workload has trials if it passed, and a cause if it did not.")
        if self.status.has_correctness != (self.accuracy is not None):
            raise ValueError(f"accuracy does not fit the status {self.status}.")
        return self

    @property
    def passed(self) -> bool:
        return self.status is Status.PASSED

    @cached_property
    def latency(self) -> Estimate | None:
        return self._latency_of(self.trials)

    @cached_property
    def reference_latency(self) -> Estimate | None:
        return self._latency_of(self.reference_trials)

    @property
    def speedup(self) -> float | None:
        if self.latency is None or self.reference_latency is None:
            return None
        return self.reference_latency.ns / self.latency.ns

    def _latency_of(self, trials: list[TrialSamples]) -> Estimate | None:
        if not (self.passed and trials):
            return None
        return workload_latency([trial.samples_ns for trial in trials], self.tick_ns)
