"""The parts of a problem or a solution that are not applied, or that contradict another part.

Real files have such parts, so none is refused. Each file's are named in one warning.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from solbench_repro.documents import read_text
from solbench_repro.errors import InputError
from solbench_repro.problem.definition import ConstantAxis, Definition, ExpressionAxis
from solbench_repro.problem.python_source import is_class, signature_of, top_level_functions
from solbench_repro.problem.readers.adapted import ADAPTER_KEY
from solbench_repro.problem.readers.gpu_mode import TESTS_KEY
from solbench_repro.problem.solution import COMPILED_SUFFIXES, Solution
from solbench_repro.problem.workload import Workload

# These reach a manifest or a digest, or are FlashInfer's spelling of `languages`.
_USED_ELSEWHERE = ("tags", ADAPTER_KEY, TESTS_KEY, "spec.language")
_IN_EVERY_STACK = {"torch", "triton", "numpy", "cuda", "cutlass", "cublas", "cudnn"}


def one_warning(source: object, findings: Iterable[str]) -> list[str]:
    distinct = list(dict.fromkeys(findings))
    return [f"{source}: {'; '.join(distinct)}."] if distinct else []


def summed_up(warnings: Sequence[str]) -> list[str]:
    """What `one_warning` said of several files is said once."""
    sources_of: dict[str, list[str]] = {}
    for warning in dict.fromkeys(warnings):
        source, _, findings = warning.removesuffix(".").partition(": ")
        for finding in findings.split("; "):
            sources_of.setdefault(finding, []).append(source)
    findings_of: dict[str, list[str]] = {}
    for finding, (first, *others) in sources_of.items():
        named = f"{first} and {len(others)} more" if others else first
        findings_of.setdefault(named, []).append(finding)
    return [line for named, found in findings_of.items() for line in one_warning(named, found)]


def of_folder(folder: Path | None, definition: Definition) -> Iterator[str]:
    with suppress(InputError):
        if folder and read_text(folder / "reference.py").strip() != definition.reference.strip():
            yield "reference.py is not used, and differs from the definition's reference"


def of_problem(
    definition: Definition, written: dict[str, Any], workloads: Sequence[tuple[Workload, Any]]
) -> Iterator[str]:
    """`workloads` are each as read and as written."""
    yield from (f"the definition's key {key!r} is ignored" for key in _unread(definition, written))
    for workload, document in workloads:
        yield from (f"the workload key {key!r} is ignored" for key in _unread(workload, document))
        yield from _contradictions(definition, workload)
    uuids = Counter(workload.uuid for workload, _ in workloads)
    if repeated := [uuid for uuid, uses in uuids.items() if uses > 1]:
        yield f"several workloads have the uuid {repeated[0]!r}"


def _contradictions(definition: Definition, workload: Workload) -> Iterator[str]:
    # Its function is given every axis and scalar, declared or not.
    is_custom = any(source.type == "custom" for source in workload.inputs.values())
    if definition.custom_inputs_entrypoint and not is_custom:
        yield f"{definition.custom_inputs_entrypoint} is unused where no input is custom"
    values = definition.resolve_axes(workload.axes)
    for name, given in workload.axes.items():
        axis = definition.axes.get(name)
        if axis is None and not is_custom:
            yield f"the axis {name!r} is not declared"
        elif isinstance(axis, ConstantAxis) and given != axis.value:
            yield f"a workload overrides the constant {name}={axis.value} of the manifests"
        elif isinstance(axis, ExpressionAxis) and given != values[name]:
            yield f"a workload's {name} is ignored, since it is computed as {axis.expression}"
    for name, source in workload.inputs.items():
        if name not in definition.inputs:
            yield f"the input {name!r} is not declared, and is not passed"
        elif source.type == "scalar" and definition.inputs[name].shape is not None:
            yield f"{name} is declared as a tensor, but is passed as a Python scalar"


def of_solution(solution: Solution, written: Any, definition: Definition) -> Iterator[str]:
    spec = solution.spec
    yield from (f"the key {key!r} is ignored" for key in _unread(solution, written))
    if solution.definition != definition.name:
        yield f"it is written for {solution.definition!r}, not {definition.name!r}"
    # A run is refused where its languages are not installed.
    present = {*_IN_EVERY_STACK, *spec.languages}
    if others := [name for name in spec.dependencies if name.lower() not in present]:
        yield f"its dependencies ({', '.join(others)}) are not installed for it"
    if spec.is_cpp:
        units = (name for name in solution.files if name.endswith(COMPILED_SUFFIXES))
        if not spec.units and (nested := [name for name in units if "/" in name]):
            yield f"only top-level files are compiled, not {', '.join(nested)}"
        return
    if spec.compile_options and spec.compile_options.model_fields_set:
        yield "compile_options apply to C++ only"
    # Broken code gets its verdict when it runs.
    with suppress(ValueError, KeyError):
        parameters = top_level_functions(solution.files[spec.entry_file])[spec.entry_function]
        if spec.destination_passing_style and parameters == list(definition.inputs):
            yield f"destination_passing_style is true, but {spec.entry_function} takes no outputs"


def of_call(solution: Solution, definition: Definition) -> Iterator[str]:
    """Of bare sources, whose calling style was detected."""
    spec = solution.spec
    if spec.is_cpp or definition.has_signature:
        return
    code, function = solution.files[spec.entry_file], spec.entry_function
    passed = [*definition.inputs, *(definition.outputs if spec.destination_passing_style else ())]
    with suppress(ValueError):
        is_called = not (definition.solution_wrapper or "autograd" in code)
        if is_called and is_class(code, function):
            yield f"{function} is a class, and is called as it is: name a function or an instance"
        if not (taken := signature_of(code, function)):
            return
        words = f"{function} takes ({taken.written}), but is given ({', '.join(passed)})"
        if not taken.takes(len(passed)):
            yield (
                f"{words}: take the inputs alone, or for destination passing the inputs and the "
                "outputs, all by position"
            )
        elif any(
            it in passed and it != at for it, at in zip(taken.positional, passed, strict=False)
        ):
            yield f"{words}, in that order"


def _unread(read: Any, written: Any, prefix: str = "") -> Iterator[str]:
    """The keys of a document that its model dropped."""
    if isinstance(read, BaseModel | dict) and isinstance(written, dict):
        fields = dict(read)
        for key, value in written.items():
            if key in fields:
                yield from _unread(fields[key], value, f"{prefix}{key}.")
            elif value not in (None, "", [], {}) and prefix + key not in _USED_ELSEWHERE:
                yield prefix + key
    elif isinstance(read, list) and isinstance(written, list):
        for pair in zip(read, written, strict=False):
            yield from _unread(*pair, prefix)
