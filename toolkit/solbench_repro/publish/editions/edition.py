"""What an edition of the tables decides. The figures themselves are derived once, for all."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import ClassVar

from solbench_repro.bundle import Bundle
from solbench_repro.bundle.caveats import Caveats
from solbench_repro.record.evidence import WorkloadEvidence
from solbench_repro.record.replication import RerunFinding
from solbench_repro.record.setup import Setup
from solbench_repro.record.statistics import Estimate


class Edition(ABC):
    is_stamped: ClassVar[bool] = True
    """Its LaTeX and Markdown end with comments, and its LaTeX has labels."""
    knows_device_time: ClassVar[bool] = False
    """Without it, every table is of call time."""
    groups_samples: ClassVar[bool] = False
    """Without it, each of a method's samples is a column."""
    is_terse: ClassVar[bool] = False
    """What holds for every cell stands in the caption alone, and a failure has no mark."""
    ties_need_intervals: ClassVar[bool] = False
    """Without it, a result of one trial is bold however slow it is."""
    shows_rerun_means: ClassVar[bool] = False
    """Without it, a rerun's mean row has no latencies, and its ratio is that of the trials."""
    columns: ClassVar[Mapping[str, Mapping[str, str]]]
    """For each kind of table, the names of its cells in their order, each with its heading.

    A cell's name keeps its meaning for good. A figure that means something else gets a new name.
    """
    words: ClassVar[Mapping[str, str]]
    """Captions, notes and the labels of rows, as templates."""

    def say(self, phrase: str, **facts: object) -> str:
        """Empty if this edition does not say it."""
        return self.words.get(phrase, "").format(**facts)

    def labels(self, bundle: Bundle) -> list[str]:
        return bundle.record.labels

    @abstractmethod
    def figures(
        self, latency: Estimate | None, reference: Estimate | None = None
    ) -> tuple[str, str, str]:
        """The latency, its interval in the same unit, and the speed-up."""

    @abstractmethod
    def conditions(self, setups: Iterable[Setup]) -> list[str]: ...

    def caption_conditions(self, setups: Iterable[Setup]) -> list[str]:
        return self.conditions(setups)

    @abstractmethod
    def caveats(self, caveats: Caveats) -> dict[str, str]:
        """By their kinds."""

    @abstractmethod
    def self_timed_reason(self, evidence: WorkloadEvidence, setup: Setup) -> str | None: ...

    @abstractmethod
    def self_checked_reason(self, setup: Setup) -> str | None: ...

    @abstractmethod
    def finding(self, finding: RerunFinding) -> str: ...

    @abstractmethod
    def verdict(self, rerun: Bundle) -> str: ...

    @abstractmethod
    def yardsticks(self, bundle: Bundle) -> list[str]: ...


def under_own_names(names: str) -> dict[str, str]:
    return {name: name for name in names.split()}
