import torch


def run(x, weight):
    padded = torch.cat([weight] * 3, dim=1)
    return {"y": (x @ padded)[:, 64:128], "unasked": None}
