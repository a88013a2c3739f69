"""The host's handle on a judge, which is started again if it is lost."""

import base64
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from solbench_repro.errors import MachineError
from solbench_repro.evaluation.sealed_cache import CacheEntry
from solbench_repro.evaluator.failures import Failure
from solbench_repro.evaluator.job import Job
from solbench_repro.record.setup import Software
from solbench_repro.runtime.interface import JudgeLost, Line, Runtime
from solbench_repro.runtime.staging import Staging, open_staging

# The judge enforces the timeouts. We step in only if it is stuck itself.
GRACE_SECONDS = 45
_START_SECONDS = 600


@dataclass(frozen=True)
class Survey:
    software: Software
    capability: str | None
    """The GPU's, as in "90"."""


class JudgeSession:
    """It serves one solution, so nothing that one leaves behind can reach another."""

    def __init__(
        self,
        runtime: Runtime,
        staging: Staging,
        gpu_uuid: str | None,
        cancel: threading.Event,
        use_cache: bool = False,
    ):
        self.runtime = runtime
        self.staging = staging
        self._gpu_uuid = gpu_uuid
        self._cancel = cancel
        self._cleanup = ExitStack()
        self._line: Line | None = None
        stack = [runtime.stack_id, gpu_uuid is None]
        self._bytecode = CacheEntry("bytecode", stack) if use_cache else None
        self._was_surveyed = False
        self.has_job = False
        self.output = ""
        """What the candidate printed during the last request."""

    def launch(self) -> Line:
        """Returns at once. The judge imports torch meanwhile, and leaves the GPU alone."""
        if self._line is None:
            self.staging.put_evaluator(self._bytecode.read() if self._bytecode else None)
            self._line = self._cleanup.enter_context(
                self.runtime.launch(self.staging, self._gpu_uuid)
            )
        return self._line

    def start(self, job: Job) -> Survey:
        survey = self.survey()
        self.ask("open", GRACE_SECONDS, job=job)
        self.has_job = True
        return survey

    def survey(self) -> Survey:
        try:
            answer = self.ask("survey", _START_SECONDS)
        except Failure as failure:
            last_words = str(failure).splitlines()[-1]
            raise MachineError(
                f"The evaluator did not start: {last_words}. {self.runtime.remedy}"
            ) from failure
        # Only from a first judge, before any code of a problem's or a solution's has run.
        if self._bytecode and answer["has_bytecode"] and not self._was_surveyed:
            with suppress(Failure):
                saved = self.ask("bytecode", GRACE_SECONDS)["bytecode"]
                self._bytecode.write(base64.b64decode(saved))
        self._was_surveyed = True
        found = answer["software"]
        gpu = found.pop("gpu")
        if gpu and f"GPU-{gpu['uuid']}" != self._gpu_uuid:
            raise MachineError(
                f"The judge was given GPU-{gpu['uuid']}, not {self._gpu_uuid}. "
                "Regenerate the engine's CDI specification."
            )
        return Survey(Software(**found), gpu and gpu["capability"])

    def stop(self) -> None:
        self._line, self.has_job = None, False
        self._cleanup.close()

    def ask(
        self,
        request: str,
        patience: float,
        tick: Callable[[], None] = lambda: None,
        **arguments: Any,
    ) -> dict[str, Any]:
        """Return the answer, or raise the Failure of the workload in hand."""
        self.output = ""
        try:
            answer = self.launch().ask(request, arguments, patience, tick, self._cancel)
        except JudgeLost as lost:
            self.stop()
            raise Failure("timeout" if lost.timed_out else "judge_lost", str(lost)) from None
        if "unusable" in answer:
            raise MachineError(answer["unusable"])
        self.output = answer["output"]
        if "failure" in answer:
            if answer["spent"]:
                self.stop()
            raise Failure(**answer["failure"])
        return answer


@contextmanager
def open_judge(
    runtime: Runtime,
    gpu_uuid: str | None,
    *,
    keep_staging: bool = False,
    cores: Sequence[int] = (),
    cancel: threading.Event | None = None,
    use_cache: bool = False,
) -> Iterator[JudgeSession]:
    """It starts and compiles on `cores`. Once `cancel` is set, its requests raise Cancelled."""
    with open_staging(keep=keep_staging, cores=cores) as staging:
        judge = JudgeSession(runtime, staging, gpu_uuid, cancel or threading.Event(), use_cache)
        try:
            yield judge
        finally:
            judge.stop()
