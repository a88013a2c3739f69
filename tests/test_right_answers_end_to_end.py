"""The rules for a right answer, from a problem's file to its bundle and its rerun."""

from dataclasses import replace
from pathlib import Path

import pytest

from solbench_repro.bundle import verify_bundle
from solbench_repro.errors import InputError
from solbench_repro.evaluation import RunOptions, convert_problem
from solbench_repro.problem import load_problem
from solbench_repro.problem.identity import problem_digest
from solbench_repro.problem.loading import as_evaluated
from solbench_repro.problem.readers import kernelbench
from solbench_repro.problem.readers.adapted import adapted_fields
from support.problems import ROOT, in_process
from support.released import ANYONE

APPEND = """\
import torch
WORKLOADS = [{"slots": 64}]
def inputs(slots):
    return torch.randn(8).bfloat16(), torch.empty(slots, 8).bfloat16(), torch.randint(slots, [1])
def reference(new, cache, slot):
    cache[slot] = 2 * new
"""
GATHER = """\
import torch
class Model(torch.nn.Module):
    def forward(self, pool, rows):
        return pool[rows.long()]
def get_init_inputs():
    return []
def get_inputs():
    return [torch.randn(8, 8), torch.{rows}]
"""
EXPERTS = """\
import torch
WORKLOADS = [{"tokens": 16384}]
def inputs(tokens):
    return torch.randn(tokens, 32), torch.randn(32, 16), torch.randn(16, 32)
def reference(x, router, experts):
    return experts[(x @ router).argmax(-1)]
"""
EXPERTS_IN_TF32 = """\
def run(x, router, experts):
    return experts[(x.half().float() @ router.half().float()).argmax(-1)]
"""
CPU = RunOptions(device="cpu")


def test_a_reference_that_only_writes_is_checked_by_a_bound_that_is_printed_and_signed():
    Path("append.py").write_text(APPEND)
    Path("right.py").write_text("def run(new, cache, slot):\n    cache[slot] = new + new\n")
    Path("idle.py").write_text("def run(new, cache, slot):\n    new + new\n")
    solutions = "--solution", "right.py", "--solution", "idle.py"
    brief = "--device", "cpu", "--trials", 1, "--iterations", 5
    done = in_process("run", "append.py", *solutions, *brief)
    right, idle = (
        verify_bundle(next(Path().glob(f"append-{name}-*.zip")), ANYONE)
        for name in ("right", "idle")
    )
    assert right.passed and not right.record.evidence[0].warnings, right.record.logs
    assert "cache (an input that the reference writes)" in idle.record.logs[0].message
    assert right.predicate.setup.method.correctness == "correctness-v2"
    (rtol,) = right.record.evidence[0].accuracy.fitted_rtols
    assert 0.02 <= rtol < 0.06
    for printed in (done.stdout, in_process("show", right.path).stdout):
        assert f"with r = {rtol:.2g}" in " ".join(printed.split())


def test_tf32_and_the_ties_that_it_causes_pass_and_are_signed():
    Path("experts.py").write_text(EXPERTS)
    Path("fast.py").write_text(EXPERTS_IN_TF32)
    brief = "--device", "cpu", "--trials", 1, "--iterations", 5, "--bundle", "fast.zip"
    done = in_process("run", "experts.py", "--solution", "fast.py", *brief)
    bundle = verify_bundle(Path("fast.zip"), ANYONE)
    accuracy = bundle.record.evidence[0].accuracy
    assert bundle.passed and accuracy.allows_tf32 and 0 < accuracy.tied_ratio < 0.01
    for printed in (done.stdout, in_process("show", "fast.zip").stdout):
        assert "(TF32 is allowed for; up to" in " ".join(printed.split())


def test_a_rerun_follows_its_originals_rules():
    setup = verify_bundle(ROOT / "tests/formats/v2/scored.zip", ANYONE).predicate.setup
    assert replace(CPU, rerun_of=setup).correctness == "correctness-v1"
    method = setup.method.model_copy(update={"correctness": "correctness-v9"})
    later = replace(CPU, rerun_of=setup.model_copy(update={"method": method}))
    with pytest.raises(InputError, match="Upgrade"):
        _ = later.correctness


def test_a_fitted_problem_is_the_one_that_a_release_knew_without_the_bound():
    definition, workloads = load_problem(ROOT / "problems/gemm").documents
    released = [{key: it[key] for key in it if key != "tolerance"} for it in workloads]
    fitted = load_problem(ROOT / "problems/gemm")
    assert problem_digest(definition, released) in fitted.documents.digests - {fitted.digest}


def test_only_a_kernelbench_problem_with_integers_has_the_new_adapter():
    source = GATHER.format(rows="randint(8, [4])")
    Path("gather.py").write_text(source)
    problem = convert_problem(Path("gather.py"), CPU)
    assert problem.written["solbench_adapter"]["rules"] == "kernelbench-fp32-v2"
    assert problem.definition.inputs["rows"].dtype == "int64"

    rules = "kernelbench-fp32-v1"
    first = adapted_fields(source, rules, kernelbench.adapter(source, rules), ["pool", "rows"])
    inputs = {name: it | {"dtype": "float32"} for name, it in problem.written["inputs"].items()}
    released = problem.written | {"reference": first["reference"], "inputs": inputs}
    del released["solbench_adapter"]
    digest = problem_digest(released, problem.documents.workloads)
    assert digest not in problem.documents.digests
    assert digest in as_evaluated(problem, digest).documents.digests

    Path("floats.py").write_text(GATHER.format(rows="rand(4)"))
    assert convert_problem(Path("floats.py"), CPU).written["solbench_adapter"]["rules"] == rules
