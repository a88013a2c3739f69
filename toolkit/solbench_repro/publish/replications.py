"""A rerun beside the bundle that it repeats, as a table."""

from collections.abc import Sequence

from solbench_repro.bundle import Bundle
from solbench_repro.choices import Time
from solbench_repro.publish.editions import CURRENT, Edition
from solbench_repro.publish.tables import Cells, Table, columns_of, lead_of, table_of
from solbench_repro.record.evidence import WorkloadEvidence
from solbench_repro.record.replication import RerunFinding
from solbench_repro.record.results import suite_estimates
from solbench_repro.record.statistics import Estimate
from solbench_repro.record.timing import suite_label
from solbench_repro.record.wording import quotient, ratio_figures


def replication_table(bundle: Bundle, edition: Edition = CURRENT) -> Table:
    assert bundle.original and bundle.replication
    runs, rows = (bundle.original.evidence, bundle.record.evidence), []
    # The time that the verdict rests on comes first.
    by_device = any(finding.device_ratio for finding in bundle.replication.workloads)
    lead = lead_of([*runs[0], *runs[1]], edition, Time.DEVICE if by_device else Time.CALL)

    def judged(finding: RerunFinding, shown: tuple[str, str]) -> Cells:
        of_trials = ratio_figures(finding.ratio, finding.confidence95)
        return {
            "latency_ratio": shown[0],
            "latency_ratio95": shown[1],
            "trials_ratio": of_trials[0],
            "trials_ratio95": of_trials[1],
            "verdict": edition.finding(finding),
        }

    for label, finding, before, after in zip(
        edition.labels(bundle), bundle.replication.workloads, *runs, strict=True
    ):
        cells = {
            "workload": label,
            "original_latency": edition.figures(before.latency)[0] or before.status,
            "latency": edition.figures(after.latency)[0] or after.status,
        }
        for name, item in (("original_device", before), ("device", after)):
            cells[name] = edition.figures(item.device)[0] if item.passed else item.status
        device = _ratio(before.device, after.device, finding.device_confidence95)
        cells["device_ratio"], cells["device_ratio95"] = device
        ratio = _ratio(before.latency, after.latency, finding.confidence95)
        rows.append(cells | judged(finding, ratio))
    if suite := bundle.replication.suite:
        cells = {"workload": edition.say("mean row")}
        cells |= judged(suite, ratio_figures(suite.ratio, suite.confidence95))
        if edition.shows_rerun_means:
            cells |= _rerun_means(runs, suite, edition)
        rows.append(cells)
    if label := edition.say("timing row"):
        original, rerun = (suite_label(run) or "" for run in runs)
        first = "device" if lead is Time.DEVICE else "latency"
        rows.append({"workload": label, f"original_{first}": original, first: rerun})
    return table_of(columns_of("rerun", lead, edition), rows)


def _rerun_means(
    runs: Sequence[Sequence[WorkloadEvidence]], suite: RerunFinding, edition: Edition
) -> Cells:
    """Over the workloads that passed both times. As in their rows, a ratio is of what is shown."""
    timed = [pair for pair in zip(*runs, strict=True) if all(it.passed for it in pair)]
    cells: Cells = {}
    for name, time, ratio, interval in (
        ("latency", Time.CALL, suite.ratio, suite.confidence95),
        ("device", Time.DEVICE, suite.device_ratio, suite.device_confidence95),
    ):
        if ratio:
            before, after = (suite_estimates(run, time)[0] for run in zip(*timed, strict=True))
            cells[f"original_{name}"] = edition.figures(before)[0]
            cells[name] = edition.figures(after)[0]
            cells[f"{name}_ratio"], cells[f"{name}_ratio95"] = _ratio(before, after, interval)
    return cells


def _ratio(
    base: Estimate | None, other: Estimate | None, interval: tuple[float, float] | None
) -> tuple[str, str]:
    return ratio_figures(*quotient(base.ns, other.ns, interval)) if base and other else ("", "")
