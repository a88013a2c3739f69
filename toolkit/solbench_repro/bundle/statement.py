"""What is signed: an in-toto Statement whose subjects are the bundle's other files."""

from typing import Annotated, Final, Literal

from pydantic import ConfigDict, Field

from solbench_repro.record.evidence import RecordModel
from solbench_repro.record.scalars import Count, Digest, Instant
from solbench_repro.record.setup import Setup

FORMAT_VERSION: Final = 1
PAYLOAD_TYPE = "application/vnd.in-toto+json"
STATEMENT_TYPE: Final = "https://in-toto.io/Statement/v1"
RUN_PREDICATE: Final = "urn:solbench-repro:run:v1"


class SubjectDigest(RecordModel):
    sha256: Annotated[str, Field(pattern="^[0-9a-f]{64}$")]


class Subject(RecordModel):
    name: str
    digest: SubjectDigest


class RunPredicate(RecordModel):
    format_version: Literal[1]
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


class Statement(RecordModel):
    model_config = ConfigDict(serialize_by_alias=True)

    type: Literal["https://in-toto.io/Statement/v1"] = Field(alias="_type")
    subject: list[Subject]
    predicate_type: Literal["urn:solbench-repro:run:v1"] = Field(alias="predicateType")
    predicate: RunPredicate

    @property
    def file_digests(self) -> dict[str, str]:
        return {subject.name: f"sha256:{subject.digest.sha256}" for subject in self.subject}
