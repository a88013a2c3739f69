def run(x):
    return x[:, 0].clone()
