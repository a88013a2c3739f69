"""Device time and call time, in all that compares, ranks or exports."""

import csv
import io
import json
import math
import random
import re
from collections import Counter
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from solbench_repro.bundle import Trust, read_results, verify_bundle
from solbench_repro.choices import Time
from solbench_repro.cli.campaigns import SlurmGroup
from solbench_repro.problem import Status
from solbench_repro.publish.exports import export
from solbench_repro.publish.report import Report
from solbench_repro.publish.scoreboard import Scoreboard
from solbench_repro.publish.table_checks import check_table
from solbench_repro.record import layout
from solbench_repro.record.evidence import WorkloadEvidence
from solbench_repro.record.replication import Observed, judge_replication
from solbench_repro.record.trials import TrialSamples
from solbench_repro.record.witness import Replay, Witness
from solbench_repro.record.wording import replication_words
from solbench_repro.review import compare, rank
from solbench_repro.review.comparing import Comparison, Contrast, Pair
from solbench_repro.review.reproducing import _original_files
from support.bundles import on_gpu, write_bundle
from support.problems import ROOT, in_process
from support.scoreboards import retimed, write_campaign

ANYONE = Trust.any_signer()
CASES = 300
# Microseconds of call time and of device time. The reference has 400 and 200.
TIMES = {"lean": (100, 80), "graph": (300, 40), "claimed": (30, None)}


def measured(evaluation, name, call, device, reference_share=0.5):
    timed = retimed(evaluation, evaluation.problem, name, call, reference=400)
    if device is None:
        return on_gpu(timed)
    shares = {"device_share": device / call, "busy_share": device / call}
    return on_gpu(timed, launches=3, reference_device_share=reference_share, **shares)


@pytest.fixture
def signed(evaluation, key):
    def signed(name, *times):
        path = write_bundle(measured(evaluation, name, *times), key, Path(f"{name}.zip"))
        return verify_bundle(path, ANYONE)

    return signed


@pytest.fixture(scope="module")
def campaign(tmp_path_factory, evaluation, key):
    tasks = {("p", name): measured(evaluation, name, *times) for name, times in TIMES.items()}
    return write_campaign(tmp_path_factory.mktemp("times") / "results", key, tasks)


@pytest.fixture(scope="module")
def results(campaign):
    return [*read_results([campaign], ANYONE)]


def said(*arguments, expect=0):
    done = in_process(*arguments, expect=expect)
    return " ".join((done.stdout + done.stderr).split())


def test_device_time_leads_and_call_time_stands_beside_it(campaign):
    path = campaign / "bundles/p/graph.zip"
    device, call = r"n=2 40.00 µs \S+ 5.00× \S+", r"n=2 300.0 µs \S+ 1.33× \S+"
    assert re.search(f"{device} .* {call}", said("show", path))
    assert re.search(f"{call} .* {device}", said("show", path, "--time", "call"))
    for command in ("verify", "cite"):
        words = said(command, path, "--any-signer")
        assert re.search(r"device time 40.00 µs \(\S+\), call time 300.0 µs", words)
    assert "graph passed 2/2 40.00 µs 300.0 µs" in said("show", campaign)
    facts = json.loads(in_process("show", path, "--json").stdout)
    for it in (facts, facts["results"][0]):
        assert (it["latency_ns"], it["device_ns"]) == (300_000, 40_000)
        assert (it["speedup"], it["device_speedup"]) == pytest.approx((4 / 3, 5), 1e-3)


def test_the_self_timed_take_no_rank_unless_asked(results):
    named = {it.predicate.solution: it for it in results}
    (ranking,) = rank(named)
    assert [place.name for place in ranking.places] == ["graph", "lean"]
    assert (ranking.time, ranking.apart) == ("device", ["claimed"])
    assert ranking.other_order == ["lean", "graph"]
    (by_call,) = rank(named, Time.CALL)
    assert [place.name for place in by_call.places] == ["claimed", "lean", "graph"]
    assert (by_call.apart, by_call.other_order) == ([], ["graph", "lean"])


def test_a_table_sets_like_against_like(results):
    table = export(results, "markdown", baseline="reference").decode()
    assert re.search(
        r"\| 200.0 \| 400.0 \| 13.33<sup>st</sup> \|.*\| \*\*5.00\*\*.*\| 1.33 ", table
    )
    assert "in device time over" in table and "By call time, the order differs in" in table
    assert "<sup>t</sup> in call time" in table and table.count("**") == 2
    assert "**13.33**" in export(results, "markdown", baseline="reference", time="call").decode()
    macros = export(results, "macros").decode()
    for key, value in {"speedup": "5.00", "call_speedup": "1.33"}.items():
        assert f"{{graph/{key}}}{{{value}}}" in macros
    rows = csv.DictReader(io.StringIO(export(results, "csv", baseline="lean").decode()))
    row = next(row for row in rows if row["solution"] == "graph")
    names = "latency_ns", "device_ns", "speedup", "device_speedup", "best", "time"
    assert [row[it] for it in names] == ["300000", "40000", "0.333333", "2", "True", "device"]


def test_runs_side_by_side_show_each_time_that_they_have(results):
    table = export(results, "markdown").decode()
    headings = "| claimed: call | graph: device | call | lean: device | call |"
    table = re.sub(r" (memory|[\d.]+ KiB claimed) \|", "", table)
    assert headings in table
    assert re.search(r"\| 30.00 µs \(\S+\) \| 40.00 µs \(\S+\)( !)? \| 300.0 µs \|", table)


def test_a_reference_without_a_replay_is_compared_by_call_time(signed):
    board = Scoreboard([signed("ours", 300, 40, None)])
    assert board.time == "call"
    assert board.speedup("ours", board.rows).value == pytest.approx(4 / 3, 1e-3)


@pytest.mark.parametrize("form", ["latex", "markdown", "csv", "macros"])
@pytest.mark.parametrize("baseline", [None, "lean", "claimed"])
def test_a_table_verifies_in_the_time_that_it_shows(form, baseline, results):
    for time in (None, *Time):
        Path("table").write_bytes(export(results, form, baseline=baseline, time=time))
        assert check_table(Path("table"), results).mismatches == []
    text = Path("table").read_text()
    Path("table").write_text(text.replace("device", "call"))
    assert check_table(Path("table"), results).mismatches


def test_lone_replays_lead_only_when_asked():
    paper = [*read_results([ROOT / "tests/formats/v2/paper"], ANYONE)]
    boards = Scoreboard(paper, "pytorch"), Scoreboard(paper, "pytorch", Time.DEVICE)
    rows = [[row for row in board.rows if row.label == "sum"] for board in boards]
    speedups = [board.speedup("triton", row).value for board, row in zip(boards, rows, strict=True)]
    assert speedups == pytest.approx([0.81, 1.58], abs=0.005)


def test_the_report_has_both_times(results):
    report = Report(baseline="lean")
    for bundle in results:
        report.add(bundle)
    page = report.html().decode()
    assert page.index("Device time,<br>") < page.index("Call time,<br>")
    assert page.index("Device time, with 95%") < page.index("Call time, with 95%")


def test_kernelindex_gets_each_time_under_its_own_protocol(results):
    bundle = next(it for it in results if it.predicate.solution == "graph")
    runs = json.loads(export([bundle], "kernelindex"))["runs"]
    found = Counter(
        (json.dumps(it["protocol"]), it["run"]["spec"]["timing"]["latencyNs"].get("median"))
        for it in runs
    )
    for name, ns in ((layout.PROTOCOL, 300_000), (layout.DEVICE_PROTOCOL, 40_000)):
        assert found[json.dumps(bundle.record.manifests[name]), ns] == 2


@pytest.mark.parametrize(
    ("base", "other", "exits"),
    [
        ((100, 50), (100, 50), (0, 0, 0)),
        ((100, 50), (95, 55), (1, 0, 1)),
        ((100, 50), (110, 45), (1, 1, 0)),
        ((100, 50), (40, None), (1, 0, 1)),
        ((40, None), (100, 50), (4, 1, 4)),
        ((100, None), (110, None), (1, 1, 1)),
    ],
)
def test_the_gate_by_both_times_by_call_time_and_by_device_time(base, other, exits, signed):
    paths = signed("base", *base).path, signed("other", *other).path
    for flags, code in zip(((), ("--time", "call"), ("--time", "device")), exits, strict=True):
        said("compare", *paths, "--any-signer", "--fail-if-slower", 3, *flags, expect=code)


def test_compare_says_when_the_times_disagree(signed):
    base, other = signed("base", 100, 80), signed("other", 300, 40)
    assert "faster in device time, and slower in call time" in compare(base, other).remarks[0]
    words = said("compare", base.path, other.path, "--any-signer")
    assert re.search(r"Device time Base .* 0.500 .* Call time Base .* 3.000 ", words)
    (report,) = json.loads(said("compare", base.path, other.path, "--any-signer", "--json"))
    assert (report["suite"]["latency_ratio"], report["suite"]["device_ratio"]) == (3, 0.5)


def test_run_shares_its_time_option_with_slurm():
    group = SlurmGroup(executor="slurm", time=["call", "30"])
    assert (group.leading_time, group.slurm_options().time) == ("call", "30")
    assert SlurmGroup(time=["device"]).slurm_options() is None


def evidence(calls, replays=(), busy=None, code="a"):
    def trial(ns, busy=()):
        return TrialSamples.model_construct(samples_ns=[ns], busy_ns=busy)

    seen = [
        Replay.model_construct(
            trial=trial(ns, [min(busy or ns, ns)]), instructions=code, operations=3
        )
        for ns in replays
    ]
    return WorkloadEvidence.model_construct(
        status=Status.PASSED,
        trials=[trial(ns, [busy or ns]) for ns in calls],
        witness=Witness.model_construct(replays=seen),
    )


@pytest.fixture(scope="module")
def setup(results):
    return next(it for it in results if it.predicate.solution == "lean").predicate.setup


def judged(setup, before, after, time=Time.DEVICE):
    runs = Observed(setup, before), Observed(setup, after)
    found = judge_replication(*runs, 0.05, time)
    return found, replication_words(found, *runs)


def side(call, device=None, busy=None, replays=5, code="a"):
    return evidence(
        [1000 * call] * 5, [1000 * device] * replays if device else (), busy and 1000 * busy, code
    )


@pytest.mark.parametrize(
    ("before", "after", "verdict", "reason"),
    [
        (side(712, 656), side(1001, 654), "reproduced", None),
        (side(712, 656, replays=1), side(1001, 654), "reproduced", None),
        (side(900, 600), side(900, 660), "differs", "slower"),
        (side(900, 600, replays=1), side(900, 500), "differs", "faster"),
        (side(100, busy=99), side(100, busy=99), "reproduced", None),
        (side(100, busy=99), side(100, 99, busy=99), "reproduced", None),
        (side(100, busy=99), side(900, busy=99), "inconclusive", "slower_host"),
        (side(900, busy=99), side(100, busy=99), "inconclusive", "faster_host"),
        (side(120, 28, busy=16), side(120, 31, busy=16), "inconclusive", "slower_host"),
        (side(120, 31, busy=16), side(120, 28, busy=16), "inconclusive", "faster_host"),
        (side(120, 28, busy=16), side(120, 31, busy=19), "differs", "slower"),
        (side(120, 28, busy=16), side(120, 33, busy=19), "differs", "slower"),
        # No host takes the gaps away, so this original's figure is not its replays'.
        (side(120, 17, busy=16), side(120, 28, busy=16), "differs", "slower"),
        (side(42, busy=42), side(59, 59, busy=59), "differs", "slower"),
        (side(100, 99, busy=99), side(100, busy=99), "inconclusive", "lost_witness"),
        (side(100, 99, busy=99), side(900, busy=99), "inconclusive", "lost_witness"),
        (side(100, 99, busy=99), side(200, busy=199), "differs", "slower"),
    ],
)
def test_a_rerun_is_judged_by_its_work_and_not_by_its_host(before, after, verdict, reason, setup):
    found, _ = judged(setup, [before], [after])
    assert (found.verdict, found.workloads[0].reason) == (verdict, reason)


def test_a_rerun_says_what_else_changed(setup):
    runs = [side(712, 656)], [side(1001, 654, code="b")]
    found, words = judged(setup, *runs)
    (finding,) = found.workloads
    assert (finding.ratio, finding.device_ratio) == pytest.approx((1001 / 712, 654 / 656))
    assert "5% in device time" in words and "1.41 times" in words and "other GPU code" in words
    for original in (runs[1], [side(712, 656, code=None)]):
        assert "other GPU code" not in judged(setup, original, runs[1])[1]
    assert "5% in call time" in judged(setup, *runs, Time.CALL)[1]


def test_a_replication_by_device_time_is_signed_and_shown(evaluation, key, signed):
    original, rerun = signed("ours", 100, 50), measured(evaluation, "ours", 200, 50.2)
    verdict = judge_replication(
        original.observed, Observed(rerun.setup, rerun.evidence), 0.05, Time.DEVICE
    )
    with original.files() as members:
        kept = _original_files(members, 2) | {layout.VERDICT: verdict.model_dump_json().encode()}
    rerun = replace(
        rerun, attachments=rerun.attachments | kept, replicates=original.digest, nonce="1" * 32
    )
    words = said("show", write_bundle(rerun, key, Path("rerun.zip")))
    assert re.search(r"50.00 µs 50.20 µs 1.004 \S+ reproduced 100.0 µs 200.0 µs 2.000", words)
    body = json.loads(said("export", "rerun.zip", "--format", "attestation"))
    assert body["observedNs"] == 50_200
    assert original.predicate.manifests[layout.DEVICE_SUITE_RUN] in body["body"]


def noisy(chance, ns, trials=5, spread=0.01):
    return [ns * math.exp(chance.gauss(0, spread)) for _ in range(trials)]


@pytest.mark.simulation
@pytest.mark.parametrize(("workloads", "replays"), [(1, 5), (3, 5), (16, 5), (3, 1)])
def test_error_rates_of_a_rerun_on_another_host(workloads, replays, setup):
    chance = random.Random(f"{workloads} {replays}")

    def run(slowdown, replays):
        host = chance.uniform(1.5, 4)
        return [
            evidence(
                noisy(chance, 20_000 * host, spread=0.1), noisy(chance, 20_000 * slowdown, replays)
            )
            for _ in range(workloads)
        ]

    equal, slower = (
        Counter(judged(setup, run(1, replays), run(by, 5))[0].verdict for _ in range(CASES))
        for by in (1, 1.1)
    )
    print(f"equal: {dict(equal)}; 10% slower: {dict(slower)}")
    assert equal["differs"] < 0.01 * CASES and slower["reproduced"] < 0.01 * CASES
    # One replay tells less.
    assert min(equal["reproduced"], slower["differs"]) > (0.9 if replays > 1 else 0.7) * CASES


@pytest.mark.simulation
def test_two_times_fail_an_equal_solution_no_more_often_than_one(setup):
    chance, failures = random.Random(0), Counter()
    bundle = SimpleNamespace(predicate=SimpleNamespace(setup=setup))
    for _ in range(2000):
        sides = (evidence(noisy(chance, 2e6), noisy(chance, 1e6)) for _ in range(2))
        pairs = [Pair("", *sides, Contrast("tie", latency_ratio=1))]
        for time in (None, Time.CALL):
            comparison = Comparison(bundle, bundle, pairs, None, [], [], asked=time)
            failures[time] += comparison.is_slower_by(0)
    print(dict(failures))
    assert 0 < failures[None] < 0.03 * 2000
