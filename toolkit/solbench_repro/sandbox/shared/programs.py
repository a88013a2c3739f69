"""A program's files and caches on disk, and the headers that it may include."""

import ctypes
import importlib
import importlib.util
import os
import shutil
import sys
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from types import ModuleType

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
    os.environ.update(private_caches(folder))
    tempfile.tempdir = None


def private_caches(folder: Path) -> dict[str, str]:
    """Makes them, and returns the variables that name them."""
    for variable in _CACHE_VARIABLES:
        (folder / variable.lower()).mkdir(parents=True, exist_ok=True)
    return {variable: str(folder / variable.lower()) for variable in _CACHE_VARIABLES}


def forget_tuning() -> None:
    """Trials share their compiled kernels. If they shared choices, no interval would cover those.

    torch.compile keeps its choices all through its cache, also inside generated code.
    """
    shutil.rmtree(os.environ["TORCHINDUCTOR_CACHE_DIR"], ignore_errors=True)
    for choice in Path(os.environ["TRITON_CACHE_DIR"]).glob("*/*.autotune.json"):
        with suppress(OSError):
            choice.unlink()


def write_files(files: Mapping[str, str], folder: Path) -> None:
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content, encoding="utf-8")


def import_file(name: str, path: Path, given: Mapping[str, object] | None = None) -> ModuleType:
    """`given` are names that it has before its first line runs."""
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    vars(module).update(given or {})
    spec.loader.exec_module(module)
    return module


def installed_paths(pattern: str) -> list[Path]:
    return [path for entry in sys.path if entry for path in sorted(Path(entry).glob(pattern))]


def cuda_toolkit() -> Path:
    nvcc = Path(shutil.which("nvcc") or "/usr/local/cuda/bin/nvcc").resolve()
    return Path(os.environ.get("CUDA_HOME", nvcc.parents[1]))


def link_libraries(links: Path, libraries: list[Path]) -> list[Path]:
    """Wheels and container drivers have libx.so.1 but not the libx.so that -lx looks for.

    Returns the libraries, with the driver's if there is one.
    """
    with suppress(OSError):
        ctypes.CDLL("libcuda.so.1")
        mapped = Path("/proc/self/maps").read_text().split()
        libraries = [*libraries, *(Path(word) for word in mapped if "/libcuda.so" in word)]
    links.mkdir(exist_ok=True)
    for library in libraries:
        with suppress(FileExistsError):
            (links / linker_name(library)).symlink_to(library)
    return libraries


def linker_name(library: Path) -> str:
    return f"{library.name.partition('.so')[0]}.so"


def include_folders() -> list[Path]:
    """CUTLASS as SOL-ExecBench finds it, then what NVIDIA's wheels bring."""
    cutlass = [Path(os.environ.get("CUTLASS_DIR", "/usr/local/cutlass"))]
    cutlass += installed_paths("cutlass_library/source")
    folders = [root / part for root in cutlass for part in ("include", "tools/util/include")]
    folders += installed_paths("nvidia/cudnn/include")
    folders += [header.parent for header in installed_paths("include/cudnn_frontend.h")]
    # Only where the toolkit lacks them: its own headers must not be mixed with a wheel's.
    if not (cuda_toolkit() / "include/cublas_v2.h").exists():
        folders += installed_paths("nvidia/cu[0-9]*/include")
    return [folder for folder in folders if folder.is_dir()]
