"""The host's own time and memory in campaigns over generated problems, and the cost of resuming.

    python benchmarks/campaign.py --replay 235 2350
    python benchmarks/campaign.py 235

With --replay, one real judge's answers are given again for every problem. That leaves only the
host's work, so thousands of problems take minutes. Resuming compares only with a real first run.
"""

import argparse
import json
import random
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

from costs import cost_of

from solbench_repro.evaluation.judge_session import JudgeSession
from solbench_repro.runtime.interface import JudgeConnection
from solbench_repro.sandbox.wire.to_judge import TrialReport

# As in SOL-ExecBench's dataset: 3,957 workloads in 235 problems.
WORKLOADS = 17
REPLAY = (
    f"sys.path.insert(0, {str(Path(__file__).parent)!r}); import campaign; campaign.replay_judges()"
)


def another_trial(report: TrialReport) -> TrialReport:
    """`verify` refuses a copy of a trial, and calls that took longer than the host waited."""
    samples = [random.randrange(100, 1000) for _ in report.calls.samples_ns]
    clocks = ("samples_ns", "busy_ns", "call_wall_ns", "judge_wall_ns")
    time.sleep(sum(samples) / 1e9)
    return replace(report, calls=replace(report.calls, **dict.fromkeys(clocks, samples)))


def replay_judges() -> None:
    answers: dict[tuple[type, object], Any] = {}
    launch = JudgeSession.launch

    class Replayed(JudgeConnection):
        def __init__(self, session: JudgeSession):
            super().__init__(lambda line: None)
            self.session = session

        def ask(self, request: Any, *rest: Any) -> Any:
            if (asked := (type(request), getattr(request, "case", None))) not in answers:
                answers[asked] = launch(self.session).ask(request, *rest)
            _, read_sensors, _ = rest
            read_sensors()
            if isinstance(answer := answers[asked], TrialReport):
                answer = another_trial(answer)
                read_sensors()
            return answer

    JudgeSession.launch = lambda self: Replayed(self)


def write_tree(tree: Path, count: int) -> None:
    for number in range(count):
        (folder := tree / f"scale_{number}").mkdir(parents=True)
        vector = {"shape": ["n"], "dtype": "float32"}
        code = f"def run(x):\n    return x * {number + 1}\n"
        definition = {
            "name": folder.name,
            "axes": {"n": {"type": "var"}},
            "inputs": {"x": vector},
            "outputs": {"y": vector},
            "reference": code,
        }
        workloads = (
            {"uuid": f"n-{n}", "axes": {"n": 64 * n}, "inputs": {}} for n in range(1, WORKLOADS + 1)
        )
        (folder / "definition.json").write_text(json.dumps(definition))
        (folder / "workload.jsonl").write_text("\n".join(map(json.dumps, workloads)))
        (folder / "kernel.py").write_text(code)


def measure(folder: Path, count: int, prelude: str) -> None:
    write_tree(folder / "tree", count)
    run = ("run", folder / "tree", "--solution-name", "kernel.py", "--out", folder / "out")
    first, again = (cost_of(*run, "--device", "cpu", prelude=prelude) for _ in range(2))
    print(f"{count} problems: {first}; {first.cpu_seconds / count:.3f} s of CPU for each")
    print(f"  resumed: {again}; {again.seconds / first.seconds:.1%} of the first run", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replay", action="store_true")
    parser.add_argument("counts", type=int, nargs="+")
    given = parser.parse_args()
    for count in given.counts:
        with tempfile.TemporaryDirectory() as name:
            measure(Path(name), count, REPLAY if given.replay else "")
