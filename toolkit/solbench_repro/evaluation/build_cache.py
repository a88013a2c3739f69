"""Compiled C++ solutions, kept by the host between runs."""

from solbench_repro.evaluation.judge_session import Survey
from solbench_repro.evaluation.sealed_cache import CacheEntry
from solbench_repro.evaluator.job import Program
from solbench_repro.runtime.interface import Runtime
from solbench_repro.runtime.staging import evaluator_digest


class CachedBuild(CacheEntry):
    """It is named by all that decides the build, and comes from a build of exactly that."""

    def __init__(self, program: Program, runtime: Runtime, survey: Survey):
        inputs = [program, runtime.stack_id, survey.software.model_dump(), survey.capability]
        super().__init__("builds", [*inputs, evaluator_digest()])
