"""One trial of one workload: which calls are made, which are checked, and what they took."""

import math
import random
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import torch

from .channel import Message
from .comparison import Errors, as_numbers, compare_outputs
from .cross_check import cross_check
from .exchange import Exchange, Reply
from .failures import Failure
from .inputs import STRICT_VARIATIONS, Variation
from .job import CHECKED_CALLS, Job, Role
from .reference import Oracle
from .supervision import forged_message

# The first may compile or tune. The second brings new values to the same addresses.
_OPENING_CALLS = 2
# The reference is trusted, so new values serve only to vary what its time may depend on.
_REFERENCE_CALLS_PER_DRAW = 10
_MIN_LEAKED_THREADS = 8
_REPORTED_WARNINGS = {
    "kernels_vary": "Its calls launch different kernels.",
    "unjoined": "It returns with work running on another stream. That work is in its time.",
    "pins_cache": "It asks for persisting L2 lines. They are released before each call.",
}


class Trial:
    def __init__(
        self,
        job: Job,
        oracle: Oracle,
        exchange: Exchange,
        role: Role,
        label: str,
        output_bytes: int,
    ):
        self._job = job
        self._oracle = oracle
        self._exchange = exchange
        self._is_checked = role == "solution"
        self._label = label
        self._output_bytes = output_bytes
        self._errors = Errors()

    def run(self, device_kind: str, tick: Callable[[], None]) -> Message:
        """`tick` has the host read the GPU's sensors: before, amid and after the timed calls."""
        job, candidate = self._job, self._exchange.candidate
        lead_in = max(job["warmups"], CHECKED_CALLS - job["iterations"])
        count = lead_in + job["iterations"]
        checked = self._choose_checked_calls(lead_in, count)

        candidate.ask("open_workload", outputs=self._oracle.case["outputs"], calls=count)
        for index in range(_OPENING_CALLS):
            opening = self._call(f"opening/{index}", check=self._is_checked)
        inputs_modified = self._is_checked and self._exchange.inputs_were_modified(opening)
        if job["strict"] and self._is_checked:
            self._check_variations()
        candidate.ask("start_timing")
        replies: list[Reply] = []
        for index in range(count):
            if index in (lead_in, (lead_in + count) // 2):
                tick()
            if self._is_checked or index % _REFERENCE_CALLS_PER_DRAW == 0:
                replies.append(self._call(f"call/{index}", check=index in checked))
            else:
                replies.append(self._exchange.repeat(replies[-1]))
        tick()
        report = _read_report(candidate.ask("close_workload"), count)

        spans, replies = report["spans_ns"][lead_in:], replies[lead_in:]
        if 0 in spans:
            raise Failure("no_device_work", "A timed call launched nothing on the device.")
        if report["new_threads"] >= max(_MIN_LEAKED_THREADS, count // 2):
            raise Failure("work_outside_call", "Its calls leave threads running behind them.")
        warnings = {
            "time_outside_span": cross_check(spans, replies, device_kind),
            "inputs_modified": inputs_modified and "It writes to its inputs.",
            **{code: text for code, text in _REPORTED_WARNINGS.items() if report[code]},
            "library_patched": report["patched_library"]
            and f"It replaced {report['patched_library']!s:.80}, which moves no reported time.",
        }
        return {
            "samples": {
                "samples_ns": spans,
                "call_wall_ns": report["wall_ns"][lead_in:],
                "judge_wall_ns": [reply.wall_ns for reply in replies],
                "checked": sorted(index - lead_in for index in checked if index >= lead_in),
            },
            "correctness": asdict(self._errors),
            "kernels": [torch._C._demangle(name)[:1000] for name in report["kernels"]],
            "warnings": {code: text for code, text in warnings.items() if text},
        }

    def _choose_checked_calls(self, lead_in: int, count: int) -> set[int]:
        """Learning that earlier calls were checked says nothing of use about the next."""
        if not self._is_checked:
            return set()
        first = min(lead_in, count - CHECKED_CALLS)
        return set(random.SystemRandom().sample(range(first, count), CHECKED_CALLS))

    def _call(self, occasion: str, *, check: bool) -> Reply:
        inputs = self._oracle.inputs(f"{self._label}/{occasion}")
        reply = self._exchange.call(inputs, self._output_bytes)
        if check:
            actual = self._outputs(reply)
            expected = self._oracle.expected(inputs)
            errors = compare_outputs(
                self._oracle.output_names, actual, expected, self._oracle.case["tolerance"]
            )
            self._errors = self._errors.worst_with(errors)
        return reply

    def _outputs(self, reply: Reply) -> list[torch.Tensor]:
        if len(reply.outputs) != len(self._oracle.output_names):
            raise forged_message(ValueError("the number of outputs is wrong"))
        return self._exchange.outputs(reply)

    def _check_variations(self) -> None:
        usual_size = _size(self._oracle.expected(self._oracle.inputs(f"{self._label}/usual")))
        for variation in STRICT_VARIATIONS:
            self._check_variation(variation, usual_size)

    def _check_variation(self, variation: Variation, usual_size: float) -> None:
        inputs = self._oracle.inputs(f"{self._label}/{variation.name}", variation)
        actual = self._outputs(self._exchange.call(inputs, self._output_bytes))
        expected = self._oracle.expected(inputs)
        tolerance = self._oracle.case["tolerance"].copy()
        try:
            compare_outputs(self._oracle.output_names, expected, expected, tolerance)
        except Failure:
            return  # The reference itself overflows here.
        # The bounds were chosen for the usual sizes, and rounding errors grow with the values.
        growth = max(1.0, _size(expected) / usual_size if usual_size else 1.0)
        growth *= max(1.0, variation.scale)
        tolerance["atol"] *= growth
        if tolerance["error_cap"] is not None:
            tolerance["error_cap"] *= growth
        try:
            compare_outputs(self._oracle.output_names, actual, expected, tolerance)
        except Failure as failure:
            message = f"With {variation.name} (--strict): {failure}"
            raise Failure(failure.cause, message, failure.correctness) from None


def _size(outputs: list[torch.Tensor]) -> float:
    """The largest root mean square among the outputs."""
    rows = (as_numbers(output).float().nan_to_num(0, 0, 0) for output in outputs if output.numel())
    return max((float(row.norm()) / math.sqrt(len(row)) for row in rows), default=0.0)


def _read_report(report: Message, count: int) -> dict[str, Any]:
    try:
        for times in (report["spans_ns"], report["wall_ns"]):
            if len(times) != count or not all(type(ns) is int and 0 <= ns < 2**53 for ns in times):
                raise ValueError("the times do not fit the calls")
        return {
            "spans_ns": list(report["spans_ns"]),
            "wall_ns": list(report["wall_ns"]),
            "kernels": [ascii(str(name))[1:-1] for name in report["kernels"][:1000]],
            **{code: bool(report[code]) for code in _REPORTED_WARNINGS},
            "new_threads": int(report["new_threads"]),
            "patched_library": report["patched_library"],
        }
    except (ValueError, LookupError, TypeError, OverflowError) as error:
        raise forged_message(error) from None
