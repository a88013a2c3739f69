"""Keeping a process that has the user's rights from reading the user's keys."""

import ctypes
import os
import struct
from collections.abc import Collection, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_PATH_BENEATH = 1
_READ_FILE = 1 << 2
# Without this right, no file could move between folders. It never lets a file become readable.
_REFER = 1 << 13

_libc = ctypes.CDLL(None, use_errno=True)


def forbid_reading(hidden: Collection[Path]) -> None:
    """For this thread and all that it starts. The paths hold no links.

    Nothing is forbidden without Landlock, or if a folder above a path cannot be listed, since an
    honest solution might then be unable to read its libraries.
    """
    if not hidden:
        return
    with suppress(OSError), ExitStack() as cleanup:
        handled = struct.pack("=Q", _READ_FILE | _REFER)
        ruleset = _syscall(_CREATE_RULESET, handled, len(handled), 0)
        cleanup.callback(os.close, ruleset)
        _allow(ruleset, "/", _REFER)
        for path in _all_but(hidden):
            # It may have gone since it was listed, or be closed to us anyway.
            with suppress(OSError):
                _allow(ruleset, path, _READ_FILE)
        _syscall(_RESTRICT_SELF, ruleset, 0)


def _all_but(hidden: Collection[Path]) -> Iterator[str]:
    """Landlock can only allow, so this names what stands beside each step to a hidden path."""
    above = {parent for path in hidden for parent in path.parents}
    left_out = set(map(str, (*above, *hidden)))
    for folder in above:
        if folder.exists() and not any(map(folder.is_relative_to, hidden)):
            with os.scandir(folder) as entries:
                yield from (entry.path for entry in entries if entry.path not in left_out)


def _allow(ruleset: int, path: str, access: int) -> None:
    # A link may lead to a hidden path. Any other target is allowed under its own name.
    descriptor = os.open(path, os.O_PATH | os.O_NOFOLLOW)
    try:
        _syscall(_ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", access, descriptor), 0)
    finally:
        os.close(descriptor)


def _syscall(*arguments: int | bytes) -> int:
    result: int = _libc.syscall(*(ctypes.c_long(it) if type(it) is int else it for it in arguments))
    if result < 0:
        raise OSError(ctypes.get_errno(), f"system call {arguments[0]!r} failed")
    return result
