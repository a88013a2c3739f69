"""Where evaluations are made. An executor returns evidence: it has no key, and signs nothing."""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol, TypeVar

from solbench_repro.bundle import Bundle
from solbench_repro.bundle.contents import Evaluation
from solbench_repro.errors import InputError
from solbench_repro.evaluation.trying import TriedWorkload
from solbench_repro.problem import Problem, Solution


class Assignment(Protocol):
    """One solution on one problem. Its files may be read only when its turn comes."""

    @property
    def slot(self) -> str:
        """Tells it from the others. Those of one problem agree up to the last slash."""

    @property
    def is_optional(self) -> bool:
        """It is skipped on a machine that lacks what it needs."""

    @property
    def needs_compiler(self) -> bool: ...

    def load(self) -> tuple[Problem, Solution]: ...


@dataclass(frozen=True)
class LoadedAssignment:
    problem: Problem
    solution: Solution
    slot: str = ""
    is_optional: bool = False

    @property
    def needs_compiler(self) -> bool:
        return self.solution.needs_compiler

    def load(self) -> tuple[Problem, Solution]:
        return self.problem, self.solution


class Unsupported(Exception):
    """This machine lacks what an optional assignment needs."""


Given = TypeVar("Given", bound=Assignment)
Result = Evaluation | Exception
Deliver = Callable[[Given, Result], str | None]
"""Takes a result, in the caller's own thread. Returns the digest of any bundle that it became."""


class TaskExecutor(Protocol):
    def would_make(self, assignment: Assignment, earlier: Bundle) -> bool:
        """Whether evaluating it here and now would be set up as the earlier result was."""

    def evaluate(self, assignments: Sequence[Given], deliver: Deliver[Given]) -> None:
        """Each is delivered once, unless it is left in a queue that outlives this call."""


class LiveExecutor(TaskExecutor, Protocol):
    """It holds a machine, and keeps its judge between calls."""

    def prepare(self, assignments: Sequence[Assignment]) -> None:
        """Start to compile them, where that disturbs no timing. Returns without waiting."""

    def interleave(self, assignments: Sequence[Given], deliver: Deliver[Given]) -> None:
        """As `evaluate`, for solutions of one problem, whose trials are then made in turn."""

    def search(self, assignments: Sequence[Given]) -> Generator[tuple[Given, Result], None, None]:
        """Each as it finishes, at one timeout for each. Closing it abandons the others."""

    def check(self, assignment: Assignment) -> list[TriedWorkload]: ...


def state_of(error: Exception) -> Literal["skipped", "refused", "not_run"]:
    """Refused is a bad file; not run is the machine's fault."""
    if isinstance(error, Unsupported):
        return "skipped"
    return "refused" if isinstance(error, InputError) else "not_run"


def problem_of(task: Assignment) -> str:
    return task.slot.rpartition("/")[0]
