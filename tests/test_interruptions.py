"""However a run ends, it leaves a whole bundle or none, and nothing outlives the next start."""

import os
import random
import signal
import socket
import subprocess
import threading
import time
from contextlib import suppress
from pathlib import Path

import pytest

from solbench_repro.bundle import Trust, verify_bundle
from support.engines import needs_engine, our_containers
from support.problems import cli, command, wait_until, write_problem

MOMENTS = 25  # for each of the two runtimes
SIGNALS = [signal.SIGINT, signal.SIGTERM, signal.SIGKILL]
SLOW = "import time\ndef run(x, weight):\n    time.sleep(600)\n"


def processes_under(folder):
    """A native judge has its scratch folder among its arguments, and so has every fork of it."""
    found = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            found += [path.parent.name] * (str(folder).encode() in path.read_bytes())
    return found


def kill_at_random_moments(gpus, tmp_path, *flags):
    gpu = gpus.add("b200")
    (staging := tmp_path / "staging").mkdir()
    gpus.env["TMPDIR"] = str(staging)
    write_problem("problem", sizes=(1, 2))
    run = ["run", "problem", "--trials", "2", "--clocks", "lock", *flags]
    started = time.monotonic()
    gpus.cli(*run, expect=0)
    duration = time.monotonic() - started

    chance, cut_short = random.Random(len(flags)), 0
    for _ in range(MOMENTS):
        # A lock that SIGKILL left stays until a run gets far enough to undo it.
        number, was_left_locked = chance.choice(SIGNALS), gpu.locks != (0, 0)
        with gpus.start(*run, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
            with suppress(subprocess.TimeoutExpired):
                process.wait(chance.uniform(0, duration))
            process.send_signal(number)
        cut_short += process.returncode != 0
        if number != signal.SIGKILL and not was_left_locked:
            assert gpu.locks == (0, 0)
    assert cut_short > 0

    gpus.cli(*run, expect=0)
    assert gpu.locks == (0, 0)
    assert list(staging.glob("solbench-repro-*")) == []
    wait_until(lambda: not processes_under(staging))
    assert all(verify_bundle(path, Trust.own_key()).passed for path in Path().glob("*.zip"))


def test_native_runs_killed_at_random_moments(gpus, tmp_path):
    kill_at_random_moments(gpus, tmp_path)


@needs_engine
def test_container_runs_killed_at_random_moments(gpus, tmp_path, cpu_image, engine):
    kill_at_random_moments(gpus, tmp_path, "--image", cpu_image["tag"])
    assert our_containers(engine) == []


def fill(folder, leaving):
    (folder / "ballast").write_bytes(bytes(os.statvfs(folder).f_bavail * 4096 - leaving))


def test_a_full_disk_leaves_no_part_of_a_bundle_and_loses_no_result(small_file_system):
    fill(small_file_system, leaving=4096)
    run = ["run", write_problem("problem"), "--trials", 1, "--device", "cpu"]
    done = cli(*run, "--bundle", small_file_system / "b.zip", expect=3)
    assert "No space left" in done.stderr
    assert [path.name for path in small_file_system.iterdir()] == ["ballast"]
    rescued = Path(done.stderr.rpartition("saved at ")[2].strip().removesuffix("."))
    assert verify_bundle(rescued, Trust.own_key()).passed


def test_a_full_temporary_folder_is_named(small_file_system):
    fill(small_file_system, leaving=8192)
    folder = {"TMPDIR": str(small_file_system)}
    done = cli("run", write_problem("problem"), "--device", "cpu", env=folder, expect=3)
    assert "set TMPDIR" in done.stderr
    assert [path.name for path in small_file_system.iterdir()] == ["ballast"]


@pytest.fixture
def relay(engine, tmp_path):
    """A socket to the engine whose connections can all be cut, as when the engine dies."""
    listener, ends = socket.socket(socket.AF_UNIX), []
    listener.bind(path := str(tmp_path / "s"))
    listener.listen()

    def pump(source, sink):
        with suppress(OSError):
            while data := source.recv(2**16):
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)

    def serve():
        with suppress(OSError):
            while True:
                ends.extend(pair := (listener.accept()[0], socket.socket(socket.AF_UNIX)))
                pair[1].connect(os.environ["DOCKER_HOST"].removeprefix("unix://"))
                for direction in (pair, pair[::-1]):
                    threading.Thread(target=pump, args=direction, daemon=True).start()

    def cut():
        for end in (listener, *ends):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
            end.close()

    threading.Thread(target=serve, daemon=True).start()
    yield f"unix://{path}", cut
    cut()


@needs_engine
def test_losing_the_engine_is_not_blamed_on_the_solution(cpu_image, engine, relay):
    host, cut = relay
    Path("slow.py").write_text(SLOW)
    run = ["run", write_problem("problem"), "--image", "cpu", "--trials", 1, "-v"]
    environment = {**os.environ, "DOCKER_HOST": host}
    with subprocess.Popen(
        command(*run, "--solution", "slow.py"), env=environment, stderr=subprocess.PIPE, text=True
    ) as process:
        assert any("solution trial" in line for line in process.stderr)
        cut()
        assert "Docker Engine stopped answering" in process.stderr.read()
    assert process.returncode == 3 and list(Path().glob("*.zip")) == []
    cli(*run, expect=0)
    assert our_containers(engine) == []
