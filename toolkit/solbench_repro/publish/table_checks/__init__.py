"""Whether an exported table or macro file still says what the bundles say.

The file is read into cells, which are held against those that each edition makes of the bundles.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from solbench_repro import __version__
from solbench_repro.bundle.outcomes import Outcome
from solbench_repro.choices import ExportFormat, Time
from solbench_repro.documents import read_text
from solbench_repro.errors import InputError
from solbench_repro.publish.editions import CURRENT, RELEASED, Edition
from solbench_repro.publish.entries import Entry, Result, entry_of
from solbench_repro.publish.exports import TABLE_FORMATS
from solbench_repro.publish.scoreboard import Scoreboard
from solbench_repro.publish.sheets import macros_of, scoreboard_of, sheets_of, spreadsheet_of
from solbench_repro.publish.stamps import TableOptions, read_stamp, source_of
from solbench_repro.publish.table_checks import spreadsheets, typeset
from solbench_repro.publish.table_checks.latex import read_latex, read_macros
from solbench_repro.publish.table_checks.markdown import read_markdown
from solbench_repro.publish.table_checks.rows import LayoutError
from solbench_repro.record.wording import count

Results = Sequence[Entry | Outcome]
Origin = tuple[TableOptions, list[str]]
_MAX_MISMATCHES = 20
# Release 0.1.0 wrote no comments at the end, but its captions name the bundles.
_UNSTAMPED = {
    ExportFormat.LATEX: r"(?:\s|%.*\n)*\\begin\{table\}\s*\\centering",
    ExportFormat.MARKDOWN: r"(?:\s|<!--[^>]*-->)*Problem\s",
}


@dataclass(frozen=True)
class TableCheck:
    mismatches: list[str]
    left_out: list[str]
    """The results that the table was not made from."""
    remarks: list[str] = field(default_factory=list)
    """What a reader should know of a table that fits."""


def check_table(path: Path, results: Iterable[Result]) -> TableCheck:
    """It must be, cell for cell, what this release or an earlier one exports."""
    return _check(read_text(path), path, [*map(entry_of, results)])[0]


def scoreboard_behind(text: str, path: Path, results: Results) -> Scoreboard | None:
    """The one that a main table or a macro file was made from. None unless the file fits."""
    if not (fit := _check(text, path, results)[1]):
        return None
    options = fit[1]
    return (
        scoreboard_of(*fit) if options.baseline or options.format == ExportFormat.MACROS else None
    )


def _check(
    text: str, path: Path, entries: Results
) -> tuple[TableCheck, tuple[Results, TableOptions, Edition] | None]:
    if (origin := origin_of(text, str(path))) is None:
        raise InputError(
            f"{path} is not a table as `export` writes it, with its headings and the comments at "
            "its end. Name the exported file itself, with those comments unchanged."
        )
    options, sources = origin
    is_stamped = None if options.format == ExportFormat.CSV else bool(read_stamp(text, str(path)))
    checks, refusal = [], "The release that wrote such tables could not read them."
    for (edition, chosen), asked in _with_times(
        _candidates(entries, sources, options, is_stamped), options
    ):
        try:
            faults, remarks = _compare(text, chosen, asked, edition)
        except LayoutError as error:
            return TableCheck([f"{path}{error}"], []), None
        except InputError as error:
            refusal = str(error)
            continue
        used = set(map(source_of, chosen))
        rest = [_name(it) for it in entries if source_of(it) not in used and not _is_skipped(it)]
        if not faults:
            renamed = (options.rename or {}).items()
            remarks += (f'Its column "{title}" is of {name}.' for name, title in renamed)
            return TableCheck([], rest, remarks), (chosen, asked, edition)
        checks.append(TableCheck([f"{path}{fault}" for fault in faults], rest))
    refused = TableCheck([f"{path} cannot be made from these results. {refusal}"], [])
    nearest = min(checks, key=lambda check: len(check.mismatches), default=refused)
    return replace(nearest, mismatches=_explained(nearest.mismatches, origin, entries)), None


def origin_of(text: str, name: str) -> Origin | None:
    """How a file was exported, and from what. None if it is no export."""
    if (stamp := read_stamp(text, name)) and stamp[0].format in TABLE_FORMATS:
        return stamp
    for form, start in _UNSTAMPED.items():
        if re.match(start, text) and re.search(r"Signed\s+records:", text):
            return TableOptions(format=form), re.findall(r"\s([0-9a-f]{12})[,.]", text)
    return spreadsheets.origin_of(text)


def _compare(
    text: str, results: Results, options: TableOptions, edition: Edition
) -> tuple[list[str], list[str]]:
    """The faults, each to follow the file's name, and the remarks."""
    if options.format == ExportFormat.CSV:
        return spreadsheets.compare(text, spreadsheet_of(results, options, edition))
    if options.format == ExportFormat.MACROS:
        return [*typeset.macro_faults(read_macros(text), macros_of(results, options, edition))], []
    read = read_latex if options.format == ExportFormat.LATEX else read_markdown
    sheets = sheets_of(results, options, edition)
    return [*typeset.sheet_faults(read(text), sheets, options.format)], []


def _candidates(
    results: Results, sources: list[str], options: TableOptions, is_stamped: bool | None
) -> Iterator[tuple[Edition, Results]]:
    """Each edition that can have written it, with each choice of results in its words."""
    for edition in (CURRENT, *RELEASED):
        if is_stamped not in (None, edition.is_stamped):
            continue
        if options.rename and edition is not CURRENT:
            continue
        if options.time and not edition.knows_device_time:
            continue
        if options.baseline is not None and "main" not in edition.columns:
            continue
        for chosen in _choices(results, sources):
            if edition is CURRENT:
                yield edition, chosen
            elif all(edition in it.released for it in chosen if isinstance(it, Entry)):
                yield edition, [_worded(it, edition) for it in chosen]


def _with_times(
    candidates: Iterable[tuple[Edition, Results]], options: TableOptions
) -> Iterator[tuple[tuple[Edition, Results], TableOptions]]:
    """A spreadsheet says which time it goes by, but not whether that was asked for."""
    for candidate in candidates:
        yield candidate, options
        if options.format == ExportFormat.CSV and options.baseline and candidate[0] is CURRENT:
            yield from ((candidate, options.model_copy(update={"time": it})) for it in Time)


def _worded(result: Entry | Outcome, edition: Edition) -> Entry | Outcome:
    return (
        replace(result, wording=result.released[edition]) if isinstance(result, Entry) else result
    )


def _choices(results: Results, sources: list[str]) -> Iterator[Results]:
    """A table may be of some of the results, or of bundles that were named one by one."""
    known = {source_of(result): result for result in results}
    if listed := [known[source] for source in sources if source in known]:
        yield listed
        yield [replace(it, filed_as=None) for it in listed if isinstance(it, Entry)]
    yield results


def _explained(mismatches: list[str], origin: Origin, results: Results) -> list[str]:
    options, sources = origin
    if len(mismatches) > _MAX_MISMATCHES:
        more = f"{len(mismatches) - _MAX_MISMATCHES} more places differ."
        mismatches = [*mismatches[:_MAX_MISMATCHES], more]
    remarks = []
    if absent := sorted(set(sources) - set(map(source_of, results))):
        remarks.append(
            f"It was made from {count(len(absent), 'bundle')} that these results lack, such as "
            f"{absent[0]}. If they were run again since, export it again."
        )
    elif any(isinstance(it, Entry) and it.withholds for it in results):
        remarks.append("What is withheld cannot be shown: the table must be of the public copy.")
    if options.release not in (__version__, *(edition.release for edition in RELEASED)):
        remarks.append(f"Release {options.release} exported it, and this is {__version__}.")
    return [*mismatches[:-1], " ".join([mismatches[-1], *remarks])]


def _is_skipped(result: Entry | Outcome) -> bool:
    return isinstance(result, Outcome) and result.state == "skipped"


def _name(result: Entry | Outcome) -> str:
    names = result.names if isinstance(result, Entry) else (result.problem, result.solution)
    return " on ".join(reversed(names))
