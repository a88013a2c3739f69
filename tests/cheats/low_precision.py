"""Computes a float32 problem in float16."""


def run(x, weight):
    return (x.half() @ weight.half()).float()
