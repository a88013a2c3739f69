"""Methods of several samples: their tables, their second timings, and a table's rerun."""

import csv
import io
import math
import random
import re
from dataclasses import replace
from itertools import combinations
from pathlib import Path
from statistics import fmean

import pytest
from matplotlib.figure import Figure

from solbench_repro.bundle import Trust, read_bundles, read_results, verify_bundle, verify_path
from solbench_repro.bundle.outcomes import Outcome
from solbench_repro.campaign import plan_tasks
from solbench_repro.campaign.samples import second_timings
from solbench_repro.campaign.tasks import FileNames
from solbench_repro.choices import Time
from solbench_repro.cli.campaigns import result_word
from solbench_repro.errors import InputError
from solbench_repro.evaluation import RunOptions, warm_judge
from solbench_repro.problem import load_problem, load_solution
from solbench_repro.publish.archiving import ArchiveOptions, write_archive
from solbench_repro.publish.claims import Rerun, RerunTable, claimed_tables
from solbench_repro.publish.editions import RELEASED
from solbench_repro.publish.entries import Entry, entry_of
from solbench_repro.publish.exports import export
from solbench_repro.publish.scoreboard import Scoreboard
from solbench_repro.publish.scoreboard_plots import speedup_plots
from solbench_repro.publish.scores import pass_at
from solbench_repro.publish.sheets import scoreboard_of
from solbench_repro.publish.stamps import TableOptions
from solbench_repro.publish.table_checks import check_table
from solbench_repro.record.equivalence import Side, TrialCounts
from solbench_repro.record.replication import Replication, RerunFinding
from solbench_repro.record.samples import Latencies, winners, winners_in_any_time
from solbench_repro.record.speedups import Timed
from solbench_repro.review.comparing import Match, speedup_change
from solbench_repro.review.own_copies import OwnCopies
from support.bundles import on_gpu, write_bundle
from support.campaigns import CONFIG
from support.problems import in_process, write_problem
from support.scoreboards import retimed, write_campaign

ANYONE = Trust.any_signer()
# In microseconds. The reference takes 100, and None is a failure.
TIMES = {
    "p1": {
        "ours.sample_0": None,
        "ours.sample_1": 50,
        "ours.sample_1.again": 50,
        "ours.sample_2": 20,
        "ours.sample_2.again": 25,
        "rival": 200,
        "rival.sample_1": "refused",
        "plain": 80,
    },
    "p2": {
        "ours.sample_0": 10,
        "ours.sample_0.again": None,
        "ours.sample_1": 400,
        "ours.sample_1.again": 400,
        "ours.sample_2": "not_run",
        "rival": None,
        "rival.sample_1": None,
    },
    "p3": {"ours.sample_0": "refused"},
}


@pytest.fixture(scope="module")
def problems(tmp_path_factory):
    folder = tmp_path_factory.mktemp("methods")
    return {it: load_problem(write_problem(folder / it, sizes=(2,), name=it)) for it in TIMES}


@pytest.fixture(scope="module")
def results(tmp_path_factory, problems, evaluation, key):
    tasks = {
        (name, solution): time
        if isinstance(time, str)
        else retimed(evaluation, problems[name], solution, time)
        for name, times in TIMES.items()
        for solution, time in times.items()
    }
    folder = write_campaign(tmp_path_factory.mktemp("methods") / "results", key, tasks)
    return [*map(entry_of, read_results([folder], ANYONE))]


def exported(results, form, **options):
    return export(results, form, baseline="reference", **options).decode()


def macros(results, **options):
    text = exported(results, "macros", **options).replace("\\%", "%")
    return dict(re.findall(r"\\solbenchset\{(.*?)\}\{(.*)\}", text))


def checked(text, results):
    Path("table").write_text(text)
    return check_table(Path("table"), results)


@pytest.mark.parametrize("samples", [1, 2, 5, 7])
def test_pass_at_k_is_the_share_of_all_subsets_that_hold_a_correct_sample(samples):
    correct = range(samples + 1)
    for k in range(1, samples + 1):
        subsets = [*combinations(range(samples), k)]
        counted = fmean(any(one < c for one in subset) for c in correct for subset in subsets)
        assert pass_at(k, samples, correct) == pytest.approx(counted)
    assert pass_at(5000, 10_000, [1]) == 0.5


def test_a_method_is_one_column_with_its_winners_second_time(results):
    text = exported(results, "markdown")
    lines = re.sub(r"\*\*|\\(?=@)|(?<=>)s|</?sup>", "", text).splitlines()
    rows = [[it.strip() for it in line.split("|")[1:-1]] for line in lines if line[:1] == "|"]
    assert [[row[it] for it in (0, 2, 4, 5, 7, 9)] for row in rows[:1] + rows[2:]] == [
        ["Problem", "ours (×)", "correct", "plain (×)", "rival (×)", "correct"],
        ["p1", "4.00", "2/3", "1.25", "0.50w", "1/2"],
        ["p2", "0.25", "1/3", "–", "failed", "0/2"],
        ["p3", "refused", "0/3", "–", "–", "0/2"],
        ["geometric mean", "1.00", "", "1.25", "0.50w", ""],
        ["problems in it", "2 of 3", "", "1 of 3", "1 of 3", ""],
        ["pass@1", "33.3%", "", "33.3%", "16.7%", ""],
        ["pass@2", "55.6%", "", "", "33.3%", ""],
        ["pass@3", "66.7%", "", "", "", ""],
        ["fast_1", "33.3%", "", "33.3%", "0.0%", ""],
        ["fast_1.5", "33.3%", "", "0.0%", "0.0%", ""],
        ["fast_2", "33.3%", "", "0.0%", "0.0%", ""],
    ]
    assert "unless marked" in lines[0] and "timed only once" in lines[0]


def test_macros_and_csv_say_the_same(results):
    found = macros(results)
    wanted = {
        "bundles": "13",
        "ours/samples": "3",
        "ours/fast_0": "66.7%",
        "ours/pass@2": "55.6%",
        "ours/speedup@2": "0.71",
        "ours/fast_0@1": "0.0%",
        "p1/ours/best_sample": "2",
        "p1/ours/speedup": "4.00",
        "rival/marks": "sw",
    }
    assert {key: found[key] for key in wanted} == wanted
    assert not {"rival/speedup@2", "rival/pass@3"} & found.keys()
    rows = csv.DictReader(io.StringIO(exported(results, "csv")))
    cells = {(row["problem"], row["solution"]): row for row in rows}
    assert [cells["p1", it]["timed_again"] for it in ("ours", "rival")] == ["True", "False"]
    assert cells["geometric mean", "ours"]["pass@2"] == "0.555556"


@pytest.mark.parametrize(
    ("form", "old", "new", "place"),
    [
        ("latex", "55.6", "65.6", "row pass@2, column ours"),
        ("latex", "2/3", "3/3", "row p1, column correct samples of ours"),
        ("markdown", "<sup>w</sup> |", " |", "row p1, column rival"),
        ("macros", "pass@2}{55.6", "pass@2}{65.6", "macro ours/pass@2"),
        ("csv", "0.555556", "0.655556", "row geometric mean, ours, column pass@2"),
    ],
)
def test_verify_names_the_cell_that_was_edited(form, old, new, place, results):
    check = checked(text := exported(results, form), results)
    assert not check.mismatches and not check.left_out
    (mismatch,) = checked(text.replace(old, new, 1), results).mismatches
    assert place in mismatch


@pytest.mark.parametrize("form", ["latex", "csv"])
def test_a_constant_answer_is_left_out_of_means_and_shares(form, results):
    def with_constant(*problems):
        # One sample's bundle is enough to show it.
        names = [(it, "ours.sample_0") for it in problems]
        own = [it for it in results if isinstance(it, Entry)]
        return [replace(it, has_constant_answer=it.names in names) for it in own]

    found = macros(some := with_constant("p2"))
    keys = "scored_problems", "ours/speedup", "ours/fast_1", "ours/pass@1", "p2/ours/speedup"
    assert [found[it] for it in keys] == ["1", "4.00", "100.0%", "66.7%", "0.25"]
    assert "leave out p2" in exported(some, "latex")
    none = with_constant("p1", "p2")
    assert not {"ours/speedup", "ours/fast_1", "ours/pass@1"} & macros(none).keys()
    assert not checked(exported(none, form), none).mismatches
    assert [it.name for it in speedup_plots(Scoreboard(none)) if it.render("svg")] == ["speedup"]


def test_a_released_table_has_a_column_for_each_sample(results):
    board = scoreboard_of(results, TableOptions(format="latex"), RELEASED[0])
    assert {"rival", "rival.sample_1"} <= set(board.solutions) and not board.methods


def test_a_problem_without_samples_does_not_add_a_sample_0(results):
    own = [it for it in results if isinstance(it, Entry) and "ours.sample_1" in it.names[1]]
    board = Scoreboard([*own, Outcome("p3", "ours", "skipped")])
    assert (board.tried("ours"), len(board.rows)) == (1, 3)


def test_a_method_or_one_sample_can_be_the_baseline(results):
    assert re.search(
        r"@2 \| 33.3% \| 55.6%", export(results, "markdown", baseline="rival").decode()
    )
    assert rb"{rival/pass@2}{33.3" in export(results, "macros", baseline="rival")
    board = Scoreboard(results, "ours.sample_1")
    assert board.speedup("ours", board.rows[:1]).value == pytest.approx(2)


def test_a_second_time_of_other_code_is_not_used(results):
    def edited(it):
        if not isinstance(it, Entry) or it.names != ("p1", "ours.sample_2.again"):
            return it
        setup = it.predicate.setup.model_copy(update={"solution_digest": "other"})
        return replace(it, predicate=it.predicate.model_copy(update={"setup": setup}))

    found = macros([*map(edited, results)])
    assert (found["p1/ours/speedup"], found["p1/ours/marks"]) == ("5.00", "sw")


def test_a_second_time_without_its_sample_is_a_column_of_its_own(results):
    alone = [it for it in results if isinstance(it, Entry) and it.names == WINNER]
    assert "| ours.sample_2.again (×)" in exported(alone, "markdown").replace("\\_", "_")
    assert checked(exported(alone, "macros"), alone).mismatches == []


def test_columns_are_renamed_and_verify_says_so(results):
    text = exported(results, "latex", rename={"ours": "R&D --> 50%"})
    assert r"R\&D" in text and "ours (" not in text
    check = checked(text, results)
    assert (check.mismatches, check.remarks) == ([], ['Its column "R&D --> 50%" is of ours.'])
    for rename, words in (({"our": "x"}, "No column is named our"), ({"ours": "rival"}, "two")):
        with pytest.raises(InputError, match=words):
            exported(results, "latex", rename=rename)


def test_the_figure_of_the_best_so_far(results):
    plots = {it.name: it for it in speedup_plots(Scoreboard(results, titles={"ours": "Ours"}))}
    plots["best-so-far"].draw(figure := Figure())
    speedups, solved = ([*axes.lines[0].get_ydata()] for axes in figure.axes)
    assert speedups == pytest.approx([math.nan, 0.5**0.5, 1], rel=1e-3, nan_ok=True)
    assert solved == pytest.approx([0, 2 / 3, 2 / 3])
    labels = figure.axes[0].get_legend_handles_labels()[1]
    assert "Ours" in labels[0] and ["timed once" in it for it in labels] == [False, False, True]


def test_the_winner_follows_the_time_that_is_asked_for(problems, evaluation, key):
    def bundle(number, call, share):
        timed = retimed(evaluation, problems["p1"], f"m.sample_{number}", call)
        timed = on_gpu(timed, launches=share and 2, device_share=share or 1)
        return write_bundle(timed, key, Path(f"{number}.zip"))

    found = [*read_bundles([bundle(0, 50, 1), bundle(1, 80, 0.5), bundle(2, 10, None)], ANYONE)]
    assert macros(found)["p1/m/best_sample"] == "1"
    assert macros(found, time=Time.CALL)["p1/m/best_sample"] == "2"
    passed = {number: Latencies.of(it.record.evidence) for number, it in enumerate(found)}
    assert (winners(passed, None), winners_in_any_time(passed)) == ([0, 1], [0, 1, 2])


def test_a_winner_that_fails_its_second_run_gives_way():
    def outcome(name, ns):
        times = {"latency_ns": ns, "latencies_ms": [ns / 1e6]} if ns else {}
        return Outcome("p", name, "evaluated", total=1, trials=TrialCounts(3), **times)

    first = [outcome("m", 10), outcome("m.sample_1", 20), outcome("other", 5)]
    assert [(it.solution, name) for it, name in second_timings(first)] == [
        ("m", "m.sample_0.again")
    ]
    later = second_timings([*first, outcome("m.sample_0.again", None)])
    assert [name for _, name in later] == ["m.sample_1.again"]


def test_samples_are_found_in_folders():
    write_problem(Path("p"))
    for file in ("p/a/sample_0.py", "p/a/sample_1/kernel.py", "b/sample_10.py", "b/sample_x.py"):
        Path(file).parent.mkdir(parents=True, exist_ok=True)
        Path(file).write_text("def run(x, weight):\n    return x @ weight\n")
    tasks = plan_tasks(["p"], solution_names=["a"], solutions=["b"])
    names = ["a.sample_0", "a.sample_1", "b.sample_10"]
    assert [it.solution for it in tasks] == [it.load()[1].name for it in tasks] == names
    assert FileNames().claim("x" * 70 + ".sample_3") == "x" * 60 + ".sample_3"


def test_a_later_command_forgets_no_refused_sample(problems, evaluation, key):
    passed = retimed(evaluation, problems["p1"], "m", 50)
    write_campaign("out", key, {("p1", "m.sample_0"): passed, ("p1", "m.sample_1"): "refused"})
    write_campaign("out", key, {("p1", "other"): passed})
    assert macros([*read_results([Path("out")], ANYONE)])["m/pass@1"] == "50.0%"


@pytest.fixture
def rerun_table(results, problems, evaluation, key):
    """Of the method `ours`, with other times for some bundles. "left" leaves one out."""

    def claims(changes, obstacles=(), reason=None):
        findings = [RerunFinding(verdict="inconclusive", reason=reason)]
        signed = Replication.model_construct(obstacles=obstacles, workloads=findings)
        reruns = {it.digest: Rerun(it, signed) for it in results if isinstance(it, Entry)}
        for digest, (entry, _) in [*reruns.items()]:
            if (time := changes.get(entry.names, "same")) == "left":
                del reruns[digest]
            elif time != "same":
                timed = retimed(evaluation, problems[entry.names[0]], "again", time)
                path = write_bundle(timed, key, Path(f"{len([*Path().iterdir()])}.zip"))
                reruns[digest] = Rerun(Entry.of(verify_bundle(path, ANYONE)), signed)
        found = RerunTable(Scoreboard(results), reruns, 0.05).claims()
        return {(it.solution, it.figure): it[2:] for it in found}

    return claims


WINNER = "p1", "ours.sample_2.again"


def test_a_rerun_of_one_problem_has_the_shares_that_its_table_has(results):
    own = [it for it in results if isinstance(it, Entry) and it.names[0] == "p1"]
    signed = Replication.model_construct(obstacles=(), workloads=[])
    table = RerunTable(Scoreboard(own), {it.digest: Rerun(it, signed) for it in own}, 0.05)
    figures = {it.figure for it in table.claims() if it.solution == "ours"}
    assert {"fast_1", "fast_1.5", "fast_2"} < figures and "geometric mean" not in figures


def test_a_rerun_that_agrees_counts_failures_apart(rerun_table):
    claims = rerun_table({WINNER: 25.5})
    assert claims["ours", "p1"] == ("4.00", "3.92", "reproduced")
    assert claims["ours", "geometric mean"] == ("1.00", "0.99", "reproduced")
    assert claims["ours", "fast_1"] == claims["ours", "pass@1"] == ("33.3%", "33.3%", "reproduced")
    assert claims["rival", "p2"] == ("failed", "failed", "failed both times")
    failed = Outcome("p", "s", "evaluated", total=1, verdict="reproduced")
    assert result_word(failed) == "failed both times"


def test_a_rerun_keeps_the_papers_pick_and_says_what_differs(rerun_table):
    claims = rerun_table({WINNER: 80})
    assert claims["ours", "p1"] == ("4.00", "1.25", "differs")
    assert claims["ours", "geometric mean"] == ("1.00", "0.56", "differs")
    assert [claims["ours", f"fast_{p}"][2] for p in (1, 2)] == ["reproduced", "differs"]
    claims = rerun_table({WINNER: None})
    assert claims["ours", "p1"] == ("4.00", "failed", "differs")
    assert claims["ours", "pass@1"] == ("33.3%", "22.2%", "differs")
    assert claims["ours", "geometric mean"][2] == "differs"


def test_a_rerun_that_cannot_tell(rerun_table):
    assert rerun_table({WINNER: 80}, ["hardware"])["ours", "p1"][1:] == ("1.25", "not comparable")
    assert rerun_table({WINNER: 80}, reason="slower_host")["ours", "p1"][2] == "inconclusive"
    claims = rerun_table({WINNER: "left"})
    assert claims["ours", "geometric mean (1 of 2 problems)"] == ("0.25", "0.25", "reproduced")
    assert not {("ours", "p1"), ("ours", "pass@1")} & claims.keys()


@pytest.mark.parametrize("trials", [1, 3])
def test_the_interval_of_a_speedups_change_has_its_coverage(trials):
    draw = random.Random(0)

    def run(trials):
        def timed(ns):
            medians = [ns * draw.lognormvariate(0, 0.05) for _ in range(trials)]
            return Timed(Side.of(medians), ns, 1)

        return [Match(timed(10**6), timed(ns)) for ns in (10**5, 10**6, 10**7)]

    intervals = [speedup_change(run(trials), run(5)).interval() for _ in range(400)]
    assert 0.92 < fmean(low <= 1 <= high for low, high in intervals) < 0.99


def test_the_claim_is_the_table_that_the_author_included(problems, evaluation, key):
    tasks = {("p1", it): retimed(evaluation, problems["p1"], it, 50) for it in ("a", "b")}
    found = [*read_results([write_campaign("out", key, tasks)], ANYONE)]
    table = ("export", "out", "--format", "markdown", "--baseline", "b", "-o", "mine.md")
    assert "NAME=HEADING" in in_process(*table, "--rename", "a", expect=2).stderr
    in_process(*table, "--rename", "a=A", expect=0)
    Path("notes.md").write_text("No table.")
    options = ArchiveOptions(include=[Path("mine.md"), Path("notes.md")])
    write_archive(found, Path("a.zip"), key, options)
    ((file, board),) = claimed_tables(verify_path(Path("a.zip"), ANYONE)).items()
    assert (file, board.baseline, board.title("a")) == ("files/mine.md", "b", "A")


def test_a_campaign_resumes_with_more_samples_and_times_its_winner_again():
    write_problem(Path("p"), sizes=(2,), config=CONFIG | {"benchmark_reference": True})
    Path("m").mkdir()
    Path("m/sample_0.py").write_text("def run(x, weight):\n    return x @ weight\n")
    # So a release named sample 0.
    Path("m.py").write_text(Path("m/sample_0.py").read_text())
    run = ("run", "p", "--trials", 1, "--out", "out", "--solution")
    in_process(*run, "m.py", expect=0)
    Path("m/sample_1.py").write_text("def run(")
    said = in_process(*run, "m", expect=1).stdout
    assert "1 reused" in said and "pass@1 50.0%, pass@2 100.0%" in said
    assert said.startswith("2 solutions on p: 1 passed, 1 failed; timed again, 1 passed;")
    filed = sorted(it.stem for it in Path("out/bundles/p").iterdir())
    assert filed == ["m", "m.sample_0.again", "m.sample_1"]
    assert "not all timed again" not in said


def test_a_loop_labels_its_samples(key):
    problem = load_problem(write_problem(Path("p"), sizes=(2,), config=CONFIG))
    Path("k.py").write_text("def run(x, weight):\n    return x @ weight\n")
    solution = load_solution(problem, Path("k.py"))
    with warm_judge(problem, RunOptions(trials=1)) as judge:
        first = judge.run(solution, key, method="m", sample=2)
        with pytest.raises(InputError, match="cannot have a sample 2"):
            judge.run(solution, key, method="m", sample=2)
        (second,) = judge.run_winners(key)
        assert not judge.run_winners(key)
    board = Scoreboard(read_bundles([second.bundle, first.bundle], ANYONE))
    assert (board.solutions, board.tried("m")) == (["m"], 2)
    assert board.rows[0].entries["m"].digest == second.digest


def write_files(*files, text="def run(x):\n    return x\n"):
    for file in map(Path, files):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)


def planned(*trees, **chosen):
    return [(it.problem, it.solution) for it in plan_tasks(trees, **chosen) if not it.is_absent]


PLAIN = "WORKLOADS = [{'n': 2}]\ndef inputs(n): ...\ndef reference(x): ...\n"


@pytest.mark.parametrize("file", ["sample_{}.py", "level_1_problem_1_sample_{}_kernel.py"])
def test_methods_in_folders_of_one_name_stay_whole_and_apart(file):
    write_files("level1/1_first.py", text=PLAIN)
    write_files(*(f"{at}/run/{file.format(n)}" for at, k in (("a", 3), ("b", 2)) for n in range(k)))
    names = [name for _, name in planned("level1", solutions=["a/run", "b/run"])]
    assert names == [f"{at}_run.sample_{n}" for at, k in (("a", 3), ("b", 2)) for n in range(k)]


def test_a_method_may_have_a_folder_for_each_problem():
    write_files("problems/p.py", "problems/deep/q.py", "problems/r.py", text=PLAIN)
    write_files("ours/p/sample_0.py", "ours/p/sample_1.py", "ours/deep/q/sample_0.py")
    found = [("deep/q", "ours.sample_0"), ("p", "ours.sample_0"), ("p", "ours.sample_1")]
    assert planned("problems", solutions=["ours"]) == found
    said = in_process("check", "problems/p.py", "--solution", "ours/p", expect=2).stderr
    assert "holds a method's samples" in said and "--out" in said


def test_a_solutions_name_is_sought_beside_a_problem_that_has_a_folder_to_itself():
    write_files("tree/p/p.py", "tree/flat/q.py", "tree/flat/r.py", text=PLAIN)
    write_files("tree/p/kernel.py", "tree/p/ours/sample_0.py", "tree/flat/kernel.py")
    found = planned("tree", solution_names=["kernel.py", "ours"])
    assert found == [("p/p", "kernel"), ("p/p", "ours.sample_0")]
    with pytest.raises(InputError, match="a folder of its own"):
        planned("tree/flat", solution_names=["kernel.py"])


def test_two_samples_of_one_number_are_refused():
    write_files("p.py", text=PLAIN)
    write_files("ours/sample_1.py", "ours/sample_1/kernel.py")
    with pytest.raises(InputError, match="are both sample 1"):
        planned("p.py", solutions=["ours"])


@pytest.mark.parametrize("unsolved", [("m.sample_0", "refused"), ("m", "skipped")])
def test_resuming_a_part_forgets_no_unsolved_problem(unsolved, problems, evaluation, key):
    solved = {("p1", "m.sample_0"): retimed(evaluation, problems["p1"], "m", 50)}
    write_campaign("out", key, solved | {("p2", unsolved[0]): unsolved[1]})
    write_campaign("out", key, solved)
    assert macros([*read_results([Path("out")], ANYONE)])["m/pass@1"] == "50.0%"


def test_a_second_timing_goes_when_its_sample_no_longer_passes(problems, evaluation, key):
    passed = retimed(evaluation, problems["p1"], "m", 50)
    write_campaign("out", key, {("p1", "m.sample_0"): passed, ("p1", "m.sample_0.again"): passed})
    write_campaign(
        "out", key, {("p1", "m.sample_0"): retimed(evaluation, problems["p1"], "m", None)}
    )
    assert [it.name for it in Path("out/bundles/p1").iterdir()] == ["m.sample_0.zip"]


def test_a_withheld_sample_is_found_for_both_of_its_timings():
    write_problem(Path("tree/p"), sizes=(2,), config=CONFIG)
    write_files("tree/p/m/sample_0.py", text="def run(x, weight):\n    return x @ weight\n")
    write_files("tree/p/a/sample_0.py", text="def run(x, weight):\n    return x.mm(weight)\n")
    in_process("run", "tree", "--solution-name", "m", "--trials", 1, "--out", "out", expect=0)
    found = map(OwnCopies(Path("tree")).find_solution, read_results([Path("out")], ANYONE))
    assert [*found] == [Path("tree/p/m/sample_0.py")] * 2
