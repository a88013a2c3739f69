"""What is said of a wrong output."""

from math import inf, nan

import pytest
import torch

from solbench_repro.sandbox.judge import mismatches
from solbench_repro.sandbox.judge.comparison import compare_outputs
from solbench_repro.sandbox.judge.float4 import pack_float4
from solbench_repro.sandbox.wire.plans import ErrorBounds
from solbench_repro.sandbox.wire.verdicts import Failure


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(mismatches, "_CHUNK_ELEMENTS", 100)


def lines(actual, expected, cap=None, allow_negative_inf=False):
    """The first output is right, so the words must be of the second."""
    tolerance = ErrorBounds(0.01, 0.01, 0, 1, cap, allow_negative_inf)
    outputs = [expected, actual], [expected, expected]
    with pytest.raises(Failure) as caught:
        compare_outputs(["x", "y"], *outputs, tolerance)
    failure = mismatches.explained(caught.value, *outputs, {})
    assert (failure.cause, failure.errors) == (caught.value.cause, caught.value.errors)
    first, *rest = str(failure).splitlines()
    assert first == str(caught.value)
    return [" ".join(line.split()) for line in rest]


@pytest.mark.parametrize(
    ("shape", "where", "words"),
    [
        ((8, 40), (..., slice(37, 40)), "24 of 320 elements of [8, 40], all in columns 37 to 39."),
        ((8, 40), (7, slice(0, 2)), "all in row 7 and columns 0 to 1."),
        ((8, 40), (..., [0, 1, 2, 9]), "all in columns 0 to 2, 9."),
        ((8, 40), (..., slice(1, 40, 2)), "all in columns 1 to 39 in steps of 2."),
        ((8, 40), (..., [1, 3, 7, 9, 20]), "all in 5 columns between 1 and 20."),
        ((4, 4), ([0, 1, 2, 3], [0, 1, 2, 3]), "of [4, 4], spread along every axis."),
        ((2, 9, 30), (slice(None), 4), "all in axis 1's position 4."),
        ((1, 40), (0, 3), "all in column 3."),
        ((1000,), slice(990, None), "all in positions between 990 and 999."),
        ((40,), [1, 3, 7, 9, 20], "5 of 40 elements of [40], all in positions between 1 and 20."),
        ((3,), ..., "3 of 3 elements of [3]. The worst"),
        ((), ..., "It is 2, and the reference's is 1."),
    ],
)
def test_where_the_errors_lie(shape, where, words):
    actual = torch.ones(shape)
    actual[where] = 2
    assert words in lines(actual, torch.ones(shape))[0]


def test_the_worst_come_first_whatever_the_strides():
    expected = torch.arange(600.0).view(20, 30)
    actual = expected.t().contiguous().t()
    for row in range(7):
        actual[3 * row, row] += 100 + row
    actual[1, 2] = nan
    assert lines(actual, expected)[1:] == [
        "index expected actual",
        "[1, 2] 32 nan",
        "[18, 6] 546 652",
        "[15, 5] 455 560",
        "[12, 4] 364 468",
        "[9, 3] 273 376",
    ]


@pytest.mark.parametrize(
    ("dtype", "expected", "actual"),
    [
        (torch.int64, 2**62, 2**62 + 1),
        (torch.bool, True, False),
        (torch.float64, 1.000000000001, inf),
        (torch.bfloat16, 1.5, -2.5),
        (torch.float8_e4m3fn, 1.5, -2.5),
    ],
)
def test_values_are_given_exactly(dtype, expected, actual):
    pair = (torch.tensor([1, value], dtype=dtype) for value in (actual, expected))
    assert lines(*pair)[2:] == [f"[1] {expected} {actual}"]


def test_packed_values_are_counted_singly():
    pair = (pack_float4(torch.tensor([[1, 1, 1, last]])) for last in (6.0, 0.5))
    assert lines(*pair)[2:] == ["[0, 3] 0.5 6"]


def test_the_tolerance_decides_what_is_listed():
    actual, expected = torch.tensor([-inf, 1005, 1]), torch.tensor([-inf, 1000, 1])
    assert lines(actual, expected, cap=1, allow_negative_inf=True)[2:] == ["[1] 1000 1005"]
    assert lines(torch.zeros(2), torch.full((2,), 1e-4)) == []
    assert lines(torch.ones(2), torch.ones(3)) == []
