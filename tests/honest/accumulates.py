def run(x, weight, y):
    y.addmm_(x, weight)
