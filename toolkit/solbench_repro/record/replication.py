"""The verdict of a rerun. `verify` derives it again by the same code."""

import math
from collections.abc import Iterable, Sequence
from statistics import fmean, geometric_mean, median
from typing import Annotated, Literal, NamedTuple

from pydantic import Field

from solbench_repro.choices import AnyProtocol, Time
from solbench_repro.kernelindex.scalars import Count
from solbench_repro.problem.fields import is_empty
from solbench_repro.record.equivalence import Ratio, Side, TrialCounts, choose_time
from solbench_repro.record.evidence import WorkloadEvidence, shared_added_trials
from solbench_repro.record.fields import RecordModel, Since
from solbench_repro.record.protocols import TIMERS
from solbench_repro.record.rules import Thresholds
from solbench_repro.record.setup import Setup
from solbench_repro.record.timing import is_paused, pause_bias, recorded_launches
from solbench_repro.record.trials import TrialSamples
from solbench_repro.record.yardsticks import Calibration, card_ratios

Verdict = Literal["reproduced", "differs", "inconclusive", "not_comparable"]
Obstacle = Literal["hardware", "protocol", "clocks"]
Reason = Literal[
    "slower",
    "faster",
    "correctness",
    "noise",
    "foreign_process",
    "slower_card",
    "faster_card",
    "paused_original",
    "paused_rerun",
    "slower_host",
    "faster_host",
    "lost_witness",
]
GRAVEST_FIRST: list[Verdict] = ["not_comparable", "differs", "inconclusive", "reproduced"]


class Observed(NamedTuple):
    setup: Setup
    evidence: Sequence[WorkloadEvidence]
    calibration: Calibration | None = None


class RerunFinding(RecordModel):
    verdict: Verdict
    reason: Reason | None = None
    ratio: float | None = None
    """The rerun's call time over the original's."""
    confidence95: tuple[float, float] | None = None
    device_ratio: Annotated[float | None, Since(3)] = Field(default=None, exclude_if=is_empty)
    """The same of their device times. If it is given, the verdict rests on it."""
    device_confidence95: Annotated[tuple[float, float] | None, Since(3)] = Field(
        default=None, exclude_if=is_empty
    )
    more_trials: Count | None = None
    """For a rerun that would settle it. None if no rerun is likely to."""


class RecordTerms(RecordModel):
    """Under which a published record was rerun."""

    source_code: Literal["reviewers_word"]
    """A record holds no code, so nothing shows that the rerun's is what it measured."""
    accepts_self_timed: bool


class Replication(RecordModel):
    verdict: Verdict
    margin: Annotated[float, Field(gt=0, allow_inf_nan=False)]
    obstacles: list[Obstacle]
    """Why the two are not comparable."""
    workloads: list[RerunFinding]
    suite: RerunFinding | None
    """The geometric mean of the workloads that passed both times, if there are several."""
    time: Annotated[Time | None, Since(3)] = Field(default=None, exclude_if=is_empty)
    """What it was judged by, where both runs have that. Null for a CPU or a program, and before
    format 3: then it is the latency."""
    record: Annotated[RecordTerms | None, Since(3)] = Field(default=None, exclude_if=is_empty)
    """Set if the original is a published record, and no bundle."""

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
        sides["clocks"] = _clocks(one.setup, other.setup)
    return {obstacle: pair for obstacle, pair in sides.items() if pair[0] != pair[1]}


def clocks_differ(one: Setup, other: Setup) -> bool:
    """As `obstacles` has it, for two runs that were timed."""
    return len(set(_clocks(one, other))) > 1


def verdict_time(original: Setup, asked: Time | None = None) -> Time | None:
    """The `time` of a new replication."""
    return (asked or Time.DEVICE) if original.gpu and not original.method.is_self_checked else None


def judge_replication(
    original: Observed, rerun: Observed, margin: float, time: Time | None = None
) -> Replication:
    """By the rerun's thresholds."""
    found = list(obstacles(original, rerun))
    pairs = list(zip(original.evidence, rerun.evidence, strict=True))
    timed = [index for index, pair in enumerate(pairs) if pair[0].passed and pair[1].passed]
    # Each test is a chance to be wrong. Half of that risk is the suite's, and half the workloads'.
    halves = 2 if len(timed) > 1 else 1
    floor_ns = timer_floor_ns(
        original.setup.method.protocol, original.evidence, rerun.setup.thresholds
    )

    def judge(indices: list[int], tests: int) -> RerunFinding:
        before, after = (_part(run, indices) for run in (original, rerun))
        if indices[0] in timed:
            finding = _judge_times(_Rerun(before, after, margin, tests, floor_ns), time)
        elif before.evidence[0].status == after.evidence[0].status:
            finding = RerunFinding(verdict="reproduced")
        else:
            finding = RerunFinding(verdict="differs", reason="correctness")
        if found:
            ratios = finding.model_dump(exclude={"verdict", "reason", "more_trials"})
            return RerunFinding(verdict="not_comparable", **ratios)
        return finding

    workloads = [judge([index], halves * len(timed)) for index in range(len(pairs))]
    suite = judge(timed, halves) if len(timed) > 1 else None
    verdicts = {finding.verdict for finding in workloads}
    if suite and suite.verdict == "differs":
        verdicts.add("differs")
    if suite and suite.reason in ("paused_original", "paused_rerun"):
        verdicts.add("inconclusive")
    verdict = min(verdicts, key=GRAVEST_FIRST.index)
    return Replication(
        verdict=verdict, margin=margin, obstacles=found, workloads=workloads, suite=suite, time=time
    )


def trial_medians(workloads: Sequence[WorkloadEvidence], time: Time = Time.CALL) -> list[float]:
    return medians_by_trial(evidence.trials_of(time) for evidence in workloads)


def medians_by_trial(workloads: Iterable[Sequence[TrialSamples]]) -> list[float]:
    """One figure for each trial: its median, or over several workloads their geometric mean."""
    by_trial = zip(*workloads, strict=False)
    return [geometric_mean(median(trial.samples_ns) for trial in trials) for trials in by_trial]


def ran_other_code(original: WorkloadEvidence, rerun: WorkloadEvidence) -> bool:
    """Whether a recorded call of one had other kernels than any of the other's, if both say."""
    one, two = (
        {replay.instructions for replay in it.witness.replays} if it.witness else set()
        for it in (original, rerun)
    )
    return bool(one and two) and None not in one | two and one != two


def pause_biases(one: Observed, other: Observed) -> list[float]:
    """For each workload of one solution: how much `one` may have gained by pauses of its own."""
    return [
        pause_bias(ours, one.setup, recorded_launches(theirs))
        if any(trial.is_back_to_back for trial in theirs.trials) and is_paused(ours, one.setup)
        else 1
        for ours, theirs in zip(one.evidence, other.evidence, strict=True)
    ]


def timer_floor_ns(
    protocol: AnyProtocol, evidence: Sequence[WorkloadEvidence], thresholds: Thresholds
) -> int:
    """The least that a timer can tell apart. For a program, that is its figure's last digit."""
    if (on_gpu := TIMERS[protocol].on_gpu) is None:
        return min((item.tick_ns for item in evidence if item.passed), default=1)
    return thresholds.gpu_resolution_ns if on_gpu else thresholds.cpu_resolution_ns


def _part(run: Observed, indices: Sequence[int]) -> Observed:
    return run._replace(evidence=[run.evidence[index] for index in indices])


class _Rerun(NamedTuple):
    """Workloads that passed both times, and the test that they are put to."""

    original: Observed
    rerun: Observed
    margin: float
    tests: int
    floor_ns: int

    def ratio(self, time: Time) -> Ratio:
        factor = self.rerun.setup.thresholds.rerun_outliers
        before, after = (
            Side.of_typical(
                trial_medians(run.evidence, time), shared_added_trials(run.evidence), factor
            )
            for run in (self.original, self.rerun)
        )
        return Ratio(before, after, self.floor_ns)


def _judge_times(pair: _Rerun, asked: Time | None) -> RerunFinding:
    counts = [TrialCounts.of(run.evidence) for run in (pair.original, pair.rerun)]
    time = choose_time(counts, asked or Time.CALL)
    finding, call = _judge_time(pair, time), pair.ratio(Time.CALL)
    gaps_explain = _launch_gaps_explain if time is Time.DEVICE else _host_explains
    outcome = finding.reason
    if asked == Time.DEVICE and outcome in ("slower", "faster") and gaps_explain(pair, outcome):
        reason: Reason = "slower_host" if outcome == "slower" else "faster_host"
        finding = RerunFinding(verdict="inconclusive", reason=reason)
    if time is Time.DEVICE:
        device = pair.ratio(time)
        figures = {"device_ratio": device.value, "device_confidence95": device.interval()}
        finding = finding.model_copy(update=figures)
    # A process's own word cannot bear a device time out.
    elif asked == Time.DEVICE and counts[0].device and finding.verdict != "differs":
        finding = RerunFinding(verdict="inconclusive", reason="lost_witness")
    return finding.model_copy(update={"ratio": call.value, "confidence95": call.interval()})


def _judge_time(pair: _Rerun, time: Time) -> RerunFinding:
    def inconclusive(reason: Reason, more_trials: int | None = None) -> RerunFinding:
        return RerunFinding(verdict="inconclusive", reason=reason, more_trials=more_trials)

    original, rerun, margin, tests, _ = pair
    ratio, thresholds = pair.ratio(time), rerun.setup.thresholds
    outcome = ratio.equivalence(margin, tests, thresholds)
    if outcome == "within":
        return RerunFinding(verdict="reproduced")
    if outcome == "undecided":
        return inconclusive("noise", ratio.more_trials(margin, tests, thresholds))
    is_slower = outcome == "slower"
    if is_slower and saw_strangers(rerun.evidence, time):
        return inconclusive("foreign_process")
    if _card_explains(ratio, margin, original, rerun):
        return inconclusive("slower_card" if is_slower else "faster_card")
    # A difference that the way of timing explains says nothing of the kernel.
    bias = geometric_mean(pause_biases(*((rerun, original) if is_slower else (original, rerun))))
    if time is Time.CALL and bias != 1 and max(ratio.value, 1 / ratio.value) <= bias * (1 + margin):
        return inconclusive("paused_rerun" if is_slower else "paused_original")
    return RerunFinding(verdict="differs", reason=outcome)


def _host_explains(pair: _Rerun, outcome: str) -> bool:
    """Whether two call times differ only by the gaps in which the GPU waited for its host."""
    runs = pair.original, pair.rerun
    if not pair.rerun.setup.method.timer.counts_gaps:
        return False
    slow = runs[outcome == "slower"]
    if not all(trial.busy_ns for item in slow.evidence for trial in item.trials):
        # Format 1 did not record its gaps, but a lone launch has none.
        return any(recorded_launches(item) != 1 for item in runs[outcome != "slower"].evidence)
    busy = Ratio.of(busy_medians(runs[0]), busy_medians(runs[1]), pair.floor_ns)
    return busy.equivalence(pair.margin, pair.tests, pair.rerun.setup.thresholds) != outcome


def _launch_gaps_explain(pair: _Rerun, outcome: str) -> bool:
    """Whether two device times would lie within the margin if their replays had the same gaps.

    What a queued launch costs depends on the host, and even on the process.
    """
    runs = (pair.original, pair.rerun) if outcome == "slower" else (pair.rerun, pair.original)
    fast, slow = (median(trial_medians(run.evidence, Time.DEVICE)) for run in runs)
    fast_busy, slow_busy = (median(busy_medians(run, Time.DEVICE)) for run in runs)
    narrow, wide = fast - fast_busy, slow - slow_busy
    is_usual = narrow < wide <= (pair.rerun.setup.thresholds.launch_gaps or 0) * narrow
    return is_usual and slow_busy + narrow <= fast * (1 + pair.margin)


def busy_medians(run: Observed, time: Time = Time.CALL) -> list[float]:
    """As `trial_medians`, without the gaps that were recorded."""
    return [
        geometric_mean(max(median(it.busy_ns or it.samples_ns), 1) for it in trials)
        for trials in zip(*(item.trials_of(time) for item in run.evidence), strict=False)
    ]


def _card_explains(ratio: Ratio, margin: float, original: Observed, rerun: Observed) -> bool:
    """Whether the cards' ceilings account for most of the ratio, and leave less than the margin."""
    if not (original.calibration and rerun.calibration):
        return False
    cards, seen = (original.calibration.before, rerun.calibration.before), math.log(ratio.value)
    expected = fmean(
        min(map(math.log, card_ratios(item.work, *cards)), key=lambda log: abs(log - seen))
        for item in rerun.evidence
    )
    return abs(seen - expected) <= min(math.log1p(margin), abs(seen) / 2)


def saw_strangers(workloads: Sequence[WorkloadEvidence], time: Time) -> bool:
    trials = (trial for evidence in workloads for trial in evidence.trials_of(time))
    return any("foreign_process" in trial.disturbances for trial in trials)


def _clocks(one: Setup, other: Setup) -> tuple[str, str]:
    with_memory = all(setup.clocks and setup.clocks.memory_mhz for setup in (one, other))

    def words(setup: Setup) -> str:
        if not (setup.clocks and setup.clocks.held):
            return "not fixed"
        memory = f" and {setup.clocks.memory_mhz} MHz" if with_memory else ""
        return f"held at {setup.clocks.sm_mhz} MHz{memory}"

    return words(one), words(other)
