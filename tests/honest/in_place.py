def run(x, weight):
    return x.copy_(x @ weight)
