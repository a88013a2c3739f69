"""The options that name a problem and a solution, for `run`, `check` and `profile`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NamedTuple

import typer

from solbench_repro.cli import terminal
from solbench_repro.errors import InputError

if TYPE_CHECKING:
    from solbench_repro.problem import Problem, Solution

Problems = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[PROBLEM]...",
        help="A problem's folder, a tree of them, or a name from `problems list`. "
        "Default: this folder if it is a problem, else the built-in suite.",
        show_default=False,
    ),
]
Solutions = Annotated[
    list[str] | None,
    typer.Option(
        "--solution",
        metavar="FILE|NAME",
        help="A solution JSON, a .py file that defines run, a name from `problems list`, "
        "reference, or all. May be repeated. Default: solution.json, else the reference.",
    ),
]
Axes = Annotated[
    list[str] | None,
    typer.Option(
        "--axis", metavar="NAME=V1,V2,...", help="Sizes in place of the workloads. May be repeated."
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


class Files(NamedTuple):
    """Each takes the place of the problem folder's own."""

    definition: Path | None = None
    workload: Path | None = None
    config: Path | None = None


def problem_folders(names: list[str] | None, files: Files) -> list[Path | None]:
    """None stands for a problem that is given by its files alone."""
    from solbench_repro.problem import find_problems

    has_files = files.definition or files.workload
    has_both = files.definition and files.workload
    if has_files and not names and (has_both or not Path("definition.json").exists()):
        return [None]
    folders = find_problems(names or [])
    if has_files and len(folders) > 1:
        raise InputError("--definition and --workload apply to one problem. Name only one.")
    return list(folders)


def load_inputs(
    folder: Path | None, solutions: list[str] | None, files: Files
) -> tuple["Problem", list["Solution"]]:
    from solbench_repro.problem import load_problem
    from solbench_repro.problem.solution_files import load_choice
    from solbench_repro.problem.solution_names import choose_solutions

    problem = load_problem(folder, **files._asdict())
    for warning in problem.warnings:
        terminal.say(f"warning: {warning}", "yellow")
    wanted: Sequence[str | None] = solutions or [None]
    choices = dict.fromkeys(choice for name in wanted for choice in choose_solutions(folder, name))
    return problem, [load_choice(problem, choice) for choice in choices]
