"""Liger's and flash-linear-attention's kernels under each pass, beside Liger's own method.

    pip install liger-kernel fla-core
    python benchmarks/libraries.py -o results.jsonl [PROBLEM...] [--pass backward] [-- RUN OPTIONS]
    python benchmarks/libraries.py -o results.jsonl --show

Each result is appended as it comes, and one that the file has already is not made again.
"""

import argparse
import inspect
import json
import runpy
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from functools import partial
from itertools import product
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from in_process import OutOfTime, exit_code

from solbench_repro.bundle import Trust, verify_bundle
from solbench_repro.choices import Pass, Time
from solbench_repro.evaluation.judge_session import keeping_importer

PROBLEMS = Path(__file__).with_name("library_problems")
LIGER = "liger_kernel.transformers"
SOLUTIONS = {
    "rms_norm": f"{LIGER}::LigerRMSNorm",
    "swiglu": f"{LIGER}.functional::liger_swiglu",
    "rope": f"{LIGER}.functional::liger_rope",
    "cross_entropy": f"{LIGER}.functional::liger_cross_entropy",
    "linear_cross_entropy": f"{LIGER}.functional::liger_fused_linear_cross_entropy",
    "hgrn": "fla.ops.hgrn::chunk_hgrn",
    "simple_gla": "fla.ops.simple_gla::fused_recurrent_simple_gla",
}
THEIRS = "theirs"
"""In place of a pass: all three, by Liger's method."""
_LEAST_SECONDS = 10
Row = dict[str, Any]


def bound_call(
    problem: dict[str, Any], entry: Any, values: dict[str, Any]
) -> tuple[Any, list[Any]]:
    """A call of the entry point on new inputs, and the tensors that get a gradient."""
    import torch

    def taken(function: Any) -> dict[str, Any]:
        names = inspect.signature(function).parameters
        return {name: value for name, value in values.items() if name in names}

    reference, weights = problem["reference"], []
    with torch.device("cuda"):
        if isinstance(reference, type):
            entry = entry(**taken(reference)).to(values["dtype"])
            weights, reference = [*entry.parameters()], reference(**taken(reference)).forward
            values = taken(problem["inputs"])
        made = problem["inputs"](**values)

    def leaf(value: Any) -> Any:
        return (
            value.detach().requires_grad_(value.requires_grad) if torch.is_tensor(value) else value
        )

    if isinstance(made, dict):
        bound = inspect.signature(reference).bind(**{k: leaf(it) for k, it in made.items()})
        positional, keywords = bound.args, bound.kwargs
    else:
        positional, keywords = [*map(leaf, [made] if torch.is_tensor(made) else made)], {}
    given = (*positional, *keywords.values(), *weights)
    sources = [it for it in given if torch.is_tensor(it) and it.requires_grad]
    return partial(entry, *positional, **keywords), sources


def by_ligers_method(problem: dict[str, Any], entry: Any, values: dict[str, Any]) -> Row:
    """Its times are do_bench's medians. Its memory is all that torch holds, with the inputs."""
    import torch
    from triton.testing import do_bench

    call, sources = bound_call(problem, entry, values)

    def forward() -> list[Any]:
        result = call()
        return [it for it in (result if isinstance(result, tuple) else [result]) if it is not None]

    def incoming(outputs: list[Any]) -> list[Any]:
        """A loss gets a gradient of 1, for which Liger's losses launch nothing."""
        return [torch.randn_like(it) if it.ndim else None for it in outputs]

    def both() -> None:
        outputs = forward()
        torch.autograd.backward(outputs, incoming(outputs), retain_graph=True)

    def backward() -> None:
        for source in sources:
            source.grad = None
        torch.autograd.backward(kept, gradients, retain_graph=True)

    def microseconds(function: Any) -> float:
        return 1e3 * do_bench(function, grad_to_none=sources, rep=10, return_mode="median")

    def peak(function: Any) -> int:
        for _ in range(2):  # The second call adds to the first one's gradients, as Liger's do.
            torch.cuda.reset_peak_memory_stats()
            function()
        return torch.cuda.max_memory_allocated()

    row = {"inputs": torch.cuda.memory_allocated()}
    row |= {"forward_us": microseconds(forward), "forward_peak": peak(forward)}
    row |= {"both_us": microseconds(both), "both_peak": peak(both)}
    gradients = incoming(kept := forward())
    try:
        row["backward_us"] = microseconds(backward)
    except RuntimeError as error:  # A kernel that overwrote what it saved may refuse to repeat.
        print(error, file=sys.stderr)
    return row | {"backward_peak": row["both_peak"]}


def print_theirs(file: Path) -> None:
    problem, entry = (
        runpy.run_path(str(file)),
        resolve_name(SOLUTIONS[file.stem].replace("::", ":")),
    )
    print(json.dumps([by_ligers_method(problem, entry, it) for it in problem["WORKLOADS"]]))


def read_bundle(path: Path) -> list[Row]:
    record, rows = verify_bundle(path, Trust.any_signer()).record, []
    for case, label, it, log in zip(
        record.workloads, record.labels, record.evidence, record.logs, strict=True
    ):
        rows.append(
            {
                "number": case.solbench_variant.number,
                "label": label,
                "verdict": it.cause or it.self_timed or "witnessed",
                "words": (log.message or log.self_timed)[-600:],
                "flags": it.warnings,
                "device_ns": it.device and it.device.ns,
                "call_ns": it.latency and it.latency.ns,
                "forward_ns": it.forward_ns_of(Time.DEVICE if it.device else Time.CALL),
                "speedup": it.speedup_of(Time.DEVICE) or it.speedup,
                "peak": it.peak,
                "claimed_peak": it.trials[0].peak_bytes if it.trials else None,
                "reference_peak": it.reference_peak,
            }
        )
    return rows


def run_rows(file: Path, kind: str, more: list[str], seconds: float) -> tuple[list[Row], str]:
    """The rows of one run, and what it printed."""
    with tempfile.TemporaryDirectory() as folder:
        bundle, log = Path(folder, "run.zip"), Path(folder, "run.log")
        command = ["run", str(file), "--solution", SOLUTIONS[file.stem], "--pass", kind]
        with suppress(OutOfTime):
            if exit_code([*command, "--bundle", str(bundle), *more], log, seconds) in (0, 1):
                return read_bundle(bundle), log.read_text()
        return [], log.read_text()


def their_rows(file: Path, seconds: float) -> tuple[list[Row], str]:
    """In a process of its own, whose hold on the GPU ends with it."""
    command = ["timeout", str(seconds), sys.executable, __file__, "--theirs", file]
    done = subprocess.run(command, capture_output=True, text=True)
    return [] if done.returncode else json.loads(done.stdout.splitlines()[-1]), done.stderr


def measure(name: str, kind: str, given: argparse.Namespace) -> None:
    started, file = time.monotonic(), given.problems.absolute() / f"{name}.py"
    if (limit := min(given.each, given.deadline - started)) < _LEAST_SECONDS:
        print(f"{name} {kind}: not run, for lack of time", flush=True)
        return
    if kind == THEIRS:
        rows, said = their_rows(file, limit)
    else:
        rows, said = run_rows(file, kind, given.more, limit)
    seconds = round(time.monotonic() - started)
    result = {"problem": name, "pass": kind, "seconds": seconds, "rows": rows, "printed": said}
    with given.output.open("a") as stream:
        print(json.dumps(result), file=stream)
    verdicts = " ".join(row.get("verdict", "measured") for row in rows) or said[-400:]
    words = next((row["words"] for row in rows if row.get("words")), "")
    print(f"{name} {kind}, {seconds} s: {verdicts} {words}", flush=True)


def read_results(path: Path) -> dict[tuple[str, str], Row]:
    found = map(json.loads, path.read_text().splitlines() if path.exists() else [])
    return {(it["problem"], it["pass"]): it for it in found if it["rows"]}


def show(results: dict[tuple[str, str], Row]) -> None:
    def us(ns: float | None) -> str:
        return f"{ns / 1e3:,.1f}" if ns else ""

    def mib(size: int | None) -> str:
        return "" if size is None else f"{size / 2**20:,.1f}"

    def peak(found: list[Any] | None) -> str:
        return "" if found is None else mib(found[0]) + ("" if found[1] else " claimed")

    times = "Device, µs | Call | do_bench | Forward | Speed-up"
    memory = "Peak, MiB | By torch | Liger's | Liger's less inputs | Reference's peak"
    print(f"| Problem | Pass | Workload | Verdict | {times} | {memory} |\n{'|---' * 14}|")
    for name, kind in product(SOLUTIONS, Pass):
        ours, theirs = results.get((name, kind), {}), results.get((name, THEIRS), {})
        for row in ours.get("rows", []):
            other = theirs["rows"][row["number"]] if theirs else {}
            do_bench = 1e3 * other.get(f"{kind}_us", 0)
            timed = [*map(us, (row["device_ns"], row["call_ns"], do_bench, row["forward_ns"]))]
            timed.append(f"{row['speedup']:.2f}" if row["speedup"] else "")
            held = other.get(f"{kind}_peak")
            sizes = mib(row["claimed_peak"]), mib(held), mib(held and held - other["inputs"])
            cells = name, kind, row["label"], row["verdict"], *timed, peak(row["peak"]), *sizes
            print(f"| {' | '.join(cells)} | {peak(row['reference_peak'])} |")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("names", nargs="*", metavar="PROBLEM", help=", ".join(SOLUTIONS))
    parser.add_argument("--pass", dest="kinds", action="append", choices=[*map(str, Pass), THEIRS])
    parser.add_argument("-o", "--output", type=Path, default=Path("libraries.jsonl"))
    parser.add_argument("--seconds", type=float, default=7200, help="For all runs together.")
    parser.add_argument("--each", type=float, default=900, help="Seconds for one run.")
    parser.add_argument("--problems", type=Path, default=PROBLEMS, help="Their folder.")
    parser.add_argument("--show", action="store_true", help="Only print the table.")
    parser.add_argument("--theirs", type=Path, help=argparse.SUPPRESS)
    words = sys.argv[1:]
    end = words.index("--") if "--" in words else len(words)
    given = parser.parse_args(words[:end])
    if unknown := set(given.names) - SOLUTIONS.keys():
        parser.error(f"there is no problem {min(unknown)}")
    if given.theirs:
        print_theirs(given.theirs)
        return
    given.more, given.deadline = words[end + 1 :], time.monotonic() + given.seconds
    wanted = product(given.names or SOLUTIONS, given.kinds or [*map(str, Pass), THEIRS])
    done = read_results(given.output)
    pending = [] if given.show else [it for it in wanted if it not in done]
    with keeping_importer():
        for name, kind in pending:
            measure(name, kind, given)
    show(read_results(given.output))


if __name__ == "__main__":
    main()
