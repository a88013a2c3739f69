"""Bytecode for libraries that were installed without it, as uv leaves them.

We may not write beside them, and compiling torch takes twice as long as importing it. So the host
keeps what a judge compiled as it started, and stages it for the next. What a program imports
beyond that is kept only for its own later trials, since it could have written anything there.
"""

import hashlib
import marshal
import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib.machinery import SourceFileLoader
from importlib.util import MAGIC_NUMBER
from pathlib import Path
from types import CodeType
from typing import Any

from ..wire.plans import BYTECODE_FILE

_OWN_FOLDER = Path(__file__).parents[1]

_staged: dict[bytes, bytes] = {}
_used: dict[bytes, bytes] = {}
_trials_folder: Path | None = None


def use_staged() -> None:
    """An entry is named by its source, so a changed library is compiled afresh."""
    with suppress(FileNotFoundError):
        _staged.update(marshal.loads((_OWN_FOLDER / BYTECODE_FILE).read_bytes()))
    compile_source = SourceFileLoader.source_to_code

    def source_to_code(loader: Any, source: Any, path: Any, *more: Any, **options: Any) -> Any:
        # Our own path changes with every run.
        if not isinstance(source, bytes) or str(path).startswith(str(_OWN_FOLDER)):
            return compile_source(loader, source, path, *more, **options)
        name = hashlib.sha256(MAGIC_NUMBER + ascii((path, more, options)).encode() + source)
        if (code := _staged.get(name.digest())) is None:
            compile_anew = partial(compile_source, loader, source, path, *more, **options)
            code = _of_earlier_trial(name.hexdigest(), compile_anew)
        _used[name.digest()] = code
        return marshal.loads(code)

    SourceFileLoader.source_to_code = source_to_code  # type: ignore[method-assign,assignment]


def share_with_later_trials(folder: Path) -> None:
    global _trials_folder
    _trials_folder = folder


def _of_earlier_trial(name: str, compile_anew: Callable[[], CodeType]) -> bytes:
    if _trials_folder is None:
        return marshal.dumps(compile_anew())
    file = _trials_folder / name
    with suppress(OSError):
        return file.read_bytes()
    code, partial_file = marshal.dumps(compile_anew()), file.with_suffix(f".{os.getpid()}")
    with suppress(OSError):
        _trials_folder.mkdir(exist_ok=True)
        partial_file.write_bytes(code)
        partial_file.replace(file)
    return code


def compiled_anything_new() -> bool:
    return not _used.keys() <= _staged.keys()


def save_used(path: Path) -> None:
    path.write_bytes(marshal.dumps(_used))
