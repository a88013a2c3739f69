"""Whether a machine has what a problem and a solution need. What it lacks is no fault of theirs."""

import math
import re
from collections.abc import Sequence

from solbench_repro.errors import MachineError
from solbench_repro.evaluation.judge_session import Survey
from solbench_repro.evaluation.plans import build_plan
from solbench_repro.problem import Problem, Solution
from solbench_repro.problem.definition import BYTES_OF_DTYPE
from solbench_repro.problem.languages import needed_languages
from solbench_repro.problem.loading import Case
from solbench_repro.problem.readers.gpu_mode import multiplies_float4, own_reference
from solbench_repro.programs.rules import PROGRAM_FILE
from solbench_repro.record.setup import Gpu

_LIBRARIES_OF_LANGUAGE = {
    "triton": ("triton", "fbtriton"),
    "cute_dsl": ("nvidia-cutlass-dsl",),
    "cutile": ("cuda-tile",),
    "cudnn_frontend": ("nvidia-cudnn-frontend",),
    "cutlass": ("cutlass",),
    "tilelang": ("tilelang",),
}
_ARCHITECTURE = re.compile(r"(sm|compute)_(\d+)([af]?)")
_SHORTHAND = re.compile(r"(?:^|\s)(?:-arch|--gpu-architecture)[= ](\S+)")
_CODES = re.compile(r"(?:,|(?:^|\s)-(?:-gpu-)?)code[= ](\S+)")
_BLACKWELL = 100
# As the judge checks a large workload. The reference's temporaries come on top.
_INPUT_COPIES, _OUTPUT_COPIES = 2, 3


class UnfitMachineError(MachineError):
    """The machine works, but not for this problem or solution."""


def require_machine(problem: Problem, solution: Solution, survey: Survey, gpu: Gpu | None) -> None:
    name = problem.definition.name
    reference = own_reference(problem.definition.reference, problem.definition.reference_modules)
    if multiplies_float4(reference) and int(survey.capability or 0) < _BLACKWELL:
        raise UnfitMachineError(
            f"The reference of {name} multiplies float4 matrices, which needs a Blackwell GPU."
        )
    if lacking := missing_requirement(solution, survey):
        remedy = _remedy(lacking, solution)
        raise UnfitMachineError(f"{solution.name} needs {lacking}, which is not here. {remedy}.")
    for case in (*problem.cases, *problem.tests):
        if gpu and gpu.memory_bytes and (size := least_bytes(problem, case)) > gpu.memory_bytes:
            other = ", or leave that workload out with --workload" if case in problem.cases else ""
            raise UnfitMachineError(
                f"Checking {name} at {case.workload.label} takes at least {size / 2**30:.0f} GiB, "
                f"for {_INPUT_COPIES} copies of its inputs and {_OUTPUT_COPIES} of its outputs. "
                f"This GPU has {gpu.memory_bytes / 2**30:.0f}. Use a larger one{other}."
            )


def _remedy(lacking: str, solution: Solution) -> str:
    if "GPU" not in lacking:
        return "Install it, or use an --image with it"
    if "sm_" in lacking:
        return "Use such a host, or compile for this one with the target_hardware LOCAL"
    remedy = "Use such a host, with --host if need be, and without --device cpu"
    if solution.spec.standalone:
        return f"{remedy}. Only if it runs on the CPU alone, set gpu = false in its {PROGRAM_FILE}"
    return remedy


def missing_requirement(solution: Solution, survey: Survey) -> str | None:
    """The first thing that it needs and that is not there."""
    if program := solution.spec.standalone:
        if program.gpu and survey.capability is None:
            return "a GPU"
        has_cuda = program.gpu and any(name.endswith(".cu") for name in solution.files)
        return "nvcc" if has_cuda and "nvcc" not in survey.software.libraries else None
    languages = needed_languages(solution)
    has_device_code = any(
        name.endswith(".cu") or (solution.builds_inline and "__global__" in text)
        for name, text in solution.files.items()
    )
    if survey.capability is None and (has_device_code or languages - {"pytorch", "cuda_cpp"}):
        return "a GPU"
    if "cutile" in languages and int(survey.capability or 0) < _BLACKWELL:
        return "a Blackwell GPU"
    if solution.spec.is_cpp and has_device_code and survey.capability:
        flags = build_plan(solution).cuda_flags(survey.capability)
        if foreign := _foreign_architectures(flags, survey.capability):
            return f"a GPU that runs {' or '.join(foreign)}"
    needs = [choices for name, choices in _LIBRARIES_OF_LANGUAGE.items() if name in languages]
    if solution.spec.is_cpp and solution.spec.binding == "tvm-ffi":
        needs.append(("apache-tvm-ffi",))
    if has_device_code:
        needs.append(("nvcc",))
    for choices in needs:
        if not survey.software.libraries.keys() & choices:
            return choices[0]
    lacks_compiler = solution.needs_compiler and survey.software.compiler is None
    return "a C++ compiler" if lacks_compiler else None


def _foreign_architectures(flags: Sequence[str], capability: str) -> list[str]:
    """All that are compiled for, if this GPU runs none of them. `capability` is as in "90"."""
    text = " ".join(flags)
    shorthands, codes = _SHORTHAND.findall(text), " ".join(_CODES.findall(text))
    if not all(map(_ARCHITECTURE.fullmatch, shorthands)):
        return []  # Such as `native` or `all`.
    named: list[tuple[str, str, str]] = _ARCHITECTURE.findall(" ".join([codes, *shorthands]))
    # The shorthand also keeps PTX, which any later GPU can compile.
    kept = [("compute", number, "") for _, number, _ in _ARCHITECTURE.findall(" ".join(shorthands))]
    if any(_runs(*one, capability) for one in (*named, *kept)):
        return []
    return list(dict.fromkeys(f"sm_{number}{suffix}" for _, number, suffix in named))


def _runs(kind: str, number: str, suffix: str, capability: str) -> bool:
    if suffix == "a":
        return number == capability
    is_portable = kind == "compute" and not suffix
    return int(number) <= int(capability) and (is_portable or number[:-1] == capability[:-1])


def least_bytes(problem: Problem, case: Case) -> int:
    definition, total = case.workload.narrowed(problem.definition), 0
    for copies, specs in ((_INPUT_COPIES, definition.inputs), (_OUTPUT_COPIES, definition.outputs)):
        for spec in specs.values():
            # Two float4 values share a byte.
            size = math.prod(spec.resolve_shape(case.axes) or []) * BYTES_OF_DTYPE[spec.dtype]
            total += copies * size // (2 if "float4" in spec.dtype else 1)
    return total
