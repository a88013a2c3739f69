"""What is particular to format 2. tests/formats/v2 says how its files were made."""

from dataclasses import replace
from pathlib import Path

import pytest

from solbench_repro.bundle import (
    Trust,
    load_signing_key,
    read_bundles,
    verify_bundle,
    verify_path,
)
from solbench_repro.choices import Part
from solbench_repro.review import reproduce
from support.bundles import write_bundle
from support.problems import ROOT, in_process
from support.released import ANYONE, NATIVELY, assert_replicates

V2 = ROOT / "tests/formats/v2"


def released(name):
    return verify_bundle(V2 / f"{name}.zip", ANYONE)


def test_what_each_holds_comes_through():
    scored, remote = released("scored"), released("remote").predicate.setup
    assert scored.record.yardsticks.baselines.gpu == "cpu" and scored.predicate.workloads == 2
    causes = [item.cause for item in released("failed").record.evidence]
    assert causes == [None, "wrong_values", "exception"]
    assert released("own-check").record.definition.check_entrypoint
    assert released("program").record.definition.standalone
    assert released("image").predicate.setup.runtime.image.recipe_digest
    assert released("withheld").withheld == set(Part)
    assert remote.remote and remote.clocks.held
    assert released("replication").original.evidence == scored.record.evidence
    first = verify_bundle(V2.with_name("v1") / "respelled.zip", ANYONE)
    assert released("replication-of-1").original.digest == first.digest
    inside = read_bundles([V2 / "withheld-archive.zip"], ANYONE)
    assert sorted(it.format_version for it in inside if Part.PROBLEM in it.withheld) == [1, 2]


def test_what_a_witness_found_comes_through():
    for name, protocol in {"witnessed": "sol-v1.1", "replayed": "replay-v1"}.items():
        assert released(name).predicate.setup.method.protocol == protocol
        assert all(item.is_witnessed for item in released(name).record.evidence)
    cheats = (released(name) for name in ("forged", "depends-on-values", "slower-replay"))
    outcomes = [it.cause or it.self_timed for cheat in cheats for it in cheat.record.evidence]
    assert outcomes == ["forged_time", "depends_on_values", "slower_replay"]


def test_the_released_key_is_trusted_and_still_signs(evaluation):
    author, trust = load_signing_key(V2 / "author.key"), Trust.signers([V2 / "author.key.pub"])
    new = verify_bundle(write_bundle(evaluation, author, Path("new.zip")), trust)
    assert new.signer == verify_path(V2 / "campaign", trust).signer


@pytest.mark.parametrize("name", ["campaign", "stamped-archive.zip"])
def test_its_table_and_macros_still_fit_their_bundles(name):
    tables = ("--table", V2 / "table.tex", "--table", V2 / "numbers.tex")
    in_process("verify", V2 / name, "--any-signer", *tables, expect=0)


def test_an_archive_is_cited_by_its_signed_title():
    assert "Format 2" in in_process("cite", V2 / "stamped-archive.zip", "--any-signer").stdout


@pytest.mark.parametrize(
    "name", ["scored", "failed", "own-check", "kernelbench", "program", "stamped", "replication"]
)
def test_reproduce(name, key):
    original = released(name)
    assert_replicates(reproduce(original, key, NATIVELY), original)


def test_reproduce_what_is_withheld(key):
    convert = ("problems", "convert", V2 / "inputs/largest.py", "--device", "cpu", "-o", "own")
    in_process(*convert, expect=0)
    original = released("withheld")
    rerun = reproduce(original, key, replace(NATIVELY, problem=Path("own")))
    assert rerun.withheld == set(Part)
    assert_replicates(rerun, original)
