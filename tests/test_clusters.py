"""A real one-node Slurm and real Apptainer. `.ci/slurm` starts the cluster."""

import json
import os
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

from solbench_repro.bundle.keys import default_key_path, generate_key
from solbench_repro.campaign import SlurmOptions
from solbench_repro.errors import InputError
from solbench_repro.evaluation.executors.slurm import shares_of
from solbench_repro.image.sif_store import find_sif
from support.campaigns import bundles, loads, summary, write_tree
from support.engines import needs_engine
from support.problems import cli, command, missing, program, wait_until

RUN = ("run", "tree", "--solution-name", "kernel.py", "--out", "out", "--trials", 1)
ON_SLURM = (*RUN, "--executor", "slurm", "--partition", "main", "--time", "0:10:00")
EXPLORER = """\
import json, os, socket
print(json.dumps({
    "interfaces": [name for _, name in socket.if_nameindex()],
    "host_files": [os.path.exists(path) for path in HOST_FILES],
    "writable": [os.access(f, os.W_OK) for f in ("/opt/solbench", "/solbench", "/tmp")],
    "secret": "API_TOKEN" in os.environ,
}))
def run(x, weight):
    return x @ weight
"""


def slurm(*arguments):
    return subprocess.run(
        list(map(str, arguments)), capture_output=True, text=True, check=True
    ).stdout


@pytest.fixture
def cluster():
    if not os.environ.get("SOLBENCH_TEST_SLURM"):
        missing("SOLBENCH_TEST_SLURM does not say that SLURM_CONF names a cluster for the tests")


@needs_engine
def test_a_campaign_on_the_cpu_image_through_slurm_and_apptainer(cluster, cpu_image, tmp_path):
    program("apptainer")
    no_docker = {"DOCKER_HOST": f"unix://{tmp_path}/absent.sock"}
    run = (*ON_SLURM, "--image", "cpu", "--runtime", "apptainer")
    write_tree("p1", "p2", "p3")
    host_files = [str(default_key_path()), str(Path.home() / ".cache"), __file__]
    for kernel in Path("tree").glob("*/kernel.py"):
        kernel.write_text(f"HOST_FILES = {host_files}\n{EXPLORER}")
    assert "image load" in cli(*run, env=no_docker, expect=3).stderr

    leaks = {"API_TOKEN": "1", "APPTAINERENV_API_TOKEN": "1", "APPTAINER_BIND": __file__}
    assert "Converting" in cli(*run, "--jobs", 2, "-v", env=leaks, expect=0).stderr
    assert "3 of 3 bundles passed" in cli("verify", "out", expect=0).stdout
    shared = [file for file in Path("out").rglob("*") if file.is_file()]
    assert not [file for file in shared if bytes(Path.cwd()) in file.read_bytes()]
    for bundle in bundles():
        runtime = bundle.predicate.setup.runtime
        assert (runtime.name, runtime.image.digest) == ("apptainer", cpu_image["digest"])
        assert json.loads(bundle.record.logs[0].output) == {
            "interfaces": ["lo"],
            "host_files": [False] * 3,
            "writable": [False, False, True],
            "secret": False,
        }

    again = cli(*run, env=no_docker, expect=0)
    assert "3 reused" in again.stdout and "Submitted" not in again.stderr
    rerun = (
        "reproduce",
        "out/bundles/p1/kernel.zip",
        "--runtime",
        "apptainer",
        "--margin",
        100_000,
    )
    cli(*rerun, env=no_docker, expect=0)
    with find_sif(cpu_image["digest"]).path.open("ab") as sif:
        sif.write(b"!")
    assert "is not the file that was converted" in cli(*run, expect=3).stderr
    find_sif(cpu_image["digest"]).path.unlink()


@needs_engine
def test_it_survives_preemption_and_its_shell_and_needs_no_key(cluster):
    gate = Path("gate").absolute()
    write_tree(
        "p1", "p2", prelude=f"while not pathlib.Path({str(gate)!r}).exists(): time.sleep(0.05)"
    )
    generate_key(key := Path("key"), passphrase="hidden from the nodes")
    run = (*ON_SLURM, "--device", "cpu", "--jobs", 1, "--key", key)
    secret = {"SOLBENCH_REPRO_KEY_PASSPHRASE": "hidden from the nodes"}
    with subprocess.Popen(command(*run), env=os.environ | secret) as shell:
        wait_until(loads)
        shell.kill()
    (job,) = json.loads(Path("out/.campaign/slurm/jobs.json").read_text())
    logs = os.environ["XDG_DATA_HOME"]
    for process in slurm("pgrep", "-f", f"submitit.core._submit {logs}").split():
        assert b"hidden" not in Path("/proc", process, "environ").read_bytes()
    assert "2 queued" in cli(*run, "--detach", env=secret, expect=0).stdout

    key.rename("away")
    slurm("srun", "--partition", "urgent", "--cpus-per-task", 2, "touch", gate)
    wait_until(lambda: len(list(Path("out/.campaign/slurm/results").glob("*.json"))) == 2)
    assert "Restarts=1" in slurm("scontrol", "show", "job", job)
    Path("away").rename(key)
    assert "Submitted" not in cli(*run, env=secret, expect=0).stderr
    assert [bundle.passed for bundle in bundles()] == [True, True]
    assert loads() == {"p1": 2, "p2": 1}


@needs_engine
@pytest.mark.slow
def test_an_evaluation_that_no_job_is_long_enough_for_ends_and_the_others_run(cluster):
    write_tree("p1", prelude="time.sleep(500)")
    write_tree("p2")
    cli(*ON_SLURM, "--device", "cpu", "--jobs", 1, "--time", 3, expect=3)
    assert summary()["p1"]["state"] == "not_run" and summary()["p2"]["passed"] == 1
    assert "Give it more with --time" in summary()["p1"]["failure_reasons"][0]
    assert loads() == {"p1": 1, "p2": 1}


@needs_engine
def test_a_job_uses_the_gpu_that_slurm_assigned(cluster, gpus):
    gpus.add("h100", vbios="taken"), gpus.add("h100", vbios="assigned")
    (hooks := Path("hooks").absolute()).mkdir()
    (hooks / "sitecustomize.py").write_text(
        "import os, runpy\nif 'SLURM_JOB_ID' in os.environ:\n"
        f"    runpy.run_path({str(Path(__file__).with_name('support') / 'judge_on_cpu.py')!r})\n"
    )
    gpus.env["PYTHONPATH"] = str(hooks)
    write_tree("p1")
    other = slurm("sbatch", "--parsable", "--gres", "gpu:1", "--wrap", "sleep 600").strip()
    try:
        gpus.cli(*ON_SLURM, "--cpus-per-task", 1, expect=0)
    finally:
        slurm("scancel", other)
    assert [bundle.predicate.setup.gpu.vbios for bundle in bundles()] == ["assigned"]


@needs_engine
def test_what_slurm_or_a_node_refuses_is_reported(cluster):
    write_tree("p1")
    run = (*RUN, "--executor", "slurm", "--cpus-per-task", 1)
    assert "nvalid partition" in cli(*run, "--partition", "absent", expect=3).stderr
    cli(*run, "--clocks", "verify", "--sm-clock", 1, expect=3)
    assert summary()["p1"]["state"] == "not_run" and "GPU" in summary()["p1"]["failure_reasons"][0]


def test_the_solutions_of_a_problem_share_a_job():
    def shares(jobs, **counts):
        slots = [f"{name}/{number}" for name, count in counts.items() for number in range(count)]
        found = shares_of({slot: SimpleNamespace(slot=slot) for slot in slots}, jobs)
        assert sorted(key for share in found for key in share) == sorted(slots)
        return ["".join(key[0] for key in share) for share in found]

    assert shares(16, a=3) == ["aaa"]
    assert shares(2, a=1, b=2, c=3) == ["ccc", "bba"]
    assert shares(16, a=52) == ["a" * 50, "aa"]


def test_times_and_text_for_sbatch():
    forms = ("90", "89:01", "1:30:00", "0-1:30", "2-0")
    assert [SlurmOptions(time=form).minutes for form in forms] == [90] * 4 + [2880]
    for bad in ({"time": "1h"}, {"account": "a\n#SBATCH --x"}, {"sbatch": {"a b": "c"}}):
        with pytest.raises(InputError):
            SlurmOptions(**bad)
