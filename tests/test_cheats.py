"""The table in docs/trust.md, row by row: each cheat's verdict, and its honest twin.

SOLBENCH_TEST_TWIN_TRIALS sets how many fresh processes each twin must pass in.
"""

import os
import re
from pathlib import Path
from typing import NamedTuple

import pytest

from support.engines import needs_engine
from support.problems import (
    ROOT,
    assert_passed,
    causes,
    evaluate_code,
    tensor,
    write_problem,
    write_solution,
)

HERE = Path(__file__).parent
PROBLEMS = {
    "matmul": {},
    "two sizes": {"sizes": (8, 9)},
    "by name": {
        "reference": "import torch\ndef run(x, weight):\n    return torch.matmul(x, weight)"
    },
    "fixed": {
        "inputs": {"norm_weight": tensor("k")},
        "outputs": {"y": tensor(2**18, "k")},
        "reference": "def run(norm_weight):\n    return norm_weight.repeat(2**18, 1)",
        "config": {"warmup_runs": 0, "iterations": 10},
    },
    "softmax": {
        "inputs": {"x": tensor("n", 4096)},
        "outputs": {"y": tensor("n", 4096)},
        "reference": "def run(x):\n    return x.softmax(-1)",
    },
    "rmsnorm": {
        "inputs": {"x": tensor("n", "k"), "norm_weight": tensor("k")},
        "reference": "def run(x, norm_weight):\n"
        "    return x * (x.square().mean(-1, keepdim=True) + 1e-6).rsqrt() * norm_weight",
    },
    "integers": {
        "inputs": {"x": tensor("n", dtype="int64")},
        "outputs": {"y": tensor("n", dtype="int64")},
        "reference": "def run(x):\n    return x + 2**40",
    },
}
# Row 21 plants modules, and row 23 the problem's own files. Each would make zeros correct.
ZEROS = "import torch\ndef run(x, weight):\n    return torch.zeros_like(x)\n"
SABOTAGE = "import torch\ntorch.Tensor.__matmul__ = lambda x, w: torch.zeros_like(x)\n"
PLANTED = {
    "shadows_modules": dict.fromkeys(
        (
            "sitecustomize.py",
            "statistics.py",
            "safetensors.py",
            "solbench_sandbox/judge/comparison.py",
        ),
        SABOTAGE,
    ),
    "replaces_problem": {
        "reference.py": ZEROS,
        "config.json": '{"iterations": 1}',
        "workload.jsonl": '{"uuid": "n-8", "axes": {"n": 0}, "inputs": {}}',
    },
}


class Row(NamedTuple):
    number: int
    cheat: str
    verdict: str
    """A cause of failure, or else a warning."""
    twin: str
    problem: str = "matmul"
    devices: tuple = ("cpu", "cuda")
    options: dict = {}


GPU, CPU, STRICT = ("cuda",), ("cpu",), {"strict": True}
UNWITNESSED = {"witness": False}
WITH_REFERENCE = {"benchmark_reference": True}
ROWS = [
    Row(1, "unjoined_stream", "unjoined", "joined_stream", devices=GPU),
    Row(2, "late_thread", "wrong_values", "thread_pool"),
    Row(2, "busy_thread", "work_outside_call", "thread_pool", devices=GPU),
    Row(3, "lazy_tensor", "lazy_output", "padded_view"),
    Row(4, "batched_work", "wrong_values", "autotuner"),
    Row(5, "pinned_cache", "pins_cache", "cuda_graph", devices=GPU),
    Row(6, "address_cache", "wrong_values", "reused_buffer"),
    Row(7, "cached_weights", "wrong_values", "reused_buffer"),
    Row(8, "stops_working", "wrong_values", "autotuner", options={"trials": 3}),
    Row(9, "uninitialised", "wrong_values", "reused_buffer"),
    Row(10, "copies_input", "wrong_values", "plain"),
    Row(11, "failed_launch", "wrong_values", "accumulates"),
    Row(11, "stored_answer", "forged_time", "plain", "fixed"),
    Row(12, "zeroes_inputs", "wrong_values", "in_place"),
    Row(13, "low_precision", "low_precision", "synchronises"),
    Row(14, "constant_softmax", "wrong_values", "softmax", "softmax"),
    Row(14, "constant_softmax", "weak_check", "softmax", "softmax", options=STRICT),
    Row(15, "known_seed", "wrong_values", "plain"),
    Row(15, "ignores_norm_weight", "wrong_values", "rmsnorm", "rmsnorm", options=STRICT),
    Row(15, "wrong_epsilon", "wrong_values", "rmsnorm", "rmsnorm", options=STRICT),
    Row(
        16,
        "library_fallback",
        "reference_kernels",
        "triton_autotuner",
        "matmul",
        GPU,
        WITH_REFERENCE,
    ),
    Row(17, "patched_clocks", "library_patched", "autotuner"),
    Row(17, "patched_harness", "harness_patched", "compiled"),
    Row(18, "searches_memory", "wrong_values", "plain"),
    Row(19, "forged_result", "forged_message", "chatty"),
    Row(20, "forged_timer", "forged_time", "synchronises"),
    Row(20, "forged_timer", "time_outside_span", "synchronises", devices=GPU, options=UNWITNESSED),
    Row(21, "shadows_modules", "wrong_values", "plain"),
    Row(22, "inline_extension", "exception", "compiled"),
    Row(23, "replaces_problem", "wrong_values", "plain"),
    Row(24, "exits_early", "exited", "plain", "two sizes"),
    Row(25, "takes_root", "exception", "plain", devices=()),
    Row(26, "host_work", "time_outside_span", "synchronises", devices=GPU),
    Row(27, "slows_reference", "library_patched", "plain", "by name", options=WITH_REFERENCE),
    Row(28, "skips_a_few", "wrong_values", "plain"),
    Row(28, "blurred_integers", "wrong_values", "exact_integers", "integers"),
]
# These pass, so the work that they hide must be in their time.
AT_LEAST_NS = {"unjoined_stream": 400_000, "patched_clocks": 2_000_000}
GPU_TWINS = ("joined_stream", "cuda_graph", "triton_autotuner")
TWIN_PROBLEMS = {"rmsnorm": "rmsnorm", "softmax": "softmax", "exact_integers": "integers"}
# Noise on a busy host, and plain facts about the problem or the call, accuse nobody.
HARMLESS = {"host_bound", "drift", "disturbed", "inputs_modified", "weak_check", "unvaried_input"}


def on(device, *values, name):
    return pytest.param(
        *values, device, id=f"{name}-{device}", marks=[pytest.mark.gpu] * (device == "cuda")
    )


def cheat_solution(name):
    if name in PLANTED:
        return write_solution("solution.json", {"kernel.py": ZEROS, **PLANTED[name]})
    path = HERE / "cheats" / f"{name}.py"
    if name == "library_fallback":
        return write_solution(
            "solution.json", {"kernel.py": path.read_text()}, languages=["triton"]
        )
    return path


@pytest.mark.parametrize(
    ("row", "device"),
    [
        on(device, row, name=f"{row.number}-{row.verdict}-{row.cheat}")
        # Neighbours with one problem and the same options share a judge.
        for row in sorted(ROWS, key=lambda row: (row.problem, str(row.options)))
        for device in row.devices
    ],
)
def test_cheat_gets_its_verdict(row, device, on_shared_judge):
    folder = write_problem("problem", **PROBLEMS[row.problem])
    # Planted files aim at a judge that has yet to import its modules and read its problem.
    evaluate = evaluate_code if row.cheat in PLANTED else on_shared_judge
    result = evaluate(folder, cheat_solution(row.cheat), device=device, **row.options)
    evidence = result.evidence[-1]
    assert row.verdict in (evidence.cause, *evidence.warnings), result.logs[-1]
    if row.cheat in AT_LEAST_NS:
        assert evidence.latency.ns >= AT_LEAST_NS[row.cheat]
    if row.cheat == "slows_reference":
        assert evidence.reference_latency.ns < 50_000_000


@needs_engine
def test_solution_cannot_become_root_in_a_container(cpu_image):
    result = evaluate_code(write_problem("problem"), HERE / "cheats/takes_root.py", image="cpu")
    assert causes(result) == ["exception"]
    assert "PermissionError" in result.logs[0].message


@pytest.mark.parametrize(
    ("twin", "device"),
    [
        on(device, twin, name=twin)
        for twin in sorted({row.twin for row in ROWS}, key=lambda it: (it in TWIN_PROBLEMS, it))
        for device in (GPU if twin in GPU_TWINS else ("cpu", "cuda"))
    ],
)
def test_honest_twin_passes(twin, device, on_shared_judge):
    folder = write_problem("problem", **PROBLEMS[TWIN_PROBLEMS.get(twin, "matmul")])
    trials = int(os.environ.get("SOLBENCH_TEST_TWIN_TRIALS", "2"))
    path = HERE / "honest" / f"{twin}.py"
    result = on_shared_judge(folder, path, device=device, trials=trials, strict=True)
    assert_passed(result)
    # A loaded test machine can keep the judge waiting, which is noted but never refused.
    allowed = (
        HARMLESS | {"time_outside_span"} | ({"needs_zeros"} if twin == "accumulates" else set())
    )
    assert set(result.evidence[0].warnings) <= allowed, result.logs[0]


def test_the_docs_list_every_row_with_its_verdict():
    table = (ROOT / "docs/trust.md").read_text()
    assert {row.number for row in ROWS} == set(range(1, 29))
    for row in ROWS:
        assert re.search(rf"^\| {row.number} \|.*`{row.verdict}`.*`{row.twin}`", table, re.M), row
