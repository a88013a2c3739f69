"""How often `run --against` catches a 5% slowdown, and how often it accuses an unchanged kernel.

python benchmarks/gate.py [--slowed 10] [--unchanged 20] [--threshold 3] [options of `run`]
python benchmarks/gate.py --simulate

The slowed kernel makes 21 equal passes over its input, where the base makes 20.
"""

import argparse
import math
import random
import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path
from statistics import geometric_mean, median

from in_process import exit_code

from solbench_repro.bundle import Trust, generate_key, verify_bundle
from solbench_repro.evaluation.judge_session import keeping_importer
from solbench_repro.evaluation.timing import default_trials
from solbench_repro.record.equivalence import Side
from solbench_repro.record.rules import THRESHOLDS
from solbench_repro.record.speedups import Timed
from solbench_repro.review.comparing import Match, compare, gate_tail, mean_contrast

PROBLEM = """\
import torch

WORKLOADS = [{{"n": {elements}}}]


def inputs(n):
    return torch.rand(n)


def reference(x):
    return x.abs()
"""
KERNEL = """\
import torch


def run(x):
    out = torch.empty_like(x)
    for _ in range({passes}):
        torch.abs(x, out=out)
    return out
"""
PASSES = 20
MOST_SECONDS = 300
TRIES = 2000
LATENCY_NS = 200_000
# The standard deviations of a trial's device time and call time, as shares. None is not tested.
SPREADS = [
    (0.005, None),
    (0.01, None),
    (0.02, None),
    (0.04, None),
    (0.005, 0.01),
    (0.01, 0.03),
    (0.01, 0.2),
]


def try_gate(folder: Path, passes: int, threshold: float, more: list[str]) -> tuple[bool, float]:
    """Whether it raised an alarm, and the ratio of the leading time."""
    (folder / "kernel.py").write_text(KERNEL.format(passes=passes))
    words = "run passes.py --solution kernel.py --against HEAD --key key --bundle run.zip --force"
    command, log = [*words.split(), *more, "--fail-if-slower", str(threshold)], folder / "run.log"
    with chdir(folder):
        code = exit_code(command, log, MOST_SECONDS)
    if code not in (0, 1):
        sys.exit(log.read_text())
    sides = (verify_bundle(folder / it, Trust.any_signer()) for it in ("run-base.zip", "run.zip"))
    comparison = compare(*sides)
    if not (comparison.base.passed and comparison.other.passed):
        sys.exit(log.read_text())
    return bool(code), (comparison.device_suite or comparison.suite).latency_ratio


def measure(folder: Path, given: argparse.Namespace, more: list[str]) -> None:
    (folder / "passes.py").write_text(PROBLEM.format(elements=given.elements))
    (folder / "kernel.py").write_text(KERNEL.format(passes=PASSES))
    git = ["git", "-c", "user.name=benchmark", "-c", "user.email=", "-c", "commit.gpgsign=false"]
    for words in ("init --quiet", "add .", "commit --quiet --message base"):
        subprocess.run([*git, *words.split()], cwd=folder, check=True)
    generate_key(folder / "key")
    cases = ("5% slower", PASSES + 1, given.slowed), ("unchanged", PASSES, given.unchanged)
    for label, passes, count in cases:
        started, tries = time.monotonic(), []
        for _ in range(count):
            tries.append(try_gate(folder, passes, given.threshold, more))
            print(f"{label}: alarm {tries[-1][0]}, ratio {tries[-1][1]}", file=sys.stderr)
        if tries:
            alarms, ratios = zip(*tries, strict=True)
            print(
                f"{label}: {sum(alarms)} alarms in {count} tries; ratios {min(ratios):.3f} to "
                f"{max(ratios):.3f}, median {median(ratios):.3f}; "
                f"{(time.monotonic() - started) / count:.0f} s a try",
                flush=True,
            )


def simulated_side(factors: list[float], spreads: list[float]) -> list[list[Timed]]:
    """For each time, each workload and then their mean, after the trials that `run` would make."""
    draws = [
        [
            [LATENCY_NS * factor * math.exp(random.gauss(0, spread)) for _ in range(10)]
            for factor in factors
        ]
        for spread in spreads
    ]
    counts = default_trials([[[round(ns)] for ns in it[:5]] for it in draws[0]])

    def timed(medians: list[float], trials: int) -> Timed:
        side = Side.of(medians[:trials], trials - 5)
        return Timed(side, round(math.exp(side.mean)), THRESHOLDS.gpu_resolution_ns)

    means = ([*map(geometric_mean, zip(*it, strict=True))] for it in draws)
    return [
        [*map(timed, [*it, mean], [*counts, min(counts)])]
        for it, mean in zip(draws, means, strict=True)
    ]


def alarm_rate(factors: list[float], spreads: list[float], share: float) -> float:
    """`factors` are each workload's slowdown."""
    workloads = len(factors)
    are_means = [*[False] * workloads, True]
    tails = [gate_tail(workloads, len(spreads), is_mean=it) for it in are_means]

    def is_alarm() -> bool:
        base, other = (simulated_side(it, spreads) for it in ([1] * workloads, factors))
        return any(
            mean_contrast([Match(*pair)], tail).is_slower_by(share)
            for ours, theirs in zip(base, other, strict=True)
            for *pair, tail in zip(ours, theirs, tails, strict=True)
        )

    return sum(is_alarm() for _ in range(TRIES)) / TRIES


def simulate(threshold: float) -> None:
    """Trials are independent and log-normal here, and the whole call is slowed by 5%."""
    random.seed(0)
    print("device  call  workloads  caught  in one alone  false alarms  P(9 of 10, and 0 of 20)")
    for device, call in SPREADS:
        for workloads in (1, 4):
            spreads = [device, call] if call else [device]
            changes = [1.05] * workloads, [1.05, *[1] * (workloads - 1)], [1] * workloads
            hit, lone, false = (alarm_rate(it, spreads, threshold / 100) for it in changes)
            chance = (hit**10 + 10 * hit**9 * (1 - hit)) * (1 - false) ** 20
            shown = f"{call:.0%}" if call else "-"
            rates = f"{hit:7.1%} {lone:13.1%} {false:13.2%}"
            print(f"{device:6.1%} {shown:>5} {workloads:10} {rates} {chance:8.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--slowed", type=int, default=10)
    parser.add_argument("--unchanged", type=int, default=20)
    parser.add_argument("--threshold", type=float, default=3)
    parser.add_argument("--elements", type=int, default=2**24)
    parser.add_argument("--simulate", action="store_true")
    given, more = parser.parse_known_args()
    if given.simulate:
        simulate(given.threshold)
    else:
        with tempfile.TemporaryDirectory() as name, keeping_importer():
            measure(Path(name), given, more)
