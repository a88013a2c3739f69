"""What a solution JSON would say of a Python file or a folder of sources, told from the sources."""

import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from solbench_repro.documents import read_text
from solbench_repro.errors import InputError
from solbench_repro.problem.c_entry import c_functions
from solbench_repro.problem.definition import Definition
from solbench_repro.problem.languages import imported_languages
from solbench_repro.problem.local_imports import Modules, gather_modules
from solbench_repro.problem.local_includes import compiled_units, gather_includes, included_names
from solbench_repro.problem.python_source import (
    Need,
    returns_value,
    signature_of,
    top_level_functions,
    top_level_names,
)
from solbench_repro.problem.readers import gpu_mode, kernelbench
from solbench_repro.problem.solution import CPP_SUFFIXES, calls_load
from solbench_repro.problem.user_files import (
    NO_SOURCE,
    Gathered,
    UserFilesError,
    UserFolder,
    is_problem_file,
    refuse_private_key,
)

PORTABLE_TARGETS = ("B200", "LOCAL")
"""The leaderboard's GPU, and whichever is at hand."""
LONE_FILE = "solution.py"
"""A file that stands alone and defines `run` has this name, so that its own is in no digest."""
_LANGUAGE_OF_INCLUDE = {
    r"^\s*#include\s*[<\"](cutlass|cute)/": "cutlass",
    r"^\s*#include\s*[<\"]cudnn": "cudnn",
    r"^\s*#include\s*[<\"]cublas": "cublas",
}
_LIBRARIES = {"cudnn": ["-lcudnn"], "cublas": ["-lcublas", "-lcublasLt"]}
_SIGN_OF_BINDING = {
    "torch": r"\b(PYBIND11_MODULE|TORCH_LIBRARY)\s*\(",
    "tvm-ffi": r"\bTVM_FFI_DLL_EXPORT_TYPED_FUNC\s*\(",
}
_CODE_SUFFIXES = (".py", *CPP_SUFFIXES)
_MAX_UNNAMED_BYTES = 2**20


@dataclass(frozen=True)
class _Sources:
    entry_file: str
    code: dict[str, str]
    further: dict[str, str]
    """Data and build files, which say nothing of how it is called."""


def describe_sources(
    path: Path,
    definition: Definition | None,
    function: str | None = None,
    entry_file: str | None = None,
) -> dict[str, Any]:
    """`entry_file` is within the folder `path`. What is not given is detected."""
    is_folder = path.is_dir()
    defaults = _usual_functions(definition)
    functions = [function] if function else defaults
    if is_folder:
        found = _from_folder(UserFolder(path), functions, entry_file)
    else:
        found = _from_file(path, function, functions)
    if definition and gpu_mode.is_task(definition.reference):
        found = _without_problems_files(found, definition)
    entry_file, files = found.entry_file, found.code
    everything = found.further | files
    for file, text in everything.items():
        refuse_private_key(text, path if file == entry_file else f"{path}: {file}")
    is_cpp = not entry_file.endswith(".py")
    binding = binding_in(files) if is_cpp else None
    called = function or _default_function(entry_file, files, binding, defaults)
    if is_cpp:
        languages = [it for sign, it in _LANGUAGE_OF_INCLUDE.items() if _files_with(sign, files)]
    else:
        needs = imported_languages(files, entry_file, called)
        languages = [language for language, need in needs.items() if need < Need.SCRIPT]
    if is_cpp:
        destination_passing = _fills_outputs(files, entry_file, called, binding)
    else:
        destination_passing = _passes_destinations(files.get(entry_file, ""), called, definition)
    spec: dict[str, Any] = {
        "languages": languages or ["cuda_cpp" if is_cpp else "pytorch"],
        "target_hardware": _targets(files) if is_folder else ["LOCAL"],
        "entry_point": f"{entry_file}::{called}",
        "destination_passing_style": destination_passing,
    }
    if is_cpp:
        libraries = [flag for name in languages for flag in _LIBRARIES.get(name, [])]
        spec["compile_options"] = {"cuda_cflags": ["-O3"], "ld_flags": ["-lcuda", *libraries]}
        if binding != "torch":
            spec |= {"binding": binding, "units": compiled_units(files)}
    wrapped = definition.name if definition and definition.solution_wrapper else ""
    name = (
        path.resolve().name if is_folder else kernelbench.solution_name(path, wrapped) or path.stem
    )
    return {
        "name": name if function in (None, *defaults) or is_folder else f"{name}.{called}",
        "definition": definition.name if definition else name,
        "author": "unknown",
        "spec": spec,
        # SOL-ExecBench refuses an empty source, which only an __init__.py would be.
        "sources": [{"path": it, "content": everything[it] or "\n"} for it in sorted(everything)],
    }


def _usual_functions(definition: Definition | None) -> list[str]:
    """The last is asked for if there is none."""
    if definition is None:
        # The problem has not run yet, and may turn out to be of any format.
        return [kernelbench.SOLUTION_CLASS, gpu_mode.SOLUTION_FUNCTION, "run"]
    if gpu_mode.is_task(definition.reference):
        return [gpu_mode.SOLUTION_FUNCTION]
    return [kernelbench.SOLUTION_CLASS, "run"] if definition.solution_wrapper else ["run"]


def _without_problems_files(found: _Sources, definition: Definition) -> _Sources:
    """A submission gets the task's own. So it is the same solution wherever it is kept."""
    given = definition.reference_modules.keys() - {found.entry_file}
    code = {name: text for name, text in found.code.items() if name not in given}
    if len(code) == 1 and not found.further and found.entry_file.endswith(".py"):
        return _Sources(LONE_FILE, {LONE_FILE: code[found.entry_file]}, {})
    return _Sources(found.entry_file, code, found.further)


def _from_file(path: Path, function: str | None, functions: list[str]) -> _Sources:
    own = UserFolder(path.parent)
    named = own.gather(only_named=True).files
    named.pop(path.name, None)
    further = {name: _read_named(own, name) for name in named}
    if path.suffix in CPP_SUFFIXES:
        cpp = {name: text for name, text in further.items() if name.endswith(CPP_SUFFIXES)}
        return _Sources(path.name, cpp | gather_includes(path, own), further)
    modules = gather_modules(path, own, functions)
    code = modules.files[modules.entry]
    if not code.strip():
        raise InputError(f"{path} is empty. Define {' or '.join(functions)} in it.")
    if function and (lack := missing_function(code, function)):
        raise InputError(f"{path} {lack}")
    is_alone = len(modules.files) == 1 and not further
    if is_alone and function in (None, "run", kernelbench.SOLUTION_CLASS):
        return _Sources(LONE_FILE, {LONE_FILE: code}, {})
    return _placed(modules, path.name, {}, further)


def _placed(
    modules: Modules, entry_file: str, code: dict[str, str], further: dict[str, str]
) -> _Sources:
    """As a package, the folder keeps its name in front of each file's."""
    prefix = modules.entry.removesuffix(entry_file)
    return _Sources(
        modules.entry,
        {prefix + name: text for name, text in code.items()} | modules.files,
        {prefix + name: text for name, text in further.items()},
    )


def binding_in(files: dict[str, str]) -> str:
    """The one that C++ sources are written for."""
    return next((name for name, sign in _SIGN_OF_BINDING.items() if _files_with(sign, files)), "c")


def _default_function(
    entry_file: str, files: dict[str, str], binding: str | None, defaults: list[str]
) -> str:
    code = files.get(entry_file, "")
    if binding == "torch":
        bound = [*_bound_functions(code)]
        return bound[0] if len(bound) == 1 else "run"
    if binding is None:
        return next((name for name in defaults if _may_define(code, name)), defaults[-1])
    found = list(c_functions(entry_file, code) if binding == "c" else _bound_functions(code))
    if "run" not in found and len(found) != 1:
        raise InputError(
            f"{entry_file} exports {' and '.join(found)}. Name one as FILE::FUNCTION."
            if found
            else f'{entry_file} has no entry point. Define `extern "C" void run(...)`, or a torch '
            "or tvm-ffi binding."
        )
    return "run" if "run" in found else found[0]


def _bound_functions(code: str) -> dict[str, str]:
    """The C++ function behind each name of a binding. Empty for a lambda."""
    opening = rf"(?:\.def\(|{_SIGN_OF_BINDING['tvm-ffi']})"
    return dict(re.findall(rf'{opening}\s*"?(\w+)"?\s*,\s*&?\s*(?:\w+::)*(\w*)', code))


def _fills_outputs(files: dict[str, str], entry_file: str, name: str, binding: str | None) -> bool:
    """Where the function's type is not found, it is as usual for its binding."""
    defined = re.escape(_bound_functions(files.get(entry_file, "")).get(name) or name)
    if binding == "torch":
        return bool(_files_with(rf"\bvoid\s+{defined}\s*\(", files))
    return binding == "c" or not _files_with(rf"\bTensor[\s>]+{defined}\s*\(", files)


def _may_define(code: str, name: str) -> bool:
    """By its text, since `import *` or broken code hides what it defines."""
    return bool(re.search(rf"\b{name}\b", code)) and not missing_function(code, name)


def missing_function(code: str, function: str) -> str | None:
    """Broken code gets its verdict when it runs, in Python's own words."""
    try:
        names, functions = top_level_names(code), top_level_functions(code)
    except ValueError:
        return None
    if names & {function, "*", "__getattr__"}:
        return None
    choices = " or ".join(f"FILE::{it}" for it in functions)
    others = f", or name another: {choices}" if choices else ""
    return f"has no function {function}. Define it{others}."


def _from_folder(own: UserFolder, functions: list[str], entry_file: str | None) -> _Sources:
    folder, found = own.path, gather_folder(own)
    own.check_size(found.files)
    files = {
        name: read_text(it) for name, it in found.files.items() if name.endswith(_CODE_SUFFIXES)
    }
    further = {name: _read_named(own, name) for name in found.files if name not in files}
    if not files:
        hidden = [name for name in found.left_out if name.endswith(_CODE_SUFFIXES)]
        if not hidden:
            raise InputError(f"{folder} has no Python or C++ source. Name the solution's folder.")
        raise UserFilesError(
            f"{folder / hidden[0]} is {found.left_out[hidden[0]]}, which leaves no source. To "
            f"include it, {own.how_to_include(hidden[0])}."
        )
    further |= {name: text for name, text in files.items() if own.names(name)}
    python = {name: text for name, text in files.items() if name.endswith(".py")}
    cpp = {name: text for name, text in files.items() if name not in python}
    if not entry_file:
        in_python, in_cpp = _python_entries(python, functions), _cpp_entries(cpp, functions[-1])
        fitting = (in_python or in_cpp) if calls_load(python) else (in_cpp or in_python)
        if fitting[1:] and all("sample_" in name for name in fitting):
            raise InputError(
                f"{folder} holds a method's samples. Run them as a campaign, with --out DIR. For "
                "several problems, keep each one's samples in a folder of that problem's name."
            )
        if len(fitting) != 1:
            raise InputError(
                f"{folder} has {' and '.join(fitting) or 'no file'} with a function "
                f"`{functions[-1]}` to call. Name the one as FILE::FUNCTION, in --solution or, to "
                "pack it, in --entry-point."
            )
        entry_file = fitting[0]
    if not entry_file.endswith(".py") or calls_load(python):
        # What a source includes is a source, whatever it is called.
        for name in included_names(cpp) & found.left_out.keys():
            if found.left_out[name] == NO_SOURCE:
                further[name] = _read_named(own, name)
    if not entry_file.endswith(".py"):
        return _Sources(entry_file, cpp, further)
    files = files if calls_load(python) else python
    if entry_file not in files:
        return _Sources(entry_file, files, further)
    modules = gather_modules(folder / entry_file, own, functions)
    prefix = modules.entry.removesuffix(entry_file)
    kept = {
        name: text
        for name, text in files.items()
        if name in found.tracked or modules.needs.get(prefix + name) is not Need.SCRIPT
    }
    return _placed(modules, entry_file, kept, further)


def gather_folder(own: UserFolder) -> Gathered:
    """A kernel's files are text, and a large one that only git vouches for is seldom needed."""
    found = own.gather()
    for name, path in list(found.files.items()):
        if own.names(name):
            continue
        # As a part of the solution, it would not be withheld with its problem.
        if is_problem_file(path):
            del found.files[name]
        elif not name.endswith(_CODE_SUFFIXES):
            is_large = path.stat().st_size > _MAX_UNNAMED_BYTES
            if is_large or text_of(path) is None:
                found.left_out[name] = "over 1 MiB" if is_large else "not text"
                del found.files[name]
    return found


def text_of(path: Path) -> str | None:
    with suppress(InputError):
        return None if "\0" in (text := read_text(path)) else text
    return None


def _read_named(own: UserFolder, name: str) -> str:
    own.check_size([name])
    if (text := text_of(own.path / name)) is None:
        raise UserFilesError(
            f"{own.path / name} is not UTF-8 text, and a kernel's files must be. Save it as "
            f"text, such as JSON or base64, or {own.how_to_exclude(name)}."
        )
    return text


def _python_entries(files: dict[str, str], functions: list[str]) -> list[str]:
    # It would pass, and be signed as the kernel beside it.
    files = {name: text for name, text in files.items() if name != "reference.py"}
    patterns = (rf"^(def|class) {name}\(" for name in functions)
    found = (_files_with(one, files) for one in (*patterns, rf"^{functions[-1]} *="))
    return next(filter(None, found), [])


def _cpp_entries(files: dict[str, str], function: str) -> list[str]:
    if sign := _SIGN_OF_BINDING.get(binding_in(files)):
        return _files_with(sign, files)
    return [name for name, code in files.items() if function in c_functions(name, code)]


def _passes_destinations(code: str, function: str, definition: Definition | None) -> bool:
    try:
        signature = signature_of(code, function)
    except ValueError:
        return False
    if signature is None or (definition and definition.has_signature):
        return False
    if definition is None:
        return not returns_value(code, function)
    inputs, outputs = list(definition.inputs), list(definition.outputs)
    parameters, both = signature.positional, len(inputs) + len(outputs)
    if len(signature.required) == both:
        return True
    # As with torch's `out=None`: what it returns is right whether or not it would fill that.
    if signature.takes(len(inputs)) and returns_value(code, function):
        return False
    if len(parameters) == both and parameters[-1].startswith("out"):
        return True
    return parameters[-1:] == outputs[-1:] and len(parameters) != len(inputs)


def _targets(files: dict[str, str]) -> list[str]:
    """On a B200, sol-execbench builds LOCAL for plain sm_100, where tcgen05 does not compile."""
    needs_b200 = _files_with(r"tcgen05|\bSm100\b", files) and not _files_with("__CUDA_ARCH", files)
    return ["B200"] if needs_b200 else list(PORTABLE_TARGETS)


def _files_with(pattern: str, files: dict[str, str]) -> list[str]:
    return [name for name, text in files.items() if re.search(pattern, text, re.MULTILINE)]
