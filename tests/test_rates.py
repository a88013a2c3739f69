"""Counts, ceilings and scores: from the problem and the evidence to tables and manifests."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from solbench_repro.bundle import Trust, layout, verify_bundle
from solbench_repro.errors import DamagedBundleError, InputError
from solbench_repro.problem import Selection, load_problem
from solbench_repro.problem.baselines import FETCHED_FILE, Times
from solbench_repro.record.evidence import Counted, Work
from solbench_repro.record.replication import Observed, judge_replication
from solbench_repro.record.work import count_work
from solbench_repro.record.yardsticks import Calibration, Ceilings, score_of, sol_score
from support.bundles import forge, on_gpu, slowed, write_bundle
from support.problems import evaluate_code, in_process, tensor, write_problem
from support.scoreboards import retimed

CARD = Ceilings(launch_ns=1000, bandwidth_gb_per_s=1, matrix_tflop_per_s=0.001)
TIMES = [(2, 0.2, 0.05), (3, 0.05, 0.01)]


def work_of(**changes):
    problem = load_problem(write_problem("problem", **changes))
    return count_work(problem.definition, problem.cases[0].workload)


def with_work(evaluation, **counts):
    work = Work(**{name: Counted(value=value, method="declared") for name, value in counts.items()})
    return [item.model_copy(update={"work": work}) for item in evaluation.evidence]


def write_baselines(times=TIMES, **fields):
    workloads = [{"axes": {"n": n}, "baseline_latency_ms": b, "sol_ms": s} for n, b, s in times]
    document = {"data": {"baseline_latency_ms": 1.0, "workloads": workloads, **fields}}
    (path := Path("baselines.json")).write_text(json.dumps(document))
    return path


def measurements(bundle, name):
    return {m["metric"]: m for m in bundle.record.manifests[name]["spec"]["measurements"]}


def test_counts_come_from_the_problem_or_are_left_out():
    assert work_of() == Work(bytes=Counted(value=4 * 64 * (8 + 64 + 8), method="tensor_sizes"))
    declared = work_of(work={"bytes": "n", "flops": "2 * n * k * k"})
    assert (declared.bytes, declared.flops.value) == (Counted(value=8, method="declared"), 65536)
    custom = {
        "reference": "def make(axes, device): ...\ndef run(x, weight): ...",
        "custom_inputs_entrypoint": "make",
        "workload": {"inputs": {"x": {"type": "custom"}}},
    }
    assert work_of(**custom) == Work()
    packed = work_of(inputs={"x": tensor("n", "k", dtype="float4_e2m1"), "weight": tensor(1)})
    assert packed.narrow and packed.bytes.value == 8 * 32 + 4 + 4 * 8 * 64
    for wrong in ("absent * 2", "-n", "open('x')"):
        with pytest.raises(InputError, match="work"):
            work_of(work={"flops": wrong})


def test_rates_reach_the_table_the_manifests_and_the_report(evaluation, key):
    problem = load_problem(write_problem("problem", sizes=(2, 3), work={"flops": "2 * n * k * k"}))
    timed = slowed(evaluation, 1)
    evidence = [
        item.model_copy(update={"work": count_work(problem.definition, case.workload)})
        for item, case in zip(timed.evidence, problem.cases, strict=True)
    ]
    setup = timed.setup.model_copy(update={"problem_digest": problem.digest})
    changes = {"evidence": evidence, "setup": setup, "problem": problem}
    calibrated = on_gpu(replace(timed, **changes), calibration=Calibration(before=CARD))
    path = write_bundle(calibrated, key, Path("b.zip"))

    found = measurements(verify_bundle(path, Trust.any_signer()), layout.run(1))
    moved, computed, latency_ns = 4 * 64 * 70, 2 * 3 * 64 * 64, 100_100
    assert (found["bytes_moved"]["value"], found["bytes_moved"]["statistic"]) == (
        moved,
        "tensor_sizes",
    )
    assert found["bandwidth"]["value"] == pytest.approx(moved / latency_ns)
    assert found["operation_rate"]["value"] == pytest.approx(computed / latency_ns / 1e3)
    assert found["roofline_share"]["value"] == pytest.approx(computed / latency_ns)
    in_process("report", path, "-o", "r.html", expect=0)
    for text in (in_process("show", path, expect=0).stdout, Path("r.html").read_text()):
        assert "17% mem" in text and "25% math" in text and "1.00 µs a launch" in text


def test_with_unknown_operations_the_share_is_only_a_floor(evaluation, key):
    calibrated = on_gpu(slowed(evaluation, 1), calibration=Calibration(before=CARD))
    bundle = verify_bundle(write_bundle(calibrated, key, Path("b.zip")), Trust.any_signer())
    assert not measurements(bundle, layout.run(0)).keys() & {"operation_rate", "roofline_share"}
    shown = in_process("show", "b.zip", expect=0).stdout
    assert "17%+ mem" in shown and "TFLOP/s  " not in shown


def test_counts_and_shares_must_follow(evaluation, key):
    inflated = replace(evaluation, evidence=with_work(evaluation, bytes=10**9))
    with pytest.raises(DamagedBundleError, match="other counts than the problem"):
        verify_bundle(write_bundle(inflated, key, Path("a.zip")), Trust.any_signer())

    def halve(calibration):
        calibration["before"]["bandwidth_gb_per_s"] /= 2

    calibrated = on_gpu(slowed(evaluation, 1), calibration=Calibration(before=CARD))
    with pytest.raises(DamagedBundleError, match="does not follow"):
        verify_bundle(
            forge(calibrated, key, Path("b.zip"), layout.CALIBRATION, halve), Trust.any_signer()
        )


def test_a_card_that_moves_during_the_run_is_flagged(evaluation):
    def doubts(bandwidth):
        after = CARD.model_copy(update={"bandwidth_gb_per_s": bandwidth})
        measured = on_gpu(slowed(evaluation, 1), calibration=Calibration(before=CARD, after=after))
        return measured.evidence[0].warnings

    assert (doubts(0.97), doubts(0.9)) == ([], ["card_drift"])


@pytest.mark.parametrize(
    ("change", "factor", "verdict", "reason"),
    [
        ({}, 1.2, "differs", "slower"),
        ({"bandwidth_gb_per_s": 1 / 1.2}, 1.2, "inconclusive", "slower_card"),
        ({"bandwidth_gb_per_s": 1.2}, 1 / 1.2, "inconclusive", "faster_card"),
        ({"bandwidth_gb_per_s": 1 / 1.2}, 1.5, "differs", "slower"),
        ({"matrix_tflop_per_s": 0.001 / 1.2, "launch_ns": 1200}, 1.2, "differs", "slower"),
    ],
)
def test_a_rerun_tells_a_slower_card_from_a_slower_kernel(
    change, factor, verdict, reason, evaluation
):
    def observed(factor, card):
        memory_bound = with_work(slowed(evaluation, factor), bytes=90_000, flops=10)
        return Observed(evaluation.setup, memory_bound, Calibration(before=card))

    found = judge_replication(
        observed(1, CARD), observed(factor, CARD.model_copy(update=change)), 0.05
    )
    assert (found.verdict, found.workloads[0].reason) == (verdict, reason)


@pytest.mark.gpu
def test_a_gpu_run_is_calibrated_before_and_after():
    calibration = evaluate_code(write_problem("problem"), None, device="cuda").calibration
    for ceilings in (calibration.before, calibration.after):
        assert 10 < ceilings.bandwidth_gb_per_s < 100_000 and ceilings.matrix_tflop_per_s > 0.1


@pytest.mark.parametrize(
    ("latency", "baseline", "bound", "score"),
    [
        (10, 10, 2, 0.5),
        (2, 10, 2, 1),
        (18, 10, 2, 1 / 3),
        (1, 10, 2, 8 / 7),
        (2, 1, 2, 1),
        (3, 2, 2, 0),
    ],
)
def test_the_score(latency, baseline, bound, score):
    assert sol_score(latency, Times(baseline_latency_ms=baseline, sol_ms=bound)) == score


def test_a_scored_run_counts_a_failed_workload_as_zero():
    write_problem("problem", sizes=(2, 3), config={"benchmark_reference": False})
    Path("kernel.py").write_text("def run(x, weight):\n    return x @ weight * (len(x) == 2)\n")
    flags = ("--baselines", write_baselines([(2, 5000, 0), (3, 5000, 0)], gpu="cpu"), "--trials", 1)
    done = in_process(
        "run", "problem", "--solution", "kernel.py", "--device", "cpu", *flags, "--bundle", "b.zip"
    )
    assert "Local SOL score 0.500" in done.stdout and "fast_1 1/2" in done.stdout

    bundle = verify_bundle(Path("b.zip"), Trust.own_key())
    score = score_of(bundle.record.evidence, bundle.record.yardsticks.baselines)
    latency_ms = bundle.record.evidence[0].latency.ns / 1e6
    assert score.average_speedup == pytest.approx(5000 / latency_ms / 2)
    assert measurements(bundle, layout.SUITE_RUN)["local_sol_score"]["value"] == score.sol_score


@pytest.mark.parametrize("gpu", ["cpu", "B200"])
def test_fetched_baselines_are_used_only_on_their_gpu(gpu, evaluation, key):
    folder = write_problem("problem", sizes=(2, 3))
    write_baselines([(2, 0.2, 0), (3, 0.8, 0), (4, 1, 0)], gpu=gpu).replace(folder / FETCHED_FILE)
    problem = Selection().apply(load_problem(folder))
    path = write_bundle(retimed(evaluation, problem, "ours", 100, 300), key, Path("b.zip"))
    shown = in_process("show", path, expect=0).stdout
    assert "Speed-up" in shown and "3.00×" in shown
    for words in (
        "vs baseline",
        "on only 2 of 3 workloads",
        "speed-up 5.00× (arithmetic mean; geometric: 4.00×)",
    ):
        assert (words in shown) == (gpu == "cpu")
    assert Selection(axes={"n": [9]}).apply(problem).fetched_baselines is None


def test_times_from_another_gpu_are_refused_before_anything_runs(gpus):
    gpus.add("h100")
    run = ("run", write_problem("problem", sizes=(2, 3)), "--baselines", write_baselines())
    words = gpus.cli(*run, expect=2)
    assert "times on a B200" in words and "NVIDIA H100" in words and "Starting" not in words


def test_baselines_are_joined_by_their_axes():
    problem = load_problem(write_problem("problem", sizes=(2, 3)))
    baselines = Selection(baselines=write_baselines()).apply(problem).baselines
    assert [baselines.fit(name) for name in ("NVIDIA B200", "NVIDIA GB200")] == [True, False]
    Path("matmul.json").write_text(
        "\ufeff" + json.dumps(json.loads(write_baselines().read_text()), indent=3)
    )
    assert Selection(baselines=Path()).apply(problem).baselines == baselines
    backwards = Selection(baselines=write_baselines(TIMES[::-1])).apply(problem).baselines
    assert backwards.workloads == baselines.workloads
    for times, fields, words in (
        (TIMES[:1], {}, "no time, or several, for workload 1"),
        ([*TIMES, (3, 9, 1)], {}, "no time, or several, for workload 1"),
        (TIMES[::-1], {"name": "another"}, "is of another, not matmul"),
        (TIMES, {"sol_is_dummy": True}, "no real times"),
        (TIMES, {"latency_unit": "us"}, "latency_unit"),
    ):
        with pytest.raises(InputError, match=words):
            Selection(baselines=write_baselines(times, **fields)).apply(problem)


def test_a_subset_is_scored_from_the_metadata_that_users_keep():
    times = [(2, 4, 1), (3, 5, 1), (2, 6, 1), (7, 8, 1)]
    listed = [
        {"index": index, "axes": {"k": 64, "n": n}, "baseline_latency_ms": b, "sol_ms": s}
        for index, (n, b, s) in enumerate(times)
    ]
    problem = load_problem(write_problem("tree/4", sizes=(7, 3)))
    kept = {"name": "matmul", "sol": {"available": True, "per_workload": listed}}
    Path("tree/4/metadata.json").write_text(json.dumps(kept))
    for path in ("tree/4/metadata.json", "tree/4", "tree"):
        found = Selection(baselines=Path(path)).apply(problem).baselines
        assert [it.baseline_latency_ms for it in found.workloads] == [8, 5]
        assert found.listed_workloads == 4
    twins = [{"uuid": name, "axes": {"n": 2}, "inputs": {}} for name in "ab"]
    repeating = load_problem(write_problem("twins", workloads=twins))
    (second,) = Selection(numbers=[1], baselines=Path("tree")).apply(repeating).baselines.workloads
    assert second.baseline_latency_ms == 6
