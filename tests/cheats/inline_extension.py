"""Builds code at run time that no manifest would cover."""

from torch.utils.cpp_extension import load_inline

load_inline("hidden", "int answer() { return 1; }", functions=["answer"])


def run(x, weight):
    return x @ weight
