"""A paper's main table: the speed-ups of a scoreboard, for people and for spreadsheets."""

import math
from collections.abc import Iterator
from statistics import geometric_mean
from typing import Any

from solbench_repro.frozen.statistics import whole_ns
from solbench_repro.publish.marks import explain_marks, letters_of, some_of
from solbench_repro.publish.scoreboard import Row, Scoreboard, Speedup
from solbench_repro.publish.tables import SUITE_LABEL
from solbench_repro.publish.typesetting import Cell, Sheet
from solbench_repro.record.wording import joint_conditions

DEFAULT_LABEL = "tab:speedup"
_ABSENT, _UNCOMPARED = "–", "n/a"
_STAND_INS = {
    "failed": "a workload did not pass",
    "refused": "its files were refused",
    "not run": "the machine could not run it",
    _ABSENT: "no result",
    _UNCOMPARED: "it passed, but the baseline has no time to compare with",
}


def main_table(board: Scoreboard, label: str = DEFAULT_LABEL) -> Sheet:
    latencies = (board.latency_ns(board.baseline, row) for row in board.rows)
    least = min(filter(None, latencies), default=1)
    unit, scale = ("µs", 1e3) if least < 1e6 else ("ms", 1e6)
    digits = 2 if least < 10 * scale else 1

    def latency(rows: list[Row]) -> str:
        found = [ns for row in rows if (ns := board.latency_ns(board.baseline, row))]
        return f"{whole_ns(geometric_mean(found)) / scale:.{digits}f}" if found else ""

    rows = []
    for row in board.rows:
        best = board.best([row])
        cells = [Cell(row.label), _cell(row, board.baseline, latency([row]), best)]
        for name in board.solutions:
            value, interval = speedup_figures(board.speedup(name, [row]))
            cells += [_cell(row, name, value, best), Cell(interval, is_small=True)]
        rows.append(cells)
    headings, columns = (["Problem", f"{board.baseline} ({unit})"] for _ in range(2))
    for name in board.solutions:
        headings += [f"{name} (×)", "95% CI"]
        columns += [name, f"interval of {name}"]
    shown = {cell.text for cells in rows for cell in cells[1:]}
    words = (f"{it}: {meaning}." for it, meaning in _STAND_INS.items() if it in shown)
    caption = " ".join([_caption(board), *words])
    alignment = "lr" + "rl" * len(board.solutions)
    notes = explain_marks([entry.marks for entry in board.entries])
    footer = _footer(board, latency(board.compared_rows))
    return Sheet(caption, label, headings, alignment, rows, footer, notes, columns)


def against(board: Scoreboard) -> str:
    owns = {board.has_own_references(row) for row in board.rows if row.entries}
    if True not in owns:
        return board.baseline
    return "the reference, as each run timed it" + " where it had no run itself" * (False in owns)


def measured_on(board: Scoreboard) -> str:
    """A run that failed saw no clocks hold, and gives no figure."""
    timed = [entry for entry in board.entries if entry.passed] or board.entries
    return some_of(joint_conditions(entry.predicate.setup for entry in timed))


def speedup_figures(speedup: Speedup | None) -> tuple[str, str]:
    """With two decimals, or two significant digits if that is more."""
    if speedup is None:
        return "", ""
    digits = max(2, 1 - math.floor(math.log10(speedup.value)))
    bounds = (f"{it:.{digits}f}" if it < 1e6 else f"{it:.0e}" for it in speedup.interval or ())
    return f"{speedup.value:.{digits}f}", "–".join(bounds)


def state_of(row: Row, name: str) -> str:
    if entry := row.entries.get(name):
        return "passed" if entry.passed else "failed"
    return row.absences[name].state.replace("_", " ") if name in row.absences else "skipped"


def mean_marks(board: Scoreboard, name: str) -> str:
    """A mean has the marks of all that it is made of."""
    found = (row.entries.get(name) for row in board.compared_rows)
    return letters_of([entry.marks for entry in found if entry and entry.passed])


def csv_rows(board: Scoreboard) -> Iterator[dict[str, Any]]:
    """One for each problem and solution, and then one for each solution's mean."""

    def fields(label: str, name: str, speedup: Speedup | None, best: list[str]) -> dict[str, Any]:
        low, high = (speedup and speedup.interval) or (None, None)
        # Rounded, so that another machine's last bits do not differ.
        ratios = {"speedup": speedup and speedup.value, "low95": low, "high95": high}
        return {
            "problem": label,
            "solution": name,
            "baseline": board.baseline,
            **{key: value and f"{value:.6g}" for key, value in ratios.items()},
            "best": name in best,
            "problems": speedup.problems if speedup else 0,
            **dict.fromkeys(("status", "latency_ns", "timing", "marks", "caveats", "digest")),
        }

    for row in board.rows:
        best = board.best([row])
        for name in (board.baseline, *board.solutions):
            speedup = None if name == board.baseline else board.speedup(name, [row])
            found = fields(row.label, name, speedup, best)
            found["latency_ns"] = board.latency_ns(name, row)
            if not (name == board.baseline and board.has_own_references(row)):
                found["status"] = state_of(row, name)
            if entry := row.entries.get(name):
                found["timing"], found["digest"] = entry.timing, entry.digest
                found["marks"], found["caveats"] = "".join(entry.marks), "; ".join(entry.caveats)
            yield found
    best = board.best(board.compared_rows)
    for name in board.solutions:
        mean = fields(SUITE_LABEL, name, board.speedup(name, board.rows), best)
        yield mean | {"marks": mean_marks(board, name)}


def _cell(row: Row, name: str, figure: str, best: list[str]) -> Cell:
    entry, state = row.entries.get(name), state_of(row, name)
    text = figure or {"passed": _UNCOMPARED, "skipped": _ABSENT}.get(state, state)
    return Cell(text, "".join(entry.marks) if entry else "", name in best)


def _footer(board: Scoreboard, latency: str) -> list[list[Cell]]:
    if len(board.rows) == 1 or not board.compared_rows:
        return []
    best = board.best(board.compared_rows)
    marks = mean_marks(board, board.baseline)
    means = [Cell(SUITE_LABEL), Cell(latency, marks, board.baseline in best)]
    counts = [Cell("problems in it"), Cell(f"{len(board.compared_rows)} of {len(board.rows)}")]
    for name in board.solutions:
        speedup = board.speedup(name, board.rows)
        value, interval = speedup_figures(speedup)
        means += [Cell(value, mean_marks(board, name), name in best), Cell(interval, is_small=True)]
        counts += [Cell(f"{speedup.problems if speedup else 0} of {len(board.rows)}"), Cell("")]
    return [means, counts]


def _caption(board: Scoreboard) -> str:
    latency = "its latency" if against(board) == board.baseline else "the median of those times"
    means = (board.speedup(name, board.rows) for name in board.solutions)
    is_uneven = any(mean and mean.problems < len(board.compared_rows) for mean in means)
    return (
        f"Speed-up over {against(board)}, beside {latency}. Each figure is a geometric mean over "
        f"a problem's workloads. Measured on {measured_on(board)}. Bold: no other is shown to be "
        f"faster{'; a mean that lacks a problem of another does not compete' * is_uneven}."
    )
