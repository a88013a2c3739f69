"""Reading users' JSON, with errors that name the file, the place and the remedy.

Released bundles are read with this too, so it may never refuse more, or write other bytes.
"""

import json
import math
import reprlib
from collections import Counter
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, Literal, NoReturn, TypeVar, cast

from pydantic import TypeAdapter, ValidationError
from pydantic_core import ErrorDetails

from solbench_repro.errors import InputError

MAX_FILE_BYTES = 16 * 2**20
MAX_DEPTH = 64
# Parsed JSON takes some 70 bytes a value, however few it took as text.
MAX_VALUES = 500_000

T = TypeVar("T")
# Building one takes longer than validating a file with it.
_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


def read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{path} is over the limit of {MAX_FILE_BYTES >> 20} MiB. Shorten it.")
        with path.open(encoding="utf-8-sig") as stream:
            return stream.read(MAX_FILE_BYTES)
    except UnicodeDecodeError as error:
        raise InputError(
            f"{path} is not UTF-8 (byte {error.start}); it may be UTF-16 or a legacy encoding. "
            "Save it as UTF-8."
        ) from error
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error


def read_json(path: Path) -> Any:
    return parse_json(read_text(path), str(path))


def parse_json(text: str, source: str, *, line: int | None = None) -> Any:
    """Parse strict JSON. `line` is given when `text` is one line of a longer file."""
    place = source if line is None else f"{source}, line {line}"
    check_value_count(text, place)
    try:
        value = json.loads(text, object_pairs_hook=_unique_keys, parse_constant=_refuse_constant)
        check_plain_data(value)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{source}, line {line or error.lineno}, column {error.colno}: {_syntax_advice(error)}"
        ) from error
    except RecursionError as error:
        raise InputError(f"{place}: nested more than {MAX_DEPTH} deep. Flatten it.") from error
    except ValueError as error:
        raise InputError(f"{place}: {error}") from error
    return value


def check_value_count(text: str, source: str) -> None:
    if sum(map(text.count, ",[{")) > MAX_VALUES:
        raise InputError(f"{source} holds more than {MAX_VALUES:,} values. Shorten it.")


def check_plain_data(value: Any, depth: int = 0) -> None:
    """Raise ValueError for what parses but could not be hashed or written back."""
    if depth > MAX_DEPTH:
        raise ValueError(f"nested more than {MAX_DEPTH} deep. Flatten it.")
    if isinstance(value, dict):
        value = [*value, *value.values()]
    if isinstance(value, list):
        # Most of a bundle's values are samples, and most others are keys.
        if {*map(type, value)} == {int}:
            return
        for item in value:
            is_plain = type(item) is str and item.isascii() and depth < MAX_DEPTH
            if not (is_plain or type(item) is int):
                check_plain_data(item, depth + 1)
    elif isinstance(value, float) and not math.isfinite(value):
        _refuse_constant(str(value))
    elif isinstance(value, str):
        try:
            value.encode()
        except UnicodeEncodeError:
            raise ValueError(f"{value[:40]!a} has an unpaired surrogate. Remove it.") from None


def validate(
    model: type[T], value: Any, source: str, *, extra: Literal["ignore"] | None = None
) -> T:
    try:
        return cast(T, _adapter(model).validate_python(value, extra=extra))
    except ValidationError as error:
        faults = [_describe(fault) for fault in error.errors()]
        more = f" (and {len(faults) - 3} more)" if len(faults) > 3 else ""
        raise InputError(f"{source}: {' '.join(faults[:3])}{more}") from error


def json_bytes(value: Any) -> bytes:
    """The one way in which we write a JSON file. Key order is kept: it can carry meaning."""
    return (json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False) + "\n").encode()


def json_lines(values: list[Any]) -> bytes:
    return "".join(json.dumps(value, allow_nan=False) + "\n" for value in values).encode()


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        repeated = Counter(key for key, _ in pairs).most_common(1)[0][0]
        raise ValueError(f"duplicate key {repeated!r}. Keep one of them.")
    return mapping


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a JSON number. Write a finite one.")


def _syntax_advice(error: json.JSONDecodeError) -> str:
    before, after = error.doc[: error.pos].rstrip(), error.doc[error.pos :]
    if not error.doc.strip():
        return "the file is empty. Put a JSON object in it."
    if after.startswith("```"):
        return "this is a Markdown code fence. Remove it, and the one at the end."
    if after.startswith(("//", "/*", "#")):
        return "JSON has no comments. Remove the comment."
    if (before.endswith(",") and after[:1] in ("", "}", "]")) or (
        after.startswith(",") and after[1:].lstrip()[:1] in ("", "}", "]")
    ):
        return "JSON allows no trailing comma. Remove it."
    if after.startswith(("'", "“", "”")):
        return 'JSON needs straight double quotes ("). Replace this quote.'
    if not after.strip():
        return "the JSON ends too early. Close every bracket and quote."
    return f"not valid JSON ({error.msg.removesuffix(' at')}). Mend the syntax there."


def _describe(fault: ErrorDetails) -> str:
    field = ".".join(str(part) for part in fault["loc"])
    if fault["type"] == "missing":
        return f"field {field} is missing. Add it."
    if fault["type"] == "extra_forbidden":
        return f"field {field} is unknown. Remove it, or mend its spelling."
    if fault["type"] == "value_error":
        problem = fault["msg"].removeprefix("Value error, ")
    else:
        wanted = "Input should be an object" if fault["type"] == "model_type" else fault["msg"]
        problem = f"{wanted}, not {reprlib.repr(fault['input']):.60}. Change it."
    return f"field {field}: {problem}" if field else problem
