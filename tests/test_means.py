"""Outputs whose elements all lie near one value, so that a fitted bound could hide a lost term."""

from pathlib import Path

import pytest

from support.problems import in_process

PROBLEM = """
import torch
import torch.nn.functional as F

WORKLOADS = [{{"dtype": getattr(torch, name)}} for name in {dtypes}]

def inputs(dtype):
    {inputs}

def reference(a, b):
    return {reference}
"""
BOTH, FLOAT16, BFLOAT16 = ("float16", "bfloat16"), ("float16",), ("bfloat16",)
LOGITS = (
    "b = torch.randint(32000, [64]); b[::8] = -100; return torch.randn(64, 32000, dtype=dtype), b"
)
POSITIVE = "return torch.rand(16, 4096, dtype=dtype), torch.rand(4096, 16, dtype=dtype)"
FLAT = "return torch.rand(8, 4650, dtype=dtype) / 2, torch.ones(1, 1, dtype=dtype)"
LOSSES = "F.cross_entropy(a, b, reduction='none')"
WIDE_LOSSES = "F.cross_entropy(a.float(), b, reduction='none').to(a.dtype)"
MEAN, WIDE_MEAN = "F.cross_entropy(a, b)", "F.cross_entropy(a.float(), b).to(a.dtype)"
TERMS = "((a[:, :{}]{}.logsumexp(1) - a[range(64), b.clamp_min(0)]) * (b >= 0))"
SHORT = TERMS.format(28000, ".float()")


def tried(inputs, reference, solution, dtypes, expect):
    Path("sum.py").write_text(PROBLEM.format(dtypes=dtypes, inputs=inputs, reference=reference))
    header = "import torch\nimport torch.nn.functional as F\n"
    Path("mine.py").write_text(f"{header}\ndef run(a, b):\n    return {solution}\n")
    done = in_process("try", "sum.py", "--solution", "mine.py", "--device", "cpu", expect=expect)
    return " ".join(done.stdout.replace("|", "").split())


@pytest.mark.parametrize(
    ("inputs", "reference", "solution", "dtypes", "words"),
    [
        (LOGITS, LOSSES, f"{SHORT}.to(a.dtype)", BOTH, "too small"),
        (LOGITS, WIDE_MEAN, f"({SHORT}.sum() / 56).to(a.dtype)", FLOAT16, "too small"),
        (POSITIVE, "a @ b", "a[:, :-32] @ b[:-32]", FLOAT16, "too small"),
        (POSITIVE, "-a @ b", "-a @ b - a[:, :32] @ b[:32]", FLOAT16, "too large"),
    ],
    ids=["each loss", "the mean loss", "a lost tile", "a tile counted twice"],
)
def test_a_lost_or_repeated_part_of_a_sum_fails(inputs, reference, solution, dtypes, words):
    said = tried(inputs, reference, solution, dtypes, expect=1)
    assert f"0 of {len(dtypes)} workloads passed" in said
    assert "within the bound, but their mean is" in said and words in said


@pytest.mark.parametrize(
    ("inputs", "reference", "solution"),
    [
        (LOGITS, LOSSES, WIDE_LOSSES),
        (LOGITS, WIDE_LOSSES, TERMS.format(32000, "")),
        (LOGITS, WIDE_MEAN, MEAN),
        (POSITIVE, "a @ b", "sum(x @ y for x, y in zip(a.chunk(8, 1), b.chunk(8)))"),
    ],
    ids=["wider", "narrower", "torch's own mean", "split sums"],
)
def test_another_order_of_roundings_passes(inputs, reference, solution):
    assert "2 of 2 workloads passed" in tried(inputs, reference, solution, BOTH, expect=0)


@pytest.mark.parametrize("one", ["b", "b.bfloat16()"], ids=["any dtype", "bfloat16 alone"])
def test_the_references_own_rounding_is_not_the_solutions_fault(one):
    """It rounds a logarithm from 8.71 to 8.69, which makes every probability 2% larger."""
    reference = f"a.exp() * (-a.logsumexp(1, True) @ {one}).exp()"
    assert "1 of 1 workloads passed" in tried(FLAT, reference, "a.softmax(1)", BFLOAT16, 0)
