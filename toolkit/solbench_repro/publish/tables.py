"""Results as rows of text, before any format's escaping."""

from collections.abc import Sequence
from dataclasses import dataclass

from solbench_repro.bundle import Bundle
from solbench_repro.record.evidence import WorkloadEvidence
from solbench_repro.record.results import suite_estimates
from solbench_repro.record.wording import figures, finding_words, ratio_figures

SUITE_LABEL = "geometric mean"


@dataclass(frozen=True)
class Table:
    headings: Sequence[str]
    alignment: str
    """One of l and r for each column."""
    rows: list[Sequence[str]]


def results_table(labels: Sequence[str], evidence: Sequence[WorkloadEvidence]) -> Table:
    rows = [
        [label, item.status, *figures(item.latency, item.reference_latency), _error(item)]
        for label, item in zip(labels, evidence, strict=True)
    ]
    latency, reference = suite_estimates(evidence)
    if latency and len(evidence) > 1:
        rows.append([SUITE_LABEL, "", *figures(latency, reference), ""])
    headings = ["Workload", "Status", "Latency", "95% interval", "Speed-up", "Max error"]
    if not any(item.warnings for item in evidence):
        return Table(headings, "llrrrr", [*rows])
    flags = [*(" ".join(item.warnings) for item in evidence), ""]
    flagged = zip(rows, flags, strict=False)
    return Table([*headings, "Flags"], "llrrrrl", [[*row, words] for row, words in flagged])


def replication_table(bundle: Bundle) -> Table:
    assert bundle.original and bundle.replication
    findings, record = bundle.replication, bundle.record
    rows: list[Sequence[str]] = [
        [
            label,
            *(figures(side.latency)[0] or side.status for side in sides),
            *ratio_figures(finding.ratio, finding.confidence95),
            finding_words(finding),
        ]
        for label, finding, *sides in zip(
            record.labels,
            findings.workloads,
            bundle.original.evidence,
            record.evidence,
            strict=True,
        )
    ]
    if suite := findings.suite:
        ratio = ratio_figures(suite.ratio, suite.confidence95)
        rows.append([SUITE_LABEL, "", "", *ratio, finding_words(suite)])
    headings = ["Workload", "Original", "Rerun", "Ratio", "95% interval", "Verdict"]
    return Table(headings, "lrrrrl", rows)


def _error(evidence: WorkloadEvidence) -> str:
    accuracy = evidence.accuracy
    if accuracy is None:
        return ""
    if accuracy.has_nan or accuracy.has_inf:
        return "NaN" if accuracy.has_nan else "Inf"
    return f"{accuracy.max_absolute_error:.1e}"
