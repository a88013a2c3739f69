"""What a newcomer meets on the way through the guides."""

import io
import re
from dataclasses import replace
from pathlib import Path
from threading import Event, Timer

import pytest
from rich.console import Console
from rich.progress import Progress

from solbench_repro.bundle import Trust, read_bundles, verify_path
from solbench_repro.campaign.reproducing import _slots
from solbench_repro.cli import progress, terminal
from solbench_repro.cli.tables import print_table
from solbench_repro.errors import InputError
from solbench_repro.kernelindex.scalars import now
from solbench_repro.problem import load_problem
from solbench_repro.publish.archiving import ArchiveOptions, write_archive
from solbench_repro.publish.tables import Table
from support.bundles import write_bundle
from support.problems import ROOT, in_process
from support.scoreboards import retimed

ANYONE = Trust.any_signer()
EXAMPLE = ROOT / "examples/rmsnorm-h100.zip"


@pytest.fixture
def narrow(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setattr(terminal.stdout, "_width", 80)


def test_each_block_of_facts_has_one_column(narrow):
    blocks = in_process("show", EXAMPLE, expect=0).stdout.split("\n\n")[:3]
    for block, heading in zip(blocks, ("Digest", "Tolerance", "Image"), strict=True):
        assert heading in block and max(map(len, block.splitlines())) <= 80
        assert len({re.match(r"\S* +", line).end() for line in block.splitlines()}) == 1


def test_a_remedy_of_doctor_wraps_within_its_column(narrow):
    lines = in_process("doctor", "--runtime", "native", expect=0).stdout.splitlines()
    assert all(re.match(r"(ok|warn|miss) | {28}\S", line) for line in lines)


@pytest.mark.parametrize("length", [10, 22, 27, 30, 60])
def test_a_long_workload_name_folds_before_a_heading_does(length, narrow):
    headings = ["Workload", "Device time", "", "Speed-up", "95% interval", "Call time"]
    row = ["n=1 " * (length // 4) + "m=2", "4.00 µs", "±1.0%", "5.00×", "4.90–5.10", "9.00 µs"]
    console = Console(file=io.StringIO(), width=80)
    print_table(Table(headings, "lrrrrr", [row]), console)
    header, rule, *_ = console.file.getvalue().strip().splitlines()
    assert all(it in header for it in headings) and set(rule) == {"─"}


def test_no_progress_is_logged_into_a_result(capsys, monkeypatch):
    monkeypatch.setattr(progress, "_FIRST_WAIT_SECONDS", 0.001)
    reporter = progress.TerminalReporter(Progress(disable=True))

    def logged():
        Timer(0.1, (ended := Event()).set).start()
        reporter.log_until(ended)
        return capsys.readouterr().err

    reporter.progress("Signing")
    assert logged() == "Signing\n"
    with reporter.paused():
        assert not logged()


def test_a_folder_of_bundles_gets_a_remedy_that_works(evaluation, key):
    Path("my results").mkdir()
    write_bundle(evaluation, key, Path("my results/a.zip"))
    assert "`'my results'/*.zip`" in in_process("show", "my results", expect=2).stderr


def test_a_problem_in_python_is_not_taken_for_a_folder():
    Path("p.py").write_text("WORKLOADS = []\n")
    with pytest.raises(InputError, match="convert_problem"):
        load_problem(Path("p.py"))


def test_the_rerun_of_a_loops_second_timing_is_no_other_method(evaluation, key):
    earlier = retimed(evaluation, evaluation.problem, "ours.sample_1", 50)
    later = replace(earlier, created_at=now())
    paths = write_bundle(earlier, key, Path("b.zip")), write_bundle(later, key, Path("a.zip"))
    first, second = read_bundles(paths, ANYONE)
    write_archive([second, first], Path("artifact.zip"), key, ArchiveOptions())
    slots = _slots(verify_path(Path("artifact.zip"), ANYONE), {first.digest, second.digest})
    assert {bundle.digest: Path(slot).stem for slot, bundle in slots} == {
        first.digest: "ours.sample_1",
        second.digest: "ours.sample_1.again",
    }
