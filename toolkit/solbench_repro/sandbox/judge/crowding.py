"""Whether what the waiting processes hold may have been lacking.

A wrong suspicion costs only an evaluation without them, so it is quick to suspect.
"""

import re
from contextlib import suppress

import torch

from ..wire.to_judge import WAITING_GPU_BYTES
from ..wire.verdicts import WRONG_OUTPUT, Cause, Failure

_WORDS = re.compile(
    r"out.of.memory|memory exhausted|MemoryError|alloc(ate|ation|_failed)|bad_alloc|failed to map"
    r"|not_initialized|unavailable|can't start new thread|cannot fork|too many open|\bkilled\b",
    re.IGNORECASE,
)


def may_be_crowding(failure: Failure, output: str) -> bool:
    """The process that failed must still hold its memory, if it lives."""
    if failure.cause in WRONG_OUTPUT or failure.cause is Cause.TIMEOUT:
        return False
    if failure.cause in (Cause.OUT_OF_MEMORY, Cause.TOO_MANY_PROCESSES):
        return True
    # Libraries report a lack of memory in many words, such as "no engine was found".
    return bool(_WORDS.search(f"{failure}\n{output}")) or _is_gpu_full()


def refused_allocations() -> int:
    """Of the judge's own. Some of its checks go on without the memory, and then find less."""
    return int(torch.cuda.memory_stats_as_nested_dict().get("num_ooms", 0))


def _is_gpu_full() -> bool:
    with suppress(RuntimeError):
        return torch.cuda.is_initialized() and torch.cuda.mem_get_info()[0] < 2 * WAITING_GPU_BYTES
    return False
