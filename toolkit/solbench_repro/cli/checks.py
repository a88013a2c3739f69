"""`check`, `digest` and `doctor`: the commands that examine files or this machine."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from solbench_repro.cli import inputs, terminal
from solbench_repro.cli.machine import PlaceGroup
from solbench_repro.errors import InputError, MachineError

if TYPE_CHECKING:
    from solbench_repro.problem import Problem, Solution

_STYLES = {"ok": "green", "warn": "yellow", "miss": "red"}
_FINDING_WIDTH = 27


def check(
    *,
    problems: inputs.Problems = None,
    solution: inputs.Solutions = None,
    files: inputs.FilesGroup,
    as_json: terminal.Json = False,
    verbose: terminal.Verbose = False,
) -> None:
    """Validate problems and solutions without running anything.

    \b
    Example:
      solbench-repro check my-problem --solution kernel.py
    """
    from solbench_repro.problem import Selection, load_problem
    from solbench_repro.problem.omissions import summed_up
    from solbench_repro.problem.readers.scripts import is_script

    summaries: list[dict[str, object]] = []
    warnings: list[str] = []
    all_valid = True
    files, numbers = files.without_numbers()
    for folder in inputs.problem_folders(problems, files):
        try:
            if folder and is_script(folder):
                name, problem = folder.resolve().name if folder.is_dir() else folder.stem, None
                found = inputs.read_plain_inputs(folder, solution)
            else:
                problem = Selection(numbers=numbers).apply(load_problem(folder, **asdict(files)))
                name, found = problem.definition.name, inputs.read_solutions(problem, solution)
            warnings += found.warnings
            if found.faults:
                raise InputError("\n".join(found.faults))
        except InputError as error:
            terminal.report(error)
            all_valid = False
            continue
        chosen: Sequence[Solution | None] = found.solutions or [None]
        summaries += [_summary(name, problem, one, as_json) for one in chosen]
    inputs.warn(summed_up(warnings))
    if as_json:
        terminal.result_json(summaries)
    raise typer.Exit(0 if all_valid else InputError.exit_code)


def _summary(
    name: str, problem: "Problem | None", solution: "Solution | None", as_json: bool
) -> dict[str, object]:
    """A plain Python problem is known only by its name until it has run."""
    count, label = problem and len(problem.cases), solution.name if solution else "reference"
    if not as_json:
        size = f"{count} workload{'s' if count > 1 else ''}" if count else "read, but not run"
        terminal.result(f"ok  {name}: {size}, solution {label}")
    return {
        "problem": name,
        "problem_digest": problem and problem.digest,
        "workloads": count,
        "config": problem and problem.config.model_dump(),
        "solution": label,
        "solution_digest": problem and solution and solution.digest,
    }


def digest(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="JSON or YAML.")],
    as_json: terminal.Json = False,
    verbose: terminal.Verbose = False,
) -> None:
    """Print the KernelIndex digest of each manifest in the files.

    A file holds one manifest, a submission document, or a {run, protocol, environment} record.
    A run that does not name the protocol and environment beside it fails.

    \b
    Example:
      solbench-repro digest manifests/runs/000.json
    """
    from solbench_repro.kernelindex.manifest_files import digest_manifests

    found = [item for path in files for item in digest_manifests(path)]
    if as_json:
        terminal.result_json([{"digest": i.digest, "kind": i.kind, "name": i.name} for i in found])
        return
    for item in found:
        terminal.result(f"{item.digest} {item.kind} {item.name}")


def doctor(
    *,
    bundle: Annotated[
        Path | None, typer.Argument(help="Compare with the machine that this bundle records.")
    ] = None,
    place: PlaceGroup,
    as_json: terminal.Json = False,
    verbose: terminal.Verbose = False,
) -> None:
    """Compare this machine with what a run needs, or with what a bundle recorded.

    It exits 3 if anything is marked "miss". It changes nothing, except that it installs this tool
    on a --host that lacks it.

    \b
    Examples:
      solbench-repro doctor --image b200-v1.1
      solbench-repro doctor result.zip --host rented
    """
    from solbench_repro.cli.progress import show_progress
    from solbench_repro.doctor import examine, examine_for_bundle, examine_host

    if bundle and (place.image or place.runtime):
        raise InputError("A bundle names its own image and runtime. Drop --image and --runtime.")
    if place.host is not None:
        with show_progress() as reporter:
            findings = examine_host(**asdict(place), bundle=bundle, reporter=reporter)
    elif place.remote_python:
        raise InputError("--remote-python needs a host. Name one with --host.")
    elif bundle:
        findings = examine_for_bundle(bundle, place.gpu)
    else:
        findings = examine(place.image, place.runtime, place.gpu)
    if as_json:
        terminal.result_json([asdict(finding) for finding in findings])
    else:
        for finding in findings:
            needed = f" (wanted: {finding.wanted})" if finding.wanted and finding.remedy else ""
            heading, style = f"{finding.verdict:<6}{finding.item}", _STYLES[finding.verdict]
            terminal.fact(heading, f"{finding.found}{needed}", style=style, pad=_FINDING_WIDTH)
            if finding.remedy:
                terminal.fact("", finding.remedy, pad=_FINDING_WIDTH)
    has_miss = any(finding.verdict == "miss" for finding in findings)
    raise typer.Exit(MachineError.exit_code if has_miss else 0)
