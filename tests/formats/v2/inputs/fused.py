import torch


def run(x, y, scale):
    return torch.add(y, x, alpha=scale)
