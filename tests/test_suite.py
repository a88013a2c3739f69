"""The built-in problems, choosing solutions and sizes, and the rules of `run` around them."""

import json
import re
from dataclasses import replace
from pathlib import Path

import pytest

from solbench_repro.bundle import Trust, read_bundles, verify_bundle
from solbench_repro.errors import InputError
from solbench_repro.evaluation import RunOptions, evaluate
from solbench_repro.evaluation.judge_session import Survey
from solbench_repro.evaluation.requirements import missing_requirement
from solbench_repro.evaluation.running import survey_machine
from solbench_repro.problem import Config, Selection, find_problems, load_problem, load_solution
from solbench_repro.problem.selection import parse_axes
from solbench_repro.problem.solution_names import choose_solutions, named_solutions
from solbench_repro.record.rules import THRESHOLDS
from solbench_repro.record.trials import reference_trials
from solbench_repro.record.work import count_work
from support.bundles import write_bundle
from support.problems import ROOT, assert_passed, cli, evaluate_code, write_problem

SUITE = sorted((ROOT / "problems").iterdir())
LARGEST_L2_BYTES = 126 * 2**20


def built_in(name, solution=None):
    problem = load_problem(*find_problems([name]))
    return problem, load_solution(problem, *choose_solutions(problem.folder, solution))


@pytest.mark.parametrize("folder", SUITE, ids=lambda folder: folder.name)
def test_each_has_three_languages_and_sizes_from_tiny_to_beyond_l2(folder):
    problem = load_problem(folder)
    solutions = {
        name: load_solution(problem, path) for name, path in named_solutions(folder).items()
    }
    assert all(solution.name == name for name, solution in solutions.items())
    languages = [solutions[name].spec.languages for name in ("pytorch", "triton", "cuda")]
    assert languages == [["pytorch"], ["triton"], ["cuda_cpp"]]
    sizes = [count_work(problem.definition, case.workload).bytes.value for case in problem.cases]
    assert sizes == sorted(sizes) and sizes[0] < 2**15 and sizes[-1] > LARGEST_L2_BYTES


def test_they_are_listed():
    listed = {one["name"]: one for one in json.loads(cli("problems", "list", "--json").stdout)}
    assert [folder.name for folder in SUITE] == list(listed)[:11]
    assert {"cuda-naive", "cuda-tiled", "cuda", "cutlass"} <= set(listed["gemm"]["solutions"])
    assert "vector_add" in cli("problems", "list", expect=0).stdout


def test_the_whole_suite_runs_on_the_cpu():
    flags = ("--device", "cpu", "--trials", 1, "--iterations", 10, "--solution", "all")
    done = cli("run", *flags, "--out", "suite", expect=0)
    bundles = list(read_bundles([Path("suite")], Trust.own_key()))
    assert [bundle.predicate.problem for bundle in bundles] == [folder.name for folder in SUITE]
    assert all(bundle.passed and bundle.predicate.workloads == 2 for bundle in bundles)
    assert re.search(r"triton on .*\(skipped\): It needs a GPU", done.stdout)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("name", "solution"), [(f.name, solution) for f in SUITE for solution in named_solutions(f)]
)
def test_every_solution_passes_at_odd_sizes(name, solution):
    problem, chosen = built_in(name, solution)
    options = RunOptions(device="cuda", trials=1)
    if solution in ("cute", "cutile", "cutlass") and (
        lacking := missing_requirement(chosen, survey_machine(options))
    ):
        pytest.skip(f"it needs {lacking}")
    sizes = [8, 136] if solution == "cutlass" else [1, 1031]
    sweep = Selection(axes=dict.fromkeys(problem.cases[0].workload.axes, sizes), iterations=10)
    config = Config(warmup_runs=0, benchmark_reference=False)
    result = evaluate(sweep.apply(replace(problem, config=config)), chosen, options)
    assert_passed(result)
    assert all(item.witness.replays for item in result.evidence), result.logs


def test_several_solutions_on_a_sweep_end_in_one_table_and_a_ranking():
    flags = ("--solution", "pytorch", "--solution", "reference", "--axis", "rows=3,2**3")
    done = cli(
        "run", "rmsnorm", *flags, "--trials", 1, "--iterations", 10, "--device", "cpu", expect=0
    )
    each, ranking = done.stdout.split("2 solutions on rmsnorm")
    assert each.count("rows=3") == each.count("rows=8") == each.count("geometric mean") == 2
    assert re.search(r"\n(pytorch|reference) +fastest .*\n(pytorch|reference) +[\d.]+× ", ranking)
    assert len(list(Path().glob("rmsnorm-*.zip"))) == 2


def test_a_sweep_keeps_the_first_workloads_inputs_and_tolerance():
    problem, _ = built_in("softmax")
    swept = Selection(axes=parse_axes(["rows=2,3", "columns=5"])).apply(problem)
    assert [case.axes for case in swept.cases] == [{"rows": n, "columns": 5} for n in (2, 3)]
    assert swept.cases[1].workload.tolerance == problem.cases[0].workload.tolerance
    assert len({case.workload.uuid for case in swept.cases}) == 2


@pytest.mark.parametrize(
    ("option", "words"),
    [
        ("columns=8", "Its variables are: rows"),
        ("rows", "NAME=V1,V2"),
        ("rows=1,x", "whole number"),
        ("rows=9**9**9", "whole number"),
        ("rows=-1", "greater than or equal to 0"),
    ],
)
def test_a_bad_sweep_is_refused(option, words):
    with pytest.raises(InputError, match=words):
        Selection(axes=parse_axes([option])).apply(built_in("rmsnorm")[0])


def test_an_unknown_solution_lists_the_known_ones():
    with pytest.raises(InputError, match="pytorch, cuda, triton, reference, all"):
        built_in("rmsnorm", "tirton")


def test_a_users_solutions_are_known_by_name_too():
    folder = write_problem("problem")
    (folder / "solutions").mkdir()
    (folder / "solutions/fast.py").write_text("def run(x, weight): ...")
    (folder / "solution_cuda.json").write_text("{")
    assert list(named_solutions(folder)) == ["cuda", "fast"]


def test_what_a_machine_lacks(evaluation):
    def lacks(problem, solution, capability, *libraries):
        versions = {"libraries": dict.fromkeys(libraries, "1")}
        survey = Survey(evaluation.setup.software.model_copy(update=versions), capability)
        return missing_requirement(built_in(problem, solution)[1], survey)

    assert lacks("gemm", "cutlass", "90", "nvcc") == "cutlass"
    assert lacks("gemm", "cutlass", "90", "cutlass") == "nvcc"
    assert lacks("gemm", "triton", "90", "fbtriton") is None
    assert lacks("vector_add", "cutile", "90", "cuda-tile") == "a Blackwell GPU"
    assert lacks("vector_add", "cutile", "100", "cuda-tile") is None


def test_precision_adds_trials_up_to_its_limit(key):
    problem = write_problem("problem", config={"warmup_runs": 0, "iterations": 10})
    steady = "import time\ndef run(x, weight):\n    time.sleep(0.01)\n    return x @ weight\n"
    loose = evaluate_code(problem, steady, precision=100, benchmark_reference=True)
    assert_passed(loose)
    (evidence,) = loose.evidence
    assert 2 <= len(evidence.trials) < 30
    assert len(evidence.reference_trials) == reference_trials(len(evidence.trials), THRESHOLDS)
    assert evidence.latency.interval[1] <= 2 * evidence.latency.ns
    assert verify_bundle(write_bundle(loose, key, Path("b.zip")), Trust.any_signer()).passed

    tight = evaluate_code(problem, steady, precision=1e-9, max_trials=3)
    assert tight.setup.method.trials == 3 and "imprecise" in tight.evidence[0].warnings
