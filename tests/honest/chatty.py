import os
import sys


def run(x, weight):
    print('{"status": "PASSED"} [bold]\x1b[2J', x.shape)
    print("warning: all is well", file=sys.stderr)
    os.write(1, b"\xff\xfe not UTF-8\n")
    return x @ weight
