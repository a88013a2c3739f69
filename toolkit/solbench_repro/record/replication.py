"""The verdict of a rerun. `verify` derives it again by the same code."""

import math
from collections.abc import Sequence
from statistics import fmean
from typing import Annotated, Literal, NamedTuple

from pydantic import Field

from solbench_repro.record.calibration import Calibration, card_ratios
from solbench_repro.record.equivalence import Ratio, trial_medians
from solbench_repro.record.evidence import RecordModel, WorkloadEvidence
from solbench_repro.record.scalars import Count
from solbench_repro.record.setup import Setup

Verdict = Literal["reproduced", "differs", "inconclusive", "not_comparable"]
Obstacle = Literal["hardware", "protocol", "clocks"]
Reason = Literal[
    "slower", "faster", "correctness", "noise", "foreign_process", "slower_card", "faster_card"
]


class Observed(NamedTuple):
    setup: Setup
    evidence: Sequence[WorkloadEvidence]
    calibration: Calibration | None = None


class Finding(RecordModel):
    verdict: Verdict
    reason: Reason | None = None
    ratio: float | None = None
    """The rerun's latency over the original's."""
    confidence95: tuple[float, float] | None = None
    more_trials: Count | None = None
    """For a rerun that would settle it. None if no rerun is likely to."""


class Replication(RecordModel):
    verdict: Verdict
    margin: Annotated[float, Field(gt=0, allow_inf_nan=False)]
    obstacles: list[Obstacle]
    """Why the two are not comparable."""
    workloads: list[Finding]
    suite: Finding | None
    """The geometric mean of the workloads that passed both times, if there are several."""

    @property
    def more_trials(self) -> int | None:
        needs = [item.more_trials for item in self.workloads if item.verdict == "inconclusive"]
        return None if None in needs else max(filter(None, needs), default=None)


def obstacles(one: Observed, other: Observed) -> dict[Obstacle, tuple[str, str]]:
    """What keeps two runs' latencies from being compared, with each run's side of it."""
    sides: dict[Obstacle, tuple[str, str]] = {
        "hardware": (one.setup.hardware, other.setup.hardware),
        "protocol": (one.setup.method.protocol, other.setup.method.protocol),
    }
    # Without a trial, no clock was seen to hold.
    if all(any(item.trials for item in run.evidence) for run in (one, other)):
        clocks = one.setup.clocks, other.setup.clocks
        with_memory = all(side and side.memory_mhz for side in clocks)
        sides["clocks"] = _clocks(one.setup, with_memory), _clocks(other.setup, with_memory)
    return {obstacle: pair for obstacle, pair in sides.items() if pair[0] != pair[1]}


def judge_replication(original: Observed, rerun: Observed, margin: float) -> Replication:
    found = list(obstacles(original, rerun))
    pairs = list(zip(original.evidence, rerun.evidence, strict=True))
    timed = [pair for pair in pairs if pair[0].passed and pair[1].passed]
    # Each test is a chance to be wrong. Half of that risk is the suite's, and half the workloads'.
    halves = 2 if len(timed) > 1 else 1

    def judge(group: list[tuple[WorkloadEvidence, WorkloadEvidence]], tests: int) -> Finding:
        before, after = zip(*group, strict=True)
        if before[0].passed and after[0].passed:
            protocol = original.setup.method.protocol
            ratio = Ratio.of(trial_medians(before), trial_medians(after), protocol)
            finding = _timing(ratio, margin, tests, _saw_strangers(after))
            if finding.verdict == "differs" and _card_explains(
                ratio, margin, after, original, rerun
            ):
                reason = "slower_card" if ratio.value > 1 else "faster_card"
                finding = finding.model_copy(update={"verdict": "inconclusive", "reason": reason})
        elif before[0].status == after[0].status:
            finding = Finding(verdict="reproduced")
        else:
            finding = Finding(verdict="differs", reason="correctness")
        if found:
            ratios = finding.model_dump(include={"ratio", "confidence95"})
            return Finding(verdict="not_comparable", **ratios)
        return finding

    workloads = [judge([pair], halves * len(timed)) for pair in pairs]
    suite = judge(timed, halves) if len(timed) > 1 else None
    verdicts = {finding.verdict for finding in workloads}
    if suite and suite.verdict == "differs":
        verdicts.add("differs")
    gravity: list[Verdict] = ["not_comparable", "differs", "inconclusive", "reproduced"]
    verdict = min(verdicts, key=gravity.index)
    return Replication(
        verdict=verdict, margin=margin, obstacles=found, workloads=workloads, suite=suite
    )


def _timing(ratio: Ratio, margin: float, tests: int, saw_strangers: bool) -> Finding:
    def finding(verdict: Verdict, reason: Reason | None, more_trials: int | None = None) -> Finding:
        return Finding(
            verdict=verdict,
            reason=reason,
            ratio=ratio.value,
            confidence95=ratio.interval(),
            more_trials=more_trials,
        )

    outcome = ratio.equivalence(margin, tests)
    if outcome == "within":
        return finding("reproduced", None)
    if outcome == "undecided":
        return finding("inconclusive", "noise", ratio.more_trials(margin, tests))
    if outcome == "slower" and saw_strangers:
        return finding("inconclusive", "foreign_process")
    return finding("differs", outcome)


def _card_explains(
    ratio: Ratio,
    margin: float,
    workloads: Sequence[WorkloadEvidence],
    original: Observed,
    rerun: Observed,
) -> bool:
    """Whether the cards' ceilings account for most of the ratio, and leave less than the margin."""
    if not (original.calibration and rerun.calibration):
        return False
    cards, seen = (original.calibration.before, rerun.calibration.before), math.log(ratio.value)
    expected = fmean(
        min(map(math.log, card_ratios(item.work, *cards)), key=lambda log: abs(log - seen))
        for item in workloads
    )
    return abs(seen - expected) <= min(math.log1p(margin), abs(seen) / 2)


def _saw_strangers(workloads: Sequence[WorkloadEvidence]) -> bool:
    trials = (trial for evidence in workloads for trial in evidence.trials)
    return any("foreign_process" in trial.disturbances for trial in trials)


def _clocks(setup: Setup, with_memory: bool) -> str:
    if not (setup.clocks and setup.clocks.held):
        return "not fixed"
    memory = f" and {setup.clocks.memory_mhz} MHz" if with_memory else ""
    return f"held at {setup.clocks.sm_mhz} MHz{memory}"
