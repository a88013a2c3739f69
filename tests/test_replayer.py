"""The real replayer over a simulated driver, on the recordings that an H200 gave.

What each test expects is read off its call in traces/calls.cu.
"""

import hashlib
import struct
from dataclasses import replace
from functools import cache
from types import SimpleNamespace

import numpy
import pytest
import torch
from cuda.bindings.driver import CUfunction_attribute

from solbench_repro.sandbox.candidate import recorded_calls
from solbench_repro.sandbox.candidate.recorded_calls import RecordedCalls, RecordingSession
from solbench_repro.sandbox.replayer import requests
from solbench_repro.sandbox.replayer.launches import Launches
from solbench_repro.sandbox.replayer.memory import AddressSpace
from solbench_repro.sandbox.replayer.variables import Module
from solbench_repro.sandbox.shared import cupti_timer, driver, serving
from solbench_repro.sandbox.shared.cuda_device import CudaDevice
from solbench_repro.sandbox.shared.sealing import seal
from solbench_repro.sandbox.shared.timers import WallTimer
from solbench_repro.sandbox.wire import to_candidate, to_replayer
from solbench_repro.sandbox.wire.messages import open_line
from solbench_repro.sandbox.wire.plans import OutputPlan
from solbench_repro.sandbox.wire.recording import Omission, Recording, Region, Step
from support.callbacks import RESOURCE_DOMAIN, saved_calls
from support.driver import PAGE, RESERVATION, STATUS, SimulatedGpu

CALLS = {name: call for name, call in saved_calls()["calls"].items() if "recording" in call}
CUBINS = [bytes.fromhex(cubin) for cubin in saved_calls()["cubins"]]
BYTES = 1024
X = numpy.arange(256, dtype="f4")
LAYOUTS = {
    "own_scale": [(0, 8), (8, 8), (16, 4), (20, 4)],
    "own_padded": [(0, 1), (8, 24), (32, 2)],
    "own_gather": [(0, 8), (8, 8)],
    "own_variant": [(0, 8)],
    "own_variables": [(0, 8)],
    "own_nothing": [],
    # Triton adds two pointers of its own.
    "own_double": [(0, 8), (8, 8), (16, 4), (24, 8), (32, 8)],
}


@cache
def saved(name):
    """The recording, its modules' code by their digests, and the addresses of its buffers."""
    call = CALLS[name]
    loads = [event["data"] for event in call["before"] if event["domain"] == RESOURCE_DOMAIN]
    cubins = [bytes.fromhex(data["to"]["16"]["to"]["16"]["bytes"]) for data in loads]
    code = {hashlib.sha256(cubin).hexdigest(): cubin for cubin in cubins}
    recording = open_line(call["recording"], [Recording]).message
    return recording, code, SimpleNamespace(**call["addresses"])


@pytest.fixture
def gpu():
    with SimulatedGpu(LAYOUTS).installed() as gpu:
        yield gpu


@pytest.fixture
def prepare(gpu):
    def prepare(name, **changes):
        recording, code, at = saved(name)
        recording = replace(recording, **changes)
        memory = [*recording.memory, Region(at.harness, BYTES)]
        AddressSpace(memory).map_zeros(memory)
        gpu.bytes_at(at.x, BYTES)[:] = X.view("u1")
        modules = {digest: Module(it) for digest, it in code.items()}
        return Launches(recording, modules)

    return prepare


@pytest.fixture
def replay(gpu, prepare):
    """Returns the work between the two timestamps."""

    def replay(name, **changes):
        prepare(name, **changes).launch()
        return gpu.work[1:-1]

    return replay


def output(gpu, name):
    return gpu.bytes_at(saved(name)[2].y, BYTES).tobytes()


def waits(work):
    """For each piece, the pieces that end before it starts. The first timestamp is not counted."""
    return [{index - 1 for index in piece.after if index} for piece in work]


def copy_rows(y):
    for row in range(3):
        y[64 * row : 64 * row + 32] = X.tobytes()[128 * (row + 1) + 8 :][:32]


@pytest.mark.parametrize("name", CALLS)
def test_all_work_lies_between_the_timestamps_and_nothing_is_left_behind(name, gpu, prepare):
    launches, count = prepare(name), len(list(saved(name)[0].operations()))
    # Work that CUPTI does not report lies between two marks.
    count += 2 * (Omission.UNTRACED_WORK in saved(name)[0].omissions)
    assert not gpu.work
    for _ in range(2):
        first = len(gpu.work)
        launches.launch()
        start, *work, end = gpu.work[first:]
        assert (start.kind, len(work), end.kind) == ("timestamp", count, "timestamp")
        assert all(first in piece.after for piece in work)
        assert end.after == set(range(len(gpu.work) - 1))
        assert launches.elapsed_ns() == 1000 * count
    launches.close()
    assert gpu.owned() <= {"context", "module", "kernel"}


def test_a_launch_has_its_shape_and_each_of_its_arguments(gpu, replay):
    scaled, padded, empty = (piece.facts for piece in replay("runtime"))
    shape = scaled["grid"], scaled["block"], scaled["shared_bytes"]
    assert shape == ((4, 3, 2), (64, 2, 1), 512) and output(gpu, "runtime") == (2 * X).tobytes()
    first, structure, last = padded["values"]
    assert (first, last) == (b"a", b"\7\0")
    assert struct.unpack("c7xdQ", structure) == (b"b", 0.5, saved("runtime")[2].y)
    assert (empty["kernel"].name, empty["values"]) == ("own_nothing", [])


def test_arguments_that_a_recording_cuts_short_are_zeros_and_not_our_memory(replay):
    _, padded, _ = saved("runtime")[0].steps
    short = Step(replace(padded.work, parameters=b"a"), 0, [])
    (launch,) = replay("runtime", steps=[short])
    assert launch.facts["values"] == [b"a", bytes(24), bytes(2)]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("cooperative", [{"COOPERATIVE": [1]}]),
        (
            "attributes",
            [
                {"CLUSTER_DIMENSION": [2, 1, 1], "CLUSTER_SCHEDULING_POLICY_PREFERENCE": [1]},
                {"PROGRAMMATIC_STREAM_SERIALIZATION": [1]},
                {
                    "PRIORITY": [-1],
                    "MEM_SYNC_DOMAIN": [1],
                    "PREFERRED_SHARED_MEMORY_CARVEOUT": [50],
                },
                {},
            ],
        ),
    ],
)
def test_a_launch_has_its_attributes(name, expected, replay):
    assert [piece.facts["attributes"] for piece in replay(name)] == [
        {
            f"CU_LAUNCH_ATTRIBUTE_{key}": numpy.array(value, "i4").tobytes().rstrip(b"\0")
            for key, value in attributes.items()
        }
        for attributes in expected
    ]


def test_a_function_is_allowed_its_shared_memory_and_any_cluster(replay):
    (launch,) = replay("shared_memory")
    assert launch.facts["kernel"].attributes == {
        CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES: 100_000,
        CUfunction_attribute.CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT: 75,
        CUfunction_attribute.CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED: 1,
    }


def test_each_variant_is_launched_from_its_own_module(replay):
    launched = [piece.facts["kernel"].code for piece in replay("variants")]
    assert launched == [CUBINS[0], CUBINS[1], CUBINS[0]]


def test_copies_move_the_recorded_bytes(gpu, replay):
    assert [piece.facts["size"] for piece in replay("copies")] == [100, 200, 300, 96, 96]
    copy_rows(y := bytearray(X.tobytes()[:300].ljust(BYTES, b"\0")))
    assert output(gpu, "copies") == y


def test_transfers_go_through_the_replayers_own_pinned_memory(gpu, prepare):
    launches = prepare("transfers")
    # The second shows that no download has overwritten what is to be uploaded.
    for _ in range(2):
        launches.launch()
        assert output(gpu, "transfers").rstrip(b"\0") == b"pinned" + bytes(10) + b"pageable"
    sizes = [(piece.kind, piece.facts["size"]) for piece in gpu.work[1:5]]
    assert sizes == [("upload", 6), ("upload", 8), ("download", 40), ("download", 4)]


def test_fills_set_the_recorded_bytes(gpu, replay):
    assert [piece.facts["size"] for piece in replay("fills")] == [10, 20, 40, 15, 40]
    y = bytearray((b"\x01\xef\xcd\xab" * 10).ljust(BYTES, b"\0"))
    y[64:69] = b"\7" * 5
    y[:20] = y[128:148] = b"\x09\0\0\0" * 5
    assert output(gpu, "fills") == y


def test_a_graphs_copies_and_fills_run_in_order(gpu, replay):
    kinds = [piece.kind for piece in replay("mixed_graph")]
    assert kinds == ["fill", "fill", "copy", "copy", "upload", "download"]
    copy_rows(y := bytearray(X.tobytes()[:100].ljust(BYTES, b"\0")))
    y[:6] = b"pinned"
    assert output(gpu, "mixed_graph") == y


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("fork_and_join", [[], [0], [0], [0, 1], range(4)]),
        ("host_waits", [[], [0], [0, 1], [0, 1], range(4), range(5), range(6)]),
        ("default_streams", [[], [0], [], [0, 1], [0, 1, 3], [0, 1, 3, 4]]),
        ("forked_graph", [[], [0], [0], range(3)]),
        ("empty_nodes", [[], [], [0, 1]]),
    ],
)
def test_work_waits_for_what_it_did_in_the_call_and_for_nothing_else(name, expected, replay):
    assert waits(replay(name)) == list(map(set, expected))


@pytest.mark.parametrize("is_busy", [True, False])
def test_a_replay_knows_whether_it_was_queued_before_the_device_began(is_busy, gpu, prepare):
    launches, gpu.is_busy = prepare("plain"), is_busy
    launches.launch()
    assert launches.was_queued_ahead == is_busy


def test_a_failed_launch_names_the_call_and_ends_the_replay(gpu, prepare):
    launches = prepare("fork_and_join")
    gpu.failing["cuStreamWaitEvent"] = STATUS.CUDA_ERROR_ILLEGAL_ADDRESS
    with pytest.raises(driver.DriverError, match="WaitEvent gave CUDA_ERROR_ILLEGAL_ADDRESS"):
        launches.launch()
    assert [piece.kind for piece in gpu.work] == ["timestamp", "kernel"]


def test_a_kernel_that_its_module_lacks_is_an_error(prepare):
    (step,) = saved("plain")[0].steps
    with pytest.raises(driver.DriverError, match="cuModuleGetFunction gave CUDA_ERROR_NOT_FOUND"):
        prepare("plain", steps=[replace(step, work=replace(step.work, name="own"))])


def test_a_node_that_the_driver_does_not_capture_is_an_error(gpu, prepare):
    gpu.cuMemsetD8Async = lambda address, value, count, stream: None
    with pytest.raises(driver.DriverError, match="A node of its graph does nothing"):
        prepare("empty_nodes")


def test_memory_is_mapped_in_whole_pages_as_zeros_where_it_lay(gpu):
    recording = saved("freed_in_call")[0]
    AddressSpace(recording.memory).map_zeros(recording.memory)
    small, freed = recording.memory
    assert gpu.mapped == {small.start - small.start % PAGE: PAGE, freed.start: 2 * PAGE}
    assert not any(gpu.bytes_at(start, size).any() for start, size in gpu.mapped.items())
    assert gpu.owned() == {"context"}


def test_addresses_that_are_taken_are_an_error(gpu):
    gpu.taken.add(start := 1024 * RESERVATION)
    with pytest.raises(driver.DriverError, match=f"from {start:#x} are not free"):
        AddressSpace([Region(start + PAGE, 8)])


def test_a_replayer_that_has_waited_takes_one_recordings_addresses_after_another(gpu):
    gpu.cuMemAddressFree = lambda start, size: gpu.reserved.pop(start) and None
    first, second = [Region(2**40, PAGE)], [Region(2**41, PAGE)]
    addresses = AddressSpace([])
    for memory in (first, second):
        addresses.reserve(memory)
        addresses.map_zeros(memory)
        assert [*gpu.reserved] == [*gpu.mapped] == [memory[0].start]


def test_a_full_gpu_is_out_of_memory_and_no_other_error(gpu):
    memory = saved("plain")[0].memory
    gpu.failing["cuMemCreate"] = STATUS.CUDA_ERROR_OUT_OF_MEMORY
    with pytest.raises(MemoryError):
        AddressSpace(memory).map_zeros(memory)


def test_what_holds_no_state_is_released_and_comes_back_as_zeros(gpu):
    first, second = 2**40, 2**40 + 16 * PAGE
    memory = [Region(first + 256, 3 * PAGE), Region(second, PAGE)]
    addresses = AddressSpace(memory)
    addresses.map_zeros(memory)
    gpu.bytes_at(first, 1)[:] = gpu.bytes_at(second, 1)[:] = 7
    for _ in range(2):
        addresses.release([Region(second + 512, 8)])
    assert gpu.mapped == {second: PAGE}
    for _ in range(2):
        addresses.remap()
    assert gpu.mapped == {first: 4 * PAGE, second: PAGE}
    assert (gpu.bytes_at(first, 1)[0], gpu.bytes_at(second, 1)[0]) == (0, 7)
    addresses.release([])
    addresses.map_zeros(memory[1:])
    addresses.remap()
    assert gpu.mapped == {second: PAGE}


@pytest.fixture
def device(gpu, monkeypatch):
    """The real device, with torch's tensors on the CPU and over the simulated memory."""

    def as_tensor(memory, device):
        layout = memory.__cuda_array_interface__
        return torch.from_numpy(gpu.bytes_at(layout["data"][0], *layout["shape"]))

    monkeypatch.setattr(CudaDevice, "torch_device", torch.device("cpu"))
    monkeypatch.setattr(torch, "as_tensor", as_tensor)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda: SimpleNamespace(cuda_stream=0))
    return CudaDevice()


def test_shared_memory_takes_whole_pages_and_is_found_by_its_handle(device):
    shared = device.share(8)
    device.fill(shared.data.data_ptr(), 7, 4)
    device.zero(shared.data.data_ptr(), 1)
    attached = device.attach(shared.handle)
    assert len(attached) == PAGE and attached[:5].tolist() == [0, 7, 7, 7, 0]


def test_small_ranges_move_to_new_pages_with_their_contents_and_keep_the_old_taken(gpu, device):
    small, large = Region(2**40, PAGE), Region(2**41, 3 * PAGE)
    addresses = AddressSpace([small, large])
    addresses.map_zeros([small, large])
    gpu.bytes_at(small.start + 8, 1)[:] = 7
    for _ in range(3):
        addresses.move()
    assert gpu.mapped == {small.start: PAGE, large.start: 3 * PAGE}
    assert gpu.bytes_at(small.start, PAGE).nonzero()[0].tolist() == [8]
    _, *vacated = (size for kind, size in gpu.objects.values() if kind == "physical memory")
    assert vacated == [PAGE] * 3
    addresses.unmap()
    assert gpu.owned() == {"context"}


def test_a_gpu_without_persisting_lines_has_no_policy_and_nothing_to_reset(gpu, device):
    gpu.persisting_bytes, gpu.window_bytes = 4096, 512
    assert device.cache_policy() == (4096, 512)
    names = "cuCtxGetLimit", "cuStreamGetAttribute", "cuCtxResetPersistingL2Cache"
    gpu.failing = dict.fromkeys(names, STATUS.CUDA_ERROR_NOT_SUPPORTED)
    assert device.cache_policy() == (0, 0)
    device.reset_persisting_cache()
    gpu.failing = dict.fromkeys(names, STATUS.CUDA_ERROR_ILLEGAL_ADDRESS)
    with pytest.raises(driver.DriverError, match="CUDA_ERROR_ILLEGAL_ADDRESS"):
        device.reset_persisting_cache()


class Judge:
    """It asks a replayer as the real one does."""

    layout = to_candidate.Layout("float32", [256], [1], 0)

    def __init__(self, device, memory):
        self.device, self.ask = device, requests.Replayer().handle
        self.inbox, self.outbox, self.buffer = (device.share(BYTES) for _ in range(3))
        self.ask(to_replayer.StartReplaying(to_candidate.StartTimer("home", False, []), memory))
        self.ask(to_candidate.AttachMailboxes(self.inbox.handle, self.outbox.handle))

    def put(self, content):
        self.buffer.data.numpy()[: len(content)] = list(content)
        return self.buffer.handle

    def load(self, recording, code):
        for digest, cubin in code.items():
            for part in (cubin[:5000], cubin[5000:]):
                self.ask(to_replayer.AddCode(self.put(part), len(part), digest))
        self.ask(to_replayer.LoadRecording(recording, [self.layout]))
        self.ask(to_candidate.OpenWorkload([OutputPlan("y", "float32", [256])], 2, False))

    def call(self, x, filling=None):
        seal(self.device, [torch.from_numpy(x)], [self.layout], self.inbox.data, key=5)
        self.ask(to_candidate.Stage([to_candidate.CallArgument(self.layout)], BYTES, filling))
        assert self.ask(to_candidate.Call(key=5)).outputs == [self.layout]
        return self.outbox.data[:BYTES].view(torch.float32).tolist()


@pytest.fixture
def judge(device, monkeypatch):
    monkeypatch.setattr(cupti_timer, "CuptiTimer", lambda *given, **more: WallTimer())
    # These would change the process that runs the tests.
    monkeypatch.setattr(requests, "guard_this_process", lambda: None)
    monkeypatch.setattr(serving, "use_private_caches", lambda home: None)
    monkeypatch.setattr(serving, "print_by_line", lambda is_wanted: None)
    return Judge(device, saved("state")[0].memory)


def scaling_of(name):
    """The one launch of `state` that doubles a buffer into the output."""
    recording, code, at = saved("state")
    step = recording.steps[2]
    parameters = struct.pack("Q", getattr(at, name)) + step.work.parameters[8:]
    steps = [Step(replace(step.work, parameters=parameters), 0, [])]
    return replace(recording, steps=steps), code


def test_a_recording_is_replayed_on_new_inputs_and_timed_by_the_second_clock(gpu, judge):
    judge.load(*scaling_of("x"))
    assert judge.call(X) == list(2 * X)
    judge.ask(to_candidate.StartTiming())
    for offset, gpu.is_busy in enumerate([True, False, True]):
        assert judge.call(X + offset) == list(2 * (X + offset))
    timings = judge.ask(to_candidate.StopTiming())
    assert (timings.event_ns, timings.queued_ahead) == ([1000] * 3, True)
    judge.ask(to_candidate.StartTiming())
    for gpu.is_busy in [True, False]:
        judge.call(X)
    assert not judge.ask(to_candidate.StopTiming()).queued_ahead


def test_a_repeated_call_is_staged_and_timed_as_any_other(gpu, judge):
    judge.load(*scaling_of("x"))
    judge.call(X)
    judge.outbox.data.zero_()
    judge.ask(to_candidate.StartTiming())
    judge.ask(to_replayer.RepeatCall(3))
    assert judge.outbox.data[:BYTES].view(torch.float32).tolist() == list(2 * X)
    assert judge.call(X + 1) == list(2 * (X + 1))
    timings = judge.ask(to_candidate.StopTiming())
    assert (timings.event_ns, len(timings.spans_ns)) == ([1000] * 4, 4)


def test_state_is_written_outlasts_a_release_and_is_gone_for_the_next_recording(gpu, judge):
    recording, code = scaling_of("own")
    own = Region(saved("state")[2].own, BYTES)
    judge.load(replace(recording, state=[own], persisting_bytes=4096), code)
    judge.ask(to_replayer.WriteMemory(judge.put((X + 1).tobytes()), own))
    judge.ask(to_candidate.ReleaseMemory())
    assert gpu.persisting_bytes == 4096 and list(gpu.mapped) == [own.start - own.start % PAGE]
    assert judge.call(X) == list(2 * (X + 1))
    judge.ask(to_candidate.CloseWorkload())
    assert not gpu.mapped and gpu.owned() == {"context", "module", "kernel"}
    judge.load(recording, {})
    assert gpu.persisting_bytes == 0 and judge.call(X) == [0] * 256


def test_code_that_the_driver_cannot_load_is_an_error(judge):
    recording, code = scaling_of("x")
    with pytest.raises(driver.DriverError, match="cuModuleLoadData gave CUDA_ERROR_INVALID_IMAGE"):
        judge.load(recording, dict.fromkeys(code, b"no cubin"))


def test_a_filler_reaches_a_replays_scratch_and_spares_its_state_and_inputs(gpu, judge):
    recording, code = scaling_of("own")
    own = Region(saved("state")[2].own, BYTES)
    filling = to_candidate.Filling([], BYTES, [], scratch=0x3C)
    judge.load(replace(recording, state=[own]), code)
    judge.ask(to_replayer.WriteMemory(judge.put(X.tobytes()), own))
    assert judge.call(X, filling) == list(2 * X)
    spans = to_candidate.ShowSpans([to_candidate.Span(0, BYTES, 0)])
    assert judge.ask(spans).of_spans == [X.tobytes()]
    judge.ask(to_candidate.CloseWorkload())
    judge.load(replace(recording, state=[]), {})
    assert judge.call(X, filling) == [2 * struct.unpack("f", b"\x3c" * 4)[0]] * 256


def test_only_free_blocks_of_torchs_common_pool_are_filled(device, monkeypatch):
    memory = device.share(BYTES).data.zero_()
    blocks = [{"state": state, "size": 2} for state in ("inactive", "active_allocated", "inactive")]
    segments = [
        {"address": memory.data_ptr() + 6 * pool, "segment_pool_id": (0, pool), "blocks": blocks}
        for pool in (0, 1)
    ]
    monkeypatch.setattr(torch.cuda, "memory_snapshot", lambda: segments)
    monkeypatch.setattr(torch.cuda, "get_allocator_backend", lambda: "native")
    with device.filled_scratch(7):
        assert memory[:12].tolist() == [7, 7, 0, 0, 7, 7] + [0] * 6


def test_no_buffer_that_the_judge_shares_can_become_a_recordings_state(judge, monkeypatch):
    caller, session = judge.ask.__self__._caller, RecordingSession.__new__(RecordingSession)
    monkeypatch.setattr(recorded_calls, "CuptiTimer", WallTimer)
    monkeypatch.setattr(RecordedCalls, "describe", lambda calls, harness, **more: harness)
    caller.calls, caller.timer.buffer_addresses = RecordedCalls.__new__(RecordedCalls), []
    harness = session.hand_over(to_candidate.DescribeCall(), caller)
    assert harness == [caller.inbox.data_ptr(), caller.outbox.data_ptr()]
