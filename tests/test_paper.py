"""examples/paper: from its kept GPU campaign, and from a small one on the CPU, to its PDF."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from solbench_repro.bundle import Trust, read_bundles
from support.problems import ROOT, in_process, program

CHECK = ("verify", "results", "--signer", "author.pub")
SMALL = (
    "PROBLEMS=relu",
    "OURS=pytorch",
    "BASELINE=reference",
    "SOLUTIONS=pytorch",
    "MACHINE=--device cpu --runtime native --trials 2 --iterations 10 --max-workloads 1",
)


@pytest.fixture(autouse=True)
def paper(tmp_path):
    built = shutil.ignore_patterns("figures", "*.html", "*.pdf")
    shutil.copytree(ROOT / "examples/paper", tmp_path, ignore=built, dirs_exist_ok=True)


def make(*arguments):
    program("pdflatex")
    command = [program("make"), f"SOLBENCH={sys.executable} -m solbench_repro", *arguments]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    log = Path("paper.log").read_text(errors="replace")
    assert "Output written on paper.pdf" in log and "undefined" not in log


def test_the_kept_results_are_witnessed_on_a_gpu():
    bundles = list(read_bundles([Path("results")], Trust.signers([Path("author.pub")])))
    assert len({it.record.definition.name for it in bundles}) == 6
    assert {it.predicate.setup.hardware for it in bundles} == {"NVIDIA H200"}
    assert all(item.is_witnessed for it in bundles for item in it.record.evidence)


def test_the_kept_paper_passes_its_check_and_compiles():
    make("check", "paper.pdf")


@pytest.mark.parametrize(
    ("file", "before_digit", "place"),
    [
        ("table.tex", r"^gemm & [^&]*& [^&]*& \D*", "row gemm, column cuda"),
        ("numbers.tex", r"\{triton/speedup\}\{1\.", "macro triton/speedup"),
    ],
)
def test_one_edited_digit_fails_the_check(file, before_digit, place):
    in_process(*CHECK, "--table", file, expect=0)
    digit = re.compile(rf"(?m)({before_digit})(\d)")
    edited, count = digit.subn(lambda it: f"{it[1]}{9 - int(it[2])}", Path(file).read_text())
    Path(file).write_text(edited)
    assert count == 1 and place in in_process(*CHECK, "--table", file, expect=1).stderr


def test_ones_own_campaign_takes_the_place_of_the_kept_one():
    shutil.rmtree("results")
    make(*SMALL, "artifact.zip", "check")
    table = Path("table.tex").read_text()
    assert "cpu-v1" in table and "self-timed" in table and "H200" not in table
    tables = ("--table", "table.tex", "--table", "numbers.tex")
    in_process("verify", "artifact.zip", "--signer", "author.pub", *tables, expect=0)
