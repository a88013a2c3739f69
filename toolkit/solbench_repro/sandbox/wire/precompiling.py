"""Compiling a solution's Triton kernels where there is no GPU. The judge passes this request on."""

from dataclasses import dataclass

from .messages import Request
from .plans import InputPlan, OutputPlan, Program

MAX_PACKED_BYTES, MAX_UNPACKED_BYTES = 16 * 2**20, 256 * 2**20
CACHE_FOLDER = "triton_cache_dir"
"""In a program's home."""
GROUP_PREFIX, CACHE_PLACE = "__grp__", b"<cache>"
"""Triton's lists of files hold whole paths. In a packed list, the second stands for the folder."""


@dataclass(frozen=True)
class Signature:
    inputs: list[InputPlan]
    outputs: list[OutputPlan]


@dataclass(frozen=True)
class Precompiled:
    cache: bytes
    """A zip file. It is the solution's work, and goes to no process but the solution's own."""


@dataclass(frozen=True)
class Precompile(Request[Precompiled]):
    program: Program
    calls: list[Signature]
    capability: str
    multiprocessors: int
    seconds: float
    """After these it begins no further kernel."""
    home: str = ""
