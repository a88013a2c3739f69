"""Saves CUPTI's own buffers of real timed calls, for the tests that run without a GPU.

python tests/traces/capture.py FILE.json
"""

import base64
import json
import sys
import tempfile
import zlib
from pathlib import Path

import torch

from solbench_repro.sandbox.shared import cupti_records
from solbench_repro.sandbox.shared.calls import Calls
from solbench_repro.sandbox.shared.serving import Caller
from solbench_repro.sandbox.wire.plans import OutputPlan
from solbench_repro.sandbox.wire.to_candidate import CallArgument, Layout, OpenWorkload, StartTimer

CALLS, SIZE = 4, 2**18
# About 100 µs.
CYCLES = 200_000
traces, names, buffers = {}, {}, []
read_records = cupti_records.read_records


def read_and_keep(library, buffer, used, kernel_name):
    buffers.append(base64.b64encode(zlib.compress(buffer[:used])).decode())
    return read_records(library, buffer, used, lambda at: names.setdefault(at, kernel_name(at)))


def one_kernel(x):
    return x * 2


def kernels_copies_and_fills(x):
    doubled = (x * 2).clone()
    caller.device.zero(doubled.data_ptr(), 4096)
    return doubled + doubled[0].item()


def graph(x):
    captured.replay()
    return x


def unjoined(x):
    with torch.cuda.stream(side):
        torch.cuda._sleep(CYCLES)
    return x * 2


def keep(name, **facts):
    traces[name] = {"buffers": buffers[:], **facts}
    buffers.clear()


def trace(function, *, in_loop=False):
    outputs = [OutputPlan("y", "float32", [SIZE])]
    inbox, outbox = torch.zeros(2, 4 * SIZE, dtype=torch.uint8, device="cuda")
    function(torch.zeros(SIZE, device="cuda"))
    torch.cuda.synchronize()
    caller.calls = calls = Calls(
        function, caller.device, caller.timer, OpenWorkload(outputs, CALLS, False)
    )

    def call(key):
        calls.stage([CallArgument(Layout("float32", [SIZE], [1], 0))], 4 * SIZE)
        calls.call(inbox, outbox, key)

    call(0)
    caller.start_timing()
    if in_loop:
        calls.call_back_to_back(CALLS)
    else:
        for key in range(CALLS):
            call(key)
    timings = caller.stop_timing()
    keep(
        "loop" if in_loop else function.__name__, spans_ns=timings.spans_ns, wall_ns=timings.wall_ns
    )


cupti_records.read_records = read_and_keep
with tempfile.TemporaryDirectory() as home:
    caller = Caller("cuda", StartTimer(home, gated=False, cores=[]))
    keep("empty")
    side, captured = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(captured):
        torch.cuda._sleep(CYCLES)
        torch.cuda._sleep(CYCLES)
    for function in (one_kernel, kernels_copies_and_fills, graph, unjoined):
        trace(function)
    trace(kernels_copies_and_fills, in_loop=True)
document = {"gpu": torch.cuda.get_device_name(), "names": names, "traces": traces}
Path(sys.argv[1]).write_text(json.dumps(document, indent=1) + "\n")
