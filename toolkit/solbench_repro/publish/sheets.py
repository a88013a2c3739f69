"""What an export holds. `export` writes it out, and `verify --table` holds a file against it."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from operator import itemgetter

from solbench_repro.choices import Time
from solbench_repro.kernelindex.naming import kebab, short_digest
from solbench_repro.problem.solution_names import REFERENCE
from solbench_repro.publish import main_csv, main_table
from solbench_repro.publish.editions import Edition
from solbench_repro.publish.entries import Entry, Result, entries_in
from solbench_repro.publish.grouping import by_problem, series_names
from solbench_repro.publish.macros import macro_values
from solbench_repro.publish.scoreboard import Scoreboard
from solbench_repro.publish.stamps import TableOptions
from solbench_repro.publish.tables import Table, joined_runs, legend_of
from solbench_repro.publish.typesetting import Cell, Sheet, Spreadsheet
from solbench_repro.record.equivalence import leading_time
from solbench_repro.record.timing import WITNESSED


def sheets_of(
    results: Iterable[Result],
    options: TableOptions,
    edition: Edition,
    board: Scoreboard | None = None,
) -> list[Sheet]:
    if options.baseline is None:
        sheets = [
            *_for_each_problem(entries_in(results), options.label or "tab", edition, options.time)
        ]
    else:
        board, label = board or scoreboard_of(results, options, edition), options.label
        sheets = [main_table.main_table(board, label or main_table.DEFAULT_LABEL, edition)]
    if options.caption:
        return [replace(it, caption=f"{options.caption} {it.caption}") for it in sheets]
    return sheets


def spreadsheet_of(
    results: Iterable[Result],
    options: TableOptions,
    edition: Edition,
    board: Scoreboard | None = None,
) -> Spreadsheet:
    if options.baseline is None:
        rows = (row for entry in entries_in(results) for row in entry.wording.spreadsheet)
        return Spreadsheet(edition.columns["workloads csv"], rows)
    board = board or scoreboard_of(results, options, edition)
    headings = main_csv.csv_headings(board, edition)
    return Spreadsheet(headings, map(itemgetter(*headings), main_csv.csv_rows(board, edition)))


def macros_of(results: Iterable[Result], options: TableOptions, edition: Edition) -> dict[str, str]:
    return macro_values(scoreboard_of(results, options, edition), options.label, edition)


def scoreboard_of(results: Iterable[Result], options: TableOptions, edition: Edition) -> Scoreboard:
    time = options.time if edition.knows_device_time else Time.CALL
    return Scoreboard(
        results,
        options.baseline or REFERENCE,
        time,
        titles=options.rename,
        groups_samples=edition.groups_samples,
    )


def _for_each_problem(
    entries: Iterable[Entry], prefix: str, edition: Edition, time: Time | None
) -> Iterator[Sheet]:
    uses: Counter[str] = Counter()
    for group in by_problem(entries):
        caption, table = _captioned(group, edition, time)
        uses[name := kebab(group[0].predicate.problem)] += 1
        label = f"{prefix}:{name}:{uses[name]}" if uses[name] > 1 else f"{prefix}:{name}"
        rows = [[Cell(text) for text in row] for row in table.rows]
        yield Sheet(
            caption, label if edition.is_stamped else "", table.headings, table.alignment, rows
        )


def _captioned(group: list[Entry], edition: Edition, asked: Time | None) -> tuple[str, Table]:
    time = leading_time((it for entry in group for it in entry.trials), asked)
    names = series_names(group)
    if group[1:]:
        labels = max(group, key=lambda entry: entry.names_workloads).wording.labels
        has_both = edition.knows_device_time and any(entry.has_two_times for entry in group)
        runs = [entry.wording.beside_others for entry in group]
        table = joined_runs(labels, names, runs, edition, time if has_both else None)
        remarks = legend_of(table, edition)
    else:
        remarks, table = group[0].wording.alone[time]
    named = [*zip(names, group, strict=True)]
    caption = edition.say(
        "run caption",
        problem=group[0].predicate.problem,
        conditions="; ".join(edition.caption_conditions(entry.predicate.setup for entry in group)),
        bundles=edition.say("bundles" if group[1:] else "one bundle"),
        records=", ".join(f"{name} {short_digest(entry.digest)}" for name, entry in named),
        caveats="".join(_caveats(named, edition)),
        remarks=remarks,
    )
    return caption.rstrip(), table


def _caveats(named: list[tuple[str, Entry]], edition: Edition) -> Iterator[str]:
    """Those that all runs share are said once."""
    first = named[0][1].wording
    in_remarks = first.verdict if edition.is_terse and not named[1:] else ""
    own = [(name, [it for it in run.wording.caveats if it != in_remarks]) for name, run in named]
    shared = [it for it in first.caveats if edition.is_terse and all(it in s for _, s in own)]
    if first.timing in shared:
        is_witnessed = first.timing == WITNESSED
        yield edition.say("all witnessed" if is_witnessed else "all timing", details=first.timing)
    if further := [it for it in shared if it != first.timing]:
        yield edition.say("all c", details="; ".join(further))
    for name, caveats in own:
        if rest := [it for it in caveats if it not in shared]:
            yield edition.say("run's caveats", name=name, caveats="; ".join(rest))
