"""Reading a problem's files and checking them against each other."""

import copy
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from solbench_repro.documents import (
    MAX_VALUES,
    check_value_count,
    json_bytes,
    json_lines,
    parse_json,
    read_json,
    read_text,
    validate,
)
from solbench_repro.errors import InputError
from solbench_repro.problem import omissions
from solbench_repro.problem.baselines import Baselines
from solbench_repro.problem.config import PROGRAM_CONFIG, Config
from solbench_repro.problem.definition import Definition
from solbench_repro.problem.identity import ProblemDocuments
from solbench_repro.problem.labels import workload_labels
from solbench_repro.problem.readers import flashinfer, gpu_mode
from solbench_repro.problem.readers.scripts import as_first_converted, with_own_adapter
from solbench_repro.problem.tensor_files import TRACE_DIR_VARIABLE, TensorFile, find_tensor_file
from solbench_repro.problem.workload import SafetensorsInput, Workload
from solbench_repro.programs.reading import is_program, program_documents
from solbench_repro.programs.rules import PROGRAM_FILE

MAX_WORKLOADS = 500


@dataclass(frozen=True)
class Case:
    """A workload, resolved against its definition."""

    workload: Workload
    written: dict[str, Any]
    """As in the file. KernelIndex's digests depend on which defaults were spelled out."""
    axes: dict[str, int]
    tensor_files: dict[str, TensorFile]
    """By input name."""

    def portable(self) -> dict[str, Any]:
        """As written, but with each file named by its content, not by a path of this machine."""
        document = copy.deepcopy(self.written)
        for name, source in self.workload.inputs.items():
            if name in self.tensor_files:
                document["inputs"][name]["path"] = self.tensor_files[name].portable_name
            elif isinstance(source, SafetensorsInput):
                document["inputs"][name]["path"] = "unused"
        return document


@dataclass(frozen=True)
class Problem:
    definition: Definition
    written: dict[str, Any]
    cases: list[Case]
    config: Config
    folder: Path | None
    """Or its one file, if it was read from another format."""
    warnings: list[str]
    baselines: Baselines | None = None
    listed_workloads: int | None = None
    """How many it had, if only some are kept."""
    swept_axes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    kept_numbers: tuple[int, ...] = ()
    fetched_baselines: Baselines | None = None
    """Unlike `baselines`, they were not asked for, so another GPU is no error."""

    def baselines_on(self, model: str) -> Baselines | None:
        fetched = self.fetched_baselines
        return self.baselines or (fetched if fetched and fetched.fit(model) else None)

    @cached_property
    def tests(self) -> list[Case]:
        """Those of a GPU MODE task. They are checked whichever workloads are kept."""
        listed, origin = self.written.get(gpu_mode.TESTS_KEY), self.folder or Path()
        if not listed:
            return []
        if not isinstance(listed, list):
            raise InputError(f"{origin}: field {gpu_mode.TESTS_KEY} is no list of workloads.")
        lines = ((f"{origin}, test {number}", it) for number, it in enumerate(listed, 1))
        return resolve_cases(lines, self.definition, origin)

    @property
    def numbers(self) -> Sequence[int]:
        """Of its workloads, before any were left out."""
        return self.kept_numbers or range(len(self.cases))

    @property
    def labels(self) -> list[str]:
        return workload_labels(self.definition, [case.workload for case in self.cases])

    @property
    def documents(self) -> ProblemDocuments:
        return ProblemDocuments(self.written, [case.portable() for case in self.cases])

    @property
    def digest(self) -> str:
        return self.documents.digest

    def tensor_files(self) -> dict[str, Path]:
        return {
            file.portable_name: file.path
            for case in self.cases
            for file in case.tensor_files.values()
        }

    def portable_files(self) -> dict[str, bytes | Path]:
        """A problem folder that evaluates the same on any machine."""
        return {
            "definition.json": json_bytes(self.written),
            "workload.jsonl": json_lines([case.portable() for case in self.cases]),
            "config.json": json_bytes(self.config.model_dump()),
            **self.tensor_files(),
        }


def load_problem(
    folder: Path | None = None,
    *,
    definition: Path | None = None,
    workload: Path | None = None,
    config: Path | None = None,
) -> Problem:
    """Read a problem folder, or a definition in a FlashInfer-Bench data set.

    Each named file takes the place of the folder's own.
    """
    if (listed := definition or folder) and flashinfer.is_definition(listed):
        return _from_flashinfer(listed, workload, config)
    if folder and is_program(folder):
        if definition or workload or config:
            raise InputError(
                f"{folder} is a program, whose {PROGRAM_FILE} says all. "
                "Drop --definition, --workload FILE and --config."
            )
        return replace(problem_of(program_documents(folder), folder / PROGRAM_FILE), folder=folder)
    if folder and folder.suffix == ".py" and folder.is_file() and not definition:
        raise InputError(
            f"{folder} is a problem in Python, which must be run to be read. "
            f"Name the folder from `problems convert {folder}`, or call `convert_problem`."
        )
    if folder is not None:
        definition = definition or folder / "definition.json"
        workload = workload or folder / "workload.jsonl"
        if config is None and (folder / "config.json").exists():
            config = folder / "config.json"
    if definition is None or workload is None:
        raise InputError("Name a problem folder, or give both --definition and --workload.")
    written, lines = read_json(definition), _workload_documents(workload)
    return _checked(written, definition, lines, workload, config, folder)


def problem_of(documents: ProblemDocuments, origin: Path, config: Path | None = None) -> Problem:
    """`origin` is the file that they were converted from."""
    documents = gpu_mode.with_tests_apart(documents)
    lines = [(f"{origin}, workload {n}", one) for n, one in enumerate(documents.workloads, 1)]
    return _checked(documents.definition, origin, lines, origin, config, origin)


def as_evaluated(problem: Problem, digest: str) -> Problem:
    """Converted by an earlier adapter, if that is what gives the same file this digest."""
    for written in as_first_converted(problem.written):
        if digest in problem.documents._replace(definition=written).digests:
            return replace(problem, written=written, definition=Definition.model_validate(written))
    return problem


def _from_flashinfer(definition: Path, workload: Path | None, config: Path | None) -> Problem:
    root, written = flashinfer.trace_root(definition), read_json(definition)
    assert root is not None
    name, folder = validate(Definition, written, str(definition)).name, root / "workloads"
    files = [workload] if workload else flashinfer.files_naming(name, folder, ".jsonl")
    lines = [
        (place, flashinfer.workload_with_rules(document, written))
        for file in files
        for place, document in _workload_documents(file, None if workload else name)
    ]
    if not (lines or workload):
        raise InputError(
            f"{definition} has no workload in {folder}. Add some there, or name a file of them "
            "with --workload."
        )
    # Stored tensors are looked for beside this, and their paths start at the root.
    origin = folder if not workload or workload.absolute().is_relative_to(root) else workload
    written = flashinfer.definition_with_rules(written)
    return _checked(written, definition, lines, origin, config, definition)


def _checked(
    written: Any,
    definition: Path,
    lines: Iterable[tuple[str, Any]],
    workload: Path,
    config: Path | None,
    folder: Path | None,
) -> Problem:
    parsed = validate(Definition, written, str(definition))
    if (renewed := with_own_adapter(written, str(definition))) != written:
        parsed, written = validate(Definition, renewed, str(definition)), renewed
    cases = resolve_cases(lines, parsed, workload)
    pairs = [(case.workload, case.written) for case in cases]
    is_in_folder = folder and folder.is_dir() and definition.is_file()
    beside = omissions.of_folder(definition.parent if is_in_folder else None, parsed)
    findings = [*omissions.of_problem(parsed, written, pairs), *beside]
    usual = PROGRAM_CONFIG if parsed.standalone else Config()
    return Problem(
        definition=parsed,
        written=written,
        cases=cases,
        config=validate(Config, read_json(config), str(config)) if config else usual,
        folder=folder,
        warnings=omissions.one_warning(folder or workload, findings),
    )


def resolve_cases(
    documents: Iterable[tuple[str, Any]], definition: Definition, path: Path
) -> list[Case]:
    """Each document comes with its place in `path`."""
    cases: list[Case] = []
    files: dict[str, TensorFile | None] = {}
    for place, written in documents:
        if len(cases) == MAX_WORKLOADS:
            raise InputError(f"{path} has more than {MAX_WORKLOADS:,} workloads. Split it.")
        workload = validate(Workload, written, place)
        try:
            axes = definition.resolve_axes(workload.axes)
            _check_arguments(definition, workload, axes)
            found = _find_tensor_files(definition, workload, axes, path.parent, files)
        except ValueError as error:
            raise InputError(f"{place}: {error}") from error
        cases.append(Case(workload, written, axes, found))
    if missing := [name for name, file in files.items() if file is None]:
        more = f" and {len(missing) - 3} more" if len(missing) > 3 else ""
        named = ", ".join(missing[:3]) + more
        raise InputError(
            f"{path}: {definition.name} needs safetensors files that are missing: {named}. "
            f"Put them beside it, or name their folder in {TRACE_DIR_VARIABLE}."
        )
    if not cases:
        raise InputError(f"{path} has no workloads. Write one JSON object on each line.")
    return cases


def _workload_documents(path: Path, definition: str | None = None) -> Iterator[tuple[str, Any]]:
    """With a `definition`, only those of traces that name it."""
    for place, document in _lines_or_items(path):
        # FlashInfer-Trace keeps each workload inside a trace.
        in_trace = isinstance(document, dict) and "workload" in document and "axes" not in document
        if definition is None or (in_trace and document.get("definition") == definition):
            yield place, document["workload"] if in_trace else document


def _lines_or_items(path: Path) -> Iterator[tuple[str, Any]]:
    """It returns before any line is parsed, which frees the whole text."""
    text = read_text(path)
    check_value_count(text, str(path))
    if re.match(r"\s*\[", text):
        items = enumerate(parse_json(text, str(path)), 1)
        return ((f"{path}, item {number}", item) for number, item in items)
    if re.match(r"\s*\{[ \t]*\n", text):
        raise InputError(f"{path} spreads an object over lines. Put each workload on one line.")
    if text.count("\n") > MAX_VALUES:
        raise InputError(f"{path} has more than {MAX_VALUES:,} lines. Shorten it.")
    return (
        (f"{path}, line {number}", parse_json(line, str(path), line=number))
        for number, line in enumerate(text.split("\n"), 1)
        if line.strip()
    )


def _check_arguments(definition: Definition, workload: Workload, axes: dict[str, int]) -> None:
    definition = workload.narrowed(definition)
    definition.work.resolve(axes)
    if definition.standalone:
        definition.standalone.check_case(workload.values)
    for spec in definition.outputs.values():
        spec.resolve_shape(axes)
    for name, spec in definition.inputs.items():
        shape = spec.resolve_shape(axes)
        kind = workload.inputs[name].type if name in workload.inputs else "random"
        if kind == "custom" and definition.custom_inputs_entrypoint is None:
            raise ValueError(
                f"field inputs.{name} is custom, but the definition has no "
                "custom_inputs_entrypoint. Add one, or make the input random."
            )
        if kind == "random" and spec.dtype.startswith("float4") and (not shape or shape[-1] % 2):
            raise ValueError(
                f"input {name} is float4, which is drawn in pairs. Make its last dimension even."
            )


def _find_tensor_files(
    definition: Definition,
    workload: Workload,
    axes: dict[str, int],
    folder: Path,
    known: dict[str, TensorFile | None],
) -> dict[str, TensorFile]:
    found = {}
    for name, spec in definition.inputs.items():
        source = workload.inputs.get(name)
        if not isinstance(source, SafetensorsInput):
            continue
        if source.path not in known:
            known[source.path] = find_tensor_file(source.path, folder)
        if file := known[source.path]:
            file.check(source.tensor_key, spec.dtype, spec.resolve_shape(axes) or [])
            found[name] = file
    return found
