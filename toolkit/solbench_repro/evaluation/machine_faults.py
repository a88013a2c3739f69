"""Failures that show only as code runs, but are the machine's and so give no verdict.

The words of an error say what to suspect. A solution can imitate them, so the judge then tries the
machine itself. Only in a first run are the words for missing software enough: there an imitation
gains nothing but a run without a bundle.
"""

import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from solbench_repro.errors import MachineError
from solbench_repro.evaluation.judge_session import JudgeSession
from solbench_repro.evaluation.machine import Machine
from solbench_repro.evaluation.requirements import UnfitMachineError
from solbench_repro.gpu.sensors import read_sensors, uncorrected_errors
from solbench_repro.record.setup import Runtime, Setup
from solbench_repro.sandbox.wire.to_judge import CheckMachine, Need
from solbench_repro.sandbox.wire.verdicts import WRONG_OUTPUT, Cause, Failure

_CHECK_SECONDS = 600
# With less than this, a compiler or a library may fail in words that name no disk.
_NEARLY_FULL_BYTES = 64 * 2**20


@dataclass(frozen=True)
class Symptom:
    pattern: str
    """Its group `name`, if it has one, is what the judge looks for."""
    lack: str
    remedy: str
    need: Need | None = None
    """How the judge can confirm it."""


_NO_SPACE = "No space left on device|Disk quota exceeded"
_SCRATCH = Symptom(
    f"{_NO_SPACE}|Read-only file system|File too large|File size limit exceeded|Bus error",
    "room in the temporary folder",
    "Make room there, or set TMPDIR to another folder",
    Need.SCRATCH,
)
# Docker's runtime sets these limits itself, so there a solution that meets one is at fault.
_LIMITED_BY_DOCKER = (
    _SCRATCH,
    Symptom(
        f"{_NO_SPACE}|Bus error|shared memory",
        "room in /dev/shm",
        "Make room there",
        Need.SHARED_MEMORY,
    ),
    Symptom(
        "Resource temporarily unavailable|can't start new thread|[Cc]annot fork|limit on processes",
        "more processes or threads",
        "End some of yours, or raise `ulimit -u`",
        Need.THREADS,
    ),
)
_KILLED = r"was killed|Killed signal terminated|\bKilled$|died: (Terminated|Hangup|Interrupt)"
_RESOURCES = (
    Symptom(
        "failed to map segment|Permission denied|Operation not permitted",
        "a temporary folder in which programs may run",
        "Set TMPDIR to another folder",
        Need.EXECUTABLE_SCRATCH,
    ),
    Symptom("Too many open files", "more open files", "Raise `ulimit -n`", Need.OPEN_FILES),
    Symptom(
        "MemoryError|allocate memory|bad_alloc|memory exhausted|out of memory|failed to map",
        "more memory",
        "Lift that limit",
        Need.ADDRESS_SPACE,
    ),
    Symptom(f"{_KILLED}|CPU time limit", "more CPU time", "Lift that limit", Need.CPU_TIME),
)
_NO_GPU_MEMORY = (
    r"(CUDA|GPU).*out of memory|CUDA_ERROR_OUT_OF_MEMORY|cudaErrorMemoryAllocation|_ALLOC_FAILED"
    r"|CUBLAS_STATUS_NOT_INITIALIZED|CUDA-capable device.* busy or unavailable"
)

_INSTALL = "Install that, or use an --image"
_LIBRARIES_WITH_HEADER = "cuda|cublas|cublasLt|cudnn|cufft|curand|cusparse|nvrtc"
_CUDA_LIBRARIES = f"{_LIBRARIES_WITH_HEADER}|cudart|cusolver"
# Not misspellings: every whole installation has these, and crt/ is for CUDA's own headers.
_CUDA_HEADERS = (
    rf"({_LIBRARIES_WITH_HEADER}|cuda_runtime(_api)?|cublas_v2|curand_kernel|cusolverDn"
    r"|cudnn_frontend|crt/\w+|thrust/complex)\.h|nv/target|cub/cub\.cuh"
)
_TORCH_HEADERS = r"(torch/(extension|library|torch|csrc/inductor/cpp_prefix)|ATen/ATen)\.h"
_SHARED_LIBRARIES = (
    rf"{_CUDA_LIBRARIES}|cudnn_\w+|cupti|nccl|nvJitLink|nvrtc-builtins|gomp|gfortran"
)
_NO_HEADER = r"fatal error: '?(?P<name>{})(: No such file|' file not)"
_WITH_TORCH = (
    Symptom(_NO_HEADER.format(r"Python\.h"), "Python's headers", _INSTALL, Need.HEADER),
    Symptom(_NO_HEADER.format(_TORCH_HEADERS), "torch's headers", _INSTALL, Need.HEADER),
)
_SOFTWARE = (
    Symptom(_NO_HEADER.format(_CUDA_HEADERS), "CUDA's headers", _INSTALL, Need.HEADER),
    Symptom(
        rf"ld\S*: cannot find -l(?P<name>{_CUDA_LIBRARIES})\b",
        "CUDA's libraries",
        _INSTALL,
        Need.LINK_LIBRARY,
    ),
    Symptom(
        rf"\b(?P<name>lib({_SHARED_LIBRARIES})\.so[.\d]*): cannot open shared object file",
        "a shared library",
        "Add its folder to LD_LIBRARY_PATH, install it, or use an --image",
        Need.SHARED_LIBRARY,
    ),
    Symptom(r"version .(GLIBC|GLIBCXX|CXXABI)_[\d.]+' not found", "a newer C runtime", _INSTALL),
    Symptom(
        r"^\S+: .*(Failed to find C compiler|InvalidCxxCompiler)",
        "a C and C++ compiler",
        _INSTALL,
        Need.COMPILER,
    ),
    Symptom(r"^\S+: (?P<name>Ninja) is required", "ninja", _INSTALL, Need.PROGRAM),
)
# GPU MODE's runners have these, and no image here does.
_FRAMEWORK = Symptom(
    r"^ModuleNotFoundError: No module named '(helion|tinygrad|nvmath|aiter)'",
    "a library of kernels",
    "Install that, or add it to an --image with --with",
)
_NO_CUDA_DEVICE = Symptom(
    r'torch/cuda/__init__\.py", line \d+, in _lazy_init$',
    "a CUDA device",
    "Use a GPU, or have the code take the device of its inputs",
)
_OTHER_GPU = Symptom(
    r"^\S+: .*(only supported on CUDA devices with compute capability|no kernel image is)",
    "another kind of GPU",
    "Use the kind that it was written for",
)
_OLD_DRIVER = Symptom(
    "compiled with an unsupported toolchain|CUDA_ERROR_UNSUPPORTED_PTX_VERSION"
    "|driver version is insufficient",
    "a newer NVIDIA driver",
    "Update the driver, or use an --image that fits it",
)
_RAISED = (
    Cause.EXCEPTION,
    Cause.COMPILE_ERROR,
    Cause.REFERENCE_FAILED,
    Cause.INPUTS_FAILED,
    Cause.EXITED,
)


class UnexplainedKill(Exception):
    """The solution may have sent the signal itself. If it did, it will do so again."""


class MachineCheck:
    """For one evaluation."""

    def __init__(
        self, machine: Machine, judge: JudgeSession, original: Setup | None, *, repeats_kill: bool
    ):
        """`original` is the set-up of the result that is being rerun."""
        self._machine = machine
        self._judge = judge
        self._original = original
        self._repeats_kill = repeats_kill
        self._oom_kills = _oom_kills()
        self.checks_made = 0
        """By the judge, which first removes all that the solution left."""

    def refuse_fault(
        self, subject: str, failure: Failure, output: str, *, with_torch: bool = True
    ) -> None:
        """Raises if the failure is the machine's. Only a build with torch gets its headers.

        `output` is what the failing process printed. By now, that process has ended.
        """
        if failure.cause in WRONG_OUTPUT:
            return
        text = f"{failure}\n{output}"
        self._refuse_gpu_fault(subject, text)
        self._refuse_shortage(subject, text)
        if failure.cause is Cause.JUDGE_LOST or re.search(_KILLED, text, re.MULTILINE):
            self._refuse_kill(subject, is_judge_lost=failure.cause is Cause.JUDGE_LOST)
        if failure.cause in _RAISED:
            self._refuse_lack(subject, text, with_torch)

    def _refuse_gpu_fault(self, subject: str, text: str) -> None:
        if (card := self._machine.card) is None:
            return
        # The judge is by now our only process on it.
        if re.search(_NO_GPU_MEMORY, text) and (read_sensors(card).processes or 0) > 1:
            raise MachineError(
                f"{subject} ran out of memory on a GPU that other processes use too. End them, or "
                "choose another GPU with --gpu."
            )
        if re.search("uncorrectable ECC|ECC_UNCORRECTABLE", text) and uncorrected_errors(card):
            raise MachineError(f"The memory of {card} is faulty. Choose another GPU with --gpu.")

    def _refuse_shortage(self, subject: str, text: str) -> None:
        for symptom in self._suspected_shortages(text):
            if found := self._confirm(symptom.need):
                raise MachineError(
                    f"{subject} needs {symptom.lack}, which this machine lacks: {found}. "
                    f"{symptom.remedy}."
                )

    def _suspected_shortages(self, text: str) -> Iterator[Symptom]:
        symptoms = [*_RESOURCES]
        if not self._machine.stack.runtime.sets_limits:
            symptoms = [*_LIMITED_BY_DOCKER, *symptoms]
            if shutil.disk_usage(self._judge.staging.root).free < _NEARLY_FULL_BYTES:
                yield _SCRATCH
        yield from (it for it in symptoms if re.search(it.pattern, text, re.MULTILINE))

    def _refuse_kill(self, subject: str, *, is_judge_lost: bool) -> None:
        before, self._oom_kills = self._oom_kills, _oom_kills()
        if self._oom_kills > before:
            # A container that is gone can no longer say whether it was at its own limit.
            if not self._machine.stack.runtime.sets_limits or (
                not is_judge_lost and self._confirm(Need.HOST_MEMORY)
            ):
                raise MachineError(
                    f"{subject} was killed because this host, or this job, ran out of memory. End "
                    "other processes, or use a host or a job with more."
                )
        elif self._repeats_kill:
            raise UnexplainedKill

    def _refuse_lack(self, subject: str, text: str, with_torch: bool) -> None:
        original = self._original
        for symptom in self._possible_lacks(with_torch):
            if not (found := re.search(f"^.*(?:{symptom.pattern}).*", text, re.MULTILINE)):
                continue
            name = found.groupdict().get("name", "")
            if original and symptom.need and not self._confirm(symptom.need, name):
                continue
            raise UnfitMachineError(
                f"{subject} needs {symptom.lack}, which this run lacks. {symptom.remedy}. "
                f"({found[0].strip():.300})"
            )

    def _possible_lacks(self, with_torch: bool) -> Iterator[Symptom]:
        """A rerun cannot lack what it has in common with its original."""
        machine, original = self._machine, self._original
        software = (*_SOFTWARE, *_WITH_TORCH) if with_torch else _SOFTWARE
        if original is None:
            yield from (*software, _FRAMEWORK)
        elif not is_same_image(original.runtime, machine.stack.runtime.record):
            yield from (symptom for symptom in software if symptom.need)
        if original is None or original.model != machine.model:
            yield _OTHER_GPU if machine.card else _NO_CUDA_DEVICE
        driver = original.gpu.driver if original and original.gpu else None
        if machine.card and machine.card.driver != driver:
            yield _OLD_DRIVER

    def _confirm(self, need: Need | None, name: str = "") -> str:
        assert need
        self.checks_made += 1
        try:
            return self._judge.ask(CheckMachine(need, name), _CHECK_SECONDS).words
        except Failure as failure:
            last_words = str(failure).splitlines()[-1]
            raise MachineError(
                f"The evaluator failed to check this machine: {last_words}"
            ) from None


def is_same_image(one: Runtime, other: Runtime) -> bool:
    """Outside a container, a recipe leaves the compiler and the system's libraries open."""
    if not (one.isolated and other.isolated and one.image and other.image):
        return False
    first, second = one.image, other.image
    if first.layer_digest != second.layer_digest:
        return False
    is_of_recipe = first.recipe_digest and not (first.site_base or second.site_base)
    return first.digest == second.digest or bool(
        is_of_recipe and first.recipe_digest == second.recipe_digest
    )


def _oom_kills() -> int:
    """The kernel's count, of all processes that it has killed for want of memory."""
    with suppress(OSError, KeyError):
        counts = dict(line.split() for line in Path("/proc/vmstat").read_text().splitlines())
        return int(counts["oom_kill"])
    return 0
