"""A bundle's members as text, JSON and models. Faults are raised as InputError."""

import io
from typing import Any, TypeVar

from pydantic import BaseModel

from solbench_repro.bundle.members import Members
from solbench_repro.documents import check_value_count, parse_json, validate
from solbench_repro.errors import InputError

Model = TypeVar("Model", bound=BaseModel)


def member_text(members: Members, name: str) -> str:
    if name not in members:
        raise InputError(f"{name} is missing.")
    return _decode(members[name].read(), name)


def member_json(members: Members, name: str) -> Any:
    return parse_json(member_text(members, name), name)


def member_lines(members: Members, name: str, count: int) -> list[Any]:
    text = member_text(members, name)
    if text.count("\n") != count:
        raise InputError(f"{name} does not have one line for each of the {count} workloads.")
    check_value_count(text, name)
    lines = text.removesuffix("\n").split("\n")
    return [parse_json(line, name, line=number) for number, line in enumerate(lines, 1)]


def member_model(members: Members, name: str, model: type[Model]) -> Model:
    return validate(model, member_json(members, name), name)


def member_models(members: Members, name: str, model: type[Model]) -> list[Model]:
    """One for each line."""
    lines = enumerate(io.StringIO(member_text(members, name)), 1)
    return [validate(model, parse_json(line, name, line=number), name) for number, line in lines]


def parse_member(content: bytes, name: str) -> Any:
    return parse_json(_decode(content, name), name)


def _decode(content: bytes, name: str) -> str:
    try:
        return content.decode()
    except UnicodeDecodeError:
        raise InputError(f"{name} is not UTF-8.") from None
