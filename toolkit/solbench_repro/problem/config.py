"""config.json: how long to measure."""

from pydantic import ConfigDict, Field

from solbench_repro.choices import Baseline
from solbench_repro.kernelindex.scalars import MAX_SAFE_INTEGER
from solbench_repro.problem.fields import SolModel, is_empty

MAX_CALLS = 10_000


class Config(SolModel):
    model_config = ConfigDict(extra="forbid")

    warmup_runs: int = Field(default=10, ge=0, le=MAX_CALLS)
    iterations: int = Field(default=50, gt=0, le=MAX_CALLS)
    """Timed calls in each trial."""
    seed: int = Field(default=200, ge=-MAX_SAFE_INTEGER, le=MAX_SAFE_INTEGER)
    lock_clocks: bool = False
    """Fail every workload unless the GPU's clocks are fixed."""
    benchmark_reference: bool = True
    """Time the reference too, which gives the speed-up."""
    baseline: Baseline | None = Field(default=None, exclude_if=is_empty)
    """How the reference runs when it is timed. Answers are checked against it as it is written."""


PROGRAM_CONFIG = Config(warmup_runs=0, iterations=1, seed=0, benchmark_reference=False)
"""A standalone program runs once in each trial, and has no reference."""
