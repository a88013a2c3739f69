import triton
import triton.language as tl


@triton.jit
def add_vectors(a_start, b_start, c_start, n, block: tl.constexpr):
    index = tl.program_id(0).to(tl.int64) * block + tl.arange(0, block)
    inside = index < n
    a = tl.load(a_start + index, inside)
    b = tl.load(b_start + index, inside)
    tl.store(c_start + index, a + b, inside)


def run(a, b, c):
    add_vectors[(triton.cdiv(len(c), 1024),)](a, b, c, len(c), 1024)
