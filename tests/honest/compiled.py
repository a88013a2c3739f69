import torch


@torch.compile
def run(x, weight):
    return (x.unsqueeze(2) * weight).sum(1)
