"""The libraries that a solution imports, found by following its imports from file to file.

Nothing is run, so the answer does not rest on what the solution's process says of itself.
"""

import re
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property, lru_cache
from importlib.machinery import all_suffixes
from pathlib import Path

from solbench_repro.problem.installed import ImportPath, Installed, is_readable
from solbench_repro.problem.python_source import Import, Need, graded_imports
from solbench_repro.problem.solution import Solution

STACK_MODULES = frozenset({"torch", "triton", "numpy", "cuda", "cutlass", "cudnn", "safetensors"})
"""Those of the images, which the machine that checks need not have."""
_NO_LIBRARY = {*STACK_MODULES, *sys.stdlib_module_names, "tilelang", "tvm_ffi", "solbench_repro"}
# With what torch requires, they are in every image, or a set-up has their versions.
_STACK = {
    *("torch", "triton", "fbtriton", "pytorch-triton", "numpy", "safetensors", "packaging"),
    *("ninja", "setuptools", "apache-tvm-ffi", "tilelang", "cupti-python", "cuda-python"),
    *("cuda-bindings", "cuda-tile", "nvidia-cutlass-dsl", "nvidia-cudnn-frontend"),
}
_IMPORT_BY_NAME = re.compile(r"\b(?:import_module|__import__)\(\s*['\"](\w[\w.]*)['\"]")
_COMPUTED_IMPORT = re.compile(r"\b(importlib|__import__|runpy|sys\.path)\b")
# Of each distribution, the nearest first. Beyond them, its declared requirements must do.
_MAX_FOLLOWED_FILES = 300


@dataclass
class Libraries:
    installed: dict[str, Installed] = field(default_factory=dict)
    loose: dict[Path, set[Path]] = field(default_factory=dict)
    """Modules and packages that no installer lists, as in a checkout, with the files reached."""


def imported_libraries(solution: Solution, path: Callable[[], ImportPath]) -> Libraries:
    """`path` is called only for a solution that imports something beyond the stack."""
    return _Search(path).run(foreign_imports(solution))


def foreign_imports(solution: Solution) -> list[list[str]]:
    """What its own files import beyond themselves and the stack, each as the parts of a name."""
    if solution.spec.is_cpp or solution.spec.standalone:
        return []
    sources, entry, function = (
        solution.files,
        solution.spec.entry_file,
        solution.spec.entry_function,
    )
    own, wanted = [entry], []
    for name in own:
        code = sources[name]
        for parts in _imports(code, name.split("/")[:-1], function if name == entry else None):
            stems = ["/".join(parts[: end + 1]) for end in range(len(parts))]
            files = [stem + end for stem in stems for end in (".py", "/__init__.py")]
            if reached := [it for it in files if it in sources]:
                own += [it for it in reached if it not in own]
            else:
                wanted.append(parts)
        if _COMPUTED_IMPORT.search(code):
            own += [it for it in sources if it.endswith(".py") and it not in own]
    return [parts for parts in wanted if parts[0] not in _NO_LIBRARY]


class _Search:
    def __init__(self, path: Callable[[], ImportPath]):
        self._open_path = path
        self._found = Libraries()
        self._followed: dict[str, set[Path]] = {}
        # A library's files make thousands of imports, which lead to the same few places.
        self._places = cache(lambda top: self._path.places(top))
        self._owner = cache(lambda file: self._path.owner(file))

    def run(self, wanted: list[list[str]]) -> Libraries:
        pending: list[tuple[Sequence[str], Installed | None]] = [(it, None) for it in wanted]
        seen = set()
        for module, importer in pending:
            if module[0] not in _NO_LIBRARY and (key := (tuple(module), importer)) not in seen:
                seen.add(key)
                pending += self._follow(module, importer)
        return self._found

    def _follow(
        self, parts: Sequence[str], importer: Installed | None
    ) -> Iterator[tuple[Sequence[str], Installed | None]]:
        for place in self._places(parts[0]):
            for file, package in _module_files(place, parts):
                if (owner := self._owner(file)) is None:
                    followed = self._found.loose.setdefault(place, set())
                else:
                    self._add(owner)
                    followed = self._followed.setdefault(owner.name, set())
                    # A library's library is taken with what it declares.
                    is_direct = importer in (None, owner) and owner.name not in self._stack
                    if not is_direct or len(followed) >= _MAX_FOLLOWED_FILES:
                        continue
                if file not in followed:
                    followed.add(file)
                    code = file.read_text("utf-8-sig", "replace") if file.suffix == ".py" else ""
                    yield from ((it, owner) for it in _imports(code, package, None))

    def _add(self, one: Installed) -> None:
        if one.name not in self._stack and one.name not in self._found.installed:
            self._found.installed[one.name] = one
            for required in filter(None, map(self._path.named, one.requires)):
                self._add(required)

    @cached_property
    def _path(self) -> ImportPath:
        return self._open_path()

    @cached_property
    def _stack(self) -> set[str]:
        names = ["torch"]
        for found in map(self._path.named, names):
            names += [it for it in found.requires if it not in names] if found else []
        return {*_STACK, *names}


@lru_cache(4096)
def _parsed(code: str, called: str | None) -> list[Import]:
    """A run loads its solution several times, and a campaign has many of one library."""
    return graded_imports(code, [called] if called else None)


def _imports(code: str, package: Sequence[str], called: str | None) -> Iterator[list[str]]:
    """Each as the parts of its absolute name."""
    for level, dotted, need in _parsed(code, called):
        if need < Need.SCRIPT and level <= len(package):
            above = package[: len(package) + 1 - level] if level else []
            yield [*above, *dotted.split(".")]
    yield from (name.split(".") for name in _IMPORT_BY_NAME.findall(code))


def _module_files(place: Path, parts: Sequence[str]) -> Iterator[tuple[Path, Sequence[str]]]:
    """The files that importing this name runs, each with its package. `place` is the first part."""
    if not place.is_dir():
        yield from [(place, ())] if is_readable(place) else []
        return
    for depth in range(1, len(parts) + 1):
        stem = place.joinpath(*parts[1:depth])
        if package := _file_of(stem / "__init__"):
            yield package, parts[:depth]
        elif depth > 1 and (module := _file_of(stem)):
            yield module, parts[: depth - 1]
            return


def _file_of(stem: Path) -> Path | None:
    return next(filter(is_readable, (Path(f"{stem}{end}") for end in all_suffixes())), None)
