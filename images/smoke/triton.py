import ctypes
import os
import subprocess
import sys
from pathlib import Path

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource


@triton.jit
def double(values):
    places = values + tl.arange(0, 128)
    tl.store(places, 2 * tl.load(places))


def run(architecture):
    target = GPUTarget("cuda", int(architecture.rstrip("a")), 32)
    assert triton.compile(ASTSource(double, {"values": "*fp32"}), target=target).asm["cubin"]

    # Triton builds its launcher from C at the first launch. An empty driver lets it do so now.
    stub = ["-Wl,-soname,libcuda.so.1", "-x", "c", os.devnull, "-o", "libcuda.so.1"]
    subprocess.run(["gcc", "-shared", *stub], check=True)
    ctypes.CDLL("./libcuda.so.1")
    os.environ["TRITON_LIBCUDA_PATH"] = str(Path.cwd())
    sys.setdlopenflags(os.RTLD_LAZY)
    from triton.backends.nvidia.driver import CudaUtils

    assert CudaUtils().load_binary
