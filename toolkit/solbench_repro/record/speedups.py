"""A solution's speed-up over the reference that was timed in the same run."""

from collections.abc import Sequence
from statistics import geometric_mean
from typing import NamedTuple, Self

from solbench_repro.choices import AnyProtocol, Time
from solbench_repro.record.equivalence import Ratio, Side, TrialCounts
from solbench_repro.record.evidence import WorkloadEvidence, shared_added_trials
from solbench_repro.record.replication import medians_by_trial, timer_floor_ns
from solbench_repro.record.rules import THRESHOLDS
from solbench_repro.record.statistics import whole_ns
from solbench_repro.record.wording import quotient, speedup_words

_TAIL = 0.025


class Timed(NamedTuple):
    """Workloads of one run that all passed, as far as a ratio needs them."""

    side: Side
    ns: int
    floor_ns: int

    @classmethod
    def of(
        cls,
        evidence: Sequence[WorkloadEvidence],
        protocol: AnyProtocol,
        time: Time = Time.CALL,
        *,
        reference: bool = False,
    ) -> Self:
        trials = [
            it.reference_trials_of(time) if reference else it.trials_of(time) for it in evidence
        ]
        found = (
            it.reference_latency_of(time) if reference else it.latency_of(time) for it in evidence
        )
        return cls(
            Side.of(medians_by_trial(trials), 0 if reference else shared_added_trials(evidence)),
            whole_ns(geometric_mean(latency.ns for latency in found if latency)),
            timer_floor_ns(protocol, evidence, THRESHOLDS),
        )


class OwnSpeedup(NamedTuple):
    solution: Timed
    reference: Timed

    @classmethod
    def of(
        cls, evidence: Sequence[WorkloadEvidence], protocol: AnyProtocol, time: Time
    ) -> Self | None:
        """None unless every workload passed, and both sides have this time."""
        sides = (TrialCounts.of(evidence, reference=it)._asdict()[time] for it in (False, True))
        if not (all(item.passed for item in evidence) and all(sides)):
            return None
        return cls(*(Timed.of(evidence, protocol, time, reference=it) for it in (False, True)))

    def figures(self) -> tuple[str, str]:
        """With its 95% interval, as a paper's table has them."""
        ratio = Ratio(self.solution.side, self.reference.side, self.solution.floor_ns)
        value, interval = speedup_words(
            *quotient(self.solution.ns, self.reference.ns, ratio.interval(_TAIL))
        )
        return f"{value}×", interval
