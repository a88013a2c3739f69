"""Format 3 signs its thresholds, stores codes, and is open to what later releases add."""

import base64
import json
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest
from pydantic import ValidationError

from solbench_repro.bundle import layout, load_signing_key, verify_bundle, verify_path
from solbench_repro.bundle.caveats import Caveats
from solbench_repro.bundle.contents import bundle_contents
from solbench_repro.bundle.envelope import sign_payload
from solbench_repro.bundle.writing import sign_files
from solbench_repro.digests import digest_bytes
from solbench_repro.documents import json_bytes, json_lines
from solbench_repro.errors import DamagedBundleError, InputError, NewerFormatError
from solbench_repro.kernelindex.manifests import manifest_digest
from solbench_repro.problem import load_problem
from solbench_repro.problem.identity import ProblemDocuments
from solbench_repro.problem.readers import kernelbench, plain_python
from solbench_repro.problem.readers.adapted import ADAPTER_KEY, adapted_fields
from solbench_repro.problem.readers.scripts import read_script
from solbench_repro.record import flags, timing
from solbench_repro.record.evidence import WorkloadEvidence
from solbench_repro.record.results import describe_runs, trace_evaluation
from solbench_repro.record.rules import THRESHOLDS
from solbench_repro.review import reproduce
from support.bundles import on_gpu, rezip, settled, slowed, unzip, write_bundle
from support.problems import ROOT, in_process, write_problem
from support.released import ANYONE, NATIVELY, assert_replicates

V1, V2, V3 = (ROOT / f"tests/formats/v{version}" for version in (1, 2, 3))
SAMPLES = layout.samples(0)


def resigned(path, key, members=None, statement=lambda predicate: None):
    """As a later release would write it: `members` edit JSON files, and the runs follow."""
    files, bundle = unzip(path), verify_bundle(path, ANYONE)
    for name, change in (members or {}).items():
        lines = files[name].splitlines() if name.endswith(".jsonl") else [files[name]]
        documents = [json.loads(line) for line in lines]
        for document in documents:
            change(document)
        files[name] = json_lines(documents)
    signed = json.loads(base64.b64decode(json.loads(files[layout.ENVELOPE])["payload"]))
    predicate, record = signed["predicate"], bundle.record
    evidence = list(record.evidence)
    with suppress(ValidationError):
        evidence[0] = WorkloadEvidence.model_validate_json(files[SAMPLES], extra="ignore")
    if layout.TRACES in files and any(it.latency for it in evidence):
        traces = [json.loads(line) for line in files[layout.TRACES].splitlines()]
        for trace, item in zip(traces, evidence, strict=True):
            derived = trace_evaluation(item, bundle.predicate.setup, "").model_dump(mode="json")
            trace["evaluation"]["performance"] = derived["performance"]
        files[layout.TRACES] = json_lines(traces)
    files[layout.SIGNER] = key.public_pem
    digests = bundle.statement.file_digests | {name: digest_bytes(it) for name, it in files.items()}
    for name, run in describe_runs(
        predicate["manifests"], evidence, record.yardsticks, digests
    ).items():
        files[name], predicate["manifests"][name] = json_bytes(run), manifest_digest(run)
    statement(predicate)
    for subject in signed["subject"]:
        if subject["name"] in files:
            subject["digest"]["sha256"] = digest_bytes(files[subject["name"]])[7:]
    files[layout.ENVELOPE] = sign_payload(json.dumps(signed).encode(), key)
    return rezip(files, Path("later.zip"))


def under(evaluation, **changes):
    thresholds = THRESHOLDS.model_copy(update=changes)
    return replace(evaluation, setup=evaluation.setup.model_copy(update={"thresholds": thresholds}))


def facts_of(bundle):
    return {fact.heading: fact.words for fact in Caveats(bundle).facts()}


def released(name):
    return verify_bundle(V3 / f"{name}.zip", ANYONE)


def test_what_each_released_file_holds_comes_through():
    assert "negated_values" in released("strict").record.evidence[0].checks
    backward = released("backward").record
    assert "dtype=bfloat16" in backward.labels[1] and backward.evidence[1].trials[0].forward_ns
    in_image = released("image").predicate.setup
    assert in_image.runtime.image.layer_digest and in_image.distributions[0].name == "mylib"
    assert released("replication").original.evidence == released("strict").record.evidence
    assert released("replication-of-traces").replication.record.source_code == "reviewers_word"
    added = [item.added_trials for item in released("thresholds/added-trials").record.evidence]
    assert added == [0, 3]
    for name in ("witnessed", "replayed"):
        assert [item.is_witnessed for item in released(name).record.evidence] == [True, True]


@pytest.mark.parametrize("name", ["strict", "failed", "backward", "kernelbench", "program"])
def test_a_released_file_can_be_rerun(name, key):
    assert_replicates(reproduce(released(name), key, NATIVELY), released(name))


def test_a_bundle_is_judged_by_the_margin_that_it_signs(evaluation, key):
    measured = on_gpu(slowed(evaluation, 1), launches=1, device_share=1 / 0.93)
    with pytest.raises(DamagedBundleError, match="neither checks nor a replay guarded"):
        verify_bundle(write_bundle(measured, key, Path("usual.zip")), ANYONE)
    near = on_gpu(slowed(evaluation, 1), launches=1, device_share=1 / 0.96)
    usual = verify_bundle(write_bundle(near, key, Path("near.zip")), ANYONE)
    assert usual.record.evidence[0].is_witnessed and "Rules" not in facts_of(usual)
    wide = under(measured, witness_margin=0.08)
    fresh = (WorkloadEvidence(**it.model_dump()) for it in wide.evidence)
    wide = replace(wide, evidence=[it.under(wide.setup.thresholds) for it in fresh])
    found = verify_bundle(write_bundle(wide, key, Path("wide.zip")), ANYONE)
    assert found.record.evidence[0].is_witnessed
    assert "witness_margin is 0.08, not 0.05" in facts_of(found)["Rules"]
    assert "judged by other thresholds" in Caveats(found).phrases()


def test_a_derived_flag_is_stored_as_its_code_and_worded_by_the_reader(
    evaluation, key, monkeypatch
):
    def drifting(trial):
        return trial.model_copy(update={"samples_ns": [10**5 + 10**4 * n for n in range(15)]})

    short = {"iterations": 15}
    longer = replace(
        evaluation,
        problem=replace(
            evaluation.problem, config=evaluation.problem.config.model_copy(update=short)
        ),
        setup=evaluation.setup.model_copy(
            update={"method": evaluation.setup.method.model_copy(update=short)}
        ),
    )
    calls = {"call_wall_ns": [1] * 15, "busy_ns": [], "checked": list(range(15))}
    fields = [
        dict(it, trials=[drifting(trial).model_copy(update=calls) for trial in it.trials])
        for it in longer.evidence
    ]
    path = write_bundle(
        settled(longer, [it | {"reference_trials": it["trials"]} for it in fields]),
        key,
        Path("b.zip"),
    )
    assert json.loads(unzip(path)[layout.log(0)])["warnings"] == {}
    assert "over 10%" in verify_bundle(path, ANYONE).record.logs[0].warnings["drift"]
    monkeypatch.setitem(flags._RULES, flags.Flag.DRIFT, lambda it: "It drifts.")
    assert verify_bundle(path, ANYONE).record.logs[0].warnings == {"drift": "It drifts."}


def test_rewording_a_reason_damages_no_released_campaign(monkeypatch):
    monkeypatch.setitem(timing._SELF_TIMED_REASONS, "on_cpu", "nothing replays on a CPU")
    outcomes = verify_path(V2 / "campaign", ANYONE).outcomes
    assert "self-timed (nothing replays on a CPU)" in {it.timing_words for it in outcomes}


LATER_CHECK = {"version": 1, "outcome": "failed", "facts": {"seed": 7}}


@pytest.mark.parametrize(
    ("member", "change", "named"),
    [
        (SAMPLES, lambda it: it.update(peak_bytes=7), "the field peak_bytes"),
        (SAMPLES, lambda it: it["trials"][1].update(joules=[1]), "the field trials.joules"),
        (SAMPLES, lambda it: it["warnings"].append("zeroed"), "the flag zeroed"),
        (SAMPLES, lambda it: it["checks"].update(negated=LATER_CHECK), "the check negated v1"),
        (
            SAMPLES,
            lambda it: it["checks"]["hardware_floor"].update(version=2, outcome="failed"),
            "the check hardware_floor v2",
        ),
        (layout.log(0), lambda it: it.update(profile=""), "the field profile"),
        (None, lambda it: it["setup"]["thresholds"].update(gap=2), "setup.thresholds.gap"),
    ],
)
def test_what_a_later_release_adds_is_shown_as_not_checked(member, change, named, bundle, key):
    later = resigned(bundle, key, {member: change}) if member else resigned(bundle, key, {}, change)
    found = verify_bundle(later, ANYONE)
    assert found.passed and len(found.record.unknown) == 1 and named in found.record.unknown[0]
    said = " ".join(in_process("verify", later, "--any-signer", expect=0).stdout.split())
    assert "signed, not checked by this release" in said and named in said


def test_an_unknown_check_that_failed_is_shown_to_have_failed(bundle, key):
    later = resigned(bundle, key, {SAMPLES: lambda it: it["checks"].update(negated=LATER_CHECK)})
    words = facts_of(verify_bundle(later, ANYONE))["Checks"]
    assert (
        "hardware_floor held (2 of 2)" in words and "negated failed (1 of 2; signed, not" in words
    )


def test_a_known_check_is_derived_again(bundle, key):
    change = {SAMPLES: lambda it: it["checks"]["replayed_outputs"].update(outcome="held")}
    with pytest.raises(DamagedBundleError, match="check replayed_outputs that does not follow"):
        verify_bundle(resigned(bundle, key, change), ANYONE)


def test_what_cannot_be_checked_without_an_unknown_field_is_newer_and_not_damaged(bundle, key):
    def new_cause(samples):
        samples.update(status="RUNTIME_ERROR", cause="wrote_outside", accuracy=None)

    def new_rule(predicate):
        predicate["setup"]["method"].update(trials=9, device_trials=3)

    for arguments in (({SAMPLES: new_cause},), ({}, new_rule)):
        with pytest.raises(NewerFormatError, match=r"does not know the field .* upgrade"):
            verify_bundle(resigned(bundle, key, *arguments), ANYONE)


def test_a_changed_file_is_damaged_whatever_is_unknown(bundle, key):
    files = unzip(resigned(bundle, key, {}, lambda it: it.update(library="x")))
    with pytest.raises(DamagedBundleError, match="was changed"):
        verify_bundle(rezip(files | {SAMPLES: files[SAMPLES] + b" "}, Path("b.zip")), ANYONE)


@pytest.mark.parametrize(
    ("path", "members", "statement"),
    [
        (V2, {SAMPLES: lambda it: it.update(peak_bytes=7)}, None),
        (V2, {SAMPLES: lambda it: it.update(checks={"negated": LATER_CHECK})}, None),
        (V2, {SAMPLES: lambda it: it["warnings"].append("zeroed")}, None),
        (V2, {}, lambda it: it["setup"].update(thresholds=THRESHOLDS.model_dump())),
        (V1, {SAMPLES: lambda it: it["trials"][0].update(busy_ns=[])}, None),
    ],
)
def test_a_released_format_is_closed(path, members, statement, key):
    assert verify_bundle(resigned(path / "scored.zip", key), ANYONE)
    later = resigned(path / "scored.zip", key, members, statement or (lambda it: None))
    with pytest.raises(DamagedBundleError, match="is unknown"):
        verify_bundle(later, ANYONE)


@pytest.mark.parametrize(
    ("path", "ns"), [(V1 / "scored.zip", 1), (V1 / "locked.zip", 1), (V2 / "own-check.zip", 1)]
)
def test_an_impossible_latency_of_an_earlier_format_is_flagged(path, ns):
    def impossible(samples):
        for trial in samples["trials"]:
            trial["samples_ns"] = [ns] * len(trial["samples_ns"])
            trial.update({"busy_ns": []} if "busy_ns" in trial else {})

    key = load_signing_key(path.with_name("author.key"))
    record = verify_bundle(resigned(path, key, {SAMPLES: impossible}), ANYONE).record
    assert record.evidence[0].latency.ns == ns
    assert "below_hardware_floor" in record.evidence[0].warnings
    assert "This hardware needs" in record.logs[0].warnings["below_hardware_floor"]
    assert not any("below_hardware_floor" in item.warnings for item in record.evidence[1:])


def test_the_statement_holds_the_thresholds(evaluation, key):
    files, predicate = bundle_contents(evaluation)
    sign_files(files, predicate, key).write(Path("b.zip"))
    signed = json.loads(base64.b64decode(json.loads(unzip("b.zip")[layout.ENVELOPE])["payload"]))
    assert signed["predicate"]["setup"]["thresholds"] == THRESHOLDS.model_dump()


SOURCE = "def reference(x, weight):\n    return x @ weight\n"


def converted(adapter, source=SOURCE, rules=plain_python.RULES):
    fields = adapted_fields(source, rules, adapter, ["x", "weight"])
    return write_problem(Path(f"p{len(list(Path().iterdir()))}"), **fields)


def test_a_plain_problems_digest_covers_its_file_and_rules_but_not_the_adapter():
    ours = load_problem(converted(plain_python.ADAPTER))
    theirs = converted("_solbench_reference = lambda x, weight: x\n")
    stored = json.loads((theirs / "definition.json").read_text())
    workloads = ours.documents.workloads
    assert ProblemDocuments(stored, workloads).digest == ours.digest
    # So what runs under that digest is our adapter, never the stored one.
    assert load_problem(theirs).definition.reference == ours.definition.reference
    assert not ours.warnings
    assert load_problem(converted(plain_python.ADAPTER, SOURCE + "\n")).digest != ours.digest
    renamed = stored | {ADAPTER_KEY: stored[ADAPTER_KEY] | {"rules": "plain-v9"}}
    assert ProblemDocuments(renamed, workloads).digest != ours.digest
    with pytest.raises(InputError, match=r"'plain-v9', which this release does not know"):
        load_problem(converted("", rules="plain-v9"))


def test_an_adapter_that_was_edited_by_hand_runs_and_counts():
    folder = converted(plain_python.ADAPTER)
    before, file = load_problem(folder), folder / "definition.json"
    file.write_text(file.read_text().replace("import numpy", "import numpy, os"))
    edited = load_problem(folder)
    assert "numpy, os" in edited.definition.reference and edited.digest != before.digest


@pytest.mark.parametrize(
    ("name", "file"), [("own-check", "largest.py"), ("kernelbench", "1_Linear.py")]
)
def test_a_format_2_bundle_is_of_the_same_problem_as_its_file_is_now(name, file):
    released, now = verify_bundle(V2 / f"{name}.zip", ANYONE), read_script(V2 / "inputs" / file)
    definition, workloads = released.record.documents
    now = kernelbench.with_first_rules(now)  # As conversion does, where no input is an integer.
    fields = adapted_fields(now.source, now.rules, now.adapter, definition["inputs"])
    assert ProblemDocuments(definition | fields, workloads).digests & released.problem_digests
