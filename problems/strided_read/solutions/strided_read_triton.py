import triton
import triton.language as tl


@triton.jit
def read_first_column(x, y, n, stride, block: tl.constexpr):
    row = tl.program_id(0).to(tl.int64) * block + tl.arange(0, block)
    tl.store(y + row, tl.load(x + row * stride, row < n), row < n)


def run(x, y):
    n, stride = x.shape
    read_first_column[(triton.cdiv(n, 1024),)](x, y, n, stride, 1024)
