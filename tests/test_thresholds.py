"""Released files keep their verdicts and figures, on both sides of each of `verify`'s thresholds.

tests/formats/README.md says how the files and `expected.json` were made.
"""

import json

import pytest

from solbench_repro.bundle import Trust, verify_bundle, verify_path
from solbench_repro.errors import DamagedBundleError
from support.problems import ROOT, in_process

FORMATS = ROOT / "tests/formats"
RELEASES = [json.loads(it.read_text()) for it in sorted(FORMATS.rglob("expected.json"))]
EXPECTED = {
    kind: {name: it for release in RELEASES for name, it in release[kind].items()}
    for kind in ("bundles", "collections", "refused")
}
ANYONE = Trust.any_signer()


def assert_holds(found, expected, place=""):
    """A later release may add keys, and another maths library may round the other way."""
    if isinstance(expected, dict):
        assert isinstance(found, dict) and found.keys() >= expected.keys(), place
        for key, value in expected.items():
            assert_holds(found[key], value, f"{place}.{key}")
    elif isinstance(expected, list):
        assert isinstance(found, list) and len(found) == len(expected), place
        for index, value in enumerate(expected):
            assert_holds(found[index], value, f"{place}[{index}]")
    elif isinstance(expected, float):
        assert found == pytest.approx(expected, rel=1e-9, abs=0), place
    else:
        assert found == expected, place


@pytest.mark.parametrize("name", EXPECTED["bundles"])
def test_a_bundle_keeps_its_digest_verdicts_and_figures(name):
    shown = in_process("show", ROOT / name, "--json", expect=0)
    expected = EXPECTED["bundles"][name]
    # A constructed call of 10 ns is impossible, which the release did not notice.
    for row in expected["results"]:
        if name.endswith("statistics.zip") and row["latency_ns"] == 10:
            row["flags"] = ["below_hardware_floor"]
    assert_holds(json.loads(shown.stdout), expected)


@pytest.mark.parametrize("name", [it for it in EXPECTED["bundles"] if "/flags.zip" in it])
def test_the_library_gives_what_the_command_shows(name):
    bundle, expected = verify_bundle(ROOT / name, ANYONE), EXPECTED["bundles"][name]
    assert bundle.digest == expected["digest"]
    for item, row in zip(bundle.record.evidence, expected["results"], strict=True):
        found = item.status, item.cause, item.warnings, item.latency.ns, item.speedup
        keys = "status", "cause", "flags", "latency_ns", "speedup"
        assert found == tuple(row[key] for key in keys), row["uuid"]


@pytest.mark.parametrize("name", EXPECTED["collections"])
def test_a_campaign_or_an_archive_keeps_its_digest(name):
    assert verify_path(ROOT / name, ANYONE).digest == EXPECTED["collections"][name]


@pytest.mark.parametrize("name", EXPECTED["refused"])
def test_a_file_just_past_a_limit_is_refused(name):
    with pytest.raises(DamagedBundleError):
        verify_bundle(ROOT / name, ANYONE)


def test_every_constructed_file_has_an_expectation():
    files = FORMATS.glob("v*/thresholds/**/*.zip")
    listed = {name for kind in EXPECTED.values() for name in kind}
    assert {path.relative_to(ROOT).as_posix() for path in files} - listed == set()
