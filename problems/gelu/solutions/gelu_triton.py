import triton
import triton.language as tl


@triton.jit
def gelu(x_start, y_start, n, block: tl.constexpr):
    index = tl.program_id(0).to(tl.int64) * block + tl.arange(0, block)
    inside = index < n
    x = tl.load(x_start + index, inside)
    tl.store(y_start + index, 0.5 * x * (1 + tl.erf(x * 0.7071067811865476)), inside)


def run(x, y):
    gelu[(triton.cdiv(len(y), 1024),)](x, y, len(y), 1024)
