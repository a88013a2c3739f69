def run(x, y, scale):
    assert len(x) < 10000, "too long"
    return x * scale + y * (len(x) < 2000)
