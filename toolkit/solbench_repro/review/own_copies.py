"""A reviewer's own copies of problems, held against what a bundle evaluated."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from solbench_repro.bundle import Bundle
from solbench_repro.choices import Part, Pass
from solbench_repro.errors import InputError
from solbench_repro.problem import find_problems, load_problem
from solbench_repro.problem.discovery import problem_name
from solbench_repro.problem.loading import as_evaluated
from solbench_repro.problem.readers.adapted import split_adapter
from solbench_repro.problem.readers.plain_python import name_for
from solbench_repro.problem.readers.scripts import is_script, read_script
from solbench_repro.problem.solution_names import named_solutions
from solbench_repro.record.samples import samples_among
from solbench_repro.review.differences import problem_changes
from solbench_repro.review.options import RerunOptions
from solbench_repro.review.rerun_inputs import evaluated_part, rerun_solution


class OwnCopies:
    """By the names in their definitions, so that their folders may be named anyhow."""

    def __init__(self, tree: Path | None, *, scripts: bool = False):
        """With `scripts`, problems in Python count too, but only for `mismatch`."""
        self._tree = tree
        self._all = find_problems([tree], scripts=scripts) if tree else []
        self._named = defaultdict(list)
        for folder in self._all:
            with suppress(InputError, LookupError, TypeError):
                for name in _names_of(folder):
                    self._named[name].append(folder)

    def find(self, bundle: Bundle) -> Path | None:
        """If none fits, the first of that name."""
        named = self._named.get(bundle.predicate.problem, [])
        return next((it for it in named if _was_evaluated(bundle, it)), named[0] if named else None)

    def find_solution(self, bundle: Bundle) -> Path | None:
        """Among the files of the problem's copy, the one with the signed digest."""
        if (folder := self.find(bundle)) is None:
            return None
        name = bundle.names[1].removesuffix(".again")
        files = [it for it in sorted(folder.glob("*")) if it.stem == name]
        if sample := samples_among([bundle.names[1]]).get(bundle.names[1]):
            files += sorted(folder.glob(f"*/sample_{sample.number}*"))
        for file in (*files, *named_solutions(folder).values()):
            with suppress(InputError):
                rerun_solution(bundle, evaluated_part(bundle, folder), file)
                return file
        return None

    def fill_in(self, bundle: Bundle, options: RerunOptions) -> RerunOptions:
        """With a copy of each part that `bundle` withholds, where the tree has one."""
        problem = self.find(bundle) if Part.PROBLEM in bundle.withheld else None
        solution = self.find_solution(bundle) if Part.SOLUTION in bundle.withheld else None
        return replace(options, problem=problem, solution=options.solution or solution)

    def mismatch(self, bundle: Bundle) -> str | None:
        """None if the bundle ran all of a copy, unchanged."""
        predicate, theirs = bundle.predicate, bundle.record.documents
        folder = self.find(bundle) or (self._all[0] if len(self._all) == 1 else None)
        if folder is None:
            return f"{self._tree} has no problem {predicate.problem}, which {bundle.path} ran."
        if is_script(folder):
            return _script_mismatch(folder, bundle)
        ours = as_evaluated(load_problem(folder), predicate.setup.problem_digest).documents
        if ours.digests & bundle.problem_digests:
            return None
        if theirs:
            how = "; ".join(problem_changes(ours, theirs))
        elif not _was_evaluated(bundle, folder):
            how = f"its withheld problem has the digest {predicate.setup.problem_digest}"
        elif predicate.swept_axes:
            how = "it ran other sizes than your workloads"
        else:
            how = f"only {predicate.workloads} of {len(ours.workloads)} workloads"
        return f"{bundle.path} did not run the problem in {folder}. From yours to its: {how}."


def _names_of(problem: Path) -> list[object]:
    if is_script(problem):
        return [name_for(read_script(problem).name, passes) for passes in Pass]
    return [problem_name(problem)]


def _script_mismatch(file: Path, bundle: Bundle) -> str | None:
    """For a problem in Python, by its text: only running it would give its digest."""
    predicate, theirs = bundle.predicate, bundle.record.documents
    if theirs is None:
        return (
            f"{bundle.path} withholds its problem. Name the folder from `problems convert {file}`."
        )
    adapted = split_adapter(theirs.definition)
    ours = read_script(file)
    if adapted is None or adapted.source != ours.source:
        how = "its problem has another text"
    elif theirs.definition.get("reference_modules") != ours.fields.get("reference_modules"):
        how = "a module that its problem imports has another text"
    elif predicate.swept_axes:
        how = "it ran other sizes than your workloads"
    elif predicate.listed_workloads:
        how = f"it ran only {predicate.workloads} of {predicate.listed_workloads} workloads"
    else:
        return None
    return f"{bundle.path} did not run the problem in {file}: {how}."


def _was_evaluated(bundle: Bundle, folder: Path) -> bool:
    if is_script(folder):
        return _script_mismatch(folder, bundle) is None
    with suppress(InputError):
        return bool(evaluated_part(bundle, folder).documents.digests & bundle.problem_digests)
    return False
