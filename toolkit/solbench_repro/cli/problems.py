"""`problems ...`"""

import shlex
from pathlib import Path
from typing import Annotated, Any

import typer

from solbench_repro.choices import ClockMode
from solbench_repro.cli import inputs, outputs, terminal
from solbench_repro.cli.groups import GroupedCommand, grouped
from solbench_repro.cli.machine import MachineGroup
from solbench_repro.errors import InputError

app = typer.Typer(
    no_args_is_help=True, help="List, start, convert and fetch problems, and pack solutions."
)


@app.command("list")
def list_problems(as_json: terminal.Json = False, verbose: terminal.Verbose = False) -> None:
    """List the built-in and the fetched problems, with their solutions."""
    from solbench_repro.cli.tables import print_table
    from solbench_repro.problem.discovery import known_problems
    from solbench_repro.publish.tables import Table

    entries = [_entry(name, folder) for name, folder in known_problems().items()]
    if as_json:
        terminal.result_json(entries)
        return
    rows: list[Any] = [
        (one["name"], str(one["workloads"]), " ".join(one["solutions"]), one["description"][:80])
        for one in entries
    ]
    print_table(Table(["Problem", "Workloads", "Solutions", "Description"], "lrll", rows))


@app.command()
def new(
    name: Annotated[Path | None, typer.Argument(metavar="[NAME]", show_default=False)] = None,
    program: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Instead, draft program.toml for this CMake project."),
    ] = None,
    definitions: Annotated[
        list[str] | None,
        typer.Option("--define", "-D", metavar="NAME=VALUE", help="An option for its CMake."),
    ] = None,
    target: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Which of its programs. Default: its first test's."),
    ] = None,
    verbose: terminal.Verbose = False,
) -> None:
    """Write NAME.py and NAME_solution.py, a small problem and a solution that passes it.

    \b
    Examples:
      solbench-repro problems new affine
      solbench-repro problems new --program my-benchmark
      solbench-repro problems new --program BabelStream -D MODEL=omp
    """
    from solbench_repro.dataset.writing import write_example

    if program and not name:
        from solbench_repro.programs.drafts import draft_program

        draft = draft_program(program, definitions or (), target)
        inputs.warn(draft.notes)
        terminal.say(f"Drafted {draft.path}. Read it, then evaluate it with:")
        terminal.result(shlex.join(["solbench-repro", "run", str(program)]))
        return
    if program or not name:
        raise InputError("Give either a NAME for a new problem, or --program DIR.")
    if definitions or target:
        raise InputError("-D and --target go with --program DIR. Remove them, or give that.")
    problem, solution = write_example(name)
    terminal.say(f"Wrote {problem} and {solution}. Evaluate them with:")
    terminal.result(
        shlex.join(["solbench-repro", "run", str(problem), "--solution", str(solution)])
    )


@app.command(cls=GroupedCommand)
@grouped
def convert(
    *,
    file: Annotated[
        Path,
        typer.Argument(
            metavar="PATH",
            help="A problem of plain Python, KernelBench, GPU MODE or FlashInfer, or a tree.",
        ),
    ],
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="DIR", help="Default: a file's name, less its end."),
    ] = None,
    dtype: inputs.Precision = None,
    passes: inputs.Passes = None,
    machine: MachineGroup,
    as_json: terminal.Json = False,
    verbose: terminal.Verbose = False,
) -> None:
    """Write problems as SOL-ExecBench's folders. Python is run for its shapes, as `run` would.

    \b
    Examples:
      solbench-repro problems convert swiglu.py -o problems/swiglu
      solbench-repro problems convert KernelBench/level1 -o problems/level1
    """
    from solbench_repro.cli.progress import show_progress
    from solbench_repro.dataset.writing import destinations, write_folder
    from solbench_repro.evaluation.converting import convert_problems
    from solbench_repro.problem.omissions import summed_up

    folders = destinations(file, output)
    machine.log_in()
    options = machine.run_options(clocks=machine.clocks or ClockMode.OBSERVE)
    with show_progress() as reporter:
        found = convert_problems([*folders], options, reporter, dtype=dtype, passes=passes)
    written, warnings = [], []
    for folder, problem in zip(folders.values(), found, strict=True):
        if isinstance(problem, InputError):
            terminal.report(problem)
            continue
        write_folder(problem, folder)
        warnings += problem.warnings
        written.append(
            {"folder": str(folder), "workloads": len(problem.cases), "digest": problem.digest}
        )
    inputs.warn(summed_up(warnings))
    if file.is_dir() and file not in folders:
        counts = {"converted": len(written), "refused": len(found) - len(written)}
        terminal.result_facts({"folder": str(output), **counts}, as_json)
    elif written:
        terminal.result_facts(written[0], as_json)
    raise typer.Exit(0 if len(written) == len(found) else InputError.exit_code)


@app.command()
def fetch(
    source: Annotated[
        Path | None,
        typer.Option("--from", metavar="DIR", help="Parquet files on disk. Nothing is downloaded."),
    ] = None,
    category: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="L1, L2, Quant or FlashInfer-Bench. Default: all."),
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="DIR", help="Default: where they are known by name."
        ),
    ] = None,
    revision: Annotated[
        str | None, typer.Option(metavar="COMMIT", help="In place of the pinned one.")
    ] = None,
    leaderboard: Annotated[
        str | None, typer.Option(metavar="URL", help="Ask for the baselines here.")
    ] = None,
    no_baselines: Annotated[
        bool, typer.Option("--no-baselines", help="Do not ask the leaderboard.")
    ] = False,
    as_json: terminal.Json = False,
    verbose: terminal.Verbose = False,
) -> None:
    """Get SOL-ExecBench's dataset at a pinned revision, and the leaderboard's baselines.

    It needs the `dataset` extra.

    \b
    Example:
      solbench-repro problems fetch && solbench-repro run L1/001 --solution kernel.py
    """
    from solbench_repro.cli.progress import show_progress
    from solbench_repro.dataset.fetching import REVISION, fetch_dataset
    from solbench_repro.problem.tensor_files import TRACE_DIR_VARIABLE

    with show_progress() as reporter:
        fetched = fetch_dataset(
            output,
            collections=category or (),
            source=source,
            revision=revision or REVISION,
            leaderboard="" if no_baselines else leaderboard,
            reporter=reporter,
        )
    if missing := fetched.missing_tensors:
        terminal.say(
            f"{len(missing)} safetensors files are not in {source}, such as {missing[0]}. Their "
            f"problems cannot run until {TRACE_DIR_VARIABLE} names a folder that has them.",
            "yellow",
        )
    terminal.say(
        "The dataset may not be republished. Before you share results, pass --withhold problem "
        "to `archive`, or to `export --format bundle`."
    )
    counts = {"problems": len(fetched.problems), "workloads": fetched.workloads}
    counts["baselines"] = fetched.baselines
    terminal.result_facts({"folder": str(fetched.folder), **counts}, as_json)


@app.command()
def pack(
    folder: Annotated[
        Path,
        typer.Argument(metavar="PATH", help="A folder, a .py file, a solution JSON or a bundle."),
    ],
    problem: Annotated[
        str | None,
        typer.Option("--problem", "--definition", metavar="PROBLEM", help="What it solves."),
    ] = None,
    name: Annotated[str | None, typer.Option(help="Default: the folder's.")] = None,
    author: Annotated[str | None, typer.Option()] = None,
    language: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Default: by what it imports.")
    ] = None,
    entry_point: Annotated[
        str | None, typer.Option(metavar="FILE::FUNCTION", help="Default: the one `run`.")
    ] = None,
    destination_passing: Annotated[
        bool | None, typer.Option(help="Outputs are passed in. Default: by the function.")
    ] = None,
    output: outputs.Output = None,
    force: outputs.Force = False,
    verbose: terminal.Verbose = False,
) -> None:
    """Turn source files into one solution JSON for the leaderboard, the same bytes each time.

    A solution.json in the folder gives what no option does, compile flags included.

    \b
    Example:
      solbench-repro problems pack my-kernel --problem L1/001 -o submission.json
    """
    from solbench_repro.dataset import PackOptions, pack_solution
    from solbench_repro.problem.solution_files import solution_json

    options = PackOptions(
        problem=problem,
        name=name,
        author=author,
        languages=language or (),
        entry_point=entry_point,
        destination_passing=destination_passing,
    )
    if output and outputs.is_solution(output):
        # An earlier pack may be replaced, but not the file that is being packed.
        if (source := solution_json(folder)) and source.exists() and source.samefile(output):
            outputs.refuse_input_file(output)
    else:
        outputs.check_text_file(output, force)
    packed = pack_solution(folder, options)
    if output and output.is_file() and output.read_bytes() != packed and not force:
        raise InputError(
            f"{output} already exists, and differs. Name another file, or pass --force."
        )
    outputs.write_text_file(output, packed)


def _entry(name: str, folder: Path) -> dict[str, Any]:
    from solbench_repro.documents import read_json, read_text
    from solbench_repro.problem.solution_names import named_solutions

    return {
        "name": name,
        "folder": str(folder),
        "description": read_json(folder / "definition.json").get("description") or "",
        "workloads": len(read_text(folder / "workload.jsonl").strip().splitlines()),
        "solutions": list(named_solutions(folder)),
    }
