"""The base model and field types that SOL-ExecBench's files share."""

from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from solbench_repro.kernelindex.scalars import MAX_SAFE_INTEGER

Text = Annotated[str, Field(min_length=1)]
Size = Annotated[int, Field(ge=0, le=MAX_SAFE_INTEGER)]
# The published dataset writes "" for an absent string.
OptionalText = Annotated[str | None, BeforeValidator(lambda text: None if text == "" else text)]


def is_empty(value: object) -> bool:
    """For `exclude_if`: a field that is not used is in no file, and so moves no digest."""
    return not value


class SolModel(BaseModel):
    """Drops unknown keys, as SOL-ExecBench does."""

    model_config = ConfigDict(frozen=True, defer_build=True)
