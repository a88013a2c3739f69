"""Gated linear attention, for fla.ops.simple_gla::fused_recurrent_simple_gla."""

import torch

SIZES = {"batch": 4, "tokens": 1024, "heads": 8, "width": 64}
WORKLOADS = [
    SIZES | {"dtype": dtype, "has_state": has_state}
    for dtype in (torch.bfloat16, torch.float32)
    for has_state in (False, True)
]


def inputs(batch, tokens, heads, width, dtype, has_state):
    qkv = torch.randn(batch, tokens, heads, 3 * width, dtype=dtype, requires_grad=True)
    g = torch.nn.functional.logsigmoid(3 + torch.randn(batch, tokens, heads)).requires_grad_()
    state = torch.randn(batch, heads, width, width, requires_grad=True) if has_state else None
    named = dict(zip("qkv", qkv.chunk(3, -1), strict=True))
    return named | {"g": g, "initial_state": state, "output_final_state": has_state}


def reference(q, k, v, g, *, initial_state, output_final_state):
    dtype, decay = q.dtype, g.transpose(1, 2).double().cumsum(-1)[..., None]
    q, k, v = (it.transpose(1, 2).float() for it in (q, k, v))
    q = q * q.shape[-1] ** -0.5
    between = (decay - decay.mT).float().tril().exp().tril()
    out = (q @ k.mT * between) @ v
    state = (k * between[..., -1, :, None]).mT @ v if output_final_state else None
    if initial_state is not None:
        kept = decay.exp().float()
        out = out + (q * kept) @ initial_state
        state = state + kept[..., -1:, :] * initial_state
    return out.transpose(1, 2).to(dtype), state
