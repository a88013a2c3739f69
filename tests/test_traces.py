"""CUPTI's own buffers, saved on an H200 by traces/capture.py, read and attributed without a GPU."""

import base64
import ctypes
import json
import zlib
from importlib.metadata import files
from pathlib import Path

import numpy
import pytest
from cupti import cupti

from solbench_repro.sandbox.shared.attribution import COPY, FILL, HarnessWork, Phase, attribute
from solbench_repro.sandbox.shared.cupti_records import read_records
from solbench_repro.sandbox.wire.verdicts import Failure

SAVED = json.loads((Path(__file__).parent / "traces/h200.json").read_text())
CALLS = 4


def cupti_library():
    path = next(file for file in files("nvidia-cuda-cupti") if file.name == "libcupti.so.13")
    return ctypes.CDLL(path.locate())


def activities(name):
    library, found = cupti_library(), []
    for packed in SAVED["traces"][name]["buffers"]:
        content = zlib.decompress(base64.b64decode(packed))
        buffer = ctypes.create_string_buffer(content)
        found += read_records(library, buffer, len(content), lambda at: SAVED["names"][str(at)])
    return found


def attributed(name, records=None):
    harness = HarnessWork.of_empty_call(activities("empty"))
    if name == "loop":
        harness = harness.in_loop(restoring=[COPY])
    return attribute(records or activities(name), harness, CALLS, outputs=1)


@pytest.mark.parametrize(
    "name", ["one_kernel", "kernels_copies_and_fills", "graph", "unjoined", "loop"]
)
def test_spans_are_those_that_the_gpus_host_read_and_fit_its_own_clock(name):
    found, saved = attributed(name), SAVED["traces"][name]
    assert found.spans_ns == saved["spans_ns"]
    times = zip(found.busy_ns, found.spans_ns, saved["wall_ns"], strict=True)
    assert all(0 < busy <= span < wall for busy, span, wall in times)
    assert found.unjoined == (name == "unjoined")


def test_a_lone_kernel_has_its_name_and_no_gap():
    found = attributed("one_kernel")
    (kernel,) = found.kernels
    assert "MulFunctor" in kernel and found.busy_ns == found.spans_ns


def test_a_solutions_own_copies_and_fills_are_told_from_the_marks():
    found = attributed("kernels_copies_and_fills")
    assert found.kernels[1:3] == [COPY, FILL] and len(found.kernels) == 4
    assert all(busy < span for busy, span in zip(found.busy_ns, found.spans_ns, strict=True))


def test_calls_back_to_back_count_the_same_work_and_not_the_flush():
    loop, paused = attributed("loop"), attributed("kernels_copies_and_fills")
    assert loop.kernels == paused.kernels
    assert max(loop.busy_ns) < 1.2 * max(paused.busy_ns)


def test_a_copy_from_the_judges_memory_counts_within_a_call():
    records = sorted(activities("one_kernel"))
    kernel = [item for item in records if "MulFunctor" in item.name][-1]
    # No saved trace has one, so it is written in CUPTI's layout.
    record = numpy.zeros(1, cupti.activity_memcpy_pto_p4_dtype)
    record["kind"], record["correlation_id"] = cupti.ActivityKind.MEMCPY2, kernel.launch
    record["start"], record["end"] = kernel.end, kernel.end + 5000
    buffer = ctypes.create_string_buffer(record.tobytes())
    records += read_records(cupti_library(), buffer, record.nbytes, str)
    before = attributed("one_kernel").spans_ns[-1]
    assert attributed("one_kernel", records).spans_ns[-1] == before + 5000


def test_both_kernels_of_a_graph_count():
    # Each waits for 200,000 cycles, at no more than 2 GHz.
    assert min(attributed("graph").busy_ns) >= 200_000


def test_a_lost_mark_is_noticed():
    records = activities("one_kernel")
    records.remove(next(item for item in records if item.mark is Phase.CAPTURE))
    with pytest.raises(Failure, match="19 of the timer's marks, which do not make 4 calls"):
        attributed("one_kernel", records)


def test_a_lost_mark_between_calls_back_to_back_is_noticed():
    records = activities("loop")
    records.remove([item for item in records if item.mark is Phase.CALL][2])
    with pytest.raises(Failure, match="6 of the timer's marks, which do not make 4 calls"):
        attributed("loop", records)
