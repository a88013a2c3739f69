"""The main table, its macros and its figures, and `verify --table`."""

import csv
import gc
import io
import json
import math
import random
import re
import subprocess
import weakref
from dataclasses import replace
from pathlib import Path

import pytest
from matplotlib.figure import Figure

from solbench_repro.bundle import Bundle, Trust, read_bundles, read_results, verify_bundle
from solbench_repro.choices import PlotFormat
from solbench_repro.problem import load_problem
from solbench_repro.publish.editions import RELEASED
from solbench_repro.publish.exports import export
from solbench_repro.publish.main_table import main_table
from solbench_repro.publish.plots import problem_plots, reference_curves
from solbench_repro.publish.report import Report
from solbench_repro.publish.scoreboard import Scoreboard
from solbench_repro.publish.scoreboard_plots import roofline_plots, speedup_plots
from solbench_repro.publish.scores import fast_p
from solbench_repro.publish.table_checks import check_table
from solbench_repro.publish.typesetting import Cell, Sheet, latex_lines
from solbench_repro.record.yardsticks import Calibration, Ceilings
from solbench_repro.review import compare
from solbench_repro.review.comparing import Bases, Match, Timed, mean_contrast
from support.awkward import PROBLEM
from support.bundles import on_gpu, write_bundle
from support.problems import in_process, program, scalar, tensor, write_problem
from support.scoreboards import STEADY, retimed, write_campaign

ANYONE = Trust.any_signer()
# In microseconds. The reference takes 100.
TIMES = {
    "p2": {"base": 100, "ours": 50, "rival": 50.02},
    "p10": {"base": 3000, "ours": 375, "rival": None},
    "p11": {"base": 100, "ours": 200, "rival": 400},
}
FORMATS = ("latex", "markdown", "csv", "macros")


@pytest.fixture(scope="module")
def campaign(tmp_path_factory, evaluation, key):
    folder, tasks = tmp_path_factory.mktemp("tables"), {("p12", "ours"): "refused"}
    for name, times in TIMES.items():
        problem = load_problem(write_problem(folder / name, sizes=(2, 3), name=name))
        for solution, time in times.items():
            # As in real trees, each file has a name of its own for its solution.
            tasks[name, solution] = retimed(evaluation, problem, f"{solution}_{name}", time)
    return write_campaign(folder / "results", key, tasks)


@pytest.fixture(scope="module")
def results(campaign):
    return list(read_results([campaign], ANYONE))


def exported(results, form, baseline="base", **options):
    return export(results, form, baseline=baseline, **options).decode()


def rows_of(markdown):
    rows = (line.strip("|").split("|") for line in markdown.splitlines() if line[:1] == "|")
    return {row[0].strip(): [cell.strip() for cell in row[1:]] for row in rows}


def checked(text, results):
    Path("table").write_bytes(text.encode())
    return check_table(Path("table"), results)


def test_the_main_table(results):
    text = exported(results, "markdown")
    rows = {name: row[:2] + row[3:4] for name, row in rows_of(text).items()}
    assert list(rows.items())[2:] == [
        ("p2", ["100.0", "**2.00**", "**2.00**"]),
        ("p10", ["3000.0", "**8.00**", "failed"]),
        ("p11", ["**100.0**", "0.50", "0.25"]),
        ("p12", ["–", "refused", "–"]),
        ("geometric mean", ["310.7", "**2.00**", "0.71"]),
        ("problems in it", ["3 of 4", "3 of 4", "2 of 4"]),
    ]
    assert rows["Problem"] == ["base (µs)", "ours (×)", "rival (×)"]
    assert rows_of(text)["p10"][1:3] == ["**8.00**", "7.98–8.02"]
    for words in ("over base", "Every result is self-timed (the CPU", "failed: a", "refused: its"):
        assert words in text.splitlines()[0]


def test_a_caption_gives_one_set_up_for_any_numbers_of_trials(evaluation, key):
    def bundle(trials):
        method = evaluation.setup.method.model_copy(update={"trials": trials})
        planned = replace(evaluation, setup=evaluation.setup.model_copy(update={"method": method}))
        timed = retimed(planned, evaluation.problem, f"k{trials}", 50, spread=STEADY[:trials])
        return write_bundle(timed, key, Path(f"{trials}.zip"))

    bundles = list(read_bundles([bundle(3), bundle(2)], ANYONE))
    calls = f"{evaluation.setup.method.iterations} calls"
    for baseline in ("k2", None):
        assert re.findall(
            rf" in ([\d to]*) trials of {calls}", exported(bundles, "markdown", baseline)
        ) == ["2 to 3"]


def test_its_ratios_and_ties_are_those_of_compare(results):
    board = Scoreboard(results, "base")
    row = board.rows[0]
    own = {it.names[1]: it for it in results if getattr(it, "names", "-")[0] == row.label}
    suite = compare(own["ours"], own["base"]).suite
    assert board.speedup("ours", [row])[:2] == (suite.latency_ratio, suite.latency_ratio95)
    assert compare(own["ours"], own["rival"]).suite.reading == "tie"


def test_without_a_solution_of_that_name_each_run_brings_its_reference(results):
    rows = csv.DictReader(io.StringIO(exported(results, "csv", "reference")))
    found = {(row["problem"], row["solution"]): row for row in rows}
    for bundle in (it for it in results if getattr(it, "digest", None) and it.passed):
        own = bundle.record.evidence[0].speedup
        assert float(found[bundle.names]["speedup"]) == pytest.approx(own, rel=1e-4)
    assert [found["p10", it]["best"] for it in ("reference", "ours")] == ["True", "False"]


def test_one_run_of_the_reference_takes_no_other_problems_baseline(results, evaluation, key):
    paths = [
        write_bundle(retimed(evaluation, evaluation.problem, name, time), key, Path(name))
        for name, time in (("reference", 300), ("ours", 50))
    ]
    text = exported([*results, *read_bundles(paths, ANYONE)], "markdown", "reference")
    rows = rows_of(text.replace("*", ""))
    assert rows["Problem"][3] == "ours (×)" and "where it had no run itself" in text
    assert [rows[name][:4:3] for name in ("matmul", "p2")] == [["300.0", "6.00"], ["100.0", "2.00"]]


def test_neither_a_table_nor_a_comparison_keeps_its_bundles(campaign):
    seen = []

    def watched():
        for bundle in read_bundles([campaign], ANYONE):
            seen.extend(map(weakref.ref, (bundle.record, *bundle.record.evidence)))
            yield bundle

    board, bases = Scoreboard(watched(), "base"), Bases(watched())
    gc.collect()
    assert len(board.entries) == 9 and not any(reference() for reference in seen)
    last = verify_bundle(campaign / "bundles/p11/rival.zip", ANYONE)
    assert bases.find(last).digest == last.digest


def test_the_interval_of_a_mean_holds_the_truth_95_times_in_100(evaluation):
    rng, first = random.Random(0), evaluation.evidence[0]

    def run(ns, noise):
        samples = ([round(ns * math.exp(rng.gauss(0, noise)))] for _ in range(5))
        trials = [first.trials[0].model_copy(update={"samples_ns": it}) for it in samples]
        fields = {name: getattr(first, name) for name in type(first).model_fields}
        return Timed.of([type(first).model_construct(**fields | {"trials": trials})], "cpu-v1")

    def holds():
        matches = [Match(run(1e6, it), run(2e6, it)) for it in (0.01, 0.03, 0.1)]
        low, high = mean_contrast(matches).latency_ratio95
        return low < 2 < high

    assert 275 <= sum(holds() for _ in range(300)) <= 295


def test_fast_p_is_strict_and_counts_every_problem(results):
    assert [fast_p([2, 1, 0, None], p) for p in (0, 0.5, 1, 2)] == [0.75, 0.5, 0.25, 0]
    macros = exported(results, "macros")
    assert r"{ours/fast_0}{75.0\%}" in macros and r"{rival/fast_1}{25.0\%}" in macros


def test_a_kernelbench_campaign_gives_fast_p_in_its_summary(evaluation, key, campaign):
    def task(name, time):
        problem = load_problem(write_problem(name, name=name, tags=["kernelbench"]))
        return retimed(evaluation, problem, f"ours_{name}", time)

    tasks = {
        (name, "ours"): task(name, time) for name, time in (("a", 60), ("b", 110), ("c", None))
    }
    path = write_campaign("results", key, tasks | {("d", "ours"): "refused"})
    assert (
        "of 4 problems: fast_0 50.0%, fast_0.5 50.0%, fast_0.8 50.0%, fast_1 25.0%, "
        "fast_1.5 25.0%, fast_2 0.0%."
    ) in in_process("show", path, expect=0).stdout
    assert "\nKernelBench weights" in in_process("show", path / "bundles/a/ours.zip").stdout
    assert "fast_" not in in_process("show", campaign, expect=0).stdout


def test_a_workload_without_axes_goes_by_its_shapes(evaluation, key):
    def labels(*scales):
        inputs = ({"scale": {"type": "scalar", "value": it}} for it in scales)
        workloads = [{"uuid": f"u{n}", "axes": {}, "inputs": it} for n, it in enumerate(inputs)]
        fields = {
            "axes": {"k": {"type": "const", "value": 64}},
            "inputs": {"x": tensor(2, "k"), "scale": scalar()},
            "outputs": {"y": tensor(2, "k")},
            "reference": "def run(x, scale):\n    return x * scale\n",
        }
        problem = load_problem(write_problem("p", workloads=workloads, **fields))
        path = write_bundle(retimed(evaluation, problem, "a", 9), key, Path(f"{len(scales)}.zip"))
        return next(read_bundles([path], ANYONE)).record.labels

    assert labels(0.5) == ["x[2×64] scale=0.5"]
    assert labels(1, 2, 1) == ["x[2×64] scale=1 #0", "x[2×64] scale=2", "x[2×64] scale=1 #2"]


def test_runs_that_cannot_be_compared_get_no_speedup(evaluation, key):
    def signed(name, change=lambda it: it):
        measured = change(retimed(evaluation, evaluation.problem, name, 100))
        return write_bundle(measured, key, Path(f"{len([*Path().iterdir()])}.zip"))

    paths = [signed("base"), signed("ours", on_gpu), signed("again"), signed("again")]
    board = Scoreboard(read_bundles(paths, ANYONE), "base")
    assert board.solutions == ["again", "again (run 2)", "ours"] and len(board.rows) == 2
    assert board.speedup("ours", board.rows) is None
    assert "n/a: it passed" in exported(board.entries, "markdown")


@pytest.mark.parametrize("form", FORMATS)
def test_the_order_of_the_results_changes_no_cell(form, results):
    one, two = (exported(it, form).split("solbench-sources")[0] for it in (results, results[::-1]))
    assert one == two


@pytest.mark.parametrize("baseline", ["base", None])
@pytest.mark.parametrize("form", FORMATS)
def test_an_export_fits_as_people_save_it(form, baseline, results):
    text = exported(results, form, baseline)
    saved = "\ufeff" + text.replace("\n", "\r\n").replace(" & ", "   &  ").replace(" | ", "  | ")
    saved = saved.replace("\\\\\r", "\\\\% a note\r").replace(",False,", ",FALSE,")
    assert checked(saved, results).mismatches == []


@pytest.mark.parametrize(
    ("form", "old", "new", "place"),
    [
        ("latex", "8.00", "8.01", "row p10, column ours: "),
        ("latex", "7.98", "7.99", "row p10, column interval of ours: "),
        ("latex", "& 0.50", r"& \textbf{0.50}", "row p11, column ours: "),
        ("latex", "& 0.25", r"& 0.25\rlap{\textsuperscript{s}}", "row p11, column rival: "),
        ("latex", "\np11 &", "\n%p11 &", "lacks row p11"),
        ("latex", "the CPU has", "the GPU has", "the caption: "),
        ("markdown", "| 0.71 ", "| 0.77 ", "row geometric mean, column rival: "),
        ("csv", "p10,ours,base,8,", "p10,ours,base,9,", "row p10, ours, column speedup: "),
        ("macros", "{ours/max}{8.00}", "{ours/max}{8.60}", "macro ours/max: "),
        ("macros", "% Do not", "\\solbenchset{ours/max}{9}\n% Do not", "was added"),
    ],
)
def test_an_edit_is_named(form, old, new, place, results):
    text = exported(results, form)
    assert text.count(old) == 1
    (words,) = checked(text.replace(old, new), results).mismatches
    assert place in words


def test_verify_checks_tables_of_some_bundles_and_says_what_they_leave_out(campaign):
    some = [campaign / f"bundles/p2/{name}.zip" for name in ("ours", "base")]
    flags = ("--format", "latex", "--baseline", "base_p2", "--caption", "50% -->")
    in_process("export", *some, *flags, "-o", "t.tex", expect=0)
    verify = ("verify", campaign, "--any-signer", "--table", "t.tex")
    assert "It leaves out base on p10" in in_process(*verify, expect=0).stdout
    words = in_process("verify", some[0], *verify[2:], expect=1).stderr
    assert "made from 1 bundle that these results lack" in words
    Path("t.tex").write_text(Path("t.tex").read_text().replace("2.00}", "2.10}"))
    (_, report) = json.loads(in_process(*verify, "--json", expect=1).stdout)
    assert not report["verified"] and "column ours_p2" in report["mismatches"][0]
    Path("t.tex").write_text(r"\begin{table}")
    assert "not a table as `export` writes it" in in_process(*verify, expect=2).stderr


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (("--format", "csv", "--baseline", "bass"), "choose: base, ours, reference, rival"),
        (("--format", "traces", "--baseline", "base"), "--baseline goes with"),
        (("--format", "latex", "--label", "a}b"), "--label a}b"),
    ],
)
def test_bad_options(flags, words, campaign):
    assert words in in_process("export", campaign, *flags, expect=2).stderr


def test_awkward_names_long_tables_and_macros_compile(awkward, results, monkeypatch):
    monkeypatch.setattr("solbench_repro.publish.typesetting._ROWS_OF_A_PAGE", 2)
    mixed = [*results, *read_bundles([awkward], ANYONE)]
    for form in FORMATS:
        text = exported(mixed, form, **{"caption": PROBLEM} if form in FORMATS[:2] else {})
        assert checked(text, mixed).mismatches == []
        Path(f"{form}.tex").write_text(text)

    def compile_with(key):
        body = rf"\input{{latex}}\typeout{{<\solbench{{{key}}}>}}\solbench{{{key}}}"
        start = r"\documentclass{article}\usepackage{graphicx}\input{macros}\begin{document}"
        Path("paper.tex").write_text(start + body + r"\end{document}")
        command = [program("pdflatex"), "-halt-on-error", "-interaction=nonstopmode", "paper"]
        return subprocess.run(command, capture_output=True, text=True, errors="replace")

    done = compile_with("p10/ours/speedup")
    assert done.returncode == 0 and "<8.00>" in done.stdout and "Overfull" not in done.stdout
    assert Path("latex.tex").read_text().count("continued") == 2
    done = compile_with("p10/rival/speedup")
    assert done.returncode and "No result is named p10/rival/speedup" in done.stdout


def test_a_table_for_each_of_the_datasets_problems_compiles():
    sheet = Sheet("A problem.", "tab:a", ["Workload"], "l", [[Cell("n=1")]] * 16)
    Path("tables.tex").write_text("\n".join(latex_lines([sheet] * 235)))
    body = r"\documentclass{article}\begin{document}\input{tables}\end{document}"
    done = subprocess.run([program("pdflatex"), "-halt-on-error", body], capture_output=True)
    assert done.returncode == 0


def test_the_reference_curve_is_the_same_in_any_order(evaluation, key):
    paths = [
        write_bundle(retimed(evaluation, evaluation.problem, name, 50, time), key, Path(name))
        for name, time in (("a", 100), ("b", 300), ("c", 120))
    ]
    group = list(read_bundles(paths, ANYONE))
    assert [it.ns // 1000 for it in reference_curves(group)["reference"]] == [120, 120]
    one, two = (next(problem_plots(it)).render(PlotFormat.SVG) for it in (group, group[::-1]))
    assert one == two


def test_a_solution_looks_the_same_in_each_figure(results):
    def looks(plot):
        plot.draw(figure := Figure())
        bars, labels = figure.axes[0].get_legend_handles_labels()
        return {
            label.split()[0]: it[0].get_marker() for it, label in zip(bars, labels, strict=True)
        }

    report = Report(baseline="base")
    for bundle in (it for it in results if isinstance(it, Bundle) and it.names[0] == "p2"):
        report.add(bundle)
    drawn = *report._main_plots(), *(it for _, it in report._plots())
    main, latency = (looks(it) for it in drawn if it.name in ("speedup", "latency"))
    assert set(main) == {"ours", "rival"} and main.items() < latency.items()


def test_the_main_figures_are_a_column_wide(evaluation, key, monkeypatch):
    card = Calibration(before=Ceilings(launch_ns=1, bandwidth_gb_per_s=9, matrix_tflop_per_s=1))
    problem = load_problem(write_problem("p", sizes=(2, 3), work={"flops": "2 * n * k * k"}))
    measured = on_gpu(retimed(evaluation, problem, "ours", 50), calibration=card)
    board = Scoreboard(read_bundles([write_bundle(measured, key, Path("b.zip"))], ANYONE))
    monkeypatch.setattr("solbench_repro.publish.scoreboard_plots._MAX_DOTS", 1)
    plots = (*speedup_plots(board), *roofline_plots(board))
    drawn = {it.name: it.render(PlotFormat.SVG).decode() for it in plots}
    assert list(drawn) == ["speedup", "fast-p", "roofline"]
    assert all('width="237.6pt"' in svg and "ours (self-timed)" in svg for svg in drawn.values())


def test_without_intervals_only_the_fastest_is_bold(evaluation, key):
    problem, tasks = load_problem(write_problem(Path("p"), sizes=(2, 3), name="p")), {}
    method = evaluation.setup.method.model_copy(update={"trials": 1})
    once = replace(evaluation, setup=evaluation.setup.model_copy(update={"method": method}))
    for name, time in {"base": 100, "ours": 50, "rival": 400}.items():
        tasks["p", name] = retimed(once, problem, name, time, spread=(1,))
    results = list(read_results([write_campaign("results", key, tasks)], ANYONE))
    text = exported(results, "markdown")
    assert re.findall(r"\*\*(.*?)\*\*", text) == ["2.00"] and "only the fastest is bold" in text
    assert not checked(text, results).mismatches
    rows = csv.DictReader(io.StringIO(exported(results, "csv")))
    assert [row["solution"] for row in rows if row["best"].lower() == "true"] == ["ours", "ours"]
    old = main_table(Scoreboard(results, "base"), edition=RELEASED[0])
    assert sum(cell.is_bold for cell in old.rows[0]) == 3
