"""A fault of the problem or the machine is not the solution's, and honest code is not accused."""

import json
import os
import subprocess
from contextlib import nullcontext
from pathlib import Path

import pytest

from solbench_repro.errors import MachineError
from solbench_repro.evaluation.budget import Allowance, allowance
from solbench_repro.evaluation.judge_session import Survey
from solbench_repro.evaluation.requirements import missing_requirement, require_machine
from solbench_repro.problem import load_problem, load_solution
from solbench_repro.record.rules import THRESHOLDS
from solbench_repro.record.setup import Gpu
from solbench_repro.record.trials import reference_trials
from solbench_repro.sandbox.wire.verdicts import Cause, Failure
from support.machines import refuse_in_words
from support.problems import (
    assert_passed,
    causes,
    cli,
    evaluate_code,
    program,
    tensor,
    write_problem,
    write_solution,
)

PRODUCT = "def run(x, weight):\n    return x @ weight\n"
QUICK = {"warmup_runs": 0, "iterations": 10}


def test_a_reference_that_no_answer_could_match_is_invalid_with_the_remedy():
    reference = """
import torch
def run(x, weight):
    y = x @ weight
    return (y * torch.nan, y - torch.inf, y + torch.rand_like(y), y.double(), y)[len(x) - 1]
"""
    folder = write_problem("problem", sizes=(1, 2, 3, 4, 5), reference=reference, config=QUICK)
    result = evaluate_code(folder, PRODUCT)
    assert causes(result) == ["reference_failed"] * 4 + [None]
    remedies = (
        "custom_inputs_entrypoint",
        "allow_negative_inf",
        "as inputs",
        "Mend the declaration",
    )
    assert all(remedy in log.message for remedy, log in zip(remedies, result.logs, strict=False))


def test_following_a_reference_that_breaks_its_declaration_still_passes():
    reference = "def run(x, weight):\n    return (x @ weight).double()\n"
    assert_passed(evaluate_code(write_problem("problem", reference=reference, config=QUICK), None))


def test_a_destination_that_was_declared_too_small_is_the_problems_fault():
    reference = "def run(x, weight):\n    return (x @ weight).repeat(2, 1)\n"
    folder = write_problem("problem", reference=reference, config=QUICK)
    result = evaluate_code(folder, "def run(x, weight, y):\n    y.copy_((x @ weight).repeat(2, 1))")
    assert causes(result) == ["reference_failed"] and "[16, 64]" in result.logs[0].message


def test_waiting_for_a_crowded_cpu_is_no_forged_time():
    crowd = """
import os, subprocess
os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
others = [subprocess.Popen(["sh", "-c", "while :; do :; done"]) for _ in range(16)]
os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
"""
    folder = write_problem("problem", sizes=(8, 1024), config=QUICK)
    assert_passed(evaluate_code(folder, crowd + PRODUCT))


def test_a_thread_pool_a_parameter_and_an_argument_parser_are_honest():
    code = """
import argparse, threading, torch
from concurrent.futures import ThreadPoolExecutor
argparse.ArgumentParser().parse_args()
pool, calls = ThreadPoolExecutor(64), []
def run(x, weight):
    # As many at once as there have been calls, so that each call starts a thread.
    calls.append(together := threading.Barrier(min(len(calls) + 1, 64)))
    list(pool.map(lambda _: together.wait(), range(together.parties)))
    return torch.nn.Parameter(x @ weight)
"""
    assert_passed(evaluate_code(write_problem("problem"), code))


def test_every_call_gets_tensors_that_no_earlier_call_has_reshaped():
    code = "def run(x, weight):\n    return weight.t_().mm(x.t_()).t()\n"
    assert_passed(evaluate_code(write_problem("problem", config=QUICK), code))


def test_threads_that_keep_working_are_still_refused():
    code = f"import threading, time\n{PRODUCT}".replace(
        "    return",
        "    threading.Thread(target=time.sleep, args=[99], daemon=True).start()\n    return",
    )
    assert causes(evaluate_code(write_problem("problem"), code)) == ["work_outside_call"]


def test_what_changes_a_results_meaning_is_flagged():
    code = """
import torch
torch.backends.cuda.matmul.allow_tf32 = True
torch._dynamo.config.recompile_limit = 1
@torch.compile(dynamic=False, backend=lambda graph, inputs: graph.forward)
def run(x, weight):
    return x @ weight
"""
    lines = [
        {"uuid": str(n), "axes": {"n": n}, "inputs": {}, "tolerance": {"max_atol": atol}}
        for n, atol in ((2, 0.01), (3, 100))
    ]
    result = evaluate_code(write_problem("problem", workloads=lines, config=QUICK), code)
    assert_passed(result)
    first, second = (log.warnings for log in result.logs)
    assert "matmul.fp32_precision=tf32" in first["precision_switched"]
    assert not first.keys() & {"ran_eagerly", "weak_check"}
    assert "eagerly" in second["ran_eagerly"] and "larger than output y" in second["weak_check"]


def test_a_slow_reference_is_called_less_and_not_on_the_solutions_clock():
    log = Path("calls").absolute()
    slow = f"    open({str(log)!r}, 'a').write('.')\n    __import__('time').sleep(0.4)\n    return"
    folder = write_problem("problem", reference=PRODUCT.replace("    return", slow))
    options = {"trials": 2, "timeout": 2.5, "reference_budget": 1, "benchmark_reference": True}
    result = evaluate_code(folder, PRODUCT, **options)
    assert_passed(result)
    (item,) = result.evidence
    assert item.reference_calls == len(log.read_text()) < 30
    assert [len(trial.checked) for trial in item.trials] == [5, 5] and "few_checks" in item.warnings
    assert [len(trial.samples_ns) for trial in item.reference_trials] == [1, 1]


def test_the_reference_gets_fewer_trials_but_keeps_its_interval():
    assert [reference_trials(trials, THRESHOLDS) for trials in (1, 2, 3, 5, 10)] == [1, 2, 3, 3, 6]


def test_the_budget_goes_to_the_checks_first(evaluation):
    method = evaluation.setup.method.model_copy(update={"trials": 5})
    assert [allowance(method, seconds, 30) for seconds in (0.001, 0.19, 0.6, 100)] == [
        Allowance(10, 10, 20),
        Allowance(10, 5, 10),
        Allowance(7, 0, 1),
        Allowance(2, 0, 1),
    ]


def test_a_machine_that_lacks_something_is_refused_before_anything_runs():
    Path("kernel.py").write_text(f"open('{Path('ran').absolute()}', 'w')\nimport triton\n{PRODUCT}")
    run = ("run", write_problem("problem"), "--solution", "kernel.py", "--device", "cpu")
    assert "kernel needs a GPU" in cli(*run, expect=3).stderr
    assert not list(Path().glob("*.zip")) and not Path("ran").exists()


def test_code_that_asks_for_cuda_on_the_cpu_gets_no_verdict():
    on_cuda = "def run(x, weight):\n    return (x.cuda() @ weight.cuda()).to(x.device)\n"
    with pytest.raises(MachineError, match="The problem needs a CUDA device"):
        evaluate_code(write_problem("first", reference=on_cuda), PRODUCT)
    with pytest.raises(MachineError, match="The solution needs a CUDA device"):
        evaluate_code(write_problem("second"), on_cuda)


def test_a_compiler_that_torch_compile_misses_gives_no_verdict(monkeypatch):
    monkeypatch.setenv("CXX", "/no/compiler")
    code = "import torch\nrun = torch.compile(lambda x, weight: (x @ weight).add(1).sub(1))"
    with pytest.raises(MachineError, match=r"needs a C and C\+\+ compiler"):
        evaluate_code(write_problem("problem"), code)


@pytest.mark.parametrize(
    ("flag", "lack"),
    [
        ("-includePython.h", "Python's headers"),
        ("-includetorch/extension.h", "torch's headers"),
        ("-includecusparse.h", "CUDA's headers"),
        ("-includenv/target", "CUDA's headers"),
        ("-lcublas", "CUDA's libraries"),
        ("-includetorch/extention.h", None),
        ("-includemy_cuda.h", None),
        ("-includecusolver.h", None),
        ("-lcublas2", None),
    ],
)
def test_what_a_toolchain_lacks_is_told_from_a_misspelling(flag, lack):
    tool, *bare = ("ld", "-nostdlib") if flag[:2] == "-l" else ("gcc", "-E", "-xc", "-nostdinc")
    command = [program(tool), *bare, flag, os.devnull]
    printed = subprocess.run(command, capture_output=True, text=True, env={"PATH": os.defpath})
    assert flag.removeprefix("-include") in printed.stderr
    raised = Failure(Cause.EXCEPTION, "subprocess.CalledProcessError: ['gcc'] returned 1.")
    with pytest.raises(MachineError, match=f"needs {lack}") if lack else nullcontext():
        refuse_in_words(raised, printed.stderr)


def test_a_build_without_torch_is_blamed_for_torchs_headers_and_not_for_cudas():
    problem, source = write_problem("problem"), Path("k.cpp")
    entry = 'extern "C" void run(float* x, float* weight, float* y) {}'
    source.write_text(f"#include <torch/extension.h>\n{entry}")
    assert causes(evaluate_code(problem, source)) == ["compile_error"]
    source.write_text(f"#include <crt/absent.h>\n{entry}")
    with pytest.raises(MachineError, match="needs CUDA's headers"):
        evaluate_code(problem, source)
    lacking = "def run(x, weight):\n    raise OSError('fatal error: Python.h: No such file')"
    with pytest.raises(MachineError, match="The problem needs Python's headers"):
        evaluate_code(write_problem("lacking", reference=lacking), source)


def test_a_lack_is_known_by_an_errors_words_and_not_by_the_code_around_it():
    words = "torch._scaled_mm is only supported on CUDA devices with compute capability >= 9.0"
    with pytest.raises(MachineError, match=r"another kind of GPU.*_scaled_mm"):
        refuse_in_words(Failure(Cause.EXCEPTION, f"RuntimeError: {words}"), "")
    quoted = Failure(Cause.EXCEPTION, f"    assert x.ndim == 1  # {words}\nAssertionError")
    assert refuse_in_words(quoted, "") is None


@pytest.mark.parametrize(("processes", "code", "words"), [(1, 1, "out_of_memory"), (2, 3, "End")])
def test_memory_that_another_process_may_hold_is_not_the_solutions(processes, code, words, gpus):
    gpus.add("h100", processes=processes)
    raising = "raise torch.OutOfMemoryError('CUDA out of memory.')"
    Path("kernel.py").write_text(f"import torch\ndef run(x, weight):\n    {raising}")
    run = ("run", write_problem("problem"), "--solution", "kernel.py", "--no-witness")
    assert words in gpus.cli(*run, expect=code)
    assert len(list(Path().glob("*.zip"))) == (code == 1)


@pytest.mark.parametrize(
    ("targets", "flags", "runs_on"),
    [
        (["B200"], [], {"100"}),
        (["B200", "LOCAL"], [], {"80", "86", "90", "100", "103"}),
        (["LOCAL"], ["-gencode", "arch=compute_90a,code=sm_90a"], {"90"}),
        (["LOCAL"], ["-gencode=arch=compute_80,code=sm_80"], {"80", "86"}),
        (["LOCAL"], ["-gencode=arch=compute_90,code=[sm_90,compute_90]"], {"90", "100", "103"}),
        (["LOCAL"], ["-gencode=arch=compute_100f,code=sm_100f"], {"100", "103"}),
        (["LOCAL"], ["-arch", "sm_86"], {"86", "90", "100", "103"}),
        (["B200"], ["-arch=native"], {"80", "86", "90", "100", "103"}),
    ],
)
def test_cuda_that_is_compiled_for_another_gpu_is_not_run(targets, flags, runs_on, evaluation):
    problem = load_problem(write_problem("problem"))
    spec = {"target_hardware": targets, "compile_options": {"cuda_cflags": flags}}
    sources = {"k.cu": "#include <torch/extension.h>\nPYBIND11_MODULE(x, m) {}"}
    solution = load_solution(
        problem, write_solution("s.json", sources, "k.cu::run", ["cuda_cpp"], **spec)
    )
    tools = {"libraries": {"nvcc": "13.0"}, "compiler": "g++"}
    software = evaluation.setup.software.model_copy(update=tools)
    for capability in ("80", "86", "90", "100", "103"):
        lacking = missing_requirement(solution, Survey(software, capability))
        assert lacking is None if capability in runs_on else "a GPU that runs sm_" in lacking


@pytest.mark.parametrize(
    ("changes", "code", "words"),
    [
        ({"reference": f"# torch._scaled_mm(float4_e2m1fn_x2)\n{PRODUCT}"}, PRODUCT, "Blackwell"),
        ({"sizes": (8, 2**26)}, PRODUCT, "n=67108864 takes at least 80 GiB"),
        ({}, f"from triton import language\n{PRODUCT}", "needs triton"),
        ({}, None, r"a C\+\+ compiler"),
        ({}, f"try:\n    import triton\nexcept ImportError:\n    pass\n{PRODUCT}", None),
    ],
)
def test_what_an_h100_without_tools_cannot_do(changes, code, words, evaluation):
    problem = load_problem(write_problem("problem", **changes))
    path = write_solution("s.json", {"k.cpp": "//"}, "k.cpp::run", ["cuda_cpp"])
    if code:
        path = write_solution("s.json", {"kernel.py": code})
    bare = evaluation.setup.software.model_copy(update={"libraries": {}, "compiler": None})
    machine = Survey(bare, "90"), Gpu.model_construct(memory_bytes=79 * 2**30)
    if words is None:
        assert require_machine(problem, load_solution(problem, path), *machine) is None
        return
    with pytest.raises(MachineError, match=words):
        require_machine(problem, load_solution(problem, path), *machine)


def test_every_part_that_is_not_applied_is_named_in_one_warning():
    axes = {"n": {"type": "var"}, "k": {"type": "const", "value": 64, "unit": "floats"}}
    inputs = {"bias": {"type": "random"}, "weight": {"type": "scalar", "value": 1}}
    line = {"uuid": "u", "axes": {"n": 2, "k": 8, "m": 1}, "inputs": inputs, "checks": [1]}
    folder = write_problem("problem", workloads=[line] * 2, axes=axes, constraints=["n > 0"])
    solution = write_solution(
        "s.json",
        {"kernel.py": PRODUCT},
        destination_passing_style=True,
        dependencies=["torch", "flash_attn"],
        compile_options={"cflags": ["-O1"], "nvcc": ["-G"]},
    )
    solution.write_text(json.dumps(json.loads(solution.read_text()) | {"definition": "other"}))
    of_problem, of_solution = cli(
        "check", folder, "--solution", solution, expect=0
    ).stderr.splitlines()
    named = (
        "'axes.k.unit'",
        "'constraints'",
        "'checks'",
        "k=64",
        "'m'",
        "'bias'",
        "weight is",
        "'u'",
    )
    assert [of_problem.count(part) for part in named] == [1] * len(named)
    named = (
        "'other'",
        "(flash_attn)",
        "'spec.compile_options.nvcc'",
        "C++ only",
        "takes no outputs",
    )
    assert [of_solution.count(part) for part in named] == [1] * len(named)


def test_the_built_in_files_have_no_such_part():
    assert cli("check", "--solution", "all", expect=0).stderr == ""


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_ordinary_dtypes_and_hardware_names_are_accepted(device):
    dtypes = ("uint8", "uint16", "uint32", "complex64", "float8_e8m0fnu", "bf16", "torch.float16")
    inputs = {f"x{n}": tensor("n", dtype=dtype) for n, dtype in enumerate(dtypes)}
    outputs = {f"y{name}": spec for name, spec in inputs.items()}
    code = f"def run({', '.join(inputs)}):\n    return [x.clone() for x in ({', '.join(inputs)})]"
    folder = write_problem("problem", inputs=inputs, outputs=outputs, reference=code, config=QUICK)
    solution = write_solution("s.json", {"kernel.py": code}, target_hardware=["NVIDIA H100"])
    assert_passed(evaluate_code(folder, solution, device=device))
    wrong = code.replace("x.clone()", "x.conj() if x.is_complex() else x.clone()")
    assert causes(evaluate_code(folder, wrong, device=device)) == ["wrong_values"]


@pytest.mark.parametrize("writes", [False, True])
@pytest.mark.parametrize(
    "device",
    [pytest.param("cpu", marks=pytest.mark.slow), pytest.param("cuda", marks=pytest.mark.gpu)],
)
def test_a_large_workload_is_called_in_the_inbox(device, writes):
    shapes = {"inputs": {"x": tensor("n")}, "outputs": {"y": tensor(1024)}}
    reference = "def run(x):\n    return x[:1024] + x[-1024:]"
    folder = write_problem("problem", sizes=(2**29,), reference=reference, config=QUICK, **shapes)
    code = f"def run(x, y):\n    y += x[:1024] + x[-1024:]\n    if {writes}: x[2048] = 0"
    result = evaluate_code(folder, code, device=device)
    assert_passed(result)
    (item,) = result.evidence
    assert ("inputs_modified" in item.warnings) == writes
    assert item.trials[0].is_back_to_back == (device == "cuda" and not writes), result.logs[0]
    if device == "cuda":
        replayed = evaluate_code(folder, code, device=device, protocol="replay-v1")
        assert_passed(replayed)
        assert ("inputs_modified" in replayed.evidence[0].warnings) == writes
