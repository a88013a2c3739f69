"""The host's handle on a judge, which is started again if it is lost."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, Self

from solbench_repro.errors import MachineError
from solbench_repro.evaluator.failures import Failure
from solbench_repro.evaluator.job import Job
from solbench_repro.record.setup import Software
from solbench_repro.runtime.interface import JudgeLost, Line, Runtime
from solbench_repro.runtime.staging import Staging

_START_SECONDS = 600


class JudgeSession:
    def __init__(self, runtime: Runtime, staging: Staging, gpu_uuid: str | None, job: Job):
        self.job = job
        self._runtime = runtime
        self._staging = staging
        self._gpu_uuid = gpu_uuid
        self._cleanup = ExitStack()
        self._line: Line | None = None
        self.output = ""
        """What the candidate printed during the last request."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.stop()

    @property
    def is_running(self) -> bool:
        return self._line is not None

    def start(self) -> None:
        self._staging.put_evaluator()
        self._line = self._cleanup.enter_context(
            self._runtime.launch(self._staging, self._gpu_uuid)
        )
        try:
            found = self.ask("open", _START_SECONDS, job=self.job)["software"]
        except Failure as failure:
            last_words = str(failure).splitlines()[-1]
            raise MachineError(
                f"The evaluator did not start: {last_words}. {self._runtime.remedy}"
            ) from failure
        gpu = found.pop("gpu")
        if gpu and f"GPU-{gpu['uuid']}" != self._gpu_uuid:
            raise MachineError(
                f"The judge was given GPU-{gpu['uuid']}, not {self._gpu_uuid}. "
                "Regenerate the engine's CDI specification."
            )
        self.software = Software(**found)

    def stop(self) -> None:
        self._line = None
        self._cleanup.close()

    def ask(
        self,
        request: str,
        seconds: float,
        tick: Callable[[], None] = lambda: None,
        **arguments: Any,
    ) -> dict[str, Any]:
        """Return the answer, or raise the Failure of the workload in hand."""
        assert self._line is not None
        self.output = ""
        try:
            answer = self._line.ask(request, arguments, seconds, tick)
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
