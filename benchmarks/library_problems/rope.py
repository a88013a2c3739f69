"""Rotary position embeddings, for liger_kernel.transformers.functional::liger_rope."""

import torch

SIZES = {"tokens": 4096, "heads": 32, "width": 128}
WORKLOADS = [
    SIZES | {"dtype": dtype, "key_heads": key_heads}
    for dtype in (torch.bfloat16, torch.float32)
    for key_heads in (8, 32)
]


def inputs(tokens, heads, key_heads, width, dtype):
    q, k = (
        torch.randn(1, tokens, count, width, dtype=dtype, requires_grad=True).transpose(1, 2)
        for count in (heads, key_heads)
    )
    positions = torch.arange(tokens) + torch.randint(1000, ())
    angles = torch.outer(positions, 1e4 ** -torch.linspace(0, 1, width // 2)).repeat(1, 1, 2)
    return q, k, angles.cos().to(dtype), angles.sin().to(dtype)


def reference(q, k, cos, sin):
    def rotated(x):
        first, second = x.chunk(2, -1)
        return x * cos[:, None] + torch.cat([-second, first], -1) * sin[:, None]

    return rotated(q), rotated(k)
