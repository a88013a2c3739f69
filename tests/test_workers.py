"""Work that is spread over processes gives what one process gives."""

import os
import shutil
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
from scipy.special import stdtrit

from solbench_repro.bundle import Trust, archives, read_bundles, verify_path
from solbench_repro.bundle.writing import sign_digests
from solbench_repro.campaign import folder
from solbench_repro.choices import Part
from solbench_repro.digests import digest_file
from solbench_repro.errors import DamagedBundleError, MachineError
from solbench_repro.kernelindex.manifests import manifest_digest
from solbench_repro.publish import report
from solbench_repro.publish.copies import without
from solbench_repro.record import layout
from solbench_repro.record.manifests import describe_problem
from solbench_repro.record.rules import FORMATS
from solbench_repro.record.statistics import t_quantile
from solbench_repro.runtime.workers import results_of, worker_processes

RELEASED = Path(__file__).parent / "formats"
ANYONE = Trust.any_signer()


@pytest.fixture
def two_workers(monkeypatch):
    """However few the bundles."""
    for module in (archives, folder):
        monkeypatch.setattr(module, "BUNDLES_A_SECOND", 1)
    return partial(worker_processes, 2)


@pytest.mark.parametrize("freedom", [*range(1, 32), 4.0, 4.5])
def test_tabulated_quantiles_are_scipys(freedom):
    for probability in (0.975, 0.95):
        expected = stdtrit(freedom, probability)
        assert t_quantile(freedom, probability) == pytest.approx(expected, rel=1e-9)


def test_a_library_call_starts_no_process_unasked():
    assert {*results_of([os.getpid] * 3, 8)} == {os.getpid()}


def test_results_keep_their_order_and_few_are_made_ahead():
    calls = iter([os.getpid, *(partial(abs, -number) for number in range(20))])
    with worker_processes(2):
        results = results_of(calls, 2)
        assert next(results) != os.getpid()
        assert calls.__length_hint__() > 10
        assert [*results] == [*range(20)]


def test_workers_import_nothing_from_the_working_folder():
    Path("multiprocessing.py").write_text("open('imported', 'w')")
    with worker_processes(2):
        assert [*results_of([partial(abs, -1)], 2)] == [1]
    assert not Path("imported").exists()


def test_a_worker_that_dies_is_the_machines_fault():
    with worker_processes(2), pytest.raises(MachineError, match="worker process died"):
        [*results_of([partial(os._exit, 1)], 2)]


def test_workers_leave_when_their_parent_is_killed():
    script = (
        "import os, time; from solbench_repro.runtime.workers import *\n"
        "with worker_processes(2):\n"
        "    for pid in results_of([os.getpid], 2): print(pid, flush=True); time.sleep(60)"
    )
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as parent:
        assert int(parent.stdout.readline()) != parent.pid
        parent.send_signal(signal.SIGKILL)
        # The pipe ends only when the worker, which shares it, has gone too.
        parent.communicate(timeout=30)


@pytest.mark.parametrize("name", ["v1/archive.zip", "v2/campaign"])
def test_workers_read_what_one_process_reads(name, two_workers):
    alone = [*read_bundles([RELEASED / name], ANYONE)]
    with two_workers():
        spread = [*read_bundles([RELEASED / name], ANYONE)]
    assert len(alone) > 1 and spread == alone
    with spread[0].files() as members:
        assert layout.SUITE_RUN in members


def test_a_worker_refuses_another_bundle_than_the_index_names(two_workers, key):
    campaign = Path(shutil.copytree(RELEASED / "v2/campaign", "campaign"))
    index = verify_path(campaign, ANYONE).predicate
    first, second, *_ = index.bundles
    shutil.copy(campaign / first, campaign / second)
    digests = {name: digest_file(campaign / name) for name in (*index.bundles, layout.SUMMARY)}
    for name, content in sign_digests(digests, index, key).files.items():
        (campaign / name).write_bytes(content)
    with two_workers(), pytest.raises(DamagedBundleError, match=f"{second} is damaged: it is not"):
        verify_path(campaign, ANYONE)


def test_resuming_finds_only_intact_bundles_of_its_own_key(bundle, key, two_workers):
    shutil.copy(RELEASED / "v2/campaign/bundles/affine/fused.zip", "foreign.zip")
    Path("cut.zip").write_bytes(bundle.read_bytes()[:-99])
    slots = ["foreign.zip", bundle.name, "absent.zip", "cut.zip"]
    with two_workers():
        found = [*folder.CampaignFolder(bundle.parent, key).find_each(slots)]
    assert found == [None, verify_path(bundle, ANYONE), None, None]


def test_workers_rank_as_one_process_does(two_workers):
    outcomes = verify_path(RELEASED / "v2/campaign", ANYONE).outcomes
    campaign = folder.Campaign(RELEASED / "v2/campaign", outcomes, None)
    alone = campaign.rankings()
    with two_workers():
        assert alone and campaign.rankings() == alone


def test_a_workload_is_known_by_its_digest_in_every_format(bundle):
    found = verify_path(bundle, ANYONE)
    described = (describe_problem(found.record.documents, rules) for rules in FORMATS.values())
    assert found.workload_digests[0] == {manifest_digest(it[layout.case(0)]) for it in described}


def test_workers_draw_the_same_report_of_a_withheld_problem(bundle, two_workers, monkeypatch):
    monkeypatch.setattr(report, "_PLOTS_A_WORKER", 1)
    page = report.Report()
    page.add(without(verify_path(bundle, ANYONE), [Part.PROBLEM]))
    alone = page.html()
    with two_workers():
        assert page.html() == alone and alone.count(b"<figure") > 1
