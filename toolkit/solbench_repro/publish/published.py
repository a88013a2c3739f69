"""A published record, and its rerun, in words and tables."""

from statistics import fmean, geometric_mean

from solbench_repro.bundle import Bundle
from solbench_repro.choices import Time
from solbench_repro.publish.tables import SUITE_LABEL, Table
from solbench_repro.record.claims import Claim, ClaimedResult, Conditions, Published
from solbench_repro.record.replication import RerunFinding
from solbench_repro.record.results import suite_estimates
from solbench_repro.record.statistics import Estimate, whole_ns
from solbench_repro.record.wording import (
    count,
    figures,
    finding_words,
    quotient,
    ratio_figures,
)
from solbench_repro.record.yardsticks import score_of

SOURCE_WORDS = {
    "leaderboard": "KernelIndex record of SOL-ExecBench's leaderboard",
    "kernelindex": "KernelIndex record",
    "traces": "file of SOL-ExecBench's traces",
}
_ADVICE = {
    "lost_witness": "The rerun is self-timed, so it cannot bear a time out. To go by its own "
    "figure, pass --time call.",
    "slower_host": "The call is slower here, but the time in which the GPU was busy is not.",
    "faster_host": "The call is faster here, which a slower host there can explain.",
    "foreign_process": "Rerun on a GPU that nothing else uses.",
}


def latency_figure(ns: int | None) -> str:
    return figures(Estimate(ns, None))[0] if ns else ""


def claim_conditions(claim: Claim) -> str:
    parts = claim.hardware, claim.protocol, f"clocks {claim.conditions.clock_words}"
    return ", ".join(filter(None, parts))


def claimed_ns(claim: Claim) -> int | None:
    """The geometric mean, if every workload has a latency."""
    if claim.suite:
        return claim.suite.latency_ns
    latencies = [it.latency_ns or 0 for it in claim.workloads]
    return whole_ns(geometric_mean(latencies)) if all(latencies) else None


def claim_words(claim: Claim) -> str:
    """As in "22.39 µs, as the geometric mean of 43 workloads; SOL score 0.473"."""
    size = claim.suite_size if claim.suite else len(claim.workloads)
    if not (latency := latency_figure(claimed_ns(claim))):
        if not claim.workloads:
            return f"{claim.results[0].status}, with no latency"
        passed = sum(it.passed for it in claim.workloads)
        return f"{passed} of {count(len(claim.workloads), 'workload')} passed"
    over = count(size, "workload") if size else "its workloads"
    words = (
        f"{latency} on one workload" if size == 1 else f"{latency}, as the geometric mean of {over}"
    )
    return words if claim.sol_score is None else f"{words}; SOL score {claim.sol_score:.3f}"


def record_table(record: Published) -> Table:
    claim = record.claim
    labels = [name.label for name in record.names] + ([SUITE_LABEL] if claim.suite else [])
    rows = zip(labels, claim.results, strict=True)
    return Table(
        ["Workload", "Status", "Claimed"],
        "llr",
        [[label, it.status, latency_figure(it.latency_ns)] for label, it in rows],
    )


def rerun_table(bundle: Bundle) -> Table:
    """The claim beside the rerun."""
    kept, replication, evidence = bundle.rerun_claim, bundle.replication, bundle.record.evidence
    assert kept and replication
    claim, claimed = kept.claim, kept.by_place

    def row(
        label: str, theirs: ClaimedResult | None, places: list[int], finding: RerunFinding
    ) -> list[str]:
        part = [evidence[place] for place in places]
        ours, device = suite_estimates(part)[0], suite_estimates(part, Time.DEVICE)[0]
        ratio = ("", "")
        if theirs and theirs.latency_ns and ours:
            ratio = ratio_figures(*quotient(theirs.latency_ns, ours.ns, finding.confidence95))
        return [
            label,
            (latency_figure(theirs.latency_ns) or theirs.status) if theirs else "",
            figures(ours)[0] or next(it.status for it in part if not it.passed),
            *ratio,
            finding_words(finding) if theirs else "",
            figures(device)[0],
        ]

    findings = enumerate(zip(bundle.record.labels, replication.workloads, strict=True))
    rows = [row(label, claimed.get(n), [n], finding) for n, (label, finding) in findings]
    if replication.suite:
        places, mean = [*range(len(evidence))], claim.suite
        if mean is None:
            timed = {
                n: it.latency_ns
                for n, it in claimed.items()
                if it.latency_ns and evidence[n].passed
            }
            ns = whole_ns(geometric_mean(timed.values()))
            places, mean = list(timed), ClaimedResult(status="PASSED", latency_ns=ns)
        rows.append(row(SUITE_LABEL, mean, places, replication.suite))
    headings = ["Workload", "Claimed", "Rerun", "Ratio", "95% interval", "Verdict", "Device time"]
    width = len(headings) if any(it[-1] for it in rows) else len(headings) - 1
    return Table(headings[:width], "lrrrrlr"[:width], [it[:width] for it in rows])


def rerun_score(bundle: Bundle) -> float | None:
    baselines = bundle.record.yardsticks.baselines
    return score_of(bundle.record.evidence, baselines).sol_score if baselines else None


def host_share(bundle: Bundle) -> float | None:
    """Of the rerun's call time, as a mean over the workloads."""
    shares = [it.idle_share for it in bundle.record.evidence if it.idle_share is not None]
    return fmean(shares) if shares and bundle.predicate.setup.gpu else None


def rerun_sentences(bundle: Bundle) -> list[str]:
    """The verdict, and all that it rests on."""
    kept, replication = bundle.rerun_claim, bundle.replication
    assert kept and replication
    claim, evidence = kept.claim, bundle.record.evidence
    sentences = [_verdict(bundle)]
    if failed := sum(not it.passed for it in evidence):
        sentences.append(f"{failed} of {count(len(evidence), 'workload')} failed in the rerun.")
    if (ns := claimed_ns(claim)) and (ours := suite_estimates(evidence)[0]):
        mean = ", as geometric means" if evidence[1:] else ""
        sentences.append(
            f"{'Call time' if replication.time else 'Latency'}: {latency_figure(ns)} claimed, "
            f"{figures(ours)[0]} here{mean}; the ratio is {ours.ns / ns:.3f}."
        )
    if claim.sol_score is not None:
        score = rerun_score(bundle)
        here = (
            "none here, for want of this GPU's baselines" if score is None else f"{score:.3f} here"
        )
        sentences.append(
            f"SOL score: {claim.sol_score:.3f} claimed, {here}. Baselines get revised, so the "
            "verdict does not rest on it."
        )
    method = bundle.predicate.setup.method
    trials = count(method.first_trials, "trial") + (" or more" if method.added_trials else "")
    sentences.append(
        f"The claim has no samples, so the interval rests on the rerun's {trials}, and takes the "
        "claim to be as noisy as one of them."
    )
    if (share := host_share(bundle)) is not None:
        sentences.append(f"The host's gaps are {share:.0%} of the rerun's call time.")
    sentences.append(
        "That this is the source code which the record measured is the reviewer's word."
    )
    return sentences


def _verdict(bundle: Bundle) -> str:
    kept, replication, setup = bundle.rerun_claim, bundle.replication, bundle.predicate.setup
    assert kept and replication
    if replication.verdict == "not_comparable":
        sides = kept.claim.conditions.obstacles(Conditions.of(setup)).items()
        reasons = (f"{name}: {there} there, {here} here" for name, (there, here) in sides)
        return f"Not comparable ({'; '.join(reasons)})."
    findings = [replication.workloads[place] for place in kept.places]
    alike = [it for it in findings if it.verdict == replication.verdict]
    which = f"{len(alike)} of {count(len(findings), 'workload')}"
    if not alike and replication.suite:
        alike = [replication.suite]
        which = "the geometric mean" if replication.suite.ratio else "whether all workloads pass"
    words = (
        f"{replication.verdict.title()}: {which}, with a margin of {100 * replication.margin:g}%."
    )
    if replication.verdict != "inconclusive":
        return words
    if more := replication.more_trials:
        total = setup.method.trials + more
        return f"{words} {count(more, 'more trial')} may settle it: pass --trials {total}."
    advice = (_ADVICE[it.reason] for it in alike if it.reason in _ADVICE)
    return f"{words} {next(advice, 'More trials are unlikely to settle it against one figure.')}"
