"""Locking, verifying and watching clocks, through nvidia-ml-py and a stand-in for its library."""

import json
import signal
import subprocess
from pathlib import Path

import pytest

from solbench_repro.bundle import Trust, load_signing_key, verify_bundle
from solbench_repro.bundle.writing import sign_files
from solbench_repro.errors import DamagedBundleError
from support.bundles import unzip
from support.problems import cli, wait_until, write_problem

RUN = ["run", "problem", "--solution", "kernel.py", "--trials", "1", "--bundle", "b.zip"]
LOCKED_RUN = [*RUN, "--clocks", "lock"]
# It counts inputs, since an untimed repeat of the last call comes before each call.
THROTTLED_ONCE = """\
import pathlib, time
seen = set()
def run(x, weight):
    before = len(seen)
    seen.add(tuple(x.flatten().tolist()))
    if before == {earlier_calls} < len(seen):
        time.sleep(0.02)
        pathlib.Path({counter!r}).write_text(str(time.monotonic_ns()))
    return x @ weight
"""


@pytest.fixture(autouse=True)
def problem(in_own_folder):
    write_problem("problem", config={"benchmark_reference": False})
    write_kernel("pass")


def write_kernel(statement):
    Path("kernel.py").write_text(
        "import itertools, os, pathlib, time\ncalls = itertools.count()\n"
        f"def run(x, weight):\n    call = next(calls)\n    {statement}\n    return x @ weight\n"
    )


def disturb(gpu, name, value, *, times=None):
    """Have the GPU show `value` from the 20th to the 50th call of each trial, or of the first."""
    file, mark = str(gpu.folder / name), str(Path("disturbed").resolve())
    once = f"and not os.path.exists({mark!r})" if times == 1 else ""
    Path("kernel.py").write_text(
        "import itertools, os, pathlib, time\ncalls = itertools.count()\n"
        f"def show(value):\n    pathlib.Path({file!r}).write_text(str(value))\n"
        "def run(x, weight):\n    call = next(calls)\n"
        f"    if call == 20 {once}: show({value})\n"
        f"    if 12 <= call < 50: time.sleep(0.01)\n"
        f"    if call == 50 and {name != 'power_capped_ns'}: show(0)\n"
        f"    if call == 50: pathlib.Path({mark!r}).touch()\n"
        "    return x @ weight\n"
    )


def hang():
    started = Path("started").resolve()
    write_kernel(f"pathlib.Path({str(started)!r}).touch(); time.sleep(600)")
    return started


def result():
    return verify_bundle(Path("b.zip"), Trust.any_signer())


def test_a_run_locks_its_own_gpu_alone_and_restores_it(gpus):
    other, chosen = gpus.add("b200"), gpus.add("b200")
    assert "clocks held at 1500 MHz" in gpus.cli(*LOCKED_RUN, "--gpu", "1", expect=0)
    assert chosen.changes == ["sm_lock=1500", "memory_lock=3996", "sm_lock=0", "memory_lock=0"]
    assert other.changes == []

    environment = result().record.manifests["manifests/environment.json"]["spec"]
    assert environment["settings"] == {
        "clocksLocked": True,
        "powerLimitWatts": 700,
        "persistenceMode": True,
        "eccEnabled": True,
    }
    assert environment["hardware"]["product"] == "NVIDIA B200"
    assert environment["hardware"]["memoryBytes"] == 80 << 30
    assert {"driver", "kernel", "framework"} <= environment["software"].keys()
    facts = environment["software"]["libraries"]
    assert (facts["gpu_vbios"], facts["gpu_mig"]) == ("1.0", "false")
    assert (facts["gpu_sm_clock_mhz"], facts["gpu_memory_clock_mhz"]) == ("1500", "3996")
    reading = json.loads(unzip("b.zip")["evidence/telemetry.jsonl"].splitlines()[0])
    assert (reading["sm_mhz"], reading["power_watts"], reading["temperature_c"]) == (1500, 120, 40)


@pytest.mark.parametrize("obstacle", ["permission", "readonly"])
def test_a_refused_lock_gives_both_remedies_before_any_download(obstacle, gpus):
    gpu = gpus.add("b200", denied=int(obstacle == "permission"))
    gpus.env["SOLBENCH_REPRO_READONLY_GPU"] = str(int(obstacle == "readonly"))
    output = gpus.cli("run", "--image", "b200-v1.1", "--runtime", "native", expect=3)
    assert all(words in output for words in ("clocks lock", "--clocks verify", "--clocks observe"))
    gpus.cli("clocks", "lock", expect=3)
    assert gpu.changes == []
    assert not Path(gpus.env["XDG_CACHE_HOME"]).exists()
    assert "no lock of ours" in gpus.cli("clocks", "status", expect=0)


def test_hoppers_memory_clock_is_only_observed(gpus):
    gpu = gpus.add("h100")
    assert "only observed" in gpus.cli(*LOCKED_RUN, "--memory-clock", "2619", expect=0)
    assert gpu.changes == ["sm_lock=1410", "sm_lock=0"]
    clocks = result().predicate.setup.clocks
    assert (clocks.sm_mhz, clocks.memory_mhz, clocks.held) == (1410, None, True)
    assert b'"memory_mhz": 2619' in unzip("b.zip")["evidence/telemetry.jsonl"]


def test_only_supported_clocks_are_set(gpus):
    gpu, _ = gpus.add("b200"), gpus.add("l40")
    assert "nearest are 1485, 1500, 1515" in gpus.cli(*LOCKED_RUN, "--sm-clock", "1501", expect=3)
    assert "no preset" in gpus.cli(*LOCKED_RUN, "--gpu", "GPU-standin-1", expect=3)
    assert gpu.changes == []
    gpus.cli("clocks", "lock", "--sm-clock", "1485", expect=0)
    assert gpu.locks == (1485, 3996)


def test_a_lock_that_does_not_take_is_undone(gpus):
    gpu = gpus.add("b200", sag=300)
    assert "runs at 1200 MHz" in gpus.cli(*LOCKED_RUN, expect=3)
    assert gpu.locks == (0, 0)


def test_an_administrator_locks_and_a_user_verifies(gpus):
    gpu = gpus.add("b200")
    assert "not locked at 1500 MHz" in gpus.cli(*RUN, "--clocks", "verify", expect=3)
    assert "locked by clocks lock" in gpus.cli("clocks", "lock", expect=0)
    changes = gpu.changes
    gpu.set(denied=1)
    assert "clocks held at 1500 MHz" in gpus.cli(*RUN, "--clocks", "verify", expect=0)
    assert gpu.changes == changes
    gpu.set(denied=0)
    gpus.cli(*LOCKED_RUN, "--sm-clock", "1200", "--force", expect=0)
    assert gpu.locks == (1500, 3996)
    gpus.cli("clocks", "reset", expect=0)
    assert gpu.locks == (0, 0)


def test_observing_is_the_default_and_changes_nothing(gpus):
    gpu = gpus.add("b200", reasons=0x1)
    assert "not at fixed clocks" in gpus.cli(*RUN, expect=0)
    assert gpu.changes == []
    assert not result().predicate.setup.clocks.held
    assert result().record.evidence[0].trials[0].disturbances == []


@pytest.mark.parametrize(
    ("name", "value", "reason"),
    [
        ("sag", 90, "clock_drift"),
        ("reasons", 0x40, "hardware_thermal"),
        ("power_capped_ns", "time.monotonic_ns()", "power_cap"),
        ("processes", 3, "foreign_process"),
    ],
)
def test_disturbed_trials_are_rerun_twice_and_then_flagged(name, value, reason, gpus):
    disturb(gpus.add("b200"), name, value)
    assert reason.replace("_", " ") in gpus.cli(*LOCKED_RUN, expect=0)
    evidence = result().record.evidence[0]
    assert "disturbed" in evidence.warnings
    assert [trial.disturbances for trial in evidence.discarded_trials] == [[reason]] * 2
    assert result().predicate.setup.clocks.held == (reason == "foreign_process")


@pytest.mark.parametrize(("sample", "delay_ms"), [(0, 100), (49, 0)])
def test_throttling_at_either_end_of_a_trial_is_seen_however_late_the_host(sample, delay_ms, gpus):
    counter = str(gpus.add("b200", delay_ms=delay_ms).folder / "power_capped_ns")
    untimed = 2 + 10  # The opening calls and the warm-ups.
    kernel = THROTTLED_ONCE.format(earlier_calls=untimed + sample, counter=counter)
    Path("kernel.py").write_text(kernel)
    gpus.cli(*LOCKED_RUN, expect=0)
    (trial,) = result().record.evidence[0].trials
    assert trial.samples_ns[sample] > 20e6
    assert trial.disturbances == ["power_cap"]


def test_a_clean_rerun_takes_the_place_of_a_disturbed_trial(gpus):
    disturb(gpus.add("b200"), "sag", 90, times=1)
    assert "clocks held" in gpus.cli(*LOCKED_RUN, expect=0)
    evidence = result().record.evidence[0]
    assert len(evidence.discarded_trials) == 1 and "disturbed" not in evidence.warnings
    assert evidence.tick_ns == 32


def test_a_claim_of_held_clocks_must_follow_from_the_telemetry(gpus):
    gpus.add("b200")
    cli("keygen", "key", expect=0)
    gpus.cli(*LOCKED_RUN, "--key", "key", expect=0)
    files = unzip("b.zip")
    del files["statement.dsse.json"]
    telemetry = "evidence/telemetry.jsonl"
    files[telemetry] = files[telemetry].replace(b'"sm_mhz": 1500', b'"sm_mhz": 1980')
    signed = sign_files(files, result().predicate, load_signing_key(Path("key")))
    signed.write(Path("b.zip"), overwrite=True)
    with pytest.raises(DamagedBundleError, match="does not follow from evidence/telemetry"):
        result()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_signals_restore_the_clocks(number, gpus):
    gpu, started = gpus.add("b200"), hang()
    with gpus.start(*LOCKED_RUN) as process:
        wait_until(started.exists)
        assert gpu.locks == (1500, 3996)
        process.send_signal(number)
    assert process.returncode == 128 + number
    assert gpu.locks == (0, 0) and not Path("b.zip").exists()


@pytest.mark.parametrize("recovery", [RUN, ["clocks", "reset"]], ids=["run", "reset"])
def test_a_killed_runs_lock_is_undone(recovery, gpus):
    gpu, started = gpus.add("b200"), hang()
    with gpus.start(*LOCKED_RUN) as process:
        wait_until(started.exists)
        process.kill()
    assert gpu.locks == (1500, 3996)
    assert "locked by a run" in gpus.cli("clocks", "status", expect=0)
    write_kernel("pass")
    gpus.cli(*recovery, expect=0)
    assert gpu.locks == (0, 0)


def test_two_runs_never_share_a_gpu(gpus):
    gpus.add("b200"), gpus.add("b200")
    started = hang()
    with gpus.start(*LOCKED_RUN) as first:
        wait_until(started.exists)
        write_kernel("pass")
        assert "A run is using" in gpus.cli("clocks", "reset", expect=3)
        gpus.cli("clocks", "lock", "--gpu", "1", expect=0)
        with gpus.start(*RUN, stderr=subprocess.PIPE) as second:
            assert any("Waiting for another run" in line for line in second.stderr)
            first.terminate()
            second.stderr.read()
    assert second.returncode == 0 and result().passed


@pytest.mark.parametrize(
    ("model", "values", "words"),
    [
        ("h100", {}, "Use --image h100-v1.1"),
        ("l40", {}, "No named image fits"),
        ("b200", {"driver": "570.1"}, "driver 580 or newer"),
        ("b200", {}, "Docker Engine is needed"),
        (None, {}, "no GPU"),
    ],
)
def test_an_unfit_host_is_refused_before_any_download(model, values, words, gpus, tmp_path):
    if model:
        gpus.add(model, **values)
    gpus.env["DOCKER_HOST"] = f"unix://{tmp_path}/none.sock"
    assert words in gpus.cli("run", "--image", "b200-v1.1", expect=3)
    assert not Path(gpus.env["XDG_CACHE_HOME"]).exists()
