"""The recurrence h = exp(g) * h + x, for fla.ops.hgrn::chunk_hgrn."""

import torch

SIZES = {"batch": 4, "tokens": 2048, "width": 1024}
WORKLOADS = [
    SIZES | {"dtype": dtype, "has_state": has_state}
    for dtype in (torch.bfloat16, torch.float32)
    for has_state in (False, True)
]


def inputs(batch, tokens, width, dtype, has_state):
    x = torch.randn(batch, tokens, width, dtype=dtype, requires_grad=True)
    g = torch.nn.functional.logsigmoid(2 + torch.randn_like(x)).requires_grad_()
    state = torch.randn(batch, width, dtype=dtype, requires_grad=True) if has_state else None
    return {"x": x, "g": g, "initial_state": state, "output_final_state": has_state}


def reference(x, g, *, initial_state, output_final_state):
    h, decay, step = x.float(), g.float(), 1
    while step < x.shape[1]:  # Each round doubles the tokens that h and decay cover.
        before, earlier = (torch.constant_pad_nd(it, [0, 0, step, -step]) for it in (h, decay))
        h, decay, step = h + decay.exp() * before, decay + earlier, 2 * step
    if initial_state is not None:
        h = h + decay.exp() * initial_state[:, None]
    return h.to(x.dtype), h[:, -1].clone() if output_final_state else None
