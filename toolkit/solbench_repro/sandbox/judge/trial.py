"""One trial of one workload: which calls are made, which are checked, and what they took."""

import random
from collections.abc import Callable
from time import perf_counter_ns

import torch

from ..wire import to_candidate as asked
from ..wire.to_judge import CheckReport, RunTrial, TimedCalls, TrialReport
from ..wire.verdicts import Cause, Failure, Flag
from .checking import Examination
from .cross_check import check_loop, check_second_clock, cross_check
from .exchange import Reply
from .supervision import forged_message

_MIN_LEAKED_THREADS = 8
_MAX_KERNELS = 1000
_UNTIMED_CHECKS = 3


class Trial:
    def __init__(
        self,
        request: RunTrial,
        examination: Examination,
        device_kind: str,
        read_sensors: Callable[[], None],
    ):
        """The host reads the GPU's sensors around the timed calls, and amid those that pause."""
        self._request = request
        self._examination = examination
        self._process = examination.exchange.process
        self._device_kind = device_kind
        self._read_sensors = read_sensors
        self._lead_in = max(request.warmups, request.checks - request.iterations)
        self._count = self._lead_in + request.iterations
        self._flags: dict[Flag, str] = {}

    def run(self, *, strict: bool) -> TrialReport:
        request, examination = self._request, self._examination
        are_modified = examination.open(self._count + request.checks, checks=request.checks)
        if strict and request.checks:
            examination.check_variations()
        # A large workload keeps no second copy to restore its inputs from.
        is_back_to_back = request.back_to_back and not (are_modified and examination.is_large)
        calls, report = self._back_to_back() if is_back_to_back else self._one_by_one()
        if are_modified:
            self._flags[Flag.INPUTS_MODIFIED] = "It writes to its inputs."
        names = (ascii(name)[1:-1] for name in report.kernels[:_MAX_KERNELS])
        return TrialReport(
            calls=calls,
            errors=examination.errors,
            kernels=[torch._C._demangle(name)[:1000] for name in names],
            flags=self._flags | declared_flags(report),
            reference_calls=examination.oracle.calls,
            program_calls=report.calls_made,
            queued_ahead=report.queued_ahead,
        )

    def _one_by_one(self) -> tuple[TimedCalls, asked.Timings]:
        """Each call gets new values, and any of them may be checked."""
        examination, lead_in, count = self._examination, self._lead_in, self._count
        checks = self._request.checks
        # Learning that earlier calls were checked says nothing of use about the next.
        checked = random.SystemRandom().sample(range(min(lead_in, count - checks), count), checks)
        self._process.ask(asked.StartTiming())
        replies: list[Reply] = []
        kept = []
        for index in range(count):
            if index in (lead_in, (lead_in + count) // 2):
                self._read_sensors()
            kept += [len(replies)] * (index >= lead_in)
            replies.append(examination.call(f"call/{index}", check=index in checked))
            if examination.is_large and index in checked and not examination.is_replay:
                # It gave up its memory for the check, and takes it back in this call.
                replies.append(examination.call(f"call/{index}/again", check=False))
        self._read_sensors()
        report = self._close(len(replies), kept)
        replies = [replies[index] for index in kept]
        calls = _timed_calls(
            report,
            kept,
            judge_wall_ns=[reply.wall_ns for reply in replies],
            checked=sorted(index - lead_in for index in checked if index >= lead_in),
        )
        if doubt := cross_check(calls.samples_ns, replies, self._device_kind):
            self._flags[Flag.TIME_OUTSIDE_SPAN] = doubt
        check_second_clock(calls)
        return calls, report

    def _back_to_back(self) -> tuple[TimedCalls, asked.Timings]:
        """As SOL-ExecBench times. Something else must guard these: a replay, or trust."""
        examination, iterations = self._examination, self._request.iterations
        inputs = examination.draw("loop")
        reply = examination.exchange.call(inputs)
        self._process.ask(asked.StartTiming())
        # Gaps stay wider for a dozen calls after any pause, so the later warm-ups join the timed
        # calls. The earlier ones may still compile, which the judge's clock must not count.
        early = self._lead_in - self._lead_in // 2
        self._process.ask(asked.CallBackToBack(early), is_long=True)
        self._read_sensors()
        started = perf_counter_ns()
        gate_ns = self._process.ask(asked.CallBackToBack(self._count - early), is_long=True).gate_ns
        loop_ns = perf_counter_ns() - started
        self._read_sensors()
        report = self._stop_timing(self._count)
        if self._request.checks:
            examination.check(inputs, examination.outputs(examination.exchange.last_outputs()))
            del inputs
            examination.call("closing", check=True)
        self._process.ask(asked.CloseWorkload())
        kept = list(range(self._lead_in, self._count))
        self._refuse_idle_or_stray(report, kept)
        checked = [iterations - 1] * bool(self._request.checks)
        calls = _timed_calls(report, kept, judge_wall_ns=[], checked=checked, loop_ns=loop_ns)
        typical = reply._replace(gate_ns=gate_ns)
        if doubt := check_loop(report.spans_ns[early:], loop_ns, typical, self._device_kind):
            self._flags[Flag.TIME_OUTSIDE_SPAN] = doubt
        return calls, report

    def _close(self, count: int, kept: list[int]) -> asked.Timings:
        report = self._stop_timing(count)
        self._process.ask(asked.CloseWorkload())
        self._refuse_idle_or_stray(report, kept)
        return report

    def _stop_timing(self, count: int) -> asked.Timings:
        report = self._process.ask(asked.StopTiming())
        lists = report.spans_ns, report.busy_ns, report.wall_ns, report.event_ns or report.wall_ns
        if {len(times) for times in lists} != {count}:
            raise forged_message(ValueError("the times do not fit the calls"))
        return report

    def _refuse_idle_or_stray(self, report: asked.Timings, kept: list[int]) -> None:
        if not all(report.spans_ns[index] for index in kept):
            raise Failure(Cause.NO_DEVICE_WORK, "A timed call launched nothing on the device.")
        if report.new_threads >= max(_MIN_LEAKED_THREADS, self._count // 2):
            raise Failure(Cause.WORK_OUTSIDE_CALL, "Its calls leave threads running behind them.")


def check_untimed(examination: Examination, *, strict: bool) -> CheckReport:
    """A trial's opening, and a few calls more for what goes wrong only when it is called again."""
    are_modified = examination.open(_UNTIMED_CHECKS, checks=_UNTIMED_CHECKS)
    if strict:
        examination.check_variations()
    for index in range(_UNTIMED_CHECKS):
        examination.call(f"call/{index}", check=True)
    examination.exchange.process.ask(asked.CloseWorkload())
    flags = {Flag.INPUTS_MODIFIED: "It writes to its inputs."} if are_modified else {}
    return CheckReport(examination.errors, flags)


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
    return flags | habit_flags(report.habits)


def habit_flags(habits: asked.Habits) -> dict[Flag, str]:
    flags = {}
    if name := habits.patched_library:
        flags[Flag.LIBRARY_PATCHED] = f"It replaced {name:.80}, which moves no reported time."
    if switches := ", ".join(habits.changed_precision):
        flags[Flag.PRECISION_SWITCHED] = f"It sets torch's {switches:.500}."
    if habits.compile_gave_up:
        flags[Flag.RAN_EAGERLY] = (
            "torch.compile had given up on a function by now, as it does at its recompile limit, "
            "and runs it eagerly."
        )
    return flags
