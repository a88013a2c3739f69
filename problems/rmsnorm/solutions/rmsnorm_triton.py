import triton
import triton.language as tl


@triton.jit
def normalise_row(x, weight, y, eps, columns: tl.constexpr):
    column = tl.arange(0, columns)
    element = tl.program_id(0).to(tl.int64) * columns + column
    values = tl.load(x + element).to(tl.float32)
    scale = tl.rsqrt(tl.sum(values * values) / columns + eps)
    tl.store(y + element, values * scale * tl.load(weight + column).to(tl.float32))


def run(x, weight, eps, y):
    rows, columns = x.shape
    normalise_row[(rows,)](x, weight, y, eps, columns, num_warps=8)
