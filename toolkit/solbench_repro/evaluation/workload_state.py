"""What has been seen of one workload so far."""

from dataclasses import dataclass, field
from typing import ClassVar

from solbench_repro.evaluation.budget import Allowance
from solbench_repro.evaluation.log_keeping import LogKeeper
from solbench_repro.kernelindex.scalars import now
from solbench_repro.problem import Status
from solbench_repro.record.checks import derive_checks
from solbench_repro.record.evidence import (
    Accuracy,
    Check,
    Traffic,
    Work,
    WorkloadEvidence,
    WorkloadLog,
)
from solbench_repro.record.flags import FlagRules, floor_words, is_within
from solbench_repro.record.rules import THRESHOLDS
from solbench_repro.record.statistics import Estimate, workload_latency
from solbench_repro.record.trials import TrialSamples
from solbench_repro.record.witness import Replay, SelfTimed, Witness
from solbench_repro.record.work import refuting_floor_ns
from solbench_repro.sandbox.wire.plans import Party, Role
from solbench_repro.sandbox.wire.to_judge import DryRunReport, TrialReport
from solbench_repro.sandbox.wire.verdicts import Cause, Failure, Flag

_UNTRIED = DryRunReport(0, 0, 0, [], {}, 0, 0, 0)
_NOTHING = Allowance(0, 0, 0)


@dataclass
class WorkloadState:
    is_self_checked: ClassVar[bool] = False

    index: int
    tick_ns: int
    failure: Failure | None = None
    reference_failed: bool = False
    trials: dict[Role, list[TrialSamples]] = field(
        default_factory=lambda: {Role.SOLUTION: [], Role.REFERENCE: []}
    )
    kernels: dict[Role, list[str]] = field(
        default_factory=lambda: {Role.SOLUTION: [], Role.REFERENCE: []}
    )
    discarded: list[TrialSamples] = field(default_factory=list)
    reruns: int = 0
    added_trials: int = 0
    accuracies: list[Accuracy] = field(default_factory=list)
    warnings: dict[Flag, str] = field(default_factory=dict)
    dry_run: DryRunReport = _UNTRIED
    allowance: Allowance = _NOTHING
    reference_calls: int = 0
    read_bytes: int | None = None
    back_to_back_ns: int | None = None
    replays: dict[Role, list[Replay]] = field(
        default_factory=lambda: {Role.SOLUTION: [], Role.REFERENCE: []}
    )
    """One for each of the role's trials, or none. Under replay-v1, the solution's one recording."""
    obstacles: dict[Role, SelfTimed] = field(default_factory=dict)
    obstacle_words: str = ""
    """Of the solution's."""
    checks: dict[str, Check] = field(default_factory=dict)
    """Those of --strict."""
    memory_checked_in: set[Party] = field(default_factory=set)
    output: str = ""
    observed_at: str = field(default_factory=now)

    @property
    def latency(self) -> Estimate:
        return self._estimate(self.trials[Role.SOLUTION])

    @property
    def times(self) -> list[Estimate]:
        """Its call time, and any device time."""
        lists = self.trials[Role.SOLUTION], self.replayed(Role.SOLUTION)
        return [self._estimate(trials) for trials in lists if trials]

    @property
    def witness(self) -> Witness | None:
        if replays := self.replays[Role.SOLUTION]:
            return Witness(replays=replays)
        obstacle = self.obstacles.get(Role.SOLUTION)
        return Witness(obstacle=obstacle) if obstacle else None

    @property
    def is_doubted(self) -> bool:
        witness = self.witness if self.replayed(Role.SOLUTION) else None
        return bool(witness and not witness.vouches_for(self.latency.ns, THRESHOLDS))

    @property
    def counted_trials(self) -> list[TrialSamples]:
        return [trial for role in Role for trial in (*self.trials[role], *self.replayed(role))]

    def first_trials(self, role: Role) -> int:
        return len(self.trials[role]) - (self.added_trials if role is Role.SOLUTION else 0)

    def replayed(self, role: Role) -> list[TrialSamples]:
        return [replay.trial for replay in self.replays[role] if replay.trial]

    def bears_recorder(self, role: Role) -> bool:
        return self.obstacles.get(role) is not SelfTimed.RECORDING_FAILED

    def may_be_recorded(self, role: Role) -> bool:
        is_affordable = role is Role.SOLUTION or self.allowance.reference_replays > 0
        # Replays of only some trials would let a solution choose which.
        is_complete = len(self.replays[role]) == len(self.trials[role])
        return is_affordable and is_complete and role not in self.obstacles

    def obstruct(self, role: Role, obstacle: SelfTimed, words: str) -> None:
        """It has no device time, and a solution's calls that only replays guarded count no more."""
        self.obstacles[role] = obstacle
        self.replays[role] = []
        if role is Role.SOLUTION:
            self.obstacle_words = words
            self.trials[role] = [trial for trial in self.trials[role] if not trial.is_back_to_back]

    def note_dry_run(self, dry_run: DryRunReport, allowance: Allowance) -> None:
        self.reference_calls += dry_run.reference_calls
        self.warnings |= dry_run.flags
        # A judge that replaces a lost one makes its dry run again. The trials must stay alike.
        if self.dry_run is _UNTRIED:
            self.dry_run, self.allowance = dry_run, allowance

    def traffic(self, cache_bytes: int) -> Traffic:
        written, read = self.dry_run.written_bytes, self.read_bytes
        # The forward pass may have moved all of them.
        if any(trial.forward_ns for trial in self.trials[Role.SOLUTION]):
            written, read = 0, None
        return Traffic(written_bytes=written, read_bytes=read, cache_bytes=cache_bytes)

    def is_open(self, role: Role) -> bool:
        return self.failure is None and not (role is Role.REFERENCE and self.reference_failed)

    def fail(self, role: Role, failure: Failure, output: str) -> None:
        self.observed_at = now()
        if role is Role.SOLUTION:
            self.failure, self.output = failure, output
            return
        self.reference_failed = True
        self.trials[Role.REFERENCE].clear()
        self.replays[Role.REFERENCE].clear()
        self.warnings[Flag.REFERENCE_NOT_TIMED] = f"Timing the reference failed: {failure}"

    def note(self, role: Role, report: TrialReport, output: str) -> None:
        """Take in all of a trial but its samples, which may yet be discarded."""
        self.observed_at = now()
        self.kernels[role] = list(dict.fromkeys(self.kernels[role] + report.kernels))
        if role is Role.SOLUTION:
            self.accuracies.append(Accuracy(**vars(report.errors)))
            self.warnings |= report.flags
            self.output = self.output or output

    def is_made_again(self, role: Role, trial: TrialSamples) -> bool:
        """Discards a disturbed trial or replay, as long as the workload has reruns left."""
        if not trial.disturbances or self.reruns >= THRESHOLDS.reruns:
            return False
        self.reruns += 1
        if role is Role.SOLUTION:
            self.discarded.append(trial)
        return True

    def take(self, role: Role, trial: TrialSamples) -> bool:
        """False if the trial was disturbed, and is to be made again."""
        if self.is_made_again(role, trial):
            return False
        self.trials[role].append(trial)
        return True

    def needs_trials(self, percent: float) -> bool:
        """None can narrow an interval that is one tick wide."""
        least_ns = self.tick_ns / 2
        return not all(is_within(it, max(it.ns * percent / 100, least_ns)) for it in self.times)

    def accuracy(self) -> Accuracy | None:
        """The pair of errors of the worst trial, and the lowest matched share of any."""
        if self.failure:
            return Accuracy(**vars(self.failure.errors)) if self.failure.errors else None
        return max(self.accuracies, key=lambda trial: trial.max_absolute_error).model_copy(
            update={
                "is_measured": all(trial.is_measured for trial in self.accuracies),
                "matched_ratio": min(trial.matched_ratio for trial in self.accuracies),
                "relative_rms_error": max(trial.relative_rms_error for trial in self.accuracies),
                "tied_ratio": max(trial.tied_ratio for trial in self.accuracies),
                "has_outliers": any(trial.has_outliers for trial in self.accuracies),
            }
        )

    def evidence(self, work: Work, cache_bytes: int, rules: FlagRules) -> WorkloadEvidence:
        """Adds the flags that follow from it, or the verdict of the hardware's floor."""
        seen = self._observed(work, cache_bytes)
        if floor := refuting_floor_ns(seen, rules.setup):
            least = min(time.ns for time in self.times)
            words = f"It reads {least / 1e3:,.2f} µs. {floor_words(floor)}"
            self.fail(Role.SOLUTION, Failure(Cause.FORGED_TIME, words), self.output)
            seen = self._observed(work, cache_bytes)
        kernels = self.kernels[Role.SOLUTION], self.kernels[Role.REFERENCE]
        decided = rules.decide(self.index, seen, kernels, self.dry_run.output_bytes)
        self.warnings |= {flag: words for flag, words in decided.items() if words}
        checks = derive_checks(seen, rules.setup)
        return seen.model_copy(update={"warnings": sorted(self.warnings), "checks": checks})

    def log(self, keeper: LogKeeper, *, is_self_timed: bool) -> WorkloadLog:
        return WorkloadLog(
            message=keeper.clean(str(self.failure or "")),
            warnings={code: keeper.clean(text) for code, text in sorted(self.warnings.items())},
            output=keeper.clean(self.output),
            kernels=keeper.first_kernels(self.kernels[Role.SOLUTION]),
            reference_kernels=keeper.first_kernels(self.kernels[Role.REFERENCE]),
            fixed_inputs=self.dry_run.fixed_inputs,
            self_timed=keeper.clean(self.obstacle_words) if is_self_timed else "",
        )

    def _estimate(self, trials: list[TrialSamples]) -> Estimate:
        return workload_latency([trial.samples_ns for trial in trials], self.tick_ns)

    def _observed(self, work: Work, cache_bytes: int) -> WorkloadEvidence:
        cause = self.failure.cause if self.failure else None
        return WorkloadEvidence(
            status=Status(cause.status) if cause else Status.PASSED,
            cause=cause,
            observed_at=self.observed_at,
            accuracy=self.accuracy(),
            work=work,
            tick_ns=self.tick_ns,
            trials=self.trials[Role.SOLUTION],
            reference_trials=self.trials[Role.REFERENCE],
            reference_replays=self.replayed(Role.REFERENCE),
            added_trials=0 if cause else self.added_trials,
            discarded_trials=self.discarded,
            witness=self.witness,
            traffic=None if self.dry_run is _UNTRIED else self.traffic(cache_bytes),
            back_to_back_ns=self.back_to_back_ns,
            reference_calls=self.reference_calls,
            self_checked=self.is_self_checked,
            checks={str(name): check for name, check in self.checks.items()},
        )
