"""A signer who edits the evidence, derives every manifest again, and signs."""

import copy
import fnmatch
import json
import os
import random
import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from itertools import accumulate
from pathlib import Path

import pytest
from pydantic import ValidationError

from solbench_repro.bundle import Trust, layout, verify_bundle, verify_path
from solbench_repro.bundle.contents import bundle_contents
from solbench_repro.bundle.writing import sign_files
from solbench_repro.choices import Baseline
from solbench_repro.digests import digest_json
from solbench_repro.documents import json_bytes, json_lines
from solbench_repro.errors import DamagedBundleError, InputError, NewerFormatError
from solbench_repro.evaluation import RunOptions, evaluate, warm_judge
from solbench_repro.image.locks import require_lock
from solbench_repro.image.recipes import require_recipe
from solbench_repro.image.sbom import image_files
from solbench_repro.problem import Selection, load_problem, load_solution
from solbench_repro.record.evidence import WorkloadEvidence, WorkloadLog
from solbench_repro.record.replication import Observed, judge_replication
from solbench_repro.record.rules import THRESHOLDS
from solbench_repro.record.setup import Distribution, Image, Runtime, Setup
from solbench_repro.record.statement import RunPredicate
from solbench_repro.record.telemetry import Reading
from solbench_repro.record.witness import Witness
from solbench_repro.record.yardsticks import Calibration, Ceilings
from support.bundles import forge, on_gpu, settled, slowed, unzip, write_bundle
from support.problems import MATMUL, ROOT, write_problem
from support.programs import write_program

ANYONE = Trust.any_signer()
CARD = Ceilings(launch_ns=1000, bandwidth_gb_per_s=3000, matrix_tflop_per_s=800)
SHARED = Path(os.environ.get("KERNELINDEX_DIR", ROOT)).with_name("cases") / "bundles"
EXAMPLES = {
    "passed_zero_matched.zip": "passes with 0.00% of its elements matching",
    "flag_outliers_dropped.zip": "lacks the flag outliers",
    "held_unsorted.zip": "readings out of time order",
    "held_in_observe.zip": "the mode that only observes",
    "reference_x1000.zip": "longer than the judge waited",
    "image_wrong_recipe.zip": "is the recipe cpu, but the statement names b200-v1.1",
    "cpu_as_solv11.zip": "protocol sol-v1.1, with no GPU",
    "trials_duplicated.zip": "copies a trial",
    "dropped_workloads.zip": "accounts for .*samples/001.json",
    "rerun_is_copy.zip": "original's own nonce",
    "noref_but_speedup.zip": "times the reference, though the config does not",
    "metadata_title.zip": "metadata.title is 'NVIDIA B200, clocks locked'",
    "summary_forged": "summary.json does not follow .* passed is 1",
}


@pytest.fixture(scope="module")
def witnessed(evaluation):
    """With all that a bundle can hold: a GPU at held clocks, a witness, an image, a library."""
    locked = require_lock(require_recipe("b200-v1.1"))
    image = Image(name=locked.recipe.name, digest=locked.digest, recipe_digest=locked.digest)
    layer = {"wheels": []}
    image = image.model_copy(update={"layer_digest": digest_json(layer)})
    runtime = Runtime(name="docker", isolated=True, pinned=True, image=image)
    files = {f"image/{name}": content for name, content in image_files(locked, None).items()}
    files[layout.LAYER] = json_bytes(layer)
    library = Distribution(name="mylib", version="1", digest=digest_json("mylib"))
    setup = evaluation.setup.model_copy(update={"runtime": runtime, "distributions": [library]})
    measured = slowed(replace(evaluation, setup=setup, attachments=files), 1)
    measured = on_gpu(measured, launches=2, calibration=Calibration(before=CARD, after=CARD))

    def lengthened(item):
        replays = [
            it.model_copy(update={"omissions": ["module"], "instructions": it.recording})
            for it in item.witness.replays
        ]
        fitted = {"fitted_rtols": [1e-4], "allows_tf32": True, "tied_ratio": 0.001}
        accuracy = item.accuracy.model_copy(update=fitted)
        replays = [it.model_copy(update={"trial": split(it.trial)}) for it in replays]
        lists = "trials", "reference_trials", "reference_replays"
        trials = {name: [*map(split, getattr(item, name))] for name in lists}
        witness = Witness(replays=replays)
        return dict(item, **trials, added_trials=1, accuracy=accuracy, witness=witness)

    def split(trial):
        forward_ns = [ns // 2 for ns in trial.samples_ns]
        return trial.model_copy(update={"forward_ns": forward_ns, "peak_bytes": 4096})

    method = measured.setup.method.model_copy(
        update={"added_trials": 1, "baseline": Baseline.COMPILE}
    )
    measured = replace(measured, setup=measured.setup.model_copy(update={"method": method}))
    return settled(measured, map(lengthened, measured.evidence))


@pytest.fixture(scope="module")
def searched(tmp_path_factory):
    """A warm judge's second solution, on part of a converted problem that has its own check."""
    folder = write_problem(
        tmp_path_factory.mktemp("searched"),
        reference=(
            f"{MATMUL}def check(inputs, actual, expected):\n"
            "    return bool((actual - expected).abs().max() < 1e-3)\n"
        ),
        check_entrypoint="check",
        tags=["kernelbench"],
        work={"flops": "n"},
    )
    part = Selection(axes={"n": [2, 3]}, numbers=[1], iterations=5)
    problem = part.apply(load_problem(folder))
    with warm_judge(
        problem, RunOptions(device="cpu", trials=2, precision=50, max_trials=2)
    ) as judge:
        _, second = (judge.evaluate(load_solution(problem, None)) for _ in range(2))
    (item,) = second.evidence
    assert item.reference_trials[-1].window_s < item.trials[0].window_s
    return second


@pytest.fixture(scope="module")
def standalone(tmp_path_factory):
    keys = {"build": [["echo", "built"]], "check": ["cat"]}
    problem = load_problem(write_program(tmp_path_factory.mktemp("standalone"), **keys))
    measured = evaluate(problem, load_solution(problem, None), RunOptions(device="cpu", trials=2))
    return replace(measured, build_tools={"cc": "cc 13"})


def as_document(measured):
    statement = bundle_contents(measured)[1].model_dump(mode="json", exclude={"manifests"})
    lines = measured.attachments.get(layout.TELEMETRY, b"").splitlines()
    return {
        "statement": statement,
        "samples": [item.model_dump(mode="json") for item in measured.evidence],
        "log": [item.model_dump(mode="json") for item in measured.logs],
        "telemetry": [json.loads(line) for line in lines],
        "calibration": measured.calibration and measured.calibration.model_dump(),
    }


def signed(measured, document, key):
    statement, readings = document["statement"], document["telemetry"]
    telemetry = {layout.TELEMETRY: json_lines(readings)} if readings else {}
    edited = replace(
        measured,
        setup=Setup(**statement["setup"]),
        evidence=[WorkloadEvidence(**item) for item in document["samples"]],
        logs=[WorkloadLog(**item) for item in document["log"]],
        calibration=document["calibration"] and Calibration(**document["calibration"]),
        attachments={**measured.attachments, **telemetry},
    )
    files, predicate = bundle_contents(edited)
    predicate = RunPredicate(**statement, manifests=predicate.manifests)
    sign_files(files, predicate, key).write(Path("forged.zip"), overwrite=True)
    return Path("forged.zip")


def edited(document, changes):
    document = copy.deepcopy(document)
    for path, value in changes.items():
        *parents, last = (int(it) if it.isdigit() else it for it in path.split("."))
        holder = document
        for part in parents:
            holder = holder[part]
        holder[last] = value(holder[last]) if callable(value) else value
    return document


def fields(value, path=""):
    """A list of numbers or words is one field, as is a mapping with free keys."""
    free = "libraries", "throttled_ns", ".warnings", "build_tools", "swept_axes", "thresholds"
    if path.endswith(free):
        yield path[1:], value
    elif isinstance(value, dict):
        for name, item in value.items():
            yield from fields(item, f"{path}.{name}")
    elif isinstance(value, list) and value and isinstance(value[0], dict):
        for index, item in enumerate(value):
            yield from fields(item, f"{path}.{index}")
    else:
        yield path[1:], value


def other_values(name, value, document):
    trial = document["samples"][0]["trials"][0]
    special = {
        "format_version": [1],
        "written_bytes": [10**12],
        "cause": ["timeout"],
        "outcome": ["failed"],
        "correctness": [None],
        "baseline": ["tf32"],
        "thresholds": [THRESHOLDS.model_dump() | {"witness_margin": 0.03}],
        "status": ["TIMEOUT"],
        "protocol": ["cpu-v1"],
        "mode": ["observe"],
        "obstacle": ["replay_failed"],
        "method": ["declared", "tensor_sizes"],
        "flops": [{"value": 1, "method": "declared"}],
        "precision": [{"percent": 1, "min_trials": 9, "max_trials": 9}],
        "own": [trial],
        "discarded_trials": [[trial]],
        "problem_rules": [["kernelbench"]],
        "percent": [1e-9, 1e9],
        "max_trials": [1],
        "listed_workloads": [1],
        "swept_axes": [[{"position": 0, "sizes": [1]}]],
        "warnings": [["drift"], {"unjoined": "A stream ran on."}],
    }
    if name in special:
        return special[name]
    if name.endswith("_at"):
        return ["2001-01-01T00:00:00.000Z", "2099-01-01T00:00:00.000Z"]
    if isinstance(value, bool):
        return [not value]
    if isinstance(value, int | float):
        return [1000 * value + 1, value // 1000, value + 1, *[0.5] * isinstance(value, float)]
    if isinstance(value, dict):
        return [dict.fromkeys(value, 10**9), {"another": "1"}]
    if isinstance(value, list):
        scaled = (
            [[1000 * it + 1 for it in value]] if value and not isinstance(value[0], str) else []
        )
        return [*scaled, value[1:], [1], ["power_cap"]]
    return ["sha256:" + "0" * 64, 1, 10**12]


def verifies(path):
    try:
        return bool(verify_bundle(path, ANYONE))
    except (DamagedBundleError, NewerFormatError):
        return False


def signers_word():
    section = (ROOT / "docs/bundles.md").read_text().split("### The signer's word")[1]
    rows = re.findall(r"^\| `(\w+)` \| (.*) \|$", section.split("\n## ")[0], re.M)
    return [f"{member}.{name}" for member, cell in rows for name in re.findall("`(.*?)`", cell)]


def test_each_field_is_derived_bounded_or_listed_as_the_signers_word(
    witnessed, searched, standalone, key
):
    """In the first bundle that gives it a value. One that none does is changed in the first."""
    chance, places, filled, text = random.Random(15), {}, set(), ""
    for measured in (witnessed, searched, standalone):
        document, found = as_document(measured), defaultdict(list)
        assert verify_bundle(signed(measured, document, key), ANYONE).passed
        text += json.dumps(document)
        for path, value in fields(document):
            # Each kind of trial has one model and one set of checks.
            kind = re.sub(r"\.\d+", "", path)
            filled |= set(accumulate(kind.split(".")[:-1], "{}.{}".format))
            kind = re.sub(
                r"(reference_trials|reference_replays|witness.replays.trial)\.", "trials.", kind
            )
            found[kind].append((path, value))
        for kind in found.keys() - filled:
            has_value = any(value not in (None, [], {}, "") for _, value in found[kind])
            if has_value or kind not in places:
                places[kind] = measured, document, found[kind]
            filled |= {kind} if has_value else set()

    for model in (RunPredicate, WorkloadEvidence, WorkloadLog, Reading, Calibration):
        schema = model.model_json_schema()
        parts = (schema, *schema.get("$defs", {}).values())
        names = {name for part in parts for name in part.get("properties", ())}
        assert {name for name in names if f'"{name}":' not in text} <= {"manifests"}

    listed = {kind for pattern in signers_word() for kind in fnmatch.filter(places, pattern)}

    def verdicts(kind):
        """Whether each change verifies. One that is not of the field's type is left out."""
        measured, document, found = places[kind]
        # The search ends at a refusal. Only some of a throttle counter's readings can give one.
        for path, value in chance.sample(found, len(found))[: 2 if kind in listed else None]:
            for other in other_values(kind.rpartition(".")[2], value, document):
                if other != value:
                    with suppress(ValidationError, InputError):
                        yield verifies(signed(measured, edited(document, {path: other}), key))

    unchecked, immutable = set(), set()
    for kind in sorted(places):
        found = verdicts(kind)
        if (first := next(found, None)) is None:
            immutable.add(kind)
        elif first and all(found):
            unchecked.add(kind)
    # Their models refuse any change to one of these alone.
    assert immutable == {"samples.status", "samples.cause", "samples.self_checked"}
    assert len(places) > 100 and unchecked == listed


TRIAL, REPLAY, SETUP = "samples.0.trials.0", "samples.0.witness.replays.0", "statement.setup"


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"samples.0.accuracy.matched_ratio": 0}, "0.00% of its elements matching"),
        ({"samples.0.accuracy.relative_rms_error": 0.9}, "lacks the flag large_error"),
        ({"samples.0.accuracy.relative_rms_error": 1e-3}, "lacks the flag low_precision"),
        ({"samples.0.traffic.read_bytes": 10**10}, "lacks the flag below_hardware_floor"),
        ({f"{REPLAY}.trial.event_ns": lambda all_ns: [9 * ns for ns in all_ns]}, "nor a replay"),
        ({f"{REPLAY}.trial.event_ns": []}, "without its second clock"),
        ({f"{REPLAY}.trial.checked": [0]}, "unchecked calls"),
        ({"samples.0.witness.replays": lambda replays: replays[1:]}, "one replay for each"),
        ({"calibration.after.launch_ns": 2000}, "lacks the flag card_drift"),
        ({"samples.0.warnings": ["drift"]}, "has the flag drift, against"),
        ({"samples.0.warnings": ["unjoined"]}, "explains other flags"),
        (
            {"samples.0.reference_trials": [], "samples.0.reference_replays": []},
            "reference_not_timed",
        ),
        (
            {
                "samples.0.status": "TIMEOUT",
                "samples.0.cause": "forged_time",
                "samples.0.accuracy": None,
            },
            "its cause forged_time does not give",
        ),
        ({"telemetry": lambda readings: readings[::-1]}, "out of time order"),
        ({"telemetry.0.sm_mhz": 1980}, "does not follow from evidence/telemetry"),
        ({f"{SETUP}.clocks.mode": "observe"}, "only observes"),
        ({f"{SETUP}.method.protocol": "cpu-v1"}, "cpu-v1, with a GPU"),
        ({f"{SETUP}.method.protocol": "gated-v1"}, "back to back under gated-v1"),
        ({f"{SETUP}.method.witness": False}, "none were to be made"),
        ({f"{SETUP}.runtime.name": "native"}, "whether the native runtime isolates"),
        ({f"{SETUP}.runtime.pinned": False}, "unpinned with one"),
        ({f"{SETUP}.runtime.image.name": "h100-v1.1"}, "is the recipe b200-v1.1, but"),
        ({f"{TRIAL}.samples_ns": lambda all_ns: [1000 * ns for ns in all_ns]}, "the judge waited"),
        ({f"{TRIAL}.forward_ns": lambda all_ns: [1000 * ns for ns in all_ns]}, "the judge waited"),
        ({f"{TRIAL}.forward_ns": []}, "apart in only some trials"),
        ({f"{TRIAL}.loop_wall_ns": 10**12}, "do not fit into its window"),
        ({"samples.0.trials": lambda trials: [trials[0]] * 3}, "copies a trial"),
        ({"samples.1.trials.0.window_s": [1, 2]}, "at the same time"),
        ({f"{REPLAY}.trial": None}, "one replay for each trial"),
        ({"samples.0.witness": None}, "neither checks nor a replay"),
    ],
)
def test_a_contradiction_is_refused_with_its_cause(changes, cause, witnessed, key):
    with pytest.raises(DamagedBundleError, match=cause):
        verify_bundle(signed(witnessed, edited(as_document(witnessed), changes), key), ANYONE)


@pytest.mark.parametrize(
    ("kind", "changes", "cause"),
    [
        ("searched", {"statement.listed_workloads": None}, "more than the problem listed"),
        ("searched", {"statement.problem_rules": ["own_check"]}, "other rules than its problem"),
        ("standalone", {f"{TRIAL}.busy_ns": [1]}, "other times than its sample"),
        ("standalone", {f"{TRIAL}.call_wall_ns": [1]}, "other times than its sample"),
        ("standalone", {"log.0.runs.0.report": "{}"}, "a report that its program lacks"),
    ],
)
def test_so_is_one_in_another_kind_of_bundle(kind, changes, cause, key, request):
    measured = request.getfixturevalue(kind)
    with pytest.raises(DamagedBundleError, match=cause):
        verify_bundle(signed(measured, edited(as_document(measured), changes), key), ANYONE)


def test_a_speed_up_needs_a_config_that_times_the_reference(evaluation, key):
    off = {"benchmark_reference": False}
    problem = replace(evaluation.problem, config=evaluation.problem.config.model_copy(update=off))
    setup = evaluation.setup.model_copy(
        update={"method": evaluation.setup.method.model_copy(update=off)}
    )
    forged = write_bundle(replace(evaluation, problem=problem, setup=setup), key, Path("b.zip"))
    with pytest.raises(DamagedBundleError, match="times the reference, though"):
        verify_bundle(forged, ANYONE)


@pytest.mark.parametrize("name", [layout.samples(2), layout.TELEMETRY, layout.RECIPE, "notes.txt"])
def test_a_signed_file_must_have_a_place(name, evaluation, key):
    forged = write_bundle(replace(evaluation, attachments={name: b"{}"}), key, Path("b.zip"))
    with pytest.raises(DamagedBundleError, match=f"accounts for {name}"):
        verify_bundle(forged, ANYONE)


@pytest.mark.parametrize("name", sorted(layout.manifests(1)))
def test_titles_are_derived(name, evaluation, key):
    def retitle(manifest):
        manifest["metadata"]["title"] = "NVIDIA B200, clocks locked"

    with pytest.raises(DamagedBundleError, match=rf"{name} .* metadata\.title"):
        verify_bundle(forge(evaluation, key, Path("b.zip"), name, retitle), ANYONE)


def test_a_rerun_cannot_be_its_original(evaluation, bundle, key):
    original, files = verify_bundle(bundle, ANYONE), unzip(bundle)
    kept = {layout.original_samples(index): files[layout.samples(index)] for index in range(2)}
    kept |= {layout.ORIGINAL_ENVELOPE: files[layout.ENVELOPE]}
    kept |= {layout.ORIGINAL_SIGNER: files[layout.SIGNER]}

    def rerun(measured, name):
        verdict = judge_replication(
            original.observed, Observed(measured.setup, measured.evidence), 9
        )
        attachments = kept | {layout.VERDICT: json_bytes(verdict.model_dump(mode="json"))}
        measured = replace(measured, attachments=attachments, replicates=original.digest)
        return verify_bundle(write_bundle(measured, key, Path(name)), ANYONE)

    with pytest.raises(DamagedBundleError, match="original's own nonce"):
        rerun(evaluation, "same.zip")
    with pytest.raises(DamagedBundleError, match="copies a trial of its original"):
        rerun(replace(evaluation, nonce="0" * 32), "renamed.zip")
    assert rerun(settled(replace(evaluation, nonce="0" * 32)), "new.zip").replication


@pytest.mark.skipif(
    not SHARED.is_dir(), reason="the shared examples are not beside KERNELINDEX_DIR"
)
@pytest.mark.parametrize("name", EXAMPLES)
def test_forgeries_of_format_1(name):
    with pytest.raises(DamagedBundleError, match=EXAMPLES[name]):
        verify_path(SHARED / name, ANYONE)
