"""`try`"""

from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any

import typer

from solbench_repro.cli import inputs, terminal
from solbench_repro.cli.machine import MachineGroup
from solbench_repro.cli.outputs import Dump
from solbench_repro.errors import InputError

if TYPE_CHECKING:
    from solbench_repro.evaluation import TriedWorkload

_MAX_PRINTED_LINES = 40


def try_(
    *,
    problem: Annotated[str, typer.Argument(help="As for `run`, but only one.")],
    solution: inputs.Solutions = None,
    files: inputs.FilesGroup,
    axis: inputs.Axes = None,
    dtype: inputs.Precision = None,
    passes: inputs.Passes = None,
    strict: Annotated[
        bool,
        typer.Option(
            "--strict", help="Also check other values and sizes, and whether bits repeat."
        ),
    ] = False,
    dump: Dump = None,
    machine: MachineGroup,
    as_json: terminal.Json = False,
    verbose: terminal.Verbose = False,
) -> None:
    """Check that a solution is correct, and show where it is not.

    Nothing is timed or signed, and the clocks are left alone unless --clocks is given.

    \b
    Examples:
      solbench-repro try my-problem --solution kernel.py
      solbench-repro try gemm --solution kernel.py --workload 2 --host gpu-box
    """
    machine.log_in()
    machine.start_judge_early()
    from solbench_repro.cli.progress import show_progress
    from solbench_repro.cli.run_modes import fitted_to_device
    from solbench_repro.evaluation import try_solution
    from solbench_repro.record.timing import SELF_CHECKED

    options = machine.run_options(strict=strict, dump=dump)
    files, numbers = files.without_numbers()
    workloads = inputs.SelectionGroup(axes=axis, dtype=dtype, passes=passes)
    selection = replace(workloads.selection(), numbers=numbers)
    folder, *others = inputs.problem_folders([problem], files)
    loaded, read = inputs.load_inputs(folder, solution, files, options, selection)
    chosen = read.solutions
    if others or chosen[1:]:
        raise InputError("`try` takes one solution on one problem. Name one of each.")
    loaded = fitted_to_device(selection, [loaded], options).apply(loaded)
    terminal.say(f"Trying {chosen[0].name} on {loaded.definition.name}", "bold")
    with show_progress() as reporter:
        tried = try_solution(loaded, chosen[0], options, reporter)
    passed = all(one.passed for one in tried)
    program = loaded.definition.standalone
    if as_json:
        facts = {"problem": loaded.definition.name, "solution": chosen[0].name, "passed": passed}
        facts |= {"verdict": SELF_CHECKED, "unchecked": not program.is_checked} if program else {}
        terminal.result_json({**facts, "workloads": [*map(_facts, tried)]})
    else:
        _print(tried)
        if program:
            terminal.result(f"It is {SELF_CHECKED}{', and unchecked' * (not program.is_checked)}.")
    read.name_missing_files(chosen[0], [one.log for one in tried])
    raise typer.Exit(0 if passed else 1)


def _facts(one: "TriedWorkload") -> dict[str, Any]:
    return {
        "number": one.number,
        "label": one.label,
        "status": one.status,
        "cause": one.cause,
        "accuracy": one.accuracy and one.accuracy.model_dump(),
        **one.log.model_dump(include={"message", "output", "warnings"}),
        "checks": {name: check.model_dump() for name, check in one.checks.items()},
    }


def _print(tried: list["TriedWorkload"]) -> None:
    from solbench_repro.cli.tables import print_table
    from solbench_repro.publish.tables import Table, error_figure
    from solbench_repro.record.checks import strict_findings, strict_words
    from solbench_repro.record.wording import fitted_words

    rows = [(one.label, one.status, error_figure(one.accuracy)) for one in tried]
    table = Table(["Workload", "Status", "Max error"], "llr", [*rows])
    print_table(table, numbers=[one.number for one in tried])
    remarks: dict[tuple[str, str, str], list[str]] = {}
    for one in tried:
        found = [] if one.passed else [(str(one.cause), one.log.message, "red")]
        doubts = one.log.warnings | strict_findings(one.checks)
        found += [(name, words, "yellow") for name, words in doubts.items()]
        if one.log.output:
            found.append(("printed", _shortened(one.log.output), ""))
        for remark in found:
            remarks.setdefault(remark, []).append(str(one.number))
    for (heading, text, style), numbers in remarks.items():
        terminal.result(f"{heading} (#{', '.join(numbers)})", style)
        terminal.quote(text, terminal.stdout)
    if bounds := fitted_words(one.accuracy for one in tried):
        terminal.result(f"Bound: {bounds}")
    if checked := strict_words([one.checks for one in tried]):
        terminal.result(f"--strict: {checked}")
    terminal.result(f"{sum(one.passed for one in tried)} of {len(tried)} workloads passed.")


def _shortened(output: str) -> str:
    lines, half = output.splitlines(), _MAX_PRINTED_LINES // 2
    if len(lines) > _MAX_PRINTED_LINES:
        lines[half:-half] = ["[more with --json]"]
    return "\n".join(lines)
