"""`--host`, through a real sshd, as another user."""

import json
import os
import pwd
import shutil
import signal
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from solbench_repro.bundle import Trust, verify_bundle
from solbench_repro.bundle.keys import default_key_path
from solbench_repro.doctor import examine_host
from solbench_repro.errors import MachineError
from solbench_repro.evaluation import Limits, RunOptions, evaluate
from solbench_repro.evaluation.executors import LoadedAssignment
from solbench_repro.evaluation.executors.unsigned import decode_result, encode_result
from solbench_repro.problem import Problem, Solution, load_problem, load_solution
from solbench_repro.remote import bootstrap, frames
from solbench_repro.remote.calls import decode, encode
from support.bundles import unzip
from support.campaigns import CONFIG, summary
from support.problems import ROOT, cli, command, wait_until, write_problem
from support.sshd import HOST, USER, make_key

RUN = ["run", "problem", "--trials", "1", "--bundle", "b.zip"]
# It waits for as long as the file `hold` is there.
KERNEL = """\
import os, time
print(os.getuid(), os.access({key!r}, os.R_OK))
while {holds} and os.path.exists({hold!r}):
    open({started!r}, "w").close()
    time.sleep(0.05)
def run(x, weight):
    return x @ weight
"""
# The far side hands over an honest result of an earlier run, after `change`.
FORGER = """\
from dataclasses import replace
from solbench_repro.evaluation.executors import LoadedAssignment, local, unsigned
def measure(run):
    assignment = LoadedAssignment(run.problem, run.solution)
    it = unsigned.decode_result(open({file!r}, "rb").read(), assignment)
    setup, (first, *others) = it.setup, it.evidence
    return {change}
local.measure = measure
"""
# It says that it is ready, and then sends `data`.
BABBLER = """\
import sys
sys.stdin.buffer.readline()
sys.stdout.buffer.write({data})
sys.stdout.flush()
sys.stdin.buffer.read()
sys.exit()
"""
CALL_LOG = """\
from solbench_repro.remote import serving
log, answer = open({file!r}, "w"), serving._answer
serving._answer = lambda call, at: print(call.decode(), file=log, flush=True) or answer(call, at)
"""
# It stops the process of the test's sshd that serves this login.
STALLER = """\
import os, pathlib, signal, sys
pathlib.Path({file!r}).write_text(str(os.getppid()))
os.kill(os.getppid(), signal.SIGSTOP)
sys.exit()
"""
GREETING = "print('A login script says hello.', end='')"
READY = b"solbench-repro: connected\nsolbench-repro: ready\n"


@pytest.fixture(autouse=True)
def problem(in_own_folder):
    return write_problem("problem", config=CONFIG)


def write_kernel(far, path="kernel.py", *, holds=False):
    hold, started = far.home / "hold", far.home / "started"
    hold.touch()
    places = {"key": str(default_key_path()), "hold": str(hold), "started": str(started)}
    Path(path).write_text(KERNEL.format(holds=holds, **places))
    return started


def signed(path="b.zip"):
    return verify_bundle(Path(path), Trust.own_key())


def ssh_of(process):
    (child,) = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
    return int(child)


@pytest.fixture
def far_gpu(far, gpus, standin_library):
    """A stand-in B200 that the far side's user may lock. Returns it, and the flags to reach it."""
    gpus.folder = far.home / "gpus"
    gpus.folder.mkdir()
    gpu = gpus.add("b200")
    gpu.folder.chmod(0o777)
    library = shutil.copytree(standin_library, far.home / "nvml")
    Path(library).chmod(0o755)
    far.set_environment(
        LD_PRELOAD=library / "libnvidia-ml.so.1",
        STANDIN_NVML=gpus.folder,
        SOLBENCH_REPRO_LOCK_DIR=far.home,
        PATH=f"{library}:/usr/bin:/bin",
    )
    prelude = f'import runpy; runpy.run_path("{far.sshd.checkout}/tests/support/judge_on_cpu.py")'
    return gpu, [*far.flags(prelude), "--clocks", "lock"]


def test_a_run_is_measured_there_and_signed_here(far, far_gpu, monkeypatch):
    write_kernel(far)
    logins, (gpu, flags) = far.sshd.logins(), far_gpu
    monkeypatch.setenv("SOLBENCH_REPRO_READONLY_GPU", "0")
    done = cli(*RUN, "--solution", "kernel.py", *flags, "-v", expect=0)
    assert "measured remotely" in done.stdout and "Timing: solution trial 1 of 1" in done.stderr
    assert far.sshd.logins() == logins + 1
    bundle = signed()
    assert bundle.passed and bundle.predicate.setup.remote and bundle.predicate.setup.clocks.held
    assert bundle.record.logs[0].output.split() == [str(pwd.getpwnam(USER).pw_uid), "False"]
    files = unzip("b.zip")
    del files["solution/solution.json"]
    text = b"".join(files.values()).decode() + bundle.predicate.model_dump_json()
    assert not any(name in text for name in (HOST, USER, "127.0.0.1", str(far.home)))

    rerun = ["reproduce", "b.zip", "--trials", 2, "--margin", 1000, "--bundle", "rerun.zip"]
    assert cli(*rerun, *flags).returncode in (0, 4)
    assert signed("rerun.zip").predicate.setup.remote and signed("rerun.zip").replication
    assert far.sshd.logins() == logins + 2
    assert gpu.changes == ["sm_lock=1500", "memory_lock=3996", "sm_lock=0", "memory_lock=0"] * 2
    assert far.sshd.processes() == []


def test_doctor_and_profile_examine_the_far_side(far, far_gpu, bundle):
    gpu, flags = far_gpu
    found = json.loads(cli("doctor", "--image", "b200-v1.1", *flags[:4], "--json", expect=0).stdout)
    found = {item["item"]: item["found"] for item in found}
    assert (found["GPU"], found["Image"]) == ("GPU 0 (NVIDIA B200)", "not installed")
    assert "READONLY_GPU is set" in found["Clocks"]
    assert "torch" in cli("doctor", bundle, *flags[:4], expect=0).stdout
    assert f"On {HOST}: The clocks" in cli(*RUN, *flags, expect=3).stderr
    assert gpu.changes == []

    profile = ["profile", "problem", "--device", "cpu", *flags[:4]]
    kernels = json.loads(cli(*profile, "-o", "t.json", "--json", expect=0).stdout)["kernels"]
    assert "aten::matmul" in [kernel["name"] for kernel in kernels]
    assert json.loads(Path("t.json").read_text())["traceEvents"]


def test_a_campaign_resumes_after_a_killed_connection(far):
    for name in "abc":
        folder = write_problem(Path("tree", name), config=CONFIG, name=name)
        started = write_kernel(far, folder / "kernel.py", holds=name == "b")
    (folder / "kernel.py").write_text("def run(x, weight):\n    return x\n")
    run = ["run", "tree", "--solution-name", "kernel.py", "--trials", 1, "--out", "out"]
    with subprocess.Popen(command(*run, *far.flags()), stderr=subprocess.PIPE, text=True) as near:
        wait_until(lambda: started.exists() and Path("out/bundles/a/kernel.zip").exists())
        os.kill(ssh_of(near), signal.SIGKILL)
        assert "a campaign resumes" in near.stderr.read()
    assert near.returncode == 3
    wait_until(lambda: not far.sshd.processes())

    (far.home / "hold").unlink()
    assert "2 passed, 1 failed; 1 reused" in cli(*run, *far.flags(), expect=1).stdout
    assert summary()["a"]["digest"] == signed("out/bundles/a/kernel.zip").digest
    cli("verify", "out", expect=0)


def test_a_campaigns_round_trips_do_not_grow_with_its_tasks(far):
    for name in "ab":
        write_problem(Path("tree", name), config=CONFIG, name=name)
    flags = far.flags(CALL_LOG.format(file=str(log := far.home / "calls")))
    for ending in ("2 passed", "2 reused"):
        assert ending in cli("run", "tree", "--trials", 1, "--out", "out", *flags, expect=0).stdout
        called = [json.loads(line)[0]["function"] for line in log.read_text().splitlines()]
        assert "evaluate_there" in called and len(set(called)) == len(called)


def test_a_cache_that_cannot_be_written_there_is_no_fault_of_the_files(far):
    (shelf := far.home / ".cache/solbench-repro/received").mkdir(parents=True)
    shelf.parent.chmod(0o777)
    said = cli("run", "problem", "--out", "out", *far.flags(), expect=3).stderr
    assert f"On {HOST}: Cannot write to {shelf}." in said


def test_a_network_that_falls_silent_during_the_start_is_given_up(far, evaluation, monkeypatch):
    monkeypatch.setattr(frames, "SILENCE_SECONDS", 4)
    server = far.home / "server"
    try:
        with pytest.raises(MachineError, match="not responding"):
            evaluate_far(far, STALLER.format(file=str(server)), evaluation)
    finally:
        os.kill(int(server.read_text()), signal.SIGCONT)


@pytest.mark.parametrize("ending", ["ctrl-c", "killed", "silent"])
def test_a_lost_connection_ends_the_work_and_restores_the_clocks(ending, far, far_gpu):
    (gpu, flags), started = far_gpu, write_kernel(far, holds=True)
    if ending == "silent":
        quick = "from solbench_repro.remote import frames; frames.SILENCE_SECONDS = 8"
        python = Path(flags[3])
        python.write_text(python.read_text().replace("import runpy;", f"{quick}; import runpy;"))
    run = command(*RUN, "--solution", "kernel.py", *flags)
    env = os.environ | {"SOLBENCH_REPRO_READONLY_GPU": "0"}
    with subprocess.Popen(run, env=env, start_new_session=True) as near:
        wait_until(started.exists)
        assert gpu.locks == (1500, 3996)
        if ending == "ctrl-c":
            os.killpg(near.pid, signal.SIGINT)
            assert near.wait() == 130 and gpu.locks == (0, 0)
        else:
            ssh = ssh_of(near)
            os.kill(ssh, signal.SIGSTOP if ending == "silent" else signal.SIGKILL)
            wait_until(lambda: gpu.locks == (0, 0))
            if ending == "silent":
                os.kill(ssh, signal.SIGCONT)
            assert near.wait() == 3
    wait_until(lambda: not far.sshd.processes())
    assert not Path("b.zip").exists()


def test_tensors_are_sent_once(far):
    import torch
    from safetensors.torch import save_file

    stored = {"type": "safetensors", "path": "w.safetensors", "tensor_key": "w"}
    write_problem("problem", workload={"inputs": {"weight": stored}}, config=CONFIG)
    save_file({"w": torch.eye(64), "more": torch.zeros(2**20)}, "problem/w.safetensors")
    assert "Sending w.safetensors" in cli(*RUN, *far.flags(GREETING), "-v", expect=0).stderr
    Path("kernel.py").write_text("def run(x, weight):\n    raise ValueError('mine')\n")
    again = cli(
        "profile", "problem", "--solution", "kernel.py", *far.flags(), "-v", expect=1
    ).stderr
    assert "Sending" not in again and "ValueError: mine" in again


def test_a_first_use_installs_the_release_for_a_python_without_pip(far):
    far.use_bare_python()
    first = cli("doctor", "--host", HOST, "-v", expect=3)
    assert "Installing its libraries" in first.stderr and "miss  torch" in first.stdout
    kept = far.home / ".local/share/solbench-repro/remote"
    assert sorted(path.name.partition("-")[0] for path in kept.iterdir()) == ["libraries", "tool"]
    # With a file missing, the far side's evaluator has another digest, and no result is signed.
    (sent,), ours = kept.glob("tool-*"), ROOT / "toolkit"
    wanted = [it for it in ours.glob("solbench_repro/**/*.*") if it.suffix != ".pyc"]
    assert [it for it in wanted if not (sent / it.relative_to(ours)).is_file()] == []
    again = cli(*RUN, "--host", HOST, "-v", expect=3).stderr
    assert "pass --image" in again and "Sending this" not in again and "Installing" not in again


@pytest.mark.slow
def test_a_bare_host_gets_the_pinned_stack_from_a_recipe_of_ours(far):
    far.use_bare_python()
    Path("mine.toml").write_text(
        'extends = "cpu"\nlanguages = ["pytorch"]\n[pip]\neinops = "==0.8.1"\n'
    )
    cli("image", "lock", "mine.toml", expect=0)
    run = [*RUN, "--host", HOST, "--image", "mine.toml"]
    assert "not installed yet" in cli(*run, expect=0).stderr
    runtime = signed().predicate.setup.runtime
    assert (runtime.name, runtime.pinned, runtime.image.name) == ("native", True, "mine")
    assert "nstalling" not in cli(*run, "--force", expect=0).stderr


@pytest.mark.slow
def test_a_host_whose_python_is_too_old_gets_a_newer_one(far, monkeypatch):
    far.use_bare_python()
    too_old = "\n_OLDEST, _NEWER_PYTHONS = (3, 12), ()\n"
    Path("bootstrap.py").write_text(Path(bootstrap.__file__).read_text() + too_old)
    monkeypatch.setattr(bootstrap, "__file__", "bootstrap.py")
    assert [found.found for found in examine_host(HOST, image="cpu")] == ["not installed"]
    assert list(far.home.glob(".local/share/solbench-repro/remote/libraries-*-cpython-312"))


def test_a_changed_host_key_is_refused(far):
    Path("known").write_text(f"{HOST} {make_key(Path('other').absolute())}")
    ssh = {"SOLBENCH_REPRO_SSH": f"{os.environ['SOLBENCH_REPRO_SSH']} -o UserKnownHostsFile=known"}
    logins = far.sshd.logins()
    refusal = cli(*RUN, *far.flags(), env=ssh, expect=3).stderr
    assert "HOST IDENTIFICATION HAS CHANGED" in refusal and far.sshd.logins() == logins


def test_a_far_side_that_cannot_start_names_the_cause(far):
    other = "from solbench_repro.remote import release; release.release_digest = lambda: ''"
    assert "other code than this release" in cli(*RUN, *far.flags(other), expect=3).stderr
    absent = cli(*RUN, "--host", HOST, "--remote-python", "/no such/python", expect=3)
    assert "/no such/python" in absent.stderr and "python3 on the PATH" in absent.stderr
    assert "is no host" in cli(*RUN, "--host=-oProxyCommand=true", expect=2).stderr
    assert "needs a host" in cli(*RUN, "--remote-python", "python", expect=2).stderr


def evaluate_far(far, prelude, evaluation):
    _, host, _, python = far.flags(prelude)
    options = RunOptions(device="cpu", trials=3, host=host, remote_python=python)
    return evaluate(evaluation.problem, evaluation.solution, options)


def frame(kind, payload):
    return READY + bytes([kind]) + len(payload).to_bytes(4, "big") + payload


@pytest.mark.parametrize(
    ("data", "words"),
    [
        ("b'y\\n' * 10**5", "does not answer as solbench-repro does"),
        (READY + b"\xffrubbish", "no message"),
        (READY + bytes([frames.Frame.RETURN]) + b"\xff" * 4, "over 32 MiB"),
        (frame(frames.Frame.RETURN, b"[" * 5000), "cannot be read"),
        (frame(frames.Frame.REPORT, b'[{"method": "paused", "text": ""}]'), "cannot be read"),
        (frame(frames.Frame.CALL, b""), "not asked for"),
        (READY, "silent for 1 s"),
    ],
    ids=["flood", "noise", "huge", "deep", "method", "call", "silence"],
)
def test_rubbish_is_the_machines_fault(data, words, far, evaluation, monkeypatch):
    monkeypatch.setattr(frames, "SILENCE_SECONDS", 1 if data == READY else 60)
    with pytest.raises(MachineError, match=words):
        evaluate_far(far, BABBLER.format(data=data), evaluation)


@pytest.mark.parametrize(
    "change",
    [
        "it",
        "replace(it, attachments={'solution/solution.json': b'{}'})",
        "replace(it, attachments={'evidence/traces.jsonl': b''})",
        "replace(it, evidence=others)",
        "replace(it, evidence=[first.model_copy(update={'trials': first.trials[1:]}), *others])",
        "replace(it, setup=setup.model_copy(update={'harness_version': '9'}))",
    ],
    ids=["honest", "solution", "traces", "workload", "trial", "release"],
)
def test_a_result_that_does_not_hold_together_is_not_signed(change, far, evaluation):
    (far.home / "result").write_bytes(encode_result(evaluation))
    forger = FORGER.format(file=str(far.home / "result"), change=change)
    if change == "it":
        assert evaluate_far(far, forger, evaluation).evidence == evaluation.evidence
        return
    with pytest.raises(MachineError, match="not signed"):
        evaluate_far(far, forger, evaluation)


def test_options_problems_and_results_travel_whole(evaluation):
    options = RunOptions(image="cpu", precision=1.5, limits=Limits(processes=7), strict=True)
    assert decode(RunOptions, encode(RunOptions, options)) == options

    for name in ("rmsnorm", "gemm", "histogram"):
        problem = load_problem(ROOT / "problems" / name)
        inputs = problem, load_solution(problem)
        kind = tuple[Problem, Solution]
        assert decode(kind, encode(kind, inputs)) == inputs
    spelled = load_problem(write_problem("p", workload={"tolerance": {"max_rtol": 0.01}}))
    tolerance = decode(Problem, encode(Problem, spelled)).cases[0].workload.tolerance
    assert tolerance.model_fields_set == {"max_rtol"}

    whole = replace(evaluation, attachments={"evidence/bytes": b"\xff\x00"})
    assignment = LoadedAssignment(whole.problem, whole.solution)
    assert decode_result(encode_result(whole), assignment) == whole
