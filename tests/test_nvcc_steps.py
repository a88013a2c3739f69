"""nvcc's steps side by side give its machine code and its verdicts. This needs no GPU."""

import re
import shutil
import struct
import subprocess
import sys
from pathlib import Path

import pytest

from solbench_repro.sandbox.candidate import nvcc_steps

# The names of these hold the module's, on which the host and the device must agree.
KERNELS = """\
namespace { __device__ float by = 2; __global__ void scale(float* x) { x[threadIdx.x] *= by; } }
static __global__ void shift(float* x) { x[threadIdx.x] += 1; }
extern "C" void run(float* x) { scale<<<1, 1>>>(x); shift<<<1, 1>>>(x); }
"""
FLAGS = ["-gencode=arch=compute_80,code=sm_80", "-gencode=arch=compute_90,code=sm_90", "-c", "k.cu"]
CUDA_MACHINE, EXECUTABLE = 190, 4

pytestmark = pytest.mark.skipif(not shutil.which("nvcc"), reason="there is no nvcc")


def in_steps(source):
    """Also says whether it left the file to nvcc after all."""
    Path("k.cu").write_text(source)
    Path("spy").write_text('#!/bin/sh\necho "$*" >last\nexec nvcc "$@"\n')
    Path("spy").chmod(0o755)
    flags = ["-MD", "-MF", "k.d", *FLAGS, "-o", "steps.o"]
    command = [sys.executable, "-I", "-S", nvcc_steps.__file__, "./spy", *flags]
    done = subprocess.run(command, capture_output=True, text=True)
    return done.returncode, done.stderr, "--dryrun" not in Path("last").read_text()


def machine_code(file):
    data, found = Path(file).read_bytes(), []
    for elf in (data[start.start() :] for start in re.finditer(b"\x7fELF", data)):
        machine, table, count = struct.unpack_from("<18xH20xQ12xH", elf)
        for index in range(count if machine == CUDA_MACHINE else 0):
            flags, start, size = struct.unpack_from("<8xQ8xQQ", elf, table + 64 * index)
            found += [elf[start : start + size]] * bool(flags & EXECUTABLE)
    return sorted(found)


def test_the_machine_code_is_nvccs_own():
    assert in_steps(KERNELS) == (0, "", False)
    subprocess.run(["nvcc", *FLAGS, "-o", "whole.o"], check=True)
    assert len(code := machine_code("whole.o")) == 4 and machine_code("steps.o") == code
    assert len(set(re.findall(rb"_GLOBAL__N__(\w{8})_", Path("steps.o").read_bytes()))) == 1


def test_only_the_front_end_refuses_a_source_without_nvcc_being_asked():
    code, words, was_left = in_steps("__global__ void kernel() { oops; }")
    assert (code, was_left) == (1, False) and 'k.cu(1): error: identifier "oops"' in words
    code, words, was_left = in_steps('#include "absent.h"')
    assert (code, was_left) == (1, True) and "absent.h: No such file" in words


@pytest.mark.parametrize(("compiler", "count"), [("g++", 1), ("clang++", 0)])
def test_only_gcc_is_told_when_to_collect(compiler, count, tmp_path):
    Path("k.cu").write_text(KERNELS)
    Path(compiler).symlink_to(shutil.which("g++"))
    steps, _ = nvcc_steps._plan(["nvcc", "-ccbin", f"./{compiler}", *FLAGS], str(tmp_path))
    assert sum("ggc-min-heapsize" in step for step in steps) == count
