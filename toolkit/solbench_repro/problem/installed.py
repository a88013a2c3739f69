"""Where a judge finds the modules that a solution does not bring, and who installed them.

Nothing of theirs is imported.
"""

import csv
import json
import os
import re
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from importlib import metadata
from importlib.machinery import FileFinder, ModuleSpec, all_suffixes
from itertools import chain
from pathlib import Path

Moved = Callable[[Path], Path]


def normal_name(name: str) -> str:
    """Of a distribution, as an index spells it."""
    return re.sub(r"[-_.]+", "-", name).lower()


@dataclass(frozen=True)
class Installed:
    """A distribution, by the list of files that its installer wrote."""

    name: str
    version: str
    requires: tuple[str, ...]
    """Without its extras."""
    folder: Path
    files: frozenset[str]


class ImportPath:
    def __init__(
        self, folders: Sequence[Path], finders: Sequence[object] = (), moved: Moved | None = None
    ):
        """`finders` are those that editable installs put on `sys.meta_path`."""
        self._folders = folders
        self._finders = finders
        self._moved = moved

    @classmethod
    def native(cls, *first: Path, moved: Moved | None = None) -> "ImportPath":
        """That of a judge which this Python runs, and which knows of no change to `sys.path`."""
        entries = os.environ.get("PYTHONPATH")
        named = [Path(it).absolute() for it in entries.split(os.pathsep)] if entries else []
        editable = [it for it in sys.meta_path if "editable" in repr(it).lower()]
        return cls([*first, *named, *_site_folders()], editable, moved)

    def places(self, top: str) -> list[Path]:
        """A module's file, a package's folder, or the folders of a namespace package."""
        found = self._places(top)
        if moved := self._moved:
            found = [it if is_in_site(it) else moved(it) for it in found]
        return [it for it in found if it.exists()]

    def _places(self, top: str) -> list[Path]:
        portions: list[Path] = []
        for spec in self._specs(top):
            folders = [Path(it) for it in spec.submodule_search_locations or ()]
            if spec.has_location and spec.origin:
                origin = Path(spec.origin)
                return [origin.parent if folders else origin]
            portions += folders
        return portions

    def owner(self, file: Path) -> Installed | None:
        for folder, installed in self._installed.items():
            if file.is_relative_to(folder):
                name = file.relative_to(folder).as_posix()
                if found := next((it for it in installed if name in it.files), None):
                    return found
        return None

    def named(self, name: str) -> Installed | None:
        return next((it for it in chain(*self._installed.values()) if it.name == name), None)

    def _specs(self, top: str) -> Iterator[ModuleSpec]:
        for folder in self._folders:
            # A new finder each time: Python's own remember what a folder held.
            finder = FileFinder(str(folder), (_NoLoader, all_suffixes()))  # type: ignore[arg-type]
            if spec := finder.find_spec(top):
                yield spec
        for editable in self._finders:
            if spec := editable.find_spec(top, None):  # type: ignore[attr-defined]
                yield spec

    @cached_property
    def _installed(self) -> dict[Path, list[Installed]]:
        return {
            folder: [
                found
                for info in sorted(folder.glob("*.dist-info"))
                if is_readable(record := info / "RECORD")
                and (found := _read(info, record.stat().st_ctime_ns))
            ]
            for folder in self._folders
        }


class _NoLoader:
    def __init__(self, name: str, path: str):
        pass


def is_readable(file: Path) -> bool:
    """What the user cannot read, a native judge cannot import."""
    return os.access(file, os.R_OK) and file.is_file()


def is_in_site(place: Path) -> bool:
    return not {"site-packages", "dist-packages"}.isdisjoint(place.parts)


@cache
def _site_folders() -> list[Path]:
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    command = [sys.executable, "-P", "-c", "import json, sys; print(json.dumps(sys.path))"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    return [Path(entry) for entry in json.loads(done.stdout.splitlines()[-1])]


@cache
def _read(info: Path, stamp: int) -> Installed | None:
    found = metadata.PathDistribution(info)
    fields, record = (
        found.metadata if found.read_text("METADATA") else None,
        found.read_text("RECORD"),
    )
    if not (fields and record and "Name" in fields and "Version" in fields):
        return None
    needs = (it for it in found.requires or () if not re.search(r";.*\bextra\b", it))
    listed = (row[0] for row in csv.reader(record.splitlines()) if row)
    # What an installer adds or rewrites would differ from one machine to the next.
    added = re.compile(r"\.\./|/|bin/|[^/]+\.dist-info/|.*\.pyc$")
    return Installed(
        normal_name(fields["Name"]),
        fields["Version"],
        tuple(normal_name(re.split(r"[^\w.-]", it)[0]) for it in needs),
        info.parent,
        frozenset(name for name in listed if not added.match(name)),
    )
