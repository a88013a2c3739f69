"""Problems that are one Python file, plain or KernelBench's. Nothing here runs them."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from solbench_repro.choices import Dtype
from solbench_repro.documents import read_text
from solbench_repro.errors import InputError
from solbench_repro.problem.python_source import top_level_names
from solbench_repro.problem.readers import gpu_mode, kernelbench, plain_python
from solbench_repro.problem.readers.adapted import AdaptedProblem, adapted_fields, split_adapter


def is_script(path: Path | None) -> bool:
    """A file of Python, or the folder of a GPU MODE task."""
    is_file = path is not None and path.suffix == ".py" and path.is_file()
    return is_file or gpu_mode.is_task_folder(path)


def read_script(path: Path, dtype: Dtype | None = None) -> AdaptedProblem:
    if gpu_mode.is_task_folder(path):
        return gpu_mode.adapt(path)
    code = read_text(path)
    try:
        names = top_level_names(code)
    except ValueError as error:
        raise InputError(f"{path}: {error}") from None
    if names >= plain_python.NEEDED.keys():
        return plain_python.adapt(path, code)
    if names >= kernelbench.PROBLEM_NAMES:
        return kernelbench.adapt(path, code, dtype)
    missing = [words for name, words in plain_python.NEEDED.items() if name not in names]
    if names & kernelbench.PROBLEM_NAMES:
        missing = [f"KernelBench's `{name}`" for name in sorted(kernelbench.PROBLEM_NAMES - names)]
    raise InputError(
        f"{path} is no problem: it lacks {'; '.join(missing)}. "
        "Add that, or if it is a solution, name it with --solution."
    )


def with_own_adapter(definition: dict[str, Any], place: str) -> dict[str, Any]:
    """No digest covers a stored adapter's text, so this release's own runs in its place."""
    if (adapted := split_adapter(definition)) is None:
        return definition
    if adapted.rules in plain_python.ADAPTERS:
        adapter = plain_python.ADAPTERS[adapted.rules]
    elif adapted.rules in kernelbench.RULES:
        adapter = kernelbench.adapter(adapted.source, adapted.rules)
    else:
        raise InputError(
            f"{place} was converted under the rules {adapted.rules!r:.60}, which this release "
            "does not know. Upgrade solbench-repro."
        )
    return definition | adapted_fields(*adapted, adapter, definition["inputs"])


def as_first_converted(definition: dict[str, Any]) -> list[dict[str, Any]]:
    """What the first KernelBench adapter, which cast integers, may have made of the same file."""
    adapted = split_adapter(definition)
    if adapted is None or (rules := kernelbench.first_rules(adapted.rules)) == adapted.rules:
        return []

    def cast(specs: dict[str, Any]) -> dict[str, Any]:
        floats = {"dtype": kernelbench.float_of(rules)}
        return {name: it if it["shape"] is None else it | floats for name, it in specs.items()}

    adapter = kernelbench.adapter(adapted.source, rules)
    first = definition | adapted_fields(adapted.source, rules, adapter, definition["inputs"])
    first["inputs"] = cast(first["inputs"])
    return [first, first | {"outputs": cast(first["outputs"])}]


def scripts_in(tree: Path, is_wanted: Callable[[Path], bool] = bool) -> list[Path]:
    """In the order of their numbers. A file with `ModelNew` is a solution, whatever else it has."""
    found = filter(is_meant_as_problem, filter(is_wanted, tree.rglob("[!.]*.py")))
    return sorted(found, key=lambda path: re.sub(r"\d+", lambda it: it[0].zfill(9), str(path)))


def is_meant_as_problem(file: Path) -> bool:
    """One with a slip must be refused by name, and still count in its level."""
    try:
        code = read_text(file)
    except InputError:
        return False
    try:
        names = top_level_names(code)
    except ValueError:
        names = set(re.findall(r"^(?:def |class )?(\w+)", code, re.MULTILINE))
    is_plain = "WORKLOADS" in names and len(names & plain_python.NEEDED.keys()) > 1
    is_kernelbench = len(names & kernelbench.PROBLEM_NAMES) > 1
    return (is_plain or is_kernelbench) and kernelbench.SOLUTION_CLASS not in names
