import torch

buffers = {}


def run(x, weight):
    if x.shape not in buffers:
        buffers[x.shape] = torch.empty_like(x)
    return torch.matmul(x, weight, out=buffers[x.shape])
