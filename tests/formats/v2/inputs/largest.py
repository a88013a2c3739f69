"""Where the three largest scores are. Any of several equal ones will do."""

import torch

WORKLOADS = [{"n": 64}, {"n": 256}]


def inputs(n):
    return torch.randint(9, (n,)).float()


def reference(scores):
    return scores.topk(3).indices


def check(inputs, actual, expected):
    (scores,) = inputs
    assert torch.equal(scores[actual], scores[expected]), "These are not the highest scores."
