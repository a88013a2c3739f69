"""Reasons to read a passing workload's latency with care, as far as they follow from its evidence.

`run` sets these flags, and `verify` derives them again. The judge reports the others.
"""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import median

from solbench_repro.choices import Time
from solbench_repro.problem import Definition, Solution
from solbench_repro.record.evidence import WorkloadEvidence, WorkloadLog
from solbench_repro.record.rules import Thresholds
from solbench_repro.record.setup import Setup
from solbench_repro.record.statistics import Estimate
from solbench_repro.record.trials import TrialSamples
from solbench_repro.record.wording import ceiling_words
from solbench_repro.record.work import floor_ns
from solbench_repro.record.yardsticks import Yardsticks
from solbench_repro.sandbox.wire.verdicts import Flag

Kernels = tuple[Sequence[str], Sequence[str]]
"""The solution's and the reference's."""
Decided = dict[Flag, str]
"""Each flag that the data decide: its words if it applies, else empty."""


@dataclass(frozen=True)
class FlagRules:
    """For the workloads of one run. What is withheld is None."""

    setup: Setup
    yardsticks: Yardsticks
    definition: Definition | None
    solution: Solution | None

    def decide(
        self,
        index: int,
        evidence: WorkloadEvidence,
        kernels: Kernels | None,
        output_bytes: int | None = None,
    ) -> Decided:
        """No bundle holds `output_bytes`, so a reader decides fewer flags than `run` does."""
        if not evidence.latency:
            return {}
        limits = self.setup.thresholds
        seen = _Passed(self, limits, index, evidence, evidence.latency, kernels, output_bytes)
        rules = _RULES | _JUDGED_RULES if evidence.accuracy else _RULES
        return {flag: words for flag, rule in rules.items() if (words := rule(seen)) is not None}

    def as_read(self, index: int, evidence: WorkloadEvidence, log: WorkloadLog | None) -> Decided:
        """What a bundle's reader decides. `log` is None where it is withheld."""
        lists = (log.kernels, log.reference_kernels) if log else None
        is_cut = any(re.fullmatch(r"\[\d+ more\]", names[-1]) for names in lists or () if names)
        return self.decide(index, evidence, None if is_cut else lists)


def is_within(latency: Estimate, half_width_ns: float) -> bool:
    bounds = latency.interval or (0, math.inf)
    return all(abs(bound - latency.ns) <= half_width_ns for bound in bounds)


def floor_words(floor: float) -> str:
    return f"This hardware needs {floor / 1e3:,.2f} µs for one call and the bytes that must move."


@dataclass(frozen=True)
class _Passed:
    run: FlagRules
    limits: Thresholds
    index: int
    evidence: WorkloadEvidence
    latency: Estimate
    kernels: Kernels | None
    output_bytes: int | None

    @property
    def device_times(self) -> list[Estimate]:
        """Its device time, if it has one that rests on trials of its own."""
        device = self.evidence.device
        return [device] if device and self.limits.replays_each_trial else []


def _disturbed(it: _Passed) -> str:
    counted = it.evidence.counted_trials
    reasons = ", ".join(sorted({reason for trial in counted for reason in trial.disturbances}))
    return f"Reruns did not help: {reasons.replace('_', ' ')}." if reasons else ""


def _drift(it: _Passed) -> str:
    drifts = [_direction(trial, it.limits) for trial in it.evidence.trials]
    if 2 * max(drifts.count(1), drifts.count(-1)) <= len(drifts):
        return ""
    method, got_faster = it.run.setup.method, drifts.count(-1) > drifts.count(1)
    if not got_faster:
        advice = "Look for work that piles up from call to call, or let the machine cool."
    elif method.is_self_checked:
        advice = "Have the program warm up for longer."
    else:
        warmups = method.warmups + 2 * method.iterations
        advice = f"Warm up for longer, with `run --warmups {warmups}`."
    change = f"over {it.limits.drift:.0%} {'faster' if got_faster else 'slower'}"
    return f"Its calls got {change} within a trial. {advice}"


def _direction(trial: TrialSamples, limits: Thresholds) -> int:
    """1 if the last third is slower than the first, -1 if faster, else 0."""
    samples = trial.samples_ns
    if len(samples) < limits.drift_samples:
        return 0
    third = len(samples) // 3
    change = median(samples[-third:]) - median(samples[:third])
    if abs(change) <= max(limits.drift * median(samples), limits.drift_ns):
        return 0
    return 1 if change > 0 else -1


def _card_drift(it: _Passed) -> str:
    calibration = it.run.yardsticks.calibration
    if not (calibration and calibration.after and calibration.drifts(it.limits)):
        return ""
    before, after = ceiling_words(calibration.before), ceiling_words(calibration.after)
    return f"The card gave {before} before the run, and {after} after it."


def _imprecise(it: _Passed) -> str:
    if not (precision := (method := it.run.setup.method).precision):
        return ""
    times = [it.latency, *it.device_times]
    wide = [time for time in times if not is_within(time, time.ns * precision.percent / 100)]
    if not wide:
        return ""
    if all(is_within(time, it.evidence.tick_ns / 2) for time in wide):
        return f"The timer counts in steps of {it.evidence.tick_ns} ns."
    return f"{method.trials} trials did not give that precision. Raise `run --max-trials`."


def _unchecked(it: _Passed) -> str:
    return "Only its exit code says that it passed." if it.evidence.is_unchecked else ""


def _paused_calls(it: _Passed) -> str:
    loop_ns = it.evidence.back_to_back_ns
    if not loop_ns or abs(it.latency.ns / loop_ns - 1) <= it.limits.pause_effect:
        return ""
    return (
        f"With the judge's turn before each call, it reads {it.latency.ns / loop_ns:.2f} times "
        f"the {loop_ns / 1e3:,.1f} µs that it reports back to back, as SOL-ExecBench times."
    )


def _host_bound(it: _Passed) -> str | None:
    if it.limits.host_bound is None or it.limits.host_bound_ns is None:
        return None
    call, device = it.latency.ns, (it.evidence.device or it.latency).ns
    if call <= max(it.limits.host_bound * device, device + it.limits.host_bound_ns):
        return ""
    return (
        f"Its call takes {call / 1e3:,.1f} µs, {call / device:,.1f} times its device work. "
        "The GPU waits for the host."
    )


def _few_checks(it: _Passed) -> str:
    replays = it.evidence.trials_of(Time.DEVICE) if it.device_times else []
    for trial in (*it.evidence.trials, *replays):
        wanted = min(it.limits.checked_calls, it.run.setup.method.iterations)
        if not trial.is_back_to_back and len(trial.checked) < wanted:
            return (
                f"The reference is slow, so {len(trial.checked)} calls of each trial were checked. "
                "A larger --reference-budget allows more."
            )
    return ""


def _below_hardware_floor(it: _Passed) -> str | None:
    if not (traffic := it.evidence.traffic):
        return None
    floor = floor_ns(traffic, it.run.setup.gpu, it.limits)
    return (
        floor_words(floor)
        if any(time.ns < floor for time in (it.latency, *it.device_times))
        else ""
    )


def _below_speed_of_light(it: _Passed) -> str | None:
    # Format 1, which has no traffic, did not derive this.
    if not it.evidence.traffic:
        return None
    baselines = it.run.yardsticks.baselines
    light_ms = baselines.workloads[it.index].sol_ms if baselines else 0
    is_below = it.latency.ns < 1e6 * light_ms
    return f"The baselines' speed of light is {light_ms:.4g} ms." if is_below else ""


def _reference_kernels(it: _Passed) -> str | None:
    if not (it.kernels and it.run.solution):
        return None
    ours, theirs = map(set, it.kernels)
    is_copy = ours and ours <= theirs and "pytorch" not in it.run.solution.spec.languages
    return "It launches only kernels that the reference launches." if is_copy else ""


def _outliers(it: _Passed) -> str | None:
    words = "Some elements are far off, though few enough for the tolerance."
    return _of_large_output(it, words) if _has_outliers(it) else ""


def _large_error(it: _Passed) -> str | None:
    words = f"It passes, yet its error is over {it.limits.large_error:.0%} of the output's size."
    return _of_large_output(it, words) if _error(it) > it.limits.large_error else ""


def _low_precision(it: _Passed) -> str | None:
    if not (definition := it.run.definition):
        return None
    specs = (*definition.inputs.values(), *definition.outputs.values())
    floats = {spec.dtype for spec in specs if "float" in spec.dtype and spec.shape is not None}
    bounds = {"float32": it.limits.float32_error, "float64": it.limits.float64_error}
    bound = max((bounds.get(dtype, math.inf) for dtype in floats), default=math.inf)
    if _has_outliers(it) or not bound < _error(it) <= it.limits.large_error:
        return ""
    return _of_large_output(it, "Its error is that of a narrower type than the problem's.")


def _error(it: _Passed) -> float:
    return it.evidence.accuracy.relative_rms_error if it.evidence.accuracy else 0


def _has_outliers(it: _Passed) -> bool:
    return bool(it.evidence.accuracy and it.evidence.accuracy.has_outliers)


def _of_large_output(it: _Passed, words: str) -> str | None:
    """The errors of a tiny output say nothing. A reader knows only a lower bound of its size."""
    accuracy, traffic = it.evidence.accuracy, it.evidence.traffic
    # If one element in n missed, there are n at least, of half a byte or more.
    missed = 1 - accuracy.matched_ratio if accuracy else 0
    least_bytes = max(traffic.written_bytes if traffic else 0, 0.5 / missed if missed else 0)
    if (it.output_bytes or least_bytes) >= it.limits.error_output_bytes:
        return words
    return None if it.output_bytes is None else ""


_Rules = dict[Flag, Callable[[_Passed], str | None]]
"""A rule gives the flag's words, "" if it does not apply, or None if the data cannot tell."""
_RULES: _Rules = {
    Flag.DISTURBED: _disturbed,
    Flag.DRIFT: _drift,
    Flag.CARD_DRIFT: _card_drift,
    Flag.IMPRECISE: _imprecise,
    Flag.UNCHECKED: _unchecked,
}
# For results that a judge checked, which a standalone program's are not.
_JUDGED_RULES: _Rules = {
    Flag.PAUSED_CALLS: _paused_calls,
    Flag.HOST_BOUND: _host_bound,
    Flag.FEW_CHECKS: _few_checks,
    Flag.BELOW_HARDWARE_FLOOR: _below_hardware_floor,
    Flag.BELOW_SPEED_OF_LIGHT: _below_speed_of_light,
    Flag.REFERENCE_KERNELS: _reference_kernels,
    Flag.OUTLIERS: _outliers,
    Flag.LARGE_ERROR: _large_error,
    Flag.LOW_PRECISION: _low_precision,
}
