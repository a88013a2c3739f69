"""What is slow, starts no CUDA and is the same for every candidate. It is done before they fork."""

import gc
import importlib
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import torch

from ..shared.programs import use_private_caches

_triton_was_tried = threading.Event()


def preload(device_kind: str) -> None:
    # This module asks whether CUDA is available, after which no fork could use it.
    is_available, torch.cuda.is_available = torch.cuda.is_available, lambda: True
    importlib.import_module("torch.utils.cpp_extension")
    torch.cuda.is_available = is_available
    if device_kind == "cuda":
        with suppress(ImportError):
            importlib.import_module("..shared.cupti_timer", __package__)
    # Leaves the collections between workloads little to visit.
    gc.freeze()


def preload_triton(home: Path) -> None:
    if _triton_was_tried.is_set():
        return
    _triton_was_tried.set()
    # Whatever fails here fails again, with its words, for a solution that needs it.
    with suppress(Exception):
        use_private_caches(home)
        _ready_triton()
    # A solution could rewrite a file that every later candidate has mapped.
    shutil.rmtree(home, ignore_errors=True)
    gc.freeze()


def _ready_triton() -> None:
    """Before its first launch, it hashes its whole installation and compiles a C module."""
    from triton.backends.nvidia.driver import CudaDriver
    from triton.runtime import cache, driver

    with ThreadPoolExecutor(1) as pool:
        pool.submit(cache.triton_key)
        driver.set_active(CudaDriver())
    # Its first launch imports this too.
    importlib.import_module("triton.experimental.gluon")
