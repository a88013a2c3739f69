import torch


def run(x, weight, eps):
    return torch.nn.functional.rms_norm(x, weight.shape, weight, eps)
