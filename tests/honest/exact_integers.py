def run(x):
    return (x + 2**39) + 2**39
