"""The order of an evaluation: rehearse, build, the solution's trials, then the reference's.

The reference comes last so that it is timed only where the solution passed, in fresh folders,
when every process of the solution's has ended.
"""

import itertools
from collections import deque
from contextlib import suppress

from solbench_repro.evaluation.judge_session import JudgeSession
from solbench_repro.evaluation.tally import Tally
from solbench_repro.evaluator.failures import Failure
from solbench_repro.evaluator.job import Role
from solbench_repro.gpu.sensors import Stopwatch
from solbench_repro.record.evidence import TrialSamples
from solbench_repro.reporting import Reporter

MAX_RERUNS = 2
# The judge enforces the timeouts. We step in only if it is stuck itself.
_GRACE_SECONDS = 45


class Schedule:
    def __init__(self, judge: JudgeSession, monitor: Stopwatch, reporter: Reporter):
        self._judge = judge
        self._monitor = monitor
        self._reporter = reporter
        self._patience = judge.job["timeout"] + _GRACE_SECONDS
        # Numbers every process, so that a rerun never repeats inputs.
        self._processes = itertools.count()
        self._done = self._total = 0
        self.tallies = [Tally(index) for index in range(len(judge.job["cases"]))]
        self.library_digest: str | None = None

    def run(self, trials: int, *, benchmark_reference: bool) -> None:
        roles: list[Role] = ["solution", "reference"] if benchmark_reference else ["solution"]
        self._total = len(roles) * trials * len(self.tallies)
        for stage, (role, trial) in enumerate(itertools.product(roles, range(trials))):
            self._done = stage * len(self.tallies)
            pending = self.tallies
            while pending:
                pending = self._trial(role, f"{role} trial {trial + 1} of {trials}", pending)

    def _trial(self, role: Role, activity: str, tallies: list[Tally]) -> list[Tally]:
        """One process, and another after each failure. Returns the workloads to do again."""
        queue, disturbed, process = deque(tallies), [], None
        while queue:
            if not self._judge.is_running and queue[0].is_open(role):
                self._prepare(role)
            if not queue[0].is_open(role):
                queue.popleft()
                continue
            self._reporter.progress(f"Timing: {activity}", self._done, self._total)
            if process is None:
                process = self._summon(role, list(queue))
                continue
            tally = queue.popleft()
            try:
                if not self._measure(role, tally, process):
                    disturbed.append(tally)
            except Failure as failure:
                tally.fail(role, failure, self._judge.output)
                process = None
            self._reporter.detail(self._judge.output)
        if process is not None:
            with suppress(Failure):
                self._judge.ask("dismiss", self._patience)
        return disturbed

    def _prepare(self, role: Role) -> None:
        """Start a judge. One that dies on a workload is replaced, and goes on without it."""
        while not self._judge.is_running and self._open(role):
            self._reporter.progress("Starting the evaluator", self._done, self._total)
            self._judge.start()
            for tally in self._open(role):
                if self._judge.is_running:
                    self._rehearse(role, tally)
        if role == "solution" and self._judge.job["solution"]["build"] and self._open(role):
            self._build()

    def _open(self, role: Role) -> list[Tally]:
        return [tally for tally in self.tallies if tally.is_open(role)]

    def _rehearse(self, role: Role, tally: Tally) -> None:
        self._reporter.progress("Trying the reference", self._done, self._total)
        try:
            answer = self._judge.ask("rehearse", self._judge.job["timeout"], case=tally.index)
        except Failure as failure:
            if failure.cause in ("timeout", "judge_lost"):
                failure = Failure("reference_failed", f"The reference did not finish. {failure}")
            tally.fail(role, failure, "")
            return
        tally.fixed_inputs, tally.output_bytes = answer["fixed_inputs"], answer["output_bytes"]
        tally.warnings |= answer["warnings"]

    def _build(self) -> None:
        self._reporter.progress("Compiling", self._done, self._total)
        try:
            answer = self._judge.ask("build", self._judge.job["compile_timeout"] + _GRACE_SECONDS)
        except Failure as failure:
            for tally in self._open("solution"):
                tally.fail("solution", failure, self._judge.output)
        else:
            self.library_digest = answer["library_digest"]

    def _summon(self, role: Role, waiting: list[Tally]) -> int | None:
        try:
            self._judge.ask("summon", 2 * self._patience, role=role)
        except Failure as failure:
            for tally in waiting:
                if tally.is_open(role):
                    tally.fail(role, failure, self._judge.output)
            self._reporter.detail(self._judge.output)
            return None
        return next(self._processes)

    def _measure(self, role: Role, tally: Tally, process: int) -> bool:
        """False if the trial was disturbed, and is to be made again."""
        ticks: list[float] = []
        answer = self._judge.ask(
            "measure",
            self._patience,
            lambda: ticks.append(self._monitor.tick()),
            case=tally.index,
            trial=process,
        )
        tally.note(role, answer, self._judge.output)
        window = ticks[0], ticks[-1]
        trial = TrialSamples(
            **answer["samples"], window_s=window, disturbances=self._monitor.disturbances(window)
        )
        if trial.disturbances and tally.reruns < MAX_RERUNS:
            tally.reruns += 1
            if role == "solution":
                tally.discarded.append(trial)
            return False
        tally.trials[role].append(trial)
        self._done += 1
        return True
