"""What is signed: an in-toto Statement whose subjects are the other files."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any, Final, Literal

from pydantic import ConfigDict, Field

from solbench_repro.kernelindex.scalars import Count, Digest, Instant, Natural
from solbench_repro.problem.fields import is_empty
from solbench_repro.problem.readers import gpu_mode
from solbench_repro.record.fields import RecordModel, Since
from solbench_repro.record.rules import CURRENT, FORMATS, Rules
from solbench_repro.record.setup import Setup

FORMAT_VERSION: Final = CURRENT.version
"""What this release writes."""
STATEMENT_TYPE: Final = "https://in-toto.io/Statement/v1"

_Version = Annotated[int, Field(strict=True, ge=1, le=FORMAT_VERSION)]
ProblemRule = Literal["kernelbench", "gpu_mode", "own_check"]


def rules_of(definition: Mapping[str, Any]) -> list[ProblemRule]:
    tags = definition.get("tags")
    holds: dict[ProblemRule, object] = {
        "kernelbench": isinstance(tags, list) and "kernelbench" in tags,
        "gpu_mode": gpu_mode.is_task(definition.get("reference")),
        "own_check": definition.get("check_entrypoint"),
    }
    return [rule for rule, does in holds.items() if does]


class SweptAxis(RecordModel):
    position: Natural
    """Among the definition's axes, whose names may be withheld."""
    sizes: list[Natural]


class SubjectDigest(RecordModel):
    sha256: Annotated[str, Field(pattern="^[0-9a-f]{64}$")]


class Subject(RecordModel):
    name: str
    digest: SubjectDigest


class RunPredicate(RecordModel):
    format_version: _Version
    created_at: Instant
    """By the signer's clock."""
    nonce: str
    """With the seed, it decides every input that was drawn."""
    problem: str
    solution: str
    workloads: Count
    setup: Setup
    library_digest: Digest | None
    """Of what was compiled from a C++ solution."""
    manifests: dict[str, Digest]
    """Each manifest's KernelIndex digest, by its file."""
    replicates: Digest | None = None
    """The bundle, or the published record, that this is a rerun of."""
    listed_workloads: Annotated[Count | None, Since(2)] = None
    """How many the problem had, if only some were run."""
    swept_axes: Annotated[list[SweptAxis], Since(2)] = []
    """From --axis: every combination of these took the place of the problem's workloads."""
    picked_workloads: Annotated[list[Natural], Since(2)] = Field(default=[], exclude_if=is_empty)
    """Their numbers, unless they are the first ones. A withheld problem is found again by them."""
    build_tools: Annotated[dict[str, str], Since(2)] = Field(default={}, exclude_if=is_empty)
    """The versions of what built a standalone program."""
    problem_rules: Annotated[list[ProblemRule], Since(2)] = []
    """What a reader must know of the problem, even if it is withheld."""

    @property
    def rules(self) -> Rules:
        """Its format's, with the thresholds that it was signed under."""
        return replace(FORMATS[self.format_version], thresholds=self.setup.thresholds)


class IndexPredicate(RecordModel):
    """The bundles may be of any format."""

    format_version: _Version
    created_at: Instant
    title: str
    bundles: dict[str, Digest]
    """Each bundle's digest, by its file."""


class Subjects(RecordModel):
    model_config = ConfigDict(serialize_by_alias=True)

    type: Literal["https://in-toto.io/Statement/v1"] = Field(alias="_type")
    subject: list[Subject]

    @property
    def file_digests(self) -> dict[str, str]:
        return {subject.name: f"sha256:{subject.digest.sha256}" for subject in self.subject}


class Statement(Subjects):
    """Of a bundle."""

    predicate_type: str = Field(alias="predicateType")
    predicate: RunPredicate


class IndexStatement(Subjects):
    """Of an archive."""

    predicate_type: str = Field(alias="predicateType")
    predicate: IndexPredicate


@dataclass(frozen=True)
class Signature:
    digest: str
    signer: str
    statement: Statement | IndexStatement
    document: dict[str, Any]
    """The statement as it was signed, without today's defaults."""
    unknown: frozenset[str] = frozenset()
    """What a later release put into it."""


def predicate_type(kind: Literal["run", "index"], version: int) -> str:
    return f"urn:solbench-repro:{kind}:v{version}"


def statement_payload(
    digests: Mapping[str, str], predicate: RunPredicate | IndexPredicate
) -> bytes:
    is_run = isinstance(predicate, RunPredicate)
    document = {
        "_type": STATEMENT_TYPE,
        "subject": [
            {"name": name, "digest": {"sha256": digest.removeprefix("sha256:")}}
            for name, digest in sorted(digests.items())
        ],
        "predicateType": predicate_type("run" if is_run else "index", predicate.format_version),
        "predicate": predicate,
    }
    model = Statement if is_run else IndexStatement
    return model.model_validate(document).model_dump_json().encode()
