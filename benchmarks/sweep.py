"""Evaluate a folder of problems and solutions under this tool and others, and compare the results.

    python benchmarks/sweep.py PROBLEMS --solution 'solutions/{}.json' --peer sol-execbench
    python benchmarks/sweep.py PROBLEMS --jobs 12 --tool 'before=old/bin/solbench-repro run'

PROBLEMS holds one folder for each problem, and `{}` stands for that folder's name. Without
--solution, each reference is its own solution. What follows `--` goes to all but the peer.
Several jobs at once give verdicts only: their times and flags come from the crowding.
"""

import argparse
import json
import math
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import asdict, dataclass, field, replace
from itertools import chain
from pathlib import Path
from statistics import median, quantiles
from typing import Any

from peer import watch_memory

from solbench_repro.bundle import Trust, verify_bundle

OURS, PEER = "ours", "peer"
NO_REFERENCE = '{"benchmark_reference": false}'


@dataclass
class Outcome:
    problem: str
    tool: str
    seconds: float
    verdicts: list[str]
    latencies_us: list[float | None] = field(default_factory=list)
    flags: list[str] = field(default_factory=list)
    self_timed: list[str | None] = field(default_factory=list)
    replayed_us: list[float | None] = field(default_factory=list)
    peak_mib: int = 0
    words: str = ""


def chosen_workloads(folder: Path, places: list[float]) -> list[str]:
    lines = (folder / "workload.jsonl").read_text().splitlines()
    if not places:
        return lines
    lines.sort(key=lambda line: math.prod(max(n, 1) for n in json.loads(line)["axes"].values()))
    return list(dict.fromkeys(lines[round(place * (len(lines) - 1))] for place in places))


def reference_as_solution(definition: dict[str, Any]) -> dict[str, Any]:
    spec = {
        "languages": ["pytorch"],
        "target_hardware": ["LOCAL"],
        "entry_point": "kernel.py::run",
        "destination_passing_style": False,
    }
    sources = [{"path": "kernel.py", "content": definition["reference"]}]
    names = {"name": "reference", "definition": definition["name"], "author": "unknown"}
    return names | {"spec": spec, "sources": sources}


def write_inputs(
    work: Path, definition: dict[str, Any], workloads: str, config: str, solution: str
) -> list[str]:
    """Returns the options that name them, which both tools take."""
    # The peer refuses the empty strings that the dataset has for absent fields.
    present = {key: value for key, value in definition.items() if value != ""}
    files = {
        "--definition": ("definition.json", json.dumps(present)),
        "--workload": ("workload.jsonl", workloads),
        "--config": ("config.json", config),
        "--solution": ("solution.json", solution),
    }
    for file, text in files.values():
        (work / file).write_text(text)
    return [word for option, (file, _) in files.items() for word in (option, str(work / file))]


def evaluate(folder: Path, tool: str, command: list[str], given: argparse.Namespace) -> Outcome:
    definition = json.loads((folder / "definition.json").read_text())
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        solution = json.dumps(reference_as_solution(definition))
        if given.solution:
            solution = Path(given.solution.format(folder.name)).read_text()
        workloads = "\n".join(chosen_workloads(folder, given.sizes))
        command = [*command, *write_inputs(work, definition, workloads, given.config, solution)]
        command += ["--timeout", str(given.timeout), "-o", "traces.jsonl"]
        started = time.perf_counter()
        # Runs take turns on a GPU, unless each has a lock of its own.
        crowd = {"SOLBENCH_REPRO_LOCK_DIR": name} if given.jobs > 1 else {}
        with nullcontext([0]) if crowd else watch_memory() as used:
            done = subprocess.run(command, cwd=work, env=os.environ | crowd, capture_output=True)
        outcome = Outcome(folder.name, tool, round(time.perf_counter() - started, 1), [])
        outcome.peak_mib = max(used) >> 20
        if bundles := list(work.glob("*.zip")):
            if given.keep:
                shutil.copy(bundles[0], given.keep / f"{folder.name}-{tool}.zip")
            # A run keeps a bundle that fails its own check.
            if done.returncode in (0, 1):
                read_bundle(outcome, bundles[0])
        elif (work / "traces.jsonl").exists():
            read_traces(outcome, work / "traces.jsonl")
    if not outcome.verdicts:
        outcome.verdicts, outcome.words = (
            [f"exit {done.returncode}"],
            done.stderr[-600:].decode(errors="replace"),
        )
    if given.output:
        with given.output.open("a") as file:
            file.write(json.dumps(asdict(outcome)) + "\n")
    return outcome


def read_bundle(outcome: Outcome, path: Path) -> None:
    record = verify_bundle(path, Trust.any_signer()).record
    for item, log in zip(record.evidence, record.logs, strict=True):
        outcome.verdicts.append(" ".join(filter(None, (item.status, item.cause))))
        outcome.latencies_us.append(item.latency and item.latency.ns / 1e3)
        outcome.flags += [flag for flag in item.warnings if flag not in outcome.flags]
        outcome.words = outcome.words or (log.message or log.self_timed)[-600:]
        outcome.self_timed.append(item.self_timed)
        outcome.replayed_us.append(item.replayed_ns and item.replayed_ns / 1e3)


def read_traces(outcome: Outcome, path: Path) -> None:
    for line in path.read_text().splitlines():
        found = json.loads(line)["evaluation"]
        outcome.verdicts.append(found["status"])
        performance = found.get("performance")
        outcome.latencies_us.append(performance and 1e3 * performance["latency_ms"])
        outcome.words = outcome.words or (found.get("log") or "")[-600:]


def differences(ours: list[Outcome], theirs: list[Outcome]) -> Iterator[str]:
    """The peer names no cause, so only its statuses are compared."""
    for one, other in zip(ours, theirs, strict=True):
        own = [v.split()[0] for v in one.verdicts] if other.tool == PEER else one.verdicts
        if own != other.verdicts:
            yield f"{one.problem}: {one.verdicts} here, {other.verdicts} under {other.tool}"


def typical(rounds: Sequence[Outcome]) -> Outcome:
    """The first, with the median latencies of all."""
    columns = zip(*(one.latencies_us for one in rounds), strict=False)
    return replace(rounds[0], latencies_us=[median(it) if all(it) else None for it in columns])


def print_ratios(what: str, pairs: Iterable[tuple[Outcome, Outcome]]) -> None:
    ratios = [
        own / other
        for one, two in pairs
        for own, other in zip(one.latencies_us, two.latencies_us, strict=False)
        if own and other
    ]
    if len(ratios) > 1:
        low, *_, high = quantiles(ratios, n=10)
        near = sum(abs(ratio - 1) <= 0.1 for ratio in ratios)
        print(
            f"  latency, {what}: median {median(ratios):.3f}, "
            f"deciles {low:.3f} to {high:.3f}; {near} of {len(ratios)} within 10%"
        )


def print_witnesses(outcomes: list[Outcome]) -> None:
    passed = [one for one in outcomes if set(one.verdicts) == {"PASSED"}]
    others = [one for one in passed if any(one.self_timed)]
    print(f"  {len(passed) - len(others)} of the {len(passed)} that passed are witnessed")
    for one in others:
        if reasons := set(filter(None, one.self_timed)) - {"no_witness"}:
            print(f"    {one.problem}: {', '.join(reasons)}. {one.words:.200}")


def summarise(by_tool: dict[str, dict[str, list[Outcome]]], *, is_crowded: bool) -> None:
    """Each tool has its rounds of each problem."""
    ours = list(map(typical, by_tool[OURS].values()))
    for tool, problems in by_tool.items():
        outcomes = list(map(typical, problems.values()))
        every_round = chain.from_iterable(problems.values())
        counts = Counter(verdict for outcome in every_round for verdict in outcome.verdicts)
        print(f"{tool}: {', '.join(f'{n} {verdict}' for verdict, n in counts.most_common())}")
        if tool == OURS:
            print_witnesses(outcomes)
            continue
        found = list(differences(ours, outcomes))
        print(f"  {len(found)} of {len(outcomes)} problems differ", *found, sep="\n    ")
        if not is_crowded:
            print_ratios(f"ours over {tool}", zip(ours, outcomes, strict=True))
            against_the_rest = (
                (one, typical(others))
                for rounds in problems.values()
                for one in rounds
                if (others := [other for other in rounds if other is not one])
            )
            print_ratios("one of its rounds over its others", against_the_rest)


def parse_arguments() -> tuple[argparse.Namespace, list[str]]:
    parser = argparse.ArgumentParser(description=__doc__)
    option = parser.add_argument
    option("problems", type=Path)
    option("--solution", metavar="PATTERN", help="problems without such a file are left out")
    option("--only", nargs="+", metavar="NAME", help="these problems")
    option("--sizes", nargs="+", type=float, default=[], help="0 is the smallest, 1 the largest")
    option("--peer", metavar="COMMAND", help="SOL-ExecBench's")
    option("--peer-rounds", type=int, default=1, metavar="N", help="half of them precede ours")
    option("--tool", action="append", default=[], metavar="NAME=COMMAND", help="another `run`")
    option("--config", default=NO_REFERENCE, metavar="JSON")
    option("--timeout", type=int, default=600)
    option("--jobs", type=int, default=1)
    option("--keep", type=Path, metavar="DIR", help="save the bundles here")
    option("--output", type=Path, help="one line of JSON is added for each evaluation")
    # Python 3.12's parser takes nothing after `--` once options have followed the positionals.
    end = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    return parser.parse_args(sys.argv[1:end]), sys.argv[end + 1 :]


def main() -> None:
    given, flags = parse_arguments()
    commands = [(OURS, [sys.executable, "-m", "solbench_repro", "run", *flags])]
    for name, _, command in (tool.partition("=") for tool in given.tool):
        commands.append((name, [*shlex.split(command), *flags]))
    if given.peer:
        # The host's speed wanders, and with it the gaps between kernels.
        rounds, half = [(PEER, shlex.split(given.peer))] * given.peer_rounds, given.peer_rounds // 2
        commands = [*rounds[:half], *commands, *rounds[half:]]
    folders = [
        folder
        for folder in sorted(given.problems.iterdir(), key=lambda f: (len(f.name), f.name))
        if folder.name in (given.only or [folder.name])
        and (not given.solution or Path(given.solution.format(folder.name)).exists())
    ]
    by_tool: dict[str, dict[str, list[Outcome]]] = {OURS: {}}
    runs = [(folder, *tool, given) for folder in folders for tool in commands]
    with ThreadPoolExecutor(given.jobs) as pool:
        for outcome in pool.map(lambda run: evaluate(*run), runs):
            by_tool.setdefault(outcome.tool, {}).setdefault(outcome.problem, []).append(outcome)
    summarise(by_tool, is_crowded=given.jobs > 1)


if __name__ == "__main__":
    main()
