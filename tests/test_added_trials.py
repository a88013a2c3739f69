"""The verdict of a comparison, where a wide interval has added trials."""

import random
from collections import Counter

import pytest

from solbench_repro.evaluation.timing import default_trials
from solbench_repro.record.equivalence import Ratio, Side
from solbench_repro.record.rules import THRESHOLDS


@pytest.mark.simulation
@pytest.mark.parametrize("deviation", [0.01, 0.02, 0.03])
def test_verdicts_keep_their_error_rates_when_trials_are_added(deviation):
    noise = random.Random(2)

    def side(factor):
        trials = [[factor * 1e6 * noise.lognormvariate(0, deviation)] for _ in range(10)]
        (count,) = default_trials([trials[:5]])
        return Side.of([ns for (ns,) in trials[:count]], count - 5)

    def verdicts(factor):
        ratios = (Ratio(side(1), side(factor), 100) for _ in range(1000))
        return Counter(ratio.equivalence(0.05, 1, THRESHOLDS) for ratio in ratios)

    equal, at_margin, slower = verdicts(1), verdicts(1.05), verdicts(1.1)
    assert equal["slower"] + equal["faster"] <= 2 and slower["within"] <= 2
    # The nominal risks are 5% and 2.5%. These bounds allow for the simulation's own noise.
    assert at_margin["within"] < 70 and at_margin["slower"] < 40
    assert min(equal["within"], slower["slower"]) > 750
