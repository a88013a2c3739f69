"""From the names that a user types to problem folders."""

from collections.abc import Sequence
from pathlib import Path

from solbench_repro.errors import InputError
from solbench_repro.locations import shipped


def find_problems(names: Sequence[str | Path]) -> list[Path]:
    """Resolve folders, trees of them and built-in names.

    With no names: the current folder if it is a problem, else the built-in suite.
    """
    if not names:
        return [Path()] if Path("definition.json").exists() else _problems_in(shipped("problems"))
    return list(dict.fromkeys(folder for name in names for folder in _resolve(Path(name))))


def _resolve(path: Path) -> list[Path]:
    if path.is_dir() and (found := _problems_in(path)):
        return found
    built_in = {folder.name: folder for folder in _problems_in(shipped("problems"))}
    if str(path) in built_in:
        return [built_in[str(path)]]
    if path.is_dir():
        raise InputError(f"{path} has no definition.json at any depth. Name a problem's folder.")
    if path.exists():
        raise InputError(f"{path} is a file. Name the problem's folder, or use --definition.")
    raise InputError(
        f"{path} is neither a folder nor a built-in problem. Name a problem's folder, "
        f"or one of: {', '.join(built_in)}."
    )


def _problems_in(tree: Path) -> list[Path]:
    if (tree / "definition.json").exists():
        return [tree]
    return sorted(file.parent for file in tree.rglob("definition.json"))
