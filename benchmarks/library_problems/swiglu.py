"""SwiGLU's activation, for liger_kernel.transformers.functional::liger_swiglu."""

import torch

SIZES = {"rows": 2048, "width": 11008}
WORKLOADS = [
    SIZES | {"dtype": dtype, "fused": fused}
    for dtype in (torch.bfloat16, torch.float32)
    for fused in (False, True)
]


def inputs(rows, width, dtype, fused):
    if fused:  # The two halves of one projection's output.
        return torch.randn(rows, 2 * width, dtype=dtype, requires_grad=True).chunk(2, -1)
    return [torch.randn(rows, width, dtype=dtype, requires_grad=True) for _ in range(2)]


def reference(gate, up):
    return torch.nn.functional.silu(gate) * up
