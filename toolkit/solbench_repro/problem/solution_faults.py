"""What will keep a solution from loading, told without running it."""

import sys
from collections.abc import Iterator
from importlib.machinery import PathFinder
from pathlib import Path

from solbench_repro.problem.bare_sources import missing_function
from solbench_repro.problem.libraries import STACK_MODULES
from solbench_repro.problem.python_source import file_names, imports, syntax_error
from solbench_repro.problem.readers import gpu_mode
from solbench_repro.problem.solution import COMPILED_SUFFIXES, Solution


def certain_faults(solution: Solution, listing: Path | None) -> Iterator[str]:
    """`listing` is its solution JSON, if it has one."""
    spec = solution.spec
    if spec.is_cpp:
        name = spec.entry_function.rpartition(".")[2]
        if not any(name in text for text in solution.files.values()):
            yield f"no source mentions the entry point {name}. Mend entry_point."
        return
    if error := syntax_error(solution.files[spec.entry_file]):
        version = f"{sys.version_info.major}.{sys.version_info.minor}"
        yield f"Python {version} cannot parse it, at {error}. Mend it."
    if lack := missing_function(solution.files[spec.entry_file], spec.entry_function):
        yield f"it {lack}"
    for module in _absent_modules(solution):
        if module.startswith("."):
            yield f"it imports {module}, which is not among its sources. Add that file."
        elif listing and (listing.parent / f"{module}.py").is_file():
            yield f"it imports {module}, but {module}.py is not among its sources. List it."


def likely_faults(solution: Solution, *, has_layer: bool = False) -> Iterator[str]:
    """A module may yet be installed where it runs, and a file be written as it loads."""
    absent = [] if solution.spec.is_cpp or has_layer else _absent_modules(solution)
    if unknown := [name for name in absent if name[0] != "." and not PathFinder.find_spec(name)]:
        yield f"it imports {', '.join(unknown)}, which is neither among its sources nor installed"
    brought = {Path(name).name for name in solution.files}
    for code in solution.files.values() if solution.builds_inline else ():
        for name in file_names(code, COMPILED_SUFFIXES):
            if Path(name).name not in brought:
                yield f"it names {name}, which is not among its sources: name a folder with both"


def _absent_modules(solution: Solution) -> list[str]:
    """Of those that loading the entry file is sure to import."""
    files, pending, absent = solution.files, [solution.spec.entry_file], []
    is_submission = solution.spec.entry_function == gpu_mode.SOLUTION_FUNCTION
    present = sys.stdlib_module_names | STACK_MODULES
    present |= gpu_mode.USUAL_MODULES if is_submission else set()
    for file in pending:
        for level, dotted in imports(files[file], certain=True):
            package = file.split("/")[:-level] if level else []
            parts = [*package, *dotted.split(".")]
            stems = ["/".join(parts[:end]) for end in range(len(package) + 1, len(parts) + 1)]
            found = [stem + end for stem in stems for end in (".py", "/__init__.py")]
            pending += [name for name in found if name in files and name not in pending]
            if any(name == found[0] or name.startswith(f"{stems[0]}/") for name in files):
                continue
            first = dotted.partition(".")[0]
            # `from . import name` may take it from the package itself.
            if level and ("." in dotted or "/".join([*package, "__init__.py"]) not in files):
                absent.append("." * level + first)
            elif not level and first not in present:
                absent.append(first)
    return list(dict.fromkeys(absent))
