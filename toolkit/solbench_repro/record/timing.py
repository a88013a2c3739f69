"""Whose word a latency rests on, and what the way of timing adds to it."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from solbench_repro.choices import ProgramProtocol
from solbench_repro.record.evidence import WorkloadEvidence
from solbench_repro.record.rules import THRESHOLDS
from solbench_repro.record.setup import Setup
from solbench_repro.record.witness import SelfTimed

WITNESSED, SELF_TIMED, SELF_CHECKED = "witnessed", "self-timed", "self-checked"
PAUSE_WORDS = (
    f"pauses between its calls, with which a solution of several kernels reads up to "
    f"{THRESHOLDS.pause_bias:g} times too high"
)

_SELF_TIMED_REASONS = {
    "on_cpu": "the CPU has no witness",
    "format_1": "format 1 had no witness",
    SelfTimed.NO_WITNESS: "no witness was used",
    SelfTimed.UNSUPPORTED_WORK: "its work cannot be recorded",
    SelfTimed.RECORDING_FAILED: "it failed while it was recorded",
    SelfTimed.DEPENDS_ON_VALUES: "its launches depend on its inputs' values",
    SelfTimed.REPLAY_FAILED: "its replay failed",
    SelfTimed.SLOWER_REPLAY: "its replay was slower",
}
_SOURCES_OF_TIME: dict[str, str] = {
    ProgramProtocol.PRINTED: "the time that it prints",
    ProgramProtocol.GOOGLE_BENCHMARK: "Google Benchmark's time",
    ProgramProtocol.NVBENCH: "nvbench's time",
    ProgramProtocol.TRACED: "a trace from its own process",
}


def timing_label(evidence: WorkloadEvidence) -> str | None:
    """None for a judged workload that has no latency."""
    if evidence.self_checked:
        return SELF_CHECKED
    if not evidence.passed:
        return None
    return WITNESSED if evidence.is_witnessed else SELF_TIMED


def suite_label(evidence: Sequence[WorkloadEvidence]) -> str | None:
    """A mean is witnessed only if each of its latencies is."""
    labels = set(map(timing_label, evidence))
    return next((label for label in (SELF_CHECKED, SELF_TIMED, WITNESSED) if label in labels), None)


def timing_code(evidence: WorkloadEvidence, setup: Setup) -> str | None:
    """For a judged workload that passed: "witnessed", or why it is self-timed."""
    if (obstacle := evidence.self_timed) is None:
        return WITNESSED if evidence.is_witnessed else None
    if obstacle is SelfTimed.NO_WITNESS and setup.gpu is None:
        return "on_cpu"
    if obstacle is SelfTimed.NO_WITNESS and setup.method.witness is None:
        return "format_1"
    return obstacle.value


def self_timed_reason(evidence: WorkloadEvidence, setup: Setup) -> str | None:
    return _SELF_TIMED_REASONS.get(timing_code(evidence, setup) or "")


def self_checked_reason(setup: Setup) -> str | None:
    source = _SOURCES_OF_TIME.get(setup.method.protocol)
    return source and f"a program's own verdict, and {source}"


def timing_words(evidence: Sequence[WorkloadEvidence], setup: Setup) -> str:
    """As in "3 witnessed, 1 self-timed (its replay failed)". Empty if none was timed."""
    if reason := self_checked_reason(setup):
        return f"{SELF_CHECKED} ({reason})"
    reasons = Counter(self_timed_reason(item, setup) for item in evidence if item.passed)
    counts = {f"{SELF_TIMED} ({it})" if it else WITNESSED: n for it, n in reasons.items()}
    return ", ".join(f"{n} {words}" if len(counts) > 1 else words for words, n in counts.items())


def timing_facts(evidence: WorkloadEvidence, setup: Setup) -> dict[str, Any]:
    """For JSON and spreadsheets."""
    return {
        "timing": timing_label(evidence),
        "self_timed_reason": self_timed_reason(evidence, setup),
        "replayed_ns": evidence.replayed_ns,
        "idle_share": evidence.idle_share if setup.gpu else None,
    }


def is_paused(evidence: WorkloadEvidence, setup: Setup) -> bool:
    """Only sol-v1.1 counts the host's gaps, which a pause before a call widens."""
    is_back_to_back = any(trial.is_back_to_back for trial in evidence.trials)
    return evidence.passed and setup.method.timer.counts_gaps and not is_back_to_back


def pause_bias(evidence: WorkloadEvidence, setup: Setup, launches: int | None) -> float:
    """By at most which factor pauses raised its latency. `launches` are of a call, if known."""
    if not is_paused(evidence, setup) or launches == 1:
        return 1
    if (idle := evidence.idle_share) is None:
        return setup.thresholds.pause_bias
    return 1 / max(1 - idle, 1e-3) if idle > setup.thresholds.idle_share else 1


def recorded_launches(evidence: WorkloadEvidence) -> int | None:
    replays = evidence.witness.replays if evidence.witness else []
    return max((replay.operations for replay in replays), default=None)
