"""Files of released formats go through every command. tests/formats says how they were made."""

import csv
import gc
import io
import json
import re
from dataclasses import replace
from decimal import Decimal
from pathlib import Path

import pytest

from solbench_repro.bundle import read_bundles, verify_bundle, verify_path
from solbench_repro.choices import ExportFormat, Part
from solbench_repro.errors import InputError
from solbench_repro.publish.copies import copy_bundle
from solbench_repro.publish.exports import export
from support.problems import ROOT, in_process
from support.released import ANYONE, digests_in

FORMATS = ROOT / "tests/formats"
VERSIONS = {"v1": 1, "v2": 2, "v3": 3}
DIGESTS = {
    f"{version}/{name}": digest
    for version in VERSIONS
    for name, digest in digests_in(FORMATS / version).items()
}
BUNDLES = [name for name in DIGESTS if not name.endswith(("archive.zip", "campaign"))]


@pytest.fixture(scope="module", params=VERSIONS)
def folder(request):
    return FORMATS / request.param


@pytest.fixture(scope="module")
def everything(folder):
    return list(read_bundles([folder / name for name in digests_in(folder)], ANYONE))


@pytest.mark.parametrize("name", DIGESTS)
def test_it_verifies_with_its_digest(name):
    found, version = verify_path(FORMATS / name, ANYONE), VERSIONS[Path(name).parent.name]
    assert (found.digest, found.predicate.format_version) == (DIGESTS[name], version)


def test_figures_and_verdicts_are_those_that_the_release_showed(folder, everything):
    def rows(text):
        plain = re.sub(r"(?<=,)[\d.]+e[-+]\d+(?=,)", lambda it: f"{Decimal(it[0]):f}", text)
        return list(csv.DictReader(io.StringIO(plain)))

    then = rows((folder / "figures.csv").read_text())
    now = rows(export(everything, ExportFormat.CSV).decode())
    # These two may be reworded. test_exports.py holds them to the release's words.
    words = dict.fromkeys(("caveats", "self_timed_reason"))
    assert [{column: row[column] for column in then[0]} | words for row in now] == [
        row | words for row in then
    ]


@pytest.mark.parametrize("name", ["stamped.zip", "stamped-archive.zip"])
def test_timestamps_hold(folder, name):
    trust = replace(ANYONE, timestamp_roots=folder / "timestamp-root.pem")
    year = {"v1": 2026, "v2": 2026, "v3": 2027}[folder.name]
    assert verify_path(folder / name, trust).timestamp.year == year


@pytest.mark.parametrize("name", DIGESTS)
def test_verify_show_cite_and_compare(name):
    path, digest = FORMATS / name, DIGESTS[name]
    for arguments in (("verify", "--any-signer"), ("show",), ("show", "--json"), ("cite",)):
        done = in_process(*arguments, path, *["--any-signer"] * (arguments == ("cite",)))
        assert done.returncode == 0 and digest.removeprefix("sha256:") in done.stdout, arguments
    reports = json.loads(in_process("compare", path, path, "--any-signer", "--json").stdout)
    assert reports and all(report["workloads"] for report in reports)


# Where there is no engine, docker-py leaves its socket open.
@pytest.mark.filterwarnings("ignore:unclosed <socket:ResourceWarning")
@pytest.mark.parametrize("name", BUNDLES)
def test_doctor(name):
    done = in_process("doctor", FORMATS / name, "--json")
    assert done.returncode in (0, 3) and json.loads(done.stdout)
    del done
    gc.collect()


@pytest.mark.parametrize("form", sorted(set(ExportFormat) - {ExportFormat.BUNDLE}))
def test_exports(form, everything):
    for bundle in everything:
        lacks_files = bundle.withheld and form in ("kernelindex", "traces")
        if lacks_files or (form == "attestation" and not bundle.replication):
            with pytest.raises(InputError, match=r"withholds|no replication"):
                export([bundle], form)
        else:
            named = bundle.predicate.solution if form == "traces" else bundle.digest[7:19]
            assert named.encode() in export([bundle], form)


def test_a_copy_that_withholds_keeps_its_digest(everything):
    for bundle in everything:
        for part in Part:
            copy_bundle(bundle, Path("copy.zip"), [part], overwrite=True)
            copy = verify_bundle(Path("copy.zip"), ANYONE)
            assert copy.digest == bundle.digest and part in copy.withheld
