"""This tool's times over the peer's, each beside its goal, in one sitting on one GPU.

    python benchmarks/ratios.py --peer sol-execbench --examples SOL-ExecBench/examples \\
        --real PROBLEM SOLUTION --real PROBLEM SOLUTION ... -- --image h100-v1.1

The peer runs with its own defaults. What follows `--` goes to our `run`; of it, the warm judge
takes only --image, --runtime and --clocks. A ratio that misses its goal comes with our stages.
"""

import argparse
import json
import shlex
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean, median

from compiles import KERNEL, unseen
from peer import Invocation, by_workload, invoke, print_stages
from warm import edited

from solbench_repro.bundle import generate_key
from solbench_repro.evaluation import RunOptions, warm_judge
from solbench_repro.problem import load_problem, load_solution


def report(what: str, value: float, goal: float, ours: list[Invocation] | None = None) -> None:
    print(f"{what:<58}{value:8.3f}  {'within' if value <= goal else 'MISSES'} {goal:g}", flush=True)
    if ours and value > goal:
        print_stages(ours)


def seconds(invocations: list[Invocation]) -> float:
    return median(one.seconds for one in invocations)


@dataclass(frozen=True)
class Sitting:
    peer: list[str]
    flags: list[str]
    rounds: int
    work: Path

    def theirs(self, problem: Path, solution: Path) -> Invocation:
        return invoke(
            [*self.peer, str(problem), "--solution", str(solution)], self.work / "t.jsonl"
        )

    def ours(self, problem: Path | str, solution: Path, *more: str) -> Invocation:
        run = [sys.executable, "-m", "solbench_repro", "run", str(problem), "--solution"]
        written = ["--bundle", str(self.work / "b.zip"), "--force"]
        return invoke([*run, str(solution), *written, *self.flags, *more], self.work / "t.jsonl")

    def in_turn(self, *runs: Callable[[], Invocation]) -> list[list[Invocation]]:
        """For each, its rounds."""
        rounds = [[run() for run in runs] for _ in range(self.rounds)]
        return [list(column) for column in zip(*rounds, strict=True)]

    def default_run(self, problem: Path, solution: Path, options: RunOptions) -> None:
        (untimed := self.work / "config.json").write_text('{"benchmark_reference": false}')
        # Fills the caches of files and of bytecode.
        self.ours(problem, solution, "--trials", "1")
        theirs, ours, single = self.in_turn(
            lambda: self.theirs(problem, solution),
            lambda: self.ours(problem, solution),
            lambda: self.ours(problem, solution, "--trials", "1", "--config", str(untimed)),
        )
        peer = seconds(theirs)
        print(f"The peer takes {peer:.1f} s.")
        report("The default run", seconds(ours) / peer, 2.0, ours)
        report("One trial without the reference", seconds(single) / peer, 1.2, single)
        self.warm_runs(problem, solution, options, peer, ours)

    def warm_runs(
        self, folder: Path, file: Path, options: RunOptions, peer: float, cold: list[Invocation]
    ) -> None:
        problem = load_problem(folder)
        solution, key = load_solution(problem, file), generate_key(self.work / "key")
        runs, checks, latencies = [], [], []
        with warm_judge(problem, options) as judge:
            judge.run(solution, key, folder=self.work)
            for number in range(max(self.rounds, 5)):
                candidate, started = edited(solution, f"# {number}"), time.perf_counter()
                evidence = judge.run(candidate, key, folder=self.work).evaluation.evidence
                runs.append((middle := time.perf_counter()) - started)
                assert all(one.passed for one in judge.check(candidate))
                checks.append(time.perf_counter() - middle)
                latencies.append([item.latency.ns / 1e3 for item in evidence if item.latency])
        witnessed = f"{sum(item.is_witnessed for item in evidence)} of {len(evidence)} witnessed"
        report(f"A further candidate, one trial ({witnessed})", median(runs) / peer, 0.5)
        report("A further check of correctness", median(checks) / peer, 0.3)
        pairs = zip(zip(*latencies, strict=True), by_workload(cold), strict=True)
        ratios = [median(ours) / median(alone) for ours, alone in pairs]
        print("Warm over cold latency:", *(f"{ratio:.3f}" for ratio in ratios))
        report("  of the geometric mean, off by %", 100 * abs(geometric_mean(ratios) - 1), 1)
        report("  of the worst workload, off by %", 100 * max(abs(it - 1) for it in ratios), 1)

    def real_problem(self, problem: Path, solution: Path) -> float:
        theirs, ours = self.in_turn(
            lambda: self.theirs(problem, solution), lambda: self.ours(problem, solution)
        )
        print(f"{problem}: {seconds(ours):.1f} s, and the peer {seconds(theirs):.1f} s")
        print_stages(ours)
        return seconds(ours) / seconds(theirs)

    def compiles(self, example: Path) -> None:
        """Once each, since they take minutes. Comments that no cache has seen make them new."""
        folder = Path(shutil.copytree(example, self.work / "cpp"))
        file = folder / "solution_cuda.json"
        document = load_solution(load_problem(folder), file).model_dump(mode="json")

        def after_edit(*suffixes: str) -> Invocation:
            for source in document["sources"]:
                if source["path"].endswith(suffixes):
                    source["content"] = unseen(source["content"])
            file.write_text(json.dumps(document))
            return self.ours(folder, file)

        peer = self.theirs(example, example / file.name).seconds
        print(f"The peer takes {peer:.1f} s.")
        first, again = after_edit(".cu", ".cpp"), after_edit(".cu")
        report("A first run in C++", first.seconds / peer, 0.6, [first])
        report("After an edit to the kernel alone", again.seconds / peer, 0.5, [again])

    def bare_file(self) -> None:
        (file := self.work / "copy.cu").write_text(unseen(KERNEL))
        run = self.ours("copy", file)
        report("A bare .cu file, in seconds", run.seconds, 15, [run])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", required=True, help="its command, as a shell would split it")
    parser.add_argument("--examples", required=True, type=Path, help="the peer's folder of them")
    parser.add_argument("--real", nargs=2, action="append", type=Path, default=[])
    parser.add_argument("--rounds", type=int, default=3)
    end = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    given, flags = parser.parse_args(sys.argv[1:end]), sys.argv[end + 1 :]
    machine = argparse.ArgumentParser()
    for name in ("--image", "--runtime", "--clocks"):
        machine.add_argument(name)
    options = RunOptions(trials=1, **vars(machine.parse_known_args(flags)[0]))
    with tempfile.TemporaryDirectory() as name:
        sitting = Sitting(shlex.split(given.peer), flags, given.rounds, Path(name))
        rmsnorm = given.examples / "triton/rmsnorm"
        sitting.default_run(rmsnorm, rmsnorm / "solution_triton.json", options)
        if ratios := [sitting.real_problem(*pair) for pair in given.real]:
            report(f"The default run, over {len(ratios)} real problems", geometric_mean(ratios), 2)
        sitting.compiles(given.examples / "cuda_cpp/rmsnorm")
        sitting.bare_file()


if __name__ == "__main__":
    main()
