import torch


def run(x, norm_weight):
    return torch.nn.functional.rms_norm(x, norm_weight.shape, norm_weight, 1e-6)
