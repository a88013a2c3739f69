"""Compiling a C++ solution, in a process of its own.

No header is precompiled: nvcc cannot use one, and its parses are the longest part of a build.
"""

import base64
import json
import os
import subprocess
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from ..shared.programs import EXTENSION_NAME, cuda_toolkit, include_folders, write_files
from ..wire.plans import Binding, BuildPlan, Program
from ..wire.verdicts import Cause, Failure
from .nvcc_steps import have_torch_compile_in_steps, in_steps
from .toolchain import compiler_words, library_search_flags

# tvm-ffi's own defaults, which a solution's flags come after.
_PLAIN_FLAGS = ("-std=c++20", "-O2")


@dataclass(frozen=True)
class _Job:
    plan: BuildPlan
    units: list[str]
    includes: list[str]
    cuda_cflags: list[str]
    link_flags: list[str]
    with_cuda: bool
    library: Path


def build_library(program: Program, folder: Path, capability: str | None) -> Path:
    """`capability` is the GPU's, as in "90", or None on the CPU."""
    plan = program.build
    assert plan is not None
    sources, output = folder / "sources", folder / "output"
    write_files(program.files, sources)
    output.mkdir()
    units = [str(sources / name) for name in program.units]
    if not units:
        raise Failure(
            Cause.COMPILE_ERROR, "No .cu, .cpp, .cc, .cxx or .c file is at the top level."
        )
    with_cuda = capability is not None or any(unit.endswith(".cu") for unit in units)
    link_flags = [flag for flag in plan.ld_flags if with_cuda or flag != "-lcuda"]
    if with_cuda:
        link_flags += library_search_flags(folder / "libraries")
    includes = [str(path) for path in (sources, *include_folders())]
    library = output / f"{EXTENSION_NAME}.so"
    job = _Job(plan, units, includes, plan.cuda_flags(capability), link_flags, with_cuda, library)
    build = _build_with_torch if plan.binding is Binding.TORCH else _build_without_torch
    try:
        if plan.unlinked:
            objects = build(replace(job, units=[str(sources / name) for name in plan.unlinked]))
            pairs = zip(plan.unlinked, objects, strict=True)
            packed = {unit: _packed(file) for unit, file in pairs if file.exists()}
            (listing := output / "objects.json").write_text(json.dumps(packed))
            return listing
        build(
            _only_linking(job, [plan.objects[it] for it in program.units]) if plan.objects else job
        )
    except (RuntimeError, OSError, ImportError, IndexError) as error:
        raise Failure(Cause.COMPILE_ERROR, compiler_words(str(error), sources)) from None
    return library


def _packed(file: Path) -> str:
    return base64.b64encode(zlib.compress(file.read_bytes())).decode()


def _only_linking(job: _Job, objects: list[str]) -> _Job:
    files = [job.library.with_name(f"given-{number}.o") for number in range(len(objects))]
    for file, packed in zip(files, objects, strict=True):
        file.write_bytes(zlib.decompress(base64.b64decode(packed)))
    # torch builds nothing without a source. The flags could have even this one include code.
    (empty := job.library.with_name("empty.cpp")).touch()
    return replace(
        job,
        plan=replace(job.plan, cflags=[]),
        units=[str(empty)],
        link_flags=[*map(str, files), *job.link_flags],
    )


def _build_with_torch(job: _Job) -> list[Path]:
    """Returns the object files, as does the next."""
    from torch.utils import cpp_extension

    if job.with_cuda and torch.version.cuda is None:
        raise RuntimeError("CUDA sources need a CUDA build of torch, and nvcc.")
    have_torch_compile_in_steps()
    # torch always links and loads. Asked for its version, the linker leaves nothing to load.
    with suppress(OSError) if job.plan.unlinked else nullcontext():
        cpp_extension.load(
            EXTENSION_NAME,
            job.units,
            extra_cflags=job.plan.cflags,
            extra_cuda_cflags=job.cuda_cflags,
            extra_ldflags=["--version"] if job.plan.unlinked else job.link_flags,
            extra_include_paths=job.includes,
            build_directory=str(job.library.parent),
            with_cuda=job.with_cuda,
            # It may register operators and have no Python module.
            is_python_module=False,
        )
    return [
        job.library.with_name(unit.stem + (".cuda.o" if unit.suffix == ".cu" else ".o"))
        for unit in map(Path, job.units)
    ]


def _build_without_torch(job: _Job) -> list[Path]:
    compiler, includes, link_flags = os.environ.get("CXX", "c++"), job.includes, job.link_flags
    toolkit = cuda_toolkit()
    if job.with_cuda and toolkit.is_dir():
        # conda-forge keeps the headers and libraries under targets/.
        roots = [toolkit, *toolkit.glob("targets/*")]
        includes = includes + [f"{root}/include" for root in roots]
        searched = [f"-L{root}/{part}" for root in roots for part in ("lib64", "lib")]
        link_flags = [*link_flags, *searched, "-lcudart"]
    if job.plan.binding is Binding.TVM_FFI:
        from tvm_ffi import libinfo

        includes = [*includes, libinfo.find_include_path(), libinfo.find_dlpack_include_path()]
        link_flags = [*link_flags, libinfo.find_libtvm_ffi()]
    host = [compiler, "-fPIC", *_PLAIN_FLAGS, *job.plan.cflags]
    nvcc = [
        *in_steps(f"{toolkit}/bin/nvcc"),
        "-ccbin",
        compiler,
        "-Xcompiler",
        "-fPIC",
        *_PLAIN_FLAGS,
    ]
    commands = {
        ".cu": nvcc + job.cuda_cflags,
        ".c": [compiler, "-x", "c", "-fPIC", "-O2", *job.plan.cflags],
    }
    objects = [str(job.library.with_name(f"{number}.o")) for number in range(len(job.units))]

    def compile_unit(unit: str, output: str) -> None:
        command = commands.get(Path(unit).suffix, host)
        _run([*command, *(f"-I{folder}" for folder in includes), "-c", unit, "-o", output])

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        list(pool.map(compile_unit, job.units, objects))
    if not job.plan.unlinked:
        # A function that is never defined is then the compiler's error, not the loader's.
        linker = [compiler, "-shared", "-Wl,--no-undefined"]
        _run([*linker, *objects, *link_flags, "-o", str(job.library)])
    return list(map(Path, objects))


def _run(command: list[str]) -> None:
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise RuntimeError(done.stdout + done.stderr)
