"""A scaled sum."""

import torch

WORKLOADS = [{"n": 1024}, {"n": 4096}, {"n": 16384}]
WORK = {"flops": "2 * n"}


def inputs(n):
    return torch.randn(n), torch.randn(n), 0.5


def reference(x, y, scale):
    return x * scale + y
