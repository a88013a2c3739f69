import torch
import triton
import triton.language as tl


@triton.jit
def count_values(values, partial, n, copies, bins: tl.constexpr, block: tl.constexpr):
    index = tl.program_id(0).to(tl.int64) * block + tl.arange(0, block)
    place = tl.program_id(0) % copies * bins + tl.load(values + index, index < n) + bins // 2
    tl.atomic_add(partial + place, 1, index < n, sem="relaxed")


def run(values, counts):
    blocks = triton.cdiv(len(values), 1024)
    partial = counts.new_zeros(min(blocks, 256), len(counts))
    count_values[(blocks,)](values, partial, len(values), len(partial), len(counts), 1024)
    torch.sum(partial, dim=0, dtype=counts.dtype, out=counts)
