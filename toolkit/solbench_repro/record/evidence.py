"""What was observed of one workload. Every figure in a record follows from this."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from statistics import median, median_high
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import Field, PrivateAttr, model_validator

from solbench_repro.choices import Time
from solbench_repro.kernelindex.scalars import (
    Count,
    Instant,
    Natural,
    NonNegative,
    Ratio,
    Token,
)
from solbench_repro.problem.fields import is_empty
from solbench_repro.problem.trace import Status
from solbench_repro.record.fields import RecordModel, Since
from solbench_repro.record.rules import THRESHOLDS, Thresholds
from solbench_repro.record.statistics import Estimate, whole_ns, workload_latency
from solbench_repro.record.trials import TrialSamples, median_ns
from solbench_repro.record.witness import SelfTimed, Witness
from solbench_repro.sandbox.wire.verdicts import Cause, Flag


class Traffic(RecordModel):
    """The bytes that any solution must move, by the reference's behaviour."""

    written_bytes: Natural
    read_bytes: Natural | None = None
    """Counted only for a latency that the count could rule out."""
    cache_bytes: Natural = 0
    """The GPU's L2, in which outputs may stay."""


class Peak(NamedTuple):
    """The memory that a call needs beyond its inputs."""

    bytes: int
    is_witnessed: bool
    """It is at least what replays used. Otherwise it is the word of the call's own process."""


def _peak_of(own: Sequence[TrialSamples], replays: Sequence[TrialSamples]) -> Peak | None:
    """A process can only raise it, as by memory that it allocates and never writes."""
    claimed = [it.peak_bytes for it in own if it.peak_bytes is not None]
    seen = [it.peak_bytes for it in replays if it.peak_bytes is not None]
    seen = seen if len(seen) == len(replays) else []
    sizes = [median_high(it) for it in (claimed, seen) if it]
    return Peak(max(sizes), bool(seen)) if sizes else None


def _forward_of(trials: Sequence[TrialSamples]) -> int | None:
    medians = [median(trial.forward_ns) for trial in trials if trial.forward_ns]
    return whole_ns(median(medians)) if medians else None


class Accuracy(RecordModel):
    """How far the outputs were from the reference's."""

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
    is_measured: Annotated[bool, Since(2)] = True
    """False where a problem's own check gave the verdict. The errors then mean nothing."""
    fitted_rtols: Annotated[list[NonNegative], Since(3)] = Field(default=[], exclude_if=is_empty)
    """Where the problem states no bound: for each output, and then each input that the reference
    writes, the share of `abs(y) + scale` by which an element could be off. 0 is exact."""
    allows_tf32: Annotated[bool, Since(3)] = Field(default=False, exclude_if=lambda it: not it)
    """A fitted bound was widened for float32 products in TF32."""
    tied_ratio: Annotated[Ratio, Since(3)] = Field(default=0, exclude_if=lambda it: not it)
    """The largest share of an output that missed a fitted bound only where rounding the inputs
    makes the reference jump too. Those elements count as matched, and not towards the errors."""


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


class Check(RecordModel):
    """What became of one named check. A reader that does not know it can still show it."""

    version: Count
    outcome: Literal["held", "failed", "not_applicable"]
    facts: dict[Token, bool | int | float | Token] = Field(default={}, exclude_if=is_empty)
    """What it rests on, or what repeats it."""


class WorkloadEvidence(RecordModel):
    """It quotes neither problem nor solution. Text that might is in the log."""

    status: Status
    cause: Cause | None = None
    """Why it failed, more finely than the status says."""
    observed_at: Instant
    accuracy: Accuracy | None = None
    work: Work | None = None
    warnings: list[Annotated[Flag | Token, Field(union_mode="left_to_right")]] = []
    """Its flags. A later release may set one that this release does not know."""
    tick_ns: Natural = 0
    """The step of the timer. No interval is narrower."""
    trials: list[TrialSamples] = []
    reference_trials: list[TrialSamples] = []
    discarded_trials: list[TrialSamples] = []
    """Disturbed trials of the solution that were made again. No statistic uses them."""
    witness: Annotated[Witness | None, Since(2)] = None
    traffic: Annotated[Traffic | None, Since(2)] = None
    back_to_back_ns: Annotated[Count | None, Since(2)] = None
    """For calls that were timed with pauses: its own, unguarded word on them without."""
    reference_calls: Annotated[Natural | None, Since(2)] = None
    """All that were made, for checks and for its timing."""
    self_checked: Annotated[bool, Since(2)] = Field(default=False, exclude_if=is_empty)
    """It is a standalone program's. Each trial is one run, with one sample."""
    reference_replays: Annotated[list[TrialSamples], Since(3)] = Field(
        default=[], exclude_if=is_empty
    )
    """Of the reference's recorded work, which give its device time."""
    added_trials: Annotated[Natural, Since(3)] = Field(default=0, exclude_if=is_empty)
    """Those of the method, or none if it needed none. Its intervals allow for them."""
    checks: Annotated[dict[Token, Check], Since(3)] = Field(default={}, exclude_if=is_empty)

    _thresholds: Thresholds = PrivateAttr(default_factory=lambda: THRESHOLDS)

    @model_validator(mode="after")
    def _status_fits(self) -> Self:
        if self.passed != (self.cause is None) or (self.passed and not self.trials):
            raise ValueError("a workload has trials if it passed, and a cause if it did not.")
        if (self.status.has_correctness and not self.self_checked) != (self.accuracy is not None):
            raise ValueError(f"accuracy does not fit the status {self.status}.")
        return self

    def under(self, thresholds: Thresholds) -> Self:
        """As it is judged in a bundle that has these thresholds."""
        judged = self.model_copy()
        judged._thresholds = thresholds
        return judged

    @property
    def passed(self) -> bool:
        return self.status == "PASSED"

    @cached_property
    def latency(self) -> Estimate | None:
        return self._latency_of(self.trials, self.added_trials)

    @cached_property
    def reference_latency(self) -> Estimate | None:
        return self._latency_of(self.reference_trials)

    @cached_property
    def device(self) -> Estimate | None:
        """Its device time. A result that is not witnessed has none."""
        return self._latency_of(self.trials_of(Time.DEVICE), self.added_trials)

    @cached_property
    def reference_device(self) -> Estimate | None:
        return self._latency_of(self.reference_trials_of(Time.DEVICE))

    @property
    def speedup(self) -> float | None:
        return self.speedup_of(Time.CALL)

    @property
    def peak(self) -> Peak | None:
        return _peak_of(self.trials, self.trials_of(Time.DEVICE)) if self.passed else None

    @property
    def reference_peak(self) -> Peak | None:
        replays = self.reference_trials_of(Time.DEVICE)
        return _peak_of(self.reference_trials, replays) if self.passed else None

    @property
    def peak_bytes(self) -> int | None:
        return self.peak.bytes if self.peak else None

    def forward_ns_of(self, time: Time) -> int | None:
        """Of the forward pass, where the latency is of the backward pass."""
        return _forward_of(self.trials_of(time)) if self.passed else None

    def reference_forward_ns_of(self, time: Time) -> int | None:
        return _forward_of(self.reference_trials_of(time)) if self.passed else None

    def latency_of(self, time: Time) -> Estimate | None:
        return self.device if time is Time.DEVICE else self.latency

    def reference_latency_of(self, time: Time) -> Estimate | None:
        return self.reference_device if time is Time.DEVICE else self.reference_latency

    def speedup_of(self, time: Time) -> float | None:
        latency, reference = self.latency_of(time), self.reference_latency_of(time)
        return reference.ns / latency.ns if latency and reference else None

    def trials_of(self, time: Time) -> list[TrialSamples]:
        if time is Time.CALL or self._is_replayed:
            return self.trials
        return self.witness.trials if self.witness and self.is_witnessed else []

    def reference_trials_of(self, time: Time) -> list[TrialSamples]:
        is_own = time is Time.CALL or self._is_replayed
        return self.reference_trials if is_own else self.reference_replays

    @property
    def _is_replayed(self) -> bool:
        """Under replay-v1, its own trials are the replays."""
        return bool(self.witness and any(replay.trial is None for replay in self.witness.replays))

    @property
    def is_unchecked(self) -> bool:
        return self.self_checked and self.passed and not all(it.checked for it in self.trials)

    @property
    def counted_trials(self) -> list[TrialSamples]:
        """Those that a signed figure rests on."""
        has_device_time = self.witness and self._thresholds.replays_each_trial
        replays = self.witness.trials if self.witness and has_device_time else []
        return [*self.trials, *replays, *self.reference_trials, *self.reference_replays]

    @property
    def all_trials(self) -> list[TrialSamples]:
        """With those that no latency rests on."""
        replays = self.witness.replays if self.witness else []
        witnessing = (trial for replay in replays for trial in (replay.own, replay.trial) if trial)
        of_reference = *self.reference_trials, *self.reference_replays
        return [*self.trials, *of_reference, *self.discarded_trials, *witnessing]

    @property
    def self_timed(self) -> SelfTimed | None:
        """None for a latency that is witnessed, for a program's, and where there is none."""
        if self.self_checked or self.latency is None:
            return None
        if self.witness and self.witness.vouches_for(self.latency.ns, self._thresholds):
            return None
        if self.witness and self.witness.replays:
            return SelfTimed.SLOWER_REPLAY
        return (self.witness and self.witness.obstacle) or SelfTimed.NO_WITNESS

    @property
    def is_witnessed(self) -> bool:
        return self.passed and not self.self_checked and self.self_timed is None

    @property
    def replayed_ns(self) -> int | None:
        """The fastest replay that stood witness."""
        replays = self.witness.replays if self.witness else []
        return min((median_ns(replay.trial) for replay in replays if replay.trial), default=None)

    @property
    def idle_share(self) -> float | None:
        """The part of the latency in which the GPU waited, mostly for the host."""
        busy = [median(trial.busy_ns) for trial in self.trials if trial.busy_ns]
        return max(1 - median(busy) / self.latency.ns, 0) if busy and self.latency else None

    def _latency_of(self, trials: Sequence[TrialSamples], added: int = 0) -> Estimate | None:
        if not (self.passed and trials):
            return None
        return workload_latency([trial.samples_ns for trial in trials], self.tick_ns, added)


class ProgramRun(RecordModel):
    """What one run of a standalone program left behind."""

    exit_code: int
    output: str
    """Its start and its end, and each line that the verdict or the time rests on."""
    report: str | None = None
    """JSON: the part of its report that the time rests on, or the summary of its trace."""
    check_exit_code: int | None = None
    check_output: str = ""


class WorkloadLog(RecordModel):
    """The words that go with a workload's evidence. They may quote the problem or the solution."""

    message: str = ""
    """Why it failed."""
    warnings: dict[str, str] = {}
    """By the flag. Those that a reader derives are not stored, and it words them itself."""
    output: str = ""
    """What the solution printed."""
    kernels: list[str] = []
    """What its timed calls launched."""
    reference_kernels: list[str] = []
    fixed_inputs: list[str] = []
    """Input tensors that are the same in every call."""
    self_timed: Annotated[str, Since(2)] = ""
    """Why it is not witnessed."""
    runs: Annotated[list[ProgramRun], Since(2)] = Field(default=[], exclude_if=is_empty)
    """Of a standalone program, one for each trial."""
    build: Annotated[str, Since(2)] = Field(default="", exclude_if=is_empty)
    """What a standalone program's build printed. Only the first workload has it."""


def shared_added_trials(workloads: Iterable[WorkloadEvidence]) -> int:
    """An interval over several workloads rests on the trials that all of them have."""
    return min(item.added_trials for item in workloads)
