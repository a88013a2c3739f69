"""Whether a recorder in waiting widens the gaps of the timed calls. It needs a GPU.

    python benchmarks/recorder_gaps.py rmsnorm --rounds 6

Processes take turns: one has no recorder, one has a recorder that never records, and one records
each workload after timing it, as in a default run. All time their calls back to back. Use a
solution of several short kernels, whose gaps show the host's speed. Nothing is signed.
"""

import argparse
from collections import defaultdict
from itertools import cycle
from pathlib import Path
from statistics import median

from solbench_repro.choices import Device, ProtocolName
from solbench_repro.evaluation import RunOptions, evaluate
from solbench_repro.evaluation.protocols import PROTOCOLS, SolProtocol
from solbench_repro.evaluation.solution_run import SolutionRun
from solbench_repro.evaluation.workload_state import WorkloadState
from solbench_repro.problem import find_problems, load_problem, load_solution
from solbench_repro.problem.selection import Selection
from solbench_repro.record.statistics import workload_latency
from solbench_repro.record.trials import TrialSamples
from solbench_repro.sandbox.wire.messages import Done, Request
from solbench_repro.sandbox.wire.plans import Loop, Role
from solbench_repro.sandbox.wire.to_judge import RecordCase, RunTrial

ARMS = ("no recorder", "waiting", "recording")


class InTurns(SolProtocol):
    def __init__(self) -> None:
        self.trials: dict[int, dict[str, list[TrialSamples]]] = defaultdict(
            lambda: defaultdict(list)
        )
        self._arms = cycle(ARMS)

    def start_request(self, run: SolutionRun, role: Role, *, recorded: bool) -> Request[Done]:
        self._arm = next(self._arms) if role is Role.SOLUTION else ARMS[0]
        return run.candidate(role, recorded=self._arm != ARMS[0])

    def solution_loop(self, run: SolutionRun, workload: WorkloadState) -> Loop:
        return Loop.BACK_TO_BACK

    def after_solution_trial(
        self, run: SolutionRun, workload: WorkloadState, request: RunTrial, trial: TrialSamples
    ) -> None:
        self.trials[workload.index][self._arm].append(trial)
        if self._arm == "recording":
            run.ask(Role.SOLUTION, workload, RecordCase(workload.index, request.process, 2, 0))


def words(trials: list[TrialSamples]) -> str:
    latency = workload_latency([trial.samples_ns for trial in trials])
    low, high = latency.interval or (latency.ns, latency.ns)
    idle = latency.ns - median(median(trial.busy_ns) for trial in trials)
    return (
        f"{latency.ns / 1e3:9.2f} µs ({low / 1e3:.2f} to {high / 1e3:.2f}), {idle / 1e3:.2f} idle"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("problem")
    parser.add_argument("--solution", type=Path, help="by default the problem's, or its reference")
    parser.add_argument("--rounds", type=int, default=6, help="processes of each kind")
    parser.add_argument("--workloads", type=int, nargs="+", default=[0, 1], metavar="NUMBER")
    given = parser.parse_args()
    (folder,) = find_problems([given.problem])
    problem = Selection(numbers=given.workloads).apply(load_problem(folder))
    PROTOCOLS[ProtocolName.SOL] = protocol = InTurns()
    options = RunOptions(device=Device.CUDA, trials=len(ARMS) * given.rounds, witness=False)
    result = evaluate(problem, load_solution(problem, given.solution), options)
    for index, item in enumerate(result.evidence):
        print(f"Workload {given.workloads[index]}: {item.status} {result.logs[index].message}")
        for arm, trials in protocol.trials[index].items():
            print(f"  {arm:12}{words(trials)}")


if __name__ == "__main__":
    main()
