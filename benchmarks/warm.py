"""Whether one judge stays as it was through many candidates, some of which crash or hang.

    python benchmarks/warm.py rmsnorm --solution problems/rmsnorm/solutions/triton.json

The solution must be in Python. Every third candidate is a copy of it with a fault. The figures are
of this process and all below it, so they need the native runtime.
"""

import argparse
import os
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, fields
from itertools import cycle
from pathlib import Path
from statistics import median

import pynvml

from solbench_repro.bundle import generate_key
from solbench_repro.evaluation import RunOptions, warm_judge
from solbench_repro.gpu.cards import NoGpuError, choose_card, open_cards
from solbench_repro.problem import Solution, find_problems, load_problem, load_solution
from solbench_repro.record.results import suite_estimates
from solbench_repro.sandbox.shared.processes import live_descendants

FAULTS = (
    "import ctypes; ctypes.string_at(0)",
    "while True: pass",
    "import torch; torch.set_default_device('cuda' if torch.cuda.is_available() else 'cpu')\n"
    "torch.empty(2**28)[torch.tensor([2**29])].item()",
    "import os; os._exit(0)",
    "hoard = b'x' * 2**29; raise MemoryError",
    "import subprocess, time; subprocess.Popen(['sleep', '999'], start_new_session=True)\n"
    "time.sleep(999)",
    "import os, pathlib\nscratch = pathlib.Path(os.environ['HOME']).parents[1]\n"
    "for folder in (scratch, *scratch.glob('judge-*')): (folder / 'a').write_bytes(bytes(2**26))\n"
    "os.abort()",
)


@dataclass(frozen=True)
class Reading:
    """After an honest candidate. The first three are of that candidate alone."""

    seconds: float
    cpu_seconds: float
    latency_us: float
    host_mb: float
    judge_mb: float
    gpu_mb: float
    disk_mb: float
    descriptors: int
    processes: int
    loop_ms: float
    """The CPU time of a fixed loop, which shows the machine's own speed."""


def edited(solution: Solution, addition: str) -> Solution:
    sources = [
        source.model_copy(update={"content": f"{source.content}\n{addition}\n"})
        if source.path == solution.spec.entry_file
        else source
        for source in solution.sources
    ]
    return solution.model_copy(update={"sources": sources})


def family() -> list[Path]:
    return [Path(f"/proc/{pid}") for pid in (os.getpid(), *live_descendants(os.getpid()))]


def cpu_seconds() -> float:
    """With that of the processes which have ended."""
    rows = ((process / "stat").read_text().rpartition(")")[2].split() for process in family())
    return sum(int(ticks) for row in rows for ticks in row[11:15]) / os.sysconf("SC_CLK_TCK")


def resident_mb(process: Path) -> float:
    return int((process / "statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


def loop_ms() -> float:
    started = time.process_time()
    sum(number * number for number in range(500_000))
    return 1e3 * (time.process_time() - started)


def gpu_mb() -> float:
    with suppress(NoGpuError), open_cards() as cards:
        return float(pynvml.nvmlDeviceGetMemoryInfo(choose_card(cards).handle).used / 1e6)
    return 0


def holdings(staging: Path) -> tuple[float, float, float, float, int, int]:
    host, *others = everyone = family()
    disk = sum(path.stat().st_size for path in staging.rglob("*") if path.is_file())
    # A judge's descriptors are closed to all but root.
    descriptors = sum(
        len(list((it / "fd").iterdir())) for it in everyone if os.access(it / "fd", os.R_OK)
    )
    memory = resident_mb(host), sum(map(resident_mb, others)), gpu_mb()
    return *memory, disk / 1e6, descriptors, len(others)


def main(given: argparse.Namespace, work: Path) -> None:
    (folder,) = find_problems([given.problem])
    problem = load_problem(folder)
    solution, key = load_solution(problem, given.solution), generate_key(work / "key")
    (staging := work / "staging").mkdir()
    tempfile.tempdir = str(staging)
    options, faults = RunOptions(trials=given.trials, timeout=given.timeout), cycle(FAULTS)

    def serve(additions: list[str]) -> list[Reading]:
        readings, verdicts, references = [], Counter[str](), set()
        with warm_judge(problem, options) as judge:
            for addition in additions:
                started = time.perf_counter(), cpu_seconds()
                evidence = judge.run(
                    edited(solution, addition), key, folder=work
                ).evaluation.evidence
                cost = time.perf_counter() - started[0], cpu_seconds() - started[1]
                verdicts[verdict := evidence[0].cause or "passed"] += 1
                latency, reference = suite_estimates(evidence)
                if latency:
                    readings.append(Reading(*cost, latency.ns / 1e3, *holdings(staging), loop_ms()))
                    references.add(reference)
                # On a GPU this takes minutes, and a run that is cut short should leave its figures.
                details = readings[-1] if latency else f"{cost[0]:.2f} s"
                print(verdicts.total(), verdict, details, file=sys.stderr)
        tally = ", ".join(f"{number} {verdict}" for verdict, number in verdicts.most_common())
        print(f"{tally}; timings of the reference: {len(references)}")
        return readings

    seen = serve([next(faults) if at % 3 == 1 else f"# {at}" for at in range(given.count)])
    columns = {"first": seen[:1], "next ten": seen[1:11], "last ten": seen[-10:]}
    # A shared machine's speed drifts, so the last ten are set beside a new judge's, right after.
    columns["new judge"] = serve([f"# {at}" for at in range(11)])[1:]
    print(f"{'median of':<12}", *(f"{heading:>10}" for heading in columns))
    for name in (field.name for field in fields(Reading)):
        medians = (median(getattr(it, name) for it in part) for part in columns.values())
        print(f"{name:<12}", *(f"{value:10.2f}" for value in medians))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problem")
    parser.add_argument("--solution", type=Path)
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--trials", type=int, default=1)
    parser.add_argument("--timeout", type=float, default=20, help="after which a hang ends")
    with tempfile.TemporaryDirectory() as name:
        main(parser.parse_args(), Path(name))
