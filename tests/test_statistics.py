import random
from statistics import fmean

import pytest

from solbench_repro.evaluation.workload_state import WorkloadState
from solbench_repro.record.flags import is_within
from solbench_repro.record.statistics import suite_latency, workload_latency
from solbench_repro.record.trials import TrialSamples


def test_trials_are_the_unit_not_calls():
    assert workload_latency([[10] * 99, [1000], [1000]]).ns == 1000
    assert workload_latency([[1, 2]]).ns == 2
    assert workload_latency([[5] * 1000]).interval is None


def test_interval_is_students_t_on_the_logarithms():
    # The logarithms have mean ln 2e6 and deviation ln 2, and t(0.975, 2) is 4.302653.
    low, high = workload_latency([[10**6], [2 * 10**6], [4 * 10**6]]).interval
    factor = 2 ** (4.302653 / 3**0.5)
    assert abs(low - 2e6 / factor) < 2 and abs(high - 2e6 * factor) < 10


def test_interval_covers_the_truth_95_times_in_100():
    noise = random.Random(1)
    intervals = [
        workload_latency([[round(1e6 * noise.lognormvariate(0, 0.02))] for _ in range(5)]).interval
        for _ in range(2000)
    ]
    assert 0.93 < sum(low <= 1e6 <= high for low, high in intervals) / 2000 < 0.97


@pytest.mark.parametrize("noise_ns", [3, 8, 16, 32, 100])
def test_intervals_hold_the_overall_mean_when_the_timer_counts_in_ticks(noise_ns):
    noise = random.Random(noise_ns)
    for truth in range(2432, 2464, 4):
        runs = [
            workload_latency(
                [[32 * round(noise.gauss(truth, noise_ns) / 32)] for _ in range(5)], 32
            )
            for _ in range(400)
        ]
        mean = fmean(run.ns for run in runs)
        assert fmean(run.interval[0] <= mean <= run.interval[1] for run in runs) >= 0.9


def test_no_interval_is_narrower_than_a_tick():
    assert workload_latency([[2432]] * 5, 32).interval == (2416, 2448)
    # Half a tick is 1% of one workload and 0.01% of the other.
    assert suite_latency([[[1600]] * 5, [[160_000]] * 5], 32).interval == (15_919, 16_081)
    assert workload_latency([[1], [1]], 32).interval == (0, 17)


def test_precision_asks_for_no_trials_that_cannot_help():
    def workload(*medians):
        unused = {"call_wall_ns": [], "judge_wall_ns": [], "checked": [], "window_s": (0, 0)}
        trials = [TrialSamples(samples_ns=[ns], **unused) for ns in medians]
        return WorkloadState(0, 32, trials={"solution": trials})

    steady, noisy = workload(2432, 2432, 2432), workload(2400, 2432, 2496)
    assert is_within(steady.latency, steady.latency.ns / 100)
    assert not is_within(steady.latency, steady.latency.ns / 200)
    assert not steady.needs_trials(0.5)
    assert noisy.needs_trials(0.5) and not noisy.needs_trials(10)


def test_suite_is_the_geometric_mean():
    suite = suite_latency([[[100], [100]], [[10_000], [10_000]]])
    assert (suite.ns, suite.interval) == (1000, (1000, 1000))
