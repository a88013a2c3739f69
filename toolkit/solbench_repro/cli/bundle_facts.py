"""What `verify` and `show` say of a bundle or an archive, for people and as JSON."""

from collections import Counter
from dataclasses import asdict
from typing import Any

from solbench_repro.bundle import Archive, Bundle
from solbench_repro.bundle.caveats import Caveats, Fact
from solbench_repro.bundle.outcomes import Outcome
from solbench_repro.choices import Time
from solbench_repro.cli import terminal
from solbench_repro.publish.published import SOURCE_WORDS, claim_conditions, claim_words
from solbench_repro.publish.tables import device_facts, forward_facts
from solbench_repro.record.peaks import peak_facts
from solbench_repro.record.results import suite_estimates
from solbench_repro.record.timing import timing_facts
from solbench_repro.record.wording import conditions
from solbench_repro.record.yardsticks import rates_of, score_of


def print_facts(found: Bundle | Archive, signer_remark: str) -> None:
    """The digests stand apart, since they leave room only for short headings."""
    names = {"Digest": found.digest, "Signer": f"{found.signer}{signer_remark}"}
    if isinstance(found, Bundle) and (words := _original_words(found)):
        names["Rerun of"] = words
    for heading, words in names.items():
        terminal.fact(heading, words, pad=terminal.DIGEST_HEADING_WIDTH)
    terminal.result("")
    facts = []
    if found.has_timestamp:
        unchecked = "present, but not checked: use verify --timestamp-root"
        facts.append(
            Fact("Timestamp", found.timestamp.isoformat() if found.timestamp else unchecked)
        )
    facts += _archive_facts(found) if isinstance(found, Archive) else _bundle_facts(found)
    for heading, words, weakens in facts:
        terminal.fact(heading, words, style="yellow" if weakens else "")


def _original_words(bundle: Bundle) -> str:
    if original := bundle.original:
        own = " (the same key)" if original.signer == bundle.signer else ""
        return f"{original.digest} signed by {original.signer}{own}"
    if kept := bundle.rerun_claim:
        return f"{kept.claim.digest} (an unsigned {SOURCE_WORDS[kept.claim.source]})"
    return ""


def _bundle_facts(bundle: Bundle) -> list[Fact]:
    predicate = bundle.predicate
    facts = [
        Fact("Kernel", f"{predicate.solution} on {predicate.problem}, {predicate.created_at}"),
        Fact("Set-up", conditions(predicate.setup)),
    ]
    if bundle.withheld:
        parts = " and the ".join(sorted(bundle.withheld))
        facts.append(Fact("Withheld", f"the {parts}, with the logs and traces", True))
    if kept := bundle.rerun_claim:
        claim = kept.claim
        claims = f"{claim_words(claim)}, for {claim.solution} on {claim_conditions(claim)}"
        facts.append(Fact("Claimed", claims))
    return facts + Caveats(bundle).facts()


def _archive_facts(archive: Archive) -> list[Fact]:
    index, outcomes = archive.predicate, archive.outcomes
    facts = [Fact("Archive", f"{index.title}, {index.created_at}")]
    if authors := archive.authorship.authors:
        facts.append(Fact("Authors", f"{'; '.join(authors)} (the signer's word)"))
    if archive.withholding:
        facts.append(Fact("Withheld", f"parts of {archive.withholding} of the bundles", True))
    standings = {(item.problem, item.standing) for item in outcomes if item.bundle}
    tallies: dict[str, Counter[str]] = {
        "Problems": Counter(it for _, it in sorted(standings)),
        "Timing": Counter(filter(None, map(_countable_timing, outcomes))),
        "Reruns": Counter(item.verdict for item in outcomes if item.bundle and item.verdict),
        "No bundle": Counter(item.state for item in outcomes if not item.bundle),
    }
    for heading, tally in tallies.items():
        words = "; ".join(f"{number} {kind.replace('_', ' ')}" for kind, number in tally.items())
        if tally:
            facts.append(Fact(heading, words, heading == "No bundle"))
    result = f"{archive.passed} of {len(index.bundles)} bundles passed"
    if tallies["Reruns"]:
        result += " and, if reruns, reproduced"
    return [*facts, Fact("Result", result, archive.passed < len(index.bundles))]


def _countable_timing(outcome: Outcome) -> str | None:
    """Words that count a bundle's workloads cannot follow a count of bundles."""
    return outcome.timing if outcome.timing_words[:1].isdigit() else outcome.timing_words


def summary(found: Bundle | Archive) -> dict[str, Any]:
    shared = {
        "bundle": str(found.path),
        "digest": found.digest,
        "signer": found.signer,
        "created_at": found.predicate.created_at,
        "timestamp": found.timestamp and found.timestamp.isoformat(),
    }
    if isinstance(found, Archive):
        bundles = found.predicate.bundles
        return shared | {
            "title": found.predicate.title,
            **found.authorship._asdict(),
            "bundles": bundles,
            "passed": found.passed == len(bundles) > 0,
            "results": [_outcome(item) for item in found.outcomes if item.bundle],
            "without_bundle": [item.summary() for item in found.outcomes if not item.bundle],
        }
    return shared | {
        "problem": found.predicate.problem,
        "solution": found.predicate.solution,
        "passed": found.passed,
        "withheld": sorted(found.withheld),
        "replicates": found.predicate.replicates,
        "replication": found.replication and found.replication.model_dump(mode="json"),
        **({"claim": kept.claim.model_dump(mode="json")} if (kept := found.rerun_claim) else {}),
        "manifests": found.predicate.manifests,
        **Caveats(found).as_json(),
    }


def details(bundle: Bundle) -> dict[str, Any]:
    record = bundle.record
    calibration, baselines = record.yardsticks.calibration, record.yardsticks.baselines
    score = baselines and score_of(record.evidence, baselines)
    latency, reference = suite_estimates(record.evidence)
    device, reference_device = suite_estimates(record.evidence, Time.DEVICE)
    return {
        "device_ns": device and device.ns,
        "device_confidence95_ns": device and device.interval,
        "device_speedup": reference_device.ns / device.ns if device and reference_device else None,
        "latency_ns": latency and latency.ns,
        "confidence95_ns": latency and latency.interval,
        "speedup": reference.ns / latency.ns if latency and reference else None,
        "named_baseline": bundle.predicate.setup.method.baseline,
        "setup": bundle.predicate.setup.model_dump(mode="json"),
        "sources": record.solution and list(record.solution.files),
        "results": [_result(bundle, index) for index in range(len(record.evidence))],
        "calibration": calibration and calibration.model_dump(),
        "local_score": score
        and {"sol_score": score.sol_score, **asdict(score), "mean": "arithmetic"},
    }


def _outcome(outcome: Outcome) -> dict[str, Any]:
    return outcome.summary() | {"caveats": outcome.caveats, "standing": outcome.standing}


def _result(bundle: Bundle, index: int) -> dict[str, Any]:
    record, evidence = bundle.record, bundle.record.evidence[index]
    return {
        "label": record.labels[index],
        "uuid": record.workloads and record.workloads[index].uuid,
        "axes": record.workloads and record.workloads[index].axes,
        "status": evidence.status,
        "cause": evidence.cause,
        **device_facts(evidence, record.yardsticks),
        "latency_ns": evidence.latency and evidence.latency.ns,
        "confidence95_ns": evidence.latency and evidence.latency.interval,
        "reference_latency_ns": evidence.reference_latency and evidence.reference_latency.ns,
        "speedup": evidence.speedup,
        **forward_facts(evidence),
        **peak_facts(evidence),
        "work": evidence.work and evidence.work.model_dump(),
        **asdict(rates_of(evidence, record.yardsticks.calibration)),
        **timing_facts(evidence, bundle.predicate.setup),
        "flags": evidence.warnings,
        "accuracy": evidence.accuracy and evidence.accuracy.model_dump(),
        **record.logs[index].model_dump(),
    }
