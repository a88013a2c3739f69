"""The host's handle on a judge, which is started again if it is lost."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, replace

from solbench_repro.errors import MachineError
from solbench_repro.record.setup import Software
from solbench_repro.runtime.interface import Cancelled, JudgeConnection, JudgeLost, JudgeRuntime
from solbench_repro.runtime.process import connected
from solbench_repro.runtime.staging import Staging, open_staging
from solbench_repro.runtime.starting import StartedProcess, bytecode_entry, send_device, take_early
from solbench_repro.sandbox.wire.messages import Answer, Request
from solbench_repro.sandbox.wire.plans import Attempt, Party, Plan
from solbench_repro.sandbox.wire.precompiling import Precompile
from solbench_repro.sandbox.wire.to_judge import (
    BeginAttempt,
    DescribeEnvironment,
    DryRunReport,
    FetchBytecode,
    OpenPlan,
    Renew,
    StartAhead,
    Sweep,
)
from solbench_repro.sandbox.wire.verdicts import Cause, Failure

# The judge enforces the timeouts. We step in only if it is stuck itself.
GRACE_SECONDS = 45
_START_SECONDS = 600


@dataclass(frozen=True)
class Survey:
    software: Software
    capability: str | None
    """The GPU's, as in "90"."""
    cache_bytes: int = 0
    multiprocessors: int = 0


class JudgeSession:
    """It serves one plan until it is renewed, and any number of attempts at that."""

    def __init__(
        self,
        runtime: JudgeRuntime,
        staging: Staging,
        gpu_uuid: str | None,
        cancel: threading.Event,
        use_cache: bool = False,
    ):
        self.runtime = runtime
        self.staging = staging
        self._gpu_uuid = gpu_uuid
        self.cancel = cancel
        self._cleanup = ExitStack()
        self._line: JudgeConnection | None = None
        self._bytecode = bytecode_entry(runtime.stack_id) if use_cache else None
        self._was_surveyed = False
        self._survey: Survey | None = None
        self.has_plan = self._has_served = False
        self.dry_runs: dict[int, DryRunReport] = {}
        """Those that the running judge has made, by the workload."""
        self.recordings: set[int] = set()
        """The workloads whose recordings it holds."""
        self.output = ""
        """What the candidate printed during the last request."""

    def launch(self) -> JudgeConnection:
        """Returns at once. The judge imports torch meanwhile, and leaves the GPU alone."""
        if self._line is None:
            self.staging.put_sandbox(self._bytecode.read() if self._bytecode else None)
            self._line = self._cleanup.enter_context(
                self.runtime.launch(self.staging, self._gpu_uuid)
            )
        return self._line

    def launch_for_triton(self) -> None:
        """As `launch`. Fake tensors import far more, so such a judge has its own bytecode."""
        if self._bytecode:
            self._bytecode = bytecode_entry(self.runtime.stack_id, compiles_triton=True)
        self.launch()

    def precompile(self, request: Precompile) -> bytes:
        # Only before any code of a solution's has run.
        if self._bytecode and not self._was_surveyed and self._bytecode.read() is None:
            fetch = FetchBytecode(compiles_triton=True)
            self._bytecode.write(self.ask(fetch, _START_SECONDS).content)
        self._was_surveyed = True
        return self.ask(request, _START_SECONDS + request.seconds + GRACE_SECONDS).cache

    def adopt(self, started: StartedProcess) -> None:
        """In place of the first launch. It has yet to learn its device."""
        self._line = self._cleanup.enter_context(connected(started))
        send_device(started, self._gpu_uuid, self.staging.cores)

    @property
    def waiting(self) -> int:
        return line.waiting if (line := self._line) else 0

    def start(self, plan: Plan, attempt: Attempt, ahead: StartAhead | None = None) -> Survey:
        # These come first, so that what the attempt needs is loaded while the GPU starts.
        if not self.has_plan:
            self._ask_as_it_starts(OpenPlan(plan))
        # Replayers need not wait for Triton, which the attempt may have loaded for its candidates.
        replayers = [it for it in ahead.processes if it.party is Party.REPLAYER] if ahead else []
        if ahead and replayers and not self.has_plan:
            self._ask_as_it_starts(replace(ahead, processes=replayers))
        self._ask_as_it_starts(BeginAttempt(attempt))
        if ahead:
            self._ask_as_it_starts(ahead)
        survey, self.has_plan = self.survey(), True
        return survey

    def sweep(self, *, for_another_solution: bool) -> str:
        """Remove what a solution left. If that cannot be done, end the judge, and say why."""
        if not self._has_served:
            return ""
        try:
            swept = self.ask(Sweep(), GRACE_SECONDS)
            reason = ", ".join(swept.remains) and f"A solution changed {', '.join(swept.remains)}."
            if swept.holds_more_memory and for_another_solution:
                reason = reason or "It holds memory that only the last solution needed."
        except Failure as failure:
            reason = str(failure)
        if reason:
            self.stop()
        return reason and f"The judge is replaced. {reason}"

    def renew(self) -> str:
        """For another plan: a new judge, from the same importer if nothing was tampered with."""
        reason = self.sweep(for_another_solution=False)
        if self._has_served:
            self._forget()
            with suppress(Failure):
                self.ask(Renew(), _START_SECONDS)
        return reason

    def survey(self) -> Survey:
        self._survey = self._survey or self._describe_environment()
        return self._survey

    def _ask_as_it_starts(self, request: Request[Answer]) -> Answer:
        try:
            return self.ask(request, _START_SECONDS)
        except Failure as failure:
            last_words = str(failure).splitlines()[-1]
            raise MachineError(
                f"The evaluator did not start: {last_words}. {self.runtime.remedy}"
            ) from failure

    def _describe_environment(self) -> Survey:
        found = self._ask_as_it_starts(DescribeEnvironment())
        # Only from a first judge, before any code of a problem's or a solution's has run.
        if self._bytecode and found.has_new_bytecode and not self._was_surveyed:
            with suppress(Failure):
                self._bytecode.write(self.ask(FetchBytecode(), GRACE_SECONDS).content)
        self._was_surveyed = True
        gpu = found.gpu
        if gpu and f"GPU-{gpu.uuid}" != self._gpu_uuid:
            raise MachineError(
                f"The judge was given GPU-{gpu.uuid}, not {self._gpu_uuid}. "
                "Regenerate the engine's CDI specification."
            )
        software = Software(
            operating_system=found.operating_system,
            torch=found.torch,
            cuda=found.cuda,
            compiler=found.compiler,
            libraries=found.libraries,
        )
        if gpu is None:
            return Survey(software, None)
        return Survey(software, gpu.capability, gpu.cache_bytes, gpu.multiprocessors)

    def stop(self) -> None:
        self._line, self._survey = None, None
        self._forget()
        self._cleanup.close()

    def _forget(self) -> None:
        self.has_plan = self._has_served = False
        self.dry_runs.clear()
        self.recordings.clear()

    def ask(
        self,
        request: Request[Answer],
        patience: float,
        read_sensors: Callable[[], None] = lambda: None,
    ) -> Answer:
        """Return the answer, or raise the Failure of the workload in hand."""
        line = self.launch()
        self._has_served |= isinstance(request, OpenPlan | Precompile)
        try:
            return line.ask(request, patience, read_sensors, self.cancel)
        except (Cancelled, KeyboardInterrupt, SystemExit):
            # Its answer would be taken for that to the next request.
            self.stop()
            raise
        except JudgeLost as lost:
            self.stop()
            cause = Cause.TIMEOUT if lost.timed_out else Cause.JUDGE_LOST
            raise Failure(cause, str(lost)) from None
        finally:
            self.output = line.output
            if line.device_is_broken:
                self.stop()


_Kept = dict[object, tuple[JudgeSession, ExitStack]]
_KEPT: ContextVar[_Kept | None] = ContextVar("kept", default=None)


@contextmanager
def open_judge(
    runtime: JudgeRuntime,
    gpu_uuid: str | None,
    *,
    keep_staging: bool = False,
    cores: Sequence[int] = (),
    is_confined: bool = False,
    cancel: threading.Event | None = None,
    use_cache: bool = False,
) -> Iterator[JudgeSession]:
    """It starts and compiles on `cores`. Once `cancel` is set, its requests raise Cancelled."""
    kept, purpose = _KEPT.get(), (runtime.stack_id, gpu_uuid, use_cache, tuple(cores))
    kept = None if keep_staging or is_confined else kept
    with ExitStack() as cleanup:
        if kept and purpose in kept:
            judge, earlier = kept.pop(purpose)
            cleanup.enter_context(earlier)
            judge.runtime, judge.cancel = runtime, cancel or threading.Event()
        else:
            early = take_early(runtime.stack_id) if use_cache and not keep_staging else None
            if early:
                cleanup.enter_context(early.cleanup)
            staging = (
                early.staging if early else cleanup.enter_context(open_staging(keep=keep_staging))
            )
            staging = replace(staging, cores=cores, is_confined=is_confined)
            judge = JudgeSession(runtime, staging, gpu_uuid, cancel or threading.Event(), use_cache)
            cleanup.callback(judge.stop)
            if early:
                judge.adopt(early.started)
        yield judge
        if kept is not None:
            # Afterwards it holds nothing of the GPU's, which is about to be given up.
            judge.renew()
            _end_kept(kept)
            kept[purpose] = judge, cleanup.pop_all()


@contextmanager
def keeping_importer() -> Iterator[None]:
    """Within it, one run after another in the same software has the same import of torch.

    Their containers must have the same limits.
    """
    token = _KEPT.set(kept := _Kept())
    try:
        yield
    finally:
        _KEPT.reset(token)
        _end_kept(kept)


def _end_kept(kept: _Kept) -> None:
    while kept:
        kept.popitem()[1][1].close()
