"""A GPU MODE task: a folder with a task.yml. It becomes a problem in plain Python.

That problem is a few lines, with the task's files as its modules. Its workloads are the
benchmarks, and its definition keeps the tests.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from solbench_repro.documents import read_text, validate
from solbench_repro.errors import InputError
from solbench_repro.problem.identity import ProblemDocuments
from solbench_repro.problem.python_source import literal_defaults, top_level_names
from solbench_repro.problem.readers import plain_python
from solbench_repro.problem.readers.adapted import AdaptedProblem
from solbench_repro.problem.user_files import refuse_private_key

TASK_FILE = "task.yml"
SOLUTION_FUNCTION = "custom_kernel"
USUAL_MODULES = frozenset({"task", "utils", "reference"})
"""Those of a task's that a submission may import."""
TESTS_KEY = "solbench_tests"
"""Of a converted definition: workloads that are checked, and not timed."""
CAVEAT = "the time is this protocol's, and not its leaderboard's"

_REFERENCE_FILE = "reference.py"
_SUBMISSION = "@SUBMISSION@"
_NEEDED = ("generate_input", "ref_kernel", "check_implementation")
_FIRST_LINE = "# A GPU MODE task, as solbench-repro runs it. Its files are the modules.\n"
# The digest covers this text.
_PROBLEM = """\
import reference as task
from solbench_sandbox.shared.gpu_mode_tasks import TaskV1

BENCHMARKS = [
{benchmarks}]
TESTS = [
{tests}]
WORKLOADS = BENCHMARKS + TESTS

_task = TaskV1(task, multiplies_float4={multiplies_float4})
inputs, reference = _task.inputs, _task.reference


def check(inputs, actual, expected):
    return _task.objection(inputs, actual)


check.takes_any_dtype = True
"""

_Case = dict[str, Any]


class _File(BaseModel):
    model_config = ConfigDict(defer_build=True)

    name: str
    source: str


class _TaskFile(BaseModel):
    model_config = ConfigDict(defer_build=True)

    files: list[_File]
    lang: str
    description: str = ""
    config: dict[str, Any] = {}
    tests: list[_Case] = []
    benchmarks: list[_Case] = Field(min_length=1)
    multi_gpu: bool = False


def is_task_folder(path: Path | None) -> bool:
    """One that was converted in place is a problem's folder."""
    return bool(path and (path / TASK_FILE).is_file() and not (path / "definition.json").exists())


def tasks_in(tree: Path) -> list[Path]:
    return sorted(filter(is_task_folder, (file.parent for file in tree.rglob(TASK_FILE))))


def solutions_of(folder: Path) -> dict[str, Path]:
    """Its starting point, and others as in correct.ref and wrong.empty."""
    sorted_out = sorted(folder.glob("solutions/*/[!_.]*.py"))
    loose = [*folder.glob("submission.py"), *sorted(folder.glob("submissions/[!_.]*.py"))]
    return {it.stem: it for it in loose} | {f"{it.parent.name}.{it.stem}": it for it in sorted_out}


def is_task(reference: object) -> bool:
    """By the reference of a definition."""
    return isinstance(reference, str) and reference.startswith(_FIRST_LINE)


def own_reference(reference: str, modules: Mapping[str, str]) -> str:
    """Of any definition: the text that its author wrote the answer in."""
    return modules.get(_REFERENCE_FILE, reference) if is_task(reference) else reference


def multiplies_float4(code: str) -> bool:
    return all(word in code for word in ("torch._scaled_mm(", "float4_e2m1fn_x2"))


def adapt(folder: Path) -> AdaptedProblem:
    path = folder / TASK_FILE
    task = _read(path)
    modules = _modules(task, path)
    code = modules.get(_REFERENCE_FILE, "")
    try:
        names, defaults = top_level_names(code), literal_defaults(code, "generate_input")
    except ValueError as error:
        raise InputError(f"{path}: {_REFERENCE_FILE}: {error}") from None
    if "*" not in names and (missing := [name for name in _NEEDED if name not in names]):
        raise InputError(
            f"{folder} cannot be run here: its {_REFERENCE_FILE} lacks {', '.join(missing)}, so "
            "only its own script knows how a submission is called and judged. Write it as a "
            "problem in plain Python."
        )
    benchmarks, tests = _cases(task, defaults, path)
    source = _FIRST_LINE + _PROBLEM.format(
        benchmarks="".join(f"    {case!r},\n" for case in benchmarks),
        tests="".join(f"    {case!r},\n" for case in tests),
        multiplies_float4=multiplies_float4(code),
    )
    fields = {
        "description": f"A GPU MODE task: {CAVEAT}.\n\n{task.description}".strip(),
        "check_entrypoint": "check",
        "reference_modules": modules,
        TESTS_KEY: len(tests),
    }
    name = folder.resolve().name
    return plain_python.generalised(AdaptedProblem(f"{name}.py", name, source, "", "", fields))


def with_tests_apart(documents: ProblemDocuments) -> ProblemDocuments:
    """They were converted as the last workloads, and the definition has only their number."""
    definition, workloads = documents
    if not isinstance(count := definition.get(TESTS_KEY), int):
        return documents
    timed = len(workloads) - count
    return ProblemDocuments(definition | {TESTS_KEY: workloads[timed:]}, workloads[:timed])


def _read(path: Path) -> _TaskFile:
    from solbench_repro.kernelindex.yaml_files import parse_yaml

    documents = parse_yaml(read_text(path), str(path))
    task = validate(_TaskFile, documents[0] if documents else {}, str(path))
    if task.multi_gpu:
        raise InputError(f"{path} is for several GPUs at once, and an evaluation here has one.")
    if task.lang != "py":
        raise InputError(f"{path} has the lang {task.lang!r:.20}, and only py can be run here.")
    return task


def _modules(task: _TaskFile, path: Path) -> dict[str, str]:
    """All that stands beside a submission, but for the script that this tool takes the place of."""
    modules = {}
    for file in sorted(task.files, key=lambda it: it.name):
        if file.source == _SUBMISSION or file.name == task.config.get("main"):
            continue
        source = path.parent / file.source
        # Their text goes into the bundle.
        if not (file.name.endswith(".py") and source.resolve().suffix == ".py"):
            raise InputError(f"{path} lists {file.source}, and only Python files can be taken.")
        if not source.is_file():
            raise InputError(
                f"{path} lists {file.source}, which is missing. Keep the task in its repository, "
                "or put that file there."
            )
        modules[file.name] = read_text(source)
        refuse_private_key(modules[file.name], source)
    return modules


def _cases(task: _TaskFile, defaults: _Case, path: Path) -> tuple[list[_Case], list[_Case]]:
    """With the same keys and no seed, and each once: a benchmark is checked as a test is."""
    listed = [*task.benchmarks, *task.tests]
    keys = dict.fromkeys(key for case in listed for key in case if key != "seed")
    whole: list[_Case] = []
    for case in listed:
        if missing := [key for key in keys if key not in case and key not in defaults]:
            raise InputError(
                f"{path}: the case {case} lacks {missing[0]}, for which generate_input has no "
                "plain default. Add it."
            )
        whole.append({key: (defaults | case)[key] for key in keys})
    distinct = [(at, case) for at, case in enumerate(whole) if case not in whole[:at]]
    timed = len(task.benchmarks)
    return [it for at, it in distinct if at < timed], [it for at, it in distinct if at >= timed]
