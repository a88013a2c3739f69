"""The named checks that this release knows. A bundle may have others, and other versions."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from solbench_repro.record.evidence import Check, WorkloadEvidence
from solbench_repro.record.setup import Setup
from solbench_repro.record.statistics import whole_ns
from solbench_repro.record.witness import SelfTimed
from solbench_repro.record.work import floor_ns
from solbench_repro.sandbox.wire.strict import FINDINGS, Facts, StrictCheck

_Finding = tuple[bool | None, Facts]
"""Whether it held, or None if it did not apply; and the facts that this rests on."""


@dataclass(frozen=True)
class KnownCheck:
    version: int
    """Raised whenever the same evidence would give another result."""
    find: Callable[[WorkloadEvidence, Setup], _Finding]

    def derive(self, evidence: WorkloadEvidence, setup: Setup) -> Check:
        return _result(self.version, *self.find(evidence, setup))


def _result(version: int, held: bool | None, facts: Facts) -> Check:
    if held is None:
        return Check(version=version, outcome="not_applicable", facts=facts)
    return Check(version=version, outcome="held" if held else "failed", facts=facts)


def _hardware_floor(evidence: WorkloadEvidence, setup: Setup) -> _Finding:
    """Neither time is shorter than the hardware needs."""
    if not (evidence.traffic and evidence.latency):
        return None, {}
    floor = floor_ns(evidence.traffic, setup.gpu, setup.thresholds)
    least = min(evidence.latency.ns, (evidence.device or evidence.latency).ns)
    return least >= floor, {"floor_ns": whole_ns(floor)}


def _replayed_outputs(evidence: WorkloadEvidence, setup: Setup) -> _Finding:
    """The recorded work gives the right outputs on new inputs."""
    if evidence.witness and evidence.witness.replays:
        return True, {}
    if evidence.witness and evidence.witness.obstacle is SelfTimed.DEPENDS_ON_VALUES:
        return False, {}
    return None, {}


KNOWN_CHECKS = {
    "hardware_floor": KnownCheck(1, _hardware_floor),
    "replayed_outputs": KnownCheck(1, _replayed_outputs),
}

STRICT_CHECKS = dict.fromkeys(map(str, StrictCheck), 1)
"""With their versions. The judge saw these, so no other evidence gives their outcomes."""
_FINDING_WORDS = {
    StrictCheck.EQUAL_BITS: "Equal inputs do not give equal bits, as the reference's do.",
    StrictCheck.NAN_PASSED_ON: (
        "Where NaN or an infinity among the inputs reaches the reference's output, it gives a "
        "finite number, or fails."
    ),
}


def strict_result(held: bool | None, facts: Facts) -> Check:
    return _result(1, held, facts)


def strict_findings(checks: Mapping[str, Check]) -> dict[str, str]:
    """In words, by their names: the failed checks that fail no workload."""
    return {
        name: f"{words} Only --require {name} makes that a failure."
        for name, words in _FINDING_WORDS.items()
        if name in checks and checks[name].outcome == "failed"
    }


def strict_words(workloads: list[Mapping[str, Check]]) -> str:
    """Each outcome with the checks that had it. Empty without --strict."""
    parts = []
    for outcome in ("held", "failed", "not_applicable"):
        counts = {
            name: sum(name in it and it[name].outcome == outcome for it in workloads)
            for name in STRICT_CHECKS
        }
        names = [
            name if count == len(workloads) else f"{name} ({count} of {len(workloads)})"
            for name, count in counts.items()
            if count
        ]
        if names:
            parts.append(f"{outcome.replace('_', ' ').capitalize()}: {', '.join(names)}.")
    return " ".join(parts)


def derive_checks(evidence: WorkloadEvidence, setup: Setup) -> dict[str, Check]:
    """Those that follow for a workload that a judge passed, and those seen that fit its verdict."""
    seen = {
        name: check
        for name, check in evidence.checks.items()
        if name in STRICT_CHECKS and setup.method.strict
        if check.outcome != "failed" or name in FINDINGS or not evidence.passed
    }
    if not evidence.passed or evidence.self_checked:
        return seen
    return {name: known.derive(evidence, setup) for name, known in KNOWN_CHECKS.items()} | seen


def is_known(name: str, check: Check) -> bool:
    known = KNOWN_CHECKS.get(name)
    return check.version == (known.version if known else STRICT_CHECKS.get(name))
