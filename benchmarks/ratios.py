"""This tool's times over the peer's, each beside its goal, in one sitting on one GPU.

    python benchmarks/ratios.py campaign run search overlap --peer sol-execbench \\
        --examples SOL-ExecBench/examples --real FOLDER... --output sitting.jsonl

  campaign  all real problems as one campaign, against a loop over the peer
  run       a default run, and one trial without the reference: RMSNorm and the first five real ones
  search    many candidates for RMSNorm, each checked and given a device time
  overlap   the times of all that --output holds, against a run with --no-overlap
  compiles  the peer's C++ RMSNorm, and a bare .cu file

A real problem's folder holds its solution.json. Every measurement gets a copy of the solution that
neither tool has compiled. Each is added to --output as it ends, and none that is there is repeated,
so one sitting may be several commands. The peer runs with its own defaults. What follows `--` goes
to our `run`; of it, the search takes only --image, --runtime and --clocks.
"""

import argparse
import json
import os
import secrets
import shlex
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import fmean, geometric_mean, median
from typing import Any

from compiles import KERNEL, unseen
from peer import Invocation, invoke, print_stages

from solbench_repro.bundle import Trust, generate_key, read_bundles, verify_bundle
from solbench_repro.choices import Time
from solbench_repro.evaluation import RunOptions, warm_judge
from solbench_repro.problem import load_problem, load_solution
from solbench_repro.record.evidence import WorkloadEvidence

_Row = dict[str, Any]
_RUN_PROBLEMS = 5
_AGREEMENT = 0.01
_TIMED_OUT = 124


class OutOfTime(Exception):
    pass


def report(what: str, value: float, goal: float) -> None:
    print(f"{what:<64}{value:8.3f}  {'within' if value <= goal else 'MISSES'} {goal:g}", flush=True)


def figures(evidence: list[WorkloadEvidence]) -> _Row:
    """For each workload, each trial's median."""
    medians = {
        str(kind): [[median(it.samples_ns) for it in item.trials_of(kind)] for item in evidence]
        for kind in Time
    }
    flags = sorted({str(flag) for item in evidence for flag in item.warnings})
    discarded = sum(len(item.discarded_trials) for item in evidence)
    return medians | {"tick_ns": evidence[0].tick_ns, "flags": flags, "discarded": discarded}


def fresh_copy(source: Path, solution: str, folder: Path) -> Path:
    """Its solution.json is new to every cache. Triton's goes by a kernel's line number too."""
    shutil.copytree(source, folder, ignore=shutil.ignore_patterns("solution*.json"))
    document = json.loads((source / solution).read_text())
    files = load_solution(load_problem(source), source / solution).files
    for file in document["sources"]:
        file["content"] = files[file["path"]]
        if file["path"].endswith(".py"):
            file["content"] = "#\n" * (1 + secrets.randbelow(5000)) + file["content"]
        elif file["path"].endswith((".cu", ".cpp")):
            file["content"] = unseen(file["content"])
    (folder / "solution.json").write_text(json.dumps(document))
    return folder


@dataclass
class Sitting:
    given: argparse.Namespace
    flags: list[str]
    work: Path

    def __post_init__(self) -> None:
        output = self.given.output
        self.rows = [*map(json.loads, output.read_text().splitlines())] if output.exists() else []
        self.deadline = time.monotonic() + self.given.seconds
        self.rmsnorm = self.given.examples / "triton/rmsnorm"

    def once(self, what: str, name: str, measure: Callable[[], _Row], number: int = 0) -> _Row:
        key = {"what": what, "name": name, "number": number}
        if row := next((it for it in self.rows if key.items() <= it.items()), None):
            return row
        if time.monotonic() > self.deadline:
            raise OutOfTime
        self.rows.append(row := key | measure())
        with self.given.output.open("a") as output:
            print(json.dumps(row), file=output)
        print(f"  {what}, {name}: {row['seconds']:.1f} s", flush=True)
        return row

    def copy(self, problem: Path, parent: Path | None = None) -> Path:
        (solution,) = (it.name for it in problem.glob("solution*.json"))
        return fresh_copy(problem, solution, (parent or self.new_folder()) / problem.name)

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.work))

    def timed(self, *command: object) -> Invocation:
        """A workload that fails is printed, and its time counts."""
        limit = f"{max(self.deadline - time.monotonic(), 1):.0f}"
        traces = self.new_folder() / "traces.jsonl"
        done = invoke(["timeout", limit, *map(str, command)], traces, must_pass=False)
        if done.exit_code == _TIMED_OUT:
            raise OutOfTime
        if not traces.exists():
            sys.exit("It wrote no traces, so this point is left out.")
        return done

    def theirs(self, problem: Path, number: int = 0, what: str = "peer") -> float:
        def measure() -> _Row:
            folder = self.copy(problem)
            command = *shlex.split(self.given.peer), folder, "--solution", folder / "solution.json"
            return {"seconds": self.timed(*command).seconds}

        return float(self.once(what, problem.name, measure, number)["seconds"])

    def run(self, *arguments: object) -> float:
        command = sys.executable, "-m", "solbench_repro", "run", *arguments, *self.flags
        done = self.timed(*command, *(["-v"] if self.given.stages else []))
        if self.given.stages:
            print_stages([done])
        return done.seconds

    def ours(self, what: str, problem: Path, *more: object, number: int = 0) -> _Row:
        def measure() -> _Row:
            folder = self.copy(problem)
            files = "--solution", folder / "solution.json", "--bundle", folder / "b.zip"
            seconds = self.run(folder, *files, *more)
            evidence = verify_bundle(folder / "b.zip", Trust.any_signer()).record.evidence
            return {"seconds": seconds, "figures": {problem.name: [figures(evidence)]}}

        return self.once(what, problem.name, measure, number)

    def one_trial(self, what: str, problem: Path, number: int = 0) -> _Row:
        (untimed := self.work / "config.json").write_text('{"benchmark_reference": false}')
        return self.ours(what, problem, "--trials", 1, "--config", untimed, number=number)

    def warm_up(self) -> None:
        """Fills the caches of files and of bytecode, and has Triton build its own module."""
        self.theirs(self.rmsnorm, what="the peer's warm-up")
        self.one_trial("warm-up", self.rmsnorm)

    def campaign(self) -> None:
        def measure() -> _Row:
            tree, out = self.new_folder(), self.work / "campaign"
            for problem in self.given.real:
                self.copy(problem, tree)
            seconds = self.run(tree, "--solution-name", "solution.json", "--out", out)
            bundles = read_bundles([out], Trust.any_signer())
            found = {it.names[0]: [figures(it.record.evidence)] for it in bundles}
            return {"seconds": seconds, "figures": found}

        count = len(self.given.real)
        ours = self.once("campaign", f"{count} problems", measure)["seconds"]
        peer = sum(map(self.theirs, self.given.real))
        report(f"A campaign of {count} problems: {ours:.1f} s over {peer:.1f}", ours / peer, 1.0)

    def default_run(self) -> None:
        def ratios(problem: Path, rounds: int) -> tuple[float, float]:
            seconds = [
                (
                    self.theirs(problem, number),
                    self.ours("run", problem, number=number)["seconds"],
                    self.one_trial("one trial", problem, number)["seconds"],
                )
                for number in range(rounds)
            ]
            peer, whole, single = map(median, zip(*seconds, strict=True))
            return whole / peer, single / peer

        whole, single = ratios(self.rmsnorm, self.given.rounds)
        report("RMSNorm: the default run", whole, 1.5)
        report("RMSNorm: one trial without the reference", single, 0.9)
        if real := [ratios(problem, 1) for problem in self.given.real[:_RUN_PROBLEMS]]:
            whole, single = map(geometric_mean, zip(*real, strict=True))
            report(f"{len(real)} real problems: the default run", whole, 1.5)
            report(f"{len(real)} real problems: one trial without the reference", single, 0.9)

    def search(self) -> None:
        def measure() -> _Row:
            machine = argparse.ArgumentParser()
            for name in ("--image", "--runtime", "--clocks"):
                machine.add_argument(name)
            options = RunOptions(trials=1, **vars(machine.parse_known_args(self.flags)[0]))
            files = [self.copy(self.rmsnorm) / "solution.json" for _ in range(count)]
            key, started, found = generate_key(self.work / "key"), time.perf_counter(), []
            problem = load_problem(self.rmsnorm)
            with warm_judge(problem, options) as judge:
                candidates = [load_solution(problem, file) for file in files]
                for result in judge.run_many(candidates, key, folder=self.work):
                    found.append(figures(evidence := result.evaluation.evidence))
                    witnessed = f"{sum(it.is_witnessed for it in evidence)} of {len(evidence)}"
                    print(
                        f"  {time.perf_counter() - started:5.1f} s: {witnessed} have a device time"
                    )
                    if time.monotonic() > self.deadline:
                        raise OutOfTime
            return {"seconds": time.perf_counter() - started, "figures": {self.rmsnorm.name: found}}

        count = self.given.candidates
        ours = self.once("search", f"{count} candidates", measure)["seconds"]
        sampled = min(self.given.peer_candidates or count, count)
        peer = count * fmean(self.theirs(self.rmsnorm, number) for number in range(sampled))
        basis = "" if sampled == count else f", from {sampled} of them"
        report(f"{count} candidates: {ours:.1f} s over {peer:.1f}{basis}", ours / peer, 0.33)

    def overlap(self) -> None:
        for problem in (self.rmsnorm, *self.given.real):
            if not any(problem.name in it.get("figures", ()) for it in self._overlapped()):
                self.ours("run", problem)
            (alone,) = self.ours("no overlap", problem, "--no-overlap")["figures"][problem.name]
            for row in self._overlapped():
                for kind in Time if problem.name in row["figures"] else ():
                    label = f"{problem.name}, {kind} time in the {row['what']}"
                    _compare(label, row["figures"][problem.name], alone, kind)

    def _overlapped(self) -> list[_Row]:
        return [it for it in self.rows if it["what"] in ("run", "campaign", "search")]

    def compiles(self) -> None:
        """Once each, since they take minutes."""
        example = self.given.examples / "cuda_cpp/rmsnorm"
        peer, folder = self.theirs(example, what="peer, C++"), self.copy(example)

        def after_edit() -> _Row:
            document = json.loads((file := folder / "solution.json").read_text())
            for source in document["sources"]:
                if source["path"].endswith(".cu"):
                    source["content"] = unseen(source["content"])
            file.write_text(json.dumps(document))
            return timed(folder, file)

        def timed(problem: Path | str, file: Path) -> _Row:
            bundle = self.new_folder() / "b.zip"
            return {"seconds": self.run(problem, "--solution", file, "--bundle", bundle)}

        first, again = (self.once("C++", example.name, after_edit, it)["seconds"] for it in (0, 1))
        report("A first run in C++", first / peer, 0.6)
        report("After an edit to the kernel alone", again / peer, 0.5)
        (file := self.work / "copy.cu").write_text(unseen(KERNEL))
        bare = self.once("bare file", "copy", partial(timed, "copy", file))["seconds"]
        report("A bare .cu file, in seconds", bare, 15)


def _compare(label: str, overlapped: list[_Row], alone: _Row, kind: Time) -> None:
    """A workload agrees within 1%, one tick, or the range of the lone run's own trials."""
    ratios, agreeing = [], 0
    for index, own in enumerate(alone[kind]):
        if own and (trials := [ns for one in overlapped for ns in one[kind][index]]):
            ours, theirs = median(trials), median(own)
            ratios.append(ours / theirs)
            allowed = max(_AGREEMENT * theirs, alone["tick_ns"], max(own) - min(own))
            agreeing += abs(ours - theirs) <= allowed
    if ratios:
        spread = f"{geometric_mean(ratios):.3f}, from {min(ratios):.3f} to {max(ratios):.3f}"
        print(f"{label}: {agreeing} of {len(ratios)} workloads agree; {spread}", flush=True)


POINTS = {
    "campaign": Sitting.campaign,
    "run": Sitting.default_run,
    "search": Sitting.search,
    "overlap": Sitting.overlap,
    "compiles": Sitting.compiles,
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("points", nargs="+", choices=POINTS)
    parser.add_argument("--peer", required=True, help="its command, as a shell would split it")
    parser.add_argument("--examples", required=True, type=Path, help="the peer's folder of them")
    parser.add_argument("--real", nargs="*", type=Path, default=[])
    parser.add_argument("--output", required=True, type=Path)
    parser.add_argument("--seconds", type=float, default=3600, help="after which it stops")
    parser.add_argument("--rounds", type=int, default=3, help="of RMSNorm's runs")
    parser.add_argument("--candidates", type=int, default=30)
    parser.add_argument("--peer-candidates", type=int, help="time the peer on only so many")
    parser.add_argument("--stages", action="store_true", help="print where our time goes")
    end = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    given, flags = parser.parse_args(sys.argv[1:end]), sys.argv[end + 1 :]
    # The peer's, for this sitting. Ours are always empty.
    for variable in ("TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR"):
        os.environ[variable] = str(given.output.absolute().with_suffix(f".{variable.lower()}"))
    with tempfile.TemporaryDirectory() as name:
        sitting = Sitting(given, flags, Path(name))
        for point in (Sitting.warm_up, *map(POINTS.get, given.points)):
            try:
                point(sitting)
            except OutOfTime:
                sys.exit(f"Out of time. {given.output} holds what was measured.")
            except SystemExit as failure:
                print(str(failure)[-3000:], flush=True)


if __name__ == "__main__":
    main()
