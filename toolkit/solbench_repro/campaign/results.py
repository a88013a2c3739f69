"""Signing a campaign's results as they come, and saying how far it is."""

import re
import time
from datetime import timedelta

from solbench_repro.bundle import Bundle
from solbench_repro.bundle.contents import Evaluation
from solbench_repro.bundle.outcomes import Outcome
from solbench_repro.bundle.self_check import SelfCheckError
from solbench_repro.campaign.folder import CampaignFolder
from solbench_repro.campaign.origins import Origin
from solbench_repro.campaign.tasks import Task
from solbench_repro.evaluation.executors import Result, state_of
from solbench_repro.evaluation.log_keeping import without_paths
from solbench_repro.evaluation.signing import Destination
from solbench_repro.problem.missing_files import missing_files
from solbench_repro.problem.user_files import UserFilesError
from solbench_repro.reporting import Reporter


class CampaignResults:
    def __init__(
        self,
        folder: CampaignFolder,
        total: int,
        origin: Origin,
        reporter: Reporter,
        host: str | None = None,
    ):
        self._host = host
        self.folder = folder
        self.origin = origin
        self.reporter = reporter
        # Made now, so that a folder which turns read-only costs no finished result.
        self._destination = Destination(folder.key, folder.scratch_file(), folder.work, True, None)
        self.total = total
        self._outcomes: dict[str, Outcome] = {}
        self._fresh = 0
        self._started = time.monotonic()

    def outcomes(self, tasks: list[Task]) -> list[Outcome]:
        return [
            self._outcomes.get(task.slot) or Outcome(task.problem, task.solution, "queued")
            for task in tasks
        ]

    def begin(self) -> None:
        """The estimate counts from here, since reusing a result takes no time to speak of."""
        self._started, self._fresh = time.monotonic(), 0
        self._show_progress()

    def reuse(self, task: Task, bundle: Bundle) -> None:
        self._outcomes[task.slot] = Outcome.of(task.slot, bundle, "reused")

    def add(self, task: Task, result: Result) -> str | None:
        """Returns the digest of the bundle, if it became one."""
        if isinstance(result, Evaluation):
            try:
                outcome = self._sign(task, result)
            except SelfCheckError as error:
                return self.add(task, error)
            words = f"{outcome.passed} of {outcome.total} passed"
            self._name_missing_files(task, result)
        else:
            reason = without_paths(
                self._without_host(str(result)), {str(task.folder): task.problem}
            )
            if isinstance(result, UserFilesError):
                reason = "One of its files cannot be published. `check` says which."
            outcome = Outcome(task.problem, task.solution, state_of(result), [reason])
            words = f"{outcome.state.replace('_', ' ')}: {result}"
            if outcome.state != "skipped":
                # At once, and with the paths that the published summary leaves out.
                self.reporter.note(f"{task.solution} on {task.problem}: {words}")
            self.folder.vacate(task.slot)
        self._outcomes[task.slot] = outcome
        self._fresh += 1
        place = f"[{len(self._outcomes)}/{self.total}]"
        self.reporter.finished(f"{place} {task.solution} on {task.problem}: {words}")
        self._show_progress()
        return outcome.digest

    def _sign(self, task: Task, evaluation: Evaluation) -> Outcome:
        bundle = self._destination.sign(evaluation, self.reporter)
        # First, so that a kill leaves no bundle without its origin.
        self.folder.origins.keep(bundle.digest, self.origin, task.folder)
        self.folder.fill(task.slot, bundle.path)
        return Outcome.of(task.slot, bundle, "evaluated")

    def _name_missing_files(self, task: Task, evaluation: Evaluation) -> None:
        for line in missing_files(evaluation.solution, task.file, evaluation.logs):
            self.reporter.note(line)

    def _without_host(self, text: str) -> str:
        """ssh's messages name the user and the host, together or apart."""
        user, _, host = (self._host or "").removeprefix("ssh://").rpartition("@")
        for name, stand_in in ((host.partition(":")[0], "<host>"), (user, "<user>")):
            if name:
                text = re.sub(rf"(?<![\w-]){re.escape(name)}(?![\w-])", stand_in, text)
        return text

    def _show_progress(self) -> None:
        done, left = len(self._outcomes), self.total - len(self._outcomes)
        activity, outcomes = f"{done} of {self.total} done", self._outcomes.values()
        if failed := sum(bool(it.reasons) and it.state != "skipped" for it in outcomes):
            activity += f", {failed} not passed"
        if self._fresh and left:
            seconds = round((time.monotonic() - self._started) / self._fresh * left)
            activity += f", about {timedelta(seconds=seconds)} left"
        self.reporter.progress(activity, done, self.total)
