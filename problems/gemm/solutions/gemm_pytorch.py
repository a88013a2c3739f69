def run(x, weight):
    return x @ weight
