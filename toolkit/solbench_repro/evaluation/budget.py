"""How often a workload's reference may be called, so that a slow one does not cost hours."""

import math
from dataclasses import dataclass

from solbench_repro.record.rules import THRESHOLDS
from solbench_repro.record.setup import Method
from solbench_repro.record.trials import fewest_checks, most_replayed_calls
from solbench_repro.sandbox.wire.plans import CHECKED_CALLS

# Those before a trial's timed calls.
_OPENING_CALLS = 3
# What a replay adds to the checks of a solution's trial: its own opening.
_REPLAY_OPENING_CALLS = 3
# The reference's recording, and its replay's opening, warm-up and checks.
_REFERENCE_REPLAY_CALLS = 10
# Its trials differ by more than further calls within one could settle.
_MAX_REFERENCE_ITERATIONS = 20


@dataclass(frozen=True)
class Allowance:
    """For each trial."""

    checks: int
    reference_warmups: int
    reference_iterations: int
    reference_replays: int = 0
    """The timed calls of the reference's replay. With 0, it is not recorded."""
    spare_checks: int = 0
    """What all these leave, for a replay of the solution that needs more calls."""


def allowance(method: Method, call_seconds: float, budget_seconds: float) -> Allowance:
    """The checks come first, and the reference's own timing gets what they leave."""
    calls = math.floor(budget_seconds / max(call_seconds, 1e-9) / method.trials)
    opening = _OPENING_CALLS + (_REPLAY_OPENING_CALLS if method.has_two_times else 0)
    checks = min(max(calls - opening, fewest_checks(method.trials, THRESHOLDS)), CHECKED_CALLS)
    most = min(method.iterations, _MAX_REFERENCE_ITERATIONS)
    left, wanted = calls - checks - opening - _OPENING_CALLS, method.warmups + most
    replays = 0
    if method.has_two_times:
        most_replays, spare = min(method.iterations, CHECKED_CALLS), left - _REFERENCE_REPLAY_CALLS
        replays = math.floor(_share(spare, wanted + most_replays) * most_replays)
        left = spare - replays if replays else left
    share = _share(left, wanted)
    iterations = max(math.floor(share * most), 1)
    unused = max(most_replayed_calls(method.iterations, THRESHOLDS) - checks, 0)
    spare_checks = min(max(left - wanted, 0), unused) if method.has_two_times else 0
    return Allowance(checks, math.floor(share * method.warmups), iterations, replays, spare_checks)


def _share(calls: int, wanted: int) -> float:
    return min(max(calls, 0) / wanted, 1)
