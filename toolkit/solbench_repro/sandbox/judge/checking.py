"""Calls of one workload on new values, and their comparison with the reference."""

import math
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from ..shared.baselines import allowing_tf32
from ..wire import to_candidate as asked
from ..wire.to_judge import DryRunReport
from ..wire.verdicts import Cause, Errors, Failure
from .comparison import ALL_ZEROS, as_numbers
from .dumps import FailedCall, WrongCall
from .exchange import Arguments, Exchange, Reply
from .guards import guard_bytes
from .inputs import STRICT_VARIATIONS, USUAL, Variation
from .mismatches import explained
from .reference import Oracle, false_declaration
from .supervision import forged_message

_UNFILLED = (
    "Its last parameters were given the destinations, and what it returns is ignored. Fill them "
    "in place, or take only the inputs."
)


class CallChecker:
    def __init__(
        self,
        oracle: Oracle,
        exchange: Exchange,
        dry_run: DryRunReport,
        label: str,
        destination_passing: bool,
    ):
        self.oracle = oracle
        self.exchange = exchange
        self.is_large = dry_run.is_large
        self.needs_call_after_check = self.is_large
        """The process gives up its memory for a check, and takes it back in its next call."""
        self.dry_run = dry_run
        self._label = label
        self._destination_passing = destination_passing
        self._history: list[Any] | None = []
        self.errors = Errors()
        self.writes_buffers = False
        """The program writes to inputs that are there for that, which is no cause for a flag."""

    def open(self, calls: int, *, checks: int, recorded: bool = False) -> bool:
        """Make the two opening calls. Returns whether the program writes to its inputs.

        The first may compile or tune. The second brings new values to the same addresses.
        """
        self.open_workload(calls, recorded=recorded)
        try:
            self.call("opening/0", check=checks > 1)
        except Failure:
            # It was given a destination that the right answer does not fit.
            if self._destination_passing and self.dry_run.false_declaration:
                raise Failure(Cause.REFERENCE_FAILED, self.dry_run.false_declaration) from None
            raise
        return self._second_opening_call(checks)

    def open_workload(self, calls: int, *, recorded: bool = False) -> None:
        case, passing = self.oracle.case, self._destination_passing
        written = self.oracle.written_inputs
        workload = asked.OpenWorkload(
            case.outputs, calls, passing, self.is_large, recorded, written, self.is_large
        )
        input_bytes = self.dry_run.input_bytes + guard_bytes(case)
        self.exchange.open(workload, input_bytes, self.dry_run.outbox_bytes)

    def draw(self, occasion: str, variation: Variation = USUAL) -> list[Any]:
        self._last_draw = occasion, variation
        inputs = self._inputs(self.last_occasion, variation)
        if self.is_large:
            torch.cuda.empty_cache()
        return inputs

    @property
    def last_occasion(self) -> str:
        return f"{self._label}/{self._last_draw[0]}"

    def call(self, occasion: str, *, check: bool) -> Reply:
        inputs = self.draw(occasion)
        reply = self.exchange.call(inputs)
        if check:
            self.check(inputs, self.outputs(reply))
        return reply

    def answer(self, occasion: str) -> tuple[list[Any], list[torch.Tensor]]:
        """A call's inputs and outputs."""
        inputs = self.draw(occasion)
        return inputs, self.outputs(self.exchange.call(inputs))

    def outputs(self, reply: Reply) -> list[torch.Tensor]:
        if len(reply.outputs) != len(self.oracle.output_names):
            raise forged_message(ValueError("the number of outputs is wrong"))
        if self.is_large:
            self.exchange.process.ask(asked.ReleaseMemory())
        return self.exchange.outputs(reply)

    def check(
        self, inputs: list[Any], actual: list[torch.Tensor], *, is_new_draw: bool = True
    ) -> None:
        """A draw that is checked again adds nothing to what the checks have seen together."""
        history, occasion = (self._history, self._drawn_as) if is_new_draw else (None, None)
        kept = self.oracle.kept_for_check(inputs)
        expected = self.oracle.expected(inputs)
        self._refuse_false_declaration(actual, expected)
        try:
            errors = self.oracle.compare(kept, actual, expected, history=history, occasion=occasion)
        except Failure as failure:
            self.oracle.require_finite(expected)
            if failure.cause is Cause.WRONG_VALUES:
                self._require_fair_check(kept, expected)
            wrong = explained(failure, actual, expected, self.oracle.by_name(kept))
            if self._destination_passing and ALL_ZEROS in str(wrong):
                wrong.args = (f"{wrong} {_UNFILLED}",)
            raise self.with_call(wrong, inputs, actual, expected) from None
        self.errors = self.errors.worst_with(errors)

    def check_variations(self) -> None:
        """As --strict does in each replay, and under the first correctness rules in each trial."""
        usual_size = self.usual_size()
        for variation in STRICT_VARIATIONS:
            try:
                self.check_variation(variation, usual_size)
            except WrongCall as failure:
                failure.args = (f"With {variation.name} (--strict): {failure}",)
                raise

    def usual_size(self) -> float:
        return _size(self.oracle.expected(self.draw("usual")))

    @property
    def _drawn_as(self) -> str:
        return self.last_occasion

    def _inputs(self, occasion: str, variation: Variation) -> list[Any]:
        return self.oracle.inputs(occasion, variation)

    def _second_opening_call(self, checks: int) -> bool:
        inputs = self.draw("opening/1")
        reply = self.exchange.call(inputs)
        actual = self.outputs(reply) if checks else None
        modified = self.exchange.modified_inputs(inputs)
        self.writes_buffers = bool(modified & self.oracle.buffers)
        are_modified = bool(modified - self.oracle.buffers)
        if actual is not None:
            self.check(inputs, actual)
            for index in range(self.oracle.case.more_checked_calls):
                self.call(f"more/{index}", check=True)
        return are_modified

    def check_variation(self, variation: Variation, usual_size: float) -> None:
        inputs = self.draw(variation.name, variation)
        actual = self.outputs(self.exchange.call(inputs))
        kept = self.oracle.kept_for_check(inputs)
        expected, tolerance = self.oracle.expected(inputs), self.oracle.case.tolerance
        try:
            self.oracle.compare(kept, expected, expected)
        except Failure:
            return  # The reference itself overflows here.
        # The bounds were chosen for the usual sizes, and rounding errors grow with the values.
        growth = max(1.0, _size(expected) / usual_size if usual_size else 1.0)
        growth *= max(1.0, variation.scale)
        cap = tolerance.error_cap and tolerance.error_cap * growth
        tolerance = replace(tolerance, atol=tolerance.atol * growth, error_cap=cap)
        try:
            self.oracle.compare(kept, actual, expected, tolerance=tolerance)
        except Failure as failure:
            wrong = explained(failure, actual, expected, self.oracle.by_name(kept))
            raise self.with_call(wrong, inputs, actual, expected) from None

    def with_call(
        self,
        failure: Failure,
        inputs: list[Any],
        actual: list[torch.Tensor],
        expected: list[torch.Tensor],
    ) -> WrongCall:
        """A check is always of the last draw."""
        again = partial(self.draw, *self._last_draw)
        case, names = self.oracle.case, self.oracle.output_names
        return WrongCall(failure, FailedCall(case, names, inputs, again, actual, expected))

    def _require_fair_check(self, kept: list[Any], expected: list[torch.Tensor]) -> None:
        """The dry run saw other inputs, and these may be too ill-conditioned for any answer."""
        oracle = self.oracle
        if not (oracle.is_current and oracle.has_own_check) or oracle.checks_history:
            return
        if not oracle.own_check_accepts(kept, expected, expected):
            words = "On these inputs, the problem's own check rejects the reference's output too."
            raise Failure(Cause.REFERENCE_FAILED, words)

    def _refuse_false_declaration(
        self, actual: list[torch.Tensor], expected: list[torch.Tensor]
    ) -> None:
        """Only here: a solution that follows the reference passes, as under SOL-ExecBench."""
        for plan, ours, theirs in zip(self.oracle.case.outputs, actual, expected, strict=False):
            if (words := false_declaration(plan, theirs)) and not false_declaration(plan, ours):
                raise Failure(Cause.REFERENCE_FAILED, words)


class ReplayChecker(CallChecker):
    """For a replayer, whose calls all repeat one that was recorded."""

    def __init__(
        self,
        oracle: Oracle,
        exchange: Exchange,
        dry_run: DryRunReport,
        label: str,
        destination_passing: bool,
        recorded: list[asked.CallArgument],
        same_draw: str | None = None,
    ):
        """`recorded` are the arguments of that call. `same_draw` is the occasion of every call."""
        super().__init__(oracle, exchange, dry_run, label, destination_passing)
        self.needs_call_after_check = False
        self._takes_turns = self.is_large and dry_run.draws_repeat
        self._recorded, self._same_draw = recorded, same_draw
        # Replays repeat the recorded random numbers, so they add up to no distribution.
        self._history = None

    def call(self, occasion: str, *, check: bool) -> Reply:
        if not self._takes_turns:
            return super().call(occasion, check=check)
        reply = self._call_without_copy(occasion)
        if check:
            actual = self.outputs(reply)
            self.check(self.draw(occasion), actual)
        return reply

    def answer(self, occasion: str) -> tuple[list[Any], list[torch.Tensor]]:
        if not self._takes_turns:
            return super().answer(occasion)
        actual = self.outputs(self._call_without_copy(occasion))
        return self.draw(occasion), actual

    def check(
        self, inputs: list[Any], actual: list[torch.Tensor], *, is_new_draw: bool = True
    ) -> None:
        """Only a reference is replayed on one draw. As a baseline, it may have run with TF32."""
        has_tf32 = self._same_draw and self.oracle.case.baseline_has_tf32
        with allowing_tf32() if has_tf32 else nullcontext():
            super().check(inputs, actual, is_new_draw=is_new_draw)

    def _call_without_copy(self, occasion: str) -> Reply:
        """A replayer needs a copy at the recorded addresses, so the judge gives up its own."""
        self.exchange.process.ask(asked.ReleaseMemory())
        sealed = self.exchange.seal(self.draw(occasion))
        torch.cuda.empty_cache()
        return self.exchange.call_sealed(sealed)

    @property
    def _drawn_as(self) -> str:
        return self._same_draw or self.last_occasion

    def _inputs(self, occasion: str, variation: Variation) -> list[Any]:
        if self._same_draw:
            occasion, variation = self._same_draw, USUAL
        # A scalar is part of the recorded launches.
        pairs = zip(super()._inputs(occasion, variation), self._recorded, strict=True)
        inputs = [value if before.layout else before.value for value, before in pairs]
        if Arguments.of(inputs).described != self._recorded:
            raise Failure(Cause.NOT_REPLAYABLE, "Its inputs' shapes change from call to call.")
        return inputs

    def _second_opening_call(self, checks: int) -> bool:
        # Its recorded process has shown whether it writes to its inputs.
        self.call("opening/1", check=checks > 0)
        return False


def _size(outputs: list[torch.Tensor]) -> float:
    """The largest root mean square among the outputs."""
    rows = (as_numbers(output).float().nan_to_num(0, 0, 0) for output in outputs if output.numel())
    return max((float(row.norm()) / math.sqrt(len(row)) for row in rows), default=0.0)
