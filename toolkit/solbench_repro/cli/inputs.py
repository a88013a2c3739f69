"""The options that name a problem and a solution, for `run` and `check`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from solbench_repro.cli import terminal
from solbench_repro.errors import InputError

if TYPE_CHECKING:
    from solbench_repro.problem import Problem, Solution

Problems = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[PROBLEM]...",
        help="A problem's folder, a tree of them, or a built-in name. "
        "Default: this folder if it is a problem, else the built-in suite.",
        show_default=False,
    ),
]
SolutionFile = Annotated[
    Path | None,
    typer.Option(
        "--solution",
        metavar="FILE",
        help="A solution JSON, or a .py file that defines run. "
        "Default: the problem's solution.json, else its reference.",
    ),
]
DefinitionFile = Annotated[
    Path | None, typer.Option("--definition", metavar="FILE", help="In place of definition.json.")
]
WorkloadFile = Annotated[
    Path | None, typer.Option("--workload", metavar="FILE", help="In place of workload.jsonl.")
]
ConfigFile = Annotated[
    Path | None, typer.Option("--config", metavar="FILE", help="In place of config.json.")
]


def problem_folders(
    names: list[str] | None, definition: Path | None, workload: Path | None
) -> list[Path | None]:
    """None stands for a problem that is given by its files alone."""
    from solbench_repro.problem import find_problems

    has_files = definition or workload
    if (
        has_files
        and not names
        and ((definition and workload) or not Path("definition.json").exists())
    ):
        return [None]
    folders = find_problems(names or [])
    if has_files and len(folders) > 1:
        raise InputError("--definition and --workload apply to one problem. Name only one.")
    return list(folders)


def load_inputs(
    folder: Path | None,
    solution: Path | None,
    definition: Path | None,
    workload: Path | None,
    config: Path | None,
) -> tuple["Problem", "Solution"]:
    from solbench_repro.problem import load_problem, load_solution

    problem = load_problem(folder, definition=definition, workload=workload, config=config)
    for warning in problem.warnings:
        terminal.say(f"warning: {warning}", "yellow")
    return problem, load_solution(problem, solution)
