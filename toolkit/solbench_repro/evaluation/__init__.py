"""The host's side of a run: choose the machine, direct the judge, sign the result."""

from solbench_repro.evaluation.options import RunOptions
from solbench_repro.evaluation.running import RunResult, evaluate, run

__all__ = ["RunOptions", "RunResult", "evaluate", "run"]
