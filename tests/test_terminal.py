"""What people read: runs and campaigns in 80 columns, remedies, marks, and the report."""

import ast
import io
import re
from dataclasses import replace
from pathlib import Path
from threading import Event

import pytest
import typer
from rich.console import Console

from solbench_repro.bundle import Trust, verify_bundle
from solbench_repro.bundle.outcomes import Outcome
from solbench_repro.cli import app, progress, terminal
from solbench_repro.cli.campaign_summary import print_outcomes
from solbench_repro.cli.run_modes import _print_result
from solbench_repro.cli.run_tables import RunTables
from solbench_repro.evaluation import RunResult
from solbench_repro.problem import Selection, load_problem
from solbench_repro.problem.readers import kernelbench
from solbench_repro.publish.entries import Entry
from solbench_repro.publish.exports import export
from solbench_repro.publish.marks import shared_marks, without
from solbench_repro.publish.report import Report
from solbench_repro.publish.tables import Remark, folded
from solbench_repro.record import official
from solbench_repro.review import rank
from support.bundles import on_gpu, write_bundle
from support.problems import ROOT, in_process, write_problem
from support.scoreboards import retimed

ANYONE = Trust.any_signer()
PAPER, V3 = ROOT / "examples/paper/results", ROOT / "tests/formats/v3"


@pytest.fixture
def narrow(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setattr(terminal.stdout, "_width", 80)
    return Console(file=io.StringIO(), width=80)


@pytest.fixture
def signed(evaluation, key):
    def signed(name, microseconds, *, is_witnessed=True):
        timed = retimed(evaluation, evaluation.problem, name, microseconds, reference=400)
        shares = {"device_share": 0.2, "busy_share": 0.2, "reference_device_share": 0.5}
        done = on_gpu(timed, launches=3, **shares) if is_witnessed else on_gpu(timed)
        return verify_bundle(write_bundle(done, key, Path(f"{name}.zip")), ANYONE)

    return signed


def widest(text):
    return max(map(len, text.splitlines()))


def test_a_run_gives_its_verdict_and_then_one_table(signed, narrow):
    bundle = signed("ours", 200)
    record, labels = bundle.record, ["batch_size=16 seq_len=1024 heads=32 head_dim=128"] * 2
    run = RunTables(labels, record.evidence, record.logs, record.yardsticks, bundle.predicate.setup)
    run.print_run(narrow, {"Digest": bundle.digest}, in_full=False)
    text = narrow.file.getvalue()
    first = re.match(r"2 of 2 workloads passed, at 5.00× \((\S+)\) the reference's speed", text)
    assert widest(text) <= 80 and text.count("Workload") == 1 and bundle.digest in text
    assert re.search(r" 40.00 µs +±[\d.]+% +5.00× +\S+ +200.0 µs\n", text)
    assert text.count("The GPU waits") == 1
    assert f"| {first[1]} |" in export([bundle], "markdown", baseline="reference").decode()


def test_long_labels_say_once_what_they_share_and_fold_between_words(signed, narrow):
    bundle = signed("ours", 200)
    labels = [
        f"dtype={dtype} label_smoothing={share} mode=a b tokens=2048 vocabulary=32000"
        for dtype, share in (("bfloat16", 0.125), ("float32", 0.0))
    ]
    record, setup = bundle.record, bundle.predicate.setup
    tables = RunTables(labels, record.evidence, record.logs, record.yardsticks, setup)
    tables.print_results(narrow, in_full=True)
    text = narrow.file.getvalue()
    assert widest(text) <= 80 and text.count("tokens=2048") == 1
    assert "Every workload has mode=a b tokens=2048 vocabulary=32000." in text
    assert text.count("label_smoothing=0.125") == text.count("Workload") > 1


@pytest.mark.parametrize("campaign", [PAPER, ROOT / "tests/formats/v2/paper"])
@pytest.mark.parametrize("part", ["", "bundles/sum/triton.zip"])
def test_show_fits_and_cuts_no_figure(campaign, part, narrow, monkeypatch):
    path = campaign / part
    text = in_process("show", path, expect=0).stdout
    monkeypatch.delenv("COLUMNS")
    whole = in_process("show", path, expect=0).stdout
    assert widest(text) <= 80 < widest(whole)
    assert set(re.findall(r"\S*\d\S*", whole)) <= set(text.split())


def test_a_campaign_has_one_row_for_each_task_and_each_remark_once(signed, narrow):
    bundles = {f"k{number}": signed(f"k{number}", 100 * number) for number in range(1, 8)}
    outcomes = [Outcome.of(f"bundles/p/{name}.zip", it, "reused") for name, it in bundles.items()]
    wrong = {"reasons": ["INCORRECT_NUMERICAL: wrong_values"] * 2, "total": 2, "bundle": "b"}
    outcomes.append(Outcome("p", "bad", "evaluated", caveats=["2 of 2 workloads failed"], **wrong))
    outcomes += [Outcome("p", name, "skipped", ["It needs nvcc."]) for name in ("a", "b")]
    print_outcomes(outcomes, narrow, {"p": rank(bundles)}, in_full=False)
    text = narrow.file.getvalue()
    assert widest(text) <= 80 and len(text.splitlines()) <= len(outcomes) + 10
    assert re.search(r"\nk2 +2.00× slower +40.00 µs +200.0 µs +5.00× +\S+–\S+\n", text)
    for words in ("wrong_values", "host_bound", "witnessed", "a, b on p (skipped): It needs nvcc."):
        assert text.count(words) == 1


def test_verify_says_an_archives_failure_once_with_its_share():
    said = in_process("verify", V3 / "campaign", "--any-signer").stdout
    lines = [it for it in said.splitlines() if it.startswith("ours.sample_0")]
    assert [it.partition(": ")[2] for it in lines] == [
        "INCORRECT_NUMERICAL: wrong_values in 1 of 3 workloads",
        "RUNTIME_ERROR: exception in 1 of 3 workloads",
    ]


def test_remarks_that_differ_only_in_numbers_are_one():
    texts = ["It is 1.5e-03 off.", "It is   12 off.", "It is 3 off.", "It is NaN.", "It is 7 off."]
    found = folded(Remark("wrong", text, True, [index]) for index, text in enumerate(texts))
    assert [(it.heading, it.text) for it in found] == [
        ("wrong (#0–2, 4), as in #0", texts[0]),
        ("wrong (#3)", texts[3]),
    ]


def test_wrapping_keeps_a_command_whole_and_lets_no_text_start_a_line(narrow):
    command = "`solbench-repro clocks lock --gpu 0`"
    terminal.line(f"{'word ' * 12}{command} {'x' * 60} Verified", narrow)
    first, *others = narrow.file.getvalue().splitlines()
    assert others[0].strip() == command and all(it.startswith("  ") for it in others)
    assert first.startswith("word")


def test_a_log_gets_progress_ever_more_rarely(capsys):
    class Hour(Event):
        seconds = 0

        def wait(self, timeout):
            self.seconds += timeout
            reporter.progress(f"Timing: solution trial {self.seconds}")
            return self.seconds > 3600

    terminal.forget_last_command()
    with progress.show_progress() as reporter:
        reporter.finished("[1/2] k on p: 2 of 2 passed")
        reporter.log_until(Hour())
    lines = capsys.readouterr().err.splitlines()
    assert lines[0] == "[1/2] Timing: solution trial 5" and len(lines) == 11


def options_of(command):
    own = {it for parameter in command.params for it in parameter.opts + parameter.secondary_opts}
    return own.union(*map(options_of, getattr(command, "commands", {}).values()))


def test_every_option_that_a_remedy_names_exists():
    ours, named = options_of(typer.main.get_command(app)), set()
    remedy = r"\b(?:[Pp]ass|[Uu]se|[Aa]dd|[Dd]rop|[Rr]aise|[Tt]ry|with|larger|more) (?:`\w+ )?"
    for file in (ROOT / "toolkit").rglob("*.py"):
        nodes = [*ast.walk(ast.parse(file.read_text()))]
        docstrings = {it.value for it in nodes if isinstance(it, ast.Expr)}
        for node in set(nodes) - docstrings:
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                named.update(re.findall(rf"{remedy}(--[a-z][a-z-]+)(?![\w=])", node.value))
    assert len(named) > 30 and named - ours == set()


def test_the_remedy_for_drift_sets_the_warm_up(evaluation):
    assert "--warmups" in in_process("run", "--help", expect=0).stdout
    assert Selection(warmups=110).apply(evaluation.problem).config.warmup_runs == 110


def test_only_what_holds_for_every_cell_leaves_the_cells():
    marks = [{"s": ("a",), "c": ("all", "one")}, {"s": ("b",), "f": ("drift",), "c": ("all",)}]
    assert (shared := shared_marks(marks)) == {"s": ("a", "b"), "c": ("all",)}
    assert [without(it, shared) for it in marks] == [{"c": ("one",)}, {"f": ("drift",)}]


def test_a_mark_stands_in_the_caption_or_beside_its_figure(signed):
    claimed = [signed(name, 100, is_witnessed=False) for name in "ab"]
    alike = export(claimed, "markdown", baseline="reference").decode()
    assert "<sup>" not in alike and alike.count("Every result is self-timed") == 1
    mixed = export([*claimed, signed("c", 100)], "markdown", baseline="reference").decode()
    assert mixed.count("4.00<sup>s") == 2 and "Every result is self-timed" not in mixed


def test_a_failure_has_no_mark(signed):
    good, bad = Entry.of(signed("good", 100)), Entry.of(signed("bad", 100))
    marked = bad.wording._replace(marks={"p": ("only 2 of 3 workloads",)})
    failed = replace(bad, times={}, reference={}, wording=marked)
    text = export([good, failed], "markdown", baseline="reference").decode()
    assert "| failed |" in text and "only 2 of 3" not in text


def test_a_report_says_what_all_share_once(signed):
    report = Report()
    for name in "ab":
        report.add(signed(name, 200))
    page = report.html().decode()
    for words in ("<dt>Set-up", "<dt>Tolerance", "<dt>Timing", "confirm each fingerprint"):
        assert page.count(words) == 1


@pytest.mark.parametrize("is_dataset", [False, True])
def test_a_report_leaves_the_dataset_out_and_a_run_says_that_its_bundle_does_not(
    is_dataset, evaluation, key, monkeypatch
):
    problem = evaluation.problem
    if is_dataset:
        fingerprint = official.fingerprint_of(problem.documents)
        monkeypatch.setitem(official.dataset_fingerprints(), problem.definition.name, fingerprint)
    (report := Report()).add(verify_bundle(write_bundle(evaluation, key, Path("a.zip")), ANYONE))
    assert ("x @ weight" in report.html().decode()) != is_dataset
    printed = Console(file=io.StringIO())
    _print_result(RunResult(evaluation, Path("a.zip"), "sha256:"), printed, None)
    assert ("--withhold problem" in " ".join(printed.file.getvalue().split())) == is_dataset


@pytest.mark.parametrize(
    ("body", "has_weights"),
    [
        ("self.dim = dim", False),
        ("self.pool = nn.MaxPool2d(dim)", False),
        ("self.layer = nn.Linear(dim, dim)", True),
        ("self.bias = torch.randn(dim)", True),
        ("self.block = self.make(dim)", True),
    ],
)
def test_only_a_model_with_weights_is_said_to_have_them(body, has_weights):
    code = (
        "class Model(nn.Module):\n    def __init__(self, dim):\n"
        f"        super(Model, self).__init__()\n        {body}\n"
    )
    assert ("weights" in kernelbench.caveat_for(code)) == has_weights
    assert kernelbench.caveat_for(None) == kernelbench.CAVEAT


@pytest.mark.parametrize("name", ["replication", "replication-of-traces"])
@pytest.mark.parametrize(
    "command", [("cite",), ("export", "--format", "markdown"), ("report", "-o", "page.html")]
)
def test_a_reruns_verdict_and_margin_are_said_once(name, command):
    said = in_process(*command, V3 / f"{name}.zip", "--any-signer", expect=0).stdout
    said = Path("page.html").read_text() if command[0] == "report" else said
    assert " ".join(said.split()).count("with a margin of 5%") == 1
    assert ("reviewer" in said) == (name == "replication-of-traces")


def test_verify_sets_its_files_apart():
    files = V3 / "witnessed.zip", V3 / "replayed.zip"
    said = in_process("verify", *files, "--any-signer", expect=0).stdout
    assert said.startswith("Verified") and said.count("\n\nVerified") == 1


def test_a_comparison_keeps_its_caveats_in_their_column(narrow):
    files = V3 / "replication.zip", V3 / "replication-of-2.zip"
    said = in_process("compare", *files, "--any-signer").stdout
    base = said[: said.index("\nOther")].splitlines()
    assert len(base) > 2 and all(re.match(r" {6}\S", line) for line in base[1:])


def test_a_reports_tables_can_break_a_long_name(evaluation, key):
    name = "034_multi_axis_<i>_frequency_computation"
    problem = load_problem(write_problem("long", sizes=(2, 3), name=name))
    path = write_bundle(retimed(evaluation, problem, "ours", 100), key, Path("b.zip"))
    (report := Report()).add(verify_bundle(path, ANYONE))
    page = report.html().decode()
    assert "034_<wbr>multi_<wbr>axis_<wbr>&lt;i&gt;_<wbr>" in page and "<i>" not in page


def test_a_datasets_long_names_fold_between_words_and_name_their_caveats(narrow):
    problems = "017_moe_expert_swiglu_with_down_projection_backward", "x" * 70, "011_rope"
    outcomes = [
        Outcome(it, f"t{number}_ffda16b6e837", "evaluated", bundle="b", caveats=[f"flag{number}"])
        for number, it in enumerate(problems)
    ]
    print_outcomes(outcomes, narrow, in_full=True)
    text = narrow.file.getvalue()
    starts = [line.split()[0] for line in text.partition("─\n")[2].partition("\n\n")[0].split("\n")]
    assert widest(text) <= 80 and "".join(starts) == "".join(problems) and starts[0].endswith("_")
    assert "\n011_rope: flag2\n" in text
