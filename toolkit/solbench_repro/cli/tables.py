"""Tables and findings in the terminal."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import rich.table
from rich import box
from rich.console import Console, JustifyMethod
from rich.text import Text

from solbench_repro.choices import Requirement
from solbench_repro.cli.terminal import is_verbose, line, plain, quote, say, stdout, width_of
from solbench_repro.problem import Status
from solbench_repro.publish.tables import SUITE_LABEL, TIMING_LABEL, Table, findings, folded
from solbench_repro.record.evidence import WorkloadEvidence, WorkloadLog
from solbench_repro.record.requirements import unmet
from solbench_repro.sandbox.wire.verdicts import Cause

_MAX_QUOTED_LINES = 40
_WIDTH_IN_FILES = 200
_FOLDED_WIDTH, _LONGEST_WORD = 12, 24
_SHORT_CELL = 20
_GAP = 2
_Column = tuple[str, ...]
"""Its heading, its side, and its cells."""
_STYLE_OF_WORD = {
    **dict.fromkeys((*Status, *Cause, "differs", "slower"), "red"),
    **dict.fromkeys((Status.PASSED, "reproduced", "faster", "fastest"), "green"),
    "inconclusive": "yellow",
}


def print_table(table: Table, console: Console = stdout, numbers: Sequence[int] = ()) -> None:
    """Rows count from 0 by default."""
    print_tables([numbered(table, numbers)], console)


def numbered(table: Table, numbers: Sequence[int] = ()) -> Table:
    rows: list[Sequence[str]] = [
        ["" if label in (SUITE_LABEL, TIMING_LABEL) else str(number), label, *cells]
        for number, (label, *cells) in zip(
            numbers or range(len(table.rows)), table.rows, strict=True
        )
    ]
    return Table(["#", *table.headings], f"r{table.alignment}", rows)


def print_tables(tables: Iterable[Table], console: Console, keys: int = 2) -> None:
    """A wide one is in parts, since a figure must not be cut. Each repeats the `keys` columns."""
    width = width_of(console) or _WIDTH_IN_FILES
    shortened = [_without_shared_values(table, width) for table in tables]
    for part in (it for table, _ in shortened for it in _parts(table, keys, width)):
        console.print()
        options = console.options.update_width(width)
        for segments in console.render_lines(_drawn(part, width), options, pad=False):
            text = Text.assemble(*((it.text, it.style or "") for it in segments))
            text.rstrip()
            console.print(text, soft_wrap=True)
    console.print()
    for shared in dict.fromkeys(shared for _, shared in shortened if shared):
        line(f"Every workload has {shared}.", console)


def _without_shared_values(table: Table, width: int) -> tuple[Table, str]:
    """And those values, if the workloads' labels would take over half of the width."""
    labels = [row[1] for row in table.rows if row[0]] if table.headings[0] == "#" else []
    if len(set(labels)) < 2 or max(map(len, labels)) <= width // 2:
        return table, ""
    values = {label: re.split(r" (?=\w+=)", label) for label in labels}
    named = (it for it in values[labels[0]] if "=" in it)
    shared = [it for it in named if all(it in own for own in values.values())]
    rest = {label: " ".join(it for it in own if it not in shared) for label, own in values.items()}
    if not all(rest.values()):
        return table, ""
    rows = [[number, rest.get(label, label), *cells] for number, label, *cells in table.rows]
    return replace(table, rows=[*rows]), " ".join(shared)


def _parts(table: Table, keys: int, width: int) -> Iterator[list[_Column]]:
    columns = [*zip(table.headings, table.alignment, *table.rows, strict=True)]
    part = columns[:keys]
    for index, column in enumerate(columns[keys:], keys):
        # An interval stays beside its figure.
        beside = [it for it in columns[index + 1 : index + 2] if _is_interval(it[0])]
        wanted = sum(_GAP + _least_width(*it) for it in (*part, column, *beside)) - _GAP
        if part[keys:] and wanted > width and not _is_interval(column[0]):
            yield part
            part = columns[:keys]
        part.append(column)
    yield part


def _is_interval(heading: str) -> bool:
    return heading.endswith("interval")


def _least_width(heading: str, side: str, *cells: str) -> int:
    """Text can fold between its words, and so can a heading."""
    widest = max(map(len, (*heading.split(), *cells)), default=0)
    folds = side == "l" and heading not in ("Status", "Timing")
    word = max((len(it) for cell in cells for it in cell.split()), default=0)
    return min(widest, max(_FOLDED_WIDTH, min(word, _LONGEST_WORD))) if folds else widest


def _drawn(columns: list[_Column], width: int) -> rich.table.Table:
    widths = [_least_width(*column) for column in columns]
    room = width - sum(widths) - _GAP * (len(widths) - 1)
    cells_need = [max(map(len, column[2:]), default=0) for column in columns]
    # A folded cell costs a line in each row, so a short one gets spare room before the headings do.
    for wanted in (
        [min(it, _SHORT_CELL) for it in cells_need],
        [len(heading) for heading, *_ in columns],
        cells_need,
    ):
        while room > 0 and (short := [at for at, it in enumerate(wanted) if widths[at] < it]):
            widths[min(short, key=widths.__getitem__)] += 1
            room -= 1
    shown = rich.table.Table(
        box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, padding=(0, 0, 0, 1)
    )
    for (heading, side, *_), own in zip(columns, widths, strict=True):
        justify: JustifyMethod = "right" if side == "r" else "left"
        shown.add_column(plain(heading), justify=justify, width=own, overflow="fold")
    for cells in zip(*(column[2:] for column in columns), strict=True):
        if cells[1] in (SUITE_LABEL, TIMING_LABEL) and not any(cells[2:]):
            continue
        styled = (
            plain(_with_breaks(cell, own), _STYLE_OF_WORD.get(cell.partition(" ")[0], ""))
            for cell, own in zip(cells, widths, strict=True)
        )
        shown.add_row(*styled, style="bold" if SUITE_LABEL in cells or not any(cells[1:]) else "")
    return shown


def _with_breaks(cell: str, width: int) -> str:
    """A name that is too long for its column folds after an underscore."""
    piece = rf".{{1,{width}}}$|.{{0,{width - 1}}}_|.{{1,{width}}}"
    return re.sub(rf"\S{{{width + 1},}}", lambda it: " ".join(re.findall(piece, it[0])), cell)


def print_findings(
    console: Console, evidence: Sequence[WorkloadEvidence], logs: Sequence[WorkloadLog]
) -> None:
    """Failures come first."""
    found = findings(evidence, logs)
    for finding in sorted(
        found if is_verbose() else folded(found), key=lambda it: not it.is_failure
    ):
        line(finding.heading, console, "red" if finding.is_failure else "yellow")
        lines = finding.text.splitlines()
        if len(lines) > _MAX_QUOTED_LINES:
            half = _MAX_QUOTED_LINES // 2
            lines[half:-half] = ["[more with `show --json`]"]
        quote("\n".join(lines), console)


def meets(
    require: list[Requirement] | None, evidence: Sequence[WorkloadEvidence], bundle: Path
) -> bool:
    for words in (lacking := unmet(require, evidence)):
        say(f"{bundle}: {words}", "red")
    return not lacking
