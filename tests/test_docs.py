"""The manual's commands and code run, and its links lead somewhere."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from solbench_repro.bundle import Trust, verify_bundle
from solbench_repro.cli import app
from solbench_repro.problem.workload import Tolerance
from solbench_repro.record.witness import SelfTimed
from solbench_repro.sandbox.wire.recording import Omission
from solbench_repro.sandbox.wire.strict import StrictCheck
from solbench_repro.sandbox.wire.verdicts import Cause, Flag
from support import surface
from support.guides import first_missing, follow
from support.problems import ROOT, program

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("examples/**/*.md"), *ROOT.glob("docs/**/*.md")])
# Of cosign, Google Benchmark, nvbench and git.
OPTIONS_OF_OTHER_TOOLS = {
    *("--offline", "--insecure-ignore-tlog", "--type", "--signature"),
    *("--benchmark_out", "--benchmark_filter", "--benchmark_report_aggregates_only"),
    *("--jsonbin", "--throttle-threshold"),
    *("--quiet", "--initial-branch", "--message"),
}


def code_in(page, language):
    return "".join(re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.S))


def test_the_guide_to_signing_a_kernel():
    printed = follow("docs/guides/kernel.md")
    bundle = verify_bundle(Path("swiglu.zip"), Trust.signers([Path("author.pub")]))
    assert bundle.passed and f"record {bundle.digest}" in printed


def test_the_guide_for_a_library():
    follow("docs/guides/library.md", "library")
    base, change = (
        verify_bundle(Path("library", name), Trust.any_signer()).record.solution.files
        for name in ("change-base.zip", "change.zip")
    )
    assert base.keys() == change.keys() and base != change


def test_the_guide_from_a_search_to_its_paper():
    follow("docs/guides/search.md")
    latex = [program("pdflatex"), "-halt-on-error", "-interaction=nonstopmode", "paper"]
    done = subprocess.run(latex, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_the_guide_to_checking_a_claim():
    follow("docs/guides/claim.md", shutil.copytree(ROOT / "examples", "examples"))
    original = verify_bundle(Path("examples/kernel.zip"), Trust.any_signer())
    rerun = verify_bundle(Path("examples/rerun.zip"), Trust.any_signer())
    assert rerun.predicate.replicates == original.digest and rerun.signer != original.signer


@pytest.mark.parametrize(
    ("printed", "missing"),
    [
        ("Timing\n2 of 2 workloads passed in 1.5 ms\nBundle a.zip", None),
        ("1 of 2 workloads passed in 9.0 µs\nBundle a.zip", "=2_of_2_workloads_passed"),
        ("Bundle a.zip\n2 of 2 workloads passed in 9.0 µs", "Bundle"),
    ],
)
def test_quoted_output_may_differ_only_in_its_figures(printed, missing):
    assert first_missing("2 of 2 workloads passed in 9.0 µs\n...\nBundle a.zip", printed) == missing


@pytest.mark.quick
def test_the_whole_example_problem():
    follow("docs/problems.md")
    bundle = verify_bundle(Path("affine.zip"), Trust.any_signer())
    assert bundle.passed and bundle.predicate.solution == "fused"
    assert bundle.record.labels == ["rows=8", "rows=512"]


def test_the_default_tolerance_is_the_documented_one():
    page = (ROOT / "docs/correctness.md").read_text()
    section = page.split("## Tolerance")[1].split("\n## ")[0]
    rows = re.findall(r"^\| `(\w+)` \| (\S+) \|", section, re.M)
    assert {name: json.loads(value) for name, value in rows} == dict(Tolerance())


@pytest.mark.quick
def test_the_api_example(capsys):
    exec(code_in("docs/api.md", "python"), {})
    assert re.search(r"rows=1 PASSED.*\n[\d.]+ ns\n", capsys.readouterr().out)


def test_the_batch_of_a_search_loop(capsys):
    exec(code_in("docs/campaigns.md", "python"), {})
    batch = capsys.readouterr().out.splitlines()
    assert sorted(line.split()[1] for line in batch) == ["False", "True", "True"]


def test_the_public_names_exist():
    rows = re.findall(r"^\| `([\w.]+)` \| (.*) \|$", (ROOT / "docs/api.md").read_text(), re.M)
    assert len(rows) > 10
    for module, cell in rows:
        names = set(re.findall(r"`(\w+)`", cell)) - {"exit_code"}
        assert names <= set(dir(__import__(f"solbench_repro.{module}", fromlist=["*"])))


def test_the_manual_names_every_cause_flag_and_reason():
    manual = "".join((ROOT / f"docs/{page}.md").read_text() for page in ("correctness", "timing"))
    codes = (*Cause, *Flag, *SelfTimed, *StrictCheck, *Omission)
    assert [code for code in codes if f"`{code}`" not in manual] == []


def test_every_option_in_the_manual_exists():
    ours = {
        name
        for command in surface.commands(app).values()
        for one in command.params
        for name in (*one.opts, *one.secondary_opts)
    }
    others = {"--help", "--install-completion", *OPTIONS_OF_OTHER_TOOLS}
    for page in set(ROOT.glob("docs/**/*.md")) - {ROOT / "docs/benchmarks.md"}:
        named = set(re.findall(r"(?<![\w-])--[a-z][\w-]+", page.read_text()))
        assert named <= ours | others, page.name


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", re.sub("[`\"']", "", target.read_text()), re.M)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]
