"""Tables and findings in the terminal."""

from collections.abc import Sequence

import rich.table
from rich import box
from rich.console import Console

from solbench_repro.bundle.logs import WorkloadLog
from solbench_repro.cli.terminal import plain, quote, stdout
from solbench_repro.problem import Status
from solbench_repro.publish.tables import SUITE_LABEL, Table, findings, results_table
from solbench_repro.record.evidence import WorkloadEvidence

_MAX_QUOTED_LINES = 40
_WIDTH_IN_FILES = 200
_STYLE_OF_WORD = {
    **dict.fromkeys((*Status, "differs", "slower"), "red"),
    **dict.fromkeys((Status.PASSED, "reproduced", "faster"), "green"),
    "inconclusive": "yellow",
}


def print_table(table: Table, console: Console = stdout) -> None:
    shown = rich.table.Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    shown.add_column("#", justify="right", no_wrap=True)
    for heading, side in zip(table.headings, table.alignment, strict=True):
        is_figure = side == "r"
        shown.add_column(
            plain(heading),
            justify="right" if is_figure else "left",
            no_wrap=is_figure or heading == "Status",
            overflow="fold",
        )
    for index, (label, *cells) in enumerate(table.rows):
        is_suite = label == SUITE_LABEL
        styled = (plain(cell, _STYLE_OF_WORD.get(cell.partition(" ")[0], "")) for cell in cells)
        shown.add_row(
            "" if is_suite else str(index), plain(label), *styled, style="bold" * is_suite
        )
    if not console.is_terminal:
        console.width = _WIDTH_IN_FILES
    console.print(shown)


def print_results(
    console: Console,
    labels: Sequence[str],
    evidence: Sequence[WorkloadEvidence],
    logs: Sequence[WorkloadLog],
) -> None:
    print_table(results_table(labels, evidence), console)
    print_findings(console, evidence, logs)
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
