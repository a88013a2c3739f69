"""What the judge does for each of the host's requests."""

import os
import re
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import assert_never

import torch

from ..shared.devices import ComputeDevice, open_device
from ..shared.diagnosis import diagnose
from ..shared.layouts import ALIGNMENT
from ..shared.programs import EXTENSION_NAME, use_private_caches
from ..wire import standalone, strict, to_candidate
from ..wire import to_judge as asked
from ..wire.messages import Done, Envelope
from ..wire.plans import Attempt, CorrectnessRules, Party, Plan, Role
from ..wire.precompiling import Precompile
from ..wire.verdicts import WRONG_OUTPUT, Cause, Failure
from . import side_jobs
from .calibration import measure_ceilings
from .checking import CallChecker, ReplayChecker
from .child_processes import MIN_START_SECONDS, ChildProcesses
from .crowding import call_seconds, may_be_crowding, refused_allocations
from .dry_run import FIXED_NONCE, dry_run
from .dumps import FailedCall, WrongCall
from .exchange import Exchange, Mailboxes
from .guards import Guards, guard_bytes
from .machine_checks import shortage
from .memory_checks import MemoryChecker
from .precompiled import unpack_kernels
from .probing import Probe
from .programs.runner import ProgramRunner
from .recording_store import RecordingStore
from .recordings import record
from .reference import Oracle, ReferenceModule
from .software import UnusableError, describe_environment
from .spawner import Spawner
from .strict_checks import LABEL, StrictChecker
from .traffic import read_bytes
from .trial import check_untimed, run_trial

# A recording whose kernel waits for its host would otherwise use up the whole timeout.
_REPLAY_SLOWDOWN = 50
_MEMORY_CALLS = 10
_HINT_OF_TRITON = re.compile(r"triton|inductor|dynamo|\bcompile\b")
_NO_ROOM = (
    "The judge ran out of GPU memory, for the reference or for its own copies of the inputs and "
    "outputs. Use a GPU with more, end its other processes, or leave out the largest workloads."
)


class Judge:
    _plan: Plan
    _attempt: Attempt
    _program_runner: ProgramRunner
    _strict: StrictChecker

    def __init__(
        self,
        spawner: Spawner,
        device_kind: str,
        folder: Path,
        read_sensors: Callable[[], None],
        importer: int = 0,
    ):
        """`folder` is its own, and those of the candidates are made beside it."""
        self._read_sensors = read_sensors
        self._spawner = spawner
        self._device_kind = device_kind
        self._children = ChildProcesses(spawner, folder, importer, spin=device_kind == "cuda")
        self._folder = folder
        use_private_caches(self._folder)
        self._dry_runs: dict[int, asked.DryRunReport] = {}
        self._same_draws: dict[int, str | None] = {}
        self._library: bytes | None = None
        self._kernels = b""
        self._probe: Probe | None = None
        self._failed_call: FailedCall | None = None
        self._keeps_process = False

    def waiting_contexts(self) -> int:
        return self._children.waiting.count_alive() if self._device_kind == "cuda" else 0

    def answer(self, request: asked.JudgeRequest) -> Envelope[object]:
        if not isinstance(request, asked.FetchFailedCall):
            self._failed_call = None
        others_wait, refused = bool(self._children.waiting), refused_allocations()
        try:
            answer = self._handle(request) or Done()
        except UnusableError as error:
            if others_wait and may_be_crowding(Failure(Cause.EXCEPTION, str(error)), ""):
                return self._crowded()
            return Envelope(asked.Unusable(str(error)))
        except (Failure, MemoryError, torch.OutOfMemoryError, OSError) as error:
            failure = diagnose(error)
            if isinstance(failure, WrongCall):
                # Taken from it, since an exception lives until the next collection.
                self._failed_call, failure.call = failure.call, None
            output = self._children.take_output(flush=failure.cause in WRONG_OUTPUT)
            is_broken = not self._device_works()
            if others_wait and not is_broken and may_be_crowding(failure, output):
                return self._crowded()
            if isinstance(error, MemoryError | torch.OutOfMemoryError) and self._is_essential(
                request
            ):
                return Envelope(asked.Unusable(_NO_ROOM))
            self._children.stop_process()
            # A replayer leaves nothing, and the solution's compiled kernels are still of use.
            if self._children.party is Party.CANDIDATE:
                self._children.clear()
            failed = asked.Failed(failure.cause, str(failure), failure.errors, is_broken)
            return Envelope(failed, output=output)
        if others_wait and refused_allocations() > refused:
            return self._crowded()
        # What a program prints as it loads goes with the first workload that it runs.
        is_loading = isinstance(request, asked.StartCandidate)
        return Envelope(answer, output="" if is_loading else self._children.take_output())

    def _crowded(self) -> Envelope[object]:
        self._children.quieten()
        self._children.waiting.dismiss_all()
        return Envelope(asked.Crowded())

    def _handle(self, request: asked.JudgeRequest) -> object:
        match request:
            case asked.DescribeEnvironment():
                return describe_environment(self._device_kind)
            case asked.CheckMachine(need, name):
                # A solution may have used up or changed what is now missing.
                is_as_found = not self._children.restore()
                return asked.Shortage(
                    shortage(need, name, self._children.scratch) if is_as_found else ""
                )
            case asked.FetchBytecode(compiles_triton):
                if compiles_triton or self._device_kind == "cuda":
                    self._spawner.preload_triton()
                return side_jobs.fetch_bytecode(self._children, self._folder)
            case asked.OpenProbe(program):
                self._probe = Probe(program, self._device, self._folder)
                return self._probe.settings(program.entry_function)
            case asked.ProbeCall():
                if self._probe is None:
                    raise Failure(Cause.JUDGE_LOST, "The judge that held the problem was lost.")
                return self._probe.call(request)
            case asked.OpenPlan(plan):
                self._plan = plan
            case asked.BeginAttempt(attempt):
                self._begin(attempt)
            case asked.Sweep():
                return self._sweep()
            case asked.Calibrate():
                return self._calibrate()
            case asked.DryRun(case):
                oracle = self._oracle(case, FIXED_NONCE)
                self._dry_runs[case] = dry_run(oracle, strict=self._plan.strict)
                return self._dry_runs[case]
            case asked.BuildLibrary(program, capability, seconds):
                self._take_baseline()
                built = side_jobs.compile_program(self._children, program, capability, seconds)
                return asked.FileContent(Path(built).read_bytes())
            case asked.UseLibrary(library):
                # Held here, so that one trial cannot change the code of the next.
                self._library = library
            case Precompile():
                self._spawner.preload_triton()
                self._take_baseline()
                return side_jobs.precompile(self._children, request)
            case asked.UseKernels(cache):
                self._kernels = cache
            case asked.StartAhead(processes, room):
                self._children.start_ahead(processes, room, gated=self._plan.gated)
            case asked.TimeReference(case):
                self._children.quieten()
                return asked.ReferenceCall(call_seconds(self._oracle(case, FIXED_NONCE)))
            case asked.StartCandidate():
                self._take_baseline()
                self._start_candidate(request)
            case asked.StartReplayer(is_kept):
                self._start_replayer()
                self._keeps_process = is_kept and self._started.role is Role.REFERENCE
            case asked.RecordCase():
                return self._record(request)
            case asked.ForgetRecordings():
                self._recordings.forget()
            case asked.CountReadBytes(case):
                self._children.stop_process()
                oracle = self._oracle(case, FIXED_NONCE)
                return asked.ReadBytes(read_bytes(oracle), oracle.calls)
            case asked.StopProcess():
                is_replayer = self._children.party is Party.REPLAYER
                self._children.stop_process(keep=is_replayer and self._keeps_process)
            case asked.RunTrial():
                return self._run_trial(request)
            case asked.CheckCase(case, process):
                checker = self._checker(case, f"checked/{process}")
                return check_untimed(checker, strict=self._varies_each_trial)
            case asked.CheckMemory():
                return self._check_memory(request)
            case strict.PlanStrictCheck():
                return self._plan_strict_check(request)
            case strict.RunStrictCheck(varied):
                return self._run_strict_check(varied)
            case asked.FetchFailedCall(offset):
                call = self._failed_call
                return asked.FileContent(call.part(offset) if call else b"")
            case asked.ProfileCase(case):
                trace = to_candidate.TraceCalls(self._to_profile(case))
                return self._children.spawn(self._attempt.timeout).ask(trace)
            case asked.ProfileCaseWithNcu(case, section_set):
                ncu = to_candidate.RunNcu(self._to_profile(case), section_set)
                return self._children.spawn(self._attempt.timeout).ask(ncu)
            case standalone.BuildProgram():
                self._take_baseline()
                self._children.clear()
                place = self._children.scratch, request.capability, self._attempt.cores
                execute = partial(side_jobs.execute, self._children)
                self._program_runner = ProgramRunner(*place, execute, self._read_sensors)
                return self._program_runner.build(request)
            case standalone.RunProgram():
                return self._program_runner.run(request)
            case standalone.CheckProgram():
                return self._program_runner.check(request)
            case asked.SmokeTest():
                side_jobs.smoke_test(self._children, request)
            case _:
                assert_never(request)
        return None

    def _is_essential(self, request: asked.JudgeRequest) -> bool:
        """A run can go on without its calibration, its witness and its count of bytes."""
        if isinstance(request, asked.RunTrial | asked.CheckMemory):
            return self._children.party is Party.CANDIDATE
        return not isinstance(request, strict.StrictRequest) and not isinstance(
            request, asked.Calibrate | asked.CountReadBytes | asked.RecordCase | asked.StartReplayer
        )

    def _begin(self, attempt: Attempt) -> None:
        self._children.stop_process()
        self._attempt, self._library, self._kernels = attempt, None, b""
        if attempt.cores:
            os.sched_setaffinity(0, attempt.cores)
        # A guess: where it is wrong, each process readies Triton for itself.
        sources = (*attempt.solution.files.values(), *self._plan.reference.files.values())
        if any(map(_HINT_OF_TRITON.search, sources)):
            self._preload_triton()

    def _preload_triton(self) -> None:
        if self._device_kind == "cuda":
            self._spawner.preload_triton()

    def _take_baseline(self) -> None:
        if not self._children.has_baseline:
            self._children.stop_process()
            if self._dry_runs:
                self._mailboxes.wipe()
            self._children.take_baseline()

    def _sweep(self) -> asked.Swept:
        remains = self._children.sweep()
        if self._is_made("_recordings"):
            self._recordings.forget()
        has_grown = self._is_made("_mailboxes") and self._mailboxes.have_grown
        return asked.Swept([ascii(name) for name in remains[:10]], has_grown)

    def _is_made(self, cached: str) -> bool:
        return cached in vars(self)

    def _calibrate(self) -> asked.MeasuredCeilings:
        self._children.quieten()
        try:
            return measure_ceilings()
        except RuntimeError as error:
            raise diagnose(error) from None

    def _start_candidate(self, request: asked.StartCandidate) -> None:
        children, cores = self._children, self._attempt.cores
        children.quieten()
        kernels = self._kernels if request.role is Role.SOLUTION else b""
        home = children.home_of(request.role, partial(unpack_kernels, kernels))
        load = self._to_load(request.role, home)
        kind = asked.ProcessKind(Party.CANDIDATE, request.recorded)
        if (process := children.wake(kind, str(home), cores)) is None:
            process = children.spawn(max(request.seconds, MIN_START_SECONDS))
            start = to_candidate.StartTimer(str(home), self._plan.gated, cores, request.recorded)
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

    def _start_replayer(self) -> None:
        """By now, every process of the solution's has been killed."""
        if not self._recordings.held:
            raise Failure(Cause.JUDGE_LOST, "The judge that held the recording was lost.")
        children, cores = self._children, self._attempt.cores
        children.quieten()
        home = children.new_folder("replayer")
        if process := children.wake(asked.ProcessKind(Party.REPLAYER), home, cores):
            # It may have put something of its own at a recorded address, which a new one avoids.
            with suppress(Failure):
                process.allow(MIN_START_SECONDS)
                self._recordings.resume(process)
                self._exchange = Exchange(process, self._mailboxes)
                return
        process = children.spawn(MIN_START_SECONDS, Party.REPLAYER)
        self._recordings.start(process, to_candidate.StartTimer(home, True, cores))
        self._exchange = Exchange(process, self._mailboxes)

    def _record(self, request: asked.RecordCase) -> asked.RecordingReport:
        checker = self._checker(request.case, f"recorded/{request.process}")
        report = record(request, checker, self._recordings)
        # Launches that follow the inputs' values fit only the recorded ones. A solution could
        # store its answer to those, but the reference is trusted.
        is_trusted = self._started.role is Role.REFERENCE
        self._same_draws[request.case] = checker.last_occasion if is_trusted else None
        return report

    def _run_trial(self, request: asked.RunTrial) -> asked.TrialReport:
        party = self._children.party
        label = f"{party}/{request.process}"
        if party is Party.REPLAYER:
            calls = request.warmups + request.iterations + request.checks
            checker: CallChecker = self._replay_checker(request.case, calls, label)
        else:
            checker = self._checker(request.case, label)
        return run_trial(request, checker, self._read_sensors, strict=self._varies_each_trial)

    def _check_memory(self, request: asked.CheckMemory) -> asked.MemoryReport:
        case, party, flags = request.case, self._children.party, {}
        label = f"{party}/{request.process}"
        guards = Guards(self._plan.cases[case], self._destination_passing)
        if party is Party.REPLAYER:
            checker: CallChecker = self._replay_checker(case, _MEMORY_CALLS, label)
            guards.recorded_bytes = self._recordings.held[case].recording.arguments.size
            MemoryChecker(checker, guards, self._device).check_replay()
        else:
            checker = self._checker(case, label)
            memory = MemoryChecker(checker, guards, self._device)
            if request.breaks_promise:
                flags = memory.check_promised_zeros()
            else:
                memory.check_candidate()
        return asked.MemoryReport(flags, checker.oracle.calls)

    @property
    def _varies_each_trial(self) -> bool:
        """A replay always does, so that the timed work cannot take a shortcut of its own."""
        is_replay = self._children.party is Party.REPLAYER
        return self._plan.strict and (is_replay or self._plan.correctness is CorrectnessRules.V1)

    def _plan_strict_check(self, request: strict.PlanStrictCheck) -> strict.StrictPlan:
        oracle, report = (
            self._oracle(request.case, self._attempt.nonce),
            self._dry_runs[request.case],
        )
        try:
            if neighbour := request.neighbour:
                reference, seed = self._reference.for_case(neighbour), self._plan.seed
                report = dry_run(
                    Oracle(reference, neighbour, f"{seed}/{FIXED_NONCE}"), strict=False
                )
                oracle = Oracle(reference, neighbour, f"{seed}/{self._attempt.nonce}")
                oracle.calls = report.reference_calls
            self._strict = StrictChecker(request.check, oracle, report)
            return strict.StrictPlan(self._strict.plan(), oracle.calls)
        except RuntimeError as error:
            raise diagnose(error) from None

    def _run_strict_check(self, varied: strict.Varied) -> strict.StrictReport:
        planned, passing = self._strict, self._destination_passing
        oracle = planned.oracle
        oracle.calls = 0
        self._exchange.process.allow(self._started.seconds)
        checker = CallChecker(oracle, self._exchange, planned.dry_run, LABEL, passing)
        held = planned.run(checker, varied)
        if planned.check is strict.StrictCheck.NEIGHBOURING_SIZES:
            MemoryChecker(checker, Guards(oracle.case, passing), self._device).check_candidate()
        return strict.StrictReport(held, oracle.calls)

    def _checker(self, case: int, label: str) -> CallChecker:
        self._exchange.process.allow(self._started.seconds)
        oracle, report = self._oracle(case, self._attempt.nonce), self._dry_runs[case]
        return CallChecker(oracle, self._exchange, report, label, self._destination_passing)

    def _replay_checker(self, case: int, calls: int, label: str) -> ReplayChecker:
        """Gives the replayer its recording first."""
        process = self._exchange.process
        process.allow(MIN_START_SECONDS)
        # The replayer is about to map what the last check has left cached.
        torch.cuda.empty_cache()
        held = self._recordings.give(case, process)
        seconds = MIN_START_SECONDS + _REPLAY_SLOWDOWN * calls * held.call_ns / 1e9
        process.allow(min(seconds, self._started.seconds))
        oracle, report = self._oracle(case, self._attempt.nonce), self._dry_runs[case]
        passing, same_draw = self._destination_passing, self._same_draws[case]
        return ReplayChecker(oracle, self._exchange, report, label, passing, held.inputs, same_draw)

    def _to_profile(self, case: int) -> to_candidate.ProfiledProgram:
        self._children.stop_process()
        load = self._to_load(Role.SOLUTION, Path(self._children.new_folder("profile")))
        oracle = self._oracle(case, self._attempt.nonce)
        return side_jobs.to_profile(load, oracle, self._device, self._plan.warmups)

    @cached_property
    def _device(self) -> ComputeDevice:
        return open_device(self._device_kind, self._folder)

    @cached_property
    def _reference(self) -> ReferenceModule:
        return ReferenceModule(self._plan, self._device, self._folder)

    @cached_property
    def _recordings(self) -> RecordingStore:
        return RecordingStore(self._device)

    @cached_property
    def _mailboxes(self) -> Mailboxes:
        sizes, case = self._dry_runs.values(), self._plan.cases[0]
        padding = ALIGNMENT * (len(case.inputs) + len(case.outputs))
        try:
            return Mailboxes(
                self._device,
                max(size.input_bytes for size in sizes) + guard_bytes(case),
                max(size.outbox_bytes for size in sizes) + padding,
            )
        except OSError as error:
            # They are made before any of a solution's code runs.
            raise UnusableError(
                f"The judge cannot keep the inputs and outputs in its temporary folder: "
                f"{error.strerror}. Make room there or set TMPDIR; in Docker, raise --memory."
            ) from None

    def _to_load(self, role: Role, home: Path) -> to_candidate.LoadProgram:
        folder = tempfile.mkdtemp(prefix="sources-", dir=home)
        if role is Role.REFERENCE:
            return to_candidate.LoadProgram(self._plan.reference, folder, None)
        library = None
        if self._library is not None:
            library = f"{folder}/{EXTENSION_NAME}.so"
            Path(library).write_bytes(self._library)
        return to_candidate.LoadProgram(self._attempt.solution, folder, library)

    def _oracle(self, case: int, nonce: str) -> Oracle:
        if self._device_kind == "cuda":
            torch.cuda.empty_cache()
        return Oracle(self._reference, self._plan.cases[case], f"{self._plan.seed}/{nonce}")

    def _device_works(self) -> bool:
        """After an illegal access, a CUDA context refuses everything."""
        try:
            # A judge that only compiles must stay off a GPU on which another is timing.
            if self._is_made("_device") or torch.cuda.is_initialized():
                self._device.synchronize()
        except RuntimeError:
            return False
        return True
