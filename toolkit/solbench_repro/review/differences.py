"""What differs between the set-ups of two bundles."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

from solbench_repro.bundle import Bundle
from solbench_repro.digests import digest_bytes
from solbench_repro.problem import Workload
from solbench_repro.problem.identity import ProblemDocuments
from solbench_repro.record.wording import count

Aspect = Literal["protocol", "workload", "environment", "implementation"]
_MAX_CHANGES = 12


@dataclass(frozen=True)
class Difference:
    aspect: Aspect
    item: str
    base: Any
    other: Any
    words: str = ""
    """For people. Empty where another difference says the same."""


def differences(base: Bundle, other: Bundle) -> list[Difference]:
    with_sources = bool(base.record.solution and other.record.solution)
    one, two = (_aspects(bundle, with_sources) for bundle in (base, other))
    if base.problem_digests & other.problem_digests:
        two["workload"]["digest"] = one["workload"]["digest"]
    found = []
    for aspect in one:
        before, after = dict(_flatten(one[aspect])), dict(_flatten(two[aspect]))
        found += [
            Difference(aspect, item, *pair, _words(f"{aspect}.{item}", *pair, base, other))
            for item in before | after
            if (pair := (before.get(item), after.get(item)))[0] != pair[1]
        ]
    return found


def problem_changes(base: ProblemDocuments, other: ProblemDocuments) -> list[str]:
    """In words, each as from the base to the other."""
    one, two = base.plainly_spelled(), other.plainly_spelled()
    changes = []
    if lines := _changed_lines(one.definition["reference"], two.definition["reference"]):
        changes.append(f"reference: {lines}")
    changes += _arrows(*({**it.definition, "reference": None} for it in (one, two)))
    changes += [
        f"the order of the {group}"
        for group in ("axes", "inputs", "outputs")
        if one.definition[group] == two.definition[group]
        and list(one.definition[group]) != list(two.definition[group])
    ]
    before, after = ({it["uuid"]: _as_read(it) for it in side.workloads} for side in (one, two))
    shared = [uuid for uuid in before if uuid in after]
    if len(shared) < len(before):
        changes.append(f"only {len(shared)} of {len(before)} workloads")
    if len(shared) < len(after):
        changes.append(count(len(after) - len(shared), "other workload"))
    edits = Counter(arrow for uuid in shared for arrow in _arrows(before[uuid], after[uuid]))
    changes += [f"{arrow} in {count(number, 'workload')}" for arrow, number in edits.items()]
    if len(changes) > _MAX_CHANGES:
        changes[_MAX_CHANGES:] = [f"{len(changes) - _MAX_CHANGES} more changes"]
    return changes or ["the order of the workloads, or keys that are not applied"]


def _words(item: str, one: Any, two: Any, base: Bundle, other: Bundle) -> str:
    problems = base.record.documents, other.record.documents
    solutions = base.record.solution, other.record.solution
    name = item.partition(".")[2]
    if item == "workload.digest":
        if problems[0] and problems[1]:
            return "; ".join(problem_changes(problems[0], problems[1]))
        return "the problems differ, and one is withheld"
    if item == "implementation.digest":
        return "" if all(solutions) else "the solutions differ, and one is withheld"
    if item.startswith("implementation.sources."):
        file = name.removeprefix("sources.")
        return f"{file}: {_changed_lines(*(it.files.get(file, '') for it in solutions if it))}"
    if item.startswith("implementation.imports."):
        # Formats 1 and 2 did not record them, and none records an image's own.
        absent = ["not recorded" if it.format_version < 3 else "not listed" for it in (base, other)]
        return f"imported {name.removeprefix('imports.')}: {one or absent[0]} → {two or absent[1]}"
    if item == "environment.evaluator_digest":
        return "the evaluator's code differs"
    return f"{name}: {_short(one)} → {_short(two)}"


def _as_read(written: dict[str, Any]) -> dict[str, Any]:
    return Workload.model_validate(written).model_dump()


def _arrows(base: dict[str, Any], other: dict[str, Any]) -> list[str]:
    one, two = dict(_flatten(base)), dict(_flatten(other))
    return [
        f"{item.replace('.', ' ')} {_short(one.get(item))} → {_short(two.get(item))}"
        for item in one | two
        if _short(one.get(item), None) != _short(two.get(item), None)
    ]


def _changed_lines(base: str, other: str) -> str:
    one, two = Counter(base.splitlines()), Counter(other.splitlines())
    added, removed = (two - one).total(), (one - two).total()
    if added or removed:
        return f"{count(added, 'line')} added, {removed} removed"
    return "lines moved" if base != other else ""


def _short(value: object, length: int | None = 80) -> str:
    if value is None or value == "":
        return "none"
    if length is None:
        return str(value)
    text = re.sub(r"\b([0-9a-f]{12})[0-9a-f]{52}\b", r"\1", str(value))
    return text if len(text) <= length else f"{text[:length]}…"


def _aspects(bundle: Bundle, with_sources: bool) -> dict[Aspect, dict[str, Any]]:
    predicate, solution = bundle.predicate, bundle.record.solution
    setup, method = predicate.setup.model_dump(mode="json"), predicate.setup.method
    # Trials that were added for a wide interval were nobody's choice.
    setup["method"] |= {"trials": method.first_trials, "added_trials": 0}
    code = {"name": predicate.solution, "digest": setup["solution_digest"]}
    code["imports"] = {
        it.name: str(it).removeprefix(f"{it.name} ") for it in predicate.setup.distributions
    }
    if solution and with_sources:
        code["sources"] = {
            name: digest_bytes(text.encode()) for name, text in solution.files.items()
        }
        code |= solution.spec.model_dump(mode="json")
    return {
        "protocol": {
            **setup["method"],
            "release": setup["harness_version"],
            "clocks": setup["clocks"],
        },
        "workload": {
            "problem": predicate.problem,
            "digest": setup["problem_digest"],
            "count": predicate.workloads,
        },
        "environment": {
            key: setup[key] for key in ("gpu", "host", "runtime", "software", "evaluator_digest")
        }
        | {"build_tools": predicate.build_tools},
        "implementation": code,
    }


def _flatten(fields: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in fields.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
