import torch


def run(x):
    return torch.nn.functional.softplus(x)
