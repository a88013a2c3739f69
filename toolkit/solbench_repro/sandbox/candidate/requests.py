"""What a candidate does for each of the judge's requests."""

import sys
from concurrent.futures import thread
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from ..shared import bytecode
from ..shared.calls import Calls
from ..shared.programs import forget_tuning, use_private_caches
from ..shared.serving import Caller
from ..wire import to_candidate as asked
from ..wire.plans import Binding
from ..wire.standalone import Execute
from ..wire.verdicts import Cause, Failure
from .cpp_build import build_library
from .loading import build_by_loading, load_entry_point
from .profiling import run_ncu, trace_calls
from .programs.executing import execute
from .switches import Switches
from .tripwires import Tripwires

if TYPE_CHECKING:
    from .recorded_calls import RecordingSession


class Candidate:
    def __init__(self, device_kind: str):
        self._device_kind = device_kind
        self._recording: RecordingSession | None = None

    def handle(self, request: asked.CandidateRequest) -> object:
        match request:
            case asked.Compile(program, home, capability):
                use_private_caches(Path(home))
                is_inline = program.build and program.build.binding is Binding.INLINE
                build = build_by_loading if is_inline else build_library
                return asked.Compiled(str(build(program, Path(home), capability)))
            case Execute():
                return execute(request)
            case asked.SaveBytecode(path):
                bytecode.save_used(Path(path))
            case asked.TraceCalls(subject):
                return trace_calls(subject)
            case asked.RunNcu():
                return run_ncu(request)
            case asked.StartTimer():
                self._start(request)
            case asked.LoadProgram():
                if self._device_kind == "cuda":
                    forget_tuning()
                bytecode.share_with_later_trials(Path.home() / "bytecode")
                self._function = load_entry_point(request, self._device_kind)
                self._check_tripwires()
            case asked.CallOnce(argument):
                self._function(argument)
            case asked.OpenWorkload():
                caller = self._caller
                kind = self._recording.calls_type if self._recording and request.recorded else Calls
                arena = caller.inbox if request.in_place else None
                caller.calls = kind(self._function, caller.device, caller.timer, request, arena)
            case asked.StartTiming():
                self._check_tripwires()
                self._threads = _busy_threads()
                self._pause_recorder(True)
                self._caller.start_timing()
            case asked.StopTiming():
                side_effects, timings = self._side_effects(), self._caller.stop_timing()
                self._pause_recorder(False)
                return replace(
                    timings, new_threads=_busy_threads() - self._threads, side_effects=side_effects
                )
            case asked.CloseWorkload():
                self._caller.close_workload()
            case asked.RecordNextCall():
                assert self._recording
                self._recording.record_next_call(self._caller)
                return self._side_effects()
            case asked.DescribeCall() | asked.ReadCode() | asked.ReadMemory():
                assert self._recording
                return self._recording.hand_over(request, self._caller)
            case _:
                return self._caller.handle(request)
        return None

    def _start(self, request: asked.StartTimer) -> None:
        if request.recorded:
            from .recorded_calls import RecordingSession

            self._recording = RecordingSession()
        self._caller = Caller(self._device_kind, request)
        self._switches = Switches()
        self._tripwires = Tripwires()

    def _pause_recorder(self, is_paused: bool) -> None:
        if self._recording:
            self._recording.pause(is_paused)

    def _side_effects(self) -> asked.SideEffects:
        self._check_tripwires()
        return asked.SideEffects(
            self._tripwires.patched_library(),
            self._switches.changed_precision(),
            self._switches.compile_gave_up,
        )

    def _check_tripwires(self) -> None:
        if name := self._tripwires.patched_harness():
            raise Failure(Cause.HARNESS_PATCHED, f"It replaced {name}.")


def _busy_threads() -> int:
    """A pool starts its threads as work comes, and they then wait for more. Those do not count."""
    innermost = (frame.f_code for frame in sys._current_frames().values())
    return sum(code is not thread._worker.__code__ for code in innermost)
