"""`run --against`, and the example library's workflows."""

import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from solbench_repro.bundle import Trust, verify_bundle
from solbench_repro.errors import InputError
from solbench_repro.evaluation import RunOptions, warm_judge
from solbench_repro.problem import load_problem, load_solution
from solbench_repro.review.revisions import NoBase, open_revision
from support.problems import ROOT, cli, in_process, program, write_problem
from support.programs import write_program

LIBRARY = ROOT / "examples/library"
RIGHT = "def run(x, weight):\n    return x @ weight\n"
PACKAGE = {
    "src/lib/__init__.py": "",
    "src/lib/ops.py": f"from . import tiles\n{RIGHT}",
    "src/lib/tiles.py": "SIZE = 64\n",
    "folder/kernel.py": RIGHT,
    "folder/table.csv": "1,2\n",
    ".gitattributes": "*.py export-ignore\n",
}


def git(*arguments, cwd="repo"):
    settings = "user.name=test", "user.email=", "commit.gpgsign=false", "protocol.file.allow=always"
    words = ["git", *(part for it in settings for part in ("-c", it)), *map(str, arguments)]
    return subprocess.run(words, cwd=cwd, check=True, capture_output=True, text=True).stdout.strip()


def write(files, top="repo"):
    for name, text in files.items():
        Path(top, name).parent.mkdir(parents=True, exist_ok=True)
        Path(top, name).write_text(text)


def commit(files, top="repo"):
    write(files, top)
    for words in ("init", "add --all", "commit --message change"):
        git(*words.split(), cwd=top)
    return git("rev-parse", "HEAD", cwd=top)


def snapshot(folder):
    return {it: it.stat().st_mtime_ns for it in Path(folder).rglob("*")}


@pytest.fixture
def problem():
    config = {"warmup_runs": 0, "iterations": 10, "benchmark_reference": False}
    return load_problem(write_problem(Path("problem").resolve(), sizes=(2, 3), config=config))


def at(revision, problem, choice):
    with open_revision(revision) as opened:
        return opened.load(problem, Path(choice), load_solution(problem, Path(choice)))


@pytest.mark.quick
@pytest.mark.parametrize("choice", ["repo/src/lib/ops.py::run", "repo/folder"])
def test_the_base_is_what_a_checkout_of_it_gives_and_the_users_is_only_read(choice, problem):
    first = commit(PACKAGE)
    expected = load_solution(problem, Path(choice))
    commit({"src/lib/tiles.py": "SIZE = 1\n", "folder/table.csv": "3\n"})
    write({"src/lib/ops.py": RIGHT, "folder/new.py": "NEW = 1\n"})
    git("add", "folder")
    before = snapshot("repo")
    base = at("HEAD~", problem, choice)
    assert (base.digest, base.name) == (expected.digest, f"{expected.name}@{first[:12]}")
    assert snapshot("repo") == before


@pytest.mark.quick
def test_from_a_subfolder_of_a_linked_worktree_within_a_hook(problem, monkeypatch):
    commit(PACKAGE)
    git("worktree", "add", "../linked")
    write({"src/lib/tiles.py": "SIZE = 1\n"}, "linked")
    monkeypatch.setenv("GIT_INDEX_FILE", str(index := Path("index").resolve()))
    monkeypatch.chdir("linked/src/lib")
    assert at("HEAD", problem, "ops.py").files["lib/tiles.py"] == "SIZE = 64\n"
    assert not index.exists()


@pytest.mark.quick
def test_a_submodule_is_as_the_base_pins_it(problem):
    commit({"tiles.py": "SIZE = 64\n"}, "vendor")
    commit({"kernel.py": f"import vendor.tiles\n{RIGHT}"})
    git("submodule", "add", "../vendor")
    commit({})
    commit({"tiles.py": "SIZE = 1\n"}, "repo/vendor")
    assert at("HEAD", problem, "repo/kernel.py").files["vendor/tiles.py"] == "SIZE = 64\n"


@pytest.mark.quick
def test_a_kernel_that_the_base_lacks(problem):
    first = commit({"kernel.py": RIGHT})[:12]
    write({"new.py": RIGHT, "kernel.py": f"{RIGHT}fast = run\n"})
    assert at("HEAD", problem, "repo/new.py") == NoBase(f"HEAD ({first}) has no new.py.")
    assert ": kernel.py has no function fast" in at("HEAD", problem, "repo/kernel.py::fast").reason


@pytest.mark.quick
def test_an_editable_library_is_the_revisions_own(problem, monkeypatch):
    commit({"bench/adapter.py": "from lib.ops import run\n"})
    commit(PACKAGE)
    write({"src/lib/tiles.py": "SIZE = 1\n", "src/lib/new.py": RIGHT})
    with pytest.raises(InputError, match=r"imports src/lib .* both revisions would run the same"):
        at("HEAD", problem, "repo/bench/adapter.py")
    assert "not imported from a checkout" in refusal("rich.text::Text", "--against", "HEAD")
    monkeypatch.setenv("PYTHONPATH", str(Path("repo/src").resolve()))
    for choice in ("repo/bench/adapter.py", "lib.ops::run"):
        files = at("HEAD", problem, choice).files
        assert files["lib/tiles.py"] == "SIZE = 64\n" and "lib/new.py" not in files
    assert "has no src/lib/new.py" in at("HEAD", problem, "lib.new::run").reason
    assert "has no src/lib " in at("HEAD~", problem, "repo/bench/adapter.py").reason


@pytest.mark.quick
def test_a_wrapping_problem_must_not_load_the_working_trees_library_first(problem):
    commit(PACKAGE)
    wrapping = {"solution_wrapper": "run", "reference": f"import lib.tiles\n{RIGHT}"}
    problem = replace(problem, definition=problem.definition.model_copy(update=wrapping))
    with pytest.raises(InputError, match="imports lib before"):
        at("HEAD", problem, "repo/src/lib/ops.py")
    assert at("HEAD", problem, "repo/folder").files["table.csv"] == "1,2\n"


def refusal(solution, *more):
    return in_process("run", "problem", "--solution", solution, *more, expect=2).stderr


@pytest.mark.quick
def test_shallow_and_partial_clones_get_remedies_that_work(problem):
    commit({"kernel.py": RIGHT})
    commit({"kernel.py": f"# Later.\n{RIGHT}"})
    git("config", "uploadpack.allowFilter", "true")
    origin = Path("repo").resolve().as_uri()
    for name, option in (("shallow", "--depth=1"), ("partial", "--filter=blob:none")):
        git("clone", option, origin, name, cwd=".")
        said = " ".join(refusal(f"{name}/kernel.py", "--against", "HEAD^1").split())
        remedy = re.search("`(git fetch.*?)`", said)[1]
        environment = {key: it for key, it in os.environ.items() if key != "GIT_NO_LAZY_FETCH"}
        subprocess.run(remedy, shell=True, cwd=name, check=True, env=environment)
        assert at("HEAD^1", problem, f"{name}/kernel.py").files == {"solution.py": RIGHT}


@pytest.mark.quick
@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("repo/kernel.py --against mian", "mian names no commit"),
        ("repo/kernel.py --against=--all", "--all names no commit"),
        ("repo/kernel.py --against HEAD:kernel.py", "names no commit"),
        ("repo/private.py --against HEAD", "git ignores"),
        ("outside.py --against HEAD", "in no git checkout"),
        ("reference --against HEAD", "Name the kernel"),
        ("repo/kernel.py --fail-if-slower 3", "Add --against"),
        ("repo/kernel.py --against HEAD --out results", "in one run"),
        ("repo/kernel.py --against HEAD --protocol replay-v1", "Drop --protocol"),
        ("repo/kernel.py --against HEAD --bundle taken.zip", "taken-base.zip"),
    ],
)
def test_what_is_refused_before_anything_runs(arguments, words, problem):
    commit({"kernel.py": RIGHT, "private.py": RIGHT, ".gitignore": "private.py\n"})
    write({"outside.py": RIGHT, "taken-base.zip": ""}, ".")
    assert words in refusal(*arguments.split())


def test_only_a_new_failure_fails_the_gate(problem):
    def failing(*rows):
        return f"def run(x, weight):\n    return x @ weight + (len(x) in {rows})\n"

    commit({"old.py": failing(3), "broken.py": RIGHT})
    write({"old.py": f"# Edited.\n{failing(3)}", "broken.py": failing(3), "new.py": RIGHT})
    gate = "--against", "HEAD", "--fail-if-slower", 10**6, "--trials", 1, "--markdown"
    both = "--solution", "repo/old.py", "--solution", "repo/new.py"
    passed = in_process("run", "problem", *both, *gate, expect=0).stdout
    assert "| both fail |" in passed and "It passes, and has no base" in passed
    failed = in_process("run", "problem", "--solution", "repo/broken.py", *gate, expect=1).stdout
    assert "| now fails |" in failed


def test_each_turn_of_a_program_runs_its_own_build(key):
    def timing(name, figure):
        return write_program(name, {"run.sh": f"#!/bin/sh\necho time {figure}\n"})

    problem = load_problem(timing("one", 5))
    solutions = [load_solution(problem, it) for it in (Path("one"), timing("two", 7))]
    with warm_judge(problem, RunOptions(trials=3)) as judge:
        one, two = (it.evaluation.evidence[0] for it in judge.run_interleaved(solutions, key))
    assert len(one.trials) == len(two.trials) == 3
    assert {7 * it.samples_ns[0] for it in one.trials} == {
        5 * it.samples_ns[0] for it in two.trials
    }


def test_actionlint_accepts_the_workflows():
    workflows = sorted(LIBRARY.glob(".github/workflows/*.yml"))
    done = subprocess.run([program("actionlint"), *workflows], capture_output=True, text=True)
    assert (len(workflows), done.returncode) == (2, 0), done.stdout + done.stderr


def run_step(workflow, edit=("", "")):
    """The step that calls the tool, as GitHub would run it in a pull request's shallow clone."""
    document = YAML(typ="safe").load(LIBRARY / ".github/workflows" / workflow)
    assert (document["on"], document["permissions"]) == ("pull_request", {"contents": "read"})
    ((checkout, *steps),) = (job["steps"] for job in document["jobs"].values())
    (script,) = (it["run"] for it in steps if "run" in it and it["name"] != "Install")
    shutil.rmtree("clone", ignore_errors=True)
    depth = checkout["with"]["fetch-depth"]
    git("clone", f"--depth={depth}", Path("repo").resolve().as_uri(), "clone", cwd=".")
    variables = {
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
        "RUNNER_TEMP": str(Path.cwd()),
        "GITHUB_STEP_SUMMARY": str(Path("summary.md").resolve()),
    }
    command = ["bash", "-ec", script.replace(*edit)]
    done = subprocess.run(
        command, cwd="clone", env=os.environ | variables, capture_output=True, text=True
    )
    assert not git("status", "--porcelain", cwd="clone")
    return done


def test_the_commands_of_both_workflows():
    subprocess.run([program("ssh-keygen"), "-qt", "ed25519", "-N", "", "-f", "id"], check=True)
    signers = {".github/allowed_signers": f"contributor {Path('id.pub').read_text()}"}
    helper = "tinyops/elementwise.py"
    slower = (
        (LIBRARY / helper).read_text().replace("    return", "    time.sleep(0.02)\n    return")
    )
    shutil.copytree(LIBRARY, "repo")
    commit({})
    commit({helper: f"import time\n{slower}"})

    small = f"--device cpu --trials 3 --iterations 10 --key {Path('id').resolve()}"
    done = run_step("gate.yml", ("--device cuda", small))
    assert done.returncode == 1, done.stderr
    assert "is over 3% slower" in Path("summary.md").read_text(), done.stderr
    names = "swiglu-base.zip", "swiglu.zip"
    base, head = (verify_bundle(Path(it), Trust.any_signer()) for it in names)
    assert base.passed and head.passed and base.problem_digests == head.problem_digests
    starts = [
        (trial.window_s, name)
        for name, side in (("A", base), ("B", head))
        for trial in side.record.evidence[0].trials
    ]
    assert "".join(name for _, name in sorted(starts)) == "ABBAAB"

    # The CPU has no witness.
    on_cpu = "--require witnessed", "--json"
    Path("repo/results").mkdir()
    shutil.copy("swiglu.zip", "repo/results")
    commit(signers)
    assert run_step("signed-run.yml", on_cpu).returncode, "it has added its own key"
    commit({"README.md": "The key is now the base's."})
    done = run_step("signed-run.yml", on_cpu)
    assert done.returncode == 0, done.stderr
    commit({helper: slower, "bench/swiglu.py": (LIBRARY / "bench/swiglu.py").read_text() + "#\n"})
    done = run_step("signed-run.yml", on_cpu)
    of_problem, of_source = json.loads(done.stdout)[0]["mismatches"]
    assert done.returncode == 1
    assert "another text" in of_problem and f"{helper} differs" in of_source


def test_on_a_stand_in_gpu_both_sides_are_witnessed_and_the_verdict_is_compares(gpus, problem):
    def reading(ns):
        return {"kernel.py": f"# {json.dumps({'timed': [90_000], 'replayed': [ns]})}\n{RIGHT}"}

    gpus.add("h100")
    gpus.script = "scripted_replays.py"
    commit(reading(80_000))
    write(reading(84_000))
    Path("problem/config.json").write_text(json.dumps({"warmup_runs": 1, "iterations": 3}))
    run = "run problem --solution repo/kernel.py --against HEAD --trials 3 --bundle run.zip"
    printed = gpus.cli(*run.split(), "--fail-if-slower", 3, "--markdown", expect=1)
    sides = "run-base.zip", "run.zip"
    in_process("verify", *sides, "--require", "witnessed", expect=0)
    compared = in_process("compare", *sides, "--fail-if-slower", 3, "--markdown", expect=1)
    assert compared.stdout in printed and "| 1.05" in compared.stdout
    base, head = (verify_bundle(Path(it), Trust.own_key()).record.evidence[0] for it in sides)
    assert base.reference_replays == head.reference_replays != []


def test_an_unchanged_kernel_through_ssh(far, problem):
    commit({"kernel.py": RIGHT})
    run = "run problem --solution repo/kernel.py --against HEAD --trials 2 --bundle run.zip"
    cli(*run.split(), *far.flags(), "--device", "cpu", expect=0)
    base, head = (verify_bundle(Path(it), Trust.own_key()) for it in ("run-base.zip", "run.zip"))
    assert base.predicate.setup == head.predicate.setup and head.predicate.setup.remote
    ours, theirs = (it.record.evidence[0].trials for it in (base, head))
    assert ours[0].window_s < theirs[0].window_s < ours[1].window_s
