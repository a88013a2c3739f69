"""Putting a solution's or a reference's files on disk, and importing them."""

import ctypes
import importlib
import importlib.util
import os
import sys
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn

import torch

from .failures import Failure
from .job import Program

EXTENSION_NAME = "benchmark_kernel"
_CACHE_VARIABLES = (
    "HOME",
    "TMPDIR",
    "XDG_CACHE_HOME",
    "TRITON_CACHE_DIR",
    "TORCHINDUCTOR_CACHE_DIR",
    "TORCH_EXTENSIONS_DIR",
    "CUDA_CACHE_PATH",
    "CUTE_DSL_CACHE_DIR",
    "CUPY_CACHE_DIR",
)


def use_private_caches(folder: Path) -> None:
    """The user's own may be unwritable, or hold what another program left there."""
    for variable in _CACHE_VARIABLES:
        cache = folder / variable.lower()
        cache.mkdir(parents=True, exist_ok=True)
        os.environ[variable] = str(cache)
    tempfile.tempdir = None


def write_files(files: Mapping[str, str], folder: Path) -> None:
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content, encoding="utf-8")


def import_file(name: str, path: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def load_entry_point(program: Program, folder: Path, library: str | None) -> Callable[..., Any]:
    """This runs the program's own code."""
    write_files(program["files"], folder)
    os.chdir(folder)
    name = program["entry_function"]
    function: Callable[..., Any] | None = (
        _find_in_library(library, name)
        if library
        else getattr(_import_python(program["entry_file"], folder), name, None)
    )
    if not callable(function):
        raise Failure(
            "exception", f"{program['entry_file']} has no function {program['entry_function']}."
        )
    return function


def _find_in_library(library: str, name: str) -> Any:
    """A function of its Python module, else an operator that it registers: `op` or `space.op`."""
    known = set(torch._C._dispatch_get_all_op_names())
    torch.ops.load_library(library)
    has_module = hasattr(ctypes.CDLL(library), f"PyInit_{EXTENSION_NAME}")
    if has_module and (function := getattr(import_file(EXTENSION_NAME, Path(library)), name, None)):
        return function
    for registered in sorted(set(torch._C._dispatch_get_all_op_names()) - known):
        space, operator = registered.partition(".")[0].split("::")
        if name in (operator, f"{space}.{operator}"):
            return getattr(getattr(torch.ops, space), operator)
    return None


def _import_python(entry_file: str, folder: Path) -> ModuleType:
    from torch.utils import cpp_extension

    cpp_extension.load = cpp_extension.load_inline = _refuse_extension
    sys.path.insert(0, str(folder))
    parts = entry_file.removesuffix(".py").split("/")
    # A file named like a loaded module, or with a dot in its name, cannot be imported by name.
    if parts[0] in sys.modules or any("." in part for part in parts):
        return import_file("solution_entry_point", folder / entry_file)
    return importlib.import_module(".".join(parts))


def _refuse_extension(*args: Any, **kwargs: Any) -> NoReturn:
    raise RuntimeError(
        "A Python solution may not build C++ with load or load_inline. "
        "Give it a C++ language such as cuda_cpp, so that its sources and flags are on record."
    )
