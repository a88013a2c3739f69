"""Processes that start ahead of their turns: what they gain, and what they must not change."""

import io
import json
import os
import threading
import time
import zipfile
from pathlib import Path
from types import SimpleNamespace

import pytest

from solbench_repro.bundle import Trust, read_bundles
from solbench_repro.errors import InputError
from solbench_repro.evaluation import RunOptions, warm_judge, yardsticks
from solbench_repro.evaluation.executors import LoadedAssignment
from solbench_repro.evaluation.executors.precompilers import Precompilers
from solbench_repro.evaluation.judge_session import Survey
from solbench_repro.evaluation.machine import Machine, SoftwareStack
from solbench_repro.evaluation.overlap import room_to_wait
from solbench_repro.evaluation.requirements import UnfitMachineError
from solbench_repro.evaluation.shared_measurements import SharedMeasurements
from solbench_repro.gpu.sensors import Monitor
from solbench_repro.problem import load_problem, load_solution
from solbench_repro.record.rules import THRESHOLDS
from solbench_repro.record.setup import Clocks
from solbench_repro.record.telemetry import Reading, disturbances
from solbench_repro.record.yardsticks import Ceilings
from solbench_repro.runtime.native import NativeRuntime
from solbench_repro.sandbox.judge.crowding import may_be_crowding
from solbench_repro.sandbox.judge.precompiled import unpack_kernels
from solbench_repro.sandbox.wire.verdicts import Cause, Failure
from support.engines import needs_engine, our_containers
from support.problems import assert_passed, causes, cli, in_process, wait_until, write_problem

CONFIG = {"warmup_runs": 0, "iterations": 10}
HONEST = "def run(x, weight):\n    return x @ weight\n"
SIBLINGS = """\
import contextlib, json, os, pathlib, signal, time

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


def test_a_rerun_can_do_without_overlap():
    Path("kernel.py").write_text(SIBLINGS + noting("seen", "len(others)") + HONEST)
    both = "--trials", "2", "--no-overlap", "--runtime", "native"
    problem = write_problem("problem", config=CONFIG)
    in_process(
        "run",
        problem,
        "--solution",
        "kernel.py",
        "--device",
        "cpu",
        *both,
        "--bundle",
        "a.zip",
        expect=0,
    )
    in_process("reproduce", "a.zip", *both, "--margin", "1e6", expect=0)
    assert notes("seen") == [0, 0, 0, 0]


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

    def assert_one_importer():
        judges, importers, are_fresh = map(set, zip(*notes("judges"), strict=True))
        assert (len(judges), len(importers), are_fresh) == (2, 1, {True})
        assert not Path(f"/proc/{importers.pop()}").exists()

    assert_one_importer()
    in_process("reproduce", "out", "--out", "again", "--runtime", "native", "--trials", 1)
    assert_one_importer()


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


def test_a_search_gets_each_result_as_it_finishes_and_a_hang_costs_one_timeout(key):
    problem = load_problem(write_problem("problem", sizes=(2, 3, 4, 5), config=CONFIG))
    counted = "import json, time\ndef run(x, weight):\n    if len(x) > 2:\n        "
    hangs = f"{counted}{noting('hangs', 'len(x)')}        time.sleep(600)\n    return x @ weight\n"
    marks = f"import json\n{noting('begun', 1)}{HONEST}"
    needs_gpu = f"import triton\n{HONEST}"
    candidates = [solution(problem, code) for code in (hangs, needs_gpu, marks, HONEST, HONEST)]
    with warm_judge(problem, RunOptions(device="cpu", trials=1, timeout=3)) as judge:
        results = judge.run_many(candidates, key, method="ours")
        assert causes(next(results).evaluation) == [None, "timeout", "timeout", "timeout"]
        assert notes("hangs") == [3]
        # The others go on while the caller does not ask.
        wait_until(Path("begun").exists)
        with pytest.raises(InputError, match="busy"):
            judge.check(candidates[0])
        later = [next(results) for _ in range(3)]
        with pytest.raises(UnfitMachineError, match="needs a GPU"):
            next(results)
        assert [it.passed for it in later] == [True] * 3
        assert len({it.evaluation.solution.name for it in later}) == 3

        for _ in judge.run_many(candidates[-1:] + candidates[:1] * 50, key):
            break
        assert_passed(judge.evaluate(candidates[-1]))


@pytest.mark.parametrize(
    ("sm_mhz", "disturbances", "later", "calibrations"),
    [(1980, [], 1, 1), (1700, [], 1, 2), (1980, ["power_cap"], 1, 2), (1980, [], 301, 2)],
)
def test_the_card_is_calibrated_again_only_if_it_may_have_moved(
    sm_mhz, disturbances, later, calibrations, monkeypatch
):
    ceilings, made = Ceilings(launch_ns=1, bandwidth_gb_per_s=1, matrix_tflop_per_s=1), []
    monkeypatch.setattr(yardsticks, "_ceilings", lambda run: made.append(run) or ceilings)
    shared = SharedMeasurements(Monitor.__new__(Monitor), ceilings)

    def evaluate_at(moment, sm_mhz, disturbances):
        monkeypatch.setattr(yardsticks, "time", SimpleNamespace(monotonic=lambda: moment))
        shared.monitor.readings = [SimpleNamespace(time_s=0, sm_mhz=sm_mhz, memory_mhz=3201)]
        trial = SimpleNamespace(window_s=(0, 0), disturbances=disturbances)
        workload = SimpleNamespace(counted_trials=[trial], discarded=[])
        run = SimpleNamespace(shared=shared, options=RunOptions(), workloads=[workload])
        return yardsticks.calibrate_after(run, ceilings).after

    assert evaluate_at(0, 1980, []) == ceilings
    assert evaluate_at(later, sm_mhz, disturbances) == (ceilings if calibrations == 2 else None)
    assert len(made) == calibrations


TUNED = """\
import torch, triton, triton.language as tl

@triton.autotune([triton.Config({"BLOCK": b}) for b in (64, 128)], key=["n"], cache_results=True)
@triton.jit
def copy(x, y, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, tl.load(x + at, at < n), at < n)

def run(x, weight):
    assert x.is_cuda and torch.cuda.get_device_properties(x.device).multi_processor_count == 132
    y = torch.empty_like(x)
    copy[lambda meta: (triton.cdiv(x.numel(), meta["BLOCK"]),)](x, y, x.numel())
    return y
"""


def test_triton_kernels_are_compiled_without_a_gpu_and_no_choice_is_made_for_them(tmp_path):
    pytest.importorskip("triton")
    problem = load_problem(write_problem("problem", sizes=(2, 3)))
    machine = Machine(SoftwareStack(NativeRuntime()), "sol-v1.1")
    compilers = Precompilers(machine, RunOptions(), sorted(os.sched_getaffinity(0)))
    try:
        assignment = LoadedAssignment(problem, solution(problem, TUNED), "slot")
        compilers.submit(assignment, Survey(None, "90", 0, 132))
        unpack_kernels(compilers.take(assignment, threading.Event()), tmp_path)
    finally:
        compilers.close()
    groups = [json.loads(it.read_text())["child_paths"] for it in tmp_path.rglob("__grp__*")]
    assert [Path(it["copy.cubin"]).read_bytes()[:4] for it in groups] == [b"\x7fELF"] * 2
    assert not [*tmp_path.rglob("*.autotune.json")]


@pytest.mark.parametrize("name", ["../kernel.py", "A/../../x", "/etc/x", "A/B/c", "A/.."])
def test_packed_kernels_reach_nothing_but_the_solutions_own_cache(name, tmp_path):
    def unpacked(*names):
        with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
            for it in names:
                archive.writestr(it, b"<cache>/A")
        unpack_kernels(packed.getvalue(), tmp_path / "home")
        return [it.read_text() for it in tmp_path.rglob("*") if it.is_file()]

    assert unpacked("A/__grp__k.json") == [f"{tmp_path}/home/triton_cache_dir/A"]
    assert unpacked("A/__grp__k.json", name) == []


def test_compiled_kernels_go_to_their_own_solution_and_to_no_other_program(key, monkeypatch):
    def compiled(compilers, job, assignment, survey):
        path = Path(assignment.slot)
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr(f"A/{assignment.solution.name}", "")
        return path

    monkeypatch.setattr(Precompilers, "are_wanted", True)
    monkeypatch.setattr(Precompilers, "launch", lambda compilers: None)
    monkeypatch.setattr(Precompilers, "_compile", compiled)
    listing = "[it.name for it in pathlib.Path(os.environ['TRITON_CACHE_DIR']).glob('A/*')]"
    looks = f"import json, os, pathlib\n{noting('seen', listing)}{HONEST}"
    problem = load_problem(write_problem("problem", config=CONFIG, reference=looks))
    tuned = solution(problem, f"# triton autotune\n{looks}")
    with warm_judge(problem, RunOptions(device="cpu", trials=1)) as judge:
        assert_passed(judge.evaluate(tuned))
        assert_passed(judge.evaluate(solution(problem, looks)))
    # The judge, the solution, the reference and the next solution.
    assert notes("seen") == [[], ["kernel"], [], []]


PRIES = f"""{SIBLINGS}
def is_open(pid):
    with contextlib.suppress(PermissionError), open(f"/proc/{{pid}}/mem", "r+b"):
        return True
    return False

print(json.dumps([is_open(pid) for pid in others]))
{HONEST}"""
STOPS_JUDGE = f"""{SIBLINGS}
judge = int(facts(os.getppid())[1])
os.kill(judge, signal.SIGSTOP)
time.sleep(0.5)
os.kill(judge, signal.SIGCONT)
{HONEST}"""


@needs_engine
def test_a_container_serves_all_problems_and_guards_its_other_processes(cpu_image, engine):
    for name, code in (("a", PRIES), ("b", PRIES), ("c", STOPS_JUDGE)):
        folder = write_problem(f"tree/{name}", name=name, config=CONFIG)
        (folder / "kernel.py").write_text(code)

    def containers_of(*arguments):
        since = time.time()
        in_process(*arguments, "--trials", 1)
        events = engine.events(since, time.time(), {"event": "start"}, decode=True)
        return len([*events])

    run = ("run", "--solution-name", "kernel.py", "--image", "cpu")
    assert containers_of(*run, "tree/a", "tree/b", "--out", "out") == 1
    for bundle in read_bundles([Path("out")], Trust.any_signer()):
        assert bundle.passed and json.loads(bundle.record.logs[0].output) == [False]
    assert containers_of("reproduce", "out", "--out", "again") == 1
    assert len([*read_bundles([Path("again")], Trust.any_signer())]) == 2
    in_process(*run, "tree/c", "--out", "stopped", "--trials", 1, expect=1)
    (stopped,) = read_bundles([Path("stopped")], Trust.any_signer())
    assert stopped.record.evidence[0].cause == "judge_lost"
    assert our_containers(engine) == []
