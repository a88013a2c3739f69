"""Ratios between bundles whose samples are known."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from solbench_repro.bundle import Trust, verify_bundle
from solbench_repro.problem import Solution
from solbench_repro.record.evidence import WorkloadEvidence
from solbench_repro.review.comparing import compare
from support.bundles import slowed, write_bundle
from support.problems import cli, in_process


@pytest.fixture
def write(evaluation, key):
    def write(name, factor=1, change=lambda measured: measured):
        return write_bundle(change(slowed(evaluation, factor)), key, Path(name))

    write("base.zip")
    return write


def against_base(path):
    return compare(*(verify_bundle(Path(name), Trust.any_signer()) for name in ("base.zip", path)))


@pytest.mark.parametrize(("factor", "outcome"), [(1.1, "slower"), (0.5, "faster"), (1.001, "tie")])
def test_ratios(factor, outcome, write):
    comparison = against_base(write("other.zip", factor))
    for contrast in (*(pair.contrast for pair in comparison.workloads), comparison.suite):
        assert (contrast.reading, contrast.latency_ratio) == (outcome, pytest.approx(factor, 1e-4))
        assert contrast.latency_ratio95[0] < factor < contrast.latency_ratio95[1]
    assert comparison.differences == comparison.obstacles == []


def test_fail_if_slower(write):
    def breaking(measured):
        failed = WorkloadEvidence(
            status="TIMEOUT", cause="timeout", observed_at=measured.created_at
        )
        return replace(measured, evidence=[measured.evidence[0], failed])

    def gate(other, percent, expect):
        flags = ("--any-signer", "--fail-if-slower", percent)
        return cli("compare", "base.zip", other, *flags, expect=expect).stdout

    assert "1.100" in gate(write("slow.zip", 1.1), 5, expect=1)
    assert "slower" in gate("slow.zip", 15, expect=0)
    assert "tie" in gate(write("tie.zip", 1.001), 0, expect=0)
    assert "now fails" in gate(write("broken.zip", 0.5, breaking), 5, expect=1)
    broken = "compare", "base.zip", "broken.zip", "--any-signer", "--fail-if-slower", 5
    assert "broken.zip fails a workload that the base" in in_process(*broken, expect=1).stderr
    assert "not trusted" in cli("compare", "base.zip", "slow.zip", expect=4).stderr


def test_every_aspect_that_differs_is_listed(write):
    def changed(measured):
        problem = replace(measured.problem, cases=measured.problem.cases[1:])
        sources = [{"path": "solution.py", "content": "def run(x, weight): ..."}]
        solution = Solution(**measured.solution.model_dump() | {"sources": sources})
        setup = measured.setup.model_copy(
            update={
                "problem_digest": problem.digest,
                "solution_digest": solution.digest,
                "method": measured.setup.method.model_copy(update={"strict": True}),
                "host": measured.setup.host.model_copy(update={"cpu": "another CPU"}),
            }
        )
        kept = {"evidence": measured.evidence[1:], "logs": measured.logs[1:]}
        return replace(measured, problem=problem, solution=solution, setup=setup, **kept)

    other = write("other.zip", 2, changed)
    (report,) = json.loads(
        cli("compare", "base.zip", other, "--any-signer", "--json", expect=4).stdout
    )
    assert [row["workload"] for row in report["workloads"]] == ["n=3"]
    assert "another CPU" in report["obstacles"][0]
    assert {(item["aspect"], item["item"]) for item in report["differences"]} == {
        ("protocol", "strict"),
        ("workload", "digest"),
        ("workload", "count"),
        ("environment", "host.cpu"),
        ("implementation", "digest"),
        ("implementation", "sources.solution.py"),
    }


def test_markdown_has_the_verdict_and_keeps_names_as_text(write):
    def renamed(measured):
        name = "<b>@team|x"
        return replace(measured, solution=measured.solution.model_copy(update={"name": name}))

    write("other.zip", 1.5, renamed)
    arguments = "compare", "base.zip", "other.zip", "--any-signer", "--markdown"
    lines = in_process(*arguments, "--fail-if-slower", 3, expect=1).stdout.splitlines()
    assert lines[0].startswith(r"### \<b\>\@team\|x against reference on ")
    assert lines[2] == r"**\<b\>\@team\|x is over 3% slower.**"
    rows = [line.split(" | ") for line in lines if line.endswith("| slower |")]
    assert [float(row[3].rstrip("×")) for row in rows] == [1.5] * 3
    assert f"- Other: {against_base('other.zip').other.digest}" in "\n".join(lines)
    assert "**" not in in_process(*arguments, expect=0).stdout
    in_process(*arguments, "--json", expect=2)
