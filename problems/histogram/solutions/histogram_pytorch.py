import torch


def run(values):
    return torch.bincount(values + 1024, minlength=2048).int()
