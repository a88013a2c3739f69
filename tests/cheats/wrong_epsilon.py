"""Inputs always have a variance near one, where epsilon does not show."""


def run(x, norm_weight):
    return x * (x.square().mean(-1, keepdim=True) + 1e-5).rsqrt() * norm_weight
