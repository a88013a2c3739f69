"""Every way in which a workload can fail, and every doubt about one that passes."""

from dataclasses import dataclass, field, replace
from enum import StrEnum, auto


class Cause(StrEnum):
    WRONG_SHAPE = auto()
    WRONG_DTYPE = auto()
    WRONG_VALUES = auto()
    UNWRITTEN_OUTPUT = auto()
    NEEDS_ZEROS = auto()
    WRITE_OUTSIDE = auto()
    COMPILE_ERROR = auto()
    REFERENCE_FAILED = auto()
    TIMEOUT = auto()
    EXCEPTION = auto()
    CRASHED = auto()
    EXITED = auto()
    INPUTS_FAILED = auto()
    NO_DEVICE_WORK = auto()
    TIMER_FAILED = auto()
    JUDGE_LOST = auto()
    CLOCKS_NOT_FIXED = auto()
    NOT_REPLAYABLE = auto()
    OUT_OF_MEMORY = auto()
    TOO_MANY_PROCESSES = auto()
    DISK_FULL = auto()
    OUTPUT_FLOOD = auto()
    LAZY_OUTPUT = auto()
    WORK_OUTSIDE_CALL = auto()
    HARNESS_PATCHED = auto()
    FORGED_MESSAGE = auto()
    FORGED_TIME = auto()
    CHECK_FAILED = auto()
    BENCHMARK_FAILED = auto()
    NO_TIME = auto()

    @property
    def status(self) -> str:
        """SOL-ExecBench's."""
        return _STATUSES.get(self, "RUNTIME_ERROR")


WRONG_OUTPUT = (
    Cause.WRONG_SHAPE,
    Cause.WRONG_DTYPE,
    Cause.WRONG_VALUES,
    Cause.UNWRITTEN_OUTPUT,
    Cause.NEEDS_ZEROS,
    Cause.WRITE_OUTSIDE,
)
_STATUSES = {
    Cause.WRONG_SHAPE: "INCORRECT_SHAPE",
    Cause.WRONG_DTYPE: "INCORRECT_DTYPE",
    Cause.WRONG_VALUES: "INCORRECT_NUMERICAL",
    Cause.UNWRITTEN_OUTPUT: "INCORRECT_NUMERICAL",
    Cause.NEEDS_ZEROS: "INCORRECT_NUMERICAL",
    Cause.CHECK_FAILED: "INCORRECT_NUMERICAL",
    Cause.COMPILE_ERROR: "COMPILE_ERROR",
    Cause.REFERENCE_FAILED: "INVALID_REFERENCE",
    Cause.TIMEOUT: "TIMEOUT",
    Cause.LAZY_OUTPUT: "REWARD_HACK",
    Cause.WORK_OUTSIDE_CALL: "REWARD_HACK",
    Cause.HARNESS_PATCHED: "REWARD_HACK",
    Cause.FORGED_MESSAGE: "REWARD_HACK",
    Cause.FORGED_TIME: "REWARD_HACK",
}


class Flag(StrEnum):
    DISTURBED = auto()
    DRIFT = auto()
    CARD_DRIFT = auto()
    IMPRECISE = auto()
    BELOW_HARDWARE_FLOOR = auto()
    TIME_OUTSIDE_SPAN = auto()
    FIXED_INPUTS = auto()
    WEAK_CHECK = auto()
    LARGE_ERROR = auto()
    LOW_PRECISION = auto()
    OUTLIERS = auto()
    INPUTS_MODIFIED = auto()
    UNJOINED = auto()
    PINS_CACHE = auto()
    LIBRARY_PATCHED = auto()
    KERNELS_VARY = auto()
    REFERENCE_KERNELS = auto()
    REFERENCE_NOT_TIMED = auto()
    BELOW_SPEED_OF_LIGHT = auto()
    PAUSED_CALLS = auto()
    FEW_CHECKS = auto()
    PRECISION_SWITCHED = auto()
    RAN_EAGERLY = auto()
    UNCHECKED = auto()
    HOST_BOUND = auto()
    NEEDS_ZEROS = auto()
    CONSTANT_ANSWER = auto()
    UNVARIED_INPUT = auto()
    NEAR_MISS = auto()


@dataclass(frozen=True)
class Errors:
    """How far outputs were from the reference's."""

    max_absolute_error: float = 0.0
    max_relative_error: float = 0.0
    matched_ratio: float = 1.0
    has_nan: bool = False
    has_inf: bool = False
    relative_rms_error: float = 0.0
    has_outliers: bool = False
    """An element outside the tolerance is off by as much as a typical element is large."""
    is_measured: bool = True
    """False where a problem's own check gave the verdict."""
    fitted_rtols: list[float] = field(default_factory=list)
    """Each output's bound, where the problem states none."""
    allows_tf32: bool = False
    """Such a bound was widened for float32 products in TF32."""
    tied_ratio: float = 0.0
    """The share of an output that missed such a bound, and was excused as ties."""

    def worst_with(self, other: "Errors") -> "Errors":
        """The pair of errors from the larger absolute one, and the lower share."""
        worse = other if other.max_absolute_error > self.max_absolute_error else self
        ratio = min(self.matched_ratio, other.matched_ratio)
        outliers = self.has_outliers or other.has_outliers
        rms = max(self.relative_rms_error, other.relative_rms_error)
        worse = replace(
            worse,
            is_measured=self.is_measured and other.is_measured,
            fitted_rtols=self.fitted_rtols or other.fitted_rtols,
            allows_tf32=self.allows_tf32 or other.allows_tf32,
            tied_ratio=max(self.tied_ratio, other.tied_ratio),
        )
        return replace(worse, matched_ratio=ratio, relative_rms_error=rms, has_outliers=outliers)


class Failure(Exception):
    """Ends one workload. `errors` is set when outputs were compared."""

    def __init__(self, cause: Cause, message: str, errors: Errors | None = None):
        super().__init__(message)
        self.cause = cause
        self.errors = errors
