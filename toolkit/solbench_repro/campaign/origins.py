"""What decides a result without being in its bundle. Resuming compares it; nothing signs it."""

import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from solbench_repro.bundle import Bundle
from solbench_repro.campaign.tasks import Task
from solbench_repro.digests import digest_file, digest_json
from solbench_repro.documents import read_json, validate
from solbench_repro.errors import InputError, SolbenchError
from solbench_repro.evaluation import RunOptions
from solbench_repro.evaluation.distributions import find_distributions
from solbench_repro.evaluation.machine import SoftwareStack
from solbench_repro.kernelindex.naming import short_digest
from solbench_repro.locations import USER_DIRS
from solbench_repro.output_files import atomic_write
from solbench_repro.problem.solution_files import load_choice
from solbench_repro.record.fields import RecordModel
from solbench_repro.runtime.native import NativeRuntime
from solbench_repro.sandbox.wire.verdicts import Cause

_FROM_LIMITS = {Cause.OUT_OF_MEMORY, Cause.TOO_MANY_PROCESSES, Cause.DISK_FULL, Cause.OUTPUT_FLOOD}


class Origin(RecordModel):
    timeout: float = 0
    compile_timeout: float = 0
    limits: str = ""
    modules: str | None = None
    """The digest of those on PYTHONPATH, where a run sees it."""
    libraries: dict[str, str] = {}
    """By a problem's digest, that of the installed libraries which its reference imports."""

    def would_repeat(self, earlier: "Origin", bundle: Bundle) -> bool:
        causes = {item.cause for item in bundle.record.evidence}
        has_more_time = self.timeout > earlier.timeout or (
            self.compile_timeout > earlier.compile_timeout
        )
        ran_out = {Cause.TIMEOUT, Cause.REFERENCE_FAILED} if has_more_time else set()
        ran_out |= _FROM_LIMITS if self.limits != earlier.limits else set()
        problem = bundle.predicate.setup.problem_digest
        has_same_reference = self.libraries.get(problem) == earlier.libraries.get(problem)
        return self.modules == earlier.modules and has_same_reference and not causes & ran_out

    def with_libraries_of(self, tasks: Iterable[Task], options: RunOptions) -> "Origin":
        """An image pins its own libraries, and another machine's cannot be read from here."""
        if options.image or options.host:
            return self
        libraries, stack = {}, SoftwareStack(NativeRuntime())
        for task in {it.problem: it for it in tasks}.values():
            # A program has no reference, and a bad file is named when the tasks are checked.
            with suppress(InputError):
                problem = task.load_problem()
                if found := find_distributions(load_choice(problem, None), stack):
                    libraries[problem.digest] = digest_json([it.digest for it in found])
        return self.model_copy(update={"libraries": libraries})


def present_origin(options: RunOptions, solutions: Collection[Path]) -> Origin:
    """`solutions` are files that their own digests cover."""
    entries = os.environ.get("PYTHONPATH", "") if options.image is None else ""
    folders = [Path(entry).resolve() for entry in entries.split(os.pathsep)] if entries else []
    covered = {path.resolve() for path in solutions}
    found = [
        [[str(file.relative_to(folder)), digest_file(file)] for file in _modules(folder, covered)]
        for folder in folders
    ]
    return Origin(
        timeout=options.timeout,
        compile_timeout=options.compile_timeout,
        limits=str(asdict(options.limits)),
        modules=digest_json(found) if any(found) else None,
    )


class Origins:
    """A campaign's folder is shared, so each problem's path is kept in the user's own state."""

    def __init__(self, folder: Path):
        self._folder = folder

    def of(self, bundle: Bundle) -> Origin:
        """A blank one, if it was lost."""
        with suppress(SolbenchError):
            return validate(Origin, read_json(self._file(bundle.digest)), "an origin")
        return Origin()

    def problem_exists(self, bundle: Bundle) -> bool:
        """Whether its problem's folder is still where it was evaluated."""
        with suppress(OSError):
            return Path(os.fsdecode(_path_file(self._file(bundle.digest)).read_bytes())).is_dir()
        return False

    def keep(self, digest: str, origin: Origin, problem: Path) -> None:
        _write(self._file(digest), origin, problem.absolute())

    def move_paths_out(self) -> None:
        """Earlier releases kept them in the campaign."""
        for file in self._folder.glob("*.json"):
            with suppress(SolbenchError):
                if isinstance(fields := read_json(file), dict) and "folder" in fields:
                    problem = Path(str(fields.pop("folder")))
                    _write(file, validate(Origin, fields, "an origin"), problem)

    def _file(self, digest: str) -> Path:
        return self._folder / f"{short_digest(digest, 32)}.json"


def _write(file: Path, origin: Origin, problem: Path) -> None:
    """Failing to must not cost the result."""
    contents = {_path_file(file): os.fsencode(problem), file: origin.model_dump_json().encode()}
    for path, content in contents.items():
        with suppress(SolbenchError), atomic_write(path, overwrite=True) as stream:
            stream.write(content)


def _path_file(origin: Path) -> Path:
    return USER_DIRS.user_state_path / "origins" / origin.stem


def _modules(entry: Path, covered: Collection[Path]) -> Iterator[Path]:
    if entry.is_file():
        yield entry
    for folder, subfolders, names in os.walk(entry):
        subfolders[:] = sorted(filter(str.isidentifier, subfolders))
        for file in (Path(folder, name) for name in sorted(names)):
            if file.suffix in (".py", ".so") and file not in covered and os.access(file, os.R_OK):
                yield file
