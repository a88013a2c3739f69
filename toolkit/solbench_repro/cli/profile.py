"""`profile`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from solbench_repro.cli import inputs, outputs, terminal
from solbench_repro.cli.machine import MachineGroup
from solbench_repro.errors import InputError
from solbench_repro.output_files import atomic_write, check_writable

if TYPE_CHECKING:
    from solbench_repro.profiling import Profile

_NAME_WIDTH = 120


def profile(
    *,
    problem: Annotated[str, typer.Argument(help="A problem's .py file, folder or name.")],
    solution: inputs.Solutions = None,
    workload: Annotated[
        str, typer.Option(metavar="N|UUID", help="Default: the last.", show_default=False)
    ] = "-1",
    axis: inputs.Axes = None,
    dtype: inputs.Precision = None,
    passes: inputs.Passes = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="FILE", help="Default: PROBLEM-SOLUTION.trace.json."
        ),
    ] = None,
    ncu: Annotated[
        bool, typer.Option("--ncu", help="Also run Nsight Compute on one call.")
    ] = False,
    ncu_set: Annotated[
        str, typer.Option(metavar="NAME", help="Its sections, as in full.")
    ] = "basic",
    machine: MachineGroup,
    force: outputs.Force = False,
    as_json: terminal.Json = False,
    verbose: terminal.Verbose = False,
) -> None:
    """Show what one call launches, and write a timeline that Perfetto opens.

    Nothing is checked or signed, and the clocks are left alone unless --clocks is given.

    \b
    Example:
      solbench-repro profile gemm --solution cuda --workload 2 --ncu
    """
    from solbench_repro import profiling
    from solbench_repro.cli.progress import show_progress
    from solbench_repro.cli.run_modes import for_device
    from solbench_repro.kernelindex.naming import kebab

    options = machine.run_options()
    selection = inputs.SelectionGroup(axes=axis, dtype=dtype, passes=passes).selection()
    folder, *others = inputs.problem_folders([problem], inputs.FilesGroup())
    loaded, read = inputs.load_inputs(folder, solution, inputs.FilesGroup(), options, selection)
    chosen = read.solutions
    if others or chosen[1:]:
        raise InputError("A profile is of one solution on one problem. Name one of each.")
    loaded = (for_device(selection, options) if workload == "-1" else selection).apply(loaded)
    timeline = output or Path(f"{kebab(loaded.definition.name)}-{kebab(chosen[0].name)}.trace.json")
    report = timeline.with_name(f"{timeline.stem.removesuffix('.trace')}.ncu-rep")
    outputs.check_text_file(timeline, force)
    if ncu:
        check_writable(report, overwrite=True)
    try:
        with show_progress() as reporter:
            found = profiling.profile(
                loaded,
                chosen[0],
                options,
                workload=workload,
                ncu_set=ncu_set if ncu else None,
                reporter=reporter,
            )
    except profiling.SolutionFailedError as error:
        terminal.quote(error.words)
        raise
    outputs.write_text_file(timeline, found.timeline)
    files = {"timeline": str(timeline)}
    if found.ncu:
        with atomic_write(report, overwrite=True) as stream:
            stream.write(found.ncu.file)
        files["ncu_report"] = str(report)
    if as_json:
        launches = [launch.model_dump() for launch in found.launches]
        terminal.result_json({"workload": found.workload, "kernels": launches, **files})
        return
    _print(found)
    terminal.result_facts(files, as_json)


def _print(found: "Profile") -> None:
    from solbench_repro.cli.tables import print_table
    from solbench_repro.publish.tables import Table

    def text(value: list[int] | int | None) -> str:
        if isinstance(value, list):
            return "×".join(map(str, value))
        return "" if value is None else str(value)

    headings = ["Kernel", "Time (µs)", "Grid", "Block", "Registers", "Shared bytes", "Stream"]
    if not found.on_gpu:
        headings = ["Operator", "Time (µs)"]
    rows = [
        (
            one.name[:_NAME_WIDTH],
            f"{one.microseconds:,.2f}",
            *map(text, (one.grid, one.block, one.registers, one.shared_bytes, one.stream)),
        )[: len(headings)]
        for one in found.launches
    ]
    terminal.result(f"Workload {found.workload}. Times are under a profiler, and are no result.")
    print_table(Table(headings, "l".ljust(len(headings), "r"), [*rows]))
    if found.ncu:
        terminal.quote(found.ncu.text, terminal.stdout)
