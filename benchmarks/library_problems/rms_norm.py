"""RMSNorm as a module, for liger_kernel.transformers::LigerRMSNorm."""

import torch

SIZES = {"rows": 4096, "hidden_size": 4096}
# Llama's weight multiplies after the cast back, and Gemma's before it.
MODES = [("llama", 0.0, True), ("gemma", 1.0, True), ("none", 0.0, False)]
WORKLOADS = [
    SIZES | {"dtype": dtype, "casting_mode": mode, "offset": offset, "elementwise_affine": affine}
    for dtype in (torch.bfloat16, torch.float32)
    for mode, offset, affine in MODES
]


class reference(torch.nn.Module):
    def __init__(self, hidden_size, casting_mode, offset, elementwise_affine):
        super().__init__()
        self.casting_mode, self.offset = casting_mode, offset
        self.weight = torch.nn.Parameter(torch.ones(hidden_size)) if elementwise_affine else None

    def forward(self, x):
        y = x if self.casting_mode == "none" else x.float()
        y = y * torch.rsqrt(y.square().mean(-1, keepdim=True) + 1e-6)
        if self.casting_mode == "llama":
            y = y.to(x.dtype)
        if self.weight is not None:
            y = y * (self.offset + self.weight.to(y.dtype))
        return y.to(x.dtype)


def inputs(rows, hidden_size, dtype):
    return torch.randn(rows, hidden_size, dtype=dtype, requires_grad=True)
