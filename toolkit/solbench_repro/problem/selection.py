"""Changing which workloads of a problem are run, and how."""

import itertools
import math
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from solbench_repro.choices import Baseline, Dtype, Pass
from solbench_repro.documents import validate
from solbench_repro.errors import InputError
from solbench_repro.kernelindex.expressions import evaluate_expression
from solbench_repro.problem.baselines import FETCHED_FILE, find_baselines, load_baselines
from solbench_repro.problem.config import Config
from solbench_repro.problem.definition import MEASURED_AXIS
from solbench_repro.problem.discovery import is_built_in
from solbench_repro.problem.loading import MAX_WORKLOADS, Case, Problem, resolve_cases
from solbench_repro.problem.readers import kernelbench, plain_python
from solbench_repro.problem.readers.adapted import split_adapter

SMALLEST_SIZES = 2


@dataclass(frozen=True, kw_only=True)
class Selection:
    axes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    """Every combination of these takes the place of the workloads, in each dtype and option."""
    numbers: Sequence[int] = ()
    """Only these workloads, counted from 0."""
    max_workloads: int | None = None
    iterations: int | None = None
    warmups: int | None = None
    lock_clocks: bool = False
    baselines: Path | None = None
    """A file, or a folder with a file for each problem."""
    on_cpu: bool = False
    """A built-in problem then keeps its smallest sizes: the others would take hours."""
    dtype: Dtype | None = None
    """What a KernelBench problem is converted for."""
    passes: Pass | None = None
    """What a problem in plain Python is converted for."""
    baseline: Baseline | None = None

    def __post_init__(self) -> None:
        if self.max_workloads is not None and self.max_workloads < 1:
            raise InputError("--max-workloads must be 1 or more.")

    def apply(self, problem: Problem) -> Problem:
        if self.dtype and problem.written.get("tags") != [kernelbench.TAG, self.dtype]:
            raise InputError(
                f"{problem.definition.name} is no file of KernelBench, so it states its own "
                "dtypes. Drop --dtype."
            )
        if self.passes not in (None, problem.definition.passes):
            raise InputError(
                f"{problem.definition.name} is a problem for --pass {problem.definition.passes}. "
                "Another pass needs its file in plain Python: name that, or drop --pass."
            )
        problem = _sweep(problem, self.axes) if self.axes else problem
        most = self.max_workloads or (SMALLEST_SIZES if self.shrinks(problem) else None)
        kept = self._picked(problem)[:most]
        changes: dict[str, Any] = {"lock_clocks": True} if self.lock_clocks else {}
        if self.iterations is not None:
            changes["iterations"] = self.iterations
        if self.warmups is not None:
            changes["warmup_runs"] = self.warmups
        if self.baseline:
            changes["baseline"] = self.baseline
        config = validate(
            Config, problem.config.model_dump() | changes, "--iterations or --warmups"
        )
        baselines = fetched = None
        name, axes = problem.definition.name, [case.axes for case in problem.cases]
        if self.baselines:
            path = find_baselines(self.baselines, name, problem.folder)
            baselines = load_baselines(path, name, axes, kept)
        elif problem.folder:
            # There is none, or it has no times for these workloads.
            with suppress(InputError):
                fetched = load_baselines(problem.folder / FETCHED_FILE, name, axes, kept)
        if len(kept) < len(problem.cases):
            problem = replace(
                problem,
                cases=[problem.cases[n] for n in kept],
                listed_workloads=problem.listed_workloads or len(problem.cases),
                kept_numbers=tuple(problem.numbers[n] for n in kept),
            )
        return replace(problem, config=config, baselines=baselines, fetched_baselines=fetched)

    def shrinks(self, problem: Problem) -> bool:
        is_chosen = self.axes or self.numbers or self.max_workloads
        return self.on_cpu and not is_chosen and is_built_in(problem.folder)

    def _picked(self, problem: Problem) -> Sequence[int]:
        every = range(len(problem.cases))
        if absent := [number for number in self.numbers if number not in every]:
            raise InputError(
                f"{problem.definition.name} has no workload {absent[0]}. "
                f"Give a number from 0 to {every[-1]}."
            )
        return sorted(set(self.numbers)) or every


def parse_numbers(text: str) -> list[int]:
    """As in 0,3-5. Text of another kind gives none."""
    if not re.fullmatch(r"\d{1,4}(-\d{1,4})?(, ?\d{1,4}(-\d{1,4})?)*", text):
        return []
    numbers: list[int] = []
    for part in text.split(","):
        first, _, last = part.partition("-")
        if not (span := range(int(first), int(last or first) + 1)):
            raise InputError(f"--workload {text}: {part} runs backwards. Write {last}-{first}.")
        numbers += span
    return numbers


def parse_axes(options: Iterable[str]) -> dict[str, list[int]]:
    """Each is NAME=V1,V2,..., where a value may be arithmetic such as 2**20."""
    axes: dict[str, list[int]] = {}
    for option in options:
        name, _, values = option.partition("=")
        if not (name.strip() and values):
            raise InputError(f"--axis {option} has no sizes. Write it as NAME=V1,V2,...")
        try:
            sizes = [evaluate_expression(value, {}) for value in values.split(",")]
        except ValueError as error:
            raise InputError(
                f"--axis {option}: a size must be a whole number, such as 4096 or 2**20."
            ) from error
        axes[name.strip()] = list(dict.fromkeys(axes.get(name.strip(), []) + sizes))
    return axes


def _other_values(case: Case) -> dict[str, str]:
    """Those that are no sizes, such as its dtype."""
    return variant.values if (variant := case.workload.solbench_variant) else {}


def _first_of_each_variant(problem: Problem, swept: Collection[str]) -> list[Case]:
    """In plain Python, a whole number that sets no shape is an option, such as softmax's `dim`."""
    definition, adapted = problem.definition, split_adapter(problem.written)
    specs = *definition.inputs.values(), *definition.outputs.values()
    texts = [name for spec in specs for name in spec.shape or ()]
    texts += (axis.expression for axis in definition.axes.values() if axis.type == "expr")
    sizes = {*swept, *re.findall(r"\w+", " ".join(texts))}
    is_plain = adapted and adapted.rules in plain_python.ADAPTERS
    options = [name for name in problem.cases[0].workload.axes if is_plain and name not in sizes]
    found: dict[tuple[int | str, ...], Case] = {}
    for case in problem.cases:
        own = (case.workload.axes[name] for name in options)
        found.setdefault((*own, *_other_values(case).values()), case)
    return list(found.values())


def _sweep(problem: Problem, axes: Mapping[str, Sequence[int]]) -> Problem:
    definition, first = problem.definition, problem.cases[0]
    variables = [name for name, axis in definition.axes.items() if axis.type == "var"]
    if unknown := [name for name in axes if name not in variables]:
        raise InputError(
            f"--axis: {definition.name} has no variable axis {unknown[0]}. "
            f"Its variables are: {', '.join(variables) or 'none'}."
        )
    if first.tensor_files:
        raise InputError(f"{definition.name} has stored inputs of fixed sizes. Drop --axis.")
    if any(axis.description == MEASURED_AXIS for axis in definition.axes.values()):
        raise InputError(
            f"{definition.name} has a shape that cannot be told from its axes. "
            "Drop --axis, and add the sizes to its WORKLOADS."
        )
    variants = _first_of_each_variant(problem, axes)
    if len(variants) * math.prod(map(len, axes.values())) > MAX_WORKLOADS:
        raise InputError(f"--axis gives more than {MAX_WORKLOADS} workloads. Name fewer sizes.")
    documents = []
    for case, values in itertools.product(variants, itertools.product(*axes.values())):
        sizes = case.workload.axes | dict(zip(axes, values, strict=True))
        named = sizes | _other_values(case) if variants[1:] else sizes
        uuid = "-".join(f"{name}-{it}" for name, it in named.items())
        documents.append((f"--axis, at {sizes}", {**case.written, "uuid": uuid, "axes": sizes}))
    cases = resolve_cases(documents, definition, Path("--axis"))
    return replace(problem, cases=cases, swept_axes=axes, kept_numbers=())
