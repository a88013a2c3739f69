"""A problem as one Python file."""

import json
import pwd
import re
import shlex
from pathlib import Path

import pytest

from solbench_repro.bundle import Trust, verify_bundle
from solbench_repro.errors import InputError
from solbench_repro.evaluation import RunOptions, convert_problem
from solbench_repro.evaluation.converting import probe_with, problem_seen
from solbench_repro.evaluation.judge_session import open_judge
from solbench_repro.problem import Selection, load_problem
from solbench_repro.problem.readers.scripts import read_script
from solbench_repro.runtime.native import NativeRuntime
from solbench_repro.sandbox.wire.plans import RTOL_OF_DTYPE
from support.problems import ROOT, assert_passed, evaluate_code, in_process
from support.sshd import USER

SIZES = 'WORKLOADS = [{"n": 4, "k": 4}, {"n": 6, "k": 4}]'


@pytest.fixture(scope="module")
def convert():
    """One real judge serves them all, which saves importing torch for each."""
    with open_judge(NativeRuntime(), None, use_cache=True) as judge:
        judge.survey()

        def convert(
            inputs="torch.randn(n, k)", parameters="x", result="x + 1", settings=SIZES, **swept
        ):
            # Python takes a file of the same name, size and second for one that it has compiled.
            path = Path(f"p{len(names)}.py")
            names.append(path)
            path.write_text(
                f"import torch\n{settings}\ndef inputs(n, k):\n    return {inputs}\n"
                f"def reference({parameters}):\n    return {result}\n"
            )
            source = read_script(path)
            return problem_seen(source, probe_with(judge, source, swept, 600), path, None)

        names = []
        yield convert


def shapes(problem, number):
    specs = problem.definition.inputs | problem.definition.outputs
    return {name: spec.resolve_shape(problem.cases[number].axes) for name, spec in specs.items()}


def test_the_readmes_first_example_is_signed_and_reproduces():
    page = (ROOT / "README.md").read_text()
    files = dict(re.findall(r"^`(\w+\.py)`:\n\n```python\n(.*?)```", page, re.S | re.M))
    for name, content in files.items():
        Path(name).write_text(content)
    _, *arguments = shlex.split(re.search(r"```sh\n(.*?)```", page, re.S)[1])
    brief = ["--trials", 1, "--device", "cpu"]
    done = in_process(*arguments, *brief, "--iterations", 3, expect=0)
    assert done.stderr.count("Native runtime:") == 1
    (path,) = Path().glob("*.zip")
    bundle = verify_bundle(path, Trust.any_signer())
    assert bundle.passed and bundle.record.labels == ["rows=16 width=1024", "rows=128 width=1024"]
    assert bundle.record.definition.reference.startswith(files["swiglu.py"])
    assert bundle.record.solution.files == {"mine.py": files["mine.py"]}

    for name in files:
        Path(name).unlink()
    in_process("reproduce", path, "--runtime", "native", *brief, "--bundle", "rerun.zip")
    rerun = verify_bundle(Path("rerun.zip"), Trust.any_signer())
    assert rerun.passed and rerun.predicate.replicates == bundle.digest


def test_shapes_hold_at_sizes_that_were_not_listed(convert):
    problem = convert(
        inputs="torch.randn(n, 2 * k), torch.randn(4, n * k).half(), k",
        parameters="x, w, k, eps=1e-6",
        result="x[1:, :k], w.sum()",
    )
    assert problem.warnings == []
    assert [spec.dtype for spec in problem.definition.inputs.values()] == [
        *("float32", "float16", "int64")
    ]
    assert shapes(Selection(axes={"n": [11], "k": [7]}).apply(problem), 0) == {
        "x": [11, 14],
        "w": [4, 77],
        "k_": None,
        "out0": [10, 7],
        "out1": [],
    }


@pytest.mark.parametrize(
    ("parts", "names"),
    [
        ({"parameters": "x, *rest"}, ["x", "input1"]),
        ({"result": "x\nreference = torch.mul"}, ["input0", "input1"]),
        ({"result": "x\nreference = torch.nn.CosineSimilarity()"}, ["x1", "x2"]),
        ({"inputs": "torch.randn(n, k), 1 / numpy.sqrt(k)", "parameters": "x, y"}, ["x", "y"]),
    ],
)
def test_a_reference_is_any_callable_and_numpys_numbers_are_numbers(convert, parts, names):
    usual = {
        "inputs": "(torch.randn(n, k) for _ in 'ab')",
        "settings": "import numpy\nWORKLOADS = [{'n': n, 'k': 4} for n in numpy.arange(2, 4)]",
    }
    assert list(convert(**usual | parts).definition.inputs) == names


def test_a_returned_dict_keeps_its_keys(convert):
    problem, names = convert(result="{'x': x + 1, 'n': x.sum(), 'in': x}").definition, {}
    exec(problem.reference, names)
    inputs = names[problem.custom_inputs_entrypoint]({"n": 2, "k": 2}, "cpu")
    assert list(names["run"](**inputs)) == list(problem.outputs) == ["x", "n", "in"]


def test_a_misspelt_setting_is_named(convert):
    (warning,) = convert(settings=f"{SIZES}\nATOL = 1").warnings
    assert "ATOL is not read as the problem's TOLERANCE" in warning
    assert not convert(settings=f"{SIZES}\nTOLERANCE = ATOL = 1").warnings
    (warning,) = convert(settings=f"{SIZES}\nTOLERANCE = 1\ndef check(a, b, c): ...").warnings
    assert "in place of TOLERANCE" in warning


def test_a_shape_without_a_rule_is_listed_and_cannot_be_swept(convert):
    problem = convert(inputs="{'x': torch.randn(n * n + k + 1)}", result="{'y': x}")
    assert shapes(problem, 1) == {"x": [41], "y": [41]}
    with pytest.raises(InputError, match="add the sizes to its WORKLOADS"):
        Selection(axes={"n": [3]}).apply(problem)


def test_a_rule_that_fails_at_a_swept_size_is_not_taken(convert):
    assert convert(result="x[:, :3]").definition.outputs["out"].shape == ["n", "3"]
    with pytest.raises(InputError, match="add the sizes to its WORKLOADS"):
        Selection(axes={"k": [2]}).apply(convert(result="x[:, :3]", k=[2]))


def test_a_problem_need_not_work_at_other_sizes(convert):
    assert shapes(convert(result="x.view(len(x), 2, 2)"), 1)["out"] == [6, 2, 2]


@pytest.mark.parametrize(
    ("result", "stated", "expected"),
    [
        ("x", "", {"max_atol": 1e-4, "max_rtol": 1e-4, "bound": "fitted"}),
        ("x, x.bfloat16()", "", {"max_atol": 2e-2, "max_rtol": 2e-2, "bound": "fitted"}),
        ("x.topk(2)", "", {"max_atol": 1e-4, "bound": "fitted"}),
        ("x", "TOLERANCE = 0.5", {"max_atol": 0.5, "max_rtol": 0.5}),
        ("x", "TOLERANCE = {'atol': 0}", {"max_atol": 0, "max_rtol": 1e-4}),
    ],
)
def test_the_tolerance_suits_the_outputs(convert, result, stated, expected):
    problem = convert(result=result, settings=f"{SIZES}\n{stated}")
    assert problem.cases[0].written["tolerance"] == expected | {"required_matched_ratio": 1}


def test_the_default_tolerances_are_the_documented_ones():
    page = (ROOT / "docs/correctness.md").read_text()
    rows = re.findall(r"^\| `(b?float\w+)`.* \| ([\d.e-]+) \|$", page, re.M)
    assert len(rows) == 6 and all(RTOL_OF_DTYPE[name] == float(bound) for name, bound in rows)


def test_work_is_counted(convert):
    problem = convert(settings=SIZES + "\nWORK = {'flops': '2 * n * k', 'bytes': 64}")
    assert problem.definition.work.resolve(problem.cases[1].axes) == {"flops": 48, "bytes": 64}


@pytest.mark.parametrize(
    ("parts", "words"),
    [
        ({"result": "x.nope()"}, r'fails at n=4 k=4.*File "p\d+.py", line 6'),
        ({"result": "None"}, "The output out is None"),
        ({"inputs": "object()"}, "The input x is a object"),
        ({"parameters": "x, y"}, r"4.\nTypeError: What .* reference\(x, y\): missing .* 'y'"),
        ({"result": "x\ndef check(kernel): ..."}, "If it is something else, rename it"),
        ({"settings": "WORKLOADS = [(1, 2)]"}, "no list of dicts"),
        ({"settings": SIZES + "\nTOLERANCE = 1, 1"}, "no number or dict"),
        ({"settings": "WORKLOADS = []"}, "workloads"),
        ({"settings": "WORKLOADS = [{'n': 1, 'k': print}]"}, "WORKLOADS holds a builtin"),
        ({"settings": "WORKLOADS = [{'n': 1, 'k': 1}, {'n': 2}]"}, "Give them all the same"),
        ({"settings": SIZES + "\nTOLERANCE = {'tol': 1}"}, "'tol' is not known"),
        ({"settings": SIZES + "\nWORK = {'flops': 'm'}"}, "uses m"),
        ({"settings": SIZES + "\nimport my_helper"}, "modules beside it"),
        ({"settings": SIZES + "\nrun = 1"}, "uses the name `run`"),
        ({"settings": ""}, "it lacks `WORKLOADS`"),
        ({"result": "("}, "line 6"),
    ],
)
def test_a_faulty_problem_is_refused_with_the_cause(convert, parts, words):
    with pytest.raises(InputError, match=re.compile(words, re.S)):
        convert(**parts)


def test_check_runs_none_of_it():
    Path("p.py").write_text("open('ran', 'w')\nreference = inputs = WORKLOADS = 0\n")
    Path("mine.py").write_text("def fast(x):\n    return x\n")
    assert "mine.fast" in in_process("check", "p.py", "--solution=mine.py::fast", expect=0).stdout
    refusal = in_process("check", "p.py", "--solution=mine.py::slow", expect=2).stderr
    assert "has no function slow" in refusal and "fast" in refusal
    Path("mine.py").write_text("import gone\ndef run(x):\n    return x\n")
    assert "it imports gone" in in_process("check", "p.py", "--solution=mine.py", expect=0).stderr
    assert not Path("ran").exists()


def test_it_is_run_on_the_host_that_measures(far):
    Path("p.py").write_text(
        "import os, torch\nWORKLOADS = [{'n': 2}]\n"
        "def inputs(n): return torch.randn(n)\n"
        "def reference(x): return x.new_ones(os.getuid() % 997)\n"
    )
    _, host, _, python = far.flags()
    problem = convert_problem(Path("p.py"), RunOptions(host=host, remote_python=python))
    assert shapes(problem, 0)["out"] == [pwd.getpwnam(USER).pw_uid % 997]


def test_a_new_problem_converts_to_a_folder_that_passes():
    printed = in_process("problems", "new", "my affine", expect=0).stdout
    assert shlex.split(printed)[2:] == ["my affine.py", "--solution", "my affine_solution.py"]
    done = in_process("problems", "convert", "my affine.py", "--device=cpu", "--json", expect=0)
    problem = load_problem(Path("my affine"))
    assert problem.digest == json.loads(done.stdout)["digest"] and problem.warnings == []
    assert_passed(evaluate_code("my affine", Path("my affine_solution.py")))
    assert "already holds" in in_process("problems", "convert", "my affine.py", expect=2).stderr


def test_a_new_problem_replaces_nothing():
    Path("a_solution.py").write_text("mine")
    assert "already exists" in in_process("problems", "new", "a.py", expect=2).stderr
    assert Path("a_solution.py").read_text() == "mine" and not Path("a.py").exists()
