"""Figures, set-ups and verdicts in words, the same in the terminal, in tables and in reports."""

from solbench_repro.record.replication import Finding, Observed, Replication, obstacles
from solbench_repro.record.setup import Setup
from solbench_repro.record.statistics import Estimate

_REASONS = {
    "slower": "slower",
    "faster": "faster",
    "correctness": "another status",
    "foreign_process": "slower, but another process was on the GPU",
}


def conditions(setup: Setup) -> str:
    method, runtime = setup.method, setup.runtime
    parts = [
        setup.hardware,
        f"{method.protocol}{' (strict)' * method.strict}",
        f"{method.trials} × {method.iterations} calls",
        f"{runtime.name} ({'pinned' if runtime.pinned else 'unpinned'}, "
        f"{'isolated' if runtime.isolated else 'not isolated'})",
    ]
    if clocks := setup.clocks:
        if clocks.sm_mhz is None:
            parts.append("not at fixed clocks")
        else:
            verdict = "held" if clocks.held else "NOT seen to hold"
            parts.append(f"clocks {verdict} at {clocks.sm_mhz} MHz")
    return ", ".join(parts)


def figures(latency: Estimate | None, reference: Estimate | None = None) -> tuple[str, str, str]:
    """The latency, its interval in the same unit, and the speed-up."""
    if latency is None:
        return "", "", ""
    unit, scale = ("µs", 1e3) if latency.ns < 1e6 else ("ms", 1e6)
    digits = 2 if latency.ns < 100 * scale else 1
    interval = "–".join(f"{bound / scale:.{digits}f}" for bound in latency.interval or ())
    speedup = f"{reference.ns / latency.ns:.2f}×" if reference else ""
    return f"{latency.ns / scale:.{digits}f} {unit}", interval, speedup


def ratio_figures(ratio: float | None, interval: tuple[float, float] | None) -> tuple[str, str]:
    bounds = "–".join(
        f"{bound:.3f}" if bound < 1000 else f"{bound:.0e}" for bound in interval or ()
    )
    return "" if ratio is None else f"{ratio:.3f}", bounds


def finding_words(finding: Finding) -> str:
    verdict = finding.verdict.replace("_", " ")
    if finding.reason == "noise":
        more = finding.more_trials
        return f"{verdict} ({count(more, 'more trial') if more else 'too near the margin'})"
    return f"{verdict} ({_REASONS[finding.reason]})" if finding.reason else verdict


def replication_words(replication: Replication, original: Observed, rerun: Observed) -> str:
    margin, total = f"{100 * replication.margin:g}%", len(replication.workloads)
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
        advice = f"{count(more, 'more trial')} should settle it: pass --trials {trials}."
    elif any(item.reason == "foreign_process" for item in alike):
        advice = "Rerun on a GPU that nothing else uses."
    else:
        advice = "More trials here are unlikely to settle it, given the original's own spread."
    return f"Inconclusive: {len(alike)} of {total} workloads, with a margin of {margin}. {advice}"


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"
