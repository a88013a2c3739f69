"""Comparing a document with the one that its sources give."""

import math
from typing import Any


def first_difference(found: Any, expected: Any, field: str = "") -> str | None:
    if isinstance(found, list) and isinstance(expected, list):
        found, expected = dict(enumerate(found)), dict(enumerate(expected))
    if isinstance(found, dict) and isinstance(expected, dict):
        faults = (
            first_difference(found.get(key), expected.get(key), f"{field}.{key}")
            for key in {**expected, **found}
        )
        return next(filter(None, faults), None)
    if found == expected:
        return None
    # Another maths library may round a logarithm the other way.
    if (".confidence95." in field or field.endswith(".ratio")) and None not in (found, expected):
        whole_ns = isinstance(expected, int)
        if math.isclose(found, expected, rel_tol=1e-9, abs_tol=1 if whole_ns else 0):
            return None
    return f"{field[1:]} is {found!r:.100}, but should be {expected!r:.100}"
