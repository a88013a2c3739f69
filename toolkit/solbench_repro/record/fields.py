"""The base of every signed model, and the mark of a field that a later format added."""

from collections.abc import Iterator
from dataclasses import dataclass

from pydantic import BaseModel, ConfigDict


class RecordModel(BaseModel):
    """A new field needs a default, which is what an older bundle then shows."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


@dataclass(frozen=True)
class Since:
    """Annotates a field that no bundle of an earlier format may have."""

    version: int


def later_fields(model: BaseModel, version: int) -> Iterator[str]:
    """The paths of those that were given, although the format `version` lacks them."""
    fields = type(model).model_fields
    for name in sorted(model.model_fields_set):
        if any(isinstance(it, Since) and it.version > version for it in fields[name].metadata):
            yield name
        value = getattr(model, name)
        for item in value if isinstance(value, list) else [value]:
            if not isinstance(item, BaseModel):
                break
            yield from (f"{name}.{path}" for path in later_fields(item, version))
