"""A call's peak memory, in words and for JSON."""

from typing import Any

from solbench_repro.record.evidence import Peak, WorkloadEvidence

CLAIMED = "claimed"
CLAIM_WORDS = f"A {CLAIMED} peak is the word of the call's own process, and no replay measured it."
_UNITS = {"GiB": 2**30, "MiB": 2**20, "KiB": 2**10}


def peak_figure(peak: Peak | None) -> str:
    if peak is None:
        return ""
    unit = next((name for name, size in _UNITS.items() if peak.bytes >= size), "KiB")
    amount = peak.bytes / _UNITS[unit]
    words = f"{amount:.{2 if amount < 10 else 1}f} {unit}"
    return words if peak.is_witnessed else f"{words} {CLAIMED}"


def largest_peak(peaks: list[Peak | None]) -> Peak | None:
    """None unless each is known."""
    known = [*filter(None, peaks)]
    if len(known) < len(peaks):
        return None
    return Peak(max(it.bytes for it in known), all(it.is_witnessed for it in known))


def peak_facts(evidence: WorkloadEvidence, prefix: str = "") -> dict[str, Any]:
    facts: dict[str, Any] = {}
    for name, peak in (("peak", evidence.peak), ("reference_peak", evidence.reference_peak)):
        facts[f"{prefix}{name}_bytes"] = peak and peak.bytes
        facts[f"{prefix}{name}_basis"] = peak and ("witnessed" if peak.is_witnessed else CLAIMED)
    return facts
