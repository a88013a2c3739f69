"""Saying which member contradicts what."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from solbench_repro.errors import DamagedBundleError


def refuse_first(name: str, faults: Mapping[str, object]) -> None:
    """`faults` are sentences about the member, each with whether it is true."""
    for words, is_true in faults.items():
        if is_true:
            raise DamagedBundleError(f"{name} {words}.")


def require_same(found: Any, derived: Any, name: str, origin: str) -> None:
    with following(name, origin):
        fault = _first_difference(found, derived)
    if fault:
        raise DamagedBundleError(f"{name} does not follow from {origin}: {fault}.")


@contextmanager
def following(name: str, origin: str) -> Iterator[None]:
    """Around code that reads a stranger's JSON, which may have any shape."""
    try:
        yield
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise DamagedBundleError(f"{name} does not fit {origin}: {error!s:.200}") from error


def _first_difference(found: Any, expected: Any, field: str = "") -> str | None:
    if found == expected:
        return None
    if isinstance(found, list) and isinstance(expected, list):
        found, expected = dict(enumerate(found)), dict(enumerate(expected))
    if isinstance(found, dict) and isinstance(expected, dict):
        faults = (
            _first_difference(found.get(key), expected.get(key), f"{field}.{key}")
            for key in {**expected, **found}
        )
        return next(filter(None, faults), None)
    # Another maths library may round a logarithm the other way.
    if (".confidence95." in field or field.endswith(".ratio")) and None not in (found, expected):
        whole_ns = isinstance(expected, int)
        if math.isclose(found, expected, rel_tol=1e-9, abs_tol=1 if whole_ns else 0):
            return None
    return f"{field[1:]} is {found!r:.100}, but should be {expected!r:.100}"
