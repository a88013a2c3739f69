"""A run's results as named cells, and as the rows that an edition makes of them."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple

from solbench_repro.bundle import Bundle
from solbench_repro.choices import Time
from solbench_repro.publish.editions import CURRENT, Edition
from solbench_repro.publish.grouping import most_open, series_names
from solbench_repro.record.checks import strict_findings
from solbench_repro.record.equivalence import has_two_times, leading_time_of
from solbench_repro.record.evidence import Accuracy, WorkloadEvidence, WorkloadLog
from solbench_repro.record.peaks import peak_facts, peak_figure
from solbench_repro.record.results import suite_estimates
from solbench_repro.record.setup import Method
from solbench_repro.record.speedups import OwnSpeedup
from solbench_repro.record.statistics import Estimate
from solbench_repro.record.timing import SELF_TIMED, suite_label, timing_facts, timing_label
from solbench_repro.record.wording import margin_figure, rate_figures
from solbench_repro.record.yardsticks import Yardsticks, baseline_speedups, rates_of, score_of

SUITE_LABEL = CURRENT.say("mean row")
TIMING_LABEL = CURRENT.say("timing row")
Cells = dict[str, str]
"""Of one row, by their names. One that is absent is empty."""

_ON_THE_LEFT = ("workload", "status", "timing", "flags", "verdict")
_ALWAYS_SHOWN = ("workload", "status", "latency", "latency95")
_OF_THE_REFERENCE = ("speedup", "max_error")
_NUMBER = re.compile(r"-?\d[\d.,]*(e[-+]?\d+)?")


@dataclass(frozen=True)
class Table:
    headings: Sequence[str]
    alignment: str
    """One of l and r for each column."""
    rows: list[Sequence[str]]


class Remark(NamedTuple):
    code: str
    text: str
    is_failure: bool
    workloads: list[int]
    example: int | None = None
    """The workload whose words these are, if the others' have other numbers."""

    @property
    def heading(self) -> str:
        spans = []
        for _, run in groupby(enumerate(self.workloads), lambda it: it[1] - it[0]):
            numbers = [str(number) for _, number in run]
            spans += [f"{numbers[0]}–{numbers[-1]}"] if numbers[2:] else numbers
        example = "" if self.example is None else f", as in #{self.example}"
        return f"{self.code} (#{', '.join(spans)}){example}"


def findings(evidence: Sequence[WorkloadEvidence], logs: Sequence[WorkloadLog]) -> list[Remark]:
    """Each failure and warning once, with the workloads that it applies to."""
    found: dict[tuple[str, str, bool], list[int]] = defaultdict(list)
    for index, (item, log) in enumerate(zip(evidence, logs, strict=True)):
        if item.cause:
            found[item.cause, f"{log.message}\n{log.output}".strip(), True].append(index)
        for code in item.warnings:
            found[code, log.warnings.get(code, ""), False].append(index)
        for name, words in strict_findings(item.checks).items():
            found[name, words, False].append(index)
        if log.self_timed:
            found[SELF_TIMED, log.self_timed, False].append(index)
    return [Remark(*finding, indices) for finding, indices in found.items()]


def folded(remarks: Iterable[Remark]) -> list[Remark]:
    """Those that differ only in their numbers as one, in the first one's words."""
    alike: dict[tuple[str, str], list[Remark]] = defaultdict(list)
    for remark in remarks:
        alike[remark.code, " ".join(_NUMBER.sub("0", remark.text).split())].append(remark)
    return [
        first._replace(
            workloads=sorted(number for it in (first, *others) for number in it.workloads),
            example=first.workloads[0] if others else None,
        )
        for first, *others in alike.values()
    ]


def results_table(
    labels: Sequence[str],
    evidence: Sequence[WorkloadEvidence],
    yardsticks: Yardsticks,
    method: Method,
    edition: Edition = CURRENT,
    time: Time | None = None,
) -> Table:
    """Of the further columns, only those that have something to say."""
    return table_of(*result_cells(labels, evidence, yardsticks, method, edition, time))


def result_cells(
    labels: Sequence[str],
    evidence: Sequence[WorkloadEvidence],
    yardsticks: Yardsticks,
    method: Method,
    edition: Edition = CURRENT,
    time: Time | None = None,
) -> tuple[dict[str, str], list[Cells]]:
    """The headings by their cells' names, and a row for each workload and for their mean."""

    def times(of: Sequence[WorkloadEvidence]) -> Cells:
        call = edition.figures(*_estimates(of, Time.CALL))
        device = edition.figures(*_estimates(of, Time.DEVICE))
        names = "latency", "latency95", "speedup", "device", "device95", "device_speedup"
        cells = dict(zip(names, (*call, *device), strict=True))
        for it, prefix in ((Time.CALL, ""), (Time.DEVICE, "device_")) if edition.is_terse else ():
            speedup = OwnSpeedup.of(of, method.protocol, it)
            cells[f"{prefix}speedup"], cells[f"{prefix}speedup95"] = (
                speedup.figures() if speedup else ("", "")
            )
            cells[f"{prefix}margin"] = margin_figure(_estimates(of, it)[0])
        return cells

    def rates(item: WorkloadEvidence, time: Time, prefix: str) -> Cells:
        names = (prefix + name for name in ("gb_per_s", "tflop_per_s", "roofline"))
        return dict(
            zip(names, rate_figures(rates_of(item, yardsticks.calibration, time)), strict=True)
        )

    lead = lead_of(evidence, edition, time)
    baselines, rows = yardsticks.baselines, []
    scores = score_of(evidence, baselines).workloads if baselines else []
    speedups = baseline_speedups(evidence, baselines) if baselines else []
    for index, (label, item) in enumerate(zip(labels, evidence, strict=True)):
        replayed = Estimate(item.replayed_ns, None) if item.replayed_ns else None
        if lead and item.device:
            replayed = None
        cells = {
            "workload": label,
            "status": item.status,
            **times([item]),
            "forward": forward_figure(item, Time.CALL, edition),
            "device_forward": forward_figure(item, Time.DEVICE, edition),
            "peak": peak_figure(item.peak),
            "reference_peak": peak_figure(item.reference_peak),
            "max_error": error_figure(item.accuracy),
            "timing": timing_label(item) or "",
            "replayed": edition.figures(replayed)[0],
            "host_gaps": _gaps(item),
            **rates(item, Time.CALL, ""),
            **rates(item, Time.DEVICE, "device_"),
            "baseline_speedup": f"{speedups[index]:.2f}×" if speedups and speedups[index] else "",
            "score": f"{scores[index]:.3f}" if scores else "",
            "flags": " ".join(item.warnings),
        }
        rows.append(cells)
    shown = {*_ALWAYS_SHOWN, *_OF_THE_REFERENCE, *(it for row in rows for it in row if row[it])}
    if evidence[0].self_checked:
        # A program has no reference.
        shown -= {*_OF_THE_REFERENCE}
    if edition.is_terse and len({row["timing"] for row in rows} - {""}) == 1:
        # The caption says it.
        shown.remove("timing")
    if all(item.passed for item in evidence) and len(evidence) > 1:
        mean = {"workload": edition.say("mean row"), "timing": suite_label(evidence) or ""}
        rows.append(mean | times(evidence))
    headings = {it: words for it, words in columns_of("run", lead, edition).items() if it in shown}
    if baseline := method.baseline:
        for name in headings.keys() & {"speedup", "device_speedup"}:
            headings[name] += f" ({baseline})"
    return headings, rows


def by_topic(headings: Mapping[str, str], rows: Sequence[Cells]) -> list[Table]:
    """A run's cells as tables that fit a page: one for each time, and one for all else."""
    filled = (it for it in headings if any(row.get(it) for row in rows))
    left = {it: headings[it] for it in filled if it != "flags"}
    first, found = {"workload": left.pop("workload")}, []
    for name in [it for it in left if it in ("latency", "device")]:
        prefix = "device_" if name == "device" else ""
        names = name, f"{name}95", f"{prefix}speedup", f"{prefix}speedup95", f"{prefix}forward"
        own = {it: left.pop(it) for it in names if it in left}
        found.append(table_of(first | own, rows))
    return [*found, table_of(first | left, [row for row in rows if "status" in row])]


def forward_figure(evidence: WorkloadEvidence, time: Time, edition: Edition = CURRENT) -> str:
    ns = evidence.forward_ns_of(time)
    return "" if ns is None else edition.figures(Estimate(ns, None))[0]


def _estimates(
    evidence: Sequence[WorkloadEvidence], time: Time
) -> tuple[Estimate | None, Estimate | None]:
    if evidence[1:]:
        return suite_estimates(evidence, time)
    return evidence[0].latency_of(time), evidence[0].reference_latency_of(time)


def lead_of(
    evidence: Sequence[WorkloadEvidence], edition: Edition, asked: Time | None
) -> Time | None:
    """None for a table with one time, which it calls the latency."""
    has_both = edition.knows_device_time and has_two_times(evidence)
    return leading_time_of(evidence, asked) if has_both else None


def columns_of(kind: str, lead: Time | None, edition: Edition) -> Mapping[str, str]:
    return edition.columns[f"{kind}, by {lead} time" if lead else kind]


def workload_rows(
    bundle: Bundle, phrases: Mapping[str, str], edition: Edition
) -> Iterator[dict[str, Any]]:
    """For a spreadsheet. `phrases` are the edition's for the caveats."""
    record, setup = bundle.record, bundle.predicate.setup
    all_but_timing = "; ".join(words for kind, words in phrases.items() if kind != "timing")
    baselines = record.yardsticks.baselines
    score = baselines and score_of(record.evidence, baselines)
    for index, (label, item) in enumerate(
        zip(edition.labels(bundle), record.evidence, strict=True)
    ):
        rates = rates_of(item, record.yardsticks.calibration)
        low, high = (item.latency and item.latency.interval) or (None, None)
        device_low, device_high = (item.device and item.device.interval) or (None, None)
        yield {
            "problem": bundle.predicate.problem,
            "solution": bundle.predicate.solution,
            "workload": label,
            "uuid": record.workloads and record.workloads[index].uuid,
            "status": item.status,
            "latency_ns": item.latency and item.latency.ns,
            "low95_ns": low,
            "high95_ns": high,
            "reference_latency_ns": item.reference_latency and item.reference_latency.ns,
            "speedup": item.speedup,
            "gb_per_s": rates.gb_per_s,
            "tflop_per_s": rates.tflop_per_s,
            "roofline_share": rates.roofline_share,
            "local_sol_score": score and score.workloads[index],
            "max_absolute_error": item.accuracy and item.accuracy.max_absolute_error,
            "flags": " ".join(item.warnings),
            "verdict": bundle.replication and bundle.replication.workloads[index].verdict,
            "hardware": setup.hardware,
            "protocol": setup.method.protocol,
            "trials": setup.method.first_trials + item.added_trials,
            "clocks_held": bool(setup.clocks and setup.clocks.held),
            "digest": bundle.digest,
            "signer": bundle.signer,
            **timing_facts(item, setup),
            "self_timed_reason": edition.self_timed_reason(item, setup),
            "margin": bundle.replication and bundle.replication.margin,
            "caveats": all_but_timing,
            "device_low95_ns": device_low,
            "device_high95_ns": device_high,
            **device_facts(item, record.yardsticks),
            **forward_facts(item),
            **peak_facts(item),
            "named_baseline": setup.method.baseline,
        }


def device_facts(evidence: WorkloadEvidence, yardsticks: Yardsticks) -> dict[str, Any]:
    """For JSON and spreadsheets."""
    rates = rates_of(evidence, yardsticks.calibration, Time.DEVICE)
    return {
        "device_ns": evidence.device and evidence.device.ns,
        "device_confidence95_ns": evidence.device and evidence.device.interval,
        "reference_device_ns": evidence.reference_device and evidence.reference_device.ns,
        "device_speedup": evidence.speedup_of(Time.DEVICE),
        "device_gb_per_s": rates.gb_per_s,
        "device_tflop_per_s": rates.tflop_per_s,
        "device_roofline_share": rates.roofline_share,
    }


def forward_facts(evidence: WorkloadEvidence) -> dict[str, int | None]:
    """For JSON and spreadsheets. They are null unless the latency is of the backward pass."""
    return {
        "forward_ns": evidence.forward_ns_of(Time.CALL),
        "forward_device_ns": evidence.forward_ns_of(Time.DEVICE),
        "reference_forward_ns": evidence.reference_forward_ns_of(Time.CALL),
        "reference_forward_device_ns": evidence.reference_forward_ns_of(Time.DEVICE),
    }


def side_by_side(group: Sequence[Bundle], time: Time | None = None) -> Table:
    """The latencies of one problem's bundles, each with its interval."""
    runs = [beside_others(bundle.record.evidence, CURRENT) for bundle in group]
    lead = lead_of([item for bundle in group for item in bundle.record.evidence], CURRENT, time)
    return joined_runs(most_open(group).record.labels, series_names(group), runs, CURRENT, lead)


def beside_others(evidence: Sequence[WorkloadEvidence], edition: Edition) -> dict[str, list[str]]:
    """A run's columns by their names: a cell for each workload, for the mean and for the timing."""

    def cell(latency: Estimate | None, otherwise: str) -> str:
        centre, interval, _ = edition.figures(latency)
        return f"{centre} ({interval})" if interval else centre or otherwise

    def column(time: Time) -> list[str]:
        cells = [
            cell(it.latency_of(time), "" if it.passed else it.status)
            + (" !" if it.warnings and (it.passed or not edition.is_terse) else "")
            for it in evidence
        ]
        return [*cells, cell(suite_estimates(evidence, time)[0], ""), suite_label(evidence) or ""]

    columns = {"latency": column(Time.CALL)}
    if edition.knows_device_time and any(item.device for item in evidence):
        columns["device"] = column(Time.DEVICE)
        for name, time in (("bare_latency", Time.CALL), ("bare_device", Time.DEVICE)):
            found = *(it.latency_of(time) for it in evidence), suite_estimates(evidence, time)[0]
            columns[name] = [*(edition.figures(it)[0] for it in found), ""]
    further = {
        "forward": [forward_figure(it, Time.CALL, edition) for it in evidence],
        "device_forward": [forward_figure(it, Time.DEVICE, edition) for it in evidence],
        "peak": [peak_figure(it.peak) for it in evidence],
    }
    return columns | {name: [*cells, "", ""] for name, cells in further.items() if any(cells)}


def legend_of(table: Table, edition: Edition = CURRENT) -> str:
    """For runs side by side."""
    is_flagged = any(cell.endswith(" !") for row in table.rows for cell in row[1:])
    return edition.say("runs' legend") + (edition.say("flag legend") if is_flagged else "")


def joined_runs(
    labels: Sequence[str],
    names: Sequence[str],
    runs: Sequence[Mapping[str, Sequence[str]]],
    edition: Edition,
    lead: Time | None,
) -> Table:
    headings = [edition.columns["runs"]["workload"]]
    columns: list[Sequence[str]] = [
        [*labels, edition.say("mean row") if labels[1:] else "", edition.say("timing row")]
    ]
    for name, run in zip(names, runs, strict=True):
        own = Time.CALL if lead and "device" not in run else lead
        for column, heading in columns_of("runs, for each run", own, edition).items():
            if column in run:
                headings.append(heading.format(name=name))
                columns.append(run[column])
    rows: list[Sequence[str]] = [row for row in zip(*columns, strict=True) if row[0]]
    if edition.is_terse and len({*rows[-1][1:]} - {""}) < 2:
        # The caption gives a timing that all share.
        rows.pop()
    return Table(headings, "l".ljust(len(headings), "r"), rows)


def table_of(headings: Mapping[str, str], rows: Sequence[Cells]) -> Table:
    sides = "".join("l" if name in _ON_THE_LEFT else "r" for name in headings)
    return Table(
        [*headings.values()], sides, [[row.get(it, "") for it in headings] for row in rows]
    )


def _gaps(evidence: WorkloadEvidence) -> str:
    """Only a GPU's timer has a tick, and only a GPU waits for its host."""
    share = evidence.idle_share
    return f"{share:.0%}" if share is not None and evidence.tick_ns else ""


def error_figure(accuracy: Accuracy | None) -> str:
    if accuracy is None or not accuracy.is_measured:
        return ""
    if accuracy.has_nan or accuracy.has_inf:
        return "NaN" if accuracy.has_nan else "Inf"
    return f"{accuracy.max_absolute_error:.1e}"
