"""Giving a judge its solution's library, compiled at most once."""

import base64
from typing import Any

from solbench_repro.evaluation.build_cache import CachedBuild
from solbench_repro.evaluation.judge_session import GRACE_SECONDS, JudgeSession, Survey
from solbench_repro.evaluator.job import Program


def build_library(
    judge: JudgeSession, program: Program, survey: Survey, seconds: float, *, use_cache: bool
) -> bytes:
    """Raises the Failure of a build that fails. `survey` may be another judge's."""
    cached = CachedBuild(program, judge.runtime, survey) if use_cache else None
    if cached and (library := cached.read()):
        return library
    arguments: dict[str, Any] = {
        "program": program,
        "capability": survey.capability,
        "seconds": seconds,
    }
    library = base64.b64decode(judge.ask("build", seconds + GRACE_SECONDS, **arguments)["library"])
    if cached:
        cached.write(library)
    return library


def hand_over(judge: JudgeSession, library: bytes) -> None:
    judge.ask("adopt", GRACE_SECONDS, library=base64.b64encode(library).decode())
