"""Turning a solution JSON, bare sources or a reference into a Solution."""

import re
from contextlib import suppress
from pathlib import Path

from solbench_repro.documents import read_json, read_text, validate
from solbench_repro.errors import InputError
from solbench_repro.problem import omissions
from solbench_repro.problem.bare_sources import LONE_FILE, describe_sources
from solbench_repro.problem.c_entry import c_arguments, c_entry_point
from solbench_repro.problem.definition import Definition
from solbench_repro.problem.installed import Moved
from solbench_repro.problem.library_sources import (
    checkouts_left_out,
    module_solution,
    split_module,
    with_checkouts,
)
from solbench_repro.problem.loading import Problem
from solbench_repro.problem.readers import flashinfer
from solbench_repro.problem.solution import CPP_SUFFIXES, Solution, Source
from solbench_repro.problem.solution_faults import certain_faults, likely_faults
from solbench_repro.problem.solution_names import REFERENCE, Choice, choose_solutions
from solbench_repro.problem.user_files import UserFolder, refuse_private_key
from solbench_repro.programs.reading import is_program, program_solution, unused_rules
from solbench_repro.programs.rules import PROGRAM_FILE


def load_solution(problem: Problem, path: Path | None = None) -> Solution:
    """Read `path`; without one, the problem's solution.json, or else its reference."""
    return load_choice(problem, path or choose_solutions(problem.folder, None)[0])


def load_choice(problem: Problem, path: Choice, moved: Moved | None = None) -> Solution:
    definition = problem.definition
    if definition.standalone:
        if path and is_program(path):
            return program_solution(path)
        raise InputError(
            f"{definition.name} is a standalone program, so {path or 'a reference'} is no solution "
            f"to it. Name a folder with a {PROGRAM_FILE}, whose sources and build are then used."
        )
    refuse_private_key(definition.reference, f"The reference of {definition.name}")
    if path is None:
        return _lone_file(REFERENCE, definition.reference, definition, False)
    return load_file(path, definition, moved)


def load_file(choice: Path, definition: Definition | None, moved: Moved | None = None) -> Solution:
    """Without a definition, the calling style is told by whether the function returns a value.

    `moved` says where to read a checkout that it imports, such as in a copy of another revision.
    """
    solution = _as_named(choice, definition)
    if solution_json(choice):
        return solution
    return with_checkouts(solution, *_also_searched(choice), moved=moved)


def _also_searched(choice: Path) -> list[Path]:
    """As with `python -m`, a module's name may start from the working folder."""
    return [Path.cwd()] if split_module(choice) else []


def _as_named(choice: Path, definition: Definition | None) -> Solution:
    if named := split_module(choice):
        return module_solution(*named, definition)
    path, function = split_function(choice)
    if listing := solution_json(choice):
        solution = read_solution(listing)
    else:
        solution = validate(Solution, describe_sources(path, definition, function), str(path))
    if (entry := c_entry_point(solution)) and definition:
        c_arguments(entry, definition, f"{path}: {solution.spec.entry_function}")
    return solution


def solution_json(choice: Path) -> Path | None:
    """The file that describes it, unless it is bare sources."""
    if split_module(choice):
        return None
    path, function = split_function(choice)
    if path.is_dir():
        listing = path / "solution.json"
        return listing if listing.exists() and not function else None
    if path.suffix in (".py", *CPP_SUFFIXES):
        return None
    if function:
        raise InputError(f"{path} is no source file or folder. Write it as FILE.py::{function}.")
    return path


def split_function(choice: Path) -> tuple[Path, str | None]:
    file, mark, function = str(choice).rpartition("::")
    if re.search(r"\.(py|cu|cpp):\w+$", choice.name) and not choice.exists():
        raise InputError(f"{choice} has one colon. Write it as FILE::FUNCTION.")
    if not mark or choice.exists():
        return choice, None
    if split_module(choice):
        return Path(file), function
    # An autograd.Function is called by its `apply`.
    if not (function := function.removesuffix(".apply")).isidentifier():
        raise InputError(f"{choice} names no function. Write it as FILE::FUNCTION.")
    return Path(file), function


def as_first_released(problem: Problem, path: Path) -> list[Solution]:
    """What bare sources may be in the bundle of an earlier release, which chose other files."""
    if problem.definition.standalone:
        with suppress(InputError):
            return [program_solution(path, UserFolder(path).gather().left_out)]
        return []
    now = _as_named(path, problem.definition)
    # They brought no checkout along.
    alone = [] if now == load_choice(problem, path) else [now]
    if split_function(path)[0].is_dir():
        kept = [it for it in now.sources if it.path.endswith((".py", *CPP_SUFFIXES))]
        return [*alone, now.model_copy(update={"sources": kept})]
    if path.suffix != ".py" or not path.is_file():
        return alone
    code = read_text(path)
    lone = (_lone_file(path.stem, code, problem.definition, style) for style in (False, True))
    return [*alone, *lone]


def solution_warnings(problem: Problem, path: Choice, *, has_layer: bool = False) -> list[str]:
    """Of a choice that loads."""
    if path is None:
        return []
    if rules := problem.definition.standalone:
        return omissions.one_warning(path, unused_rules(path, rules))
    solution = load_choice(problem, path)
    if listing := solution_json(path):
        findings = [*omissions.of_solution(solution, read_json(listing), problem.definition)]
    else:
        findings = [*omissions.of_call(solution, problem.definition)]
        findings += checkouts_left_out(solution, *_also_searched(path))
    if solution.builds_inline and not problem.definition.inline_builds:
        findings.append("SOL-ExecBench's rules refuse load and load_inline, so a call of one fails")
    return omissions.one_warning(path, [*findings, *likely_faults(solution, has_layer=has_layer)])


def solution_faults(solution: Solution, path: Choice) -> list[str]:
    faults = (
        certain_faults(solution, solution_json(path))
        if path and not solution.spec.standalone
        else ()
    )
    return [f"{path}: {fault}" for fault in faults]


def read_solution(path: Path) -> Solution:
    document = read_json(path)
    is_foreign = flashinfer.is_solution(document)
    solution = validate(
        Solution, flashinfer.respelled(document) if is_foreign else document, str(path)
    )
    sources = [
        source if source.content else _read_source(path, source) for source in solution.sources
    ]
    for source in sources:
        refuse_private_key(source.content, f"{path}: source {source.path}")
    solution = solution.model_copy(update={"sources": sources})
    return flashinfer.solution_with_rules(solution) if is_foreign else solution


def _read_source(solution_file: Path, source: Source) -> Source:
    folder = solution_file.parent
    path = folder / source.path
    if not path.resolve().is_relative_to(folder.resolve()):
        raise InputError(
            f"{solution_file}: source {source.path} is a link that leaves {folder}. "
            "Copy the file into that folder."
        )
    if path.is_file():
        return Source(path=source.path, content=read_text(path))
    if path.name == "__init__.py" and "content" in source.model_fields_set:
        return source
    raise InputError(
        f"{solution_file}: source {source.path} has no content, and {path} is not a file. "
        "Give its content, or put the file there."
    )


def _lone_file(name: str, code: str, definition: Definition, destination_passing: bool) -> Solution:
    return Solution.model_validate(
        {
            "name": name,
            "definition": definition.name,
            "author": "unknown",
            "spec": {
                "languages": ["pytorch"],
                "target_hardware": ["LOCAL"],
                "entry_point": f"{LONE_FILE}::run",
                "destination_passing_style": destination_passing,
            },
            "sources": [{"path": LONE_FILE, "content": code}],
        }
    )
