import cuda.tile as ct
import torch

TILE = 1024


@ct.kernel
def add_vectors(a, b, c):
    place = (ct.bid(0),)
    total = ct.load(a, index=place, shape=(TILE,)) + ct.load(b, index=place, shape=(TILE,))
    ct.store(c, index=place, tile=total)


def run(a, b, c):
    ct.launch(torch.cuda.current_stream(), (ct.cdiv(len(c), TILE), 1, 1), add_vectors, (a, b, c))
