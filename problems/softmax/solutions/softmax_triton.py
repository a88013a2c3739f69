import triton
import triton.language as tl


@triton.jit
def softmax_row(x, y, columns, block: tl.constexpr):
    row = tl.program_id(0).to(tl.int64) * columns
    peak, total = -float("inf"), 0.0
    for start in range(0, columns, block):
        column = start + tl.arange(0, block)
        values = tl.load(x + row + column, column < columns, other=-float("inf"))
        new_peak = tl.maximum(peak, tl.max(values))
        total = total * tl.exp(peak - new_peak) + tl.sum(tl.exp(values - new_peak))
        peak = new_peak
    for start in range(0, columns, block):
        column = start + tl.arange(0, block)
        values = tl.load(x + row + column, column < columns)
        tl.store(y + row + column, tl.exp(values - peak) / total, column < columns)


def run(x, y):
    rows, columns = x.shape
    softmax_row[(rows,)](x, y, columns, 4096, num_warps=8)
