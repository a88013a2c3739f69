"""Keeping what the waiting processes take, of memory and of time, out of a solution's result.

A wrong suspicion costs only an evaluation without them, so it is quick to suspect.
"""

import re
from contextlib import suppress
from time import perf_counter

import torch

from ..wire.to_judge import WAITING_GPU_BYTES
from ..wire.verdicts import WRONG_OUTPUT, Cause, Failure
from .reference import Oracle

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


def call_seconds(oracle: Oracle) -> float:
    """Of the reference after its dry run, with the problem's own check if it has one."""
    inputs = oracle.inputs("timed")
    kept, started = oracle.kept_for_check(inputs), perf_counter()
    expected = oracle.expected(inputs)
    if oracle.has_own_check:
        with suppress(Failure):
            oracle.compare(kept, expected, expected)
    return perf_counter() - started


def _is_gpu_full() -> bool:
    with suppress(RuntimeError):
        return torch.cuda.is_initialized() and torch.cuda.mem_get_info()[0] < 2 * WAITING_GPU_BYTES
    return False
