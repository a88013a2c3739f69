"""Untimed calls that show a write outside a tensor, and a use of memory that nothing wrote."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch

from ..shared.devices import ComputeDevice
from ..wire import to_candidate as asked
from ..wire.plans import InputKind
from ..wire.verdicts import Cause, Errors, Failure, Flag
from .checking import CallChecker
from .comparison import as_numbers, deviation, largest_magnitude
from .dumps import WrongCall
from .guards import Fillers, Guards
from .scales import Scale

# As floats, a huge number and NaN. As integers, a huge one and -1.
_HUGE, _NAN = 0x7B, 0xFF
_CHUNK_ELEMENTS = 2**22
_INTEGERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
# A tie may leave an element out on one draw, but not the same element on so many.
_CONFIRMING_DRAWS = 4
_FURTHER_DRAWS = 12
# A kernel that waits for a counter in its destination would use up the whole timeout.
_MIN_SECONDS, _MAX_SLOWDOWN = 30, 50
_MAX_PEAK_RATIO = 1000
_NEGLIGIBLE = 0.1
_DRAW = "memory"
_NEEDS_ZEROS = (
    "It is right only if its destinations start as zeros. SOL-ExecBench promises that, but "
    "torch.empty does not."
)

_Places = list[torch.Tensor]
"""For each output, some of its elements."""


class _Fault(NamedTuple):
    failure: Failure | None
    """Of a call's comparison."""
    kept_filler: _Places
    """The elements that held the filler after both calls."""


class MemoryChecker:
    def __init__(self, checker: CallChecker, guards: Guards, device: ComputeDevice):
        self._checker, self._guards, self._device = checker, guards, device
        self._oracle = checker.oracle
        self._fills_destinations = guards.destination_passing and not guards.case.promises_zeros

    def check_candidate(self) -> None:
        with self._opened():
            fault = self._find_fault(fills_scratch=True)
            self._refuse_breach()
            if fault and self._reference_needs_zeros():
                # A GPU's cache would keep the last filler for the next workload.
                self._answer(Fillers(0, 0), f"{_DRAW}/after")
            elif fault:
                self._refuse(fault)
            # `try` and a single trial make too few draws to prove an error that stays in place.
            for draw in range(
                _FURTHER_DRAWS if self._oracle.findings.recurrence.needs_draws else 0
            ):
                self._checker.check(*self._answer(Fillers(0, 0), f"further/{draw}"))

    def check_replay(self) -> None:
        """A recording may fit only its own inputs, or lack state. Neither accuses its solution."""
        with self._opened():
            fault = self._find_fault(fills_scratch=True)
            if not (fault or self._guards.breach):
                return
            self._checker.check(*self._answer(Fillers(0, 0)), is_new_draw=False)
            self._refuse_breach()
            if self._reference_needs_zeros():
                return
            if self._fills_destinations and (fault := self._find_fault(fills_scratch=False)):
                self._refuse(fault)
            words = "Its recorded work needs zeros in memory that it does not write."
            raise Failure(Cause.NOT_REPLAYABLE, words)

    def check_promised_zeros(self) -> dict[Flag, str]:
        """It may rely on them, but not in place of an element that is never zero."""
        checker = self._checker
        with self._opened():
            seconds = checker.call(_DRAW, check=False).wall_ns / 1e9
            checker.exchange.process.allow(_MIN_SECONDS + _MAX_SLOWDOWN * seconds)
            inputs, actual = self._answer(Fillers(_HUGE))
            has_integers = not all(output.is_floating_point() for output in actual)
            kept, expected = self._oracle.kept_for_check(inputs), self._oracle.expected(inputs)
            places = [
                _among(_find(ours, _HUGE), theirs, _HUGE, holds=False)
                for ours, theirs in zip(actual, expected, strict=True)
            ]
            # A problem's own check comes last, since it may take the filler for an index.
            needs_zeros = _any(places) or bool(self._guards.breach)
            needs_zeros = needs_zeros or not self._oracle.would_pass(
                kept, actual, expected, ties=True
            )
            del inputs, kept, actual, expected
            if not needs_zeros:
                return {}
            self._refuse_wrong_zeros(places)
        if has_integers:
            # It may have taken the filler for an index, so its process is fit for nothing more.
            raise Failure(Cause.NEEDS_ZEROS, _NEEDS_ZEROS, Errors())
        return {Flag.NEEDS_ZEROS: _NEEDS_ZEROS}

    @contextmanager
    def _opened(self) -> Iterator[None]:
        exchange = self._checker.exchange
        self._checker.open_workload(0)
        with exchange.guarded(self._guards):
            yield
        exchange.process.ask(asked.CloseWorkload())

    def _answer(self, fillers: Fillers, draw: str = _DRAW) -> tuple[list[Any], list[torch.Tensor]]:
        self._guards.fillers = fillers
        return self._checker.answer(draw)

    def _find_fault(self, *, fills_scratch: bool) -> _Fault | None:
        """Both calls get the same inputs, so no right element can equal both fillers."""
        checker, failure = self._checker, None
        places: _Places = []
        peaks = []
        for filler in (_HUGE, _NAN):
            # An allocator's cache can be filled only once it holds a call's blocks. And no call
            # may follow one on the same inputs, whose answer a solution could still hold.
            self._guards.fillers = Fillers()
            checker.call(f"{_DRAW}/before", check=False)
            fillers = Fillers(
                filler if self._fills_destinations else 0, filler if fills_scratch else 0
            )
            inputs, actual = self._answer(fillers)
            if filler == _HUGE:
                places = [_find(output, filler) for output in actual]
            else:
                places = [_among(at, it, filler) for at, it in zip(places, actual, strict=True)]
            peaks.append([largest_magnitude(output) for output in actual])
            try:
                checker.check(inputs, actual, is_new_draw=False)
            except WrongCall as wrong:
                # Without its tensors, for which a large workload's next call has no room.
                failure, wrong.call = Failure(wrong.cause, str(wrong), wrong.errors), None
            del inputs, actual
        # A problem's own check may leave elements open, and other inputs can match by chance.
        if not checker.dry_run.draws_repeat or self._oracle.has_own_check:
            return _Fault(failure, places) if failure else None
        # A maximum drops NaN but keeps the huge filler, perhaps in only a few elements.
        for name, huge, usual in zip(self._oracle.output_names, *peaks, strict=True):
            if huge > _MAX_PEAK_RATIO * usual > 0:
                words = f"Output {name} reaches {huge:.3g}, and otherwise {usual:.3g}."
                failure = failure or Failure(Cause.WRONG_VALUES, words)
        return _Fault(failure, places) if failure or _any(places) else None

    def _refuse_breach(self) -> None:
        if self._guards.breach:
            raise Failure(Cause.WRITE_OUTSIDE, self._guards.breach)

    def _refuse(self, fault: _Fault) -> None:
        """A call with zeros tells an element that is left alone from one that is added to."""
        inputs, actual = self._answer(Fillers(0, 0))
        places = [_among(at, it, 0) for at, it in zip(fault.kept_filler, actual, strict=True)]
        self._refuse_unwritten(places, inputs, actual)
        self._checker.check(inputs, actual, is_new_draw=False)
        if fault.failure:
            # One that only works now and then may have had luck, or kept the last answer.
            for draw in range(_CONFIRMING_DRAWS):
                self._checker.check(*self._answer(Fillers(0, 0), f"{_DRAW}/zeros/{draw}"))
            given = "its destinations, or " if self._fills_destinations else ""
            words = (
                f"It is right only if {given}what it allocates, as with torch.empty, should "
                "happen to hold zeros. Initialise all that it reads or adds to. With other "
                f"contents: {fault.failure}"
            )
            raise Failure(Cause.NEEDS_ZEROS, words, fault.failure.errors or Errors())

    def _refuse_unwritten(
        self, places: _Places, inputs: list[Any], actual: list[torch.Tensor]
    ) -> None:
        for name, at, output in zip(self._oracle.output_names, places, actual, strict=True):
            if not len(at):
                continue
            shape = _bits(output).shape
            first, last = (
                [int(it) for it in torch.unravel_index(end, shape)] for end in at[[0, -1]]
            )
            count = f"at least {len(at):,}" if len(at) >= _CHUNK_ELEMENTS else f"{len(at):,}"
            words = (
                f"Output {name}: {count} of its {shape.numel():,} elements are never written, "
                f"from {first} to {last}."
            )
            kept, expected = self._oracle.kept_for_check(inputs), self._oracle.expected(inputs)
            if self._oracle.would_pass(kept, actual, expected):
                words += " With zeros there, the source's own rule would have passed it."
            errors = Errors(matched_ratio=1 - len(at) / shape.numel())
            failure = Failure(Cause.UNWRITTEN_OUTPUT, words, errors)
            raise self._checker.with_call(failure, inputs, actual, expected)

    def _refuse_wrong_zeros(self, places: _Places) -> None:
        case, report = self._oracle.case, self._checker.dry_run
        is_stored = any(plan.kind is InputKind.SAFETENSORS for plan in case.inputs)
        if is_stored or Flag.FIXED_INPUTS in report.flags or self._oracle.has_own_check:
            return
        for draw in range(1, _CONFIRMING_DRAWS + 1):
            if not _any(places):
                return
            occasion = f"{_DRAW}/{draw}"
            inputs, actual = self._answer(Fillers(), occasion)
            expected = self._oracle.expected(inputs)
            places = [self._wrong_zeros(*it) for it in zip(places, actual, expected, strict=True)]
            del inputs, expected
            if draw == _CONFIRMING_DRAWS:
                self._refuse_unwritten(places, self._checker.draw(occasion), actual)
            del actual

    def _wrong_zeros(
        self, places: torch.Tensor, actual: torch.Tensor, expected: torch.Tensor
    ) -> torch.Tensor:
        if not len(places := _among(places, actual, 0)) or actual.is_complex():
            return places[:0]
        ours, theirs = (
            as_numbers(_bits(it).flatten()[places].view(it.dtype)) for it in (actual, expected)
        )
        found = deviation(ours, theirs, self._oracle.case.tolerance)
        is_wrong = found.is_outside
        # The tolerance may be larger than the output. But one that is all zeros in theory holds
        # only the reference's rounding errors.
        if largest_magnitude(actual):
            typical = Scale(expected, as_numbers(expected)).overall
            is_wrong = is_wrong | (found.magnitude > _NEGLIGIBLE * typical)
        return places[is_wrong.view(len(places), -1).any(1)]

    def _reference_needs_zeros(self) -> bool:
        """Then the fault is the problem's."""
        checker, answers = self._checker, []
        if checker.is_large:
            checker.exchange.process.ask(asked.ReleaseMemory())
        # Only a cache that holds a call's blocks can be filled, and `checker.draw` may empty it.
        self._oracle.expected(checker.draw(_DRAW))
        # Zeros come last, since the cache keeps them for the reference's later calls.
        for filler in (_NAN, 0):
            kept = self._oracle.kept_for_check(inputs := self._oracle.inputs(checker.last_occasion))
            with self._device.filled_scratch(filler):
                answers.append(self._oracle.expected(inputs))
            del inputs
        is_the_same = self._oracle.would_pass(kept, *answers)
        return checker.dry_run.draws_repeat and not is_the_same


def _bits(output: torch.Tensor) -> torch.Tensor:
    real = torch.view_as_real(output) if output.is_complex() else output
    return real.view(_INTEGERS[real.element_size()])


def _word(bits: torch.Tensor, filler: int) -> int:
    return int.from_bytes(bytes([filler]) * bits.element_size(), signed=bits.dtype.is_signed)


def _find(output: torch.Tensor, filler: int) -> torch.Tensor:
    """The first few million of its elements that hold the filler."""
    bits = _bits(output).flatten()
    found = torch.empty(0, dtype=torch.int64, device=bits.device)
    for start in range(0, len(bits), _CHUNK_ELEMENTS):
        if len(found) < _CHUNK_ELEMENTS:
            holds = bits[start : start + _CHUNK_ELEMENTS] == _word(bits, filler)
            found = torch.cat([found, holds.nonzero().flatten() + start])
    return found


def _among(
    places: torch.Tensor, output: torch.Tensor, filler: int, *, holds: bool = True
) -> torch.Tensor:
    bits = _bits(output).flatten()
    places = places[places < len(bits)]
    return places[(bits[places] == _word(bits, filler)) == holds]


def _any(places: _Places) -> bool:
    return any(map(len, places))
