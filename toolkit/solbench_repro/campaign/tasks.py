"""What a campaign is to evaluate. A task holds paths only, so that thousands take no memory."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from solbench_repro.campaign.samples import method_names, samples_in
from solbench_repro.errors import InputError
from solbench_repro.problem import Problem, Selection, Solution, find_problems, load_problem
from solbench_repro.problem.discovery import known_problems
from solbench_repro.problem.library_sources import split_module
from solbench_repro.problem.namesakes import renamed, told_apart
from solbench_repro.problem.readers.kernelbench import solution_name
from solbench_repro.problem.readers.plain_python import name_for
from solbench_repro.problem.readers.scripts import is_script
from solbench_repro.problem.solution_files import load_choice, load_file
from solbench_repro.problem.solution_names import (
    ALL,
    REFERENCE,
    Choice,
    choose_solutions,
    named_solutions,
)
from solbench_repro.record.layout import BUNDLE_FOLDER
from solbench_repro.record.samples import SAMPLE_SUFFIX, Sample

_WHOLE = Selection()


@dataclass(frozen=True, slots=True)
class Task:
    problem: str
    """Its place in its tree, as in L1/001_attention."""
    solution: str
    folder: Path
    file: Choice
    selection: Selection
    config: Path | None = None
    is_absent: bool = False
    """The problem has no such solution."""
    is_optional: bool = False
    """`all` chose it, so it is skipped on a machine that lacks what it needs."""
    fault: str = ""
    """Why its problem could not be converted."""
    longer_name: str = ""
    """For its bundle, if another solution's file has the same name."""

    @property
    def slot(self) -> str:
        """Its bundle's file in the campaign's folder."""
        return f"{BUNDLE_FOLDER}{self.problem}/{self.solution}.zip"

    @property
    def needs_compiler(self) -> bool:
        with suppress(InputError):
            return self.file is not None and load_file(self.file, None).needs_compiler
        return False

    def load_problem(self) -> Problem:
        if self.fault:
            raise InputError(self.fault)
        return self.selection.apply(load_problem(self.folder, config=self.config))

    def load(self) -> tuple[Problem, Solution]:
        problem = self.load_problem()
        solution = load_choice(problem, self.file)
        return problem, renamed(solution, self.file, self.longer_name or solution.name)


def plan_tasks(
    trees: Sequence[str | Path] = (),
    *,
    solutions: Sequence[str] = (),
    solution_names: Sequence[str] = (),
    categories: Sequence[str] = (),
    limit: int | None = None,
    selection: Selection = _WHOLE,
    config: Path | None = None,
) -> list[Task]:
    """`solution_names` are files in each problem's folder. `solutions` are as for one problem."""
    if limit is not None and limit < 1:
        raise InputError("--limit must be 1 or more.")
    if selection.baselines:
        selection = replace(selection, baselines=selection.baselines.absolute())
    tasks: list[Task] = []
    names: Sequence[str | None] = solutions if solutions or solution_names else (None,)
    problems = _name_problems(trees)
    methods = method_names([it for it in solutions if Path(it).is_dir()])
    by_problem = {it for it in methods if any(samples_in(Path(it, at)) for at, _ in problems)}
    neighbours = Counter(folder.parent for _, folder in problems)
    for place, folder in _in_categories(problems, categories)[:limit]:
        # Each pass is a problem of its own, so one folder can hold them all.
        name = name_for(place, selection.passes) if is_script(folder) else place
        blank = Task(name, "", folder, None, selection, config and config.absolute())
        is_lone_file = is_script(folder) and folder.is_file() and neighbours[folder.parent] == 1
        home = folder.parent if is_lone_file else folder
        found = [task for file in solution_names for task in _in_folder(blank, home, file)]
        for wanted in names:
            if wanted in by_problem:
                absent = replace(blank, solution=methods[wanted], is_absent=True)
                found += _samples(blank, Path(wanted, place), methods[wanted]) or [absent]
            elif wanted in methods:
                found += _of_method(blank, wanted, methods[wanted])
            else:
                found += _by_name(blank, wanted)
        tasks += _labelled([*{(task.file, task.solution): task for task in found}.values()])
    if all(task.is_absent for task in tasks):
        wanted = " or ".join([*solution_names, *solutions])
        are_shared = solution_names and any(is_script(folder) for _, folder in problems)
        remedy = ", and give each problem in Python a folder of its own" if are_shared else ""
        raise InputError(f"No problem has a solution {wanted}. Check its spelling{remedy}.")
    return tasks


class FileNames:
    """Fit for a file's name on any system, and each given out once."""

    def __init__(self) -> None:
        self._taken: set[str] = set()

    def claim(self, *parts: str) -> str:
        # A sample's number outlives the cut, since tables go by it.
        end = found[0] if (found := SAMPLE_SUFFIX.search(parts[-1], 1)) else ""
        parts = (*parts[:-1], parts[-1].removesuffix(end))
        safe = "/".join(re.sub(r"^\.|[^\w.+-]", "_", part)[:60] or "_" for part in parts)
        name, number = safe + end, 1
        while name.lower() in self._taken:
            name, number = f"{safe}-{number + 1}{end}", number + 1
        self._taken.add(name.lower())
        return name


def _labelled(tasks: list[Task]) -> list[Task]:
    labels = FileNames()
    names = told_apart([task.solution for task in tasks], [task.file for task in tasks])
    return [
        replace(
            task,
            solution=labels.claim(name),
            longer_name=task.longer_name if name == task.solution else name,
        )
        for task, name in zip(tasks, names, strict=True)
    ]


def _name_problems(trees: Sequence[str | Path]) -> list[tuple[str, Path]]:
    known = {folder.resolve(): Path(name) for name, folder in known_problems().items()}
    names, named = FileNames(), {}
    for tree in trees or [""]:
        root = Path(tree)
        for folder in find_problems([tree] if tree else [], scripts=True):
            is_below = folder != root and folder.is_relative_to(root)
            whole = folder.resolve()
            place = known.get(whole) or (folder.relative_to(root) if is_below else Path(whole.name))
            place = place.with_suffix("") if folder.is_file() else place
            if whole not in named:
                named[whole] = names.claim(*place.parts)
    return [(name, folder) for folder, name in named.items()]


def _in_categories(
    problems: list[tuple[str, Path]], categories: Sequence[str]
) -> list[tuple[str, Path]]:
    present = dict.fromkeys(folder.parent.name for _, folder in problems)
    if unknown := [category for category in categories if category not in present]:
        raise InputError(f"No category is named {unknown[0]}. Choose from {', '.join(present)}.")
    return [item for item in problems if not categories or item[1].parent.name in categories]


def _in_folder(blank: Task, home: Path, wanted: str) -> list[Task]:
    file = home / wanted
    if samples := _samples(blank, file, file.resolve().name):
        return samples
    if not file.is_file():
        file = named_solutions(blank.folder).get(wanted, file)
    return [replace(blank, solution=Path(wanted).stem, file=file, is_absent=not file.is_file())]


def _samples(blank: Task, folder: Path, method: str) -> list[Task]:
    return [
        _as_sample(task, Sample(method, number))
        for number, path in samples_in(folder)
        for task in _by_name(blank, str(path))
    ]


def _of_method(blank: Task, folder: str, method: str) -> list[Task]:
    """The folder's samples, whether it has them for this problem alone or as KernelBench does."""
    if samples := _samples(blank, Path(folder), method):
        return samples
    tasks = [replace(it, solution=method) if it.is_absent else it for it in _by_name(blank, folder)]
    if method == Path(folder).resolve().name:
        return tasks
    ends = (SAMPLE_SUFFIX.search(task.solution) for task in tasks)
    return [
        _as_sample(task, Sample(method, int(end[1]))) if end else task
        for task, end in zip(tasks, ends, strict=True)
    ]


def _as_sample(task: Task, sample: Sample) -> Task:
    return replace(task, solution=sample.name, longer_name=sample.name)


def _by_name(blank: Task, wanted: str | None) -> list[Task]:
    try:
        choices = choose_solutions(blank.folder, wanted)
    except InputError:
        return [replace(blank, solution=str(wanted), is_absent=True)]
    names = {file: name for name, file in named_solutions(blank.folder).items()}
    script = blank.folder.name if is_script(blank.folder) else ""
    return [
        replace(
            blank,
            solution=names.get(file)
            or ".".join(split_module(file) or ())
            or solution_name(file, script)
            or file.stem
            if file
            else REFERENCE,
            file=file and file.absolute(),
            is_optional=wanted == ALL,
        )
        for file in choices
    ]
