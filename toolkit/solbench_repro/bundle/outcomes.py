"""What became of each task, in a few fields."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal, Self

from solbench_repro.bundle.caveats import Caveats
from solbench_repro.bundle.verification import Bundle
from solbench_repro.choices import Baseline, Requirement, Time
from solbench_repro.problem.readers import kernelbench
from solbench_repro.record.equivalence import TrialCounts, choose_time, has_two_times
from solbench_repro.record.evidence import Peak
from solbench_repro.record.peaks import largest_peak
from solbench_repro.record.requirements import met_requirements
from solbench_repro.record.results import suite_estimates
from solbench_repro.record.speedups import OwnSpeedup
from solbench_repro.record.timing import suite_label, timing_code, timing_words
from solbench_repro.record.yardsticks import score_of
from solbench_repro.sandbox.wire.verdicts import Flag

State = Literal["evaluated", "reused", "skipped", "refused", "not_run", "queued"]
"""Refused is a bad file; not run is the machine's fault."""


def names_of(slot: str) -> tuple[str, str]:
    """The problem's and the solution's."""
    _, *problem, solution = slot.removesuffix(".zip").split("/")
    return "/".join(problem), solution


def has_constant_answer(bundle: Bundle) -> bool:
    """Whether its problem was seen to give the same answer whatever its inputs."""
    tried = [item for item in bundle.record.evidence if item.traffic]
    return bool(tried) and all(Flag.CONSTANT_ANSWER in item.warnings for item in tried)


@dataclass(frozen=True, slots=True)
class Outcome:
    problem: str
    solution: str
    state: State
    reasons: list[str] = field(default_factory=list)
    """Why it has no bundle, or why workloads failed."""
    total: int = 0
    latencies_ms: list[float] = field(default_factory=list)
    """Of the workloads that passed."""
    latency_ns: int | None = None
    speedup: float | None = None
    sol_score: float | None = None
    """Across problems, an incorrect one counts as 0."""
    flags: list[str] = field(default_factory=list)
    verdict: str | None = None
    """Of a replication."""
    bundle: str | None = None
    digest: str | None = None
    timing: str | None = None
    """Witnessed, if all of its latencies are."""
    timing_codes: dict[str, int] = field(default_factory=dict)
    """How many latencies are witnessed, and how many are self-timed for each reason."""
    timing_words: str = ""
    caveats: list[str] = field(default_factory=list)
    """Beside its timing. They depend on this release's tables, so no summary signs them."""
    is_subset: bool = False
    is_kernelbench: bool = False
    standing: str = ""
    """Of its problem, to the dataset."""
    device_ms: list[float | None] = field(default_factory=list)
    """Beside each of `latencies_ms`, which like `latency_ns` and `speedup` are of call time."""
    device_ns: int | None = None
    device_speedup: float | None = None
    has_two_times: bool = False
    trials: TrialCounts = field(default_factory=TrialCounts)
    reference_trials: TrialCounts = field(default_factory=TrialCounts)
    has_constant_answer: bool = False
    met: list[Requirement] = field(default_factory=list)
    baseline: Baseline | None = None
    """How the reference ran, for its speed-ups."""
    peak: Peak | None = None
    """The largest of its workloads', if all have one."""
    speedups: dict[Time, OwnSpeedup | None] = field(default_factory=dict)
    """For their intervals."""

    @classmethod
    def of(cls, slot: str, bundle: Bundle, state: State) -> Self:
        evidence, baselines = bundle.record.evidence, bundle.record.yardsticks.baselines
        latency, reference = suite_estimates(evidence)
        device, reference_device = suite_estimates(evidence, Time.DEVICE)
        score = None
        if baselines:
            score = score_of(evidence, baselines).sol_score if bundle.passed else 0.0
        caveats, protocol = Caveats(bundle), bundle.predicate.setup.method.protocol
        codes = (timing_code(item, bundle.predicate.setup) for item in evidence)
        return cls(
            *names_of(slot),
            state,
            reasons=[f"{item.status}: {item.cause}" for item in evidence if not item.passed],
            total=len(evidence),
            latencies_ms=[item.latency.ns / 1e6 for item in evidence if item.latency],
            latency_ns=latency.ns if latency else None,
            speedup=reference.ns / latency.ns if latency and reference else None,
            sol_score=score,
            flags=sorted({warning for item in evidence for warning in item.warnings}),
            verdict=bundle.replication.verdict if bundle.replication else None,
            bundle=slot,
            digest=bundle.digest,
            timing=suite_label(evidence),
            timing_codes=dict(sorted(Counter(filter(None, codes)).items())),
            timing_words=timing_words(evidence, bundle.predicate.setup),
            caveats=caveats.phrases(with_timing=False),
            is_subset=caveats.coverage[0] < caveats.coverage[1],
            is_kernelbench=kernelbench.TAG in bundle.predicate.problem_rules,
            standing=caveats.standing,
            device_ms=[it.device.ns / 1e6 if it.device else None for it in evidence if it.latency],
            device_ns=device.ns if device else None,
            device_speedup=reference_device.ns / device.ns if device and reference_device else None,
            has_two_times=has_two_times(evidence),
            trials=TrialCounts.of(evidence),
            reference_trials=TrialCounts.of(evidence, reference=True),
            has_constant_answer=has_constant_answer(bundle),
            met=met_requirements(evidence),
            speedups={it: OwnSpeedup.of(evidence, protocol, it) for it in Time},
            peak=largest_peak([item.peak for item in evidence]),
            baseline=bundle.predicate.setup.method.baseline,
        )

    def speedup_time(self, asked: Time | None) -> Time:
        return choose_time([self.trials, self.reference_trials], asked)

    def speedup_of(self, time: Time) -> float | None:
        return self.device_speedup if time == Time.DEVICE else self.speedup

    @property
    def passed(self) -> int:
        return len(self.latencies_ms)

    def unmet(self, required: Iterable[Requirement] | None) -> list[str]:
        """In words."""
        lacking = (it for it in required or () if it not in self.met)
        return [f"{self.solution} on {self.problem} is not {it.words}." for it in lacking]

    def summary(self) -> dict[str, Any]:
        """The fields of SOL-ExecBench's summary.json, then ours. Resuming changes none."""
        return {
            "problem": self.problem,
            "total": self.total,
            "passed": self.passed,
            "failed": self.total - self.passed,
            "latencies_ms": self.latencies_ms,
            "failure_reasons": self.reasons,
            "solution": self.solution,
            "state": "evaluated" if self.state == "reused" else self.state,
            "local_sol_score": self.sol_score,
            "verdict": self.verdict,
            "bundle": self.bundle,
            "digest": self.digest,
            "timing": self.timing,
            "timing_codes": self.timing_codes,
            "timing_words": self.timing_words,
            "flags": self.flags,
            "device_ms": self.device_ms,
        }
