"""The verdict of a rerun, on simulated trials."""

import math
import random
from collections import Counter

import pytest
from scipy import stats

from solbench_repro.evaluation import timing
from solbench_repro.evaluation.timing import default_trials
from solbench_repro.problem import Status
from solbench_repro.record.equivalence import Ratio, Side
from solbench_repro.record.evidence import WorkloadEvidence
from solbench_repro.record.replication import Observed, judge_replication
from solbench_repro.record.rules import FORMATS, THRESHOLDS
from solbench_repro.record.setup import Clocks
from solbench_repro.record.trials import TrialSamples

CASES = 300


def evidence(medians, status="PASSED", disturbances=()):
    trials = [
        TrialSamples.model_construct(samples_ns=[ns], disturbances=disturbances) for ns in medians
    ]
    return WorkloadEvidence.model_construct(status=Status(status), trials=trials)


@pytest.fixture
def setup(evaluation):
    method = evaluation.setup.method.model_copy(update={"protocol": "sol-v1.1"})
    return evaluation.setup.model_copy(update={"method": method})


def judge(setup, before, after, rerun_setup=None):
    return judge_replication(Observed(setup, before), Observed(rerun_setup or setup, after), 0.05)


def simulate(setup, workloads, slowdown, *, shared_noise=False):
    """Five trials a side, 1% apart. `shared_noise` moves a trial's workloads together."""
    chance = random.Random(f"{workloads} {slowdown} {shared_noise}")

    def side(factor):
        def noise():
            return [math.exp(chance.gauss(0, 0.01)) for _ in range(5)]

        common = noise()
        return [
            evidence(20_000 * factor * share for share in (common if shared_noise else noise()))
            for _ in range(workloads)
        ]

    return Counter(judge(setup, side(1), side(slowdown)).verdict for _ in range(CASES))


@pytest.mark.simulation
@pytest.mark.parametrize(
    ("workloads", "shared_noise"), [(1, False), (16, False), (48, False), (16, True)]
)
def test_error_rates(workloads, shared_noise, setup):
    equal = simulate(setup, workloads, 1, shared_noise=shared_noise)
    slower = simulate(setup, workloads, 1.1, shared_noise=shared_noise)
    print(f"equal: {dict(equal)}; 10% slower: {dict(slower)}")
    assert equal["differs"] < 0.01 * CASES and equal["reproduced"] > 0.9 * CASES
    assert slower["reproduced"] < 0.01 * CASES and slower["differs"] > 0.9 * CASES


def with_added_trials(setup, medians):
    made = {"trials": len(medians), "added_trials": len(medians) - 5}
    method = setup.method.model_copy(update=made)
    item = evidence(medians).model_copy(update={"added_trials": method.added_trials})
    return Observed(setup.model_copy(update={"method": method}), [item])


def two_stage_verdicts(setup, slowdown, spread, bad_choices=0):
    """Each side makes the trials that it would by default. A bad choice costs a fifth."""
    chance = random.Random(f"{slowdown} {spread} {bad_choices}")

    def side(factor, most):
        medians = [
            20_000 * factor * math.exp(chance.gauss(0, spread)) * (1.2 if is_bad else 1)
            for is_bad in (chance.random() < bad_choices for _ in range(most))
        ]
        (trials,) = default_trials([[[ns] for ns in medians[:5]]], most)
        return with_added_trials(setup, medians[:trials])

    pairs = ((side(1, 10), side(slowdown, 20)) for _ in range(1000))
    return Counter(judge_replication(*pair, 0.05).verdict for pair in pairs)


@pytest.mark.simulation
@pytest.mark.parametrize(("spread", "bad_choices"), [(0.015, 0), (0.03, 0), (0.01, 0.15)])
def test_error_rates_with_added_and_outlying_trials(spread, bad_choices, setup):
    equal, at_margin, slower = (
        two_stage_verdicts(setup, it, spread, bad_choices) for it in (1, 1.05, 1.1)
    )
    print(f"equal: {dict(equal)}; at the margin: {dict(at_margin)}; 10% slower: {dict(slower)}")
    assert equal["differs"] < 10 and equal["reproduced"] > 600
    # The risk is 5%, and a thousand cases have a standard error of 7.
    assert at_margin["reproduced"] < 65 and slower["reproduced"] < 10


@pytest.mark.simulation
def test_short_kernels_get_the_trials_that_a_rerun_needs(monkeypatch):
    """Nine workloads of 2.8 µs whose trials spread as a real RMSNorm's, on cards 1.2% apart."""
    chance = random.Random(0)

    def sides(factor, most):
        draws = [
            [2800 * factor * math.exp(chance.gauss(0, 0.016)) for _ in range(most)]
            for _ in range(9)
        ]
        counts = default_trials([[[ns] for ns in it[:5]] for it in draws], most)
        return [
            Side.of_typical(it[:trials], trials - 5, THRESHOLDS.rerun_outliers)
            for it, trials in zip(draws, counts, strict=True)
        ]

    def reproduces():
        pairs = zip(sides(1, 10), sides(math.exp(chance.gauss(0, 0.012)), 20), strict=True)
        return all(Ratio(*it, 100).equivalence(0.05, 18, THRESHOLDS) == "within" for it in pairs)

    reproduced = sum(reproduces() for _ in range(CASES))
    monkeypatch.setattr(timing, "_WIDE_NS", THRESHOLDS.gpu_resolution_ns)
    with_fewer = sum(reproduces() for _ in range(CASES))
    print(f"of {CASES}: {reproduced}, and {with_fewer} with trials only to the resolution")
    assert with_fewer < 0.8 * CASES < 0.88 * CASES < reproduced


def test_an_autotuners_rare_bad_choice_settles_nothing_from_format_3_on(setup):
    steady, once_bad = [4700, 4690, 4720, 4660, 4740], [4544, 4544, 5840, 4752, 4545, 4752]
    rules = {"inconclusive": FORMATS[2].thresholds, "reproduced": THRESHOLDS}
    for verdict, thresholds in rules.items():
        under = setup.model_copy(update={"thresholds": thresholds})
        sides = (with_added_trials(under, it) for it in (steady, once_bad))
        assert judge_replication(*sides, 0.05).verdict == verdict


def test_the_trimmed_interval_is_yuens():
    base = [10_000, 10_100, 9_900, 10_150, 9_950, 13_000, 10_050, 9_850, 10_200, 12_500]
    other = [10_700, 10_900, 11_000, 15_000, 10_800, 10_600, 10_950, 10_650, 8_000, 10_850]
    logs = [[math.log(ns) for ns in side] for side in (other, base)]
    expected = stats.ttest_ind(*logs, equal_var=False, trim=0.2).confidence_interval()
    ratio = Ratio(*(Side.of_typical(it, 0, 4) for it in (base, other)), 100)
    assert ratio.interval() == pytest.approx(tuple(map(math.exp, expected)))


def test_interval_is_welchs():
    base, other = [10_000, 10_300, 9_900, 10_150], [10_700, 11_900, 11_000]
    logs = [[math.log(ns) for ns in side] for side in (other, base)]
    expected = stats.ttest_ind(*logs, equal_var=False).confidence_interval()
    assert Ratio.of(base, other, 100).interval() == pytest.approx(tuple(map(math.exp, expected)))


def test_a_difference_below_the_timers_resolution_is_none(setup):
    assert judge(setup, [evidence([800] * 5)], [evidence([864] * 5)]).verdict == "reproduced"
    assert judge(setup, [evidence([8000] * 5)], [evidence([8640] * 5)]).verdict == "differs"


def test_the_trials_that_it_asks_for_settle_it(setup):
    before, noisy = [evidence([20_000, 20_010, 19_990] * 3)], [19_000, 20_000, 21_000]
    first = judge(setup, before, [evidence(noisy)])
    assert first.verdict == "inconclusive"
    longer = noisy * (1 + math.ceil(first.more_trials / 3))
    assert judge(setup, before, [evidence(longer)]).verdict == "reproduced"


def test_no_rerun_can_mend_a_noisy_original(setup):
    verdict = judge(setup, [evidence([15_000, 20_000, 26_000])], [evidence([20_000] * 5)])
    assert (verdict.verdict, verdict.more_trials) == ("inconclusive", None)


def test_correctness_must_match(setup):
    passed, wrong = evidence([20_000] * 5), evidence([], "INCORRECT_NUMERICAL")
    for before, after in ((passed, wrong), (wrong, passed), (wrong, evidence([], "TIMEOUT"))):
        verdict = judge(setup, [passed, before], [passed, after])
        assert (verdict.verdict, verdict.workloads[1].reason) == ("differs", "correctness")
    assert judge(setup, [passed, wrong], [passed, wrong]).verdict == "reproduced"


def test_a_busy_gpu_does_not_refute_a_result(setup):
    busy = evidence([30_000] * 5, disturbances=["foreign_process"])
    assert judge(setup, [evidence([20_000] * 5)], [busy]).verdict == "inconclusive"


def test_other_hardware_protocol_or_clocks_are_not_comparable(setup):
    same = [evidence([20_000] * 5)]
    changes = {
        "hardware": {"host": setup.host.model_copy(update={"cpu": "another"})},
        "protocol": {"method": setup.method.model_copy(update={"protocol": "gated-v1"})},
        "clocks": {"clocks": Clocks(mode="lock", sm_mhz=1500, held=True)},
    }
    for obstacle, change in changes.items():
        verdict = judge(setup, same, same, setup.model_copy(update=change))
        assert (verdict.verdict, verdict.obstacles) == ("not_comparable", [obstacle])
