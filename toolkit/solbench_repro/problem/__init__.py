"""SOL-ExecBench's files: definitions, workloads, solutions, configs and traces."""

from solbench_repro.problem.config import Config
from solbench_repro.problem.definition import Definition
from solbench_repro.problem.discovery import find_problems
from solbench_repro.problem.loading import Problem, load_problem
from solbench_repro.problem.selection import Selection
from solbench_repro.problem.solution import Solution
from solbench_repro.problem.solution_files import load_solution
from solbench_repro.problem.trace import Status, Trace
from solbench_repro.problem.workload import Workload

__all__ = [
    "Config",
    "Definition",
    "Problem",
    "Selection",
    "Solution",
    "Status",
    "Trace",
    "Workload",
    "find_problems",
    "load_problem",
    "load_solution",
]
