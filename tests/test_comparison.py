"""When an output is correct."""

from math import inf, nan

import pytest
import torch

from solbench_repro.sandbox.judge import comparison
from solbench_repro.sandbox.shared import sealing
from solbench_repro.sandbox.shared.devices import CpuDevice
from solbench_repro.sandbox.shared.layouts import lay_out, view
from solbench_repro.sandbox.wire.plans import ErrorBounds
from solbench_repro.sandbox.wire.verdicts import Failure

DEFAULTS = {
    "atol": 0.01,
    "rtol": 0.01,
    "integer_rtol": 0,
    "matched_ratio": 0.99,
    "error_cap": None,
    "allow_negative_inf": False,
}


def compare(actual, expected, dtype=torch.float32, **tolerance):
    pair = ([torch.tensor(values, dtype=dtype)] for values in (actual, expected))
    return comparison.compare_outputs(["y"], *pair, ErrorBounds(**DEFAULTS | tolerance))


def refusal(*arguments, **options):
    with pytest.raises(Failure) as failure:
        compare(*arguments, **options)
    return vars(failure.value.errors)


def test_errors_are_the_largest_absolute_and_relative():
    errors = compare([100.5, 0.005], [100.0, 0.0])
    assert (errors.max_absolute_error, errors.max_relative_error) == pytest.approx((0.5, 0.5))


def test_matched_ratio_and_cap(monkeypatch):
    monkeypatch.setattr(comparison, "_CHUNK_ELEMENTS", 7)
    assert compare([1.0] * 199 + [9.0], [1.0] * 200).matched_ratio == 0.995
    assert refusal([1.0] * 197 + [9.0] * 3, [1.0] * 200)["matched_ratio"] == 0.985
    assert refusal([1.0] * 199 + [9.0], [1.0] * 200, error_cap=7.9)["max_absolute_error"] == 8


def test_non_finite_values_fail_even_where_both_agree():
    assert refusal([nan, inf], [nan, inf])["has_nan"]
    assert refusal([1.0], [nan])["has_nan"]
    assert refusal([-inf], [-inf])["has_inf"]


@pytest.mark.parametrize(
    ("actual", "expected", "words"),
    [
        ([nan], [1.0], "it holds NaN"),
        ([1.0], [nan], "only the reference's holds NaN"),
        ([-inf], [1.0], "it holds an infinity"),
        ([-inf, -1e4], [-inf, -inf], "it lacks the reference's infinity"),
    ],
)
def test_the_message_says_whose_value_is_not_finite(actual, expected, words):
    with pytest.raises(Failure, match=words):
        compare(actual, expected, allow_negative_inf=True)


def test_negative_infinity_can_be_exempt():
    assert compare([-inf, 1.0], [-inf, 1.0], allow_negative_inf=True).max_absolute_error == 0
    assert compare([-inf], [-inf], allow_negative_inf=True).matched_ratio == 1
    assert refusal([-inf, 1.0], [0.0, 1.0], allow_negative_inf=True)["has_inf"]
    masked = [-inf] * 999
    assert refusal([*masked, 2.0], [*masked, 1.0], allow_negative_inf=True)["matched_ratio"] == 0


def test_all_zeros_fail_however_small_the_answer():
    assert refusal([0.0, 0.0], [3e-4, 4e-4])["max_absolute_error"] == pytest.approx(5e-4)
    assert compare([0.0], [0.0], atol=0).max_relative_error == 0


def test_wide_types_are_not_blurred():
    assert refusal([2**62 + 1], [2**62], torch.int64)["max_absolute_error"] == 1
    assert compare([1005], [1000], torch.int32, integer_rtol=0.01).max_absolute_error == 5
    assert refusal([1 + 1e-9], [1.0], torch.float64, atol=1e-12, rtol=0)["matched_ratio"] == 0


def test_sealed_inputs_show_nothing_and_open_whole(monkeypatch, tmp_path):
    monkeypatch.setattr(sealing, "_CHUNK_BYTES", 512)
    tensors = [torch.zeros(300), torch.randn(9, 31).t(), torch.arange(5, dtype=torch.int8)]
    layouts, size = lay_out(tensors)
    inbox, arena = torch.zeros(2, size, dtype=torch.uint8).unbind()
    sealing.seal(CpuDevice(tmp_path), tensors, layouts, inbox, key=7)
    assert (inbox[:1200] == 0).sum() < 30
    sealing.unseal(inbox, arena := arena.clone(), key=7)
    assert all(
        torch.equal(view(at, arena), sent) for at, sent in zip(layouts, tensors, strict=True)
    )
