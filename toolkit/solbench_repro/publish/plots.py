"""The figures of one problem, and of one run."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from statistics import median
from typing import Any, NamedTuple

from matplotlib.figure import Figure

from solbench_repro.bundle import Bundle
from solbench_repro.choices import Time
from solbench_repro.kernelindex.naming import short_digest
from solbench_repro.publish.drawing import (
    GUIDE,
    TEXT_WIDTH,
    Plot,
    log_scale,
    plain_ticks,
    series_label,
    series_style,
    shortened,
)
from solbench_repro.publish.escaping import one_line
from solbench_repro.publish.grouping import most_open, series_names, setup_remarks
from solbench_repro.record.equivalence import has_two_times, leading_time_of, other_time
from solbench_repro.record.evidence import Peak
from solbench_repro.record.peaks import CLAIMED
from solbench_repro.record.reading import Reader
from solbench_repro.record.statistics import Estimate, whole_ns
from solbench_repro.record.telemetry import Reading
from solbench_repro.record.timing import suite_label

_MAX_NAMED_TICKS = 12
_WIDE = TEXT_WIDTH, 2.8
# Operations for each byte. The ridge of a GPU lies higher, and an elementwise kernel far lower.
_COMPUTE_BOUND = 32


class Series(NamedTuple):
    label: str
    latencies: list[Estimate | None]
    style: dict[str, Any]


class DrawnRun(NamedTuple):
    name: str
    bundle: Bundle
    label: str
    style: dict[str, Any]


class Throughput(NamedTuple):
    unit: str
    amounts: list[float]
    """For each workload. Over a latency in nanoseconds, they are in `unit`."""
    ceiling: str


class Drawn(NamedTuple):
    """One problem's runs, in one of their times."""

    group: Sequence[Bundle]
    runs: Sequence[DrawnRun]
    time: Time
    noun: str


def problem_plots(
    group: Sequence[Bundle], order: Sequence[str] = (), time: Time | None = None
) -> Iterator[Plot]:
    """With the `order` of the main figures' series, each solution looks as it does there."""
    evidence = [item for bundle in group for item in bundle.record.evidence]
    if not any(item.passed for item in evidence):
        return
    lead, has_both = leading_time_of(evidence, time), has_two_times(evidence)
    drawn = Drawn(group, _runs(group, order), lead, f"{lead} time" if has_both else "latency")
    yield Plot(
        "latency", f"{drawn.noun.capitalize()}, with 95% intervals.", partial(_latency, drawn)
    )
    if has_both:
        other = drawn._replace(time=other_time(lead), noun=f"{other_time(lead)} time")
        caption = f"{other.noun.capitalize()}, with 95% intervals."
        yield Plot(f"{other.time}-time", caption, partial(_latency, other))
    if measure := _throughput_of(group):
        caption = f"Throughput{f' in {drawn.noun}' if has_both else ''}, with 95% intervals."
        yield Plot("throughput", caption, partial(_throughput, drawn, measure))
    if any(item.peak for item in evidence):
        yield Plot(
            "memory", "The memory that a call needs beyond its inputs.", partial(_memory, drawn)
        )
    caption = (
        f"Every timed call, against its workload's {drawn.noun}. Dots are the trials' medians."
    )
    yield Plot("samples", caption, partial(_samples, drawn), _WIDE)


def telemetry_plot(bundle: Bundle) -> Plot | None:
    if bundle.predicate.setup.clocks is None:
        return None
    with bundle.files() as members:
        readings = Reader(members, bundle.predicate.rules).telemetry()
    caption = "The GPU during the run. Shaded: the solution's timed calls."
    name = f"telemetry-{short_digest(bundle.digest)}"
    return Plot(name, caption, partial(_telemetry, bundle, readings), _WIDE)


def _sizes(group: Sequence[Bundle]) -> tuple[list[int], str] | None:
    """The product of the axes that vary, if that puts the workloads on a logarithmic scale."""
    workloads = most_open(group).record.workloads or []
    names = dict.fromkeys(name for workload in workloads for name in workload.axes)
    varying = [name for name in names if len({w.axes.get(name) for w in workloads}) > 1]
    sizes = [math.prod(workload.axes.get(name, 1) for name in varying) for workload in workloads]
    if not varying or not 0 < min(sizes) < max(sizes) < 2**100:
        return None
    return sizes, " × ".join(varying)


def reference_curves(
    group: Sequence[Bundle], time: Time = Time.CALL
) -> dict[str, list[Estimate | None]]:
    """One for each set-up: the median of what its runs measured, within all of their intervals."""
    runs = defaultdict(list)
    for remark, bundle in zip(setup_remarks(group), group, strict=True):
        runs[_reference_name(bundle, remark)].append(
            [item.reference_latency_of(time) for item in bundle.record.evidence]
        )

    def middle(timed: list[Estimate]) -> Estimate | None:
        bounds = [bound for it in timed for bound in it.interval or (it.ns,)]
        centre = whole_ns(median(it.ns for it in timed)) if timed else 0
        return Estimate(centre, (min(bounds), max(bounds))) if timed else None

    return {
        name: [middle([*filter(None, workload)]) for workload in zip(*runs[name], strict=True)]
        for name in sorted(runs)
    }


def _reference_name(bundle: Bundle, remark: str) -> str:
    baseline = bundle.predicate.setup.method.baseline
    name = f"reference {baseline.words}" if baseline else "reference"
    return f"{name} ({remark})" if remark else name


def _reference_style(index: int) -> dict[str, Any]:
    return series_style(0) | {"color": "#888888", "marker": "x+1234"[index % 6], "linestyle": ":"}


def _peak_series(drawn: Drawn) -> Iterator[Series]:
    """Its estimates are of bytes."""

    def series(name: str, peaks: list[Peak | None], style: dict[str, Any]) -> Series:
        is_claimed = any(it and not it.is_witnessed for it in peaks)
        label = series_label(f"{name} ({CLAIMED})" if is_claimed else name)
        return Series(label, [it and Estimate(it.bytes, None) for it in peaks], style)

    for name, bundle, _, style in drawn.runs:
        yield series(name, [item.peak for item in bundle.record.evidence], style)
    references = {
        _reference_name(bundle, remark): [item.reference_peak for item in bundle.record.evidence]
        for remark, bundle in sorted(
            zip(setup_remarks(drawn.group), drawn.group, strict=True),
            key=lambda it: (it[1].passed, it[1].digest),
        )
    }
    for index, name in enumerate(sorted(references.keys() - {run.name for run in drawn.runs})):
        yield series(name, references[name], _reference_style(index))


def _runs(group: Sequence[Bundle], order: Sequence[str]) -> list[DrawnRun]:
    named = dict(zip(series_names(group), group, strict=True))
    places = order if named.keys() <= set(order) and not group[0].original else sorted(named)
    return [
        DrawnRun(name, it, series_label(name, [suite_label(it.record.evidence)]), series_style(n))
        for n, name in enumerate(places)
        if (it := named.get(name))
    ]


def _series(group: Sequence[Bundle], runs: Sequence[DrawnRun], time: Time) -> Iterator[Series]:
    for _, bundle, label, style in runs:
        yield Series(label, [item.latency_of(time) for item in bundle.record.evidence], style)
    if len(group) == 1 and (original := group[0].original):
        yield Series(
            "original", [item.latency_of(time) for item in original.evidence], series_style(1)
        )
    # A solution of that name is the reference, and is drawn already.
    drawn = {run.name for run in runs}
    curves = (it for it in reference_curves(group, time).items() if it[0] not in drawn)
    for index, (name, latencies) in enumerate(curves):
        yield Series(series_label(name), latencies, _reference_style(index))


def _throughput_of(group: Sequence[Bundle]) -> Throughput | None:
    works = [item.work for item in min(group, key=lambda it: it.digest).record.evidence]
    moved = [float(it.bytes.value) for it in works if it and it.bytes and it.bytes.value]
    flops = [float(it.flops.value) for it in works if it and it.flops and it.flops.value]
    if len(flops) == len(works) and sum(flops) > _COMPUTE_BOUND * sum(moved):
        ceiling = "" if any(it and it.narrow for it in works) else "matrix_tflop_per_s"
        return Throughput("TFLOP/s", [count / 1e3 for count in flops], ceiling)
    return Throughput("GB/s", moved, "bandwidth_gb_per_s") if len(moved) == len(works) else None


def _latency(drawn: Drawn, figure: Figure) -> None:
    axes = _against_size(drawn, figure, lambda workload, ns: ns / 1e3)
    axes.set(ylabel=f"{drawn.noun} (µs)", yscale="log")
    low, high = axes.get_ylim()
    if high < 3 * low:
        axes.set(yscale="linear", ylim=(0, high))
    else:
        log_scale(axes, "y")


def _memory(drawn: Drawn, figure: Figure) -> None:
    axes = _against_size(drawn, figure, lambda workload, size: size / 2**20, _peak_series(drawn))
    axes.set(ylabel="peak memory (MiB)", ylim=(0, 1.05 * axes.get_ylim()[1]))


def _throughput(drawn: Drawn, measure: Throughput, figure: Figure) -> None:
    group = drawn.group
    axes = _against_size(drawn, figure, lambda workload, ns: measure.amounts[workload] / max(ns, 1))
    cards = [card.best for it in group if (card := it.record.yardsticks.calibration)]
    if cards and measure.ceiling and len({it.predicate.setup.hardware for it in group}) == 1:
        best = max(getattr(card, measure.ceiling) for card in cards)
        name = "bfloat16 ceiling" if measure.unit == "TFLOP/s" else "measured ceiling"
        axes.axhline(best, **GUIDE, label=series_label(name))
    kind = "throughput" if drawn.noun == "latency" else f"{drawn.time} throughput"
    axes.set(ylabel=f"{kind} ({measure.unit})", ylim=(0, 1.05 * axes.get_ylim()[1]))


def _against_size(
    drawn: Drawn,
    figure: Figure,
    value_of: Callable[[int, int], float],
    series: Iterator[Series] | None = None,
) -> Any:
    """`value_of` takes a workload's number and its figure in a series: by default, a latency."""
    axes: Any = figure.subplots()
    group, runs, time, _ = drawn
    sizes, label = _sizes(group) or (list(range(group[0].predicate.workloads)), "")
    for name, latencies, style in series or _series(group, runs, time):
        points = sorted(
            (float(size), *(value_of(index, ns) for ns in (it.ns, *(it.interval or [it.ns] * 2))))
            for index, (size, it) in enumerate(zip(sizes, latencies, strict=True))
            if it
        )
        if points:
            errors = [(y - min(bounds), max(bounds) - y) for _, y, *bounds in points]
            places, values, *_ = zip(*points, strict=True)
            line = {} if label else {"linestyle": ""}
            bars = {"yerr": [*zip(*errors, strict=True)], "elinewidth": 0.8, "capsize": 1.5}
            axes.errorbar(places, values, **bars, **style | line, label=name)
    axes.set(xlabel=shortened(label, 48) or "workload")
    if label:
        axes.set_xscale("log", base=2)
        axes.xaxis.get_major_locator().set_params(numticks=6)
        plain_ticks(axes.xaxis)
    else:
        axes.xaxis.get_major_locator().set_params(integer=True, min_n_ticks=1)
    return axes


def _samples(drawn: Drawn, figure: Figure) -> None:
    group, runs, time, noun = drawn
    axes: Any = figure.subplots()
    width = 0.8 / len(group)
    for index, (_, bundle, label, style) in enumerate(runs):
        places, calls, dots = [], [], []
        for workload, item in enumerate(bundle.record.evidence):
            if latency := item.latency_of(time):
                places.append(workload - 0.4 + width * (index + 0.5))
                trials = [
                    [100 * ns / latency.ns for ns in t.samples_ns] for t in item.trials_of(time)
                ]
                calls.append([share for trial in trials for share in trial])
                dots += [(places[-1], median(trial)) for trial in trials]
        if not places:
            continue
        line = {"color": style["color"], "linewidth": 0.8}
        axes.boxplot(
            calls,
            positions=places,
            widths=0.8 * width,
            whis=(1, 99),
            showfliers=False,
            manage_ticks=False,
            **dict.fromkeys(("boxprops", "whiskerprops", "capprops", "medianprops"), line),
        )
        dotted = style | {"linestyle": "", "markersize": 3}
        axes.plot(*zip(*dots, strict=True), **dotted, label=label)
    labels = most_open(group).record.labels
    if len(labels) <= _MAX_NAMED_TICKS and sum(map(len, labels)) < 70:
        axes.set_xticks(range(len(labels)), map(one_line, labels))
    else:
        axes.xaxis.get_major_locator().set_params(integer=True, min_n_ticks=1)
    axes.set(xlabel="workload (boxes: quartiles; whiskers: 1st and 99th percentile)")
    axes.set(ylabel=f"% of the {noun}", xlim=(-0.5, len(labels) - 0.5))
    axes.grid(False, axis="x")


def _telemetry(bundle: Bundle, readings: list[Reading], figure: Figure) -> None:
    sensors = {"sm_mhz": "SM (MHz)", "temperature_c": "°C", "power_watts": "power (W)"}
    windows = [trial.window_s for item in bundle.record.evidence for trial in item.trials]
    spans = [(start, end - start) for start, end in windows]
    # A reference that was timed for an earlier solution may lie hours before.
    lent = [it.window_s[1] for item in bundle.record.evidence for it in item.reference_trials]
    start = max((end for end in lent if windows and end < min(windows)[0]), default=-1)
    readings = [reading for reading in readings if reading.time_s > start]
    rows: Any = figure.subplots(len(sensors), sharex=True)
    for axes, (sensor, label) in zip(rows, sensors.items(), strict=True):
        values = [getattr(reading, sensor) for reading in readings]
        axes.plot(
            [reading.time_s for reading in readings],
            values,
            color=series_style(0)["color"],
            linewidth=1,
        )
        axes.broken_barh(
            spans, (0, 1), transform=axes.get_xaxis_transform(), color="#0000001a", linewidth=0
        )
        axes.set(ylabel=label, ylim=(0, 1.15 * max(filter(None, values), default=1)))
    rows[-1].set_xlabel("seconds")
    figure.align_ylabels()
