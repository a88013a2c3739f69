"""Processes that start ahead of their turns: what they gain, and what they must not change."""

import json
import os
from pathlib import Path

import pytest

from solbench_repro.bundle import Trust, read_bundles
from solbench_repro.evaluation import RunOptions, warm_judge
from solbench_repro.evaluation.overlap import room_to_wait
from solbench_repro.problem import load_problem, load_solution
from solbench_repro.record.rules import THRESHOLDS
from solbench_repro.record.setup import Clocks
from solbench_repro.record.telemetry import Reading, disturbances
from solbench_repro.sandbox.judge.crowding import may_be_crowding
from solbench_repro.sandbox.wire.verdicts import Cause, Failure
from support.problems import assert_passed, causes, cli, write_problem

CONFIG = {"warmup_runs": 0, "iterations": 10}
HONEST = "def run(x, weight):\n    return x @ weight\n"
SIBLINGS = """\
import contextlib, json, os, pathlib, signal

def facts(pid):
    return pathlib.Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()

others = []
for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
    with contextlib.suppress(OSError):
        if pid != os.getpid() and facts(pid)[0] != "Z" and int(facts(pid)[1]) == os.getppid():
            others.append(pid)
"""
GIB = 2**30


def solution(problem, code):
    (path := Path("kernel.py")).write_text(code)
    return load_solution(problem, path)


def noting(file, what):
    path = str(Path(file).absolute())
    return f"with open({path!r}, 'a') as f: print(json.dumps({what}), file=f)\n"


def notes(file):
    lines = Path(file).read_text().splitlines()
    Path(file).unlink()
    return [json.loads(line) for line in lines]


def test_a_runs_processes_wait_asleep_and_a_solution_gains_nothing_from_them():
    reference = SIBLINGS + noting("reference", "os.nice(0)") + HONEST
    problem = load_problem(write_problem("problem", config=CONFIG, reference=reference))
    with warm_judge(problem, RunOptions(device="cpu", trials=2)) as judge:

        def evaluated(code):
            return judge.evaluate(solution(problem, SIBLINGS + code + HONEST))

        # The reference's two processes wait from the start, and are slowed down meanwhile.
        slows = "for it in others: os.setpriority(os.PRIO_PROCESS, it, 19)\n"
        assert_passed(evaluated(noting("seen", "[facts(it)[0] for it in others]") + slows))
        assert notes("seen")[0] == ["S"] * 3
        assert notes("reference") == [os.nice(0)] * 3

        killer = evaluated("for it in others: os.kill(it, signal.SIGKILL)\n")
        assert_passed(killer)
        assert len(killer.evidence[0].trials) == 2

        # Memory that is short only beside them is no failure, and they then stay away.
        assert causes(evaluated("raise MemoryError\n")) == ["out_of_memory"]
        needs_all = noting("seen", "len(others)") + "if others: raise MemoryError\n"
        assert_passed(evaluated(needs_all))
        assert notes("seen") == [1, 0, 0]
        assert_passed(evaluated(needs_all))
        assert notes("seen") == [0, 0]


def test_without_overlap_no_process_waits():
    problem = load_problem(write_problem("problem", config=CONFIG))
    code = SIBLINGS + noting("seen", "len(others)") + HONEST
    with warm_judge(problem, RunOptions(device="cpu", trials=2, overlap=False)) as judge:
        assert_passed(judge.evaluate(solution(problem, code)))
    assert notes("seen") == [0, 0]


def test_a_campaigns_problems_share_an_importer_and_no_judge():
    """Through the command line, whose importer starts before it knows its device."""
    seen = "[os.getpid(), os.getppid(), torch.get_default_dtype() == torch.float32]"
    reference = f"import json, os, torch\n{noting('judges', seen)}"
    reference += f"torch.set_default_dtype(torch.float64)\n{HONEST}"
    for name in ("one", "two"):
        config = CONFIG | {"benchmark_reference": False}
        folder = write_problem(f"tree/{name}", name=name, config=config, reference=reference)
        (folder / "kernel.py").write_text(HONEST)
    flags = ("--solution-name", "kernel.py", "--device", "cpu", "--trials", 1, "--out", "out")
    cli("run", "tree", *flags, expect=0)
    assert [it.passed for it in read_bundles([Path("out")], Trust.any_signer())] == [True, True]
    judges, importers, are_fresh = map(set, zip(*notes("judges"), strict=True))
    assert (len(judges), len(importers), are_fresh) == (2, 1, {True})
    assert not Path(f"/proc/{importers.pop()}").exists()


@pytest.mark.parametrize(
    ("rows", "memory", "room"),
    [(8, 80, 16), (8, 24, 6), (8, 3, 0), (2**23, 80, 16), (15 * 2**20, 80, 4), (2**25, 80, 0)],
)
def test_waiting_processes_leave_the_workloads_their_memory(rows, memory, room):
    problem = load_problem(write_problem("problem", sizes=(1, rows)))
    assert room_to_wait(problem, memory * GIB) == room


@pytest.mark.parametrize(
    ("cause", "words", "is_suspect"),
    [
        (Cause.OUT_OF_MEMORY, "", True),
        (Cause.TOO_MANY_PROCESSES, "", True),
        (Cause.EXCEPTION, "CUBLAS_STATUS_ALLOC_FAILED when calling cublasCreate", True),
        (Cause.EXCEPTION, "CUBLAS_STATUS_NOT_INITIALIZED", True),
        (Cause.CRASHED, "cudaErrorMemoryAllocation", True),
        (Cause.EXCEPTION, "an illegal memory access was encountered", False),
        (Cause.WRONG_VALUES, "out of memory", False),
        (Cause.TIMEOUT, "out of memory", False),
    ],
)
def test_which_failures_are_tried_again_alone(cause, words, is_suspect):
    assert may_be_crowding(Failure(cause, "It failed."), words) is is_suspect


@pytest.mark.parametrize(
    ("processes", "waiting", "found"), [(14, 12, []), (15, 12, ["foreign_process"])]
)
def test_our_waiting_processes_are_no_disturbance_and_hide_none(processes, waiting, found):
    unknown = dict.fromkeys(("sm_mhz", "memory_mhz", "power_watts", "temperature_c"))
    counts = {"processes": processes, "waiting": waiting}
    reading = Reading(time_s=0, throttles=[], throttled_ns={}, **unknown, **counts)
    assert disturbances([reading], (0, 0), Clocks(mode="observe"), THRESHOLDS) == found
