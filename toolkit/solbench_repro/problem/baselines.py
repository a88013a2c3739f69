"""The leaderboard's baseline and speed-of-light times for a problem's workloads."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated

from pydantic import AliasChoices, Field

from solbench_repro.digests import digest_json
from solbench_repro.documents import read_json, validate
from solbench_repro.errors import InputError
from solbench_repro.problem.fields import Size, SolModel, Text

Milliseconds = Annotated[float, Field(ge=0, le=1e9)]


class Times(SolModel):
    baseline_latency_ms: Annotated[Milliseconds, Field(gt=0)]
    sol_ms: Milliseconds


class Baselines(SolModel):
    """As a bundle holds them: without the axes, which belong to the problem."""

    gpu: Text
    source_digest: Text
    """Of the whole document that they came from, as canonical JSON. Its values get revised."""
    workloads: list[Times]

    def fit(self, hardware: str) -> bool:
        """By whole words: a GB200 is no B200."""
        return _words(self.gpu) - {"nvidia"} <= _words(hardware)


class _PublishedWorkload(Times):
    axes: dict[str, Size]


class _Published(SolModel):
    # The leaderboard has times for one model only, and need not name it.
    gpu: Annotated[str, Field(pattern=r"\w")] = Field(
        "B200", validation_alias=AliasChoices("gpu", "gpu_type", "hardware")
    )
    workloads: list[_PublishedWorkload]


def load_baselines(path: Path, axes: Sequence[Mapping[str, int]]) -> Baselines:
    """The file has no uuids, so it is joined by position, and `axes` confirm that."""
    document = read_json(path)
    fields = document
    if isinstance(document, dict) and isinstance(document.get("data"), dict):
        fields = document | document["data"]
    published = validate(_Published, fields, str(path))
    if len(published.workloads) != len(axes):
        raise InputError(
            f"{path} has times for {len(published.workloads)} workloads, and the problem has "
            f"{len(axes)}. Get this problem's own file."
        )
    for index, (theirs, ours) in enumerate(zip(published.workloads, axes, strict=True)):
        shared = theirs.axes.keys() & ours.keys()
        if (theirs.axes and not shared) or any(theirs.axes[name] != ours[name] for name in shared):
            raise InputError(
                f"{path}: workload {index} has the axes {theirs.axes}, and the problem's has "
                f"{dict(ours)}. Get this problem's own file, and keep the workloads in order."
            )
    try:
        digest = digest_json(document)
    except ValueError as error:
        raise InputError(f"{path}: {error}. Remove that value.") from error
    times = [Times(**workload.model_dump()) for workload in published.workloads]
    return Baselines(gpu=published.gpu, source_digest=digest, workloads=times)


def _words(name: str) -> set[str]:
    return set(re.split(r"[\s_-]+", name.strip().lower()))
