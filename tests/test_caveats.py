"""What a reviewer is told, wherever a figure appears."""

import json
from dataclasses import replace
from pathlib import Path
from statistics import geometric_mean

import pytest

from solbench_repro.bundle import Trust, verify_bundle
from solbench_repro.bundle.caveats import Caveats
from solbench_repro.dataset.fetching import REVISION
from solbench_repro.problem import Selection, load_problem
from solbench_repro.problem.identity import ProblemDocuments
from solbench_repro.publish.copies import copy_bundle
from solbench_repro.publish.editions import RELEASED
from solbench_repro.publish.replications import replication_table
from solbench_repro.record import official
from solbench_repro.record.replication import Observed, judge_replication
from solbench_repro.record.witness import Witness
from solbench_repro.record.wording import replication_words
from solbench_repro.review import compare
from solbench_repro.review.rerun_inputs import evaluated_part
from support.bundles import on_gpu, settled, slowed, write_bundle
from support.problems import MATMUL, ROOT, in_process, write_problem
from support.scoreboards import retimed

V1 = ROOT / "tests/formats/v1"
LOOSE = {"tolerance": {"required_matched_ratio": 0.9}}


@pytest.fixture(autouse=True)
def dataset(monkeypatch):
    """One that has our matmul, with 16 workloads."""
    whole = load_problem(write_problem("official", sizes=range(2, 18)))
    shipped = official.dataset_fingerprints()
    monkeypatch.setitem(shipped, "matmul", official.fingerprint_of(whole.documents))


@pytest.fixture
def sign(evaluation, key):
    def sign(name, measured=evaluation, problem=None):
        if problem:
            setup = measured.setup.model_copy(update={"problem_digest": problem.digest})
            measured = replace(measured, problem=problem, setup=setup)
        return verify_bundle(write_bundle(measured, key, Path(name)), Trust.any_signer())

    return sign


@pytest.fixture
def loosened(evaluation, sign):
    def sloppy(item):
        errors = {"matched_ratio": 0.95, "has_outliers": True}
        return dict(item, accuracy=item.accuracy.model_copy(update=errors))

    problem = load_problem(write_problem("loose", sizes=(2, 3), workload=LOOSE))
    measured = slowed(evaluation, 1)
    return sign("loose.zip", settled(measured, map(sloppy, measured.evidence)), problem)


def test_the_shipped_digests_are_of_the_pinned_revision():
    table = json.loads(Path(official.__file__).with_suffix(".json").read_text())
    assert (table["revision"], len(table["problems"])) == (REVISION, 235)
    assert sum(not it["prefixes"] for it in table["problems"].values()) == 9


def test_every_output_has_the_subset_the_tolerance_and_the_flags(loosened):
    path = loosened.path
    in_process("report", path, "-o", "report.html", expect=0)
    commands = [
        *(("verify", "--any-signer"), ("verify", "--any-signer", "--json"), ("show",)),
        *(("show", "--json"), ("compare", path, "--any-signer")),
        *(("cite", "--format", form) for form in ("text", "bibtex", "csl", "cff")),
        *(("export", "--format", form) for form in ("csv", "latex", "markdown", "kernelindex")),
    ]
    texts = [in_process(*command, path, expect=0).stdout for command in commands]
    for text in (*texts, Path("report.html").read_text()):
        for words in ("2 of 16 workloads", "the tolerance of 2", "on 90", "outliers", "self-timed"):
            assert words in text


def test_what_differs_from_the_dataset_is_named():
    def match(withheld=False, **changes):
        documents = load_problem(
            write_problem("copy", **{"sizes": range(2, 18)} | changes)
        ).documents
        signed = "matmul", documents.digest, len(documents.workloads)
        return official.match_dataset(*signed, None if withheld else documents)

    assert match().is_unchanged and match(withheld=True).is_unchanged
    assert match(reference=MATMUL.replace("@", "*")).changes == ["its reference"]
    assert match(sizes=(2, 99)).changes == ["the sizes or inputs of 1 of 2 workloads"]
    assert (match(sizes=(5, 3)).covered, match(sizes=(5, 3)).changes) == (2, [])
    assert match(withheld=True, sizes=(2, 3)) == official.DatasetMatch(16, 2)
    assert match(withheld=True, workload=LOOSE).changes
    assert official.match_dataset("another", "", 1, None) is None


def test_stored_tensors_are_matched_without_their_files(monkeypatch):
    problem = load_problem(V1 / "inputs/stored")
    as_published = ProblemDocuments(problem.written, [case.written for case in problem.cases])
    monkeypatch.setitem(official.dataset_fingerprints(), "x", official.fingerprint_of(as_published))
    found = official.match_dataset("x", problem.digest, 1, problem.documents)
    assert found.is_unchanged and "stored tensors" in found.unchecked
    assert "withheld" in official.match_dataset("x", problem.digest, 1, None).unchecked


def test_a_subset_of_any_problem_is_recorded(sign):
    whole = load_problem(write_problem("mine", sizes=(2, 3, 4), name="mine"))
    part = sign("part.zip", problem=Selection(max_workloads=2).apply(whole))
    assert Caveats(part).coverage == (2, 3)


def test_verify_against_an_own_copy_and_a_caption(loosened):
    def verify(path, *flags, expect):
        return in_process("verify", path, "--any-signer", *flags, expect=expect).stderr

    verify("loose.zip", "--problem", "loose", "--digest", loosened.digest, expect=0)
    words = verify("loose.zip", "--problem", "official", expect=1)
    assert "only 2 of 16 workloads" in words and "required_matched_ratio 0.99 → 0.9" in words
    copy_bundle(loosened, Path("public.zip"), ["problem"])
    verify("public.zip", "--problem", "loose", "--digest", loosened.digest[7:19], expect=0)
    assert "withheld problem" in verify("public.zip", "--problem", "official", expect=1)
    assert "has the digest" in verify("loose.zip", "--digest", "0" * 64, expect=1)
    verify("loose.zip", "--digest", "abc", expect=2)
    verify(V1 / "campaign", "--problem", V1 / "inputs", expect=0)
    assert "has no problem" in verify(V1 / "campaign", "--problem", ROOT / "problems", expect=1)


def test_a_withheld_sweep_is_found_again_in_the_true_problem(sign):
    swept = Selection(axes={"n": [2, 3]}).apply(load_problem(Path("official")))
    copy_bundle(sign("swept.zip", problem=swept), Path("public.zip"), ["problem"])
    public = verify_bundle(Path("public.zip"), Trust.any_signer())
    assert evaluated_part(public, Path("official")).digest == swept.digest
    unrecorded = sign("old.zip", problem=replace(swept, swept_axes={}))
    assert evaluated_part(unrecorded, Path("official"), {"n": [2, 3]}).digest == swept.digest


def test_so_are_withheld_workloads_that_were_picked(evaluation, sign):
    picked = Selection(numbers=[0, 9]).apply(load_problem(Path("official")))
    copy_bundle(
        sign("picked.zip", retimed(evaluation, picked, "any", 9)), Path("public.zip"), ["problem"]
    )
    public = verify_bundle(Path("public.zip"), Trust.any_signer())
    assert evaluated_part(public, Path("official")).digest == picked.digest


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"sizes": (5, 3)}, "NOT shown to be the dataset's of that name"),
        ({"sizes": range(2, 18), "workload": LOOSE}, "NOT the dataset's of that name"),
    ],
)
def test_a_withheld_problem_is_called_changed_only_if_it_must_be(changes, words, evaluation, sign):
    problem = load_problem(write_problem("copy", **changes))
    copy_bundle(sign("a.zip", retimed(evaluation, problem, "any", 9)), Path("b.zip"), ["problem"])
    facts = Caveats(verify_bundle(Path("b.zip"), Trust.any_signer())).facts()
    assert facts[0].words.startswith(words) and facts[0].weakens


def test_an_archive_counts_a_bundle_that_is_witnessed_in_part_as_self_timed(evaluation, sign):
    whole = on_gpu(evaluation, launches=1)
    unrecorded = dict(on_gpu(evaluation).evidence[1], witness=Witness(obstacle="replay_failed"))
    paths = (
        sign("a.zip", whole).path,
        sign("b.zip", settled(whole, [dict(whole.evidence[0]), unrecorded])).path,
    )
    in_process("archive", *paths, "--any-signer", "--with-dataset", "-o", "both.zip", expect=0)
    lines = in_process("show", "both.zip", expect=0).stdout.splitlines()
    tally = next(line for line in lines if line.startswith("Timing")).removeprefix("Timing")
    assert sorted(tally.strip().split("; ")) == ["1 self-timed", "1 witnessed"]


def test_a_verdict_comes_with_its_margin():
    for command in (("verify", "--any-signer"), ("cite",), ("export", "--format", "csv")):
        assert "with a margin of 50%" in in_process(*command, V1 / "replication.zip").stdout
    words = in_process("verify", V1 / "archive.zip", "--any-signer", expect=0).stdout
    assert "1 inconclusive" in words and "3 of 5 bundles passed" in words


def test_witnessed_is_shown_and_can_be_required(evaluation, sign, key):
    sign("gpu.zip", on_gpu(slowed(evaluation, 1), launches=3, busy_share=0.75))
    sign("cpu.zip")
    shown = in_process("show", "gpu.zip", expect=0).stdout
    assert all(words in shown for words in ("witnessed", "Device time", "25%", "the host's gaps"))
    (first, _) = json.loads(in_process("show", "gpu.zip", "--json").stdout)["results"]
    assert (first["timing"], first["replayed_ns"]) == ("witnessed", 100_000)
    require = ("verify", "--any-signer", "--require", "witnessed")
    in_process(*require, "gpu.zip", expect=0)
    assert "(the CPU has no witness)" in in_process(*require, "cpu.zip", expect=1).stdout
    assert "(format 1 had no witness)" in in_process(*require, V1 / "locked.zip", expect=1).stdout
    assert "is not witnessed" in in_process(*require, V1 / "campaign", expect=1).stderr


@pytest.mark.parametrize(
    ("launches", "busy_share", "factor", "reason"),
    [
        (3, None, 0.5, "paused_original"),
        (3, None, 0.2, "faster"),
        (3, None, 2, "slower"),
        (1, None, 0.5, "faster"),
        (3, 0.5, 0.5, "paused_original"),
        (3, 0.9, 0.5, "faster"),
    ],
)
def test_a_rerun_that_only_lost_its_pauses_does_not_differ(
    launches, busy_share, factor, reason, evaluation
):
    """With no `busy_share`, the original is as format 1 recorded it."""
    paused = on_gpu(slowed(evaluation, 1), busy_share=busy_share or 1)
    paused = paused if busy_share else slowed(paused, 1)
    looped = on_gpu(slowed(evaluation, factor), launches=launches)
    sides = [Observed(it.setup, it.evidence) for it in (paused, looped)]
    found, is_explained = judge_replication(*sides, 0.05), reason == "paused_original"
    assert found.verdict == ("inconclusive" if is_explained else "differs")
    assert {found.suite.reason, found.workloads[0].reason} == {reason}
    assert ("pauses between its calls" in replication_words(found, *sides)) == (launches > 1)
    if is_explained:
        assert judge_replication(*sides[::-1], 0.05).suite.reason == "paused_rerun"


def test_compare_says_which_side_was_paused(evaluation, sign):
    paused = sign("paused.zip", on_gpu(slowed(evaluation, 2), busy_share=0.5))
    looped = sign("looped.zip", on_gpu(slowed(evaluation, 1), launches=3))
    assert [words[:22] for words in compare(paused, looped).remarks] == [
        "The base was timed wit",
        "Only call time is comp",
    ]
    assert compare(paused, paused).remarks == compare(looped, looped).remarks == []
    single = verify_bundle(ROOT / "examples/rmsnorm-h100.zip", Trust.any_signer())
    logs = [log.model_copy(update={"kernels": ["a", "b"]}) for log in single.record.logs]
    several = replace(single, record=replace(single.record, logs=logs))
    assert compare(single, single).remarks == []
    assert "The other is of format 1" in compare(single, several).remarks[0]


def test_compare_says_it_in_words_and_shows_a_true_quotient(evaluation, loosened, sign):
    def with_medians(*medians):
        def trials(item):
            pairs = zip(item.trials, medians, strict=True)
            return [
                it.model_copy(update={"samples_ns": [ns] * 50, "busy_ns": []}) for it, ns in pairs
            ]

        return settled(evaluation, [dict(it, trials=trials(it)) for it in evaluation.evidence])

    base = sign("base.zip", with_medians(100_000, 100_000, 100_000))
    wide = (
        compare(base, sign("wide.zip", with_medians(60_000, 110_000, 300_000)))
        .workloads[0]
        .contrast
    )
    assert (wide.reading, wide.latency_ratio) == ("unclear", 1.1)
    # The gate goes by the printed ratio. The trials' geometric means are on its other side.
    for medians, expect in (((145_000, 151_000, 152_000), 1), ((148_000, 149_000, 158_000), 0)):
        sign(other := f"{expect}.zip", with_medians(*medians))
        flags = ("--any-signer", "--fail-if-slower", 50, "--json")
        (report,) = json.loads(
            in_process("compare", "base.zip", other, *flags, expect=expect).stdout
        )
        assert report["suite"]["latency_ratio"] == medians[1] / 100_000
        assert not {"ratio", "confidence95", "outcome"} & report["suite"].keys()
    shown = in_process("compare", "base.zip", "wide.zip", "--any-signer", expect=0).stdout
    assert "1.100" in shown and "unclear" in shown and "tie" not in shown
    shown = in_process("compare", "base.zip", "loose.zip", "--any-signer").stdout
    assert "tolerance required_matched_ratio 0.99 → 0.9" in shown and "sha256" not in shown


@pytest.mark.parametrize("name", ["v1/replication", "v2/replication", "v2/replication-of-1"])
def test_a_reruns_mean_ratio_is_the_mean_of_its_rows(name):
    rerun = verify_bundle(V1.parent / f"{name}.zip", Trust.any_signer())
    pairs = zip(rerun.original.evidence, rerun.record.evidence, strict=True)
    mean = geometric_mean(after.latency.ns / before.latency.ns for before, after in pairs)
    label, original, again, ratio, *_ = replication_table(rerun).rows[-2]
    assert (label, ratio) == ("geometric mean", f"{mean:.3f}")
    assert float(again.split()[0]) / float(original.split()[0]) == pytest.approx(mean, rel=1e-3)
    released = replication_table(rerun, RELEASED[0]).rows[-2]
    assert released[1:4] == ["", "", f"{rerun.replication.suite.ratio:.3f}"]


def test_show_writes_out_the_code(bundle):
    in_process("show", bundle, "--source", "code", expect=0)
    assert [path.read_text() for path in Path("code").rglob("*.py")] == [MATMUL] * 2
    Path("code/reference.py").write_text("mine")
    assert "already exists" in in_process("show", bundle, "--source", "code", expect=2).stderr


def test_the_report_spells_out_what_would_reorder_its_text(sign):
    # Under the name of one of the dataset's, its text would be left out.
    odd = write_problem("odd", sizes=(2, 3), name="odd", description="safe\u202eevil")
    problem = load_problem(odd)
    in_process("report", sign("odd.zip", problem=problem).path, "-o", "r.html", expect=0)
    assert "safe\\u202eevil" in Path("r.html").read_text()
