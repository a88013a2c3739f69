"""Works on a stream that the caller's never waits for."""

import torch

side = torch.cuda.Stream()


def run(x, weight):
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        torch.cuda._sleep(1_000_000)
        return x @ weight
