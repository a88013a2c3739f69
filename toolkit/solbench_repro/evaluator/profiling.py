"""Looking inside a solution's call, with torch's profiler or Nsight Compute. Nothing is checked.

Run as a module, this is the program that Nsight Compute starts.
"""

import base64
import json
import shutil
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch

from .channel import Message
from .devices import open_device
from .failures import Failure
from .job import ProfilePlan
from .layouts import torch_dtype
from .programs import load_entry_point, use_private_caches
from .reference import Oracle, Reference

_RANGE = "solbench_call"
_PROFILED_CALLS = 5
_DEVICE_EVENTS = ("kernel", "gpu_memcpy", "gpu_memset")


def trace_calls(plan: ProfilePlan) -> Message:
    """The events of several calls, each from a cold L2 cache, and the last one's whole timeline."""
    prepare, synchronize = _warm_up(plan)
    on_gpu = plan["device_kind"] == "cuda"
    kinds = torch.profiler.ProfilerActivity
    calls, path = [], Path(plan["home"], "timeline.json")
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
    return {"calls": calls, "timeline": timeline}


def run_ncu(plan: ProfilePlan, section_set: str) -> Message:
    if (ncu := shutil.which("ncu") or shutil.which("/usr/local/cuda/bin/ncu")) is None:
        return {"absent": True}
    home = Path(plan["home"])
    use_private_caches(home)
    (home / "plan.json").write_text(json.dumps(plan))
    command = [
        *(ncu, "--clock-control", "none", "--nvtx", "--nvtx-include", f"{_RANGE}/"),
        *("--set", section_set, "--page", "details", "--export", str(home / "call")),
        *(sys.executable, "-B", "-m", __name__, str(home / "plan.json")),
    ]
    done = subprocess.run(
        command,
        cwd=Path(__file__).parents[1],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
    report = home / "call.ncu-rep"
    has_report = report.exists() and not done.returncode
    return {
        "text": done.stdout,
        "report": base64.b64encode(report.read_bytes()).decode() if has_report else None,
    }


def _warm_up(plan: ProfilePlan) -> tuple[Callable[[], Callable[[], Any]], Callable[[], None]]:
    """Returns what binds fresh arguments to the solution, and what waits for the device."""
    job, home = plan["job"], Path(plan["home"])
    case = job["cases"][plan["case"]]
    use_private_caches(home)
    device = open_device(plan["device_kind"], home)
    oracle = Oracle(Reference(job, device, home / "problem"), case)
    function = load_entry_point(job["solution"], home / "sources", plan["library"])

    def prepare() -> Callable[[], Any]:
        destinations = [
            torch.zeros(
                out["shape"] or [], dtype=torch_dtype(out["dtype"]), device=device.torch_device
            )
            for out in (case["outputs"] if job["solution"]["destination_passing"] else [])
        ]
        return partial(function, *oracle.inputs("profile"), *destinations)

    for _ in range(max(job["warmups"], 1)):
        prepare()()
    return prepare, device.synchronize


def _outermost(events: list[Message]) -> list[Message]:
    kept: list[Message] = []
    for event in events:
        if not kept or event["ts"] >= kept[-1]["ts"] + kept[-1]["dur"]:
            kept.append(event)
    return kept


def _make_marked_call(plan: ProfilePlan) -> None:
    prepare, synchronize = _warm_up(plan)
    call = prepare()
    synchronize()
    with torch.cuda.nvtx.range(_RANGE):
        call()
        synchronize()


if __name__ == "__main__":
    try:
        _make_marked_call(json.loads(Path(sys.argv[1]).read_bytes()))
    except Failure as failure:
        sys.exit(str(failure))
