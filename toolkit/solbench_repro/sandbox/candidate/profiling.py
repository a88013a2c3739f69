"""Looking inside a solution's call, with torch's profiler or Nsight Compute. Nothing is checked.

Run as a module, this is the program that Nsight Compute starts.
"""

import json
import shutil
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch

from ..shared.devices import open_device
from ..shared.layouts import argument_values, torch_dtype
from ..shared.programs import use_private_caches
from ..wire.messages import Envelope, open_line
from ..wire.to_candidate import NcuRun, ProfiledCalls, ProfiledProgram, RunNcu
from ..wire.verdicts import Failure
from .loading import load_entry_point

_RANGE = "solbench_call"
_PROFILED_CALLS = 5
_DEVICE_EVENTS = ("kernel", "gpu_memcpy", "gpu_memset")


def trace_calls(subject: ProfiledProgram) -> ProfiledCalls:
    """The events of several calls, each from a cold L2 cache, and the last one's whole timeline."""
    prepare, synchronize = _warm_up(subject)
    on_gpu = subject.device_kind == "cuda"
    kinds = torch.profiler.ProfilerActivity
    calls, path = [], Path(subject.load.folder).with_name("timeline.json")
    for _ in range(_PROFILED_CALLS):
        call = prepare()
        if on_gpu:
            cache_bytes = torch.cuda.get_device_properties(0).L2_cache_size
            torch.zeros(2 * cache_bytes, dtype=torch.int8, device="cuda")
        synchronize()
        with torch.profiler.profile(activities=[kinds.CPU, *[kinds.CUDA] * on_gpu]) as profiler:
            with torch.profiler.record_function(_RANGE):
                call()
            synchronize()
        profiler.export_chrome_trace(str(path))
        timeline = json.loads(path.read_bytes())
        wanted = _DEVICE_EVENTS if on_gpu else ("cpu_op",)
        events = [event for event in timeline["traceEvents"] if event.get("cat") in wanted]
        events.sort(key=lambda event: (event["ts"], -event["dur"]))
        calls.append(events if on_gpu else _outermost(events))
    return ProfiledCalls(calls, timeline)


def run_ncu(request: RunNcu) -> NcuRun:
    if (ncu := shutil.which("ncu") or shutil.which("/usr/local/cuda/bin/ncu")) is None:
        return NcuRun(is_installed=False)
    home = Path(request.subject.load.folder).parent
    use_private_caches(home)
    (home / "subject.json").write_bytes(Envelope(request.subject).line())
    command = [
        *(ncu, "--clock-control", "none", "--nvtx", "--nvtx-include", f"{_RANGE}/"),
        *("--set", request.section_set, "--page", "details", "--export", str(home / "call")),
        *(sys.executable, "-B", "-m", __name__, str(home / "subject.json")),
    ]
    done = subprocess.run(
        command,
        cwd=Path(__file__).parents[2],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
    report = home / "call.ncu-rep"
    has_report = report.exists() and not done.returncode
    return NcuRun(True, done.stdout, report.read_bytes() if has_report else None)


def _warm_up(
    subject: ProfiledProgram,
) -> tuple[Callable[[], Callable[[], Any]], Callable[[], None]]:
    """Returns what binds fresh arguments to the solution, and what waits for the device."""
    home = Path(subject.load.folder).parent
    use_private_caches(home)
    device = open_device(subject.device_kind, home)
    values = device.attach(subject.buffer)
    function = load_entry_point(subject.load, subject.device_kind)

    def prepare() -> Callable[[], Any]:
        destinations = [
            torch.zeros(out.shape or [], dtype=torch_dtype(out.dtype), device=device.torch_device)
            for out in (subject.outputs if subject.load.program.destination_passing else [])
        ]
        fresh = values.clone()
        inputs = [argument_values(argument, fresh, [0])[0] for argument in subject.inputs]
        return partial(function, *inputs, *destinations)

    for _ in range(max(subject.warmups, 1)):
        prepare()()
    return prepare, device.synchronize


def _outermost(events: list[dict[str, Any]]) -> list[dict[str, Any]]:
    kept: list[dict[str, Any]] = []
    for event in events:
        if not kept or event["ts"] >= kept[-1]["ts"] + kept[-1]["dur"]:
            kept.append(event)
    return kept


def _make_marked_call(subject: ProfiledProgram) -> None:
    prepare, synchronize = _warm_up(subject)
    call = prepare()
    synchronize()
    with torch.cuda.nvtx.range(_RANGE):
        call()
        synchronize()


if __name__ == "__main__":
    try:
        _make_marked_call(open_line(Path(sys.argv[1]).read_bytes(), [ProfiledProgram]).message)
    except Failure as failure:
        sys.exit(str(failure))
