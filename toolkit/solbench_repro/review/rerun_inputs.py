"""The problem and the solution of a rerun: the bundle's, or the reviewer's own copies."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from solbench_repro.bundle import Bundle, layout
from solbench_repro.choices import Part, Pass
from solbench_repro.errors import InputError
from solbench_repro.output_files import atomic_write
from solbench_repro.problem import Config, Problem, Selection, Solution, load_problem, load_solution
from solbench_repro.problem.loading import as_evaluated
from solbench_repro.problem.solution_files import as_first_released
from solbench_repro.programs.reading import is_program
from solbench_repro.record.members import Members

Axes = Mapping[str, Sequence[int]]


def rerun_problem(
    original: Bundle, members: Members, own_copy: Path | None, work: Path, axes: Axes | None = None
) -> Problem:
    setup = original.predicate.setup
    if own_copy is None and Part.PROBLEM in original.withheld:
        raise InputError(
            f"{original.path} withholds its problem. Name your own copy of "
            f"{original.predicate.problem} with --problem DIR."
        )
    problem = evaluated_part(original, own_copy or _unpack_problem(original, members, work), axes)
    if setup.problem_digest not in problem.documents.digests:
        passes = original.predicate.problem.rpartition("-")[2]
        raise InputError(
            f"{own_copy or original.path} is not the problem that was evaluated: its digest is "
            f"{problem.digest}, not {setup.problem_digest}. The original is "
            f"{original.predicate.problem}, with {original.predicate.workloads} workloads; "
            "get the same revision of its definition, workloads and tensors."
            + " If it was run with --axis, pass the same." * (original.format_version == 1)
            + f" If yours is a file in Python, convert it with --pass {passes}."
            * (passes in (Pass.BACKWARD, Pass.BOTH))
        )
    method = setup.method
    config = Config(
        warmup_runs=method.warmups,
        iterations=method.iterations,
        seed=method.seed,
        benchmark_reference=method.benchmark_reference,
        baseline=method.baseline,
    )
    return replace(problem, config=config)


def evaluated_part(original: Bundle, folder: Path, axes: Axes | None = None) -> Problem:
    """The original may have had other sizes, or only some workloads.

    `axes` are for format 1, which did not record them.
    """
    predicate = original.predicate
    problem = as_evaluated(load_problem(folder), predicate.setup.problem_digest)
    names = dict(enumerate(problem.definition.axes))
    swept = {names.get(axis.position, ""): axis.sizes for axis in predicate.swept_axes}
    picked = tuple(predicate.picked_workloads)
    # A bundle's own problem has those sizes already.
    if predicate.setup.problem_digest not in problem.documents.digests:
        part = Selection(axes=axes or swept, numbers=picked, max_workloads=predicate.workloads)
        problem = as_evaluated(part.apply(problem), predicate.setup.problem_digest)
    listed = predicate.listed_workloads or problem.listed_workloads
    return replace(problem, listed_workloads=listed, swept_axes=axes or swept, kept_numbers=picked)


def rerun_solution(original: Bundle, problem: Problem, own_copy: Path | None) -> Solution:
    if own_copy is None and original.record.solution:
        return original.record.solution
    wanted = original.predicate.setup.solution_digest
    if problem.definition.standalone and not own_copy:
        own_copy = problem.folder if is_program(problem.folder) else None
        if own_copy is None:
            raise InputError(
                f"{original.path} withholds its sources. Name your own copy with --solution DIR."
            )
    # With no file, this is the problem's own: its reference is withheld along with it.
    solution = load_solution(problem if own_copy else replace(problem, folder=None), own_copy)
    for reading in (solution, *(as_first_released(problem, own_copy) if own_copy else ())):
        if reading.digest == wanted:
            return reading
    if own_copy is None:
        raise InputError(
            f"{original.path} withholds its solution. Name your own copy with --solution FILE. "
            "For a whole archive, put it in its problem's folder under --problem."
        )
    raise InputError(
        f"{own_copy} is not the solution that was evaluated: its digest is {solution.digest}, not "
        f"{wanted}. To set two solutions against each other, use `run` and `compare`."
    )


def _unpack_problem(original: Bundle, members: Members, work: Path) -> Path:
    tensors = {
        layout.PROBLEM_FOLDER + source.path
        for workload in original.record.workloads or ()
        for source in workload.inputs.values()
        if source.type == "safetensors"
    }
    for name in (layout.DEFINITION, layout.WORKLOADS, *(tensors & members.keys())):
        with atomic_write(work / name) as stream:
            stream.writelines(members[name].chunks())
    return work / layout.PROBLEM_FOLDER
