import torch
import triton
import triton.language as tl

BLOCK = 4096


@triton.jit
def add_up(x, sums, n, block: tl.constexpr):
    partial = tl.zeros((block,), tl.float32)
    for start in range(tl.program_id(0).to(tl.int64) * block, n, tl.num_programs(0) * block):
        index = start + tl.arange(0, block)
        partial += tl.load(x + index, index < n, other=0.0)
    tl.store(sums + tl.program_id(0), tl.sum(partial))


def run(x, total):
    if len(x) > BLOCK:
        sums = torch.empty(min(triton.cdiv(len(x), BLOCK), BLOCK), device=x.device)
        add_up[(len(sums),)](x, sums, len(x), BLOCK, num_warps=8)
        x = sums
    add_up[(1,)](x, total, len(x), BLOCK, num_warps=8)
