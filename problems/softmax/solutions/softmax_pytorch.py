def run(x):
    return x.softmax(dim=-1)
