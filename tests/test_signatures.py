"""Problems as kernel libraries write them: options, nested arguments, helpers and modules."""

from pathlib import Path

import pytest
import torch

from solbench_repro.bundle import Trust, verify_bundle
from solbench_repro.evaluation.converting import probe_with, problem_seen
from solbench_repro.evaluation.judge_session import open_judge
from solbench_repro.problem import Selection, definition
from solbench_repro.problem.readers.adapted import split_adapter
from solbench_repro.problem.readers.scripts import read_script
from solbench_repro.runtime.native import NativeRuntime
from solbench_repro.sandbox.shared.plain_problems import PlainProblem
from solbench_repro.sandbox.shared.signatures import FlatFunction
from solbench_repro.sandbox.wire import plans
from support.problems import in_process

BRIEF = "--trials", 1, "--device", "cpu"
CPU = torch.device("cpu")
HELPER = """
def normed(x, eps):
    return x.float() * (x.float().square().mean(-1, keepdim=True) + eps).rsqrt()
"""
NORM = """
import torch
from helpers.norms import normed

WORKLOADS = [
    {"n": 32, "dtype": torch.float32, "mode": "late", "affine": False, "eps": 1e-6},
    {"n": 48, "dtype": torch.bfloat16, "mode": "early", "affine": True, "eps": 1e-5},
]

def inputs(n, dtype, mode, affine, eps):
    weight = torch.randn(n, dtype=dtype) if affine else None
    x = torch.randn(8, n + 5, dtype=dtype)[:, 3 : n + 3]
    return dict(x=x, weight=weight, options={"mode": mode, "eps": [eps]})

def reference(x, weight, *, options):
    y = normed(x, options["eps"][0])
    y = y.to(x.dtype) if options["mode"] == "early" else y
    return (y if weight is None else y * weight).to(x.dtype), None if weight is None else -weight
"""
SOLUTION = """
import torch

def run(x, w, *, options):
    assert x.data_ptr() % 16 == 3 * x.itemsize
    y = torch.nn.functional.rms_norm(x, x.shape[-1:], w, options["eps"][0])
    return y, None if w is None else -w
"""
MODULE = """
import torch

WORKLOADS = [{"rows": 8, "width": 16, "dtype": it} for it in (torch.float32, torch.float64)]

class reference(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(width))

    def forward(self, x):
        return x * self.weight

def inputs(rows, width, dtype):
    return torch.randn(rows, width, dtype=dtype)
"""


@pytest.fixture(scope="module")
def convert():
    with open_judge(NativeRuntime(), None, use_cache=True) as judge:
        judge.survey()

        def convert(name, code):
            (path := Path(name)).write_text(code)
            source = read_script(path)
            return problem_seen(source, probe_with(judge, source, {}, 600), path, None)

        yield convert


def write_helper(code=HELPER):
    Path("helpers").mkdir(exist_ok=True)
    Path("helpers/norms.py").write_text(code)


def problem_in(code):
    exec(code, names := {})
    return PlainProblem(names)


def test_host_and_sandbox_name_the_call_alike():
    assert definition.CALL_INPUT == plans.CALL_INPUT


def test_values_label_the_rows_and_each_workload_has_its_own_tensors(convert):
    write_helper()
    problem = convert("norm.py", NORM)
    assert problem.labels[1] == "dtype=bfloat16 mode=early affine=True eps=1e-05 n=48"
    one, two = (case.workload.narrowed(problem.definition) for case in problem.cases)
    assert (list(one.outputs), one.inputs["weight"].shape) == (["out_0"], None)
    assert (two.outputs["out_1"].dtype, two.inputs["weight"].shape) == ("bfloat16", ["n"])
    assert Selection(axes={"n": [7]}).apply(problem).labels == [
        "dtype=float32 mode=late affine=False eps=1e-06 n=7",
        "dtype=bfloat16 mode=early affine=True eps=1e-05 n=7",
    ]


def test_a_helper_counts_in_the_digest_and_is_not_taken_for_the_last_problems(convert):
    code = (
        "import torch\nfrom helpers.norms import normed\nWORKLOADS = [{'n': 4}]\n"
        "def inputs(n): return torch.randn(n)\ndef reference(x): return normed(x, 0)\n"
    )
    write_helper()
    first = convert("helped.py", code)
    assert split_adapter(first.written).rules == "plain-v1"
    write_helper(HELPER + "# Edited.\n")
    assert convert("helped.py", code).digest != first.digest
    write_helper("def normed(x, eps): return x.double()")
    assert convert("helped.py", code).definition.outputs["out"].dtype == "float64"


@pytest.mark.parametrize(
    ("made", "rules"),
    [
        ("x, x + 1", "plain-v1"),
        ("x[::2], -x[::2]", "plain-v1"),
        ("x.chunk(2)", "plain-v2"),
        ("x[4:], x[4:] + 1", "plain-v2"),
        ("x, x", "plain-v2"),
        ("x[1:], -x[1:]", "plain-v2"),
    ],
)
def test_only_a_file_that_needs_them_takes_the_general_rules(convert, made, rules):
    code = (
        "import torch\nWORKLOADS = [{'n': 8}]\nreference = torch.add\n"
        f"def inputs(n):\n    x = torch.randn(n)\n    return {made}\n"
    )
    assert split_adapter(convert(f"p{len(made)}.py", code).written).rules == rules


def test_arguments_arrive_as_they_were_made():
    problem = problem_in(
        "import torch\nWORKLOADS = [{'dim': -1}]\ndef reference(a, *, b): ...\n"
        "def inputs(dim):\n    x = torch.randn(9)\n"
        "    return dict(a=(x, [x[1:], None]), b={0: torch.half, 'dim': dim, 'e': float('inf')})"
    )
    flat = [it.clone() if torch.is_tensor(it) else it for it in problem.draw({}, CPU).values()]
    seen = []
    FlatFunction(lambda a, *, b: seen.extend([a, b]), CPU)(*flat)
    (whole, [rest, nothing]), options = seen
    assert (rest.data_ptr() - whole.data_ptr(), nothing) == (4, None)
    assert options == {0: torch.half, "dim": -1, "e": float("inf")}


def test_weights_are_drawn_for_each_call_and_a_mismatch_is_explained():
    problem = problem_in(MODULE)
    one, two = (problem.draw({plans.WORKLOAD_NUMBER: 1}, CPU) for _ in "12")
    assert one["weight"].dtype == torch.float64
    assert not torch.equal(one["weight"], two["weight"])
    assert torch.equal(problem.reference(*one.values())["out"], one["x"] * one["weight"])
    other = problem_in(MODULE.replace("self.weight", "self.gain"))
    with pytest.raises(TypeError, match=r"reference has: weight\[16\].*solution has: gain\[16\]"):
        other.reference(*one.values())
    with pytest.raises(TypeError, match=r"Make the solution an nn\.Module"):
        FlatFunction(torch.neg, CPU)(*one.values())


def test_a_check_gets_the_references_arguments():
    problem = problem_in(MODULE)
    drawn = problem.draw({}, CPU)
    (given,) = problem.checking(lambda inputs, *_: inputs)([*drawn.values()], [], [])
    assert given is drawn["x"]


def test_it_is_signed_with_its_helper_and_its_values():
    write_helper()
    Path("norm.py").write_text(NORM)
    Path("mine.py").write_text(SOLUTION)
    arguments = "norm.py", "--solution", "mine.py", "--iterations", 3, "--bundle", "b.zip"
    in_process("run", *arguments, *BRIEF, expect=0)
    Path("helpers/norms.py").unlink()
    record = verify_bundle(Path("b.zip"), Trust.any_signer()).record
    assert record.definition.reference_modules == {"helpers/norms.py": HELPER}
    assert [it.values["mode"] for it in record.workloads] == ["late", "early"]
    in_process("reproduce", "b.zip", "--runtime", "native", *BRIEF, "--bundle", "rerun.zip")
    assert verify_bundle(Path("rerun.zip"), Trust.any_signer()).passed


def test_a_module_that_ignores_its_weights_fails():
    Path("scale.py").write_text(MODULE)
    Path("mine.py").write_text(
        MODULE.replace("x * self.weight", "x * self.weight if x.itemsize == 4 else x + 0")
    )
    done = in_process("try", "scale.py", "--solution", "mine.py::reference", expect=1)
    assert "1 of 2" in done.stdout + done.stderr


def test_an_option_may_change_the_number_of_an_outputs_dimensions(convert):
    code = (
        "import torch\nWORKLOADS = [{'n': 6, 'mean': True}, {'n': 4, 'mean': False}]\n"
        "def inputs(n, mean): return torch.randn(n, 3), mean\n"
        "def reference(x, mean): return x.mean() if mean else x.repeat(2, 1)\n"
    )
    problem = convert("ranks.py", code)
    outputs = (
        it.workload.narrowed(problem.definition).outputs["out"].resolve_shape(it.axes)
        for it in problem.cases
    )
    assert list(outputs) == [[], [8, 3]]
