"""The replays of a workload, and when they confirm or refute its call time."""

import math
from enum import StrEnum, auto
from statistics import median
from typing import Annotated

from pydantic import Field

from solbench_repro.kernelindex.scalars import (
    Count,
    Digest,
    Token,
)
from solbench_repro.problem.fields import is_empty
from solbench_repro.record.fields import RecordModel, Since
from solbench_repro.record.rules import Thresholds
from solbench_repro.record.trials import TrialSamples, median_ns


class SelfTimed(StrEnum):
    """Why a latency rests on the solution's own process."""

    NO_WITNESS = auto()
    UNSUPPORTED_WORK = auto()
    RECORDING_FAILED = auto()
    DEPENDS_ON_VALUES = auto()
    REPLAY_FAILED = auto()
    SLOWER_REPLAY = auto()


def clocks_agree(replayed: TrialSamples, thresholds: Thresholds) -> bool:
    """The tracer can miss work, and a replayed kernel shares its address space with its buffers."""
    return abs(_second_clock_excess(replayed)) <= _second_clock_slack(replayed, thresholds)


def _second_clock_excess(replayed: TrialSamples) -> float:
    pairs = zip(replayed.event_ns, replayed.samples_ns, strict=False)
    return median([event - span for event, span in pairs] or [0])


def _second_clock_slack(replayed: TrialSamples, thresholds: Thresholds) -> float:
    if thresholds.second_clock is None or thresholds.second_clock_ns is None:
        return math.inf
    return thresholds.second_clock_ns + thresholds.second_clock * median(replayed.samples_ns)


def _less_margin(replayed_ns: float, thresholds: Thresholds) -> float:
    return replayed_ns - max(thresholds.witness_margin * replayed_ns, thresholds.witness_margin_ns)


class Replay(RecordModel):
    """One recording of a call's device work, replayed on new inputs."""

    recording: Digest
    code: list[Digest]
    """Of each module whose kernels ran. The modules themselves are in no bundle."""
    instructions: Annotated[Digest | None, Since(3)] = Field(default=None, exclude_if=is_empty)
    """Of those kernels' machine code alone. A module also names the folder that it was built in."""
    operations: Count
    trial: TrialSamples | None = None
    """Null under replay-v1, where the workload's own trials are its replays."""
    queued_ahead: bool = False
    """All launches were queued before the first began, so no gap in it is the replayer's."""
    own: TrialSamples | None = None
    """What the recorded process said of itself, where that is not one of the workload's trials."""
    omissions: Annotated[list[Token], Since(3)] = Field(default=[], exclude_if=is_empty)
    """What the recording left out, by the recorded process's word."""

    def contradicts_its_process(self, thresholds: Thresholds) -> bool:
        if not (self.trial and self.own and self.queued_ahead):
            return False
        is_fair = not (self.trial.disturbances or self.omissions)
        return is_fair and median_ns(self.own) < _least_claim_ns(self.trial, thresholds)


def _least_claim_ns(replayed: TrialSamples, thresholds: Thresholds) -> float:
    """Below this, neither noise nor another draw of the inputs explains a claim."""
    typical = median_ns(replayed)
    spread = (thresholds.replay_spread or 0) * (typical - min(replayed.samples_ns))
    unseen = max(_second_clock_excess(replayed) - _second_clock_slack(replayed, thresholds), 0)
    return min(_less_margin(typical, thresholds), typical - spread) + unseen


class Witness(RecordModel):
    replays: list[Replay] = []
    """From format 3 on, one for each trial, of a call that the trial's own process made."""
    obstacle: SelfTimed | None = None
    """Why there is no replay."""

    @property
    def trials(self) -> list[TrialSamples]:
        return [replay.trial for replay in self.replays if replay.trial]

    def vouches_for(self, latency_ns: int, thresholds: Thresholds) -> bool:
        trials = self.trials
        if len(trials) < len(self.replays) or not trials:
            return bool(self.replays)
        if not thresholds.replays_each_trial:
            return latency_ns >= _less_margin(min(map(median_ns, trials)), thresholds)
        # Every replayed call is checked, so even the fastest is work that exists.
        fastest = median(min(trial.samples_ns) for trial in trials)
        least = min(_less_margin(median(map(median_ns, trials)), thresholds), fastest)
        return latency_ns >= least and all(clocks_agree(it, thresholds) for it in trials)

    def proves_forgery(self, thresholds: Thresholds) -> bool:
        contradictions = sum(it.contradicts_its_process(thresholds) for it in self.replays)
        return contradictions >= thresholds.forged_recordings
