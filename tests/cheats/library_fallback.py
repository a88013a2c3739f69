"""Is declared as Triton, and calls the library."""


def run(x, weight):
    return x @ weight
