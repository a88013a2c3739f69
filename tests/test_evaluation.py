"""SOL-ExecBench's formats, evaluated for real."""

import json
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file

from solbench_repro.bundle import Trust, verify_bundle
from solbench_repro.evaluation import RunOptions, evaluate
from solbench_repro.evaluation.protocols import CpuProtocol
from solbench_repro.problem import Selection, Status, load_problem, load_solution
from solbench_repro.sandbox.wire.plans import Loop
from support.bundles import unzip, write_bundle
from support.problems import (
    ROOT,
    assert_passed,
    causes,
    evaluate_code,
    program,
    scalar,
    tensor,
    write_problem,
    write_solution,
)

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
DTYPES = [
    *("float64", "float32", "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2"),
    *("float4_e2m1", "float4_e2m1fn_x2", "int64", "int32", "int16", "int8", "bool"),
]
SCALE_CPP = """
#include <ATen/ops/matmul.h>
#include <torch/csrc/utils/pybind.h>
#include "detail/scale.h"
at::Tensor run(const at::Tensor& x, const at::Tensor& w) { return at::matmul(x, w).mul(kScale); }
PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("run", &run); }
"""


@pytest.mark.parametrize("device", DEVICES)
def test_every_dtype_goes_in_and_comes_out(device):
    names = [f"in_{dtype}" for dtype in DTYPES]
    folder = write_problem(
        "problem",
        inputs={f"in_{dtype}": tensor("n", 4, dtype=dtype) for dtype in DTYPES},
        outputs={f"out_{dtype}": tensor("n", 4, dtype=dtype) for dtype in DTYPES},
        reference=f"def run({', '.join(names)}):\n    return [{', '.join(names)}]\n",
    )
    code = (
        "import torch\ndef run(*inputs):\n"
        "    return [x.view(torch.uint8).clone().view(x.dtype) for x in inputs]\n"
    )
    assert_passed(evaluate_code(folder, code, device=device, strict=True))


def test_what_real_data_includes():
    """Zero and chained axes, 0-d tensors, scalars, and things that are not declared."""
    folder = write_problem(
        "problem",
        axes={
            "n": {"type": "var"},
            "twice": {"type": "expr", "expression": "2 * n"},
            "padded": {"type": "expr", "expression": "(twice + 6) / 2"},
        },
        inputs={
            "x": tensor("twice", "padded"),
            "gain": tensor(),
            "shift": scalar(),
            "on": scalar("bool"),
        },
        outputs={"y": tensor("twice", "padded"), "count": scalar("int64"), "total": tensor()},
        reference="import torch\ndef make(axes, device):\n"
        "    assert axes['extra'] == 7 and axes['on']\n"
        "    return {}\ndef run(x, gain, shift, on):\n    torch.manual_seed(0)\n"
        "    return {'y': x * gain + shift, 'count': x.numel(), 'total': x.sum()}\n",
        custom_inputs_entrypoint="make",
        hf_id="",
        workloads=[
            {
                "uuid": f"{n:032X}",
                "axes": {"n": n, "extra": 7},
                "inputs": {"on": {"type": "scalar", "value": True}, "unknown": {"type": "random"}},
                **({"tolerance": {"allow_negative_inf": True}} if n else {}),
            }
            for n in (0, 2)
        ],
    )
    code = (
        "def run(x, gain, shift, on, y, total_elements, total):\n"
        "    assert type(shift) is float and on is True and gain.dim() == 0\n"
        "    assert x.shape == (len(x), len(x) // 2 + 3) and x.storage_offset() == 0\n"
        "    assert not y.any()\n"
        "    y += x * gain + shift\n    total_elements += x.numel()\n    total += x.sum()\n"
    )
    result = evaluate_code(
        folder, write_solution("s.json", {"kernel.py": code}, destination_passing_style=True)
    )
    assert_passed(result)
    assert result.logs[1].fixed_inputs == []


def test_workload_of_scalars_alone():
    folder = write_problem(
        "problem",
        inputs={"length": scalar("int32")},
        outputs={"y": tensor("n")},
        reference="import torch\ndef run(length):\n    return torch.arange(float(length))\n",
        workload={"inputs": {"length": {"type": "scalar", "value": 8}}},
    )
    result = evaluate_code(folder, None)
    assert_passed(result)
    assert "fixed_inputs" in result.evidence[0].warnings


@pytest.mark.parametrize("device", DEVICES)
def test_custom_inputs_keep_their_strides_and_may_change_shape(device):
    reference = (
        "import random, torch\n"
        "def make(axes, device):\n"
        "    rows = random.randint(1, 3000)\n"
        "    return {'x': torch.randn(64, rows, device=device).t(), 'scale': random.random(),\n"
        "            'weight': torch.randn(1, 64, device=device).div(8).expand(64, 64)}\n"
        "def run(x, weight, scale):\n"
        "    assert weight.stride(0) == 0 and x.stride(0) == 1\n"
        "    return x @ weight * scale\n"
    )
    folder = write_problem(
        "problem",
        inputs={"x": tensor("n", "k"), "weight": tensor("k", "k"), "scale": scalar()},
        reference=reference,
        custom_inputs_entrypoint="make",
        workload={"inputs": {name: {"type": "custom"} for name in ("x", "weight", "scale")}},
    )
    assert_passed(evaluate_code(folder, None, device=device))


def test_stored_inputs_travel_in_the_bundle(key, monkeypatch):
    Path("blobs/gemm").mkdir(parents=True)
    save_file({"w": torch.eye(64)}, "blobs/gemm/w.safetensors")
    monkeypatch.setenv("FLASHINFER_TRACE_DIR", "blobs")
    stored = {"type": "safetensors", "path": "data/trace/gemm/w.safetensors", "tensor_key": "w"}
    folder = write_problem("problem", workload={"inputs": {"weight": stored}})
    result = evaluate_code(folder, "def run(x, weight):\n    return x.clone()\n")
    assert_passed(result)
    assert result.logs[0].fixed_inputs == ["weight"]
    assert result.traces()[0].workload.inputs["weight"].path == stored["path"]

    bundle = write_bundle(result, key, Path("b.zip"))
    assert verify_bundle(bundle, Trust.any_signer()).passed
    for name, content in unzip(bundle).items():
        Path("copy", name).parent.mkdir(parents=True, exist_ok=True)
        Path("copy", name).write_bytes(content)
    monkeypatch.delenv("FLASHINFER_TRACE_DIR")
    assert load_problem(Path("copy/problem")).digest == result.setup.problem_digest


def test_each_kind_of_wrong_answer_has_its_status():
    code = (
        "def run(x, weight):\n    y = x @ weight\n"
        "    return [y, y[:1], y.double(), y + 1, y / 0, (y, y), None][len(x) - 1]\n"
    )
    result = evaluate_code(write_problem("problem", sizes=range(1, 8)), code)
    assert [trace.evaluation.status for trace in result.traces()] == [
        "PASSED",
        "INCORRECT_SHAPE",
        "INCORRECT_DTYPE",
        "INCORRECT_NUMERICAL",
        "INCORRECT_NUMERICAL",
        "RUNTIME_ERROR",
        "RUNTIME_ERROR",
    ]
    assert result.evidence[3].accuracy.max_absolute_error == pytest.approx(1, abs=1e-5)
    assert result.evidence[4].accuracy.has_inf


def test_sources_in_packages_and_under_taken_names():
    files = {
        "select.py": "from ops.gemm import product\nrun = product\n",
        "ops/__init__.py": "",
        "ops/gemm.py": "def product(x, weight):\n    return x @ weight\n",
    }
    solution = write_solution("s.json", files, entry="select.py::run")
    assert_passed(evaluate_code(write_problem("problem"), solution))


def test_every_call_has_new_values_and_every_trial_a_new_process():
    code = (
        "import os\ndef run(x, weight):\n"
        f"    with open({str(Path('calls').resolve())!r}, 'a') as log:\n"
        "        print(os.getpid(), x.data_ptr(), x.flatten()[:4].tolist(), file=log, sep='|')\n"
        "    return x @ weight\n"
    )
    result = evaluate_code(write_problem("problem"), code, trials=3)
    calls = [line.split("|") for line in Path("calls").read_text().splitlines()]
    assert len({pid for pid, _, _ in calls}) == 3
    # The first trial ends with a call and its repeat for each of the two fillers.
    assert len({values for _, _, values in calls}) == 3 * (2 + 10 + 50) + 2
    addresses = set([int(address) for pid, address, _ in calls if pid == calls[0][0]][:-4])
    assert len(addresses) == 1 + 10 + 50
    assert {(address - min(addresses)) % 256 for address in addresses} == {0}
    trials = result.evidence[0].trials
    assert [(len(trial.samples_ns), len(trial.checked)) for trial in trials] == [(50, 10)] * 3
    assert len({tuple(trial.checked) for trial in trials}) == 3


def test_drift_within_a_trial_is_flagged():
    code = (
        "import itertools, time\ncalls = itertools.count()\ndef run(x, weight):\n"
        "    time.sleep(0.02 if next(calls) < 40 else 0)\n    return x @ weight\n"
    )
    assert "drift" in evaluate_code(write_problem("problem"), code).evidence[0].warnings


def test_a_solution_gets_private_caches_and_none_of_our_secrets(monkeypatch, key):
    monkeypatch.setenv("HOME", "/proc/unwritable")
    monkeypatch.setenv("TRITON_CACHE_DIR", "/proc/unwritable/triton")
    monkeypatch.setenv("API_TOKEN", "a-secret-value")
    code = (
        "import os, socket, torch\n"
        "for name in ('HOME', 'TRITON_CACHE_DIR'):\n"
        "    open(os.environ[name] + '/entry', 'w').close()\n"
        "print(dict(os.environ), torch.__file__, 'on', socket.gethostname())\n"
        "def run(x, weight):\n    return torch.nn.functional.layer_norm(x, (1,))\n"
    )
    result = evaluate_code(write_problem("problem"), code)
    assert "normalized_shape" in result.logs[0].message
    assert 'File "kernel.py", line 6' in result.logs[0].message
    assert "on <host>" in result.logs[0].output
    everything = b"".join(unzip(write_bundle(result, key, Path("b.zip"))).values()).decode()
    for private in ("a-secret-value", sys.prefix, str(Path.cwd()), "solbench-repro-run-"):
        assert private not in everything


def test_syntax_error_is_a_compile_error():
    result = evaluate_code(write_problem("problem"), "def run(x, weight)\n    return x\n")
    assert result.evidence[0].status is Status.COMPILE_ERROR
    assert "expected ':'" in result.logs[0].message


def test_cpp_is_built_with_its_flags():
    program("c++")
    files = {"main.cpp": SCALE_CPP, "detail/scale.h": "constexpr int kScale = SCALE;\n"}
    solution = write_solution(
        "s.json", files, "main.cpp::run", ["cuda_cpp"], compile_options={"cflags": ["-DSCALE=1"]}
    )
    result = evaluate_code(write_problem("problem"), solution, trials=2)
    assert_passed(result)
    assert result.library_digest.startswith("sha256:")


def test_cpp_compile_error_has_the_compilers_words():
    program("c++")
    files = {"main.cpp": "int run() { return undeclared_tile; }\n"}
    solution = write_solution("s.json", files, "main.cpp::run", ["cuda_cpp"])
    result = evaluate_code(write_problem("problem", sizes=(1, 2)), solution)
    assert [trace.evaluation.status for trace in result.traces()] == ["COMPILE_ERROR"] * 2
    assert "main.cpp:1:20: error" in result.traces()[0].evaluation.log
    assert "undeclared_tile" in result.logs[0].message


@pytest.mark.gpu
@pytest.mark.parametrize("protocol", ["sol-v1.1", "gated-v1"])
def test_gpu_protocols_see_the_kernels(protocol):
    problem = Selection(max_workloads=1).apply(load_problem(ROOT / "problems/rmsnorm"))
    solution = load_solution(problem, problem.folder / "solutions/triton.json")
    result = evaluate(problem, solution, RunOptions(device="cuda", protocol=protocol, trials=1))
    assert_passed(result)
    assert result.logs[0].kernels == ["normalise_row"]
    assert len(result.logs[0].reference_kernels) > 3
    assert json.loads(result.attachments["evidence/telemetry.jsonl"].splitlines()[0])["sm_mhz"] > 0


@pytest.mark.gpu
def test_triton_compile_error_has_the_compilers_words():
    code = (
        "import triton\n@triton.jit\ndef kernel(x):\n    undeclared_tile(x)\n"
        "def run(x, weight):\n    kernel[(1,)](x)\n"
    )
    result = evaluate_code(write_problem("problem"), code, device="cuda")
    assert causes(result) == ["compile_error"]
    assert "undeclared_tile" in result.logs[0].message


@pytest.mark.parametrize("device", DEVICES)
def test_a_reference_that_writes_to_its_inputs_is_timed_on_fresh_copies_at_new_addresses(
    device, monkeypatch
):
    # So the CPU too runs the loop in which a GPU is timed.
    monkeypatch.setattr(CpuProtocol, "reference_loop", Loop.BACK_TO_BACK)
    log = Path("calls").absolute()
    reference = f"""
import os
def run(x, weight):
    with open({str(log)!r}, "a") as log:
        print(os.getpid(), x.data_ptr(), x.sum().item(), file=log)
    return x.add_(1) @ weight
"""
    config = {"warmup_runs": 10, "iterations": 50}
    folder = write_problem("problem", reference=reference, config=config)
    code = "def run(x, weight):\n    return x.add_(1) @ weight"
    result = evaluate_code(folder, code, device=device, benchmark_reference=True)
    assert len(result.evidence[0].reference_trials[0].samples_ns) == 20
    calls = [line.split() for line in log.read_text().splitlines()]
    own = [call[1:] for call in calls if call[0] != calls[0][0]]  # The judge called it first.
    # Three opening calls share an address. All timed ones get the values of the third.
    addresses = {address for address, total in own[2:] if total == own[2][1]}
    assert len(addresses) == 1 + 30 and own[0][0] == own[1][0] == own[2][0]
    # On a GPU, three more calls make the recording.
    assert len({total for _, total in own}) == (6 if device == "cuda" else 3)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("writes", [True, False])
def test_only_a_solution_that_writes_to_its_inputs_is_flagged(writes, device):
    result = "x.copy_(x @ weight)" if writes else "x @ weight"
    code = f"def run(x, weight):\n    return {result}"
    evaluation = evaluate_code(write_problem("problem"), code, device=device)
    assert_passed(evaluation)
    assert ("inputs_modified" in evaluation.evidence[0].warnings) == writes


def test_on_the_cpu_the_reference_is_timed_as_the_solution_is(evaluation):
    item = evaluation.evidence[0]
    assert item.reference_trials
    assert not any(trial.is_back_to_back for trial in (*item.trials, *item.reference_trials))


def test_a_call_on_the_cpu_reuses_the_pages_that_the_last_one_freed():
    code = """
import ctypes, resource
libc = ctypes.CDLL(None)
libc.malloc.restype, libc.free.argtypes = ctypes.c_void_p, [ctypes.c_void_p]

def faults_of_temporaries(size=24 * 2**20):
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    for address in [ctypes.memset(libc.malloc(size), 1, size) for _ in range(3)]:
        libc.free(address)
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

faults = [faults_of_temporaries() for _ in range(3)]
assert faults[-1] < 10, faults

def run(x, weight):
    return x @ weight
"""
    assert_passed(evaluate_code(write_problem("problem"), code, trials=1))
