"""One trial of one workload: which calls are made, which are checked, and what they took."""

import operator
import random
from collections.abc import Callable
from itertools import pairwise
from time import perf_counter_ns
from typing import NamedTuple

import torch

from ..wire import to_candidate as asked
from ..wire.plans import Loop
from ..wire.to_judge import CheckReport, RunTrial, TimedCalls, TrialReport
from ..wire.to_replayer import RepeatCall
from ..wire.verdicts import Cause, Failure, Flag
from .checking import CallChecker, ReplayChecker
from .cross_check import check_loop, cross_check
from .dumps import WrongCall
from .exchange import Reply
from .supervision import forged_message

_MIN_LEAKED_THREADS = 8
_MAX_KERNELS = 1000
_UNTIMED_CHECKS = 3


class _Timed(NamedTuple):
    calls: TimedCalls
    report: asked.Timings
    doubt: str | None
    """That the judge's clock casts on the samples."""


def run_trial(
    request: RunTrial, checker: CallChecker, read_sensors: Callable[[], None], *, strict: bool
) -> TrialReport:
    """The host reads the GPU's sensors around the timed calls, and amid those that pause."""
    are_modified = _open(request, checker)
    if strict and request.checks:
        checker.check_variations()
    # A large workload keeps no second copy to restore its inputs from.
    needs_restoring = are_modified or checker.writes_buffers or checker.oracle.written_inputs
    loop = Loop.GUARDED if needs_restoring and checker.is_large else request.loop
    loops = _REPLAY_LOOPS if isinstance(checker, ReplayChecker) else _LOOPS
    calls, report, doubt = loops[loop](request, checker, read_sensors)
    flags = {Flag.TIME_OUTSIDE_SPAN: doubt} if doubt else {}
    if are_modified:
        flags[Flag.INPUTS_MODIFIED] = "It writes to its inputs."
    names = (ascii(name)[1:-1] for name in report.kernels[:_MAX_KERNELS])
    return TrialReport(
        calls=calls,
        errors=checker.errors,
        kernels=[torch._C._demangle(name)[:1000] for name in names],
        flags=flags | declared_flags(report),
        reference_calls=checker.oracle.calls,
        program_calls=report.calls_made,
        queued_ahead=report.queued_ahead,
    )


def _open(request: RunTrial, checker: CallChecker) -> bool:
    """Returns whether the program writes to its inputs."""

    def open_(*, watches_memory: bool) -> bool:
        splits_passes = checker.oracle.case.splits_passes
        checker.exchange.process.ask(asked.PrepareTrial(splits_passes, watches_memory))
        return checker.open(request.calls + request.checks, checks=request.checks)

    try:
        return open_(watches_memory=True)
    except WrongCall:
        if not isinstance(checker, ReplayChecker):
            raise
    # A replayer watches by filling memory. Whether work may rely on zeros is not decided here.
    return open_(watches_memory=False)


def _guarded(request: RunTrial, checker: CallChecker, read_sensors: Callable[[], None]) -> _Timed:
    process, checks = checker.exchange.process, request.checks
    lead_in, count = request.lead_in, request.calls
    # Learning that earlier calls were checked says nothing of use about the next.
    checked = random.SystemRandom().sample(range(min(lead_in, count - checks), count), checks)
    process.ask(asked.StartTiming())
    replies: list[Reply] = []
    kept = []
    for index in range(count):
        if index in (lead_in, (lead_in + count) // 2):
            read_sensors()
        if index >= lead_in:
            kept.append(len(replies))
        replies.append(checker.call(f"call/{index}", check=index in checked))
        if checker.needs_call_after_check and index in checked:
            replies.append(checker.call(f"call/{index}/again", check=False))
    read_sensors()
    report = _stop_timing(checker, len(replies))
    process.ask(asked.CloseWorkload())
    _refuse_idle_or_stray(report, kept, count)
    replies = [replies[index] for index in kept]
    calls = _timed_calls(
        report,
        kept,
        judge_wall_ns=[reply.wall_ns for reply in replies],
        checked=sorted(index - lead_in for index in checked if index >= lead_in),
    )
    whole_ns = _whole_calls(report)
    doubt = cross_check([whole_ns[at] for at in kept], replies, checker.exchange.device_kind)
    return _Timed(calls, report, doubt)


def _back_to_back(
    request: RunTrial, checker: CallChecker, read_sensors: Callable[[], None]
) -> _Timed:
    exchange, process = checker.exchange, checker.exchange.process
    lead_in, count = request.lead_in, request.calls
    inputs = checker.draw("loop")
    reply = exchange.call(inputs)
    process.ask(asked.StartTiming())
    # Gaps stay wider for a dozen calls after any pause, so the later warm-ups join the timed
    # calls. The earlier ones may still compile, which the judge's clock must not count.
    early = lead_in - lead_in // 2
    process.ask(asked.CallBackToBack(early), is_long=True)
    read_sensors()
    started = perf_counter_ns()
    gate_ns = process.ask(asked.CallBackToBack(count - early), is_long=True).gate_ns
    loop_ns = perf_counter_ns() - started
    read_sensors()
    report = _stop_timing(checker, count)
    if request.checks:
        checker.check(inputs, checker.outputs(exchange.last_outputs()))
        del inputs
        checker.call("closing", check=True)
    process.ask(asked.CloseWorkload())
    kept = list(range(lead_in, count))
    _refuse_idle_or_stray(report, kept, count)
    checked = [request.iterations - 1] if request.checks else []
    calls = _timed_calls(report, kept, judge_wall_ns=[], checked=checked, loop_ns=loop_ns)
    typical = reply._replace(gate_ns=gate_ns)
    doubt = check_loop(_whole_calls(report)[early:], loop_ns, typical, exchange.device_kind)
    return _Timed(calls, report, doubt)


def _repeated(request: RunTrial, checker: CallChecker, read_sensors: Callable[[], None]) -> _Timed:
    """For the reference's replays, whose inputs never change. Only checked calls need the judge."""
    process, calls, checks = checker.exchange.process, request.iterations, request.checks
    # A large workload's inputs are unsealed where they lie, and so serve only once.
    if checker.is_large or not 0 < checks < calls:
        return _guarded(request, checker, read_sensors)
    checked = [calls * (part + 1) // checks - 1 for part in range(checks)]
    process.ask(asked.StartTiming())
    process.ask(RepeatCall(request.lead_in))
    read_sensors()
    started = perf_counter_ns()
    for last, index in pairwise([-1, *checked]):
        process.ask(RepeatCall(index - last - 1), is_long=True)
        checker.call(f"call/{index}", check=True)
    loop_ns = perf_counter_ns() - started
    read_sensors()
    report, kept = _stop_timing(checker, request.calls), [*range(request.lead_in, request.calls)]
    process.ask(asked.CloseWorkload())
    _refuse_idle_or_stray(report, kept, request.calls)
    timed = _timed_calls(report, kept, judge_wall_ns=[], checked=checked, loop_ns=loop_ns)
    return _Timed(timed, report, None)


_LOOPS = {Loop.GUARDED: _guarded, Loop.BACK_TO_BACK: _back_to_back}
_REPLAY_LOOPS = {Loop.GUARDED: _guarded, Loop.BACK_TO_BACK: _repeated}


def _stop_timing(checker: CallChecker, count: int) -> asked.Timings:
    report = checker.exchange.process.ask(asked.StopTiming())
    lists = report.spans_ns, report.busy_ns, report.wall_ns, report.event_ns or report.wall_ns
    forward_passes = count if checker.oracle.case.splits_passes else 0
    if {len(times) for times in lists} != {count} or len(report.forward_ns) != forward_passes:
        raise forged_message(ValueError("the times do not fit the calls"))
    return report


def _whole_calls(report: asked.Timings) -> list[int]:
    """The judge's clock sees both passes."""
    return [*map(operator.add, report.spans_ns, report.forward_ns)] or report.spans_ns


def _refuse_idle_or_stray(report: asked.Timings, kept: list[int], count: int) -> None:
    if not all(report.spans_ns[index] for index in kept):
        raise Failure(Cause.NO_DEVICE_WORK, "A timed call launched nothing on the device.")
    if report.new_threads >= max(_MIN_LEAKED_THREADS, count // 2):
        raise Failure(Cause.WORK_OUTSIDE_CALL, "Its calls leave threads running behind them.")


def check_untimed(checker: CallChecker, *, strict: bool) -> CheckReport:
    """A trial's opening, and a few calls more for what goes wrong only when it is called again."""
    are_modified = checker.open(_UNTIMED_CHECKS, checks=_UNTIMED_CHECKS)
    if strict:
        checker.check_variations()
    for index in range(_UNTIMED_CHECKS):
        checker.call(f"call/{index}", check=True)
    checker.exchange.process.ask(asked.CloseWorkload())
    flags = {Flag.INPUTS_MODIFIED: "It writes to its inputs."} if are_modified else {}
    return CheckReport(checker.errors, flags, checker.oracle.calls)


def _timed_calls(
    report: asked.Timings,
    kept: list[int],
    *,
    judge_wall_ns: list[int],
    checked: list[int],
    loop_ns: int | None = None,
) -> TimedCalls:
    return TimedCalls(
        samples_ns=[report.spans_ns[index] for index in kept],
        busy_ns=[min(report.busy_ns[index], report.spans_ns[index]) for index in kept],
        call_wall_ns=[report.wall_ns[index] for index in kept],
        event_ns=[report.event_ns[index] for index in kept if report.event_ns],
        judge_wall_ns=judge_wall_ns,
        loop_wall_ns=loop_ns,
        checked=checked,
        forward_ns=[report.forward_ns[index] for index in kept if report.forward_ns],
        peak_bytes=report.peak_bytes,
    )


def declared_flags(report: asked.Timings) -> dict[Flag, str]:
    flags = {}
    if report.kernels_vary:
        flags[Flag.KERNELS_VARY] = "Its calls launch different kernels."
    if report.unjoined:
        flags[Flag.UNJOINED] = (
            "It returns with work running on another stream. That work is in its time."
        )
    if report.pins_cache:
        flags[Flag.PINS_CACHE] = (
            "It asks for persisting L2 lines. They are released before each call."
        )
    return flags | side_effect_flags(report.side_effects)


def side_effect_flags(side_effects: asked.SideEffects) -> dict[Flag, str]:
    flags = {}
    if name := side_effects.patched_library:
        flags[Flag.LIBRARY_PATCHED] = f"It replaced {name:.80}, which moves no reported time."
    if switches := ", ".join(side_effects.changed_precision):
        flags[Flag.PRECISION_SWITCHED] = f"It sets torch's {switches:.500}."
    if side_effects.compile_gave_up:
        flags[Flag.RAN_EAGERLY] = (
            "torch.compile had given up on a function by now, as it does at its recompile limit, "
            "and runs it eagerly."
        )
    return flags
