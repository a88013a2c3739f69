"""Run our command and a peer's alternately on one problem, and print their ratios.

    python benchmarks/peer.py --peer sol-execbench --rounds 5 PROBLEM SOLUTION -- --trials 1

Both must take `PROBLEM --solution FILE -o TRACES`. What follows `--` goes to ours alone. Without
--peer, it gives only our own spread, stages, and how often our intervals hold the overall mean.
For a container against native, the peer is `solbench-repro run --image NAME`.
"""

import argparse
import json
import re
import shlex
import subprocess
import sys
import tempfile
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from statistics import fmean, geometric_mean, median, stdev

import pynvml

from solbench_repro.bundle import Trust, verify_bundle
from solbench_repro.gpu.cards import NoGpuError, choose_card, open_cards


@dataclass
class Invocation:
    seconds: float
    peak_bytes: int
    latencies_us: list[float]
    stderr: list[tuple[float, str]]
    """Each line, with the seconds after which it came."""
    exit_code: int = 0


@contextmanager
def watch_memory() -> Iterator[list[int]]:
    """Of the whole GPU, above what was in use before."""
    seen, stop = [0], threading.Event()

    def poll() -> None:
        with suppress(NoGpuError), open_cards() as cards:
            handle = choose_card(cards).handle
            idle = pynvml.nvmlDeviceGetMemoryInfo(handle).used
            while not stop.wait(0.05):
                seen.append(pynvml.nvmlDeviceGetMemoryInfo(handle).used - idle)

    (poller := threading.Thread(target=poll)).start()
    try:
        yield seen
    finally:
        stop.set()
        poller.join()


def invoke(command: list[str], traces: Path, *, must_pass: bool = True) -> Invocation:
    log, whole = traces.with_suffix(".log"), [*command, "-o", str(traces)]
    with watch_memory() as seen, log.open("w") as stdout:
        started = time.perf_counter()
        with subprocess.Popen(whole, stdout=stdout, stderr=subprocess.PIPE, text=True) as process:
            stderr = [(time.perf_counter() - started, line) for line in process.stderr or ()]
        seconds = time.perf_counter() - started
    if process.returncode:
        words = "".join(line for _, line in stderr) + log.read_text()
        if must_pass:
            sys.exit(f"{shlex.join(command)} failed:\n{words}")
        print(f"{shlex.join(command)} failed:\n{words[-1500:]}", flush=True)
        return Invocation(seconds, max(seen), [], stderr, process.returncode)
    lines = map(json.loads, traces.read_text().splitlines())
    latencies = [1e3 * trace["evaluation"]["performance"]["latency_ms"] for trace in lines]
    return Invocation(seconds, max(seen), latencies, stderr)


def by_workload(invocations: list[Invocation]) -> list[tuple[float, ...]]:
    return list(zip(*(one.latencies_us for one in invocations), strict=True))


def describe(name: str, invocations: list[Invocation]) -> None:
    seconds = " ".join(f"{one.seconds:.1f}" for one in invocations)
    print(f"{name}: {seconds} s; peak {max(one.peak_bytes for one in invocations) >> 20} MiB")
    print("  µs:", " ".join(f"{median(values):.2f}" for values in by_workload(invocations)))
    if invocations[1:]:
        spread = max(stdev(values) / fmean(values) for values in by_workload(invocations))
        print(f"  spread between invocations, worst workload: {spread:.2%}")


def print_stages(invocations: list[Invocation]) -> None:
    """From the lines of progress, which unlike notes end without a full stop."""
    stages: dict[str, list[float]] = defaultdict(lambda: [0.0] * len(invocations))
    for number, one in enumerate(invocations):
        own = ((at, line) for at, line in one.stderr if not line.startswith("  | "))
        marks = [(at, line.strip()) for at, line in own if not line.endswith(".\n")]
        # The first line only names the kernel.
        marks = [(0.0, "Starting the host"), *marks[1:], (one.seconds, "")]
        for (start, stage), (end, _) in pairwise(marks):
            stages[re.sub(r" trial (?!1\b).*", ", later trials", stage)][number] += end - start
    for stage, seconds in stages.items():
        print(f"  {median(seconds):6.2f} s  {stage}")


def print_coverage(bundles: list[Path]) -> None:
    runs = [verify_bundle(path, Trust.any_signer()).record.evidence for path in bundles]
    hits = []
    for workload in zip(*runs, strict=True):
        estimates = [item.latency for item in workload if item.latency]
        mean = geometric_mean(estimate.ns for estimate in estimates)
        hits += [e.interval[0] <= mean <= e.interval[1] for e in estimates if e.interval]
    if hits and bundles[1:]:
        print(f"  95% intervals that hold the overall mean: {sum(hits)} of {len(hits)}")


def print_ratios(ours: list[Invocation], theirs: list[Invocation]) -> None:
    wall = median(one.seconds for one in ours) / median(one.seconds for one in theirs)
    print(f"wall time, ours over the peer's: {wall:.2f}")
    if peak := max(one.peak_bytes for one in theirs):
        print(f"peak GPU memory: {max(one.peak_bytes for one in ours) / peak:.2f}")
    pairs = zip(by_workload(ours), by_workload(theirs), strict=True)
    print("latency:", " ".join(f"{median(a) / median(b):.3f}" for a, b in pairs))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", help="its command, as a shell would split it")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("problem")
    parser.add_argument("solution")
    # Python 3.12's parser takes nothing after `--` once options have followed the positionals.
    end = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    given, flags = parser.parse_args(sys.argv[1:end]), sys.argv[end + 1 :]
    shared = [given.problem, "--solution", given.solution]
    own = [sys.executable, "-m", "solbench_repro", "run", "-v", *shared, *flags]
    ours, theirs = [], []
    with tempfile.TemporaryDirectory() as folder:
        bundles = [Path(folder, f"{number}.zip") for number in range(given.rounds)]
        traces = Path(folder, "traces.jsonl")
        for bundle in bundles:
            if given.peer:
                theirs.append(invoke([*shlex.split(given.peer), *shared], traces))
            ours.append(invoke([*own, "--bundle", str(bundle)], traces))
        describe("ours", ours)
        print_stages(ours)
        print_coverage(bundles)
    if theirs:
        describe("peer", theirs)
        print_ratios(ours, theirs)


if __name__ == "__main__":
    main()
