"""What a user tries after the guides, and what the tool then says."""

import mmap
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from solbench_repro.bundle import Trust, generate_key, read_bundles, verify_path
from solbench_repro.bundle.keys import default_key_path
from solbench_repro.bundle.outcomes import Outcome
from solbench_repro.campaign import Campaign
from solbench_repro.campaign.folder import open_folder
from solbench_repro.cli.rerun_table import table_lines
from solbench_repro.errors import InputError
from solbench_repro.evaluation import RunOptions, convert_problem
from solbench_repro.problem import Selection, find_problems
from solbench_repro.problem.solution_files import split_function
from solbench_repro.review.comparing import Bases
from solbench_repro.sandbox.shared.peaks import ResidentWatch
from support.bundles import write_bundle
from support.problems import ROOT, in_process, write_problem

ANYONE = Trust.any_signer()
V3 = ROOT / "tests/formats/v3"
SCALE = """
import torch

WORKLOADS = [{"n": n, "dtype": it} for it in (torch.float32, torch.bfloat16) for n in (8, 16)]

def inputs(n, dtype):
    return torch.randn(n, dtype=dtype, requires_grad=True)

def reference(x):
    return 2 * x
"""
SOLUTIONS = """
import torch

def wrong_if_narrow(x):
    return (2 if x.dtype == torch.float32 else 3) * x

class Twice(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return 2 * x

    @staticmethod
    def backward(ctx, incoming):
        return 2 * incoming
"""


@pytest.fixture
def scale():
    Path("scale.py").write_text(SCALE)
    Path("mine.py").write_text(SOLUTIONS)


def words(done):
    return " ".join((done.stdout + done.stderr).split())


def test_other_sizes_are_run_in_every_dtype(scale):
    axes = {"n": [3, 5]}
    problem = convert_problem(Path("scale.py"), RunOptions(device="cpu"), axes=axes)
    labels = Selection(axes=axes).apply(problem).labels
    expected = [{f"n={n}", f"dtype={it}"} for it in ("float32", "bfloat16") for n in (3, 5)]
    assert [{*it.split()} for it in labels] == expected
    flags = "--solution", "mine.py::wrong_if_narrow", "--axis", "n=3,5"
    assert "2 of 4 workloads passed" in words(in_process("try", "scale.py", *flags, expect=1))


@pytest.mark.parametrize("passes", ["forward", "backward"])
def test_an_autograd_function_is_a_solution(passes, scale):
    done = in_process("try", "scale.py", "--solution", "mine.py::Twice", "--pass", passes, expect=0)
    assert "warning" not in done.stderr


def test_a_parameter_that_was_taken_for_a_destination_is_named_as_the_cause():
    Path("k.py").write_text("def run(x, block):\n    return x.clone()\n")
    done = in_process("try", "copy", "--solution", "k.py", "--workload", 0, expect=1)
    assert "all zeros" in words(done) and "what it returns is ignored" in words(done)


def test_a_tolerance_for_each_dtype_is_refused_by_name(scale):
    Path("scale.py").write_text(f"{SCALE}\nTOLERANCE = {{torch.float32: 1e-3}}\n")
    said = words(in_process("try", "scale.py", expect=2))
    assert "tolerance" in said and "for all dtypes" in said and "json" not in said


@pytest.mark.parametrize(
    ("arguments", "remedy"),
    [(["scale"], "write scale.py"), (["scale.py", "mine.py::Twice"], "Put --solution before it")],
)
def test_a_misplaced_name_gets_its_remedy(arguments, remedy, scale):
    assert remedy in words(in_process("check", *arguments, expect=2))


@pytest.mark.parametrize(("text", "is_said"), [(SCALE, True), (SOLUTIONS, False)])
def test_a_built_in_problem_does_not_hide_the_users_own(text, is_said):
    Path("softmax.py").write_text(text)
    assert ("write softmax.py" in words(in_process("check", "softmax", expect=0))) == is_said


def test_a_second_key_of_one_name_is_not_advised():
    in_process("keygen", "author", expect=0)
    assert "Keep using that key" in words(in_process("keygen", "author", expect=2))


@pytest.mark.parametrize("is_finished", [True, False])
def test_another_keys_campaign_is_not_replaced(is_finished, key):
    out = shutil.copytree(V3 / "campaign", Path("out"))
    if not is_finished:
        (out / "statement.dsse.json").unlink()
    before = sorted(out.rglob("*"))
    with pytest.raises(InputError, match="name that key with --key"), open_folder(out, key):
        pass
    assert sorted(out.rglob("*")) == before
    with open_folder(out, key, replaces_all=True) as folder:
        assert folder.key is key


def test_a_stray_file_in_a_campaign_is_to_be_moved():
    (shutil.copytree(V3 / "campaign", Path("out")) / "table.tex").touch()
    assert "Move that out" in words(in_process("verify", "out", "--any-signer", expect=1))


def test_an_archive_says_that_its_bundles_have_another_signer():
    generate_key(Path("other"))
    for signing, is_said in ((V3 / "author.key", False), ("other", True)):
        flags = "--any-signer", "--key", signing, "-o", "a.zip", "--force"
        said = words(in_process("archive", V3 / "failed.zip", V3 / "strict.zip", *flags, expect=0))
        assert ("check your --key" in said) == is_said
    assert "1 of 2 failed" in in_process("cite", "a.zip", "--any-signer", expect=0).stdout


@pytest.mark.parametrize(("placement", "code"), [("[t]", 0), ("[!ht]", 0), ("[t]We win.", 1)])
def test_a_floats_placement_is_layout(placement, code):
    Path("t.tex").write_text((V3 / "table.tex").read_text().replace("[htp]", placement))
    in_process("verify", V3 / "campaign", "--any-signer", "--table", "t.tex", expect=code)


def test_a_tree_of_problems_in_python_is_a_reviewers_copy():
    tree = shutil.copytree(V3 / "inputs", Path("tree"))
    verify = "verify", V3 / "backward.zip", "--any-signer", "--problem", tree
    in_process(*verify, expect=0)
    (tree / "norm.py").write_text((tree / "norm.py").read_text() + "\nOTHER = 1\n")
    assert "another text" in words(in_process(*verify, expect=1))


def test_a_rerun_is_compared_with_its_own_original():
    original, rerun = read_bundles([V3 / "strict.zip", V3 / "replication.zip"], ANYONE)
    assert original.names == rerun.names
    assert Bases([rerun, original]).find(rerun).digest == original.digest


def test_ones_own_key_beside_anothers_gets_a_remedy_that_works(evaluation, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(Path.cwd() / "config"))
    own, other = generate_key(default_key_path()), generate_key(Path("other"))
    for name, key in (("own.zip", own), ("other.zip", other)):
        write_bundle(evaluation, key, Path(name))
    compare = "compare", "own.zip", "other.zip", "--signer", "other.pub"
    assert f"add --signer {own.fingerprint}." in in_process(*compare, expect=4).stderr
    in_process(*compare, "--signer", own.fingerprint, expect=0)
    assert "own key" not in in_process("verify", "other.zip", expect=4).stderr


def test_sources_in_the_way_ask_for_another_folder():
    show = "show", V3 / "strict.zip", "--source", "code"
    in_process(*show, expect=0)
    assert "Name another folder" in in_process(*show, expect=2).stderr


def test_a_sample_that_tests_no_figure_says_so():
    rerun = next(read_bundles([V3 / "replication.zip"], ANYONE))
    outcome = replace(Outcome.of("bundles/p/s.zip", rerun, "evaluated"), bundle="replication.zip")
    archive = verify_path(V3 / "campaign", ANYONE)
    (line,), differs = table_lines(archive, Campaign(V3, [outcome], None), 0.05)
    assert line.startswith("No figure of the paper's table was tested") and not differs


@pytest.mark.parametrize(
    ("size", "expected"), [(2**16, None), (2**24, pytest.approx(2**24, rel=0.1))]
)
def test_the_cpus_memory_is_given_only_where_linux_can_count_it(size, expected):
    watch = ResidentWatch()
    with mmap.mmap(-1, size) as memory:
        for place in range(0, size, mmap.PAGESIZE):
            memory[place] = 1
        watch.after_call()
    assert watch.peak_bytes() == expected


def test_other_sizes_keep_a_whole_number_that_sets_no_shape():
    Path("p.py").write_text(
        "import torch\n"
        "WORKLOADS = [{'n': 4, 'k': 3, 'dim': 1}, {'n': 5, 'k': 6, 'dim': 0}]\n"
        "def inputs(n, k, dim): return torch.randn(n, 2 * k), dim\n"
        "def reference(x, dim): return x.softmax(dim)\n"
    )
    problem = convert_problem(Path("p.py"), RunOptions(device="cpu"))
    assert Selection(axes={"n": [7]}).apply(problem).labels == ["n=7 k=3 dim=1", "n=7 k=6 dim=0"]
    only_first = Selection(axes={"n": [7], "dim": [1]}).apply(problem)
    assert only_first.labels == ["n=7 k=3 dim=1"]
    # A release ran only that one, and a rerun takes as many workloads as its original had.
    assert Selection(axes={"n": [7]}, max_workloads=1).apply(problem).digest == only_first.digest


def test_a_converted_problem_hides_no_other_of_its_tree():
    for name in ("a", "b"):
        write_problem(f"tree/{name}")
    for file in ("a.py", "b/copy.py", "c.py"):
        Path("tree", file).write_text(SCALE)
    assert [it.name for it in find_problems(["tree"], scripts=True)] == ["a", "b", "c.py"]


def test_a_files_function_may_be_named_with_its_apply(scale):
    assert split_function(Path("mine.py::Twice.apply")) == (Path("mine.py"), "Twice")
