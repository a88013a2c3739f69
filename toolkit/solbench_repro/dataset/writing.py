"""Writing a problem's files for a user: an example to start from, or a converted folder."""

import io
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path

from solbench_repro.documents import json_bytes, json_lines
from solbench_repro.errors import InputError
from solbench_repro.output_files import atomic_write, check_writable
from solbench_repro.problem import Problem, find_problems
from solbench_repro.problem.readers.scripts import is_script

FOLDER_FILES = ("definition.json", "workload.jsonl", "reference.py")
_PROBLEM = '''"""Scale each row of a matrix, and add a bias."""

import torch

# Each is passed to inputs().
WORKLOADS = [{"rows": 8, "width": 256}, {"rows": 512, "width": 256}]
# Optional, as is TOLERANCE = {"atol": 1e-4, "rtol": 1e-4}.
WORK = {"flops": "2 * rows * width"}


def inputs(rows, width):
    # They are seeded for you, and made on the device under test.
    return torch.randn(rows, width), torch.randn(width), 0.5


def reference(x, bias, scale):
    return x * scale + bias
'''
_SOLUTION = """import torch


def run(x, bias, scale):
    return torch.add(bias, x, alpha=scale)
"""


def write_example(name: Path) -> tuple[Path, Path]:
    """Returns the problem's file and the solution's."""
    if not (stem := name.name.removesuffix(".py")) or stem.startswith((".", "-")):
        raise InputError(f"{name} is no name for a problem. Give one such as affine.")
    problem, solution = name.with_name(f"{stem}.py"), name.with_name(f"{stem}_solution.py")
    _write_new({problem: _PROBLEM.encode(), solution: _SOLUTION.encode()})
    return problem, solution


def destinations(path: Path, output: Path | None) -> dict[Path, Path]:
    """For each problem of another format at `path`, the folder that it is to be converted into."""
    found = find_problems([path], scripts=True)
    if not (files := [one for one in found if one.is_file() or is_script(one)]):
        raise InputError(f"{path} is in SOL-ExecBench's format already. Run it as it is.")
    if not path.is_dir() and files == [path]:
        folders = {path: output or path.with_suffix("")}
    elif files[0] in (path, path.parent):
        if not output:
            raise InputError(f"{path} is a GPU MODE task. Name a folder for it with -o.")
        folders = {files[0]: output}
    elif output:
        folders = {file: output / file.relative_to(path).with_suffix("") for file in files}
    else:
        raise InputError(f"{path} is a tree of problems. Name a folder for them with -o.")
    for folder in folders.values():
        if any((folder / name).exists() for name in FOLDER_FILES):
            raise InputError(
                f"{folder} already holds a problem. Remove it, or name another with -o."
            )
    refuse_existing(folder / name for folder in folders.values() for name in FOLDER_FILES)
    return folders


def write_folder(problem: Problem, folder: Path) -> None:
    """As SOL-ExecBench's dataset has a problem."""
    definition, workloads = problem.documents
    reference = problem.definition.reference
    contents = json_bytes(definition), json_lines([*workloads]), reference.encode()
    files = dict(zip(FOLDER_FILES, contents, strict=True)) | problem.tensor_files()
    _write_new({folder / name: content for name, content in files.items()})


def refuse_existing(paths: Iterable[Path]) -> None:
    """A problem's or a solution's own file is never written over."""
    for path in paths:
        if path.is_symlink() or path.exists():
            raise InputError(f"{path} already exists. Remove it, or choose another name.")
        check_writable(path, overwrite=False)


def _write_new(files: Mapping[Path, bytes | Path]) -> None:
    refuse_existing(files)
    for path, content in files.items():
        source = content.open("rb") if isinstance(content, Path) else io.BytesIO(content)
        with source, atomic_write(path) as stream:
            shutil.copyfileobj(source, stream)
