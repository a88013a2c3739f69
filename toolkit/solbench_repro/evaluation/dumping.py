"""`--dump`: bringing a failing call's tensors from the judge, and from another host, to a file."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from solbench_repro.errors import SolbenchError
from solbench_repro.evaluation.judge_session import JudgeSession
from solbench_repro.evaluation.options import RunOptions
from solbench_repro.kernelindex.naming import kebab
from solbench_repro.output_files import atomic_write, check_writable
from solbench_repro.problem import Problem, Solution
from solbench_repro.reporting import Reporter
from solbench_repro.sandbox.wire.to_judge import FetchFailedCall
from solbench_repro.sandbox.wire.verdicts import Failure

_PART_BYTES = 8 * 2**20
_PATIENCE_SECONDS = 600
# On the far side. Whatever is left here is removed when its process ends.
_FAR_FOLDERS: dict[Path, tempfile.TemporaryDirectory[str]] = {}


def dump_files(problem: Problem, solution: Solution, options: RunOptions) -> list[Path]:
    """One for each workload and each test, or none."""
    stem = f"{kebab(problem.definition.name)}-{kebab(solution.name)}"
    folder = options.dump
    names = [*problem.numbers, *(f"test-{number}" for number in range(len(problem.tests)))]
    return [folder / f"{stem}-{name}.safetensors" for name in names] if folder else []


def save_failed_call(judge: JudgeSession, file: Path, reporter: Reporter) -> None:
    """Right after the request that failed."""

    def read(offset: int) -> bytes:
        return judge.ask(FetchFailedCall(offset), _PATIENCE_SECONDS).content

    if judge.has_plan and _save(file, read, reporter):
        reporter.note(f"Dumped the failing call as {file.name}.")


@contextmanager
def placing_dumps(options: RunOptions, reporter: Reporter) -> Iterator[RunOptions]:
    """Yields the options to evaluate with. A host dumps into a folder of its own."""
    if options.dump is None or options.host is None:
        yield options
        return
    from solbench_repro.remote.hosts import reach

    with reach(options.host, options.remote_python, reporter) as far:
        folder = far.call(make_folder_there)
        yield replace(options, dump=folder)
        with suppress(SolbenchError):
            far.call(remove_folder_there, folder)


@contextmanager
def collecting_dumps(files: list[Path], placed: RunOptions, reporter: Reporter) -> Iterator[None]:
    """Around one solution's run. `placed` are the options that `placing_dumps` gave."""
    for file in files:
        check_writable(file, overwrite=True)
    yield
    if placed.dump is None or placed.host is None:
        return
    from solbench_repro.remote.hosts import reach

    try:
        with reach(placed.host, placed.remote_python, reporter) as far:
            for file in files:
                _save(file, partial(far.call, read_there, placed.dump / file.name), reporter)
    except SolbenchError as error:
        reporter.note(str(error))


def _save(file: Path, read: Callable[[int], bytes], reporter: Reporter) -> bool:
    """A dump that fails must not cost the result."""
    try:
        if not (part := read(0)):
            return False
        with atomic_write(file, overwrite=True) as stream:
            while part:
                stream.write(part)
                reporter.progress(f"Saving {file.name}")
                part = read(stream.tell())
    except (Failure, SolbenchError) as error:
        reporter.note(f"{file.name} was not saved: {' '.join(str(error).splitlines()[-1:])}")
        return False
    return True


def make_folder_there() -> Path:
    folder = tempfile.TemporaryDirectory(prefix="solbench-dump-")
    _FAR_FOLDERS[Path(folder.name)] = folder
    return Path(folder.name)


def read_there(file: Path, offset: int) -> bytes:
    if not file.exists():
        return b""
    with file.open("rb") as stream:
        stream.seek(offset)
        part = stream.read(_PART_BYTES)
    if not part:
        # The next solution may have the same name, and pass.
        file.unlink()
    return part


def remove_folder_there(folder: Path) -> None:
    _FAR_FOLDERS.pop(folder).cleanup()
