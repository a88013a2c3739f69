"""The judge's environment: the device and the versions of the software."""

import importlib
import os
import platform
import re
import subprocess
from contextlib import suppress
from importlib import metadata
from pathlib import Path

import torch

from ..shared import bytecode
from ..shared.programs import include_folders
from ..wire.to_judge import Environment, FoundGpu

_LIBRARIES = (
    "triton",
    "fbtriton",
    "cupti-python",
    "nvidia-cuda-cupti",
    "nvidia-cublas",
    "nvidia-cudnn-cu13",
    "nvidia-cudnn-frontend",
    "nvidia-cutlass",
    "nvidia-cutlass-dsl",
    "cuda-tile",
    "numpy",
    "apache-tvm-ffi",
    "tilelang",
)


class UnusableError(Exception):
    """This environment cannot evaluate on the device that was asked for."""


def describe_environment(device_kind: str) -> Environment:
    gpu = _survey_gpu() if device_kind == "cuda" else None
    libraries = {"python": platform.python_version()}
    for name in _LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            libraries[name] = metadata.version(name)
    cuda_home = os.environ.get("CUDA_HOME")
    nvcc = str(Path(cuda_home, "bin", "nvcc")) if cuda_home else "nvcc"
    if gpu and (found := re.search(r"V(\d[\d.]+)", version_text(nvcc))):
        libraries["nvcc"] = found[1]
    if gpu and (cutlass := _cutlass_version()):
        libraries["cutlass"] = cutlass
    system = "Linux"
    with suppress(OSError):
        system = platform.freedesktop_os_release()["PRETTY_NAME"]
    return Environment(
        gpu=gpu,
        operating_system=system,
        torch=str(torch.__version__),
        cuda=torch.version.cuda,
        compiler=version_text(os.environ.get("CXX", "c++")).partition("\n")[0] or None,
        libraries=libraries,
        has_new_bytecode=bytecode.compiled_anything_new(),
    )


def _survey_gpu() -> FoundGpu:
    if torch.version.cuda is None:
        raise UnusableError(
            f"torch {torch.__version__} has no CUDA. Install a CUDA build, or pass --device cpu."
        )
    try:
        properties = torch.cuda.get_device_properties(0)
    except (RuntimeError, AssertionError) as error:
        raise UnusableError(f"torch cannot use the GPU: {error}") from None
    try:
        importlib.import_module("..shared.cupti_timer", __package__)
    except (ImportError, OSError, RuntimeError) as error:
        raise UnusableError(
            f"The GPU protocols time with CUPTI, which cannot be loaded: {error}. Install "
            "cupti-python (the `cuda` extra). No other timer stands in for it."
        ) from None
    sizes = properties.L2_cache_size, properties.multi_processor_count
    return FoundGpu(str(properties.uuid), f"{properties.major}{properties.minor}", *sizes)


def _cutlass_version() -> str | None:
    for folder in include_folders():
        if (folder / "cutlass/cutlass.h").exists():
            with suppress(OSError):
                header = (folder / "cutlass/version.h").read_text()
                return ".".join(re.findall(r"#define CUTLASS_(?:MAJOR|MINOR|PATCH) (\d+)", header))
            return "unknown"
    return None


def version_text(program: str) -> str:
    try:
        return subprocess.run([program, "--version"], capture_output=True, text=True).stdout
    except OSError:
        return ""
