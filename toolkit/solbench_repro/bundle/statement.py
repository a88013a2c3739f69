"""What is signed: an in-toto Statement whose subjects are the other files."""

from collections.abc import Mapping
from typing import Annotated, Final, Literal

from pydantic import ConfigDict, Field

from solbench_repro.record.evidence import RecordModel
from solbench_repro.record.scalars import Count, Digest, Instant
from solbench_repro.record.setup import Setup

FORMAT_VERSION: Final = 1
PAYLOAD_TYPE = "application/vnd.in-toto+json"
STATEMENT_TYPE: Final = "https://in-toto.io/Statement/v1"
RUN_PREDICATE: Final = "urn:solbench-repro:run:v1"
INDEX_PREDICATE: Final = "urn:solbench-repro:index:v1"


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
    replicates: Digest | None = None
    """The bundle that this is a rerun of."""


class IndexPredicate(RecordModel):
    format_version: Literal[1]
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

    predicate_type: Literal["urn:solbench-repro:run:v1"] = Field(alias="predicateType")
    predicate: RunPredicate


class IndexStatement(Subjects):
    """Of an archive."""

    predicate_type: Literal["urn:solbench-repro:index:v1"] = Field(alias="predicateType")
    predicate: IndexPredicate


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
        "predicateType": RUN_PREDICATE if is_run else INDEX_PREDICATE,
        "predicate": predicate,
    }
    model = Statement if is_run else IndexStatement
    return model.model_validate(document).model_dump_json().encode()
