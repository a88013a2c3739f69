import os
import shutil
import signal
import tempfile
from pathlib import Path

import pytest

# Before anything else is imported: no test may change a real GPU, or touch the user's own state.
os.environ["SOLBENCH_REPRO_READONLY_GPU"] = "1"
# Nor may one ask the real leaderboard.
os.environ["SOLBENCH_REPRO_LEADERBOARD"] = ""
# Python's readline exports this, even to a pipe, and messages would then be wrapped.
os.environ["COLUMNS"] = ""

# Our children would inherit what is ignored: SIGINT in a shell's background, SIGHUP under nohup.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)

pytest.register_assert_rewrite("support")
pytest_plugins = [
    "support.awkward",
    "support.engines",
    "support.judges",
    "support.nvml",
    "support.sshd",
    "support.tiers",
]


@pytest.fixture(scope="session", autouse=True)
def private_home():
    """Downloads stay in the user's cache, where the next run finds them."""
    home = Path(tempfile.mkdtemp(prefix="solbench-tests-"))
    with pytest.MonkeyPatch.context() as patch:
        for kind in ("CONFIG", "STATE", "DATA"):
            patch.setenv(f"XDG_{kind}_HOME", str(home / kind.lower()))
        patch.delenv("FLASHINFER_TRACE_DIR", raising=False)
        yield home
    shutil.rmtree(home)


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def key(tmp_path_factory):
    from solbench_repro.bundle import generate_key

    return generate_key(tmp_path_factory.mktemp("key") / "key")


@pytest.fixture(scope="session")
def evaluation(tmp_path_factory):
    """One real evaluation, for the tests of what is made from it."""
    from support.problems import evaluate_code, write_problem

    folder = write_problem(tmp_path_factory.mktemp("shared") / "problem", sizes=(2, 3))
    return evaluate_code(folder, None, trials=3, benchmark_reference=True)


@pytest.fixture
def bundle(evaluation, key, tmp_path):
    from support.bundles import write_bundle

    return write_bundle(evaluation, key, tmp_path / "result.zip")


@pytest.fixture(scope="session")
def kernelindex():
    folder = os.environ.get("KERNELINDEX_DIR")
    if not folder:
        pytest.skip("KERNELINDEX_DIR does not name KernelIndex's schemas and vectors")
    return Path(folder)


@pytest.fixture(scope="session")
def has_gpu():
    from solbench_repro.gpu.cards import NoGpuError, open_cards

    try:
        with open_cards() as cards:
            return bool(cards)
    except NoGpuError:
        return False


@pytest.fixture(autouse=True)
def skip_without_gpu(request):
    if request.node.get_closest_marker("gpu") and not request.getfixturevalue("has_gpu"):
        pytest.skip("there is no NVIDIA GPU")
