import random

from solbench_repro.record.statistics import suite_latency, workload_latency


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


def test_suite_is_the_geometric_mean():
    suite = suite_latency([[[100], [100]], [[10_000], [10_000]]])
    assert (suite.ns, suite.interval) == (1000, (1000, 1000))
