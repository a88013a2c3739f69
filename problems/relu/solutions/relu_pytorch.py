import torch


def run(x):
    return torch.relu(x)
