"""One judge for many solutions: what they share, and what none can leave for the next."""

import json
import subprocess
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest

from solbench_repro.bundle import Trust, read_bundles, verify_bundle
from solbench_repro.errors import InputError, MachineError
from solbench_repro.evaluation import RunOptions, warm_judge
from solbench_repro.evaluation.executors import LoadedAssignment
from solbench_repro.evaluation.executors.pool import TaskQueue
from solbench_repro.evaluation.shared_measurements import SharedMeasurements
from solbench_repro.evaluation.workload_state import WorkloadState
from solbench_repro.gpu.reservation import reserve
from solbench_repro.gpu.sensors import Stopwatch
from solbench_repro.problem import load_problem, load_solution
from solbench_repro.record.yardsticks import Calibration, Ceilings
from solbench_repro.sandbox.wire.plans import Role
from support.problems import assert_passed, causes, in_process, write_problem

CONFIG = {"warmup_runs": 0, "iterations": 10}
HONEST = "def run(x, weight):\n    return x @ weight\n"
WRONG = "def run(x, weight):\n    return x\n"
PLACES = """\
import json, os, pathlib, resource
scratch = pathlib.Path(os.environ["HOME"]).parents[1]
(judges,) = scratch.glob("judge-*")
mailboxes = [path for path in judges.glob("tmp*") if path.is_file()]
"""
LOOKS = f"""{PLACES}
print(json.dumps({{
    "spawner": os.getppid(),
    "nice": os.nice(0),
    "files": resource.getrlimit(resource.RLIMIT_NOFILE),
    "left": [path.name for path in scratch.rglob("left*")],
    "mail": any(any(path.read_bytes()) for path in mailboxes),
}}))
{HONEST}"""
LITTERS = f"""{PLACES}
for folder in (scratch, judges, judges / "tmpdir", pathlib.Path(os.environ["HOME"])):
    (folder / "left").write_text("for the next")
{HONEST}"""


def solution(problem, code, name="kernel"):
    (path := Path(f"{name}.py")).write_text(code)
    return load_solution(problem, path)


def looks(judge, problem):
    (first, *_) = judge.check(solution(problem, LOOKS))
    assert first.passed, first.log
    return json.loads(first.log.output)


@pytest.fixture
def problem():
    return load_problem(write_problem("problem", sizes=(2, 3), config=CONFIG))


def test_solutions_share_the_references_timing_and_nothing_else(problem, key):
    half_right = "def run(x, weight):\n    return x @ weight if len(x) == 2 else x\n"
    with warm_judge(problem, RunOptions(device="cpu", trials=2, timeout=1.5)) as judge:

        def evaluated(code):
            return judge.evaluate(solution(problem, code))

        clean = looks(judge, problem)
        assert (clean["left"], clean["mail"]) == ([], False)
        first = evaluated(half_right)
        assert causes(first) == [None, "wrong_values"]
        assert causes(evaluated("import os\nos.abort()")) == ["crashed"] * 2
        assert causes(evaluated("while True: pass")) == ["timeout"] * 2
        second = evaluated(LITTERS)
        assert_passed(second)
        assert_passed(evaluated(LITTERS))
        assert looks(judge, problem) == clean

        # What cannot be undone costs a new judge, but no new timing.
        assert_passed(evaluated(f"import os\nos.setpriority(0, os.getppid(), 19)\n{HONEST}"))
        renewed = looks(judge, problem)
        assert renewed["spawner"] != clean["spawner"]
        assert renewed | {"spawner": 0} == clean | {"spawner": 0}
        last = judge.run(solution(problem, HONEST), key)

    signed = verify_bundle(last.bundle, Trust.any_signer()).record.evidence
    assert [it.reference_trials for it in signed] == [it.reference_trials for it in second.evidence]
    assert signed[0].reference_trials == first.evidence[0].reference_trials != []
    assert signed[0].reference_calls < first.evidence[0].reference_calls
    assert len({first.nonce, second.nonce, last.evaluation.nonce}) == 3
    with pytest.raises(InputError, match="closed"):
        judge.check(last.evaluation.solution)


def test_a_judge_stays_warm_over_ssh(problem, far, key):
    _, host, _, python = far.flags()
    options = RunOptions(device="cpu", trials=1, host=host, remote_python=python, dump=Path("d"))
    logins = far.sshd.logins()
    with warm_judge(problem, options) as judge:
        clean = looks(judge, problem)
        first = judge.evaluate(solution(problem, LITTERS))
        assert [one.cause for one in judge.check(solution(problem, WRONG))] == ["wrong_values"] * 2
        Path("d/matmul-kernel-0.safetensors").unlink()
        (second,) = (it.evaluation for it in judge.run_many([solution(problem, HONEST)], key))
        assert looks(judge, problem) == clean
    assert [path.name for path in Path("d").iterdir()] == ["matmul-kernel-1.safetensors"]
    assert second.setup.remote and far.sshd.logins() == logins + 1
    assert first.evidence[0].reference_trials == second.evidence[0].reference_trials != []
    assert far.sshd.processes() == []


def test_a_campaign_ranks_its_candidates_against_one_timing_of_the_reference(problem, gpus):
    gpus.add("b200")
    for name in ("k1", "k2"):
        Path(name).mkdir()
        Path(name, "kernel.py").write_text(f"# {name}\n{HONEST}")
    files = ("--solution", "k1/kernel.py", "--solution", "k2/kernel.py")
    flags = ("--trials", 1, "--clocks", "lock", "--out", "out", "--results-json")
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with gpus.start("run", "problem", *files, "--solution", "no.py", *flags, **streams) as process:
        printed, table = process.communicate()
    assert process.returncode == 1 and "fastest" in table
    first, second = bundles = list(read_bundles([Path("out")], Trust.any_signer()))
    assert [bundle.predicate.solution for bundle in bundles] == ["k1/kernel", "k2/kernel"]

    *results, refused = json.loads(printed)
    assert [it["solution"] for it in results] == ["k1_kernel", "k2_kernel"]
    assert [it["digest"] for it in results] == [first.digest, second.digest]
    by_latency = sorted(results, key=lambda it: it["latency_ns"])
    assert [it["standing"]["rank"] for it in by_latency] == [1, 2]
    assert (refused["state"], refused["passed"]) == ("refused", False)

    ours, theirs = (bundle.record.evidence[0] for bundle in (first, second))
    assert ours.reference_trials == theirs.reference_trials != []
    assert second.predicate.setup.clocks.held
    with second.files() as members:
        lines = members["evidence/telemetry.jsonl"].read().splitlines()
    times = {json.loads(line)["time_s"] for line in lines}
    assert (
        times >= set(ours.reference_trials[0].window_s) and ours.trials[0].window_s[0] not in times
    )


def test_one_command_gives_a_loop_what_it_needs(problem):
    for name, code in (("k1", WRONG), ("k2", HONEST)):
        Path(name).mkdir()
        Path(name, "kernel.py").write_text(code)
    files = ("--solution", "k1/kernel.py", "--solution", "k2/kernel.py")
    run = ("run", "problem", *files, "--device", "cpu", "--trials", 1, "--results-json")
    done = in_process(*run, "-o", "traces.jsonl", expect=1)
    wrong, right = json.loads(done.stdout)
    assert (wrong["solution"], wrong["passed"], wrong["latency_ns"]) == ("k1/kernel", False, None)
    assert wrong["results"][0]["cause"] == "wrong_values" and wrong["results"][0]["message"]
    signed = verify_bundle(Path(right["bundle"]), Trust.any_signer())
    assert (right["solution"], right["digest"]) == ("k2/kernel", signed.digest)
    assert right["results"][1]["latency_ns"] == signed.record.evidence[1].latency.ns
    assert len(Path("traces.jsonl").read_text().splitlines()) == 4
    assert "both print" in in_process(*run, "--json", expect=2).stderr


def test_a_gpu_that_this_thread_holds_is_not_waited_for(monkeypatch, tmp_path):
    monkeypatch.setenv("SOLBENCH_REPRO_LOCK_DIR", str(tmp_path))
    card = SimpleNamespace(uuid="GPU-standin")
    for _ in range(2):
        with reserve(card), pytest.raises(MachineError, match="open warm judge"), reserve(card):
            pass


def test_a_disturbed_or_outdated_timing_is_not_lent(evaluation):
    calm, other, _ = evaluation.evidence[0].trials
    disturbed = other.model_copy(update={"disturbances": ["power_cap"]})
    shared = SharedMeasurements(Stopwatch())

    def lent_after(*trials):
        (workload := WorkloadState(0, 0)).trials[Role.REFERENCE] = list(trials)
        shared.keep_reference(workload)
        shared.lend_reference(workload, 2)
        return workload.trials[Role.REFERENCE]

    assert [lent_after(calm, disturbed) for _ in range(3)] == [[calm], [calm], [calm, disturbed]]
    before = shared.ceilings = Ceilings(launch_ns=1, bandwidth_gb_per_s=1, matrix_tflop_per_s=1)
    shared.note_calibration(Calibration(before=before, after=before))
    assert lent_after() == [calm, disturbed] and shared.ceilings
    slower = before.model_copy(update={"matrix_tflop_per_s": 0.8})
    shared.note_calibration(Calibration(before=before, after=slower))
    assert lent_after() == [] and shared.ceilings is None


def test_a_worker_keeps_to_its_problem_and_helps_once_no_other_is_free():
    tasks = [LoadedAssignment(None, None, slot) for slot in ("a/1", "a/2", "a/3", "a/4", "b/1")]
    queue = TaskQueue(tasks, threading.Event())
    for task in (tasks[0], tasks[4], *tasks[1:4]):
        queue.release(task)
    taken = [queue.take(worker).slot for worker in ("one", "one", "two", "two", "one")]
    assert taken == ["a/1", "a/2", "b/1", "a/3", "a/4"] and queue.take("two") is None
