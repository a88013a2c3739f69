"""Importing a program and finding its function. Only a candidate does this to a solution."""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from ..shared.baselines import allow_tf32, compiled, compiled_once_called
from ..shared.problem_modules import provide_modules
from ..shared.programs import EXTENSION_NAME, import_file, write_files
from ..shared.signatures import FlatFunction
from ..wire.plans import Binding, Program
from ..wire.to_candidate import LoadProgram
from ..wire.verdicts import Cause, Failure
from .inline_builds import InlineBuilds, compile_for, refuse_inline_builds
from .libraries import find_in_library


def load_entry_point(request: LoadProgram, device_kind: str) -> Callable[..., Any]:
    """This runs the program's own code."""
    program, folder, library = request.program, Path(request.folder), request.library
    if library and program.build and program.build.binding is not Binding.INLINE:
        _enter(program, folder)
        return _required(find_in_library(program, library, device_kind), program)
    if program.may_build_inline:
        InlineBuilds(folder, library)
    else:
        refuse_inline_builds()
    return _load_python(program, folder, device_kind)


def build_by_loading(program: Program, home: Path, capability: str | None) -> Path:
    """The file of all that it builds as it loads."""
    compile_for(capability)
    folder, saved = home / "sources", home / f"{EXTENSION_NAME}.zip"
    builds = InlineBuilds(folder, capability=capability)
    try:
        _load_python(program, folder, "cpu")
    except (Exception, SystemExit) as error:
        # Any other is left for a trial to find, since it may come from the lack of a GPU here.
        if error is builds.error:
            raise builds.as_failure() from None
    builds.save(saved)
    return saved


def _enter(program: Program, folder: Path) -> None:
    write_files(program.files, folder)
    os.chdir(folder)
    # A solution that parses its command line as it loads must not find ours.
    sys.argv[:] = [program.entry_file]


def _load_python(program: Program, folder: Path, device_kind: str) -> Callable[..., Any]:
    _enter(program, folder)
    provide_modules(program.modules)
    problem: dict[str, Any] = {}
    if wrapper := program.wrapper:
        beside = folder.with_name(f"{folder.name}-problem")
        write_files({"reference.py": wrapper.code}, beside)
        problem = vars(import_file("problem_reference", beside / "reference.py"))
    sys.path.insert(0, str(folder))
    # KernelBench runs a solution among its problem's names.
    given = {name: value for name, value in problem.items() if name[0] != "_" and name != "run"}
    module = _import_entry(program, folder, given)
    entry = _required(getattr(module, program.entry_function, None), program)
    if isinstance(entry, type) and issubclass(entry, torch.autograd.Function):
        entry = entry.apply
    if program.allows_tf32:
        allow_tf32()
    if program.has_signature:
        compiler = compiled if program.uses_torch_compile else None
        return FlatFunction(entry, torch.device(device_kind), compiler)
    if program.uses_torch_compile:
        return compiled_once_called(entry)
    return problem[wrapper.function](entry, torch.device(device_kind)) if wrapper else entry


def _import_entry(program: Program, folder: Path, given: dict[str, Any]) -> ModuleType:
    entry_file = program.entry_file
    parts = entry_file.removesuffix(".py").split("/")
    # A file named like another module, or with a dot in its name, cannot be imported by name.
    is_taken = parts[0] in sys.modules or entry_file in program.modules
    if is_taken or any("." in part for part in parts):
        return import_file("solution_entry_point", folder / entry_file, given)
    if given:
        return import_file(".".join(parts), folder / entry_file, given)
    # Unlike importlib's function, it leaves no frame of its own in a traceback.
    __import__(name := ".".join(parts))
    return sys.modules[name]


def _required(function: Any, program: Program) -> Callable[..., Any]:
    if not callable(function):
        raise Failure(
            Cause.EXCEPTION, f"{program.entry_file} has no function {program.entry_function}."
        )
    found: Callable[..., Any] = function
    return found
