"""A paper's main table: the speed-ups of a scoreboard, with their marks and their words."""

from collections.abc import Iterator, Sequence
from statistics import geometric_mean

from solbench_repro.choices import Time
from solbench_repro.problem.solution_names import REFERENCE
from solbench_repro.publish.editions import CURRENT, Edition
from solbench_repro.publish.marks import (
    FALLBACK,
    TIMED_ONCE,
    Marks,
    explain_marks,
    letters_of,
    shared_marks,
    shared_words,
    some_of,
    without,
)
from solbench_repro.publish.scoreboard import Row, Scoreboard, Speedup
from solbench_repro.publish.scores import (
    fast_p,
    fast_ps,
    mean_sol_score,
    pass_at,
    usual_ks,
)
from solbench_repro.publish.typesetting import Cell, Sheet
from solbench_repro.record.equivalence import other_time
from solbench_repro.record.statistics import whole_ns
from solbench_repro.record.wording import count, speedup_words

DEFAULT_LABEL = "tab:speedup"
TABLED_THRESHOLDS = (1, 1.5, 2)
Cells = dict[tuple[str, str], Cell]
"""Of one row, by their names and their solutions. One that is absent is empty."""

# Those for which a word stands in place of a figure.
_STATES = ("failed", "refused", "not run", "skipped", "passed")
_ON_THE_LEFT = ("problem", "speedup95")
_IN_MESSAGES = {
    "speedup": "{name}",
    "speedup95": "interval of {name}",
    "correct": "correct samples of {name}",
    "other_speedup": "{name} in {time} time",
    "other_baseline_latency": "{name} in {time} time",
}


def main_table(board: Scoreboard, label: str = DEFAULT_LABEL, edition: Edition = CURRENT) -> Sheet:
    latencies = (board.latency_ns(board.baseline, row) for row in board.rows)
    least = min(filter(None, latencies), default=1)
    unit, scale = ("µs", 1e3) if least < 1e6 else ("ms", 1e6)
    digits = 2 if least < 10 * scale else 1

    def latency(rows: list[Row], time: Time | None = None) -> str:
        found = [ns for row in rows if (ns := board.latency_ns(board.baseline, row, time))]
        if not found or (time and len(found) < len(rows)):
            return ""
        return f"{whole_ns(geometric_mean(found)) / scale:.{digits}f}"

    other = other_time(board.time)

    def beside(rows: list[Row]) -> Cells:
        """The figures in the other time."""
        if not (edition.knows_device_time and board.has_two_times):
            return {}
        texts = {("other_baseline_latency", board.baseline): latency(rows, other)}
        for name in board.solutions:
            texts["other_speedup", name] = speedup_figures(board.speedup(name, rows, other))[0]
        return {key: Cell(text, is_small=True) for key, text in texts.items() if text}

    legend = _Legend(board, edition)
    body = [_row(board, row, latency([row]), legend) | beside([row]) for row in board.rows]
    if footer := _footer(board, latency(board.mean_rows), legend):
        footer[0] |= beside(board.mean_rows)
    footer += _shares(board, edition)

    def columns_of(name: str, kind: str, further: str) -> list[tuple[str, str, str]]:
        filled = {
            it: words
            for it, words in edition.columns.get(further, {}).items()
            if any((it, name) in cells for cells in body)
        }
        return [(it, name, words) for it, words in {**edition.columns[kind], **filled}.items()]

    columns = columns_of(board.baseline, "main", "main, beside")
    for name in board.solutions:
        columns += columns_of(name, "main, for each solution", "main, beside each solution")

    def in_columns(cells: Cells) -> list[Cell]:
        return [cells.get((it, name), Cell("")) for it, name, _ in columns]

    rows, facts = [*map(in_columns, body)], {"unit": unit, "time": other}
    return Sheet(
        _caption(board, rows, legend, any(it.startswith("other_") for it, _, _ in columns)),
        label,
        [words.format(name=board.title(name), **facts) for _, name, words in columns],
        "".join("l" if it in _ON_THE_LEFT else "r" for it, _, _ in columns),
        rows,
        [*map(in_columns, footer)],
        legend.notes(),
        [_IN_MESSAGES.get(it, words).format(name=name, **facts) for it, name, words in columns],
    )


class _Legend:
    """Which marks stand beside figures, and which in the caption since every figure has them."""

    def __init__(self, board: Scoreboard, edition: Edition):
        self._board, self.edition = board, edition
        found = {
            (name, row.label): _marks(board, name, row)
            for row in board.rows
            for name in (board.baseline, *board.solutions)
            if name in row.entries or name == board.baseline
            if (
                board.latency_ns(name, row)
                if name == board.baseline
                else board.speedup(name, [row])
            )
        }
        # The reference as each run timed it is no result of its own.
        results = (found.get((name, row.label)) for row in board.rows for name in row.entries)
        self.shared = shared_marks([it for it in results if it is not None])
        self._own = {place: without(marks, self.shared) for place, marks in found.items()}

    def of_cell(self, name: str, row: Row) -> str:
        if not self.edition.is_terse:
            return marks_in(self._board, name, row)
        return "".join(self._own.get((name, row.label), ""))

    def of_mean(self, name: str) -> str:
        if not self.edition.is_terse:
            return mean_marks(self._board, name)
        return letters_of([self._own.get((name, it.label), {}) for it in self._board.mean_rows])

    def notes(self) -> dict[str, str]:
        if not self.edition.is_terse:
            return notes_of(self._board, self.edition)
        return explain_marks([*self._own.values()], self.edition)


def _marks(board: Scoreboard, name: str, row: Row) -> Marks:
    of_table = _time_mark(board, name, [row]) + _pick_mark(board, name, [row])
    marks = entry.wording.marks if (entry := row.entries.get(name)) else {}
    return marks | {letter: (letter,) for letter in of_table}


def notes_of(board: Scoreboard, edition: Edition) -> dict[str, str]:
    """What each mark means."""
    notes = explain_marks([entry.wording.marks for entry in board.entries], edition)
    if any(_time_mark(board, name, board.rows) for name in board.series):
        notes[FALLBACK] = edition.say(f"mark {FALLBACK}")
    if any(_pick_mark(board, name, board.rows) for name in board.methods):
        notes[TIMED_ONCE] = edition.say(f"mark {TIMED_ONCE}")
    return notes


def in_time(board: Scoreboard, edition: Edition = CURRENT) -> str:
    """To follow "speed-up". Empty where there is only one time."""
    return edition.say("in time", time=board.time) if board.has_two_times else ""


def marks_in(board: Scoreboard, name: str, row: Row) -> str:
    return "".join(_marks(board, name, row))


def _pick_mark(board: Scoreboard, name: str, rows: Sequence[Row]) -> str:
    return TIMED_ONCE if any(board.is_timed_once(name, row) for row in rows) else ""


def _time_mark(board: Scoreboard, name: str, rows: Sequence[Row]) -> str:
    if board.time is Time.CALL:
        return ""
    if name == board.baseline:
        falls_back = any(it.time != board.time and board.latency_ns(name, it) for it in rows)
    else:
        falls_back = bool((speedup := board.speedup(name, rows)) and speedup.falls_back)
    return FALLBACK if falls_back else ""


def against(board: Scoreboard, edition: Edition = CURRENT) -> str:
    owns = {board.has_own_references(row) for row in board.rows if row.entries}
    if True not in owns:
        return board.title(board.baseline)
    words = edition.say("some own references" if False in owns else "own references")
    return words.replace(REFERENCE, board.baseline_name, 1)


def measured_on(board: Scoreboard, edition: Edition, *, in_caption: bool = False) -> str:
    """A run that failed saw no clocks hold, and gives no figure."""
    timed = [entry for entry in board.entries if entry.passed] or board.entries
    words = edition.caption_conditions if in_caption else edition.conditions
    return some_of(words(entry.predicate.setup for entry in timed))


def speedup_figures(speedup: Speedup | None) -> tuple[str, str]:
    return speedup_words(speedup.value, speedup.interval) if speedup else ("", "")


def state_of(row: Row, name: str) -> str:
    if entry := row.entries.get(name):
        return "passed" if entry.passed else "failed"
    return row.absences[name].state.replace("_", " ") if name in row.absences else "skipped"


def mean_marks(board: Scoreboard, name: str) -> str:
    """A mean has the marks of all that it is made of."""
    found = (row.entries.get(name) for row in board.mean_rows)
    letters = letters_of([entry.wording.marks for entry in found if entry and entry.passed])
    rows = board.mean_rows
    return letters + _time_mark(board, name, rows) + _pick_mark(board, name, rows)


def pass_rate(board: Scoreboard, name: str, k: int) -> float | None:
    """pass@k. None if it has fewer samples than k."""
    correct = [board.correct(name, row) for row in board.scored_rows]
    return pass_at(k, board.tried(name), correct) if k <= board.tried(name) else None


def ks_of(board: Scoreboard) -> list[int]:
    return usual_ks(*map(board.tried, board.methods)) if board.methods and board.scored_rows else []


def method_summaries(board: Scoreboard) -> Iterator[str]:
    """For the summary of a campaign."""
    for name in (it for it in board.solutions if it in board.methods and board.scored_rows):
        rates = ((k, pass_rate(board, name, k)) for k in ks_of(board))
        speedups, mean = board.speedups(name), board.speedup(name, board.scored_rows)
        best = [f"{label} {it:.1%}" for label, it in fast_ps(speedups).items()]
        if mean:
            best.append(f"{speedup_figures(mean)[0]}× over {count(mean.problems, 'problem')}")
        scores = [row.entries[name].sol_score for row in board.scored_rows if name in row.entries]
        if score := mean_sol_score(scores, len(board.scored_rows) - len(scores)):
            best.append(f"local SOL score {score[0]:.3f}")
        once = ", not all timed again" if _pick_mark(board, name, board.scored_rows) else ""
        problems = count(len(board.scored_rows), "problem")
        yield (
            f"{name}, {count(board.tried(name), 'sample')} of {problems}: "
            f"{', '.join(f'pass@{k} {it:.1%}' for k, it in rates if it is not None)}. "
            f"Its best against the reference{in_time(board)}{once}: {', '.join(best)}."
        )


def _row(board: Scoreboard, row: Row, latency: str, legend: _Legend) -> Cells:
    edition = legend.edition
    best = board.best([row], edition.ties_need_intervals)

    def cell(name: str, figure: str) -> Cell:
        marks = legend.of_cell(name, row)
        return Cell(figure or edition.say(f"cell {state_of(row, name)}"), marks, name in best)

    cells = {
        ("problem", board.baseline): Cell(row.label),
        ("baseline_latency", board.baseline): cell(board.baseline, latency),
    }
    for name in board.solutions:
        value, interval = speedup_figures(board.speedup(name, [row]))
        cells["speedup", name] = cell(name, value)
        cells["speedup95", name] = Cell(interval, is_small=True)
        if name in board.methods:
            words = edition.say("correct", part=board.correct(name, row), whole=board.tried(name))
            cells["correct", name] = Cell(words, is_small=True)
    return cells


def _shares(board: Scoreboard, edition: Edition) -> list[Cells]:
    """The rows of pass@k and fast_p, where there are methods."""
    if not (board.methods and board.scored_rows):
        return []
    places = [("speedup", name) for name in board.solutions]
    speedups = {place: board.speedups(place[1]) for place in places}
    if board.baseline in board.methods:
        places.append(("baseline_latency", board.baseline))
    shares = {
        edition.say("pass row", k=k): {place: pass_rate(board, place[1], k) for place in places}
        for k in ks_of(board)
    }
    for p in TABLED_THRESHOLDS:
        shares[edition.say("fast row", p=p)] = {at: fast_p(it, p) for at, it in speedups.items()}
    return [
        {("problem", board.baseline): Cell(label)}
        | {place: Cell(f"{share:.1%}") for place, share in own.items() if share is not None}
        for label, own in shares.items()
    ]


def _methods_words(board: Scoreboard, edition: Edition) -> str:
    methods = [name for name in board.series if name in board.methods]
    picks = ((name, row) for name in methods for row in board.rows if board.winners(name, row))
    once = {board.is_timed_once(*it) for it in picks if board.tried(it[0]) > 1}
    again = edition.say("partly timed again" if True in once else "timed again")
    each = (edition.say("method", name=board.title(it), samples=board.tried(it)) for it in methods)
    return edition.say("methods", methods=some_of(each), again=again if False in once else "")


def _footer(board: Scoreboard, latency: str, legend: _Legend) -> list[Cells]:
    if len(board.rows) == 1 or not board.mean_rows:
        return []
    baseline, edition = board.baseline, legend.edition
    best = board.best(board.mean_rows, edition.ties_need_intervals)

    def counted(problems: int) -> Cell:
        return Cell(edition.say("count", part=problems, whole=len(board.scored_rows)))

    means = {
        ("problem", baseline): Cell(edition.say("mean row")),
        ("baseline_latency", baseline): Cell(latency, legend.of_mean(baseline), baseline in best),
    }
    counts = {
        ("problem", baseline): Cell(edition.say("count row")),
        ("baseline_latency", baseline): counted(len(board.mean_rows)),
    }
    for name in board.solutions:
        speedup = board.speedup(name, board.scored_rows)
        value, interval = speedup_figures(speedup)
        means["speedup", name] = Cell(value, legend.of_mean(name), name in best)
        means["speedup95", name] = Cell(interval, is_small=True)
        counts["speedup", name] = counted(speedup.problems if speedup else 0)
    found = [cell for (column, _), cell in counts.items() if column != "problem"]
    is_whole = {*found} == {counted(len(board.rows))}
    return [means] if is_whole and edition.is_terse else [means, counts]


def _caption(
    board: Scoreboard, rows: Sequence[Sequence[Cell]], legend: _Legend, shows_both: bool
) -> str:
    edition = legend.edition
    baseline = against(board, edition)
    means = (board.speedup(name, board.scored_rows) for name in board.solutions)
    is_uneven = any(mean and mean.problems < len(board.mean_rows) for mean in means)
    latency = (
        "baseline's latency" if baseline == board.title(board.baseline) else "references' latency"
    )
    other, times = other_time(board.time), [shared_words(legend.shared, edition)]
    if shows_both:
        times.append(edition.say("other time", time=other))
    if shows_both and (reordered := board.reordered_rows):
        problems = some_of(row.label for row in reordered)
        times.append(edition.say("other order", time=other, problems=problems))
    speedups = (board.speedup(name, [row]) for name in board.solutions for row in board.rows)
    if edition.ties_need_intervals and any(it and not it.interval for it in speedups):
        times.append(edition.say("no interval"))
    if any(row.apart for row in board.rows):
        times.append(edition.say("set apart"))
    if constant := some_of(row.label for row in board.rows if row.has_constant_answer):
        times.append(edition.say("constant answers", problems=constant))
    if board.methods:
        times.append(_methods_words(board, edition))
    caption = edition.say(
        "main caption",
        time=in_time(board, edition),
        times="".join(times),
        baseline=baseline,
        latency=edition.say(latency),
        conditions=measured_on(board, edition, in_caption=True),
        uneven=edition.say("uneven means") if is_uneven else "",
    )
    shown = {cell.text for cells in rows for cell in cells[1:]}
    notes = {edition.say(f"cell {it}"): edition.say(f"note {it}") for it in _STATES}
    return " ".join([caption, *(f"{it}: {note}." for it, note in notes.items() if it in shown)])
