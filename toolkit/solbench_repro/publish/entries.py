"""What tables and figures keep of a bundle. A campaign's whole bundles would not fit in memory."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from operator import itemgetter
from typing import Any, NamedTuple, Self

from solbench_repro.bundle import Bundle
from solbench_repro.bundle.caveats import Caveats
from solbench_repro.bundle.outcomes import Outcome, has_constant_answer
from solbench_repro.choices import Time
from solbench_repro.publish import tables
from solbench_repro.publish.editions import CURRENT, RELEASED, Edition
from solbench_repro.publish.marks import Marks, marks_of
from solbench_repro.publish.replications import replication_table
from solbench_repro.record.equivalence import TrialCounts, has_two_times
from solbench_repro.record.evidence import WorkloadEvidence
from solbench_repro.record.samples import Latencies
from solbench_repro.record.statement import RunPredicate
from solbench_repro.record.timing import suite_label
from solbench_repro.record.yardsticks import Calibration, rates_of, score_of
from solbench_repro.review.comparing import Times, counts_of, times_of


class Wording(NamedTuple):
    """All that an edition of the tables says of one run."""

    caveats: list[str]
    timing: str
    verdict: str
    """The caveat that the remarks of its table `alone` say too."""
    marks: Marks
    labels: list[str]
    beside_others: dict[str, list[str]]
    alone: dict[Time, tuple[str, tables.Table]]
    """With each time first."""
    spreadsheet: list[tuple[Any, ...]]

    @classmethod
    def of(cls, caveats: Caveats, edition: Edition) -> Self:
        bundle, phrases = caveats.bundle, edition.caveats(caveats)
        in_columns = itemgetter(*edition.columns["workloads csv"])
        alone = dict.fromkeys(Time, _own_table(bundle, edition, Time.CALL))
        if edition.knows_device_time and has_two_times(bundle.record.evidence):
            alone[Time.DEVICE] = _own_table(bundle, edition, Time.DEVICE)
        return cls(
            [*phrases.values()],
            phrases.get("timing", ""),
            phrases.get("verdict", "") if bundle.original else "",
            marks_of(caveats, phrases, edition),
            edition.labels(bundle),
            tables.beside_others(bundle.record.evidence, edition),
            alone,
            [*map(in_columns, tables.workload_rows(bundle, phrases, edition))],
        )


@dataclass(frozen=True, slots=True)
class Entry:
    digest: str
    signer: str
    predicate: RunPredicate
    """Without its manifests."""
    problem_digests: frozenset[str]
    filed_as: tuple[str, str] | None
    withholds: bool
    times: Times
    """Empty unless every workload passed."""
    reference: Times
    """Empty unless it was also timed in each."""
    has_two_times: bool
    trials: frozenset[TrialCounts]
    """Of its workloads."""
    sol_score: float | None
    timing: str | None
    calibration: Calibration | None
    intensities: dict[Time, list[tuple[float, float]]]
    """Operations for each byte, and TFLOP/s."""
    names_workloads: bool
    """It does not, if the problem is withheld."""
    has_constant_answer: bool
    wording: Wording
    released: dict[Edition, Wording]
    """Of each edition whose release could read the bundle."""

    @classmethod
    def of(cls, bundle: Bundle) -> Self:
        record, setup, caveats = bundle.record, bundle.predicate.setup, Caveats(bundle)
        evidence, baselines = record.evidence, record.yardsticks.baselines
        return cls(
            bundle.digest,
            bundle.signer,
            bundle.predicate.model_copy(update={"manifests": {}}),
            bundle.problem_digests,
            bundle.filed_as,
            bool(bundle.withheld),
            times_of(evidence, setup.method.protocol),
            times_of(evidence, setup.method.protocol, reference=True),
            has_two_times(evidence),
            frozenset(TrialCounts.of([item]) for item in evidence),
            score_of(evidence, baselines).sol_score * bundle.passed if baselines else None,
            suite_label(evidence),
            record.yardsticks.calibration,
            {time: _intensities(evidence, time) for time in Time},
            bool(record.workloads),
            has_constant_answer(bundle),
            wording := Wording.of(caveats, CURRENT),
            _released_wordings(caveats, wording),
        )

    @property
    def names(self) -> tuple[str, str]:
        return self.filed_as or (self.predicate.problem, self.predicate.solution)

    @property
    def passed(self) -> bool:
        return bool(self.times)

    @property
    def latencies(self) -> Latencies | None:
        call, device = self.times.get(Time.CALL), self.times.get(Time.DEVICE)
        trials = counts_of(self.times)
        return Latencies(call.ns, device.ns if device else None, trials) if call else None


Result = Bundle | Entry | Outcome


def entry_of(result: Result) -> Entry | Outcome:
    return Entry.of(result) if isinstance(result, Bundle) else result


def entries_in(results: Iterable[Result]) -> Iterator[Entry]:
    """Without the tasks that got no bundle."""
    return (it for it in map(entry_of, results) if isinstance(it, Entry))


def _released_wordings(caveats: Caveats, current: Wording) -> dict[Edition, Wording]:
    able = (it for it in RELEASED if caveats.bundle.format_version <= it.newest_format)
    found = {edition: Wording.of(caveats, edition) for edition in able}
    # Those that are alike share their memory.
    return {edition: current if it == current else it for edition, it in found.items()}


def _intensities(evidence: Iterable[WorkloadEvidence], time: Time) -> list[tuple[float, float]]:
    """The roof was not measured for narrow types."""
    rates = (rates_of(it, None, time) for it in evidence if it.work and not it.work.narrow)
    return [
        (1e3 * it.tflop_per_s / it.gb_per_s, it.tflop_per_s)
        for it in rates
        if it.tflop_per_s and it.gb_per_s
    ]


def _own_table(bundle: Bundle, edition: Edition, time: Time) -> tuple[str, tables.Table]:
    """With the words that it needs in a caption."""
    if bundle.original and bundle.replication:
        return edition.verdict(bundle), replication_table(bundle, edition)
    record, labels = bundle.record, edition.labels(bundle)
    method = bundle.predicate.setup.method
    table = tables.results_table(labels, record.evidence, record.yardsticks, method, edition, time)
    return " ".join(edition.yardsticks(bundle)), table
