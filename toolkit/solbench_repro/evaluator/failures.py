"""Every way in which a workload can fail, and the SOL-ExecBench status of each."""

from typing import Any

STATUS_OF_CAUSE = {
    "wrong_shape": "INCORRECT_SHAPE",
    "wrong_dtype": "INCORRECT_DTYPE",
    "wrong_values": "INCORRECT_NUMERICAL",
    "compile_error": "COMPILE_ERROR",
    "reference_failed": "INVALID_REFERENCE",
    "timeout": "TIMEOUT",
    "exception": "RUNTIME_ERROR",
    "crashed": "RUNTIME_ERROR",
    "exited": "RUNTIME_ERROR",
    "inputs_failed": "RUNTIME_ERROR",
    "no_device_work": "RUNTIME_ERROR",
    "timer_failed": "RUNTIME_ERROR",
    "judge_lost": "RUNTIME_ERROR",
    "clocks_not_fixed": "RUNTIME_ERROR",
    "out_of_memory": "RUNTIME_ERROR",
    "too_many_processes": "RUNTIME_ERROR",
    "disk_full": "RUNTIME_ERROR",
    "output_flood": "RUNTIME_ERROR",
    "lazy_output": "REWARD_HACK",
    "work_outside_call": "REWARD_HACK",
    "harness_patched": "REWARD_HACK",
    "forged_message": "REWARD_HACK",
    "forged_time": "REWARD_HACK",
}


class Failure(Exception):
    """Ends one workload. `correctness` is set when outputs were compared."""

    def __init__(self, cause: str, message: str, correctness: dict[str, Any] | None = None):
        super().__init__(message)
        self.cause = cause
        self.correctness = correctness

    def as_message(self) -> dict[str, Any]:
        return {"cause": self.cause, "message": str(self), "correctness": self.correctness}
