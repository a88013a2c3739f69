"""From the names that a user types to a problem's solutions."""

from contextlib import suppress
from pathlib import Path

from solbench_repro.documents import read_json
from solbench_repro.errors import InputError
from solbench_repro.problem.readers import flashinfer, gpu_mode, kernelbench
from solbench_repro.problem.readers.scripts import is_script
from solbench_repro.programs.reading import is_program

ALL = "all"
REFERENCE = "reference"
Choice = Path | None
"""A solution's file or folder, perhaps with ::FUNCTION, or None for the problem's reference."""


def named_solutions(folder: Path | None) -> dict[str, Path]:
    """solution.json by the name in it; solution_NAME.json and solutions/NAME.* by their files'."""
    if folder is None:
        return {}
    if is_program(folder):
        return {folder.resolve().name: folder.resolve()}
    if flashinfer.is_definition(folder):
        return dict(flashinfer.solutions_of(folder))
    found, sources = gpu_mode.solutions_of(folder) if gpu_mode.is_task_folder(folder) else {}, set()
    listed = sorted(folder.glob("solutions/[!.]*.json"), key=lambda path: path.stem)
    for path in (*sorted(folder.glob("solution*.json")), *listed):
        name = path.stem.removeprefix("solution_")
        # A broken file keeps its place, and is refused when it is loaded.
        with suppress(InputError, LookupError, TypeError):
            document = read_json(path)
            sources |= {path.parent / source["path"] for source in document["sources"]}
            name = str(document["name"]) if name == "solution" else name
        found[path.stem if name in found else name] = path
    for path in sorted(folder.glob("solutions/[!_.]*.py")):
        if path not in sources:
            found[path.name if path.stem in found else path.stem] = path
    return found


def choose_solutions(folder: Path | None, wanted: str | None) -> list[Choice]:
    """`wanted` is a path, a name, `reference` or `all`. None is the problem's default."""
    if folder and is_program(folder) and wanted in (None, ALL):
        return [folder.resolve()]
    if wanted is None:
        default = folder / "solution.json" if folder else None
        return [default if default and default.exists() else None]
    if Path(wanted).exists() and not Path(wanted).is_dir():
        return [Path(wanted)]
    if folder and is_script(folder):
        tree, mark, function = wanted.partition("::")
        paired = kernelbench.solutions_in(Path(tree), folder)
        if paired == []:
            raise InputError(f"{wanted} has no solution to {folder}. Name another folder.")
        if paired:
            return [Path(f"{file}{mark}{function}") for file in paired]
    named = named_solutions(folder)
    if wanted in named:
        return [named[wanted]]
    if wanted in (ALL, REFERENCE):
        return [*named.values()] if named and wanted == ALL else [None]
    if Path(wanted).suffix or "/" in wanted or "::" in wanted or Path(wanted).is_dir():
        return [Path(wanted)]
    owner = folder.resolve().name if folder else "the problem"
    raise InputError(
        f"{wanted} is neither a file nor a solution of {owner}. "
        f"Name a file, or one of: {', '.join([*named, REFERENCE, ALL])}."
    )
