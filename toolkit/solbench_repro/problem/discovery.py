"""From the names that a user types to problem folders."""

from collections.abc import Sequence
from pathlib import Path

from solbench_repro.documents import read_json
from solbench_repro.errors import InputError
from solbench_repro.locations import USER_DIRS, shipped
from solbench_repro.problem.readers import flashinfer, gpu_mode
from solbench_repro.problem.readers.scripts import is_script, scripts_in
from solbench_repro.programs.reading import is_program, read_program_file
from solbench_repro.programs.rules import PROGRAM_FILE

DATASET_NAME = "sol-execbench"
_MARKS = ("definition.json", PROGRAM_FILE)


def fetched_folder() -> Path:
    return USER_DIRS.user_data_path / "problems" / DATASET_NAME


def is_built_in(folder: Path | None) -> bool:
    return folder is not None and folder.resolve().parent == shipped("problems").resolve()


def is_problem_folder(folder: Path) -> bool:
    return any((folder / name).exists() for name in _MARKS)


def problem_name(folder: Path) -> object:
    """As its files give it, without loading the problem."""
    if is_program(folder):
        return read_program_file(folder).name
    # A problem of FlashInfer-Bench is its definition's file.
    return read_json(folder if folder.is_file() else folder / "definition.json")["name"]


def known_problems() -> dict[str, Path]:
    """The built-in problems by name, then the fetched ones as COLLECTION/NAME."""
    return {
        folder.relative_to(root).as_posix(): folder
        for root in (shipped("problems"), fetched_folder())
        for folder in _problems_in(root)
    }


def find_problems(names: Sequence[str | Path], *, scripts: bool = False) -> list[Path]:
    """Resolve folders, trees of them, and the names of built-in and fetched problems.

    With no names: the current folder if it is a problem, else the built-in suite. A problem of
    FlashInfer-Bench is its definition's file. With `scripts`, problems in Python are found too.
    """
    if not names:
        is_here = is_problem_folder(Path()) or (scripts and is_script(Path()))
        return [Path()] if is_here else _problems_in(shipped("problems"))
    found = (folder for name in names for folder in _resolve(Path(name), scripts))
    return list(dict.fromkeys(found))


def _resolve(path: Path, scripts: bool) -> list[Path]:
    if path.name == PROGRAM_FILE and path.is_file():
        return [path.parent]
    if scripts and path.name == gpu_mode.TASK_FILE and is_script(path.parent):
        return [path.parent]
    if is_program(path):
        return [path]
    if (scripts and is_script(path)) or (path.is_file() and flashinfer.is_definition(path)):
        return [path]
    if found := path.is_dir() and _problems_in(path):
        return [*found, *_scripts_beside(found, path)] if scripts and found != [path] else found
    if found := _by_name(path.as_posix()):
        return found
    if found := flashinfer.definitions_in(path) or (scripts_in(path) if scripts else []):
        return found
    if scripts and (found := gpu_mode.tasks_in(path)):
        return found
    if (path / "CMakeLists.txt").exists():
        raise InputError(
            f"{path} has no {PROGRAM_FILE}. Draft one with `problems new --program {path}`."
        )
    if not scripts and (gpu_mode.tasks_in(path) or scripts_in(path)):
        raise InputError(
            f"{path} must be converted here. Name the folder from `problems convert {path} -o DIR`."
        )
    if path.is_dir():
        raise InputError(f"{path} has no definition.json at any depth. Name a problem's folder.")
    if path.suffix == ".py" and path.exists():
        raise InputError(
            f"{path} must be a problem's folder here. Make one with `problems convert {path}`, "
            "and the run's --pass if it had one."
        )
    if path.suffix == ".py":
        raise InputError(f"There is no file {path}. Check the path.")
    if path.exists():
        raise InputError(f"{path} is a file. Name the problem's folder, or use --definition.")
    if Path(f"{path}.py").is_file():
        raise InputError(f"There is no problem {path}. For the file, write {path}.py.")
    if "::" in path.name:
        raise InputError(f"{path} names a solution, and no problem. Put --solution before it.")
    built_in = ", ".join(folder.name for folder in _problems_in(shipped("problems")))
    raise InputError(
        f"{path} is neither a folder nor a built-in problem. Name a problem's .py file or folder, "
        f"one that `problems fetch` brought, or one of: {built_in}."
    )


def _scripts_beside(folders: list[Path], tree: Path) -> list[Path]:
    """Without those in a problem's folder, or converted into the folder of their name."""
    known = set(folders)
    return scripts_in(tree, lambda it: known.isdisjoint((it.with_suffix(""), *it.parents)))


def _by_name(wanted: str) -> list[Path]:
    known = known_problems()
    if exact := known.get(wanted) or known.get(wanted.replace("-", "_")):
        return [exact]
    fetched = {name: folder for name, folder in known.items() if "/" in name}
    if collection := [f for n, f in fetched.items() if wanted in (DATASET_NAME, n.split("/")[0])]:
        return collection
    # Without its collection, or by its number, as in L1/001.
    matches = [n for n in fetched if n.endswith(f"/{wanted}") or n.startswith(f"{wanted}_")]
    if matches[1:]:
        raise InputError(f"{wanted} could be {' or '.join(matches)}. Name one of them.")
    return [fetched[name] for name in matches]


def _problems_in(tree: Path) -> list[Path]:
    if is_problem_folder(tree):
        return [tree]
    return sorted({file.parent for name in _MARKS for file in tree.rglob(name)})
