"""Filling Triton's cache without a GPU, by calling a solution on tensors that have no contents.

Triton names each entry by all that decides it. So a wrong guess about the GPU, or a call that ends
early because it reads a value, only leaves something for the first trial to compile.
"""

import io
import os
import zipfile
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from time import monotonic
from types import SimpleNamespace
from typing import Any

import torch

from ..shared.layouts import torch_dtype
from ..shared.processes import run_and_exit
from ..shared.programs import use_private_caches
from ..wire.plans import InputPlan, OutputPlan
from ..wire.precompiling import (
    CACHE_FOLDER,
    CACHE_PLACE,
    GROUP_PREFIX,
    MAX_PACKED_BYTES,
    Precompile,
    Precompiled,
)
from ..wire.to_candidate import LoadProgram
from .loading import load_entry_point

_WARP_SIZE = 32
_MOST_COMPILERS = 8


def preload_fake_tensors() -> None:
    """Their first operation imports much of torch's compiler."""
    from torch._subclasses import FakeTensorMode

    with suppress(Exception), FakeTensorMode():
        torch.empty_like(torch.empty(2) + 1).sum()


def precompile(request: Precompile) -> Precompiled:
    from torch._subclasses import FakeTensorMode

    home, program = Path(request.home), replace(request.program, may_build_inline=False)
    use_private_caches(home)
    _stand_in_for_gpu(request)
    deadline, compilers = monotonic() + request.seconds, list[int]()
    _compile_in_place_of_launches(int(request.capability), deadline, compilers)
    with FakeTensorMode(allow_non_fake_inputs=True):
        function = load_entry_point(LoadProgram(program, str(home / "sources"), None), "cuda")
        for call in request.calls:
            destinations = call.outputs if program.destination_passing else []
            with suppress(Exception):
                function(*map(_argument, call.inputs), *map(_argument, destinations))
    for pid in compilers:
        os.waitpid(pid, 0)
    return Precompiled(_pack(home / CACHE_FOLDER))


def _argument(plan: InputPlan | OutputPlan) -> Any:
    if plan.shape is None and isinstance(plan, InputPlan):
        # The problem draws it. Triton seldom compiles for a float's value.
        return 0.5 if plan.value is None and "float" in plan.dtype else plan.value
    return torch.empty(plan.shape or [], dtype=torch_dtype(plan.dtype), device="cuda")


def _stand_in_for_gpu(request: Precompile) -> None:
    major, minor = divmod(int(request.capability), 10)
    card = SimpleNamespace(major=major, minor=minor, multi_processor_count=request.multiprocessors)
    answers = {
        "current_device": 0,
        "current_stream": SimpleNamespace(cuda_stream=0),
        "device_count": 1,
        "get_device_capability": (major, minor),
        "get_device_properties": card,
        "set_device": None,
        "synchronize": None,
    }
    for name, answer in answers.items():
        setattr(torch.cuda, name, lambda *given, answer=answer, **more: answer)
    vars(torch.cuda)["device"] = lambda device: nullcontext()
    vars(torch)["compile"] = lambda function=None, **options: function or (lambda later: later)


def _compile_in_place_of_launches(capability: int, deadline: float, compilers: list[int]) -> None:
    """Each kernel in a fork of its own, which is added to `compilers`."""
    from triton import compiler
    from triton.backends.compiler import GPUTarget
    from triton.backends.nvidia.driver import CudaLauncher
    from triton.runtime import JITFunction, driver

    def benchmark(launch: Callable[[], None], **options: Any) -> list[float]:
        """Each of an autotuner's choices is compiled. The trials make the choice."""
        launch()
        return [1.0] * 3

    def build(source: Any, *arguments: Any, **options: Any) -> None:
        kernel = compile_kernel(source, *arguments, **options)
        # It links the driver's library, which a container without a GPU lacks.
        with suppress(Exception):
            CudaLauncher(source, kernel.metadata)

    def start_build(*arguments: Any, **options: Any) -> object:
        if monotonic() > deadline:
            raise TimeoutError
        if len(compilers) >= min(len(os.sched_getaffinity(0)), _MOST_COMPILERS):
            os.waitpid(compilers.pop(0), 0)
        if (pid := os.fork()) == 0:
            run_and_exit(partial(build, *arguments, **options))
        compilers.append(pid)
        return SimpleNamespace()

    def run(function: Any, *arguments: Any, warmup: bool, **options: Any) -> Any:
        return run_kernel(function, *arguments, warmup=True, **options)

    driver.set_active(
        SimpleNamespace(
            get_current_device=lambda: 0,
            get_current_stream=lambda device=None: 0,
            get_current_target=lambda: GPUTarget("cuda", capability, _WARP_SIZE),
            get_active_torch_device=lambda: torch.device("cuda", 0),
            get_benchmarker=lambda: benchmark,
        )
    )
    compile_kernel, compiler.compile = compiler.compile, start_build
    run_kernel, JITFunction.run = JITFunction.run, run


def _pack(cache: Path) -> bytes:
    """Kernels and launchers, but not what an autotuner has noted of our made-up times."""
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for entry in cache.iterdir():
            files = [path for path in entry.glob("*") if path.is_file()]
            is_code = any(it.name.startswith(GROUP_PREFIX) or it.suffix == ".so" for it in files)
            for path in files if is_code and packed.tell() < MAX_PACKED_BYTES // 2 else ():
                content = path.read_bytes()
                if path.name.startswith(GROUP_PREFIX):
                    content = content.replace(bytes(cache), CACHE_PLACE)
                archive.writestr(f"{entry.name}/{path.name}", content)
    return packed.getvalue()
