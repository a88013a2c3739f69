"""`verify` against importing its libraries, and `archive` at two sizes.

python benchmarks/bundles.py
"""

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from statistics import median

from costs import cost_of

from solbench_repro.bundle import generate_key
from solbench_repro.bundle.contents import bundle_contents
from solbench_repro.bundle.writing import sign_files
from solbench_repro.evaluation import RunOptions, evaluate
from solbench_repro.problem import Selection, find_problems, load_problem, load_solution

EXAMPLE = Path(__file__).parents[1] / "examples/rmsnorm-h100.zip"
VERIFY = ["-m", "solbench_repro", "verify", str(EXAMPLE), "--any-signer"]
ROUNDS = 15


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


if __name__ == "__main__":
    time_verify()
    with tempfile.TemporaryDirectory() as name:
        time_archives(Path(name))
