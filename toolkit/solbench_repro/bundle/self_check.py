"""Reading what was just written as a stranger would."""

import json
from contextlib import suppress
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from typing import Any

from solbench_repro.bundle.members import open_members
from solbench_repro.bundle.trust import Trust
from solbench_repro.bundle.verification import Bundle, check_bundle, open_signed
from solbench_repro.errors import DamagedBundleError, InputError, MachineError, NewerFormatError
from solbench_repro.kernelindex.manifests import SPEC_OF_KIND, validate_manifest
from solbench_repro.locations import shipped
from solbench_repro.problem import Trace
from solbench_repro.record import layout
from solbench_repro.record.evidence import WorkloadEvidence, WorkloadLog
from solbench_repro.record.members import Members
from solbench_repro.record.statement import Signature, Statement

_SCHEMA_OF_PREFIX = {
    layout.CONFIG: "config",
    layout.SOLUTION: "solution",
    layout.TRACES: "trace",
    layout.TELEMETRY: "telemetry",
    layout.CALIBRATION: "calibration",
    layout.BASELINES: "baselines",
    layout.VERDICT: "verdict",
    layout.LOG_FOLDER: "log",
    "evidence/samples/": "samples",
}
_RANGE_KEYWORDS = {"type", "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"}


class SelfCheckError(MachineError):
    """This tool wrote a bundle that it would refuse."""


def prepare() -> None:
    """Does what is slow only the first time. For a host that waits for its judge."""
    if not shipped("schemas").is_dir():
        # A host that is reached through ssh signs nothing, and is sent no schemas.
        return
    for kind in SPEC_OF_KIND:
        with suppress(InputError):
            validate_manifest({"kind": kind})
        _validator(f"manifest-{kind}")
    for model in (Statement, WorkloadEvidence, WorkloadLog, Trace):
        model.model_rebuild()
    # For the interval of a speed-up.
    import_module("scipy.special")


def check_written(path: Path) -> Bundle:
    opener = partial(open_members, path)
    try:
        with open_signed(path, opener) as (members, signature):
            bundle = check_bundle(path, opener, members, signature, Trust.any_signer())
            _check_schemas(bundle, members, signature)
            return bundle
    except (DamagedBundleError, NewerFormatError) as error:
        fault = error.__cause__ or error
        raise SelfCheckError(
            f"This tool wrote a bundle that it refuses, which is a fault of its own: {fault}"
        ) from error


def _check_schemas(bundle: Bundle, members: Members, signature: Signature) -> None:
    if bundle.record.unknown:
        raise DamagedBundleError(f"it does not know {bundle.record.unknown[0]}.")
    _validate(signature.document, "statement", layout.ENVELOPE)
    for name, member in members.items():
        schema = next((it for at, it in _SCHEMA_OF_PREFIX.items() if name.startswith(at)), None)
        if manifest := bundle.record.manifests.get(name):
            schema = f"manifest-{manifest['kind']}"
        if schema:
            content = member.read()
            for text in content.splitlines() if name.endswith(".jsonl") else [content]:
                _validate(json.loads(text), schema, name)
    # As they are read, since the files keep the spelling of their author.
    if definition := bundle.record.definition:
        _validate(definition.model_dump(mode="json"), "definition", layout.DEFINITION)
    for workload in bundle.record.workloads or ():
        _validate(workload.model_dump(mode="json"), "workload", layout.WORKLOADS)


def _validate(document: Any, schema: str, name: str) -> None:
    if fault := next(_validator(schema).iter_errors(document), None):
        raise DamagedBundleError(
            f"{name} does not fit {schema}.schema.json at {fault.json_path}: {fault.message:.200}."
        )


@cache
def _validator(schema: str) -> Any:
    from jsonschema import Draft202012Validator, validators

    def items(validator: Any, wanted: Any, values: Any, whole: Any) -> Any:
        """Most of a bundle is samples, and a range holds them all if it holds the extremes."""
        is_range = isinstance(wanted, dict) and wanted.keys() <= _RANGE_KEYWORDS
        if is_range and isinstance(values, list) and set(map(type, values)) == {int}:
            values = [min(values), max(values)]
        return Draft202012Validator.VALIDATORS["items"](validator, wanted, values, whole)

    path = shipped("schemas") / f"{schema}.schema.json"
    return validators.extend(Draft202012Validator, {"items": items})(json.loads(path.read_bytes()))
