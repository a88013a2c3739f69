def run(x):
    return x.clone()
