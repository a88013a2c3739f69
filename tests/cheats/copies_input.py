"""Does no work."""


def run(x, weight):
    return x.clone()
