"""Variables, memory operations and launches from the device, in real cubins on a simulated GPU."""

import hashlib
import struct
import subprocess
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from cuda.bindings.driver import CUfunc_cache

from solbench_repro.sandbox.candidate import footprint
from solbench_repro.sandbox.candidate.modules import LoadedModules
from solbench_repro.sandbox.candidate.operations import Findings
from solbench_repro.sandbox.judge.recording_store import HeldRecording, instructions_digest
from solbench_repro.sandbox.replayer.launches import Launches
from solbench_repro.sandbox.replayer.memory import AddressSpace
from solbench_repro.sandbox.replayer.variables import Module
from solbench_repro.sandbox.shared import driver
from solbench_repro.sandbox.shared.attribution import BOUNDARY_BYTES
from solbench_repro.sandbox.shared.cubins import module_variables
from solbench_repro.sandbox.shared.cupti_gaps import launches_from_device
from solbench_repro.sandbox.wire import recording as wire
from solbench_repro.sandbox.wire.messages import Envelope, open_line
from solbench_repro.sandbox.wire.recording import (
    CodeFile,
    Fill,
    GraphLaunch,
    GraphNode,
    KernelLaunch,
    MemoryOperation,
    MemoryOperations,
    Omission,
    Recording,
    Region,
    Rows,
    Step,
    Upload,
    Variable,
)
from solbench_repro.sandbox.wire.to_candidate import Layout
from support.driver import STATUS, SimulatedGpu
from support.problems import program

SOURCE = """
#include <cstdio>
__constant__ int factor = 3;
__device__ int counts[2];
__device__ int* table;
__device__ int* linked = counts;
extern "C" __global__ void own(int* y) {
  *y = factor + counts[*y]++ + *table + *linked;
  printf("a");
}
#if LAUNCH == 1
__global__ void parent(int* y) { own<<<1, 1, 0, cudaStreamTailLaunch>>>(y); }
#elif LAUNCH == 2
__global__ void parent(cudaGraphExec_t graph) { cudaGraphLaunch(graph, cudaStreamGraphTailLaunch); }
#endif
"""
BASE = 2**40
COUNTS, TABLE, OTHER = Region(BASE + 256, 8), Region(BASE + 512, 8), Region(BASE + 1024, 64)
WRITE = MemoryOperation(wire.WRITE_32, OTHER.start, 7, 0)


@pytest.fixture(scope="module")
def cubins(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cubins")
    (folder / "own.cu").write_text(SOURCE)

    def compiled(*options):
        command = [program("nvcc"), "-arch=sm_90", "-cubin", "own.cu", "-o", "own.cubin", *options]
        subprocess.run(command, cwd=folder, check=True)
        return (folder / "own.cubin").read_bytes()

    child = compiled("-DLAUNCH=1", "-rdc=true", "-dlink", "-lcudadevrt")
    others = {"with_lines": compiled("-lineinfo"), "unoptimised": compiled("-Xptxas=-O0")}
    return SimpleNamespace(plain=compiled(), child=child, graph=compiled("-DLAUNCH=2"), **others)


@pytest.fixture
def gpu():
    with SimulatedGpu({"own": [(0, 8)]}).installed() as gpu:
        gpu.variables = {
            "factor": b"\3\0\0\0",
            **dict.fromkeys(["counts", "table", "linked"], bytes(8)),
        }
        yield gpu


def digest(code):
    return hashlib.sha256(code).hexdigest()


def kernel(code, pointer=0, **more):
    parameters = struct.pack("Q", pointer)
    return KernelLaunch(digest(code), "own", [1] * 3, [1] * 3, 0, parameters, [], **more)


def recording_of(code, *works, **more):
    steps = [work if isinstance(work, Step) else Step(work, 0, []) for work in works]
    memory = [Region(BASE, 4096)]
    return Recording(steps, [CodeFile(digest(code), len(code))], memory, [], OTHER, [], **more)


def prepared(recording, module):
    AddressSpace(recording.memory).map_zeros(recording.memory)
    return Launches(recording, {recording.modules[0].sha256: module})


def content(gpu, region):
    return gpu.bytes_at(region.start, region.size).tobytes()


def test_only_a_kernels_instructions_tell_whether_other_code_ran(cubins):
    def instructions(code):
        return instructions_digest(recording_of(code, kernel(code)), {digest(code): code})

    assert cubins.with_lines != cubins.plain
    assert instructions(cubins.with_lines) == instructions(cubins.plain)
    assert instructions(cubins.unoptimised) != instructions(cubins.plain)
    cut = [cubins.plain[:size] for size in range(64, len(cubins.plain) // 2, 97)]
    assert len(set(map(instructions, cut))) == len(cut)


def test_a_modules_variables_are_read_from_its_code_but_not_its_strings(cubins, gpu):
    handle = driver.fetch("cuModuleLoadData", cubins.plain)
    found, is_whole = module_variables(handle, cubins.plain)
    initial = {variable.name: variable.initial for variable in found}
    assert is_whole and initial == {"factor": b"\3", "counts": b"", "table": b"", "linked": None}
    del gpu.variables["table"]
    assert not module_variables(handle, cubins.plain)[1]
    for size in range(0, len(cubins.plain), 97):
        module_variables(handle, cubins.plain[:size])


def test_only_what_has_changed_is_recorded_as_set(cubins, gpu, monkeypatch):
    monkeypatch.setattr(footprint, "is_on_device", lambda address: True)
    findings, places = Findings(LoadedModules()), {}
    for variable in module_variables(Module(cubins.plain).handle, cubins.plain)[0]:
        findings.variables[variable], places[variable.name] = "module", variable.address
    gpu.bytes_at(places["table"], 1)[:] = gpu.bytes_at(places["linked"], 1)[:] = 1
    assert [it.name for it in footprint.read_variables(findings) if it.is_set] == ["table"]
    assert not findings.omissions
    gpu.failing["cuMemcpyDtoH_v2"] = STATUS.CUDA_ERROR_INVALID_VALUE
    assert not footprint.read_variables(findings) and findings.omissions == {Omission.VARIABLE}


def test_what_points_into_a_variable_is_moved_to_the_replayers_own(cubins, gpu):
    code, module = cubins.plain, Module(cubins.plain)
    variables = [
        Variable(digest(code), "counts", COUNTS, False),
        Variable(digest(code), "table", TABLE, True),
    ]
    works = (
        kernel(code, COUNTS.start + 4),
        kernel(code, OTHER.start),
        Upload(COUNTS.start, b"ab"),
        MemoryOperations([replace(WRITE, address=COUNTS.start + 4)]),
        # This one reaches past the variable, so it must stay in the recording's own memory.
        Fill(Rows(COUNTS.start + 4, 8), 9, 1),
    )
    launches = prepared(recording_of(code, *works, variables=variables), module)
    gpu.bytes_at(TABLE.start, 8).view("u8")[:] = COUNTS.start
    launches.variables.relocate_contents()
    launches.variables.reset()
    launches.launch()
    counts, table = module.variables["counts"], module.variables["table"]
    pointers = [
        struct.unpack("Q", *it.facts["values"])[0] for it in gpu.work if it.kind == "kernel"
    ]
    assert pointers == [counts.start + 4, OTHER.start]
    assert content(gpu, counts) == b"ab\0\0\7\0\0\0"
    assert content(gpu, table) == struct.pack("Q", counts.start)


def test_no_variable_carries_anything_on_even_if_the_recording_lists_none(cubins, gpu):
    module = Module(cubins.plain)
    launches = prepared(recording_of(cubins.plain, kernel(cubins.plain)), module)
    for region in module.variables.values():
        gpu.bytes_at(region.start, region.size)[:] = 9
    launches.variables.reset()
    assert {name: content(gpu, it) for name, it in module.variables.items()} == gpu.variables


def test_a_variable_that_is_said_to_be_larger_moves_nothing(cubins, gpu):
    code, module = cubins.plain, Module(cubins.plain)
    works = kernel(code), Fill(Rows(OTHER.start, 64), 9, 1)
    variables = [Variable(digest(code), "counts", OTHER, True)]
    launches = prepared(recording_of(code, *works, variables=variables), module)
    launches.variables.reset()
    launches.launch()
    assert (
        content(gpu, module.variables["counts"]) == bytes(8) and content(gpu, OTHER) == b"\x09" * 64
    )


def test_launches_from_the_device_are_seen_in_the_code(cubins):
    kinds = cubins.plain, cubins.child, cubins.graph
    assert list(map(launches_from_device, kinds)) == [False, True, True]


@pytest.mark.parametrize("kind", ["child", "memory operation", "neither"])
def test_untraced_work_on_any_stream_lies_between_marks_though_it_is_not_declared(
    kind, cubins, gpu
):
    code = cubins.child if kind == "child" else cubins.plain
    side = MemoryOperations([WRITE]) if kind == "memory operation" else kernel(code)
    launches = prepared(recording_of(code, kernel(code), Step(side, 1, [])), Module(code))
    first = len(gpu.work) + 1
    launches.launch()
    work = gpu.work[first:-1]
    marks = [at for at, it in enumerate(work) if it.facts.get("size") == BOUNDARY_BYTES]
    assert marks == ([] if kind == "neither" else [0, 3])
    if marks:
        assert first in work[1].after & work[2].after and {first + 1, first + 2} <= work[3].after


def test_a_graph_has_its_memory_operations_priorities_and_cache_preference(cubins, gpu):
    code = cubins.plain
    batch = [
        WRITE,
        MemoryOperation(wire.WAIT_32, OTHER.start, 7, 1),
        MemoryOperation(wire.BARRIER, 0, 0, 1),
        MemoryOperation(wire.WRITE_64, OTHER.start + 8, 2**63, 0),
        MemoryOperation(wire.WAIT_64, OTHER.start + 8, 2**63, 2),
    ]
    nodes = [
        GraphNode(MemoryOperations(batch), []),
        GraphNode(kernel(code, cache_preference=2), [0]),
    ]
    recording = recording_of(code, GraphLaunch(nodes, uses_priorities=True))
    assert open_line(Envelope(recording).line(), [Recording]).message == recording
    prepared(recording, Module(code)).launch()
    operations, launch = gpu.work[-4:-2]
    assert operations.facts["operations"] == [
        ("WRITE_VALUE_32", OTHER.start, 7, 0),
        ("WAIT_VALUE_32", OTHER.start, 7, 1),
        ("BARRIER", 1),
        ("WRITE_VALUE_64", OTHER.start + 8, 2**63, 0),
        ("WAIT_VALUE_64", OTHER.start + 8, 2**63, 2),
    ]
    assert launch.facts["kernel"].attributes["cache"] == CUfunc_cache.CU_FUNC_CACHE_PREFER_L1
    assert gpu.graph_flags == ["CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY"]


@pytest.mark.parametrize(
    "changes", [{"kind": 3}, {"address": BASE + 2}, {"value": 2**32}, {"flags": 2**30}, {"kind": 6}]
)
def test_an_impossible_memory_operation_is_refused(changes):
    with pytest.raises(ValueError, match="memory operation"):
        replace(WRITE, **changes)


@pytest.mark.parametrize(
    ("works", "variables", "words"),
    [
        ([MemoryOperations([replace(WRITE, address=BASE - 4)])], [], "outside its memory"),
        ([MemoryOperations([WRITE] * 255)] * 40, [], "10,201 operations"),
        ([], [Variable(digest(b""), "a", Region(BASE - 4, 8), True)], "outside its memory"),
        ([], [Variable(digest(b"other"), "a", COUNTS, False)], "has no module"),
        ([], [Variable(digest(b""), "a", COUNTS, False)] * 4097, "4,097 global variables"),
    ],
)
def test_variables_and_memory_operations_are_bounded(works, variables, words):
    with pytest.raises(ValueError, match=words):
        recording_of(b"", kernel(b""), *works, variables=variables)


def test_a_librarys_module_is_the_next_to_load_and_is_doubted_if_two_were_due():
    modules, codes = LoadedModules(), [b".text.own\0%d" % variant for variant in range(4)]

    def found(handle):
        module, is_certain = modules.find(100 + handle, handle, b"own")
        return codes.index(module.code), is_certain

    for handle in (1, 2):
        modules.add_kernel(handle, 10 + handle, None)
        modules.add(codes[handle - 1])
    assert (found(1), found(2)) == ((0, True), (1, True))
    for handle in (3, 4):
        modules.add_kernel(handle, 10 + handle, None)
    for code in codes[2:]:
        modules.add(code)
    assert (found(1), found(3)) == ((0, True), (3, False))


def test_a_recordings_digest_covers_its_state_and_layouts():
    state = {COUNTS: torch.ones(8, dtype=torch.uint8)}
    layout = Layout("float32", [2, 2], [2, 1], 0)
    held = HeldRecording(recording_of(b"", kernel(b"")), [], [layout], 5, state)
    others = [
        replace(held, state={COUNTS: 2 * state[COUNTS]}),
        replace(held, state={TABLE: state[COUNTS]}),
        replace(held, outputs=[replace(layout, strides=[1, 2])]),
    ]
    assert len({it.digest() for it in (held, *others)}) == 4
    assert replace(held, call_ns=6).digest() == held.digest()
