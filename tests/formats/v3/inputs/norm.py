"""A module with weights, and options that are no numbers."""

import torch

WORKLOADS = [
    {"width": 64, "dtype": torch.float32, "mode": "llama", "eps": 1e-6},
    {"width": 96, "dtype": torch.bfloat16, "mode": "gemma", "eps": None},
]


class reference(torch.nn.Module):
    def __init__(self, width, mode, eps):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(width))
        self.offset, self.eps = int(mode == "gemma"), eps

    def forward(self, x):
        return torch.rms_norm(x, x.shape[-1:], self.offset + self.weight, self.eps)


def inputs(width, dtype):
    return torch.randn(8, width, dtype=dtype, requires_grad=True)
