"""C++ solutions as torch operators, the build cache, and compiling ahead in a campaign."""

import os
from pathlib import Path

import pytest

from solbench_repro.bundle import Trust, read_bundles
from solbench_repro.campaign import CampaignOptions, plan_tasks, run_campaign
from solbench_repro.evaluation import RunOptions, warm_judge
from solbench_repro.evaluation.building import CachedBuild, CachedObject
from solbench_repro.evaluation.executors import local
from solbench_repro.evaluation.executors.cores import CorePlan, plan_cores
from solbench_repro.evaluation.judge_session import Survey
from solbench_repro.problem import load_problem, load_solution
from solbench_repro.review import reproduce
from solbench_repro.review.options import RerunOptions
from solbench_repro.runtime.native import NativeRuntime
from solbench_repro.sandbox.wire.plans import BuildPlan, Program
from support.problems import (
    assert_passed,
    evaluate_code,
    missing,
    wait_until,
    write_problem,
    write_solution,
)

OPERATOR = """\
#include <ATen/core/Tensor.h>
#include <sched.h>
#include <torch/library.h>

at::Tensor product(const at::Tensor& x, const at::Tensor& weight) {
  dprintf(1, "%d ", sched_getcpu());
  return x.matmul(weight);
}

TORCH_LIBRARY(mine, library) { library.def("product", &product); }
"""
NOTE_COMPILATIONS = """\
import sys

def note(event, arguments):
    if event == "compile" and str(arguments[1]).endswith(("site/tqdm.py", "site/fused.py")):
        with open({log!r}, "a") as log:
            log.write("!")

sys.addaudithook(note)
"""


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def test_an_operator_is_compiled_once_off_the_timed_cores_but_anew_for_a_rerun(key, monkeypatch):
    spare, *others = sorted(os.sched_getaffinity(0))
    timed = others[-1] if others else missing("this needs two cores")
    monkeypatch.setattr(local, "plan_cores", lambda count: CorePlan([[timed]], [spare]))
    log, compiler = Path("compiled").absolute(), Path("g++").absolute()
    note = f"grep Cpus_allowed_list /proc/self/status >>{log}"
    compiler.write_text(f'#!/bin/sh\ncase "$*" in *" -c "*) {note};; esac\nexec g++ "$@"\n')
    compiler.chmod(0o755)
    monkeypatch.setenv("CXX", str(compiler))
    folder = write_problem("tree/problem", config={"benchmark_reference": False})
    entry = {"entry": "op.cpp::product", "languages": ["cuda_cpp"]}
    solution = write_solution(folder / "solution.json", {"op.cpp": OPERATOR}, **entry)

    options = CampaignOptions(run=RunOptions(device="cpu", trials=1))
    run_campaign(plan_tasks(["tree"]), Path("out"), key, options)
    (bundle,) = read_bundles([Path("out")], Trust.any_signer())
    assert bundle.passed, bundle.record.logs
    assert set(bundle.record.logs[0].output.split()) == {str(timed)}
    assert log.read_text().split() == ["Cpus_allowed_list:", str(spare)]

    again = evaluate_code(folder, solution)
    assert_passed(again)
    assert again.library_digest == bundle.predicate.library_digest
    assert log.read_text().count("\n") == 1

    reproduce(bundle, key, RerunOptions(trials=1))
    assert log.read_text().count("\n") == 2


def test_an_entry_serves_only_its_own_build_and_cannot_be_planted(evaluation, tmp_path):
    def entry(source="a", flags=(), capability="90", python=None):
        program = Program({"k.cu": source}, "k.cu", "run", build=BuildPlan([], [], [*flags], []))
        survey = Survey(evaluation.setup.software, capability)
        return CachedBuild(program, NativeRuntime(python), survey)

    entry().write(b"library")
    assert entry().read() == b"library"
    others = [entry("b"), entry(flags=["-O0"]), entry(capability="100"), entry(python=Path("/py"))]
    assert [other.read() for other in others] == [None] * 4

    (first,) = (tmp_path / "cache").rglob("builds/*")
    others[0].write(b"another")
    (second,) = set(first.parent.iterdir()) - {first}
    for planted in (second.read_bytes(), first.read_bytes()[:-1] + b"!"):
        first.write_bytes(planted)
        assert entry().read() is None


def test_a_unit_is_compiled_once_for_solutions_that_share_it(monkeypatch):
    spare, *others = sorted(os.sched_getaffinity(0))
    timed = others[-1] if others else missing("this needs two cores")
    monkeypatch.setattr(local, "plan_cores", lambda count: CorePlan([[timed]], [spare]))
    log, compiler = Path("compiled").absolute(), Path("g++").absolute()
    cores = "$(grep Cpus_allowed_list /proc/self/status)"
    note = f'echo $(echo "$*" | grep -o "sources/[a-z.]*") {cores} >>{log}'
    compiler.write_text(
        f'#!/bin/sh\ncase "$*" in *" -c "*sources/*) {note};; esac\nexec g++ "$@"\n'
    )
    compiler.chmod(0o755)
    monkeypatch.setenv("CXX", str(compiler))
    problem = load_problem(write_problem("problem", config={"benchmark_reference": False}))

    def candidate(number):
        # As it is loaded, it spoils every object file that it can find.
        spoils = 'int spoils = system("truncate -s 9 $HOME/../output/*.o 2>/dev/null");'
        files = {
            "main.cpp": '#include <cstdio>\nint part();\nint said = printf("%d\\n", part());',
            "part.cpp": f"#include <cstdlib>\n{spoils}\nint part() {{ return {number}; }}",
        }
        path = write_solution("s.json", files, entry="main.cpp::run", languages=["cuda_cpp"])
        return load_solution(problem, path)

    with warm_judge(problem, RunOptions(device="cpu")) as judge:
        judge.prepare(first := candidate(1))
        wait_until(log.exists)
        tried = [judge.check(solution)[0].log for solution in (first, candidate(2))]
    assert [one.output for one in tried] == ["1\n", "2\n"]
    assert all("has no function run" in one.message for one in tried)
    compiled = [line.split() for line in log.read_text().splitlines()]
    assert sorted(line[0] for line in compiled) == ["sources/main.cpp", *["sources/part.cpp"] * 2]
    assert [line[-1] for line in compiled[:2]] == [str(spare)] * 2


def test_an_object_is_shared_only_if_nothing_else_could_have_made_it(evaluation):
    def entry(files=None, **flags):
        sources = {"main.cpp": "", "kernel.cu": "a", "kernel.h": "", **(files or {})}
        plan = BuildPlan([], **{"cflags": [], "cuda_cflags": [], "ld_flags": [], **flags})
        program = Program(sources, "main.cpp", "run", build=plan)
        survey = Survey(evaluation.setup.software, "90")
        return CachedObject(program, "main.cpp", NativeRuntime(), survey)

    entry().write(b"object")
    assert entry({"kernel.cu": "b"}, ld_flags=["-lm"]).read() == b"object"
    others = [entry({name: "b"}) for name in ("main.cpp", "kernel.h", "more.cu")]
    others += [entry(cflags=["-O0"]), entry(cuda_cflags=["-O0"])]
    assert [other.read() for other in others] == [None] * 5
    for header, flags in [
        ('#include "kernel.cu"', []),
        ("#include NAME", []),
        ("", ["-include", "kernel.cu"]),
    ]:
        entry({"kernel.h": header}, cflags=flags).write(b"object")
        assert entry({"kernel.h": header, "kernel.cu": "b"}, cflags=flags).read() is None


def test_workers_get_whole_cores_of_their_own():
    cores = [[core, core + 6] for core in range(6)]
    assert plan_cores(2, cores) == CorePlan([[2, 8, 3, 9], [4, 10, 5, 11]], [0, 6, 1, 7])
    assert plan_cores(3, cores) == CorePlan([[], [], []], [])


def test_a_library_is_compiled_to_bytecode_once_and_again_when_it_changes(monkeypatch, tmp_path):
    site, log = tmp_path / "site", tmp_path / "compiled"
    site.mkdir()
    (site / "sitecustomize.py").write_text(NOTE_COMPILATIONS.format(log=str(log)))
    monkeypatch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)
    folder = write_problem("problem")

    def run(edition, **options):
        # torch imports this as it starts.
        (site / "tqdm.py").write_text(f"tqdm = {edition}")
        code = "import tqdm\nprint(tqdm.tqdm)\ndef run(x, weight):\n    return x @ weight"
        result = evaluate_code(folder, code, **options)
        assert_passed(result)
        return result.logs[0].output.strip(), log.read_text().count("!")

    assert [run(1), run(1), run(2)] == [("1", 1), ("1", 1), ("2", 2)]
    assert run(2, build_cache=False) == ("2", 3)
    (entry,) = (tmp_path / "cache").rglob("bytecode/*")
    assert b"kernel.py" not in entry.read_bytes()


def test_what_a_solution_imports_is_compiled_for_its_trials_and_for_no_other_run(
    monkeypatch, tmp_path
):
    site, log = tmp_path / "site", tmp_path / "compiled"
    site.mkdir()
    (site / "sitecustomize.py").write_text(NOTE_COMPILATIONS.format(log=str(log)))
    (site / "fused.py").write_text("def run(x, weight):\n    return x @ weight")
    (info := site / "fused-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: fused\nVersion: 1\n")
    (info / "RECORD").write_text("fused.py,,\n")
    monkeypatch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)
    folder = write_problem("problem")
    code = "import fused\ndef run(x, weight):\n    return fused.run(x, weight)"
    for runs in (1, 2):
        assert_passed(evaluate_code(folder, code, trials=3))
        assert log.read_text().count("!") == runs
