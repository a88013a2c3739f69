"""The options that name a problem and a solution, for `run`, `check` and `profile`."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from solbench_repro.choices import Baseline, Dtype, Pass
from solbench_repro.cli import terminal
from solbench_repro.cli.groups import OptionGroup
from solbench_repro.errors import InputError

if TYPE_CHECKING:
    from solbench_repro.evaluation import RunOptions
    from solbench_repro.problem import Problem, Selection, Solution
    from solbench_repro.record.evidence import WorkloadLog

Problems = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[PROBLEM]...",
        help="A problem's file or folder, a tree of them, or a name from `problems list`. "
        "Default: this folder if it is a problem, else the built-in suite.",
        show_default=False,
    ),
]
Solutions = Annotated[
    list[str] | None,
    typer.Option(
        "--solution",
        metavar="FILE|NAME",
        help="FILE::FUNCTION, a .py or .cu file, a folder, a solution JSON, "
        "PACKAGE.MODULE::NAME, a name "
        "from `problems list`, reference, or all. May be repeated. "
        "Default: solution.json, else the reference.",
    ),
]
Axes = Annotated[
    list[str] | None,
    typer.Option(
        "--axis", metavar="NAME=V1,V2,...", help="Sizes in place of the workloads. May be repeated."
    ),
]
Precision = Annotated[
    Dtype | None, typer.Option(help="Of a KernelBench problem. Default: fp32.", show_default=False)
]
Passes = Annotated[
    Pass | None,
    typer.Option(
        "--pass",
        help="Of a problem in plain Python. With backward or both, gradients are checked too. "
        "Default: forward.",
        show_default=False,
    ),
]


@dataclass(frozen=True)
class FilesGroup(OptionGroup):
    heading = "Problem files"

    definition: Annotated[
        Path | None, typer.Option(metavar="FILE", help="In place of definition.json.")
    ] = None
    workload: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE|N,N-N",
            help="In place of workload.jsonl; or only these workloads, from 0.",
        ),
    ] = None
    config: Annotated[
        Path | None, typer.Option(metavar="FILE", help="In place of config.json.")
    ] = None

    def without_numbers(self) -> tuple["FilesGroup", list[int]]:
        """A file that is named like a number stays a file."""
        from solbench_repro.problem.selection import parse_numbers

        if self.workload is None or (self.workload.exists() and not self.workload.is_dir()):
            return self, []
        numbers = parse_numbers(str(self.workload))
        return replace(self, workload=None) if numbers else self, numbers


@dataclass(frozen=True)
class SelectionGroup(OptionGroup):
    """A field goes to the field of `Selection` that has its name."""

    heading = "Workloads"

    axes: Axes = None
    dtype: Precision = None
    passes: Passes = None
    max_workloads: Annotated[
        int | None, typer.Option(metavar="N", help="Only the first workloads of a problem.")
    ] = None
    iterations: Annotated[
        int | None,
        typer.Option(metavar="N", help="Timed calls in a trial, in place of the config's."),
    ] = None
    warmups: Annotated[
        int | None,
        typer.Option(metavar="N", help="Untimed calls before those, in place of the config's."),
    ] = None
    lock_clocks: Annotated[
        bool, typer.Option("--lock-clocks", help="Fail every workload unless the clocks are fixed.")
    ] = False
    baseline: Annotated[
        Baseline | None,
        typer.Option(
            help="Give speed-ups over the reference under torch.compile, with TF32, or both.",
            show_default=False,
        ),
    ] = None
    baselines: Annotated[
        Path | None,
        typer.Option(
            metavar="PATH",
            help="The leaderboard's times, for a score. Default: fetched ones, if the GPU fits.",
        ),
    ] = None

    def selection(self) -> "Selection":
        from solbench_repro.problem.selection import Selection, parse_axes

        settings = asdict(self)
        return Selection(axes=parse_axes(settings.pop("axes") or ()), **settings)


def problem_folders(names: list[str] | None, files: FilesGroup) -> list[Path | None]:
    """Or single files. None stands for a problem that is given by its files alone."""
    from solbench_repro.problem import find_problems
    from solbench_repro.problem.discovery import is_built_in
    from solbench_repro.problem.readers.scripts import is_meant_as_problem, is_script

    has_files = files.definition or files.workload
    has_both = files.definition and files.workload
    if has_files and not names and (has_both or not Path("definition.json").exists()):
        return [None]
    folders = find_problems(names or [], scripts=True)
    for name in (it.name for it in folders if is_built_in(it) and it.name in (names or ())):
        if is_meant_as_problem(Path(f"{name}.py")):
            warn([f"{name} is the built-in problem. For your own, write {name}.py."])
    if has_files and is_script(folders[0]):
        raise InputError(f"{folders[0]} is a whole problem. Drop --definition and --workload.")
    if has_files and len(folders) > 1:
        raise InputError("--definition and --workload apply to one problem. Name only one.")
    return list(folders)


def load_inputs(
    folder: Path | None,
    solutions: list[str] | None,
    files: FilesGroup,
    options: "RunOptions",
    selection: "Selection",
) -> tuple["Problem", "ReadSolutions"]:
    """A problem in Python is run for its shapes, where `options` say."""
    from solbench_repro.evaluation.machine import has_layer
    from solbench_repro.problem import load_problem
    from solbench_repro.problem.missing_files import brought_along
    from solbench_repro.problem.readers.scripts import is_script

    if folder and is_script(folder):
        # A slip in a solution's name should not wait for an image to be built.
        read_plain_inputs(folder, solutions)
        problem = _convert(folder, options, files.config, selection)
    else:
        problem = load_problem(folder, **asdict(files))
    found = read_solutions(problem, solutions, has_layer=has_layer(options))
    # A solution with a fault still gets its verdict, and its bundle.
    warn(found.warnings + found.faults)
    for line in chain(*map(brought_along, found.solutions, found.choices)):
        terminal.say(line)
    return problem, found


@dataclass(frozen=True)
class ReadSolutions:
    solutions: list["Solution"]
    warnings: list[str]
    faults: list[str]
    choices: Sequence[Path | None]

    def name_missing_files(self, solution: "Solution", logs: Sequence["WorkloadLog"]) -> None:
        from solbench_repro.problem.missing_files import missing_files

        choice = self.choices[self.solutions.index(solution)]
        for line in missing_files(solution, choice, logs):
            terminal.say(line, "yellow")


def read_solutions(
    problem: "Problem", solutions: list[str] | None, *, has_layer: bool = False
) -> ReadSolutions:
    from solbench_repro.problem import solution_files
    from solbench_repro.problem.namesakes import renamed, told_apart

    choices = _choices(problem.folder, solutions)
    loaded = [solution_files.load_choice(problem, choice) for choice in choices]
    warnings = (
        solution_files.solution_warnings(problem, choice, has_layer=has_layer) for choice in choices
    )
    faults = map(solution_files.solution_faults, loaded, choices)
    names = told_apart([solution.name for solution in loaded], choices)
    named = list(map(renamed, loaded, choices, names))
    return ReadSolutions(named, [*chain(problem.warnings, *warnings)], [*chain(*faults)], choices)


def read_plain_inputs(file: Path, solutions: list[str] | None) -> ReadSolutions:
    """All that can be known before the problem has run. The reference is left out."""
    from solbench_repro.problem.omissions import one_warning
    from solbench_repro.problem.readers.scripts import read_script
    from solbench_repro.problem.solution_faults import likely_faults
    from solbench_repro.problem.solution_files import load_file, solution_faults

    of_problem = one_warning(file, read_script(file).findings)
    choices = [choice for choice in _choices(file, solutions) if choice]
    loaded = [load_file(choice, None) for choice in choices]
    warnings = chain(of_problem, *map(one_warning, choices, map(likely_faults, loaded)))
    faults = chain(*map(solution_faults, loaded, choices))
    return ReadSolutions(loaded, [*warnings], [*faults], choices)


def warn(warnings: list[str]) -> None:
    for warning in warnings:
        terminal.say(f"warning: {warning}", "yellow")


def warn_of_whole_suite(
    names: list[str] | None, solutions: list[str] | None, files: FilesGroup
) -> None:
    """A file is written for one problem, so its name was most likely forgotten."""
    from solbench_repro.problem.discovery import is_problem_folder
    from solbench_repro.problem.solution_files import split_function

    if names or files.definition or files.workload or is_problem_folder(Path()):
        return
    if paths := [one for one in solutions or () if split_function(Path(one))[0].exists()]:
        advice = "Name its problem, as in `run PROBLEM --solution FILE`."
        warn([f"no problem is named, so {paths[0]} is tried on the whole built-in suite. {advice}"])


def _convert(
    file: Path, options: "RunOptions", config: Path | None, selection: "Selection"
) -> "Problem":
    from solbench_repro.cli.progress import show_progress
    from solbench_repro.evaluation import convert_problem

    with show_progress() as reporter:
        axes, dtype, passes = selection.axes, selection.dtype, selection.passes
        return convert_problem(
            file, options, reporter, config=config, axes=axes, dtype=dtype, passes=passes
        )


def _choices(folder: Path | None, solutions: list[str] | None) -> list[Path | None]:
    from solbench_repro.problem.solution_names import choose_solutions

    wanted: Sequence[str | None] = solutions or [None]
    return list(dict.fromkeys(one for name in wanted for one in choose_solutions(folder, name)))
