"""`check`"""

import typer

from solbench_repro.cli import inputs, terminal
from solbench_repro.errors import InputError


def check(
    problems: inputs.Problems = None,
    solution: inputs.Solutions = None,
    definition: inputs.DefinitionFile = None,
    workload: inputs.WorkloadFile = None,
    config: inputs.ConfigFile = None,
    as_json: terminal.Json = False,
    verbose: terminal.Verbose = False,
) -> None:
    """Validate problems and solutions without running anything.

    \b
    Example:
      solbench-repro check my-problem --solution kernel.py
    """
    summaries, all_valid, files = [], True, inputs.Files(definition, workload, config)
    for folder in inputs.problem_folders(problems, files):
        try:
            problem, solutions = inputs.load_inputs(folder, solution, files)
        except InputError as error:
            terminal.report(error)
            all_valid = False
            continue
        name, count = problem.definition.name, len(problem.cases)
        for chosen in solutions:
            if not as_json:
                terminal.result(
                    f"ok  {name}: {count} workload{'s' * (count > 1)}, solution {chosen.name}"
                )
            summaries.append(
                {
                    "problem": name,
                    "problem_digest": problem.digest,
                    "workloads": count,
                    "config": problem.config.model_dump(),
                    "solution": chosen.name,
                    "solution_digest": chosen.digest,
                }
            )
    if as_json:
        terminal.result_json(summaries)
    raise typer.Exit(0 if all_valid else InputError.exit_code)
