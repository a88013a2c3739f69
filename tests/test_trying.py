"""`try`, and what it shares with `run`: own file names, printed text, workloads by number."""

import json
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from solbench_repro.bundle import Trust, verify_bundle
from solbench_repro.errors import InputError
from solbench_repro.evaluation import RunOptions, try_solution
from solbench_repro.problem import Selection, load_problem, load_solution
from solbench_repro.runtime.sealed_cache import _secret
from support.problems import cli, in_process, scalar, tensor, write_problem

# It goes wrong in another way at each size but 2.
KERNEL = """\
import ctypes, os
calls = []
def run(x, weight):
    calls.append(n := len(x))
    print("python", n)
    ctypes.CDLL(None).printf(b"c %d\\n", n)
    y = x @ weight
    if n == 3:
        y[:, 37:40] += 100
        print("no newline", end="")
    if n == 4:
        raise ValueError("four rows")
    if n == 5:
        os.abort()
    if n == 6 and calls.count(6) > 8:
        print("in a late call")
        return y + 100
    return y
"""
ARGUMENTS = ["problem", "--solution", "mine.py", "--device", "cpu"]


@pytest.fixture(autouse=True)
def problem(in_own_folder):
    Path("mine.py").write_text(KERNEL)
    config = {"warmup_runs": 1, "iterations": 3, "benchmark_reference": False}
    return load_problem(write_problem("problem", sizes=(2, 3, 4, 5, 6), config=config))


def test_each_failure_comes_with_its_place_and_with_what_was_printed(problem):
    problem = Selection(max_workloads=4).apply(problem)
    solution = load_solution(problem, Path("mine.py"))
    right, wrong, raised, crashed = try_solution(problem, solution, RunOptions(device="cpu"))
    assert right.passed and right.accuracy.matched_ratio == 1 and "python 2" in right.log.output
    assert wrong.status == "INCORRECT_NUMERICAL" and "all in columns 37 to 39" in wrong.log.message
    assert wrong.log.output == "python 3\nc 3\nno newline"
    assert raised.cause == "exception" and 'File "mine.py", line 12' in raised.log.message
    assert crashed.cause == "crashed" and crashed.log.output.startswith("python 5\nc 5\n")
    assert 'File "mine.py", line 14' in crashed.log.output


def test_the_command_needs_no_key_and_writes_no_file(monkeypatch, tmp_path):
    for kind in ("CONFIG", "STATE", "DATA"):
        monkeypatch.setenv(f"XDG_{kind}_HOME", str(tmp_path / kind))
    _secret()  # Caching the bytecode of a library that lacks it would write this.
    before = set(tmp_path.rglob("*"))
    text = in_process("try", *ARGUMENTS, "--workload", "1-2", expect=1).stdout
    assert "wrong_values (#1)" in text and "exception (#2)" in text and "  | python 4" in text
    assert "\n2  n=4 " in text and text.endswith("0 of 2 workloads passed.\n")
    done = in_process("try", *ARGUMENTS, "--workload", "0", "--strict", "--json", expect=1)
    (found,) = json.loads(done.stdout)["workloads"]
    assert (found["number"], found["label"], found["cause"]) == (0, "n=2", "wrong_values")
    assert found["checks"]["neighbouring_sizes"]["facts"] == {"axis": 0, "size": 3}
    assert found["checks"]["negated_values"]["outcome"] == "held"
    assert set(tmp_path.rglob("*")) == before


def test_a_run_of_picked_workloads_says_so_and_shows_what_a_timed_call_printed():
    picked = ["--workload", "4,1", "--trials", "1", "--bundle", "b.zip", "--dump", "dumps"]
    text = in_process("run", *ARGUMENTS, *picked, expect=1).stdout
    assert "all in columns 37 to 39" in text and "  | python 3" in text
    bundle = verify_bundle(Path("b.zip"), Trust.any_signer())
    assert bundle.record.labels == ["n=3", "n=6"] and bundle.predicate.listed_workloads == 5
    assert "in a late call" in bundle.record.logs[1].output
    assert len([*Path("dumps").iterdir()]) == 2
    late = load_file("dumps/matmul-mine-4.safetensors")
    torch.testing.assert_close(late["expected.y"], late["input.x"] @ late["input.weight"])
    torch.testing.assert_close(late["actual.y"], late["expected.y"] + 100)


def test_a_dump_of_many_parts_has_the_inputs_from_before_the_reference_wrote_to_them():
    folder = write_problem(
        "scale",
        sizes=(20_000,),
        workload={"inputs": {"factor": {"type": "scalar", "value": 0.1}}},
        inputs={"x": tensor("n", "k"), "factor": scalar()},
        reference="def run(x, factor):\n    return x.mul_(factor)\n",
    )
    Path("mine.py").write_text("def run(x, factor):\n    return x.t()\n")
    problem, options = load_problem(folder), RunOptions(device="cpu", dump=Path("dumps"))
    (tried,) = try_solution(problem, load_solution(problem, Path("mine.py")), options)
    dump = load_file("dumps/matmul-mine-0.safetensors")
    assert tried.cause == "wrong_shape" and dump["input.factor"].item() == 0.1
    assert torch.equal(dump["actual.y"], dump["input.x"].t())
    assert torch.equal(dump["expected.y"], dump["input.x"] * 0.1)


def test_a_dump_comes_back_from_another_host(far):
    picked = ["--workload", "0-1", "--dump", "dumps"]
    done = cli("try", *ARGUMENTS, *picked, *far.flags(), expect=1)
    assert "all in columns 37 to 39" in done.stdout and "1 of 2 workloads passed" in done.stdout
    (file,) = Path("dumps").iterdir()
    assert file.name == "matmul-mine-1.safetensors" and load_file(file)["actual.y"].shape == (3, 64)


def test_a_dump_with_no_place_is_refused_first():
    assert "not a folder" in in_process("try", *ARGUMENTS, "--dump", "mine.py", expect=2).stderr
    done = in_process("run", *ARGUMENTS, "--dump", "dumps", "--out", "out", expect=2)
    assert "not for a campaign" in done.stderr


@pytest.mark.parametrize(
    ("wanted", "words"),
    [
        ("0,2-4", "4 workloads"),
        ("1,1", "1 workload,"),
        ("5", "no workload 5. Give a number from 0 to 4"),
        ("3-1", "runs backwards"),
        ("1,x", "Cannot read 1,x"),
    ],
)
def test_numbers_are_checked(wanted, words):
    done = in_process("check", "problem", "--workload", wanted)
    assert words in done.stdout + done.stderr


def test_a_file_that_is_named_like_a_number_stays_a_file():
    Path("problem/workload.jsonl").rename("1")
    assert "5 workloads" in in_process("check", "problem", "--workload", "1", expect=0).stdout


def test_baselines_follow_their_workloads(problem):
    times = [{"axes": {"n": n}, "baseline_latency_ms": n, "sol_ms": 0.5} for n in range(2, 7)]
    Path("times.json").write_text(json.dumps({"workloads": times}))
    whole = Selection(baselines=Path("times.json")).apply(problem).baselines.workloads
    picked = Selection(numbers=[3, 1], baselines=Path("times.json")).apply(problem)
    assert picked.baselines.workloads == [whole[1], whole[3]] and picked.numbers == (1, 3)
    with pytest.raises(InputError, match="no workload -1"):
        Selection(numbers=[-1]).apply(problem)
