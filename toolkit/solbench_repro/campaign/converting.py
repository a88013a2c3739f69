"""A campaign's problems in Python, converted once so that its tasks can name folders."""

from dataclasses import replace
from pathlib import Path

from solbench_repro.campaign.tasks import Task
from solbench_repro.errors import InputError
from solbench_repro.evaluation import RunOptions
from solbench_repro.evaluation.converting import convert_problems
from solbench_repro.output_files import atomic_write
from solbench_repro.problem.omissions import summed_up
from solbench_repro.problem.readers.scripts import is_script
from solbench_repro.reporting import Reporter


def converted(tasks: list[Task], into: Path, options: RunOptions, reporter: Reporter) -> list[Task]:
    """A problem that cannot be converted fails its own tasks alone."""
    tasks = list(tasks)
    waiting: dict[str, list[int]] = {}
    for number, task in enumerate(tasks):
        if is_script(task.folder) and not task.is_absent:
            settings = repr((task.selection.axes, task.selection.dtype, task.selection.passes))
            waiting.setdefault(settings, []).append(number)
    # One GPU is enough to see shapes on.
    options = replace(options, gpu=None if options.gpu == "all" else _first(options.gpu))
    for numbers in waiting.values():
        selection = tasks[numbers[0]].selection
        files = list(dict.fromkeys(tasks[number].folder for number in numbers))
        found = convert_problems(
            files,
            options,
            reporter,
            axes=selection.axes,
            dtype=selection.dtype,
            passes=selection.passes,
        )
        problems = dict(zip(files, found, strict=True))
        # The folder that a file becomes does not keep the file's warnings.
        said = [it for one in found if not isinstance(one, InputError) for it in one.warnings]
        for warning in summed_up(said):
            reporter.note(warning)
        for number in numbers:
            task = tasks[number]
            if isinstance(problem := problems[task.folder], InputError):
                tasks[number] = replace(task, fault=str(problem))
                continue
            tasks[number] = replace(task, folder=into / task.problem)
            for name, content in problem.portable_files().items():
                assert isinstance(content, bytes)
                with atomic_write(into / task.problem / name, overwrite=True) as stream:
                    stream.write(content)
    return tasks


def _first(gpus: str | None) -> str | None:
    return gpus and gpus.partition(",")[0]
