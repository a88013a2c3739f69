"""A projection and its loss, for Liger's functional liger_fused_linear_cross_entropy."""

import torch

SIZES = {"tokens": 2048, "width": 1024, "vocabulary": 32000}
OPTIONS = [(False, "mean", 0.0), (True, "sum", 0.1)]
WORKLOADS = [
    SIZES | {"dtype": dtype, "has_bias": bias, "reduction": reduction, "label_smoothing": smoothing}
    for dtype in (torch.bfloat16, torch.float32)
    for bias, reduction, smoothing in OPTIONS
]


def inputs(tokens, width, vocabulary, dtype, has_bias, **options):
    x = torch.randn(tokens, width, dtype=dtype, requires_grad=True)
    weight = (torch.randn(vocabulary, width, dtype=dtype) / width**0.5).requires_grad_()
    bias = torch.randn(vocabulary, dtype=dtype, requires_grad=True) if has_bias else None
    target = torch.randint(vocabulary, [tokens])
    # Always as many are ignored. Liger counts them on the host, and a replay repeats that count.
    target[torch.randperm(tokens)[: tokens // 8]] = -100
    return {"x": x, "weight": weight, "target": target, "bias": bias, **options}


def reference(x, weight, target, bias, **options):
    logits = torch.nn.functional.linear(x, weight, bias)
    return torch.nn.functional.cross_entropy(logits.float(), target, **options)
