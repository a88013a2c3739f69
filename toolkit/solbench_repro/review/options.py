"""The choices that a caller makes for a rerun."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from solbench_repro.choices import RuntimeName, Time
from solbench_repro.errors import InputError
from solbench_repro.evaluation import RunOptions


@dataclass(frozen=True, kw_only=True)
class RerunOptions:
    machine: RunOptions = field(default_factory=RunOptions)
    """What it leaves open follows the bundle. Its `runtime`, `trials` and `strict` are unused."""
    runtime: RuntimeName | None = None
    """Docker, except for a native run that was signed with the key that signs the rerun."""
    unpinned: bool = False
    """Natively, use this Python's packages and not the bundle's recipe."""
    trials: int | None = None
    """By default five to twenty, by their spread; or the original's, if it asked for over five."""
    margin: float = 0.05
    time: Time | None = None
    """What the verdict rests on. Device time, where both runs have one."""
    problem: Path | None = None
    """The caller's own copy, for a bundle that withholds it, or for a published record."""
    solution: Path | None = None
    axes: Mapping[str, Sequence[int]] | None = None
    """Those of the original's --axis, if it is of format 1 and withholds its problem."""

    def __post_init__(self) -> None:
        if not (self.margin > 0 and math.isfinite(self.margin)):
            raise InputError("--margin must be a percentage above 0.")
        if self.unpinned and (self.runtime != RuntimeName.NATIVE or self.machine.image):
            raise InputError("--unpinned goes with --runtime native, and without --image.")
