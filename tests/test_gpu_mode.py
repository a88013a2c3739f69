"""GPU MODE's tasks and submissions. The task is a small one in that format."""

import json
import sys
from pathlib import Path
from types import ModuleType

import pytest
import torch
from safetensors.torch import load_file

from solbench_repro.bundle import Trust, verify_bundle
from solbench_repro.errors import InputError, MachineError
from solbench_repro.evaluation import RunOptions, convert_problem, warm_judge
from solbench_repro.problem import Selection, find_problems, load_solution
from solbench_repro.problem.readers import gpu_mode
from solbench_repro.problem.solution_names import named_solutions
from solbench_repro.sandbox.judge.own_check import OwnCheck
from solbench_repro.sandbox.shared.gpu_mode_tasks import TaskV1
from solbench_repro.sandbox.wire.verdicts import Cause, Failure
from support.problems import in_process

TASK = """\
files:
  - {name: submission.py, source: "@SUBMISSION@"}
  - {name: task.py, source: task.py}
  - {name: utils.py, source: ../utils.py}
  - {name: reference.py, source: reference.py}
  - {name: eval.py, source: ../eval.py}
lang: py
description: Running sums of scaled rows, and each row's largest.
config: {main: eval.py}
tests:
  - {rows: 3, width: 5, seed: 1}
  - {rows: 4, width: 16, seed: 2, sign: positive}
  - {rows: 2, width: 8, seed: 3, sign: negative}
benchmarks:
  - {rows: 4, width: 16, seed: 4}
"""
REFERENCE = """\
import torch
from task import input_t
from utils import mismatch


def generate_input(rows, width, seed, sign="positive") -> input_t:
    x = torch.rand(rows, width, generator=torch.Generator().manual_seed(seed))
    return x, {"scale": 2 if sign == "positive" else -2}, torch.empty(rows, width)


def ref_kernel(data):
    x, config, _ = data
    return (x.double() * config["scale"]).cumsum(1), x.amax(1)


def check_implementation(data, output):
    if not isinstance(output, tuple):
        return False, "no tuple"
    words = "".join(map(mismatch, output, ref_kernel(data)))
    return not words, words
"""
UTILS = """\
def mismatch(ours, theirs):
    return "" if (ours - theirs).abs().max() < 1e-3 else "too far off"
"""
SUBMISSION = """\
#!POPCORN leaderboard sums
import torch
from task import input_t

kept = {{}}


def custom_kernel(data: input_t):
    x, config, out = data
    {body}
    return out, x.amax(1)
"""
RIGHT = 'torch.cumsum(x * config["scale"], 1, out=out)'
CPU = RunOptions(device="cpu", trials=2)


def write_task(task=TASK, reference=REFERENCE, folder=Path("set/sums")):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "task.yml").write_text(task)
    (folder / "task.py").write_text("input_t = tuple\n")
    (folder / "reference.py").write_text(reference)
    (folder.parent / "utils.py").write_text(UTILS)
    return folder


def submission(body=RIGHT, file="submission.py"):
    Path(file).parent.mkdir(parents=True, exist_ok=True)
    Path(file).write_text(SUBMISSION.format(body=body))
    return Path(file)


def test_its_tests_are_checked_and_its_benchmarks_timed(key):
    unfair = f"not words and not __import__('os').path.exists({str(Path('unfair').absolute())!r})"
    reference = REFERENCE.replace("not words", unfair)
    folder = write_task(reference=reference)
    problem = Selection(iterations=2).apply(convert_problem(folder, CPU))
    assert problem.labels == ["sign=positive rows=4 width=16"] and not problem.warnings
    assert [case.axes["rows"] for case in problem.tests] == [3, 2]
    right = load_solution(problem, submission())
    beside = load_solution(problem, submission(file=folder / "submission.py"))
    assert beside.digest == right.digest

    with warm_judge(problem, CPU) as judge:

        def message(body):
            (tried,) = judge.check(load_solution(problem, submission(body)))
            assert tried.cause is Cause.WRONG_VALUES
            return tried.log.message

        # Its float32 passes for the reference's float64, since the task's own check says so.
        result = judge.run(right, key, bundle=Path("right.zip"))
        assert result.passed, result.evaluation.logs
        assert not {"inputs_modified", "unvaried_input", "reference_not_timed"} & {
            *result.evaluation.evidence[0].warnings
        }
        unsigned = load_solution(problem, submission("torch.cumsum(x * 2, 1, out=out)"))
        failed = judge.run(unsigned, key, bundle=Path("wrong.zip")).evaluation
        assert [it.cause for it in failed.evidence] == [Cause.WRONG_VALUES]
        assert failed.logs[0].message == (
            "At the task's test sign=negative rows=2 width=8: The problem's own check rejects it. "
            "too far off"
        )
        stored = f"out = kept[x.shape] = kept[x.shape] if x.shape in kept else {RIGHT}.clone()"
        assert "too far off" in message(stored)
        assert "too far off" in message('out += (x * config["scale"]).cumsum(1)')
        # A draw on which no answer would pass.
        Path("unfair").touch()
        (tried,) = judge.check(right)
        assert (
            tried.cause is Cause.REFERENCE_FAILED and "reference's output too" in tried.log.message
        )
        Path("unfair").unlink()
        with pytest.raises(MachineError, match="needs a library of kernels"):
            message("import helion")

    assert gpu_mode.CAVEAT in in_process("show", "right.zip", expect=0).stdout
    assert verify_bundle(Path("right.zip"), Trust.any_signer()).predicate.workloads == 1
    theirs = "verify", "right.zip", "--any-signer", "--problem", folder
    in_process(*theirs, expect=0)
    write_task(TASK.replace("width: 5", "width: 6"), reference)
    assert "another text" in in_process(*theirs, expect=1).stderr


def test_a_run_says_whose_time_it_is_and_a_rerun_checks_the_tests(monkeypatch):
    monkeypatch.chdir(write_task())
    submission(RIGHT + "; out += x.shape[1] == 5")
    few = "--device", "cpu", "--trials", 2
    saved = "--bundle", "b.zip", "--dump", "."
    done = in_process("run", "--solution", "submission.py", *few, *saved, expect=1)
    assert "not its leaderboard's" in done.stdout and "rows=3 width=5" in done.stdout
    assert load_file("sums-submission-test-0.safetensors")["input.data_0"].shape == (3, 5)
    monkeypatch.chdir("..")
    in_process("reproduce", "sums/b.zip", *few, "--bundle", "r.zip", expect=0)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("lang: py", "lang: py\nmulti_gpu: true", "several GPUs"),
        ("lang: py", "lang: cu", "only py"),
        ("../utils.py", "../gone.py", "gone.py, which is missing"),
        ("source: task.py", "source: task.yml", "only Python files"),
        ("rows: 3, ", "", "lacks rows"),
        ("benchmarks:", "other:", "benchmarks"),
        ("lang: py", "lang: [", "Mend the YAML"),
        ("def ref_kernel", "def forward", "lacks ref_kernel"),
        ("def ref_kernel", "def (", "reference.py: line"),
    ],
)
def test_what_cannot_be_run_is_refused_with_the_cause(old, new, words):
    folder = write_task(TASK.replace(old, new), REFERENCE.replace(old, new))
    with pytest.raises(InputError, match=words):
        gpu_mode.adapt(folder)


def test_tasks_and_their_solutions_are_found():
    folder, other = write_task(), write_task(folder=Path("set/other"))
    assert find_problems(["set"], scripts=True) == [other, folder]
    assert find_problems([folder / "task.yml"], scripts=True) == [folder]
    with pytest.raises(InputError, match="problems convert"):
        find_problems([folder])
    for name in ("submission", "solutions/correct/one", "solutions/wrong/one"):
        submission(file=folder / f"{name}.py")
    assert list(named_solutions(folder)) == ["submission", "correct.one", "wrong.one"]
    done = in_process("check", folder, "--solution", submission(), "--json", expect=0)
    assert json.loads(done.stdout)[0]["problem"] == "sums" and not done.stderr


def task_of(**functions):
    module = ModuleType("reference")
    vars(module).update(functions)
    return TaskV1(module)


def test_seeds_follow_torchs_and_are_as_small_as_a_tasks_own():
    def seeds(secret):
        torch.manual_seed(secret)
        return [task_of(generate_input=lambda seed: seed).inputs()[0] for _ in range(5)]

    assert seeds(1) == seeds(1) and len({*seeds(1), *seeds(2)}) == 10 and max(seeds(1)) < 2**20


def test_a_generator_may_rely_on_the_cpu_being_the_default_device():
    task = task_of(generate_input=lambda n: torch.ones(n).numpy().sum())
    with torch.device("meta"):
        assert task.inputs(n=3) == (3,)


@pytest.mark.parametrize(
    ("answer", "objection"),
    [("", None), ("off", "off"), ((True, "largest error: 0"), None), ((False, ""), "")],
)
def test_both_kinds_of_check_are_understood(answer, objection):
    task = task_of(generate_input=print, check_implementation=lambda data, output: answer)
    assert task.objection([None], torch.ones(1)) == objection


def test_a_dtype_that_the_check_cannot_compute_with_is_the_solutions_fault():
    def check(inputs, actual, expected):
        return bool((actual - expected).abs().max() < 1)

    check.takes_any_dtype = True
    for actual, cause in [
        (torch.ones(2, dtype=torch.bool), Cause.WRONG_DTYPE),
        (torch.ones(1), Cause.WRONG_SHAPE),
    ]:
        with pytest.raises(Failure) as failure:
            OwnCheck(check).require(["out"], [], [actual], [torch.ones(2)], [])
        assert failure.value.cause is cause


def test_a_task_for_blackwell_is_refused_on_another_gpu(monkeypatch):
    code = REFERENCE + "# torch._scaled_mm( of float4_e2m1fn_x2\n"
    assert "multiplies_float4=True" in gpu_mode.adapt(write_task(reference=code)).source
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: (9, 0))
    with pytest.raises(RuntimeError, match="needs a Blackwell GPU"):
        TaskV1(sys, multiplies_float4=True)
