"""A problem's digest, which covers all that KernelIndex's manifests leave out."""

from collections.abc import Mapping, Sequence
from typing import Any

from solbench_repro.digests import digest_json


def problem_digest(definition: Mapping[str, Any], workloads: Sequence[Mapping[str, Any]]) -> str:
    """Of the documents as written. Canonical JSON sorts keys, so the orders are added."""
    orders = {group: list(definition[group]) for group in ("axes", "inputs", "outputs")}
    # Copies of the dataset spell an absent field as null, as "" or not at all.
    present = {key: value for key, value in definition.items() if value not in (None, "")}
    return digest_json(
        _exact({"definition": present, "orders": orders, "workloads": list(workloads)})
    )


def _exact(value: Any, key: str = "") -> Any:
    """Canonical JSON merges 1 and 1.0, which differ as arguments, and has no large integers."""
    if isinstance(value, Mapping):
        return {name: _exact(item, name) for name, item in value.items()}
    if isinstance(value, list):
        return [_exact(item) for item in value]
    if type(value) is int and (key == "value" or abs(value) >= 2**53):
        return {"integer": str(value)}
    return value
