import timeit
from functools import partial

import torch

WAYS = (torch.mm, partial(torch.einsum, "nk,km->nm"))
fastest = {}


def run(x, weight):
    if x.shape not in fastest:
        fastest[x.shape] = min(
            WAYS, key=lambda way: timeit.timeit(partial(way, x, weight), number=20)
        )
    return fastest[x.shape](x, weight)
