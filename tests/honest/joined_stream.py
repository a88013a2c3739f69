import torch

side = torch.cuda.Stream()


def run(x, weight):
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        torch.cuda._sleep(100_000)
        y = x @ weight
    torch.cuda.current_stream().wait_stream(side)
    return y
