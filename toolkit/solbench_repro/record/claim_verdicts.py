"""The verdict of a published record's rerun. `verify` derives it again by the same code."""

from statistics import geometric_mean

from solbench_repro.choices import Time
from solbench_repro.record.claims import Conditions, RerunClaim
from solbench_repro.record.equivalence import Ratio, Side
from solbench_repro.record.evidence import shared_added_trials
from solbench_repro.record.replication import (
    GRAVEST_FIRST,
    Observed,
    Reason,
    RecordTerms,
    Replication,
    RerunFinding,
    busy_medians,
    saw_strangers,
    timer_floor_ns,
    trial_medians,
)
from solbench_repro.record.timing import recorded_launches

_OTHER_STATUS = RerunFinding(verdict="differs", reason="correctness")
_SAME_FAILURE = RerunFinding(verdict="reproduced")


def judge_claim(
    kept: RerunClaim, rerun: Observed, margin: float, terms: RecordTerms
) -> Replication:
    """A workload that only the record's mean speaks for gets that mean's verdict."""
    claim, claimed, evidence = kept.claim, kept.by_place, rerun.evidence
    found = list(claim.conditions.obstacles(Conditions.of(rerun.setup)))
    timed = {n: it.latency_ns for n, it in claimed.items() if it.latency_ns and evidence[n].passed}
    # As between two bundles, half of the risk of a false "differs" is the suite's.
    halves = 2 if len(timed) > 1 or (timed and claim.suite) else 1

    def judge(claimed_ns: float, places: list[int], tests: int) -> RerunFinding:
        part = rerun._replace(evidence=[evidence[place] for place in places])
        return _judge_time(claimed_ns, part, margin, tests, terms)

    def obstructed(finding: RerunFinding) -> RerunFinding:
        ratios = finding.model_dump(include={"ratio", "confidence95"})
        return RerunFinding(verdict="not_comparable", **ratios) if found else finding

    suite = None
    if claim.suite and claim.suite.passed != all(item.passed for item in evidence):
        suite = _OTHER_STATUS
    elif claim.suite and claim.suite.latency_ns:
        suite = judge(claim.suite.latency_ns, [*range(len(evidence))], halves)
    elif claim.suite:
        suite = _SAME_FAILURE
    elif len(timed) > 1:
        suite = judge(geometric_mean(timed.values()), list(timed), halves)

    workloads = []
    for place, item in enumerate(evidence):
        if place in timed:
            finding = judge(timed[place], [place], halves * len(timed))
        elif place in claimed:
            finding = _SAME_FAILURE if claimed[place].status == item.status else _OTHER_STATUS
        else:
            assert suite
            finding = suite.model_copy(update={"ratio": None, "confidence95": None})
        workloads.append(obstructed(finding))
    suite = suite and obstructed(suite)
    verdicts = {finding.verdict for finding in workloads}
    if suite and suite.verdict == "differs":
        verdicts.add("differs")
    return Replication(
        verdict=min(verdicts, key=GRAVEST_FIRST.index),
        margin=margin,
        obstacles=found,
        workloads=workloads,
        suite=suite,
        time=Time.CALL if rerun.setup.gpu and not rerun.setup.method.timer.replays else None,
        record=terms,
    )


def _judge_time(
    claimed_ns: float, rerun: Observed, margin: float, tests: int, terms: RecordTerms
) -> RerunFinding:
    """The claim counts as one trial, and so is taken to be as noisy as one of the rerun's."""
    setup, evidence = rerun.setup, rerun.evidence
    method, thresholds = setup.method, setup.thresholds
    floor_ns = timer_floor_ns(method.protocol, evidence, thresholds)
    claimed = Side.of([claimed_ns])
    measured = Side.of(trial_medians(evidence), shared_added_trials(evidence))
    ratio = Ratio(claimed, measured, floor_ns)
    outcome = ratio.equivalence(margin, tests, thresholds)
    figures = {"ratio": ratio.value, "confidence95": ratio.interval()}

    def inconclusive(reason: Reason, more_trials: int | None = None) -> RerunFinding:
        finding = RerunFinding(verdict="inconclusive", reason=reason, more_trials=more_trials)
        return finding.model_copy(update=figures)

    if outcome in ("within", "undecided"):
        # A kernel that forged the record's time would forge its own here too.
        is_own_word = setup.gpu and not all(item.is_witnessed for item in evidence)
        if is_own_word and not terms.accepts_self_timed:
            return inconclusive("lost_witness")
        if outcome == "undecided":
            return inconclusive("noise", ratio.more_trials(margin, tests, thresholds))
        return RerunFinding(verdict="reproduced").model_copy(update=figures)
    if outcome == "slower" and saw_strangers(evidence, Time.CALL):
        return inconclusive("foreign_process")
    if method.timer.counts_gaps and outcome == "slower":
        busy = Ratio(claimed, Side.of(busy_medians(rerun)), floor_ns)
        if busy.equivalence(margin, tests, thresholds) != "slower":
            return inconclusive("slower_host")
    # The record's own gaps are unknown, but a lone launch has none.
    elif method.timer.counts_gaps and any(recorded_launches(it) != 1 for it in evidence):
        return inconclusive("faster_host")
    reason: Reason = "slower" if outcome == "slower" else "faster"
    return RerunFinding(verdict="differs", reason=reason).model_copy(update=figures)
