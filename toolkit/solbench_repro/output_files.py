"""Files that appear whole or not at all.

A writer locks its partial file. The kernel frees the lock however the writer ends, and the next
writer in that folder removes what nobody holds.
"""

import fcntl
import os
import secrets
import shutil
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from solbench_repro.errors import InputError, MachineError

# A shared file system may not show another host's lock.
_OTHER_HOSTS_SECONDS = 24 * 3600


def check_writable(
    path: Path, *, overwrite: bool, remedy: str = "Name another file, or pass --force."
) -> None:
    """Refuse a destination before any work is spent on it. `remedy` is for one that exists."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file.")
    if os.path.lexists(path) and not overwrite:
        raise InputError(f"{path} already exists. {remedy}")
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise InputError(f"{path}: {folder} is not a folder you can write to. Name another place.")


@contextmanager
def atomic_write(path: Path, *, overwrite: bool = False, mode: int = 0o666) -> Iterator[BinaryIO]:
    """Write beside `path`, and give the file its name only once it is complete."""
    check_writable(path, overwrite=overwrite)

    def create(partial: Path) -> int:
        return os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)

    try:
        with _locked_partial(path.parent, create) as (partial, descriptor):
            with open(descriptor, "wb", closefd=False) as stream:
                yield stream
            os.fsync(descriptor)
            check_writable(path, overwrite=overwrite)
            partial.replace(path)
    except OSError as error:
        raise MachineError(
            f"Cannot write {path}: {error.strerror}. Make room, or name another place."
        ) from error


@contextmanager
def partial_folder(parent: Path) -> Iterator[Path]:
    """A private folder to work in, from which what is finished can be moved into place."""

    def create(partial: Path) -> int | None:
        partial.mkdir(0o700)
        with suppress(FileNotFoundError):
            return os.open(partial, os.O_RDONLY)
        return None

    with _locked_partial(parent, create) as (partial, _):
        yield partial


@contextmanager
def _locked_partial(
    folder: Path, create: Callable[[Path], int | None]
) -> Iterator[tuple[Path, int]]:
    prefix = f".solbench-{zlib.crc32(os.fsencode(os.uname().nodename)):08x}-"
    folder.mkdir(parents=True, exist_ok=True)
    _remove_abandoned(folder, prefix)
    # Another writer may remove it before it is locked.
    while True:
        partial = folder / f"{prefix}{secrets.token_hex(8)}.partial"
        if (descriptor := create(partial)) is None:
            continue
        try:
            # Where there are no locks, nobody can take one to remove it either.
            with suppress(OSError):
                fcntl.flock(descriptor, fcntl.LOCK_EX)
            if partial.exists():
                yield partial, descriptor
                return
        finally:
            _remove(partial)
            os.close(descriptor)


def _remove_abandoned(folder: Path, own_prefix: str) -> None:
    for partial in folder.glob(".solbench-*.partial"):
        with suppress(OSError):
            descriptor = os.open(partial, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
            try:
                is_old = time.time() - os.fstat(descriptor).st_mtime > _OTHER_HOSTS_SECONDS
                if is_old or partial.name.startswith(own_prefix):
                    fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
                    _remove(partial)
            finally:
                os.close(descriptor)


def _remove(partial: Path) -> None:
    shutil.rmtree(partial, ignore_errors=True)
    with suppress(OSError):
        partial.unlink()
