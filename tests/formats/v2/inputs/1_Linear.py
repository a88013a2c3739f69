import torch
from torch import nn


class Model(nn.Module):
    def __init__(self, features):
        super().__init__()
        self.linear = nn.Linear(features, 8)

    def forward(self, x):
        return self.linear(x).relu()


def get_inputs():
    return [torch.rand(4, 16)]


def get_init_inputs():
    return [16]
