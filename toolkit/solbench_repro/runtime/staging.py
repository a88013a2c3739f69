"""The folder that a judge is started from. It holds the sandbox's code and any stored inputs."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path, PurePosixPath

from solbench_repro import sandbox
from solbench_repro.digests import digest_bytes, digest_json
from solbench_repro.errors import MachineError
from solbench_repro.sandbox.wire.plans import BYTECODE_FILE
from solbench_repro.signals import uninterrupted

SANDBOX_MODULE = "solbench_sandbox"
MOUNT_POINT = PurePosixPath("/solbench")
_PREFIX = "solbench-repro-run-"
_KEPT_MARK = "kept"


@cache
def sandbox_files() -> dict[str, bytes]:
    root = Path(sandbox.__file__).parent
    paths = (*root.rglob("*.py"), *root.rglob("*.cpp"))
    return {path.relative_to(root).as_posix(): path.read_bytes() for path in paths}


def evaluator_digest() -> str:
    return digest_json({name: digest_bytes(code) for name, code in sandbox_files().items()})


@dataclass(frozen=True)
class Staging:
    root: Path
    """Private to the user. Only `shown` is mounted, and any user may read that."""
    cores: Sequence[int] = ()
    """Where the judge starts and compiles. Empty is anywhere."""
    is_confined: bool = False
    """It runs a solution's code while another is timed, so a container must keep it to `cores`."""

    @property
    def shown(self) -> Path:
        return self.root / "judge"

    def mounted_path(self, staged: Path) -> str:
        return str(MOUNT_POINT / staged.relative_to(self.shown))

    def judge_arguments(
        self, gpu_uuid: str | None, scratch: str, device: str | None = None
    ) -> list[str]:
        """For a Python that is started in `shown`."""
        device = device or ("cuda" if gpu_uuid else "cpu")
        return ["-B", "-m", SANDBOX_MODULE, device, scratch, *map(str, self.cores)]

    def new_scratch(self) -> str:
        return tempfile.mkdtemp(prefix="scratch-", dir=self.root)

    def put(self, folder: Path, files: Mapping[str, bytes | Path]) -> None:
        try:
            folder.mkdir(exist_ok=True)
            for name, content in files.items():
                path = folder / name
                path.parent.mkdir(parents=True, exist_ok=True)
                if isinstance(content, bytes):
                    path.write_bytes(content)
                else:
                    shutil.copyfile(content, path)
            for path in (folder, *folder.rglob("*")):
                path.chmod(0o755 if path.is_dir() else 0o644)
        except OSError as error:
            raise _no_room(error) from error

    def remove(self, names: Iterable[str]) -> None:
        for name in names:
            (self.shown / name).unlink(missing_ok=True)

    def put_sandbox(self, bytecode: bytes | None = None) -> None:
        """A copy, since the container's user may not be allowed into the installed package."""
        for stale in (self.shown / SANDBOX_MODULE, *self.root.glob("scratch-*")):
            shutil.rmtree(stale, ignore_errors=True)
        files = {f"{SANDBOX_MODULE}/{name}": code for name, code in sandbox_files().items()}
        if bytecode:
            files[f"{SANDBOX_MODULE}/{BYTECODE_FILE}"] = bytecode
        self.put(self.shown, files)


def judge_environment(gpu_uuid: str | None, home: str) -> dict[str, str]:
    visible = gpu_uuid or ""
    return {"HOME": home, "USER": "solbench", "PYTHONUTF8": "1", "CUDA_VISIBLE_DEVICES": visible}


@contextmanager
def open_staging(*, keep: bool = False) -> Iterator[Staging]:
    """It is locked while in use, so that the next run can tell what a killed one left."""
    _remove_abandoned()
    root, lock = _make_locked_folder()
    try:
        if keep:
            (root / _KEPT_MARK).touch()
        yield Staging(root)
    finally:
        with uninterrupted():
            if not keep:
                _remove(root)
            os.close(lock)


def is_in_use(root: Path) -> bool:
    try:
        os.close(_lock(root))
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False


def _lock(folder: Path, flags: int = fcntl.LOCK_NB) -> int:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | flags)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor


def _make_locked_folder() -> tuple[Path, int]:
    while True:
        try:
            root = Path(tempfile.mkdtemp(prefix=_PREFIX))
        except OSError as error:
            raise _no_room(error) from error
        # Another run may sweep it away before we have locked it.
        with suppress(FileNotFoundError):
            lock = _lock(root, flags=0)
            if root.exists():
                return root, lock
            os.close(lock)


def _remove_abandoned() -> None:
    for root in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with suppress(OSError):
            lock = _lock(root)
            if os.fstat(lock).st_uid == os.getuid() and not (root / _KEPT_MARK).exists():
                _remove(root)
            os.close(lock)


def _remove(root: Path) -> None:
    """A build may leave folders that their owner may not write to."""
    shutil.rmtree(root, ignore_errors=True)
    for parent, folders, _ in os.walk(root):
        for folder in (Path(parent, name) for name in folders):
            with suppress(OSError):
                if not folder.is_symlink():
                    folder.chmod(0o700)
    shutil.rmtree(root, ignore_errors=True)


def _no_room(error: OSError) -> MachineError:
    return MachineError(
        f"Cannot write to the temporary folder: {error.strerror}. Make room there, or set TMPDIR."
    )
