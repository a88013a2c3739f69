"""The manual's commands and code run, and its links lead somewhere."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from solbench_repro.bundle import Trust, verify_bundle
from solbench_repro.cli import app
from solbench_repro.problem.workload import Tolerance
from solbench_repro.record.evidence import SelfTimed
from solbench_repro.sandbox.wire.recording import Omission
from solbench_repro.sandbox.wire.strict import StrictCheck
from solbench_repro.sandbox.wire.verdicts import Cause, Flag
from support import surface
from support.problems import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("examples/**/*.md"), *ROOT.glob("docs/*.md")])
# Of cosign, Google Benchmark and nvbench.
OPTIONS_OF_OTHER_TOOLS = {
    *("--offline", "--insecure-ignore-tlog", "--type", "--signature"),
    *("--benchmark_out", "--benchmark_filter", "--benchmark_report_aggregates_only"),
    *("--jsonbin", "--throttle-threshold"),
}


def code_in(page, language):
    return "".join(re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.S))


def run_commands_in(page, folder):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    done = subprocess.run(
        ["bash", "-ec", code_in(page, "sh")],
        cwd=folder,
        env=os.environ | {"PATH": path},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def test_the_walkthrough_of_author_and_reviewer():
    shutil.copytree(ROOT / "examples", "examples")
    done = run_commands_in("examples/README.md", "examples")
    original = verify_bundle(Path("examples/kernel.zip"), Trust.any_signer())
    rerun = verify_bundle(Path("examples/rerun.zip"), Trust.any_signer())
    assert rerun.predicate.replicates == original.digest and rerun.signer != original.signer
    assert original.digest in Path("examples/kernel.bib").read_text()
    assert re.search(r"softplus +kernel +passed +2/2", done.stdout)


@pytest.mark.quick
def test_the_whole_example_problem():
    page = (ROOT / "docs/problems.md").read_text()
    Path("affine").mkdir()
    for name, content in re.findall(r"^`(affine/[\w.]+)`:\n\n```\w+\n(.*?)```", page, re.S | re.M):
        Path(name).write_text(content)
    run_commands_in("docs/problems.md", ".")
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


def test_the_search_loop(capsys):
    exec(code_in("docs/campaigns.md", "python"), {})
    wrong, right, *batch = capsys.readouterr().out.splitlines()
    assert wrong == "x.abs() wrong_values"
    assert re.fullmatch(r"x.clamp\(min=0\) \d+ sha256:\w+", right)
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
    for page in set(ROOT.glob("docs/*.md")) - {ROOT / "docs/benchmarks.md"}:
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
