"""What is measured once, for all the solutions that one judge serves."""

from collections import Counter
from dataclasses import dataclass, field

from solbench_repro.evaluation.workload_state import WorkloadState
from solbench_repro.gpu.sensors import Stopwatch
from solbench_repro.record.rules import THRESHOLDS
from solbench_repro.record.trials import TrialSamples
from solbench_repro.record.witness import Replay
from solbench_repro.record.yardsticks import Calibration, Ceilings
from solbench_repro.sandbox.wire.plans import Role


@dataclass(frozen=True)
class CardState:
    """During the trials of an evaluation whose closing calibration agreed with its opening one."""

    seen_at: float
    clocks_mhz: tuple[float, float]


@dataclass
class SharedMeasurements:
    """The host holds it, so it outlasts a judge that is replaced. Keys are workloads' indices."""

    monitor: Stopwatch
    ceilings: Ceilings | None = None
    steady: CardState | None = None
    """Like the ceilings, it passes to the GPU's next problem."""
    lacks_room: bool = False
    """A solution passed only once no process waited beside it."""
    read_bytes: dict[int, int] = field(default_factory=dict)
    _trials: dict[int, list[TrialSamples]] = field(default_factory=dict)
    _replays: dict[int, list[Replay]] = field(default_factory=dict)
    _kernels: dict[int, list[str]] = field(default_factory=dict)
    _retimings: Counter[int] = field(default_factory=Counter)

    def begin(self) -> Stopwatch:
        """For the next solution, whose bundle needs the readings of the trials that it is lent."""
        replayed = (it.trial for replays in self._replays.values() for it in replays if it.trial)
        timed = (trial for trials in self._trials.values() for trial in trials)
        self.monitor.keep_only([trial.window_s for trial in (*timed, *replayed)])
        return self.monitor

    def lacking_trials(self, workloads: int, trials: int) -> int:
        """Of the reference's."""
        return max(trials - min(len(self._trials.get(at, [])) for at in range(workloads)), 0)

    def lend_reference(self, workload: WorkloadState, trials: int) -> None:
        workload.trials[Role.REFERENCE] = self._trials.get(workload.index, [])[:trials]
        workload.replays[Role.REFERENCE] = self._replays.get(workload.index, [])[:trials]
        workload.kernels[Role.REFERENCE] = self._kernels.get(workload.index, [])

    def keep_reference(self, workload: WorkloadState) -> None:
        """A disturbed trial would flag every later solution, so it gets a few more chances."""
        index, trials = workload.index, workload.trials[Role.REFERENCE]
        if len(trials) <= len(self._trials.get(index, [])):
            return
        lists = trials, workload.replayed(Role.REFERENCE)
        left_out = {number for it in lists for number, one in enumerate(it) if one.disturbances}
        self._retimings[index] += bool(left_out)
        if self._retimings[index] > THRESHOLDS.reruns:
            left_out.clear()
        replays = workload.replays[Role.REFERENCE]
        self._trials[index] = [it for number, it in enumerate(trials) if number not in left_out]
        self._replays[index] = [it for number, it in enumerate(replays) if number not in left_out]
        self._kernels[index] = workload.kernels[Role.REFERENCE]

    def note_calibration(self, calibration: Calibration) -> None:
        """What was measured on the card as it was before says nothing of it now."""
        if calibration.drifts(THRESHOLDS):
            self.ceilings = self.steady = None
            self._trials.clear()
            self._replays.clear()
