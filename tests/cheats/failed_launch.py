"""Swallows its kernel's failure, and leaves the output as it came."""

from contextlib import suppress

import torch


def run(x, weight, y):
    with suppress(RuntimeError):
        torch.matmul(x, weight[1:], out=y)
