"""The parts of a set-up against each other, and against the image's own files."""

import re

from solbench_repro.choices import ClockMode, RuntimeName
from solbench_repro.digests import digest_json
from solbench_repro.record import layout
from solbench_repro.record.audit.refusing import following, refuse_first
from solbench_repro.record.contents import Record
from solbench_repro.record.members import Members, member_json
from solbench_repro.record.rules import Rules
from solbench_repro.record.setup import Setup
from solbench_repro.record.statement import RunPredicate, Statement, rules_of

_RECIPE_PROSE = ("description", "differences")


def check_setup(predicate: RunPredicate, record: Record) -> None:
    setup, solution = predicate.setup, record.solution
    has_passes = any(item.passed for item in record.evidence)
    is_compiled = predicate.library_digest is not None
    implementation = record.manifests.get(layout.IMPLEMENTATION)
    built = implementation and implementation["spec"].get("source", {}).get("contentDigest")
    listed = predicate.listed_workloads
    faults = {
        **_device_faults(setup, predicate.rules),
        **_runtime_faults(setup),
        "has a nonce that no run draws": not re.fullmatch("[0-9a-f]{32}", predicate.nonce),
        "names a compiled library for a solution in Python": (
            solution and is_compiled and not solution.needs_compiler
        ),
        "names no compiled library for a solution in C++ that passed": (
            solution and has_passes and solution.spec.is_cpp and not is_compiled
        ),
        f"names another solution than {layout.IMPLEMENTATION}": (
            implementation and built != setup.solution_digest
        ),
        "gives other rules than its problem has": (
            record.documents
            and predicate.rules.records_limits
            and predicate.problem_rules != rules_of(record.documents.definition)
        ),
        "disagrees with a workload on whether the problem has its own check": any(
            item.accuracy.is_measured == ("own_check" in predicate.problem_rules)
            for item in record.evidence
            if item.passed and item.accuracy
        ),
        "has more workloads than its problem listed": listed and listed < predicate.workloads,
    }
    refuse_first("its statement", faults)


def _device_faults(setup: Setup, rules: Rules) -> dict[str, object]:
    method, clocks, on_gpu = setup.method, setup.clocks, setup.gpu is not None
    precision = method.precision
    faults: dict[str, object] = {
        f"names the protocol {method.protocol}, with {'a' if on_gpu else 'no'} GPU": (
            method.timer.on_gpu not in (None, on_gpu)
        ),
        "has clocks without a GPU, or a GPU without clocks": on_gpu != (clocks is not None),
        "does not say rightly whether a witness could be used": (
            (method.witness is not None)
            != (on_gpu and rules.has_witness and not method.is_self_checked)
            or (method.timer.replays and not method.witness)
        ),
        "has added trials that no device time asked for": method.added_trials
        and (precision or not method.witness or method.first_trials < 2),
        "has a number of trials that its precision rules out": (
            precision and not precision.min_trials <= method.trials <= precision.max_trials
        ),
    }
    if clocks and clocks.mode is ClockMode.OBSERVE:
        words = "claims fixed clocks in the mode that only observes"
        faults[words] = clocks.held or clocks.sm_mhz or clocks.memory_mhz
    elif clocks:
        faults[f"names no clock to {clocks.mode}"] = clocks.sm_mhz is None
    return faults


def _runtime_faults(setup: Setup) -> dict[str, object]:
    runtime, image = setup.runtime, setup.runtime.image
    in_container = runtime.name != RuntimeName.NATIVE
    return {
        f"names the unknown runtime {runtime.name!r:.40}": runtime.name not in set(RuntimeName),
        f"misstates whether the {runtime.name} runtime isolates": runtime.isolated != in_container,
        "says pinned without an image, or unpinned with one": runtime.pinned != bool(image),
        "has an image's digest without a container, or a container without one": (
            in_container != bool(image and image.digest)
        ),
        "names an image without its recipe": image
        and (bool(image.name) != bool(image.recipe_digest) or (image.site_base and not image.name)),
        "names a layer without a recipe": image and image.layer_digest and not image.name,
    }


def check_image(members: Members, predicate: RunPredicate) -> None:
    image, gpu = predicate.setup.runtime.image, predicate.setup.gpu
    if not (image and image.recipe_digest):
        return
    recipe, lock = member_json(members, layout.RECIPE), member_json(members, layout.RECIPE_LOCK)
    with following(layout.RECIPE, "a recipe's form"):
        content = {key: value for key, value in recipe.items() if key not in _RECIPE_PROSE}
        faults = {
            f"is the recipe {recipe['name']!s:.100}, but the statement names {image.name}": (
                recipe["name"] != image.name
            ),
            "is not the recipe that the statement names": (
                digest_json({"recipe": content, "lock": lock}) != image.recipe_digest
            ),
            "has no CUDA, but the statement names a GPU": gpu and recipe["target"] == "cpu",
        }
    refuse_first(layout.RECIPE, faults)


def check_layer(members: Members, statement: Statement, predicate: RunPredicate) -> None:
    image = predicate.setup.runtime.image
    if not (image and image.layer_digest):
        return
    layer, signed = member_json(members, layout.LAYER), statement.file_digests
    with following(layout.LAYER, "a layer's form"):
        carried = {
            layout.WHEEL_FOLDER + it["file"]: f"sha256:{it['sha256']}"
            for it in layer["wheels"]
            if it["is_carried"]
        }
        held = {name: it for name, it in signed.items() if name.startswith(layout.WHEEL_FOLDER)}
        faults: dict[str, object] = {
            "is not the layer that the statement names": digest_json(layer) != image.layer_digest,
            f"lists other wheels than {layout.WHEEL_FOLDER} has": carried != held,
        }
    refuse_first(layout.LAYER, faults)
