"""An evaluation's results, for people."""

from collections import defaultdict
from collections.abc import Sequence

from rich import box
from rich.console import Console
from rich.table import Table

from solbench_repro.bundle.logs import WorkloadLog
from solbench_repro.cli.terminal import plain, quote
from solbench_repro.problem import Workload
from solbench_repro.record.evidence import WorkloadEvidence
from solbench_repro.record.results import suite_estimates
from solbench_repro.record.setup import Setup
from solbench_repro.record.statistics import Estimate

_MAX_QUOTED_LINES = 40
_WIDTH_IN_FILES = 200


def print_results(
    console: Console,
    workloads: Sequence[Workload],
    evidence: Sequence[WorkloadEvidence],
    logs: Sequence[WorkloadLog],
) -> None:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    table.add_column("#", justify="right", no_wrap=True)
    table.add_column("Workload", overflow="fold")
    table.add_column("Status", no_wrap=True)
    for heading in ("Latency", "95% interval", "Speed-up", "Max error"):
        table.add_column(heading, justify="right", no_wrap=True)
    if any(item.warnings for item in evidence):
        table.add_column("Flags", overflow="fold")
    for index, (workload, item) in enumerate(zip(workloads, evidence, strict=True)):
        sizes = " ".join(f"{axis}={size}" for axis, size in workload.axes.items())
        table.add_row(
            str(index),
            plain(sizes or workload.uuid),
            plain(item.status, "green" if item.passed else "red"),
            *_figures(item.latency, item.reference_latency),
            _error(item),
            *([plain(" ".join(item.warnings), "yellow")] if item.warnings else []),
        )
    latency, reference = suite_estimates(evidence)
    if latency and len(evidence) > 1:
        table.add_row("", "geometric mean", "", *_figures(latency, reference), style="bold")
    if not console.is_terminal:
        console.width = _WIDTH_IN_FILES
    console.print(table)
    _print_findings(console, evidence, logs)
    console.print(f"{sum(item.passed for item in evidence)} of {len(evidence)} workloads passed.")


def describe_conditions(setup: Setup) -> str:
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


def _figures(latency: Estimate | None, reference: Estimate | None) -> tuple[str, str, str]:
    if latency is None:
        return "", "", ""
    unit, scale = ("µs", 1e3) if latency.ns < 1e6 else ("ms", 1e6)
    digits = 2 if latency.ns < 100 * scale else 1
    interval = "–".join(f"{bound / scale:.{digits}f}" for bound in latency.interval or ())
    speedup = f"{reference.ns / latency.ns:.2f}×" if reference else ""
    return f"{latency.ns / scale:.{digits}f} {unit}", interval, speedup


def _error(evidence: WorkloadEvidence) -> str:
    accuracy = evidence.accuracy
    if accuracy is None:
        return ""
    if accuracy.has_nan or accuracy.has_inf:
        return "NaN" if accuracy.has_nan else "Inf"
    return f"{accuracy.max_absolute_error:.1e}"


def _print_findings(
    console: Console, evidence: Sequence[WorkloadEvidence], logs: Sequence[WorkloadLog]
) -> None:
    """Each failure and warning once, with the workloads that it applies to."""
    findings = defaultdict(list)
    for index, (item, log) in enumerate(zip(evidence, logs, strict=True)):
        if item.cause:
            findings[item.cause, f"{log.message}\n{log.output}".strip(), "red"].append(index)
        for code, text in log.warnings.items():
            findings[code, text, "yellow"].append(index)
    for (code, text, style), indices in findings.items():
        numbers = ", ".join(map(str, indices))
        console.print(plain(f"{code} (#{numbers})", style), soft_wrap=True)
        lines = text.splitlines()
        if len(lines) > _MAX_QUOTED_LINES:
            half = _MAX_QUOTED_LINES // 2
            lines[half:-half] = ["[more in the bundle's evidence/logs]"]
        quote("\n".join(lines), console)
