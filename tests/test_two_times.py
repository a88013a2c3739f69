"""Device time beside call time: what replays bear out or refute, and how many trials it gets."""

import math
import random
from pathlib import Path

import pytest

from solbench_repro.bundle import Trust, verify_bundle
from solbench_repro.digests import digest_bytes
from solbench_repro.errors import DamagedBundleError
from solbench_repro.evaluation.budget import allowance
from solbench_repro.evaluation.timing import default_trials
from solbench_repro.evaluation.witnessing import replayed_calls
from solbench_repro.record import layout
from solbench_repro.record.audit.trials import _replay_faults
from solbench_repro.record.evidence import WorkloadEvidence
from solbench_repro.record.rules import FORMATS, THRESHOLDS
from solbench_repro.record.setup import Method
from solbench_repro.record.statistics import workload_latency
from solbench_repro.record.trials import TrialSamples
from solbench_repro.record.witness import Replay, Witness, clocks_agree
from support.bundles import on_gpu, settled, slowed, write_bundle

DIGEST = digest_bytes(b"recording")


def trial(*samples_ns, **more):
    unused = {"call_wall_ns": [], "judge_wall_ns": [], "checked": [], "window_s": (0, 0)}
    return TrialSamples(samples_ns=list(map(round, samples_ns)), **unused, **more)


def replay(replayed, **more):
    fields = {"trial": replayed, "queued_ahead": True, **more}
    return Replay(recording=DIGEST, code=[DIGEST], operations=1, **fields)


@pytest.fixture
def signed(key):
    return lambda it: verify_bundle(write_bundle(it, key, Path("result.zip")), Trust.any_signer())


@pytest.mark.parametrize(
    ("latency", "replayed", "now", "in_format_2"),
    [
        (95_000, [[100_000]], True, True),
        (94_900, [[100_000]], False, False),
        (2_800, [[3_000]], True, True),
        (2_790, [[3_000]], False, False),
        (500_000, [[100_000]], True, True),
        (80_000, [[100_000], [100_000], [81_000]], False, True),
        (80_000, [[80_000, 100_000, 120_000]], True, False),
        (79_999, [[80_000, 100_000, 120_000]], False, False),
        (80_000, [], False, False),
    ],
)
def test_replays_vouch_down_to_their_margin(latency, replayed, now, in_format_2):
    witness = Witness(replays=[replay(trial(*samples)) for samples in replayed])
    assert witness.vouches_for(latency, THRESHOLDS) is now
    assert witness.vouches_for(latency, FORMATS[2].thresholds) is in_format_2


def test_only_two_fair_contradictions_within_a_process_prove_a_forgery():
    slow, fast = trial(100_000), trial(50_000)
    caught = replay(slow, own=fast)
    assert Witness(replays=[caught, caught]).proves_forgery(THRESHOLDS)
    for other in (
        replay(slow, own=slow),
        replay(slow, own=fast, queued_ahead=False),
        replay(slow, own=fast, omissions=["module"]),
        replay(trial(100_000, disturbances=["foreign_process"]), own=fast),
        replay(trial(70_000, 100_000, 130_000), own=fast),
    ):
        assert not Witness(replays=[caught, other]).proves_forgery(THRESHOLDS)


def test_the_second_clock_bounds_the_tracer_and_accuses_only_a_claim_below_it():
    assert clocks_agree(trial(50_000, event_ns=[66_000]), THRESHOLDS)
    assert not clocks_agree(trial(50_000, event_ns=[66_001]), THRESHOLDS)
    hidden = trial(9_150, event_ns=[87_000])
    assert replay(hidden, own=trial(9_150)).contradicts_its_process(THRESHOLDS)
    assert not replay(hidden, own=trial(80_000)).contradicts_its_process(THRESHOLDS)


@pytest.mark.parametrize(("by_draw", "most_accused"), [(0.01, 0), (0.03, 0), (0.2, 0.005)])
def test_an_autotuner_whose_work_follows_its_inputs_is_not_accused(by_draw, most_accused):
    noise, accused = random.Random(3), 0
    for _ in range(1000):
        replays = []
        for tuned in noise.choices([60_000, 80_000, 100_000], k=5):
            own, *replayed = (tuned * noise.lognormvariate(0, by_draw) for _ in range(11))
            replays.append(replay(trial(*replayed), own=trial(own)))
        witness, latency = (
            Witness(replays=replays),
            workload_latency([it.own.samples_ns for it in replays]),
        )
        is_doubted = not witness.vouches_for(latency.ns, THRESHOLDS)
        accused += is_doubted and witness.proves_forgery(THRESHOLDS)
    assert accused <= 1000 * most_accused


@pytest.mark.parametrize("deviation", [0.005, 0.015, 0.02, 0.03, 0.08])
def test_intervals_keep_their_coverage_when_trials_are_added(deviation):
    noise, covered = random.Random(1), 0
    for _ in range(2000):
        trials = [[round(1e6 * noise.lognormvariate(0, deviation))] for _ in range(10)]
        count = default_trials([trials[:5]])[0]
        low, high = workload_latency(trials[:count], added=count - 5).interval
        covered += low <= 1e6 <= high
    assert 0.94 < covered / 2000 < 0.99


def test_trials_are_added_for_the_widest_workload_and_not_for_a_few_ticks():
    def spread(ns, step):
        return [[round(ns * math.exp(step * it))] for it in range(-2, 3)]

    steady, short, wide = spread(1e5, 0.005), spread(1500, 0.013), spread(1e5, 0.012)
    assert default_trials([steady, short]) == [5, 5] and default_trials([]) == []
    # A real kernel, whose rerun was inconclusive for want of these trials.
    assert default_trials([[[ns] for ns in (3776, 3600, 3760, 3568, 3632)]]) == [10]
    assert default_trials([steady, wide]) == [7, 7]
    assert default_trials([spread(1e5, 0.3), spread(1e5, 0.001), steady]) == [10, 5, 10]


def default_method():
    given = {"trials": 5, "warmups": 10, "iterations": 50, "seed": 0, "strict": False}
    return Method(protocol="sol-v1.1", benchmark_reference=True, witness=True, **given)


@pytest.mark.parametrize(
    ("busy_ns", "reference_seconds", "calls"),
    [
        ([17_100, 17_300], 0.001, 10),
        ([2_480, 2_620], 0.001, 17),
        ([2_400, 2_750], 0.001, 50),
        ([2_400, 2_750], 0.08, 16),
        ([2_400, 2_750], 0.12, 10),
    ],
)
def test_calls_that_scatter_get_a_longer_replay_within_the_budget(
    busy_ns, reference_seconds, calls
):
    allowed = allowance(default_method(), reference_seconds, 30)
    timed = trial(*busy_ns * 25, busy_ns=busy_ns * 25)
    assert replayed_calls(timed, allowed, iterations=50) == (calls, calls)


@pytest.mark.parametrize(
    ("own", "of_reference", "is_refused"), [(50, 10, False), (51, 10, True), (10, 11, True)]
)
def test_only_a_solutions_replay_verifies_with_over_ten_calls(own, of_reference, is_refused):
    def replayed(calls):
        return trial(*[8000] * calls).model_copy(update={"checked": [*range(calls)]})

    evidence = WorkloadEvidence.model_construct(
        status="PASSED",
        trials=[trial(8000)],
        witness=Witness(replays=[replay(replayed(own))]),
        reference_replays=[replayed(of_reference)],
    )
    method = default_method().model_copy(update={"iterations": 100})
    faults = _replay_faults(evidence, method, THRESHOLDS)
    assert faults["has a replay with too few, too many or unchecked calls"] is is_refused


def test_the_reference_is_replayed_only_within_its_budget():
    method = default_method()
    quick, slow, slower = (allowance(method, seconds, 30) for seconds in (0.001, 0.12, 0.3))
    assert [it.reference_replays for it in (quick, slow, slower)] == [10, 5, 0]
    timed = (
        slow.checks + slow.reference_warmups + slow.reference_iterations + slow.reference_replays
    )
    assert 5 * (timed + 19) * 0.12 <= 30


def test_each_time_has_its_own_protocol_and_runs(evaluation, signed):
    measured = on_gpu(slowed(evaluation, 1), launches=3, device_share=0.25)
    record = signed(measured).record
    call, device = (record.manifests[it]["spec"] for it in (layout.run(0), layout.device_run(0)))
    assert [it["timing"]["latencyNs"]["median"] for it in (call, device)] == [100_100, 25_025]
    speedups = [
        next(it["value"] for it in run["measurements"] if it["metric"] == "speedup")
        for run in (call, device)
    ]
    assert speedups[1] == pytest.approx(4 * speedups[0], rel=0.02)
    protocol = record.manifests[layout.DEVICE_PROTOCOL]["spec"]
    assert protocol["measurement"]["timer"] == "cupti_activity_span_replayed"
    assert call["protocolDigest"] != device["protocolDigest"]
    assert layout.DEVICE_SUITE_RUN in record.manifests
    assert "host_bound" in record.evidence[0].warnings


def test_a_self_timed_workload_has_no_device_run_and_neither_has_its_suite(evaluation, signed):
    whole = on_gpu(slowed(evaluation, 1), launches=1)
    guarded = on_gpu(slowed(evaluation, 1)).evidence[1]
    refused = dict(guarded, witness=Witness(obstacle="unsupported_work"))
    record = signed(settled(whole, [dict(whole.evidence[0]), refused])).record
    found = {name for name in record.manifests if name.startswith(layout.DEVICE_FOLDER)}
    assert found == {layout.DEVICE_PROTOCOL, layout.device_run(0)}
    assert record.evidence[1].device is None and record.evidence[1].latency


@pytest.mark.parametrize(
    ("factor", "share", "is_flagged"),
    [(1, 0.51, False), (1, 0.49, True), (0.25, 0.25, False), (0.3, 0.25, True)],
)
def test_a_call_far_longer_than_its_device_work_is_flagged(factor, share, is_flagged, evaluation):
    item = on_gpu(slowed(evaluation, factor), launches=3, device_share=share).evidence[0]
    assert ("host_bound" in item.warnings) is is_flagged


@pytest.mark.parametrize(("factor", "share"), [(0.001, 1), (1, 0.001)])
def test_neither_time_verifies_below_the_floor(factor, share, evaluation, signed):
    measured = on_gpu(slowed(evaluation, factor), launches=1, device_share=share)
    with pytest.raises(DamagedBundleError, match="the hardware cannot reach"):
        signed(measured)


def test_a_floor_that_the_reference_beats_too_refutes_nothing(evaluation, signed):
    shares = {"device_share": 0.001, "reference_device_share": 1e-6}
    item = signed(on_gpu(slowed(evaluation, 1), launches=1, **shares)).record.evidence[0]
    assert item.passed and "below_hardware_floor" in item.warnings


def test_guarded_calls_that_their_replays_refute_do_not_verify(evaluation, signed):
    slow = on_gpu(slowed(evaluation, 1), launches=1, device_share=2)
    guarded = on_gpu(slowed(evaluation, 1)).evidence
    pairs = zip(guarded, slow.evidence, strict=True)
    with pytest.raises(DamagedBundleError, match="that its replays refute"):
        signed(settled(slow, [dict(one, witness=other.witness) for one, other in pairs]))
