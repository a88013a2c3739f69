"""Bundles' results in other formats."""

from collections.abc import Iterable, Iterator, Mapping

from solbench_repro.bundle import Bundle, layout
from solbench_repro.choices import ExportFormat, Time
from solbench_repro.documents import json_bytes, json_lines
from solbench_repro.errors import InputError
from solbench_repro.publish.editions import CURRENT
from solbench_repro.publish.entries import Result, entry_of
from solbench_repro.publish.kernelindex import attestation, submission
from solbench_repro.publish.macros import macro_lines
from solbench_repro.publish.scoreboard import Scoreboard
from solbench_repro.publish.sheets import macros_of, sheets_of, spreadsheet_of
from solbench_repro.publish.stamps import TableOptions, source_of, stamp_lines
from solbench_repro.publish.typesetting import csv_lines, latex_lines, markdown_lines

_TYPESETTERS = {ExportFormat.LATEX: latex_lines, ExportFormat.MARKDOWN: markdown_lines}
_FORMATS_OF_OPTION = {
    "baseline": (*_TYPESETTERS, ExportFormat.CSV, ExportFormat.MACROS),
    "label": (ExportFormat.LATEX, ExportFormat.MACROS),
    "caption": (*_TYPESETTERS,),
    "rename": (*_TYPESETTERS,),
    "time": (*_TYPESETTERS, ExportFormat.CSV, ExportFormat.MACROS),
}
TYPESET_FORMATS = (*_TYPESETTERS,)
TABLE_FORMATS = _FORMATS_OF_OPTION["baseline"]


def export(
    bundles: Iterable[Result],
    form: ExportFormat,
    url: str | None = None,
    *,
    baseline: str | None = None,
    label: str | None = None,
    caption: str | None = None,
    time: Time | None = None,
    rename: Mapping[str, str] | None = None,
) -> bytes:
    """`url` is where the bundles are published, for KernelIndex. For copies, see `copy_bundle`.

    With `baseline`, all problems share one table. `read_results` also gives it a campaign's tasks
    that got no bundle. `time` is the one that leads in a table. `rename` gives columns of the
    one table other headings.
    """
    options = TableOptions(
        format=form,
        baseline=baseline,
        label=label,
        caption=caption,
        time=time,
        rename=dict(rename) if rename else None,
    )
    for name, formats in _FORMATS_OF_OPTION.items():
        if getattr(options, name) is not None and form not in formats:
            raise InputError(f"--{name} goes with --format {' or '.join(formats)}. Name one.")
    if rename and baseline is None:
        raise InputError("--rename is for the main table's columns. Add --baseline NAME.")
    match form:
        case ExportFormat.KERNELINDEX:
            return json_bytes(submission(_bundles(bundles), url))
        case ExportFormat.ATTESTATION:
            return json_lines([attestation(bundle, url) for bundle in _bundles(bundles)])
        case ExportFormat.TRACES:
            return b"".join(map(_traces, _bundles(bundles)))
        case ExportFormat.BUNDLE:
            raise InputError(f"The format {form} is written by copy_bundle.")
    return table_file(bundles, options)


def table_file(
    results: Iterable[Result], options: TableOptions, board: Scoreboard | None = None
) -> bytes:
    """`board` is the main table's, from a caller that has it: finding its ties again is slow."""
    if options.format == ExportFormat.CSV:
        lines = [*csv_lines(spreadsheet_of(results, options, CURRENT, board))]
    else:
        entries = [*map(entry_of, results)]
        if options.format == ExportFormat.MACROS:
            # Not from `board`: its columns may be renamed, and no macro is.
            lines = macro_lines(macros_of(entries, options, CURRENT))
        else:
            lines = [*_TYPESETTERS[options.format](sheets_of(entries, options, CURRENT, board))]
        lines += stamp_lines(options, [*map(source_of, entries)])
    return "".join(f"{line}\n" for line in lines).encode()


def _bundles(results: Iterable[Result]) -> Iterator[Bundle]:
    return (result for result in results if isinstance(result, Bundle))


def _traces(bundle: Bundle) -> bytes:
    if bundle.withheld:
        raise InputError(f"{bundle.path} withholds its traces. Export it as csv.")
    with bundle.files() as members:
        return members[layout.TRACES].read()
