"""What a judge holds of its plan and of the attempt in hand, and the calls made with them."""

import os
import re
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path

import torch

from ..shared.devices import ComputeDevice, open_device
from ..shared.diagnosis import diagnose
from ..shared.layouts import ALIGNMENT
from ..shared.programs import EXTENSION_NAME
from ..wire import strict, to_candidate
from ..wire import to_judge as asked
from ..wire.plans import Attempt, CorrectnessRules, Party, Plan, Role
from ..wire.verdicts import Cause, Failure
from . import side_jobs
from .checking import CallChecker, ReplayChecker
from .child_processes import MIN_START_SECONDS, ChildProcesses
from .dry_run import FIXED_NONCE, dry_run
from .exchange import Exchange, Mailboxes
from .guards import Guards, guard_bytes
from .memory_checks import MemoryChecker
from .precompiled import unpack_kernels
from .recording_store import RecordingStore
from .recordings import record
from .reference import Oracle, ReferenceModule
from .software import UnusableError
from .spawner import Spawner
from .strict_checks import LABEL, StrictChecker
from .trial import run_trial

# A recording whose kernel waits for its host would otherwise use up the whole timeout.
_REPLAY_SLOWDOWN = 50
_MEMORY_CALLS = 10
_HINT_OF_TRITON = re.compile(r"triton|inductor|dynamo|\bcompile\b")


class JudgeState:
    plan: Plan
    attempt: Attempt
    _strict: StrictChecker

    def __init__(
        self,
        spawner: Spawner,
        children: ChildProcesses,
        device_kind: str,
        folder: Path,
        read_sensors: Callable[[], None],
    ):
        self._spawner = spawner
        self._children = children
        self._device_kind = device_kind
        self._folder = folder
        self._read_sensors = read_sensors
        self.dry_runs: dict[int, asked.DryRunReport] = {}
        self.library: bytes | None = None
        self.kernels = b""
        self._same_draws: dict[int, str | None] = {}
        self._keeps_process = False

    def begin(self, attempt: Attempt) -> None:
        self._children.stop_process()
        self.attempt, self.library, self.kernels = attempt, None, b""
        if attempt.cores:
            os.sched_setaffinity(0, attempt.cores)
        # A guess: where it is wrong, each process readies Triton for itself.
        sources = (*attempt.solution.files.values(), *self.plan.reference.files.values())
        if self._device_kind == "cuda" and any(map(_HINT_OF_TRITON.search, sources)):
            self._spawner.preload_triton()

    def take_baseline(self) -> None:
        if not self._children.has_baseline:
            self._children.stop_process()
            if self.dry_runs:
                self._mailboxes.wipe()
            self._children.take_baseline()

    def sweep(self) -> asked.Swept:
        remains = self._children.sweep()
        if self._is_made("recordings"):
            self.recordings.forget()
        has_grown = self._is_made("_mailboxes") and self._mailboxes.have_grown
        return asked.Swept([ascii(name) for name in remains[:10]], has_grown)

    def _is_made(self, cached: str) -> bool:
        return cached in vars(self)

    def start_candidate(self, request: asked.StartCandidate) -> None:
        children, cores = self._children, self.attempt.cores
        children.quieten()
        kernels = self.kernels if request.role is Role.SOLUTION else b""
        home = children.home_of(request.role, partial(unpack_kernels, kernels))
        load = self._to_load(request.role, home)
        kind = asked.ProcessKind(Party.CANDIDATE, request.recorded)
        if (process := children.wake(kind, str(home), cores)) is None:
            process = children.spawn(max(request.seconds, MIN_START_SECONDS))
            start = to_candidate.StartTimer(str(home), self.plan.gated, cores, request.recorded)
            try:
                process.ask(start)
            except Failure as failure:
                part = "The timer or the recorder" if request.recorded else "The timer"
                remedy = " --no-witness does without the recorder." if request.recorded else ""
                raise UnusableError(f"{part} cannot be started.{remedy} {failure}") from None
        process.allow(request.seconds)
        process.ask(load)
        self._started, self._destination_passing = request, load.program.destination_passing
        self._exchange = Exchange(process, self._mailboxes)

    def start_replayer(self, *, is_kept: bool) -> None:
        """By now, every process of the solution's has been killed."""
        if not self.recordings.held:
            raise Failure(Cause.JUDGE_LOST, "The judge that held the recording was lost.")
        self._keeps_process = is_kept and self._started.role is Role.REFERENCE
        children, cores = self._children, self.attempt.cores
        children.quieten()
        home = children.new_folder("replayer")
        timer = to_candidate.StartTimer(home, True, cores)
        if process := children.wake(asked.ProcessKind(Party.REPLAYER), home, cores):
            # It may have put something of its own at a recorded address, which a new one avoids.
            with suppress(Failure):
                process.allow(MIN_START_SECONDS)
                self.recordings.start(process, timer)
                self._exchange = Exchange(process, self._mailboxes)
                return
        process = children.spawn(MIN_START_SECONDS, Party.REPLAYER)
        self.recordings.start(process, timer)
        self._exchange = Exchange(process, self._mailboxes)

    def stop_process(self) -> None:
        is_replayer = self._children.party is Party.REPLAYER
        self._children.stop_process(keep=is_replayer and self._keeps_process)

    def record(self, request: asked.RecordCase) -> asked.RecordingReport:
        checker = self.checker(request.case, f"recorded/{request.process}")
        report = record(request, checker, self.recordings)
        # Launches that follow the inputs' values fit only the recorded ones. A solution could
        # store its answer to those, but the reference is trusted.
        is_trusted = self._started.role is Role.REFERENCE
        self._same_draws[request.case] = checker.last_occasion if is_trusted else None
        return report

    def run_trial(self, request: asked.RunTrial) -> asked.TrialReport:
        party = self._children.party
        label = f"{party}/{request.process}"
        if party is Party.REPLAYER:
            calls = request.warmups + request.iterations + request.checks
            checker: CallChecker = self._replay_checker(request.case, calls, label)
        else:
            checker = self.checker(request.case, label)
        return run_trial(request, checker, self._read_sensors, strict=self.varies_each_trial)

    def check_memory(self, request: asked.CheckMemory) -> asked.MemoryReport:
        case, party, flags = request.case, self._children.party, {}
        label = f"{party}/{request.process}"
        guards = Guards(self.plan.cases[case], self._destination_passing)
        if party is Party.REPLAYER:
            checker: CallChecker = self._replay_checker(case, _MEMORY_CALLS, label)
            guards.recorded_bytes = self.recordings.held[case].recording.arguments.size
            MemoryChecker(checker, guards, self.device).check_replay()
        else:
            checker = self.checker(case, label)
            memory = MemoryChecker(checker, guards, self.device)
            if request.breaks_promise:
                flags = memory.check_promised_zeros()
            else:
                memory.check_candidate()
        return asked.MemoryReport(flags, checker.oracle.calls)

    @property
    def varies_each_trial(self) -> bool:
        """A replay always does, so that the timed work cannot take a shortcut of its own."""
        is_replay = self._children.party is Party.REPLAYER
        return self.plan.strict and (is_replay or self.plan.correctness is CorrectnessRules.V1)

    def plan_strict_check(self, request: strict.PlanStrictCheck) -> strict.StrictPlan:
        oracle, report = (
            self.oracle(request.case, self.attempt.nonce),
            self.dry_runs[request.case],
        )
        try:
            if neighbour := request.neighbour:
                reference, seed = self._reference.for_case(neighbour), self.plan.seed
                report = dry_run(
                    Oracle(reference, neighbour, f"{seed}/{FIXED_NONCE}"), strict=False
                )
                oracle = Oracle(reference, neighbour, f"{seed}/{self.attempt.nonce}")
                oracle.calls = report.reference_calls
            self._strict = StrictChecker(request.check, oracle, report)
            return strict.StrictPlan(self._strict.plan(), oracle.calls)
        except RuntimeError as error:
            raise diagnose(error) from None

    def run_strict_check(self, varied: strict.Varied) -> strict.StrictReport:
        planned, passing = self._strict, self._destination_passing
        oracle = planned.oracle
        oracle.calls = 0
        self._exchange.process.allow(self._started.seconds)
        checker = CallChecker(oracle, self._exchange, planned.dry_run, LABEL, passing)
        held = planned.run(checker, varied)
        if planned.check is strict.StrictCheck.NEIGHBOURING_SIZES:
            MemoryChecker(checker, Guards(oracle.case, passing), self.device).check_candidate()
        return strict.StrictReport(held, oracle.calls)

    def checker(self, case: int, label: str) -> CallChecker:
        self._exchange.process.allow(self._started.seconds)
        oracle, report = self.oracle(case, self.attempt.nonce), self.dry_runs[case]
        return CallChecker(oracle, self._exchange, report, label, self._destination_passing)

    def _replay_checker(self, case: int, calls: int, label: str) -> ReplayChecker:
        """Gives the replayer its recording first."""
        process = self._exchange.process
        process.allow(MIN_START_SECONDS)
        # The replayer is about to map what the last check has left cached.
        torch.cuda.empty_cache()
        held = self.recordings.give(case, process)
        seconds = MIN_START_SECONDS + _REPLAY_SLOWDOWN * calls * held.call_ns / 1e9
        process.allow(min(seconds, self._started.seconds))
        oracle, report = self.oracle(case, self.attempt.nonce), self.dry_runs[case]
        passing, same_draw = self._destination_passing, self._same_draws[case]
        return ReplayChecker(oracle, self._exchange, report, label, passing, held.inputs, same_draw)

    def to_profile(self, case: int) -> to_candidate.ProfiledProgram:
        self._children.stop_process()
        load = self._to_load(Role.SOLUTION, Path(self._children.new_folder("profile")))
        oracle = self.oracle(case, self.attempt.nonce)
        return side_jobs.to_profile(load, oracle, self.device, self.plan.warmups)

    @cached_property
    def device(self) -> ComputeDevice:
        return open_device(self._device_kind, self._folder)

    @cached_property
    def _reference(self) -> ReferenceModule:
        return ReferenceModule(self.plan, self.device, self._folder)

    @cached_property
    def recordings(self) -> RecordingStore:
        return RecordingStore(self.device)

    @cached_property
    def _mailboxes(self) -> Mailboxes:
        sizes, case = self.dry_runs.values(), self.plan.cases[0]
        padding = ALIGNMENT * (len(case.inputs) + len(case.outputs))
        try:
            return Mailboxes(
                self.device,
                max(size.input_bytes for size in sizes) + guard_bytes(case),
                max(size.outbox_bytes for size in sizes) + padding,
            )
        except OSError as error:
            # They are made before any of a solution's code runs.
            raise UnusableError(
                f"The judge cannot keep the inputs and outputs in its temporary folder: "
                f"{error.strerror}. Make room there or set TMPDIR; in Docker, raise "
                "--memory-limit."
            ) from None

    def _to_load(self, role: Role, home: Path) -> to_candidate.LoadProgram:
        folder = tempfile.mkdtemp(prefix="sources-", dir=home)
        if role is Role.REFERENCE:
            return to_candidate.LoadProgram(self.plan.reference, folder, None)
        library = None
        if self.library is not None:
            library = f"{folder}/{EXTENSION_NAME}.so"
            Path(library).write_bytes(self.library)
        return to_candidate.LoadProgram(self.attempt.solution, folder, library)

    def oracle(self, case: int, nonce: str) -> Oracle:
        if self._device_kind == "cuda":
            torch.cuda.empty_cache()
        return Oracle(self._reference, self.plan.cases[case], f"{self.plan.seed}/{nonce}")

    def device_works(self) -> bool:
        """After an illegal access, a CUDA context refuses everything."""
        try:
            # A judge that only compiles must stay off a GPU on which another is timing.
            if self._is_made("device") or torch.cuda.is_initialized():
                self.device.synchronize()
        except RuntimeError:
            return False
        return True
