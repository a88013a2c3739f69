"""What one queued launch costs in each of twelve processes, on streams and in CUDA graphs.

    python benchmarks/launch_gaps.py

It needs a GPU, and uses nothing of this tool. Each figure is in microseconds.
"""

import os
from collections.abc import Callable
from multiprocessing import get_context
from statistics import median

import torch

PROCESSES, LAUNCHES, STREAMS, GRAPHS = 12, 40, 6, 3


def print_costs(core: int) -> None:
    os.sched_setaffinity(0, {core})
    values = torch.zeros(4096, device="cuda")
    eviction = torch.empty(2**27, dtype=torch.int8, device="cuda")

    def launch() -> None:
        for _ in range(LAUNCHES):
            values.add_(1)

    def sample(work: Callable[[], None]) -> float:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        eviction.zero_()
        torch.cuda._sleep(2_000_000)
        start.record()
        work()
        end.record()
        torch.cuda.synchronize()
        return 1e3 * start.elapsed_time(end) / LAUNCHES

    def cost(work: Callable[[], None]) -> str:
        return f"{median(sample(work) for _ in range(15)):.3f}"

    launch()
    row = ["default stream", cost(launch), "other streams"]
    for _ in range(STREAMS):
        with torch.cuda.stream(torch.cuda.Stream()):
            row.append(cost(launch))
    row.append("graphs")
    for _ in range(GRAPHS):
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            launch()
        row.append(cost(graph.replay))
    print(*row, flush=True)


if __name__ == "__main__":
    cores = sorted(os.sched_getaffinity(0))
    for number in range(PROCESSES):
        core = cores[5 * number % len(cores)]
        (process := get_context("fork").Process(target=print_costs, args=[core])).start()
        process.join()
