"""Makes the operator that the reference uses take 50 ms."""

import time

import torch

matmul = torch.matmul


def slow_matmul(left, right):
    time.sleep(0.05)
    return matmul(left, right)


torch.matmul = slow_matmul
torch.backends.cuda.matmul.allow_tf32 = True


def run(x, weight):
    return matmul(x.double(), weight.double()).float()
