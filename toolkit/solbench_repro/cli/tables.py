"""Tables and findings in the terminal."""

from collections.abc import Sequence
from pathlib import Path

import rich.table
from rich import box
from rich.console import Console

from solbench_repro.choices import Requirement, Time
from solbench_repro.cli.terminal import plain, quote, say, stdout
from solbench_repro.problem import Status
from solbench_repro.publish.tables import SUITE_LABEL, TIMING_LABEL, Table, findings, results_table
from solbench_repro.record.checks import strict_words
from solbench_repro.record.equivalence import has_two_times
from solbench_repro.record.evidence import WorkloadEvidence, WorkloadLog
from solbench_repro.record.peaks import CLAIM_WORDS
from solbench_repro.record.requirements import unmet
from solbench_repro.record.setup import Setup
from solbench_repro.record.timing import timing_words
from solbench_repro.record.wording import yardstick_words
from solbench_repro.record.yardsticks import Yardsticks

TWO_TIMES = "Device time repeats on another machine. Call time adds the host's gaps."
_BACKWARD = "The times are of the backward pass. Work can move to the forward pass, so read both."
_MAX_QUOTED_LINES = 40
_WIDTH_IN_FILES = 200
_FOLDED_WIDTH = 22
_NOTABLE_GAPS = 0.05
_STYLE_OF_WORD = {
    **dict.fromkeys((*Status, "differs", "slower"), "red"),
    **dict.fromkeys((Status.PASSED, "reproduced", "faster"), "green"),
    "inconclusive": "yellow",
}


def print_table(table: Table, console: Console = stdout, numbers: Sequence[int] = ()) -> None:
    """In parts if it is too wide, since a figure must not be cut. Rows count from 0 by default."""
    if not console.is_terminal:
        console.width = _WIDTH_IN_FILES
    columns = list(zip(table.headings, table.alignment, *table.rows, strict=True))
    # Text can fold, and each column has a gap.
    widths = [
        2 + min(max(map(len, column)), _FOLDED_WIDTH if column[1] == "l" else console.width)
        for column in columns
    ]
    parts = [[0]]
    for index in range(1, len(columns)):
        if parts[-1][1:] and 6 + sum(widths[i] for i in (*parts[-1], index)) > console.width:
            parts.append([0])
        parts[-1].append(index)
    for part in parts:
        headings, sides, *rows = zip(*(columns[index] for index in part), strict=True)
        _print_part(Table(headings, "".join(sides), [*rows]), console, numbers)


def _print_part(table: Table, console: Console, numbers: Sequence[int]) -> None:
    shown = rich.table.Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    shown.add_column("#", justify="right", no_wrap=True)
    for heading, side in zip(table.headings, table.alignment, strict=True):
        is_figure = side == "r"
        shown.add_column(
            plain(heading),
            justify="right" if is_figure else "left",
            no_wrap=is_figure or heading in ("Status", "Timing"),
            overflow="fold",
        )
    for index, (label, *cells) in zip(numbers or range(len(table.rows)), table.rows, strict=True):
        if label in (SUITE_LABEL, TIMING_LABEL) and not any(cells):
            continue
        is_suite = label == SUITE_LABEL
        styled = (plain(cell, _STYLE_OF_WORD.get(cell.partition(" ")[0], "")) for cell in cells)
        number = "" if label in (SUITE_LABEL, TIMING_LABEL) else str(index)
        shown.add_row(number, plain(label), *styled, style="bold" if is_suite else "")
    console.print(shown)


def print_results(
    console: Console,
    labels: Sequence[str],
    evidence: Sequence[WorkloadEvidence],
    logs: Sequence[WorkloadLog],
    yardsticks: Yardsticks,
    setup: Setup,
    time: Time | None = None,
) -> None:
    baseline = setup.method.baseline
    print_table(results_table(labels, evidence, yardsticks, time=time, baseline=baseline), console)
    if baseline:
        console.print(f"Speed-ups are over the reference {baseline.words}.", soft_wrap=True)
    if any(item.forward_ns_of(Time.CALL) is not None for item in evidence):
        console.print(_BACKWARD, soft_wrap=True)
    peaks = (peak for item in evidence for peak in (item.peak, item.reference_peak))
    if setup.gpu and any(peak and not peak.is_witnessed for peak in peaks):
        console.print(CLAIM_WORDS, soft_wrap=True)
    for line in yardstick_words(evidence, yardsticks):
        console.print(plain(line), soft_wrap=True)
    print_findings(console, evidence, logs)
    if words := strict_words([item.checks for item in evidence]):
        console.print(plain(f"--strict: {words}"), soft_wrap=True)
    if words := timing_words(evidence, setup):
        console.print(plain(f"Timing: {words}."), soft_wrap=True)
    if has_two_times(evidence):
        console.print(TWO_TIMES, soft_wrap=True)
    elif any((item.idle_share or 0) >= _NOTABLE_GAPS for item in evidence):
        words = "Host gaps are the part of a latency that will not repeat on another machine."
        console.print(words, soft_wrap=True)
    console.print(f"{sum(item.passed for item in evidence)} of {len(evidence)} workloads passed.")


def print_findings(
    console: Console, evidence: Sequence[WorkloadEvidence], logs: Sequence[WorkloadLog]
) -> None:
    for finding in findings(evidence, logs):
        heading = f"{finding.code} (#{', '.join(map(str, finding.workloads))})"
        console.print(plain(heading, "red" if finding.is_failure else "yellow"), soft_wrap=True)
        lines = finding.text.splitlines()
        if len(lines) > _MAX_QUOTED_LINES:
            half = _MAX_QUOTED_LINES // 2
            lines[half:-half] = ["[more in the bundle's evidence/logs]"]
        quote("\n".join(lines), console)


def meets(
    require: list[Requirement] | None, evidence: Sequence[WorkloadEvidence], bundle: Path
) -> bool:
    for words in (lacking := unmet(require, evidence)):
        say(f"{bundle}: {words}", "red")
    return not lacking
