"""The card's measured ceilings, and a latency's rates against them."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from solbench_repro.record.evidence import RecordModel, Work, WorkloadEvidence

Rate = Annotated[float, Field(gt=1e-9, lt=1e12)]
# Launches and matrix products follow the SM clock, which moves more than the memory's.
_DRIFT_LIMITS = {"launch_ns": 0.1, "bandwidth_gb_per_s": 0.05, "matrix_tflop_per_s": 0.1}


class Ceilings(RecordModel):
    launch_ns: Rate
    """From one queued, empty kernel to the next."""
    bandwidth_gb_per_s: Rate
    """The best of reading, writing and copying a buffer far larger than L2."""
    matrix_tflop_per_s: Rate
    """A dense bfloat16 product."""


class Calibration(RecordModel):
    before: Ceilings
    """No code of the solution's had run yet."""
    after: Ceilings | None = None

    @property
    def drifts(self) -> dict[str, float]:
        """Each ceiling that moved too far, with its value after over its value before."""
        if self.after is None:
            return {}
        ratios = {name: getattr(self.after, name) / value for name, value in self.before}
        return {name: r for name, r in ratios.items() if abs(r - 1) > _DRIFT_LIMITS[name]}

    @property
    def best(self) -> Ceilings:
        before, after = self.before, self.after or self.before
        return Ceilings(
            launch_ns=min(before.launch_ns, after.launch_ns),
            bandwidth_gb_per_s=max(before.bandwidth_gb_per_s, after.bandwidth_gb_per_s),
            matrix_tflop_per_s=max(before.matrix_tflop_per_s, after.matrix_tflop_per_s),
        )


@dataclass(frozen=True)
class Rates:
    """None is unknown."""

    gb_per_s: float | None = None
    tflop_per_s: float | None = None
    bandwidth_share: float | None = None
    matrix_share: float | None = None

    @property
    def roofline_share(self) -> float | None:
        if self.bandwidth_share is None or self.matrix_share is None:
            return None
        return max(self.bandwidth_share, self.matrix_share)


def rates_of(evidence: WorkloadEvidence, calibration: Calibration | None) -> Rates:
    work, latency = evidence.work, evidence.latency
    if work is None or latency is None:
        return Rates()
    moved = work.bytes.value / latency.ns if work.bytes else None
    computed = work.flops.value / latency.ns / 1e3 if work.flops else None
    if calibration is None:
        return Rates(moved, computed)
    best = calibration.best
    return Rates(
        moved,
        computed,
        None if moved is None else moved / best.bandwidth_gb_per_s,
        None if computed is None or work.narrow else computed / best.matrix_tflop_per_s,
    )


def card_ratios(work: Work | None, base: Ceilings, other: Ceilings) -> list[float]:
    """How much longer the other card may be expected to take: one ratio if the work is known."""
    moved, computed = (work.bytes, work.flops) if work else (None, None)

    def least_ns(card: Ceilings) -> float:
        return card.launch_ns + max(
            moved.value / card.bandwidth_gb_per_s if moved else 0,
            computed.value / card.matrix_tflop_per_s / 1e3 if computed else 0,
        )

    return [
        least_ns(other) / least_ns(base),
        *([] if moved else [base.bandwidth_gb_per_s / other.bandwidth_gb_per_s]),
        *([] if computed else [base.matrix_tflop_per_s / other.matrix_tflop_per_s]),
    ]
