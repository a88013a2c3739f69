import triton
import triton.language as tl


@triton.jit
def multiply_tile(x, weight, y, m, n, k, tile: tl.constexpr, step: tl.constexpr):
    across = tl.cdiv(n, tile)
    row = (tl.program_id(0) // across).to(tl.int64) * tile + tl.arange(0, tile)[:, None]
    column = tl.program_id(0) % across * tile + tl.arange(0, tile)[None, :]
    total = tl.zeros((tile, tile), tl.float32)
    for start in range(0, k, step):
        inner = start + tl.arange(0, step)
        left = tl.load(x + row * k + inner[None, :], (row < m) & (inner[None, :] < k), other=0.0)
        right = tl.load(
            weight + inner[:, None] * n + column, (inner[:, None] < k) & (column < n), other=0.0
        )
        total = tl.dot(left, right, total)
    tl.store(y + row * n + column, total, (row < m) & (column < n))


def run(x, weight, y):
    (m, k), n = x.shape, weight.shape[1]
    tiles = triton.cdiv(m, 128) * triton.cdiv(n, 128)
    multiply_tile[(tiles,)](x, weight, y, m, n, k, 128, 64, num_warps=8, num_stages=3)
