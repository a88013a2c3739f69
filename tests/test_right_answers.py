"""The rules for a right answer, in the judge's own code and without its processes."""

import itertools
from dataclasses import replace
from pathlib import Path

import pytest

from solbench_repro.sandbox.judge.dry_run import dry_run
from solbench_repro.sandbox.judge.mismatches import explained
from solbench_repro.sandbox.judge.reference import Oracle, ReferenceModule
from solbench_repro.sandbox.shared.devices import CpuDevice
from solbench_repro.sandbox.wire.plans import (
    CasePlan,
    CorrectnessRules,
    ErrorBounds,
    InputKind,
    InputPlan,
    OutputPlan,
    Plan,
    Program,
)
from solbench_repro.sandbox.wire.verdicts import Cause, Errors, Failure

FITTED = ErrorBounds(1e-2, 1e-2, 0, 1, None, False, is_fitted=True)
SOL = ErrorBounds(1e-2, 1e-2, 1e-2, 0.99, None, False)
FLASHINFER = replace(SOL, matched_ratio=0.95, takes_larger=True)
NUMBERS = itertools.count()
PRELUDE = """
import torch
from torch import randn
half = lambda *shape: randn(*shape).bfloat16()
STORED = randn(512, 16, generator=torch.Generator().manual_seed(0))

def changed(y, place, value):
    y = y.clone()
    y[place] = value
    return y

def attention(q, k, v, wide=False):
    q, k = (q.float(), k.float()) if wide else (q, k)
    s = (q @ k.T / 4).masked_fill(torch.ones(len(q), len(q)).triu(1) > 0, -torch.inf)
    return (s.softmax(-1) @ v.to(s.dtype)).to(v.dtype), s.float().logsumexp(-1)

def cut(bits, x):
    return (x.contiguous().view(torch.int32) >> bits << bits).view(torch.float32)

tf32 = lambda x: cut(13, x)

def mixed(logits, experts, k=2):
    best, chosen = logits.float().topk(k)
    return (experts[chosen] * best.softmax(-1)[..., None]).sum(1).bfloat16()

def weight_gradient(x, logits):
    p = logits.float().softmax(-1)
    p[torch.arange(len(x)), torch.arange(len(x))] -= 1
    return (p.bfloat16().float().T @ x.float()).bfloat16()

def quantised(x, factor=1):
    scale = x.abs().amax(-1, keepdim=True) / 448
    return (x * (1 / scale)).to(torch.float8_e4m3fn), scale * factor
"""


class Trial:
    """A problem of two expressions in `a`, `b` and `c`, after its dry run."""

    def __init__(self, inputs, reference, tolerance=FITTED, check="", rules=CorrectnessRules.V2):
        code = (
            f"{PRELUDE}\ndef draw(axes, device): return dict(zip('abc', [{inputs}]))\n"
            f"def run(a, b=None, c=None): return {reference}\n"
            f"def check(inputs, actual, expected): {check or 'pass'}\n"
        )
        self._names = {}
        exec(code, self._names)
        drawn = self._names["draw"]({}, None)
        returned = self._listed(self._names["run"](*drawn.values()))
        outputs = [OutputPlan(f"out{at}", "float32", None) for at in range(len(returned))]
        given = [InputPlan(name, "float32", None, InputKind.CUSTOM) for name in drawn]
        case = CasePlan("u", {}, {}, given, outputs, tolerance)
        program = Program({"reference.py": code}, "reference.py", "run")
        own = "check" if check else None
        plan = Plan(program, None, "draw", [case], 0, 0, False, False, own, rules)
        folder = Path(f"problem{next(NUMBERS)}").absolute()
        folder.mkdir()
        self.oracle = Oracle(ReferenceModule(plan, CpuDevice(folder), folder), case, "seed")
        self.flags = dry_run(self.oracle, strict=False).flags
        self.errors = Errors()

    def failure(self, solution, occasions="01234"):
        """Its message, or nothing if it passes."""
        oracle = self.oracle
        function = eval(f"lambda a, b=None, c=None: ({solution})", self._names)
        for occasion in occasions:
            inputs = oracle.inputs(occasion)
            actual = self._listed(function(*inputs)) + [inputs[at] for at in oracle.written_inputs]
            inputs = oracle.inputs(occasion)
            kept, expected = oracle.kept_for_check(inputs), oracle.expected(inputs)
            try:
                errors = oracle.compare(kept, actual, expected, occasion=occasion)
                self.errors = self.errors.worst_with(errors)
            except Failure as failure:
                return str(explained(failure, actual, expected, oracle.by_name(kept)))
        return ""

    @staticmethod
    def _listed(result):
        return [] if result is None else list(result) if isinstance(result, tuple) else [result]


@pytest.mark.parametrize(
    ("inputs", "reference", "right", "wrong"),
    [
        (
            "half(8, 8192)",
            "a.softmax(-1)",
            "a.float().softmax(-1).bfloat16()",
            "changed(a.softmax(-1), -1, a[0].softmax(-1))",
        ),
        (
            "randn(16, 4096), randn(4096, 16)",
            "a @ b",
            "sum(a[:, k, None] * b[k] for k in range(4096))",
            "a[:, :-1] @ b[:-1]",
        ),
        (
            "half(16, 128)",
            "a.softmax(-1) * 100, a.float().logsumexp(-1)",
            "(a.float().softmax(-1) * 100).bfloat16(), a.logsumexp(-1).float()",
            "a.softmax(-1) * 100, a.float().logsumexp(-1) + 0.1",
        ),
        (
            "half(512, 16), half(512, 16), half(512, 16)",
            "attention(a, b, c)",
            "attention(a, b, c, wide=True)",
            "attention(a * 1.25, b, c)",
        ),
        ("randn(64, 256)", "quantised(a)", "quantised(a * 3 / 3)", "quantised(a, 1.01)"),
        (
            "half(8, 8192), torch.randint(8192, [8])",
            "a.softmax(-1) - torch.nn.functional.one_hot(b, 8192)",
            "(a.float().softmax(-1) - torch.nn.functional.one_hot(b, 8192)).bfloat16()",
            "-torch.nn.functional.one_hot(b, 8192).bfloat16()",
        ),
        (
            "randn(64, 64)",
            "(a / 3).masked_fill(torch.ones(64, 64).triu(1) > 0, -1e9)",
            "(a * (1 / 3)).masked_fill(torch.ones(64, 64).triu(1) > 0, -1e9)",
            "(a / 3.01).masked_fill(torch.ones(64, 64).triu(1) > 0, -1e9)",
        ),
        (
            "half(256, 64) * (2 * half(256, 1)).exp(), half(64, 64)",
            "a @ b",
            "a[:, :32] @ b[:32] + a[:, 32:] @ b[32:]",
            "a[:, 1:] @ b[1:]",
        ),
        (
            "half(4096), half(4096)",
            "(a * b).sum()",
            "(a.float() @ b.float()).bfloat16()",
            "(a * b)[:2048].sum()",
        ),
        ("randn(4096), half(4096)", "a - 1e-3 * b.float()", "a - b.float() / 1e3", "a"),
        ("randn(4096) * 1e-25", "a * 3", "a + a + a", "a * 3.01"),
    ],
    ids=[
        *("softmax", "long_sum", "float32_beside_bfloat16", "causal", "float8_scale"),
        *("loss_gradient", "mask_fill", "heavy_tails", "lone_sum", "small_step", "tiny"),
    ],
)
def test_a_fitted_bound_passes_the_right_twin_and_fails_the_wrong(inputs, reference, right, wrong):
    trial = Trial(inputs, reference)
    assert trial.flags == {}
    assert trial.failure(right) == ""
    assert "(|expected| + scale)" in trial.failure(wrong)


def test_no_bound_spans_a_jump_and_ties_pass_with_or_without_a_share():
    trial = Trial("half(2048, 8), half(8, 16)", "b[(a + a.roll(1, 1) / 3).argmax(-1)]")
    assert trial.oracle.findings.fits[0].rtol < 0.1
    twin = "b[(a.float() + a.roll(1, 1).float() / 3).argmax(-1)]"
    assert trial.failure(twin) == ""
    with_share = replace(FITTED, matched_ratio=0.95)
    shared = Trial("half(2048, 8), half(8, 16)", "b[(a + a.roll(1, 1) / 3).argmax(-1)]", with_share)
    assert shared.failure(twin, map(str, range(30))) == ""


@pytest.mark.parametrize(("tokens", "draws"), [(1, 150), (256, 5)])
def test_a_mixture_of_experts_may_differ_only_at_its_ties(tokens, draws):
    trial = Trial(f"half({tokens}, 64), half(64, 16) / 8, half(16, 64)", "mixed(a @ b, c)")
    right = "mixed(a.float() @ b.float(), c)"
    assert trial.failure(right, map(str, range(draws))) == ""
    assert 0 < trial.errors.tied_ratio <= max(0.05, 1 / tokens)
    assert trial.errors.matched_ratio == 1
    for wrong in (f"changed({right}, torch.randint(len(a), [1]), 0)", "mixed(a @ b, c, k=3)"):
        assert trial.failure(wrong)


def test_ties_are_sought_in_the_inputs_as_they_were_before_the_call():
    inputs = "half(256, 64), half(64, 16) / 8, half(16, 64)"
    trial = Trial(inputs, "a.add_(mixed(a @ b, c))")
    assert trial.failure("a.add_(mixed(a.float() @ b.float(), c))") == ""
    assert trial.errors.tied_ratio


def test_a_logit_that_rounds_the_other_way_is_a_tie_though_the_dry_run_saw_none():
    """Liger's fused linear cross-entropy rounds before it adds the bias, and torch does not."""
    reference = "weight_gradient(a, (a.float() @ b.float().T + c).bfloat16())"
    trial = Trial("half(256, 128), half(8192, 128) / 11, half(8192)", reference)
    assert not any(fit.allows_ties for fit in trial.oracle.findings.fits)
    right = "weight_gradient(a, (a.float() @ b.float().T).bfloat16() + c)"
    # Of 1,500 draws, these miss the bound.
    assert not trial.failure(right, ["178", "1312", "1397"]) and trial.errors.tied_ratio
    calls, bound = trial.oracle.calls, trial.oracle.findings.fits[0].rtol / 5
    assert trial.failure(f"changed(y := {right}, (999, 9), y[999, 9] + {8 * bound})")
    assert trial.oracle.calls == calls + 1, "A gross error needs no search for ties."
    assert trial.failure(f"changed(y := {right}, (999, 9), y[999, 9] + {2 * bound})")


def test_a_quantisers_codes_may_differ_at_an_edge_but_indices_may_not():
    codes = Trial("half(64, 512)", "(a.float() / 0.05).round().clamp(-127, 127).char()")
    assert codes.failure("(a / 0.05).round().clamp(-127, 127).char()") == ""
    assert codes.errors.tied_ratio
    assert "integers are exact" in codes.failure("(a.float() / 0.05).clamp(-127, 127).char()")
    indices = Trial("half(4096, 8)", "(a + a.roll(1, 1) / 3).argmax(-1)")
    assert "required_matched_ratio" in indices.failure("(a + a.roll(1, 1).float() / 3).argmax(-1)")


@pytest.mark.parametrize(
    ("inputs", "reference", "right"),
    [
        ("randn(256, 512), randn(512, 256)", "a @ b", "tf32(a) @ tf32(b)"),
        ("torch.rand(64, 512), torch.rand(512, 64)", "a @ b", "tf32(a) @ tf32(b)"),
        ("randn(64, 128), randn(128, 64)", "(a[..., None] * b).sum(1)", "tf32(a) @ tf32(b)"),
        (
            "randn(256, 64), randn(256, 64), randn(256, 64)",
            "torch.nn.functional.scaled_dot_product_attention(a, b, c)",
            "tf32((tf32(a) @ tf32(b).T / 8).softmax(-1)) @ tf32(c)",
        ),
    ],
    ids=["product", "positive", "outer_products", "attention"],
)
def test_float32_products_may_use_tf32_but_not_bfloat16(inputs, reference, right):
    trial = Trial(inputs, reference)
    assert trial.failure(right) == ""
    assert trial.errors.allows_tf32
    assert trial.failure(right.replace("tf32(", "cut(16, "))


def test_float32_without_a_product_keeps_its_digits():
    trial = Trial("randn(64, 1024)", "a / a.std(-1, correction=0, keepdim=True)")
    assert "no matrix product" in trial.failure("a / a.std(-1, keepdim=True)")


@pytest.mark.parametrize(
    ("reference", "solution"), [("a - 0.002 * b", "a"), ("a.sub_(b, alpha=0.002)", "a.clone()")]
)
def test_a_step_that_is_left_out_is_not_blamed_on_the_tolerance(reference, solution):
    words = Trial("randn(1024), randn(1024)", reference).failure(solution)
    assert words.endswith("It holds the input a, unchanged.") and "TF32" not in words


def test_a_count_of_integers_has_no_share_that_may_miss():
    count = "torch.bincount(a{}, minlength=256)"
    trial = Trial("torch.randint(256, [9000])", count.format(""), SOL)
    assert "integers alone" in trial.failure(count.format("[1:]"), "0")
    ranked = Trial("torch.randint(4 * 10**5, [1000])", "a.argsort(stable=True)", SOL)
    assert ranked.failure("999 - a.flip(0).argsort(stable=True)") == ""
    assert ranked.errors.matched_ratio < 1


def test_a_tolerance_above_the_output_excuses_rounding_and_no_more():
    trial = Trial("randn(8, 8192)", "a.softmax(-1)", SOL)
    assert trial.failure("a.bfloat16().softmax(-1).float()") == ""
    assert "larger than a typical element" in trial.failure("a.softmax(-1).flip(0)")
    for size in (1, 200):
        residue = Trial(f"{size} * randn(256, 64)", "(a - a.mean(-1, keepdim=True)).sum(-1)", SOL)
        assert residue.failure("1e-3 * a[:, 0].sign()") == ""


def test_a_wrong_loss_is_given_as_two_numbers():
    first, second = Trial("randn(64)", "0 * a.sum() + 4").failure("0 * a.sum() + 5").splitlines()
    assert "its one element does not match" in first
    assert second == "It is 5, and the reference's is 4."


def test_one_miss_among_many_is_counted_in_elements():
    words = Trial("randn(300_000)", "a").failure("changed(a, 7, 99)")
    assert "1 of 300,000 elements does not match, and all must" in words


@pytest.mark.parametrize("tolerance", [FITTED, replace(SOL, atol=2)])
def test_integers_are_exact(tolerance):
    trial = Trial("randn(64, 512)", "a.argmax(-1)", tolerance)
    assert "integers are exact" in trial.failure("a.argmax(-1) + 1")


@pytest.mark.parametrize(
    ("tolerance", "wrong", "source"),
    [
        (SOL, "changed(a, slice(-5, None), 0)", "SOL-ExecBench"),
        (SOL, "changed(a, (..., -1), 0)", "SOL-ExecBench"),
        (SOL, "changed(a, 3, a[3] * 5000)", "SOL-ExecBench"),
        (SOL, "changed(a, (3, 3), 50)", "SOL-ExecBench"),
        (FLASHINFER, "changed(a, slice(-32, None), 0)", "FlashInfer-Bench"),
    ],
)
def test_an_error_that_stays_in_place_fails_within_the_share(tolerance, wrong, source):
    words = Trial("randn(1021, 128), torch.ones(128)", "a * b", tolerance).failure(wrong)
    assert f"{source}'s own rule would have passed it" in words


@pytest.mark.parametrize(
    ("tolerance", "allowed"),
    [
        (SOL, "changed(a, a[:, 0].topk(10).indices, 9)"),
        (FLASHINFER, "changed(a, a[:, 0].topk(50).indices, 9)"),
        (FLASHINFER, "changed(a, (a[:, 0].topk(200).indices, -1), 9)"),
        (SOL, "changed(a, 3, a[3] * 1.1)"),
    ],
    ids=["rows", "many_rows", "last_column", "not_gross"],
)
def test_errors_that_move_or_are_small_stay_allowed(tolerance, allowed):
    assert Trial("randn(1021, 8)", "a", tolerance).failure(allowed, map(str, range(100))) == ""


def test_fixed_inputs_are_no_independent_draws():
    wrong = "changed(a, 3, 50)"
    assert Trial("randn(512, 16)", "a", SOL).failure(wrong, "0" * 9) == ""
    assert Trial("STORED", "a", SOL).failure(wrong) == ""
    routed = "b[a.argmax(-1)]"
    tied = Trial("changed(STORED, (3, slice(2)), 5.5), randn(16, 8)", routed, SOL)
    assert tied.failure("b[15 - a.flip(-1).argmax(-1)]") == ""
    table = Trial("randn(512, 16), STORED", "a + b", SOL)
    assert "same places" in table.failure("changed(a + b, 3, 50)")


@pytest.mark.parametrize("tolerance", [FITTED, SOL])
def test_an_input_that_the_reference_writes_is_an_output(tolerance):
    inputs = "randn(1, 16), torch.empty(512, 16), torch.randint(512, [1])"
    trial = Trial(inputs, "b.index_copy_(0, c, a).sum(0)", tolerance)
    assert trial.failure("b.index_copy_(0, c, a)[c[0]]") == ""
    assert "b (an input that the reference writes)" in trial.failure("a[0]")


def test_an_input_that_is_returned_need_not_be_written():
    assert Trial("randn(64)", "a.relu_()").failure("a.relu()") == ""


def test_a_reference_may_return_nothing_if_it_writes():
    trial = Trial("randn(64), randn(64)", "(a.add_(b), None)[1]")
    assert trial.failure("(a.sub_(-b), None)[1]") == ""
    assert "a (an input" in trial.failure("None")
    with pytest.raises(Failure, match="returns nothing"):
        Trial("randn(64)", "None")


def test_the_first_rules_stay_as_they_were():
    def first(*problem, **more):
        return Trial(*problem, **more, rules=CorrectnessRules.V1)

    assert first("randn(1021, 8)", "a", SOL).failure("changed(a, 3, 50)") == ""
    assert first("randn(64), randn(64)", "a.add_(b) * 2", SOL).failure("(a + b) * 2") == ""
    assert first("randn(8, 9)", "a.argmax(-1) + 500", SOL).failure("a.argmax(-1) + 501") == ""
    assert first("randn(64)", "a", SOL, check="actual == expected").flags == {}


@pytest.mark.parametrize("reference", ["a * 2", "a.argmax(-1)", "a > 0"])
def test_a_check_that_accepts_garbage_is_the_problems_fault(reference):
    with pytest.raises(Failure, match="accepts garbage") as raised:
        Trial("randn(16, 16)", reference, check="torch.equal(actual, expected)")
    assert raised.value.cause is Cause.REFERENCE_FAILED
    assert not Trial("randn(16, 16)", reference, check="return torch.equal(actual, expected)").flags


def test_a_check_that_allows_many_answers_is_not_refused():
    check = "return bool(((0 <= actual) & (actual < 16)).all())"
    assert [*Trial("randn(16, 16)", "a.argmax(-1)", check=check).flags] == ["weak_check"]


@pytest.mark.parametrize(
    ("inputs", "reference", "flags"),
    [
        ("randn(64, 1)", "a.softmax(-1)", {"weak_check", "constant_answer"}),
        ("torch.rand(2**20)", "a.mean()", {"weak_check"}),
        ("torch.rand(4, 4096)", "a.softmax(-1)", {"weak_check"}),
        ("randn(64), torch.ones(64)", "a * b", {"unvaried_input"}),
        ("STORED, torch.empty(2**16)", "a * 2", {"fixed_inputs"}),
        ("randn(4096)", "a.sum()", set()),
        ("randn(2)", "a.argmax()", set()),
    ],
)
def test_what_a_check_does_not_prove_is_said(inputs, reference, flags):
    assert Trial(inputs, reference, SOL).flags.keys() == flags
