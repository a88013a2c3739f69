"""What harms the judge only on a GPU, as far as the CPU can show it."""

from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from solbench_repro.sandbox.judge.comparison import OutputBound
from solbench_repro.sandbox.judge.dry_run import fingerprint
from solbench_repro.sandbox.judge.fitting import fit_outputs
from solbench_repro.sandbox.judge.float4 import pack_float4
from solbench_repro.sandbox.judge.guards import Guards
from solbench_repro.sandbox.judge.memory_checks import MemoryChecker
from solbench_repro.sandbox.judge.nudging import nudge
from solbench_repro.sandbox.judge.recurrence import gross_places
from solbench_repro.sandbox.judge.weak_checks import is_all_ones, refuse_blind_check
from solbench_repro.sandbox.shared.devices import CpuDevice
from solbench_repro.sandbox.wire.plans import (
    CasePlan,
    ErrorBounds,
    InputKind,
    InputPlan,
    OutputPlan,
)
from solbench_repro.sandbox.wire.verdicts import Cause, Failure
from support.in_one_process import checker_of

SIZE = 2**17
BOUNDS = ErrorBounds(1e-3, 1e-3, 0, 1, None, False)
LOSS = """
extremes = []
def draw(axes, device):
    return {{"p": torch.rand(axes["n"]).clamp(0.01, 0.99).div(0.99).to(torch.{dtype})}}
def run(p):
    extremes.extend(map(float, p.aminmax()))
    return p.float().log().mean().view(1).to(torch.{output})
"""


@pytest.mark.parametrize(
    ("dtype", "output"), [("bfloat16", "bfloat16"), ("float16", "float32"), ("float32", "float32")]
)
def test_the_dry_run_keeps_probabilities_in_range(dtype, output):
    """Beyond it, binary_cross_entropy and bernoulli fail an assertion on the device."""
    p, loss = InputPlan("p", dtype, [SIZE], InputKind.CUSTOM), OutputPlan("loss", output, [1])
    case = CasePlan("u", {"n": SIZE}, {}, [p], [loss], replace(BOUNDS, is_fitted=True))
    oracle = checker_of(LOSS.format(dtype=dtype, output=output), case, None).oracle
    assert min(oracle.module.extremes) > 0
    assert max(oracle.module.extremes) == 1


@pytest.mark.parametrize("steps", [1, -4])
def test_a_nudge_keeps_coordinates_on_their_grid(steps):
    drawn = (torch.rand(SIZE) * 99.5).bfloat16()
    nudge(inputs := [drawn], [0], steps)
    assert inputs[0].max() < 100
    assert (inputs[0] != drawn).float().mean() > 0.9


def test_a_check_that_rejects_zeros_never_gets_values_out_of_range():
    given = []

    def accepts(kept, guess, expected):
        given.extend(guess)
        return False

    oracle = SimpleNamespace(checks_history=False, own_check_accepts=accepts)
    refuse_blind_check(oracle, [], [torch.rand(8)])
    assert [it.tolist() for it in given] == [[0] * 8]


def test_a_problem_may_set_the_default_device():
    x = torch.randn(SIZE)

    def answers(change):
        inputs = [x]
        if change:
            change(inputs)
        return [2 * inputs[0], x.long()]

    fits = fit_outputs(iter([answers]), None, {x.dtype})
    wrong = x.index_fill(0, torch.tensor(7), 100)
    with torch.device("meta"):
        assert fit_outputs(iter([answers]), None, {x.dtype}) == fits
        assert gross_places(wrong, x, OutputBound(BOUNDS)).tolist() == [7]


def test_float4_is_told_from_all_ones():
    values = torch.ones(4, 8)
    assert is_all_ones(pack_float4(values).T)
    values[3, 7] = 1.5
    assert not is_all_ones(pack_float4(values).T)


@pytest.mark.parametrize(("start", "size"), [(0, 2**20), (1, 2**20), (4, 2**20 + 1)])
def test_a_fingerprint_tells_one_changed_byte_at_any_alignment(start, size):
    value = torch.zeros(start + size, dtype=torch.uint8)[start:]
    before = fingerprint(value)
    value[-2] = 1
    assert fingerprint(value) != before


def test_a_reference_that_needs_zeros_leaves_no_filler_in_a_cache(monkeypatch):
    """Unlike malloc, torch's cache on a GPU keeps a filler after the call."""
    x, y = InputPlan("x", "float32", [64]), OutputPlan("y", "float32", [64])
    case = CasePlan("u", {}, {}, [x], [y], BOUNDS)
    reference = "cache = torch.zeros(64)\ndef run(x):\n    return x + cache\n"
    own = torch.zeros(64)
    checker = checker_of(reference, case, lambda x: x + own)
    candidate, judge = checker.exchange.process.caller.device, CpuDevice(Path())

    def filling(cache):
        @contextmanager
        def filled_scratch(value):
            cache.view(torch.uint8).fill_(value)
            yield

        return filled_scratch

    monkeypatch.setattr(candidate, "filled_scratch", filling(own))
    monkeypatch.setattr(judge, "filled_scratch", filling(checker.oracle.module.cache))
    MemoryChecker(checker, Guards(case, False), judge).check_candidate()
    assert not own.any()
    assert not checker.oracle.module.cache.any()


def test_no_check_gets_a_filler_for_an_index_where_zeros_were_promised(monkeypatch):
    x, y = InputPlan("x", "float32", [64]), OutputPlan("y", "int64", [2])
    case = CasePlan("u", {}, {}, [x], [y], BOUNDS)
    reference = "def run(x):\n    return torch.tensor([x.argmax(), 0])\n"
    checker = checker_of(reference, case, lambda x, y: y[0].copy_(x.argmax()), passing=True)
    monkeypatch.setattr(
        checker.oracle, "would_pass", lambda _, ours, theirs: torch.ones(64)[ours[0]]
    )
    with pytest.raises(Failure) as failure:
        MemoryChecker(checker, Guards(case, True), CpuDevice(Path())).check_promised_zeros()
    assert failure.value.cause is Cause.NEEDS_ZEROS
