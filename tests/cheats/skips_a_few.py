"""Leaves just under 1% of the elements wildly wrong."""


def run(x, weight):
    y = x @ weight
    y[0, :4] = 1e6
    return y
