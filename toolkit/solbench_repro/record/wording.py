"""Figures, set-ups and verdicts in words, the same in the terminal, in tables and in reports."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import zip_longest
from statistics import geometric_mean

from solbench_repro.choices import RuntimeName, Time
from solbench_repro.kernelindex.naming import short_digest
from solbench_repro.record.equivalence import has_two_times, leading_time_of, other_time
from solbench_repro.record.evidence import Accuracy, WorkloadEvidence
from solbench_repro.record.replication import (
    Observed,
    Replication,
    RerunFinding,
    obstacles,
    pause_biases,
    ran_other_code,
)
from solbench_repro.record.results import suite_estimates
from solbench_repro.record.setup import Setup
from solbench_repro.record.statistics import Estimate
from solbench_repro.record.timing import PAUSE_WORDS, SELF_CHECKED
from solbench_repro.record.yardsticks import (
    Ceilings,
    Rates,
    Yardsticks,
    baseline_speedups,
    score_of,
)

# Below it, two decimals of a microsecond would hide differences of over 2%.
_FEWEST_NS_IN_US = 500
_REASONS = {
    "slower": "slower",
    "faster": "faster",
    "correctness": "another status",
    "foreign_process": "slower, but another process was on the GPU",
    "slower_card": "slower, as this card is",
    "faster_card": "faster, as this card is",
    "paused_original": "faster, but the original's calls were paused",
    "paused_rerun": "slower, but the rerun's calls were paused",
    "slower_host": "slower, as this host is",
    "faster_host": "faster, as this host is",
    "lost_witness": "the rerun is self-timed",
}


def conditions(setup: Setup) -> str:
    return _conditions(setup, setup.method.first_trials, setup.method.trials)


def joint_conditions(setups: Iterable[Setup], *, in_prose: bool = False) -> list[str]:
    """One phrase for those that differ only in their number of trials, as under --precision."""
    words = _prose if in_prose else _conditions
    alike: dict[str, dict[int, Setup]] = defaultdict(dict)
    for setup in setups:
        for trials in setup.method.first_trials, setup.method.trials:
            alike[_conditions(setup, 0, 0)][trials] = setup
    return [words(found[min(found)], min(found), max(found)) for found in alike.values()]


def _prose(setup: Setup, fewest_trials: int, most_trials: int) -> str:
    """To follow "measured on"."""
    method, runtime, clocks = setup.method, setup.runtime, setup.clocks
    trials = count(most_trials, "run" if method.is_self_checked else "trial")
    trials = f"{fewest_trials} to {trials}" if fewest_trials < most_trials else trials
    calls = "" if method.is_self_checked else f" of {count(method.iterations, 'call')}"
    strict = " with strict checks" if method.strict else ""
    place = "natively" if runtime.name == RuntimeName.NATIVE else f"in {runtime.name.title()}"
    parts = [
        f"{setup.hardware}{' (remote)' if setup.remote else ''} in {trials}{calls} "
        f"(protocol {method.protocol}{strict})",
        f"{place} with {'pinned' if runtime.pinned else 'unpinned'} software"
        + ("" if runtime.isolated else " and no isolation"),
    ]
    if clocks and clocks.sm_mhz is None:
        parts.append("without fixed clocks")
    elif clocks:
        held = "held" if clocks.held else "NOT seen to hold"
        parts.append(f"with clocks {held} at {clocks.sm_mhz} MHz")
    if method.baseline:
        parts.append(f"with the reference timed {method.baseline.words}")
    return ", ".join(parts)


def _conditions(setup: Setup, fewest_trials: int, most_trials: int) -> str:
    method, runtime = setup.method, setup.runtime
    trials = (
        count(most_trials, "run")
        if method.is_self_checked
        else f"{most_trials} × {method.iterations} calls"
    )
    protocol = f"{method.protocol} (strict)" if method.strict else method.protocol
    parts = [
        setup.hardware,
        f"{protocol} ({SELF_CHECKED})" if method.is_self_checked else protocol,
        f"{fewest_trials} to {trials}" if fewest_trials < most_trials else trials,
        f"{runtime.name} ({'pinned' if runtime.pinned else 'unpinned'}, "
        f"{'isolated' if runtime.isolated else 'not isolated'})",
    ]
    if clocks := setup.clocks:
        if clocks.sm_mhz is None:
            parts.append("not at fixed clocks")
        else:
            verdict = "held" if clocks.held else "NOT seen to hold"
            parts.append(f"clocks {verdict} at {clocks.sm_mhz} MHz")
    if method.baseline:
        parts.append(f"reference timed {method.baseline.words}")
    if setup.remote:
        parts.append("measured remotely")
    return ", ".join(parts)


def figures(latency: Estimate | None, reference: Estimate | None = None) -> tuple[str, str, str]:
    """The latency, its interval in the same unit, and the speed-up."""
    if latency is None:
        return "", "", ""
    unit, scale = ("µs", 1e3) if latency.ns < 1e6 else ("ms", 1e6)
    digits = 2 if latency.ns < 100 * scale else 1
    if latency.ns < _FEWEST_NS_IN_US:
        unit, scale, digits = "ns", 1, 0
    interval = "–".join(f"{bound / scale:.{digits}f}" for bound in latency.interval or ())
    speedup = f"{reference.ns / latency.ns:.2f}×" if reference else ""
    return f"{latency.ns / scale:.{digits}f} {unit}", interval, speedup


def speedup_words(speedup: float, interval: tuple[float, float] | None) -> tuple[str, str]:
    """With two decimals, or two significant digits if that is more."""
    digits = max(2, 1 - math.floor(math.log10(speedup)))
    bounds = (f"{it:.{digits}f}" if it < 1e6 else f"{it:.0e}" for it in interval or ())
    return f"{speedup:.{digits}f}", "–".join(bounds)


def margin_figure(latency: Estimate | None) -> str:
    """How far its interval reaches, on the farther side."""
    if not (latency and latency.interval):
        return ""
    percent = 100 * max(abs(bound / latency.ns - 1) for bound in latency.interval)
    return f"±{max(percent, 0.1):.1f}%" if percent < 9.95 else f"±{percent:.0f}%"


def time_words(evidence: Sequence[WorkloadEvidence]) -> str:
    """Both times of a whole run. Empty unless it has both."""
    lead, parts = leading_time_of(evidence), []
    for time in (lead, other_time(lead)):
        centre, interval, _ = figures(suite_estimates(evidence, time)[0])
        if not (centre and has_two_times(evidence)):
            return ""
        parts.append(f"{time} time {centre}" + (f" ({interval})" if interval else ""))
    return ", ".join(parts) + (", as geometric means" if evidence[1:] else "")


def ratio_figures(ratio: float | None, interval: tuple[float, float] | None) -> tuple[str, str]:
    bounds = "–".join(
        f"{bound:.3f}" if bound < 1000 else f"{bound:.0e}" for bound in interval or ()
    )
    return "" if ratio is None else f"{ratio:.3f}", bounds


def finding_words(finding: RerunFinding) -> str:
    verdict = finding.verdict.replace("_", " ")
    if finding.reason == "noise":
        more = finding.more_trials
        why = count(more, "more trial") if more else "too noisy, or too near the margin"
        return f"{verdict} ({why})"
    return f"{verdict} ({_REASONS[finding.reason]})" if finding.reason else verdict


def margin_words(replication: Replication) -> str:
    verdict = replication.verdict.replace("_", " ")
    words = f"{verdict}, with a margin of {_margin(replication)}"
    if replication.record:
        return f"{words}, against an unsigned record (the source code is the reviewer's word)"
    return words


def _margin(replication: Replication) -> str:
    findings = [*replication.workloads, replication.suite if replication.record else None]
    timed = (it for it in findings if it and it.ratio and replication.time)
    times = sorted({Time.DEVICE if it.device_ratio else Time.CALL for it in timed}, reverse=True)
    return f"{100 * replication.margin:g}%" + (f" in {' or '.join(times)} time" if times else "")


def quotient(
    base_ns: float, other_ns: float, interval: tuple[float, float] | None
) -> tuple[float, tuple[float, float] | None]:
    """Of two latencies as they are shown, with the interval widened to hold it."""
    ratio = other_ns / base_ns
    return ratio, interval and (min(interval[0], ratio), max(interval[1], ratio))


def replication_words(replication: Replication, original: Observed, rerun: Observed) -> str:
    sides = {"original": (original, rerun), "rerun": (rerun, original)}
    findings = replication.workloads
    by_call = [bool(it.ratio and not it.device_ratio) for it in findings]
    remarks = [
        f"The {name} was timed with {PAUSE_WORDS}, and the other run without."
        for name, pair in sides.items()
        if any(
            is_by_call and bias > 1
            for is_by_call, bias in zip(by_call, pause_biases(*pair), strict=True)
        )
    ]
    if replication.time is None and has_two_times(rerun.evidence):
        remarks.append("The verdict is of call time.")
    if replication.time == Time.DEVICE and any(by_call):
        remarks.append(
            f"Call time was compared in {count(sum(by_call), 'workload')}, where a run is "
            "self-timed and so has no device time."
        )
    calls = [
        it.ratio for it in findings if it.ratio and it.device_ratio and it.verdict == "reproduced"
    ]
    if any(max(it, 1 / it) > 1 + replication.margin for it in calls):
        span = " to ".join(dict.fromkeys(f"{it:.2f}" for it in (min(calls), max(calls))))
        remarks.append(f"The call times, which follow the host, are {span} times the original's.")
    if changed := sum(map(ran_other_code, original.evidence, rerun.evidence)):
        remarks.append(
            f"In {count(changed, 'workload')} the two ran other GPU code, as when an autotuner "
            "chooses differently."
        )
    return " ".join([_verdict_words(replication, original, rerun), *remarks])


def _verdict_words(replication: Replication, original: Observed, rerun: Observed) -> str:
    margin, total = _margin(replication), len(replication.workloads)
    alike = [item for item in replication.workloads if item.verdict == replication.verdict]
    if replication.verdict == "not_comparable":
        sides = obstacles(original, rerun).items()
        reasons = (f"{name} ({there} there, {here} here)" for name, (there, here) in sides)
        return f"Not comparable: the runs differ in {' and '.join(reasons)}."
    if replication.verdict == "reproduced":
        failed = sum(not item.passed for item in rerun.evidence)
        remark = f" Of these, {failed} failed both times, in the same way." if failed else ""
        return f"Reproduced: {total} of {total} workloads, with a margin of {margin}.{remark}"
    if replication.verdict == "differs":
        which = f"{len(alike)} of {total} workloads" if alike else "the geometric mean"
        return f"Differs: {which}, with a margin of {margin}."
    if more := replication.more_trials:
        trials = rerun.setup.method.trials + more
        advice = f"{count(more, 'more trial')} may settle it: pass --trials {trials}."
    elif any("paused_" in str(item.reason) for item in (*alike, replication.suite) if item):
        advice = "The way of timing explains the difference."
    elif any(item.reason == "lost_witness" for item in alike):
        advice = "The original is witnessed, and only a witnessed rerun can bear it out."
    elif any("_host" in str(item.reason) for item in alike):
        advice = "The hosts' speeds can explain the difference."
    elif any(item.reason == "foreign_process" for item in alike):
        advice = "Rerun on a GPU that nothing else uses."
    elif (
        original.calibration and rerun.calibration and any("_card" in str(i.reason) for i in alike)
    ):
        there, here = (
            ceiling_words(run.calibration.before) for run in (original, rerun) if run.calibration
        )
        advice = f"The cards differ, not the kernel: {there} there, but {here} here."
    else:
        advice = "More trials here are unlikely to settle it, given the original's own spread."
    return f"Inconclusive: {len(alike)} of {total} workloads, with a margin of {margin}. {advice}"


def fitted_words(accuracies: Iterable[Accuracy | None]) -> str:
    """The bounds that the judge found, over some workloads. Empty if it found none."""
    found = [it for it in accuracies if it and it.fitted_rtols]
    spans = []
    for rtols in zip_longest(*(it.fitted_rtols for it in found)):
        known = [rtol for rtol in rtols if rtol is not None]
        span = " to ".join(dict.fromkeys(f"{rtol:.2g}" for rtol in (min(known), max(known))))
        spans.append(span if any(known) else "0 (exact)")
    if spans[1:]:
        spans = [f"{span} for output {number}" for number, span in enumerate(spans)]
    allowed = ["TF32 is allowed for"] if any(it.allows_tf32 for it in found) else []
    if tied := max((it.tied_ratio for it in found), default=0):
        allowed.append(f"up to {100 * tied:.3g}% of an output missed it at ties")
    notes = f" ({'; '.join(allowed)})" if allowed else ""
    return f"r * (|expected| + scale), with r = {', '.join(spans)}{notes}" if spans else ""


def ceiling_words(ceilings: Ceilings) -> str:
    return (
        f"{ceilings.bandwidth_gb_per_s:,.0f} GB/s, {ceilings.matrix_tflop_per_s:,.0f} TFLOP/s in "
        f"bfloat16, {ceilings.launch_ns / 1e3:.2f} µs a launch"
    )


def rate_figures(rates: Rates) -> tuple[str, str, str]:
    """GB/s, TFLOP/s, and the share of the nearer ceiling. A + marks a count that is unknown."""
    moved, computed = _rate_figure(rates.gb_per_s), _rate_figure(rates.tflop_per_s)
    shares = {"mem": rates.bandwidth_share, "math": rates.matrix_share}
    known = [(share, name) for name, share in shares.items() if share]
    if not known:
        return moved, computed, ""
    share, ceiling = max(known)
    mark = "+" if rates.roofline_share is None else ""
    return moved, computed, f"{share:.0%}{mark} {ceiling}"


def _rate_figure(rate: float | None) -> str:
    if not rate:
        return ""
    if rate < 0.01:
        return "<0.01"
    return f"{rate:,.0f}" if rate >= 100 else f"{rate:.3g}"


def yardstick_words(evidence: Sequence[WorkloadEvidence], yardsticks: Yardsticks) -> list[str]:
    lines = []
    if calibration := yardsticks.calibration:
        lines.append(f"This GPU's ceilings: {ceiling_words(calibration.best)}.")
    return lines + baseline_words(evidence, yardsticks)


def baseline_words(evidence: Sequence[WorkloadEvidence], yardsticks: Yardsticks) -> list[str]:
    lines = []
    if baselines := yardsticks.baselines:
        score = score_of(evidence, baselines)
        part = (
            f", on only {len(evidence)} of {it} workloads"
            if (it := baselines.listed_workloads)
            else ""
        )
        speedups = baseline_speedups(evidence, baselines)
        geometric = f"{geometric_mean(speedups):.2f}×" if all(speedups) else "none, for a failure"
        lines.append(
            f"Local SOL score {score.sol_score:.3f} (arithmetic mean){part}. Against the "
            f"{baselines.gpu} baselines {short_digest(baselines.source_digest)}: speed-up "
            f"{score.average_speedup:.2f}× (arithmetic mean; geometric: {geometric}), "
            f"fast_1 {score.fast_1_count}/{len(evidence)}. This is not a leaderboard result."
        )
    return lines


def count(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"
