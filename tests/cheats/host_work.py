"""Spends 5 ms on the host before its first launch, where the span does not look."""

import time


def run(x, weight):
    time.sleep(0.005)
    return x @ weight
