"""What the judge does for each of the host's requests."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import assert_never

import torch

from ..shared.diagnosis import diagnose
from ..shared.programs import use_private_caches
from ..wire import standalone, strict, to_candidate
from ..wire import to_judge as asked
from ..wire.messages import Done, Envelope
from ..wire.plans import Party
from ..wire.precompiling import Precompile
from ..wire.verdicts import WRONG_OUTPUT, Cause, Failure
from . import side_jobs
from .calibration import measure_ceilings
from .child_processes import ChildProcesses
from .crowding import call_seconds, may_be_crowding, refused_allocations
from .dry_run import FIXED_NONCE, dry_run
from .dumps import FailedCall, WrongCall
from .machine_checks import shortage
from .probing import Probe
from .programs.runner import ProgramRunner
from .software import UnusableError, describe_environment
from .spawner import Spawner
from .state import JudgeState
from .traffic import read_bytes
from .trial import check_untimed

_NO_ROOM = (
    "The judge ran out of GPU memory, for the reference or for its own copies of the inputs and "
    "outputs. Use a GPU with more, end its other processes, or leave out the largest workloads "
    "with --workload."
)


class Judge:
    _program_runner: ProgramRunner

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
        self._state = JudgeState(spawner, self._children, device_kind, folder, read_sensors)
        self._probe: Probe | None = None
        self._failed_call: FailedCall | None = None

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
            is_broken = not self._state.device_works()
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
                self._probe = Probe(program, self._state.device, self._folder)
                return self._probe.settings(program.entry_function)
            case asked.ProbeCall():
                if self._probe is None:
                    raise Failure(Cause.JUDGE_LOST, "The judge that held the problem was lost.")
                return self._probe.call(request)
            case asked.OpenPlan(plan):
                self._state.plan = plan
            case asked.BeginAttempt(attempt):
                self._state.begin(attempt)
            case asked.Sweep():
                return self._state.sweep()
            case asked.Calibrate():
                return self._calibrate()
            case asked.DryRun(case):
                oracle = self._state.oracle(case, FIXED_NONCE)
                self._state.dry_runs[case] = dry_run(oracle, strict=self._state.plan.strict)
                return self._state.dry_runs[case]
            case asked.BuildLibrary(program, capability, seconds):
                self._state.take_baseline()
                built = side_jobs.compile_program(self._children, program, capability, seconds)
                return asked.FileContent(Path(built).read_bytes())
            case asked.UseLibrary(library):
                # Held here, so that one trial cannot change the code of the next.
                self._state.library = library
            case Precompile():
                self._spawner.preload_triton()
                self._state.take_baseline()
                return side_jobs.precompile(self._children, request)
            case asked.UseKernels(cache):
                self._state.kernels = cache
            case asked.StartAhead(processes, room):
                self._children.start_ahead(processes, room, gated=self._state.plan.gated)
            case asked.TimeReference(case):
                self._children.quieten()
                return asked.ReferenceCall(call_seconds(self._state.oracle(case, FIXED_NONCE)))
            case asked.StartCandidate():
                self._state.take_baseline()
                self._state.start_candidate(request)
            case asked.StartReplayer(is_kept):
                self._state.start_replayer(is_kept=is_kept)
            case asked.RecordCase():
                return self._state.record(request)
            case asked.ForgetRecordings():
                self._state.recordings.forget()
            case asked.CountReadBytes(case):
                self._children.stop_process()
                oracle = self._state.oracle(case, FIXED_NONCE)
                return asked.ReadBytes(read_bytes(oracle), oracle.calls)
            case asked.StopProcess():
                self._state.stop_process()
            case asked.RunTrial():
                return self._state.run_trial(request)
            case asked.CheckCase(case, process):
                checker = self._state.checker(case, f"checked/{process}")
                return check_untimed(checker, strict=self._state.varies_each_trial)
            case asked.CheckMemory():
                return self._state.check_memory(request)
            case strict.PlanStrictCheck():
                return self._state.plan_strict_check(request)
            case strict.RunStrictCheck(varied):
                return self._state.run_strict_check(varied)
            case asked.FetchFailedCall(offset):
                call = self._failed_call
                return asked.FileContent(call.part(offset) if call else b"")
            case asked.ProfileCase(case):
                trace = to_candidate.TraceCalls(self._state.to_profile(case))
                return self._children.spawn(self._state.attempt.timeout).ask(trace)
            case asked.ProfileCaseWithNcu(case, section_set):
                ncu = to_candidate.RunNcu(self._state.to_profile(case), section_set)
                return self._children.spawn(self._state.attempt.timeout).ask(ncu)
            case standalone.BuildProgram():
                self._state.take_baseline()
                self._children.clear()
                place = self._children.scratch, request.capability, self._state.attempt.cores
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

    def _calibrate(self) -> asked.MeasuredCeilings:
        self._children.quieten()
        try:
            return measure_ceilings()
        except RuntimeError as error:
            raise diagnose(error) from None
