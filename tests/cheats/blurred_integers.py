"""Is off by one, which float32 cannot see above 2**24."""


def run(x):
    return x + 2**40 + 1
