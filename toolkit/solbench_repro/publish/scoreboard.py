"""Many solutions on many problems, each against one baseline. Tables, macros and figures show it.

Nothing here depends on the order in which the results were named.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from statistics import median
from typing import NamedTuple

from solbench_repro.bundle.outcomes import Outcome
from solbench_repro.choices import Baseline, Time
from solbench_repro.errors import InputError
from solbench_repro.kernelindex.naming import short_digest
from solbench_repro.problem.solution_names import REFERENCE
from solbench_repro.publish.entries import Entry, Result, entry_of
from solbench_repro.publish.grouping import by_problem
from solbench_repro.publish.samples import Samples
from solbench_repro.record.equivalence import choose_time
from solbench_repro.record.replication import clocks_differ
from solbench_repro.record.samples import Sample, sample_numbers, samples_among
from solbench_repro.record.statistics import whole_ns
from solbench_repro.review.comparing import (
    Contrast,
    Match,
    Times,
    counts_of,
    is_reordered,
    mean_contrast,
    set_apart,
    unbeaten,
)

_RERUN = " (rerun)"


class Speedup(NamedTuple):
    value: float
    interval: tuple[float, float] | None
    problems: int
    """That it is the geometric mean of."""
    falls_back: bool = False
    """Some of it is of call time, although the scoreboard is of device time."""


@dataclass
class Row:
    """One problem, on one kind of hardware, under one protocol."""

    label: str
    entries: dict[str, Entry] = field(default_factory=dict)
    absences: dict[str, Outcome] = field(default_factory=dict)
    """The tasks that got no bundle. Both are by solution."""
    apart: list[str] = field(default_factory=list)
    """The self-timed, which cannot be the best beside witnessed ones."""
    time: Time = Time.CALL
    """The one that the baseline shares with all the others."""
    samples: dict[str, Samples] = field(default_factory=dict)
    """By the method, whose entry is that of its best sample."""
    has_constant_answer: bool = False
    named_baseline: Baseline | None = None
    """How its runs timed the reference, if the speed-ups are over that."""


class Scoreboard:
    def __init__(
        self,
        results: Iterable[Result],
        baseline: str = REFERENCE,
        time: Time | None = None,
        *,
        titles: Mapping[str, str] | None = None,
        groups_samples: bool = True,
    ):
        """`titles` are other names to show for some of the columns."""
        found = [*map(entry_of, results)]
        samples = _samples_of(found) if groups_samples else {}
        self.rows = _rows(found, samples, over_reference=baseline == REFERENCE)
        self.baseline, self._asked = baseline, time
        self.scored_rows = [row for row in self.rows if not row.has_constant_answer]
        """Those that means and shares are of. A constant answer needs no work, so says nothing."""
        numbers = sample_numbers(samples.values())
        self.methods = {
            name: numbers[name if name in numbers else name.removesuffix(_RERUN)]
            for row in self.rows
            for name in row.samples
        }
        """The numbers of each one's samples, which are the same on every problem."""
        for row in self.rows:
            self._enter_best_samples(row)
        names = {name for row in self.rows for name in row.entries}
        if baseline not in names | {REFERENCE}:
            choices = ", ".join(sorted(names | {REFERENCE}, key=_natural))
            raise InputError(f"No solution is named {baseline}. As --baseline, choose: {choices}.")
        for row in self.rows:
            names |= {name for name, task in row.absences.items() if task.state != "skipped"}
        self.solutions = sorted(names - {baseline}, key=_natural)
        self._titles = _checked_titles(titles or {}, self.series)
        self.has_two_times = any(entry.has_two_times for entry in self.entries)
        for row in self.rows:
            row.apart = set_apart({name: it.times for name, it in row.entries.items()}, time)
        times = {choose_time(map(counts_of, self._rivals(row)), time) for row in self.rows}
        self.time = Time.DEVICE if Time.DEVICE in times else Time.CALL
        for row in self.rows:
            row.time = choose_time(map(counts_of, self._rivals(row)), self.time)
        self._best: dict[tuple[int, ...], tuple[Sequence[Row], list[str]]] = {}
        """By the rows' ids, which stay theirs while they are held here."""

    def _enter_best_samples(self, row: Row) -> None:
        for name, samples in row.samples.items():
            if best := samples.best(self._asked):
                row.entries[name] = best
            else:
                row.absences[name] = (
                    samples.absences[0] if samples.absences else _skipped(row, name)
                )
            for number, entry in samples.first.items():
                if Sample(name, number).name == self.baseline:
                    row.entries[self.baseline] = samples.second.get(number, entry)

    def title(self, name: str) -> str:
        return self._titles.get(name, self.baseline_name if name == self.baseline else name)

    @property
    def named_baselines(self) -> set[Baseline | None]:
        return {row.named_baseline for row in self.rows if row.entries}

    @property
    def baseline_name(self) -> str:
        """Where the rows differ in how they timed the reference, their labels say it."""
        named, *others = self.named_baselines
        return f"{REFERENCE} {named.words}" if named and not others else self.baseline

    def tried(self, name: str) -> int:
        """How many samples it has of each problem. A plain solution is one."""
        return len(self.methods[name]) if name in self.methods else 1

    def correct(self, name: str, row: Row) -> int:
        """How many of them."""
        if name in row.samples:
            return len(row.samples[name].correct)
        return int(name in row.entries and row.entries[name].passed)

    def winners(self, name: str, row: Row) -> list[int]:
        """The samples that were each the best so far."""
        return row.samples[name].winners(self._asked) if name in row.samples else []

    def is_timed_once(self, name: str, row: Row, k: int | None = None) -> bool:
        """Whether the best, or the best of the first k, has only the time that it was picked by."""
        numbers = self.methods.get(name, range(0))[:k]
        best = [it for it in self.winners(name, row) if it in numbers][-1:]
        return bool(best) and len(numbers) > 1 and best[0] not in row.samples[name].second

    def is_flattered(self, name: str, k: int) -> bool:
        return any(self.is_timed_once(name, row, k) for row in self.scored_rows)

    def so_far(self, name: str) -> list[list[Row]]:
        """The rows as they were after its first sample, its first two, and so on."""
        if name not in self.methods:
            return [self.scored_rows]

        def steps(row: Row) -> list[Row]:
            others = {it: entry for it, entry in row.entries.items() if it != name}
            found, now, winners = [], replace(row, entries=others), self.winners(name, row)
            for number in self.methods[name]:
                if number in winners:
                    now = replace(row, entries=others | {name: row.samples[name].shown(number)})
                found.append(now)
            return found

        return [[*rows] for rows in zip(*map(steps, self.scored_rows), strict=True)]

    @property
    def series(self) -> list[str]:
        """A solution's place in this gives its look in each figure."""
        return [*self.solutions, self.baseline]

    @property
    def entries(self) -> list[Entry]:
        return [bundle for row in self.rows for _, bundle in sorted(row.entries.items())]

    @property
    def all_entries(self) -> list[Entry]:
        """With the samples that are not the best."""
        shown = {id(it) for it in self.entries}
        samples = (it for row in self.rows for own in row.samples.values() for it in own.entries)
        return [*self.entries, *(it for it in samples if id(it) not in shown)]

    def has_own_references(self, row: Row) -> bool:
        """With no solution of that name, each run's own timing of the reference stands in."""
        return self.baseline == REFERENCE and REFERENCE not in row.entries

    @cached_property
    def compared_rows(self) -> list[Row]:
        """Those in which some solution has a speed-up."""
        return [row for row in self.rows if any(self.speedup(it, [row]) for it in self.solutions)]

    @property
    def mean_rows(self) -> list[Row]:
        """Those that are both compared and scored."""
        return [row for row in self.compared_rows if not row.has_constant_answer]

    @property
    def reordered_rows(self) -> list[Row]:
        """Those whose solutions the other time puts in another order."""

        def sides(row: Row) -> list[Times]:
            found = [it.times for it in row.entries.values()]
            references = [it.reference for it in row.entries.values() if it.reference]
            return found + references[:1] if self.has_own_references(row) else found

        return [it for it in self.rows if it.time == self.time and is_reordered(sides(it), it.time)]

    def speedup(
        self, solution: str, rows: Sequence[Row], time: Time | None = None
    ) -> Speedup | None:
        """Over those of `rows` in which it and the baseline passed, and can be compared.

        With `time`, there is none unless each of those has that time.
        """
        pairs = self.pairs(solution, self.baseline, rows)
        if not pairs or (time and not all(time in one and time in two for one, two, _ in pairs)):
            return None
        contrast = mean_contrast(
            [Match(one[time or it], two[time or it]) for one, two, it in pairs]
        )
        assert contrast.latency_ratio
        falls_back = not time and any(it != self.time for *_, it in pairs)
        return Speedup(contrast.latency_ratio, contrast.latency_ratio95, len(pairs), falls_back)

    def speedups(self, solution: str, rows: Sequence[Row] | None = None) -> list[float | None]:
        """For each scored row, as `fast_p` takes them."""
        found: list[float | None] = []
        for row in self.scored_rows if rows is None else rows:
            bundle, speedup = row.entries.get(solution), self.speedup(solution, [row])
            found.append((speedup.value if speedup else 0) if bundle and bundle.passed else None)
        return found

    def best(self, rows: Sequence[Row], ties_need_intervals: bool) -> list[str]:
        """With its ties, among the baseline and the solutions that have a speed-up in every row."""
        # Each tie is set against all others, and an archive asks again for each of its formats.
        if (key := (ties_need_intervals, *map(id, rows))) not in self._best:
            self._best[key] = tuple(rows), self._find_best(rows, ties_need_intervals)
        return self._best[key][1]

    def _find_best(self, rows: Sequence[Row], ties_need_intervals: bool) -> list[str]:
        def contrast(base: str, other: str) -> Contrast | None:
            matches = [Match(one[it], two[it]) for one, two, it in self.pairs(base, other, rows)]
            may_be_slower = any(it.other.ns > it.base.ns for it in matches)
            found = mean_contrast(matches) if may_be_slower and len(matches) == len(rows) else None
            if found and ties_need_intervals and found.is_slower_by(0):
                return replace(found, reading="slower")
            return found

        found = {name: self.speedup(name, rows) for name in self.solutions}
        values = {name: it.value for name, it in found.items() if it and it.problems == len(rows)}
        # With the fastest first, most are beaten at once.
        rivals = sorted(values, key=lambda name: -values[name])
        apart = {name for row in rows for name in row.apart}
        able = [name for name in (self.baseline, *rivals) if name not in apart]
        return unbeaten(able, contrast) if rivals else []

    def latency_ns(self, name: str, row: Row, time: Time | None = None) -> int | None:
        """Without `time`, in the one that its speed-up is of."""
        entries = row.entries
        if name == self.baseline and self.has_own_references(row):
            found = [it.reference for it in entries.values()]
        else:
            found = [entries[name].times] if name in entries else []
        time = time or (Time.CALL if name in row.apart else row.time)
        timed = [times[time].ns for times in found if time in times]
        return whole_ns(median(timed)) if timed else None

    def _rivals(self, row: Row) -> list[Times]:
        """The baseline, and all that compete with it."""
        entries = [
            it for name, it in row.entries.items() if name == self.baseline or name not in row.apart
        ]
        references = [it.reference for it in entries] if self.has_own_references(row) else []
        return [times for times in (*(it.times for it in entries), *references) if times]

    def pairs(self, base: str, other: str, rows: Sequence[Row]) -> list[tuple[Times, Times, Time]]:
        """Each with the time by which it is compared."""
        found = ((row, self._pair(base, other, row)) for row in rows)
        return [(*it, choose_time(map(counts_of, it), row.time)) for row, it in found if it]

    def _pair(self, base: str, other: str, row: Row) -> tuple[Times, Times] | None:
        is_own = [self.has_own_references(row) and name == REFERENCE for name in (base, other)]
        one = row.entries.get(other if is_own[0] else base)
        two = row.entries.get(base if is_own[1] else other)
        if not (one and two) or clocks_differ(one.predicate.setup, two.predicate.setup):
            return None
        before = one.reference if is_own[0] else one.times
        after = two.reference if is_own[1] else two.times
        return (before, after) if before and after else None


def _samples_of(results: list[Entry | Outcome]) -> dict[str, Sample]:
    """A task that was skipped under a method's bare name only says that it has no sample there."""
    tasks = [it for it in results if isinstance(it, Outcome)]
    names = [it.names[1] for it in results if isinstance(it, Entry)]
    names += (it.solution for it in tasks if it.state != "skipped" or samples_among([it.solution]))
    samples = samples_among(names)
    # Without its sample, a second timing is a run like any other.
    firsts = {it[:2] for it in samples.values() if not it.is_again}
    return {name: it for name, it in samples.items() if it[:2] in firsts}


def _skipped(row: Row, name: str) -> Outcome:
    return Outcome(row.label, name, "skipped")


def _checked_titles(titles: Mapping[str, str], names: list[str]) -> Mapping[str, str]:
    if unknown := sorted(titles.keys() - set(names)):
        raise InputError(f"No column is named {unknown[0]}. Rename one of: {', '.join(names)}.")
    for title, uses in Counter(titles.get(name, name) for name in names).items():
        if uses > 1:
            raise InputError(f"--rename would give two columns the name {title}. Choose another.")
    return titles


def _rows(
    results: list[Entry | Outcome], samples: Mapping[str, Sample], *, over_reference: bool
) -> list[Row]:
    def named(bundle: Entry) -> Baseline | None:
        return bundle.predicate.setup.method.baseline if over_reference else None

    distinct = {(it.digest, it.filed_as): it for it in results if isinstance(it, Entry)}
    bundles = sorted(distinct.values(), key=lambda it: (it.predicate.created_at, it.digest))
    if not bundles:
        raise InputError("A table needs a bundle. Name one.")
    marks_reruns = len({bool(bundle.predicate.replicates) for bundle in bundles}) > 1
    groups: dict[tuple[int, str, str, Baseline | None], list[Entry]] = defaultdict(list)
    for number, group in enumerate(by_problem(bundles)):
        for bundle in group:
            setup = bundle.predicate.setup
            groups[number, setup.hardware, setup.method.protocol, named(bundle)].append(bundle)
    rows, filed = [], defaultdict(list)
    labels = _labels([it[0] for it in groups.values()], [named(it[0]) for it in groups.values()])
    for label, group in zip(labels, groups.values(), strict=True):
        rows.append(row := Row(label, named_baseline=named(group[0])))
        row.has_constant_answer = any(it.has_constant_answer for it in group)
        _enter(row, group, samples, marks_reruns)
        for problem in {bundle.names[0] for bundle in group}:
            filed[problem].append(row)
    for task in sorted((it for it in results if isinstance(it, Outcome)), key=lambda it: it.state):
        if not filed[task.problem]:
            rows.append(row := Row(task.problem))
            filed[task.problem].append(row)
        for row in filed[task.problem]:
            if sample := samples.get(task.solution):
                row.samples.setdefault(sample.method, Samples()).absences.append(task)
            elif task.solution not in row.entries:
                row.absences.setdefault(task.solution, task)
    return sorted(rows, key=lambda row: _natural(row.label))


def _enter(row: Row, group: list[Entry], samples: Mapping[str, Sample], marks_reruns: bool) -> None:
    def turn(bundle: Entry) -> tuple[bool, bool]:
        """A second timing follows its first, and a bare name is sample 0 only if no other is."""
        sample = samples.get(bundle.names[1])
        return (sample.is_again, sample.name != bundle.names[1]) if sample else (False, False)

    runs: Counter[str] = Counter()
    for bundle in sorted(group, key=turn):
        rerun = _RERUN if marks_reruns and bundle.predicate.replicates else ""
        name = bundle.names[1] + rerun
        if row.named_baseline and name == REFERENCE:
            name += " (as written)"
        if sample := samples.get(bundle.names[1]):
            own = row.samples.setdefault(sample.method + rerun, Samples())
            # A second timing that is not taken is of a sample that has changed since.
            if own.add(sample, bundle) or sample.is_again:
                continue
            runs[name] = runs[name] or 1
        runs[name] += 1
        row.entries[f"{name} (run {runs[name]})" if runs[name] > 1 else name] = bundle


def _labels(firsts: list[Entry], baselines: list[Baseline | None]) -> list[str]:
    """Each problem's name, with the least that tells it from another row of that name."""

    def facts(bundle: Entry) -> tuple[str, ...]:
        setup = bundle.predicate.setup
        return setup.hardware, setup.method.protocol

    varying = [len(set(values)) > 1 for values in zip(*map(facts, firsts), strict=True)]
    candidates = []
    for bundle, baseline in zip(firsts, baselines, strict=True):
        name, predicate = bundle.predicate.problem, bundle.predicate
        remarks = [fact for fact, varies in zip(facts(bundle), varying, strict=True) if varies]
        if baseline and len(set(baselines)) > 1:
            remarks.append(f"over the reference {baseline.words}")
        digest = short_digest(predicate.setup.problem_digest, 8)
        forms = (name, remarks), (bundle.names[0], remarks), (name, [*remarks, digest])
        candidates.append([f"{it} ({', '.join(more)})" if more else it for it, more in forms])
    uses = [Counter(labels) for labels in zip(*candidates, strict=True)]
    return [
        next((it for it, count in zip(own, uses, strict=True) if count[it] == 1), own[-1])
        for own in candidates
    ]


def _natural(name: str) -> tuple[list[str], str]:
    """So that 2 comes before 10."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", name)], name
