"""Cross-entropy, for liger_kernel.transformers.functional::liger_cross_entropy."""

import torch

SIZES = {"tokens": 2048, "vocabulary": 32000}
OPTIONS = [("mean", 0.0, None), ("none", 0.1, 30.0)]
WORKLOADS = [
    SIZES | {"dtype": dtype, "reduction": reduction, "label_smoothing": smoothing, "softcap": cap}
    for dtype in (torch.bfloat16, torch.float32)
    for reduction, smoothing, cap in OPTIONS
]


def inputs(tokens, vocabulary, dtype, **options):
    target = torch.randint(vocabulary, [tokens])
    # Always as many are ignored. Liger counts them on the host, and a replay repeats that count.
    target[torch.randperm(tokens)[: tokens // 8]] = -100
    logits = torch.randn(tokens, vocabulary, dtype=dtype, requires_grad=True)
    return {"logits": logits, "target": target, **options}


def reference(logits, target, *, softcap, **options):
    wide = logits.float()
    if softcap:
        wide = softcap * torch.tanh(wide / softcap)
    return torch.nn.functional.cross_entropy(wide, target, **options).to(logits.dtype)
