from concurrent.futures import ThreadPoolExecutor

import torch

pool = ThreadPoolExecutor(4)


def run(x, weight):
    return torch.cat(list(pool.map(lambda rows: rows @ weight, x.chunk(4))))
