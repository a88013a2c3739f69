import triton
import triton.language as tl


@triton.autotune([triton.Config({}, num_warps=warps) for warps in (2, 4)], key=["k"])
@triton.jit
def row_product(x, weight, y, k: tl.constexpr):
    index, row = tl.arange(0, k), tl.program_id(0) * k
    block = tl.load(weight + index[:, None] * k + index[None, :])
    tl.store(y + row + index, tl.sum(tl.load(x + row + index)[:, None] * block, axis=0))


def run(x, weight, y):
    row_product[(len(x),)](x, weight, y, len(weight))
