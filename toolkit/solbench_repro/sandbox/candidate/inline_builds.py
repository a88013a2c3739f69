"""The libraries that Python builds with torch's `load` and `load_inline`.

They are built by loading the solution once before any trial, and are kept as one zip file.
"""

import hashlib
import importlib.util
import inspect
import os
import re
import zipfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import torch

from ..shared.programs import include_folders
from ..wire.verdicts import Cause, Failure
from .nvcc_steps import have_torch_compile_in_steps
from .toolchain import compiler_words, library_search_flags


class InlineBuilds:
    """Takes the place of both functions. A call that was not foreseen compiles as it would have."""

    def __init__(self, folder: Path, saved: str | None = None, capability: str | None = None):
        """`folder` has the solution's files. `capability` is that of a GPU that is out of sight."""
        from torch.utils import cpp_extension

        self._folder, self._unpacked = folder, folder.with_name(f"{folder.name}-built")
        self._capability = capability
        self._built: dict[str, Path] = {}
        self.error: Exception | None = None
        if saved:
            with zipfile.ZipFile(saved) as archive:
                archive.extractall(self._unpacked)
        cpp_extension.load = partial(self._load, cpp_extension.load)
        cpp_extension.load_inline = partial(self._load, cpp_extension.load_inline)

    def save(self, path: Path) -> None:
        with zipfile.ZipFile(path, "w") as archive:
            for call, library in self._built.items():
                archive.writestr(zipfile.ZipInfo(f"{call}/{library.name}"), library.read_bytes())

    def as_failure(self) -> Failure:
        words = compiler_words(str(self.error), Path(os.environ["TORCH_EXTENSIONS_DIR"]))
        return Failure(Cause.COMPILE_ERROR, words)

    def _load(self, build: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        given = inspect.signature(build).bind(*args, **kwargs).arguments
        # The solution's folder has another name in each process.
        described = repr(given).replace(str(self._folder), "")
        call = hashlib.sha256(described.encode()).hexdigest()
        is_module = given.get("is_python_module", True)
        for library in self._unpacked.glob(f"{call}/*.so"):
            return _import_library(library) if is_module else _load_operators(library)
        # As a C++ solution is given them.
        headers = map(str, include_folders())
        given["extra_include_paths"] = [*(given.get("extra_include_paths") or ()), *headers]
        searched = library_search_flags(self._folder.with_name(f"{self._folder.name}-links"))
        given["extra_ldflags"] = [*(given.get("extra_ldflags") or ()), *searched]
        if self._capability and (flags := given.get("extra_cuda_cflags")):
            given["extra_cuda_cflags"] = naming_architecture(flags, self._capability)
        try:
            result = build(**given)
        except (RuntimeError, ImportError) as error:
            self.error = error
            raise
        if (file := str(result.__file__ if is_module else result)).endswith(".so"):
            self._built[call] = Path(file)
        return result


def compile_for(capability: str | None) -> None:
    """Without the GPU, on which another solution may be being timed."""
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    have_torch_compile_in_steps()
    if capability:
        os.environ.setdefault("TORCH_CUDA_ARCH_LIST", f"{capability[:-1]}.{capability[-1]}+PTX")


def naming_architecture(flags: list[str], capability: str) -> list[str]:
    """With no GPU in sight, nvcc takes `-arch=native` for its oldest one."""
    native = r"^((?:-arch|--gpu-architecture)[= ])?native$"
    return [re.sub(native, rf"\g<1>sm_{capability}", flag) for flag in flags]


def refuse_inline_builds() -> None:
    from torch.utils import cpp_extension

    cpp_extension.load = cpp_extension.load_inline = _refuse


def _refuse(*args: Any, **kwargs: Any) -> NoReturn:
    raise RuntimeError(
        "Under SOL-ExecBench's rules, a Python solution may not build C++ with load or "
        "load_inline. Name its .cu file with --solution, or in a solution.json give it a "
        "C++ language such as cuda_cpp."
    )


def _import_library(library: Path) -> Any:
    """Not entered among the modules, since its author may have named it `select` or `math`."""
    spec = importlib.util.spec_from_file_location(library.stem, library)
    assert spec is not None and spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _load_operators(library: Path) -> str:
    torch.ops.load_library(str(library))
    return str(library)
