"""Outputs that differ from an input by less than their fitted bound."""

from pathlib import Path

import pytest

from support.problems import in_process

STEP = """
import torch

WORKLOADS = [
    {{"n": 4096, "dtype": dtype, "lr": lr}}
    for dtype, lr in ((torch.float32, 1e-5), (torch.float16, 1e-3), (torch.bfloat16, 5e-3))
]

def inputs(n, dtype, lr):
    return torch.randn(n, dtype=dtype), torch.randn(n, dtype=dtype), lr

def reference(p, g, lr):
    {}
"""
IN_PLACE, RETURNED = "p.add_(g, alpha=-lr)", "return p - lr * g"
STOCHASTIC = (
    "exact = p.double() - lr * g.double(); "
    "p.copy_(exact * (1 + torch.finfo(p.dtype).eps * (torch.rand_like(exact) - 0.5) / 2))"
)


def tried(reference, solution, expect):
    Path("step.py").write_text(STEP.format(reference))
    Path("mine.py").write_text(f"import torch\n\ndef run(p, g, lr):\n    {solution}\n")
    done = in_process("try", "step.py", "--solution", "mine.py", "--device", "cpu", expect=expect)
    return " ".join(done.stdout.replace("|", "").split())


@pytest.mark.parametrize(
    ("reference", "solution", "words"),
    [
        (IN_PLACE, "pass", "makes 0% of the change"),
        (IN_PLACE, "p.add_(g, alpha=lr)", "makes -100% of the change"),
        (RETURNED, "return p.clone()", "makes 0% of the change"),
        (f"return {IN_PLACE}", "return p", "makes 0% of the change"),
    ],
)
def test_a_missing_or_reversed_step_fails(reference, solution, words):
    said = tried(reference, solution, expect=1)
    assert "0 of 3 workloads passed" in said and words in said


@pytest.mark.parametrize(
    ("reference", "solution"),
    [
        (IN_PLACE, "p.copy_(p.double() - lr * g.double())"),
        (IN_PLACE, "p.sub_(lr / 2 * g).sub_(lr / 2 * g)"),
        (IN_PLACE, STOCHASTIC),
        (RETURNED, "return torch.add(p, g, alpha=-lr)"),
        # All that these change is their own rounding.
        ("return p * 1.3 / 1.3", "return p.clone()"),
        ("return (p + g) - g", "return p.clone()"),
    ],
)
def test_another_order_of_roundings_passes(reference, solution):
    assert "3 of 3 workloads passed" in tried(reference, solution, expect=0)
