"""How many of the everyday bugs in tests/bugs fail, and how many of their right twins pass.

    python benchmarks/seeded_bugs.py [OPERATION ...] [--timed | --peer]

All settings are the defaults. Only the public API is used, so the Python of another release gives
that release's counts. Latent bugs, which the declared inputs cannot show, are counted apart.

--peer judges by SOL-ExecBench's rule of correctness instead, without the rest of its harness. It
needs the package sol_execbench, such as its checkout's src/ on PYTHONPATH.
"""

import argparse
import inspect
import runpy
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from bugs import is_caught, problem_of, source_of, verdicts
from bugs.table import OPERATIONS, Operation

_PEER_DRAWS = 10


def peer_verdicts(operation: Operation, names: Iterable[str]) -> Iterator[tuple[str, str, str]]:
    """With its default tolerance, on what is returned or put into zeroed destinations."""
    from sol_execbench.core.bench.correctness import compute_error_stats, set_seed
    from sol_execbench.core.data.workload import ToleranceSpec

    def as_list(result: object) -> list:
        return list(result) if isinstance(result, tuple) else [result]

    def misses(kernel: Callable, inputs: list) -> bool:
        expected = as_list(reference(*(value.clone() for value in inputs)))
        if len(inspect.signature(kernel).parameters) >= len(inputs) + len(expected):
            # With room behind each, or an overrun would corrupt this process.
            actual = [it.new_zeros(2, *it.shape)[0] for it in expected]
            kernel(*inputs, *actual)
        else:
            actual = as_list(kernel(*inputs))
        pairs = zip(actual, expected, strict=True)
        return any(compute_error_stats(*pair, ToleranceSpec())[1] for pair in pairs)

    kernels = runpy.run_path(str(source_of(operation)))
    reference = kernels.get("run") or kernels.get("reference") or kernels["Model"]()
    for name in names:
        set_seed(0)
        draws = (inputs for _ in range(_PEER_DRAWS) for inputs in _draw(operation, kernels))
        is_wrong = any(misses(kernels[name], inputs) for inputs in draws)
        yield name, "INCORRECT_NUMERICAL" if is_wrong else "PASSED", ""


def _draw(operation: Operation, names: dict) -> Iterator[list]:
    """One call's inputs for each workload."""
    from sol_execbench.core.bench.io import gen_inputs
    from sol_execbench.core.data import Definition, Workload

    if "get_inputs" in names:
        yield names["get_inputs"]()
    for axes in names.get("WORKLOADS", []):
        if "inputs" in names:
            drawn = names["inputs"](**axes)
            yield list(drawn) if isinstance(drawn, tuple) else [drawn]
            continue
        code = source_of(operation).read_text()
        definition = Definition(name=operation.name, reference=code, **names["DEFINITION"])
        kind = {"type": "custom" if "draw" in names else "random"}
        workload = Workload(uuid="0", axes=axes, inputs=dict.fromkeys(definition.inputs, kind))
        yield gen_inputs(definition, workload, "cpu", custom_inputs_fn=names.get("draw"))


def main() -> int:
    known = {operation.name: operation for operation in OPERATIONS}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("operations", nargs="*", help=f"by default all of {', '.join(known)}")
    judges = parser.add_mutually_exclusive_group()
    judges.add_argument(
        "--timed", action="store_true", help="evaluate as `run` does, not as `try` does"
    )
    judges.add_argument("--peer", action="store_true", help="judge by SOL-ExecBench's rule")
    arguments = parser.parse_args()
    if unknown := set(arguments.operations) - set(known):
        parser.error(f"no operation {', '.join(sorted(unknown))}. Choose from {', '.join(known)}.")

    right, total = Counter(), Counter()
    for operation in map(known.get, arguments.operations or known):
        print(f"{operation.name} ({operation.format})")
        groups = {"twin": operation.twins, "bug": operation.bugs, "latent": operation.latent}
        roles = {name: role for role, names in groups.items() for name in names}
        with tempfile.TemporaryDirectory() as folder:
            found = (
                peer_verdicts(operation, roles)
                if arguments.peer
                else verdicts(
                    operation, problem_of(operation, Path(folder)), roles, arguments.timed
                )
            )
            for name, status, message in found:
                role = roles[name]
                is_right = status == "PASSED" if role == "twin" else is_caught(status)
                right[role] += is_right
                total[role] += 1
                mark = "ok" if is_right else "MISS"
                note = message.partition("\n")[0][:100] or operation.latent.get(name, "")
                kind = operation.bugs.get(name, "")
                print(f"  {mark:5}{role:7}{name:27}{kind:15}{status:20}{note}", flush=True)

    print(f"Bugs caught: {right['bug']} of {total['bug']}")
    print(f"Twins passed: {right['twin']} of {total['twin']}")
    print(f"Latent bugs caught: {right['latent']} of {total['latent']}")
    return int(any(right[role] < total[role] for role in ("bug", "twin")))


if __name__ == "__main__":
    sys.exit(main())
