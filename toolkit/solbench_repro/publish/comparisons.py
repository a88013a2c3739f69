"""A comparison's tables, and the whole of it as Markdown for a pull request's comment."""

from collections.abc import Iterator, Sequence

from solbench_repro.bundle.caveats import Caveats
from solbench_repro.choices import Time
from solbench_repro.publish.escaping import markdown
from solbench_repro.publish.tables import SUITE_LABEL, Table, forward_figure
from solbench_repro.publish.typesetting import markdown_table
from solbench_repro.record.equivalence import other_time
from solbench_repro.record.peaks import peak_figure
from solbench_repro.record.statistics import Estimate
from solbench_repro.record.wording import conditions, figures, ratio_figures
from solbench_repro.review.comparing import Comparison, Contrast, Pair


def ratio_tables(comparison: Comparison) -> Iterator[tuple[Table, list[int]]]:
    """With the numbers of their rows: each time, the leading one first, and then memory."""
    times = [comparison.time]
    if comparison.has_two_times:
        times.append(other_time(comparison.time))
    for time in times:
        rows, numbers = _rows(comparison, time)
        if rows:
            first = f"{time.title()} time" if comparison.has_two_times else "Workload"
            headings = [first, "Base", "Other", "Ratio", "95% interval", ""]
            yield Table(headings, "lrrrrl", rows), numbers
    time = comparison.time
    forward = f"Forward pass, {time} time" if comparison.has_two_times else "Forward pass"
    for headings, cells in (
        ([forward, "Base", "Other", "Ratio"], lambda pair: _forward_cells(pair, time)),
        (["Peak memory", "Base", "Other", "Ratio", "Reference"], _peak_cells),
    ):
        found = ((number, it.label, cells(it)) for number, it in enumerate(comparison.workloads))
        if filled := {number: [label, *row] for number, label, row in found if any(row)}:
            yield Table(headings, "l".ljust(len(headings), "r"), [*filled.values()]), [*filled]


def _forward_cells(pair: Pair, time: Time) -> list[str]:
    sides = pair.base, pair.other
    ratio = _ratio(*(side.forward_ns_of(time) for side in sides))
    return [*(forward_figure(side, time) for side in sides), ratio]


def _peak_cells(pair: Pair) -> list[str]:
    base, other = pair.base, pair.other
    ratio, reference = _ratio(base.peak_bytes, other.peak_bytes), other.reference_peak
    return [peak_figure(base.peak), peak_figure(other.peak), ratio, peak_figure(reference)]


def _ratio(base: int | None, other: int | None) -> str:
    return ratio_figures(other / base, None)[0] if base and other is not None else ""


def obstacle_words(comparison: Comparison) -> str:
    return f"Not comparable: they differ in {' and '.join(comparison.obstacles)}."


def comparison_markdown(comparison: Comparison, verdict: str = "") -> str:
    """It names bundles by their digests, since their paths mean nothing to a comment's readers."""
    base, other = comparison.base, comparison.other
    names = other.predicate.solution, base.predicate.solution, other.predicate.problem
    lines = [f"### {markdown('{} against {} on {}'.format(*names))}", ""]
    if headline := obstacle_words(comparison) if comparison.obstacles else verdict:
        lines += [f"**{markdown(headline)}**", ""]
    for table, _ in ratio_tables(comparison):
        rows = (map(markdown, row) for row in table.rows)
        lines += [*markdown_table(table.headings, table.alignment, rows), ""]
    facts = ["A ratio above 1 is slower than the base.", *comparison.remarks]
    facts.append(f"Conditions: {conditions(other.predicate.setup)}")
    for name, side in (("Base", base), ("Other", other)):
        facts.append(f"{name}: {'; '.join([side.digest, *Caveats(side).phrases()])}")
    facts += [f"{it.aspect.title()}: {it.words}" for it in comparison.differences if it.words]
    return "\n".join([*lines, *(f"- {markdown(words)}" for words in facts), "", ""])


def _rows(comparison: Comparison, time: Time) -> tuple[list[Sequence[str]], list[int]]:
    def cells(contrast: Contrast) -> list[str]:
        reading = "unsure (one trial)" if contrast.reading == "unsure" else contrast.reading
        return [*ratio_figures(contrast.latency_ratio, contrast.latency_ratio95), reading]

    rows: list[Sequence[str]] = []
    numbers, is_device = [], time is Time.DEVICE
    for number, pair in enumerate(comparison.workloads):
        has_failure = not pair.contrast.latency_ratio
        contrast = pair.device if is_device and not has_failure else pair.contrast
        if contrast and (time is comparison.time or not has_failure):
            sides = (figures(it.latency_of(time))[0] or it.status for it in (pair.base, pair.other))
            rows.append([pair.label, *sides, *cells(contrast)])
            numbers.append(number)
    if (suite := comparison.device_suite if is_device else comparison.suite) and rows[1:]:
        means = (figures(Estimate(ns, None))[0] for ns in suite.latencies_ns or ())
        rows.append([SUITE_LABEL, *means, *cells(suite)])
        numbers.append(len(numbers))
    return rows, numbers
