"""Commands on one bundle, `archive` at two sizes, and a whole paper's campaign.

python benchmarks/bundles.py [PROBLEMS]

The CPU time and the memory are the main process's. Under `taskset -c 0` it has no workers.
"""

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from pathlib import Path
from statistics import median

from campaign import write_tree
from costs import cost_of

from solbench_repro.bundle import Trust, generate_key, verify_bundle
from solbench_repro.bundle.contents import bundle_contents
from solbench_repro.bundle.outcomes import Outcome
from solbench_repro.bundle.writing import sign_files
from solbench_repro.campaign.folder import open_folder
from solbench_repro.evaluation import RunOptions, evaluate
from solbench_repro.problem import Selection, find_problems, load_problem, load_solution

EXAMPLE = Path(__file__).parents[1] / "examples/rmsnorm-h100.zip"
VERIFY = ["-m", "solbench_repro", "verify", str(EXAMPLE), "--any-signer"]
ROUNDS = 15
PROBLEMS, SOLUTIONS = 235, ("pytorch", "triton", "cuda", "ours")


def python(*arguments: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, check=True)


def seconds_of(*arguments: str) -> float:
    started = time.perf_counter()
    python(*arguments)
    return time.perf_counter() - started


def time_verify() -> None:
    """Its libraries are the modules that it loads, less our own."""
    listing = (
        "import atexit, sys; from solbench_repro.cli import main; "
        "atexit.register(lambda: print(*sys.modules, file=sys.stderr)); main()"
    )
    loaded = python("-c", listing, *VERIFY[2:]).stderr.split()
    libraries = [name for name in loaded if not name.startswith(("solbench_repro", "__main__"))]
    importing = (
        f"import contextlib\nfor name in {libraries}:\n"
        "    with contextlib.suppress(ImportError): __import__(name)"
    )
    rounds = [(seconds_of("-c", importing), seconds_of(*VERIFY)) for _ in range(ROUNDS)]
    imports, verify = map(median, zip(*rounds, strict=True))
    print(f"verify: {verify:.2f} s; its libraries: {imports:.2f} s; ratio {verify / imports:.2f}")


def time_commands(folder: Path) -> None:
    trusted = (EXAMPLE, "--any-signer")
    for command, *arguments in (
        ("--version",),
        ("check", "rmsnorm"),
        ("show", EXAMPLE),
        ("cite", *trusted),
        ("export", *trusted, "--format", "csv"),
        ("compare", EXAMPLE, *trusted),
        ("report", *trusted, "-o", folder / "report.html", "--force"),
    ):
        costs = [cost_of(command, *arguments) for _ in range(3)]
        print(f"{command}: {min(costs, key=lambda cost: cost.seconds)}")


def write_bundles(folder: Path, count: int) -> Iterator[Path]:
    """One real evaluation, signed under many nonces."""
    problem = Selection(max_workloads=2).apply(load_problem(find_problems(["relu"])[0]))
    evaluation = evaluate(problem, load_solution(problem, None), RunOptions())
    key = generate_key(folder / "key")
    for number in range(count):
        contents = bundle_contents(replace(evaluation, nonce=f"{number:032x}"))
        sign_files(*contents, key).write(path := folder / f"{number}.zip")
        yield path


def time_archives(folder: Path) -> None:
    bundles, costs = list(write_bundles(folder, 1000)), []
    for count in (100, 1000):
        output = folder / f"archive-{count}.zip"
        flags = ("--any-signer", "--key", folder / "key", "-o", output)
        costs.append(cost_of("archive", *bundles[:count], *flags))
        print(f"archive of {count}: {costs[-1]}")
        print(f"  verifying it: {cost_of('verify', output, '--any-signer')}")
    print(f"ratio of the times: {costs[1].seconds / costs[0].seconds:.1f}")


def write_campaign(folder: Path, count: int) -> None:
    """One real evaluation of 17 workloads, signed for each problem and solution."""
    write_tree(folder / "tree", count)
    problems = [load_problem(path) for path in sorted((folder / "tree").iterdir())]
    real = evaluate(problems[0], load_solution(problems[0], None), RunOptions())
    key, outcomes = generate_key(folder / "campaign.key"), []
    with open_folder(folder / "results", key) as campaign:
        for problem, name in product(problems, SOLUTIONS):
            renamed = replace(
                real,
                problem=replace(problem, config=real.problem.config),
                solution=real.solution.model_copy(update={"name": name}),
                setup=real.setup.model_copy(update={"problem_digest": problem.digest}),
            )
            slot = f"bundles/{problem.definition.name}/{name}.zip"
            sign_files(*bundle_contents(renamed), key).write(path := campaign.scratch_file())
            outcomes.append(Outcome.of(slot, verify_bundle(path, Trust.any_signer()), "evaluated"))
            campaign.fill(slot, path)
        campaign.finish(outcomes, None)


def time_paper(folder: Path, count: int) -> None:
    table, baseline = folder / "table.tex", ("--baseline", SOLUTIONS[0])
    commands = {
        "export": (*baseline, "--format", "latex", "-o", table),
        "verify": ("--table", table),
        "archive": (*baseline, "--key", folder / "campaign.key", "-o", folder / "artifact.zip"),
    }
    for command, flags in commands.items():
        cost = cost_of(command, folder / "results", "--any-signer", *flags)
        print(f"{command} of {count} problems with {len(SOLUTIONS)} solutions each: {cost}")


if __name__ == "__main__":
    count = int(sys.argv[1]) if sys.argv[1:] else PROBLEMS
    time_verify()
    with tempfile.TemporaryDirectory() as name:
        time_commands(Path(name))
        time_archives(Path(name))
        write_campaign(Path(name), count)
        time_paper(Path(name), count)
