import torch


def run(x, weight):
    scale = x.abs().max().item()
    y = (x / scale) @ weight
    if x.is_cuda:
        torch.cuda.synchronize()
    return y * scale
