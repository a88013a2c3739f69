"""Checking a bundle. Nothing in it is executed, and no GPU, engine or network is needed."""

from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter

from solbench_repro.bundle import layout
from solbench_repro.bundle.consistency import Record, check_record
from solbench_repro.bundle.envelope import open_envelope
from solbench_repro.bundle.keys import fingerprint, parse_public_keys
from solbench_repro.bundle.members import Members, open_members
from solbench_repro.bundle.reading import member_json, member_text, parse_member
from solbench_repro.bundle.statement import FORMAT_VERSION, RunPredicate, Statement
from solbench_repro.bundle.trust import Trust
from solbench_repro.digests import digest_bytes
from solbench_repro.documents import validate
from solbench_repro.errors import DamagedBundleError, InputError, MachineError, UnknownSignerError

_MAX_LISTED = 10


@dataclass(frozen=True)
class Bundle:
    """A bundle that has passed every check."""

    path: Path
    digest: str
    signer: str
    """The key's OpenSSH fingerprint."""
    predicate: RunPredicate
    record: Record

    @property
    def passed(self) -> bool:
        return all(evidence.passed for evidence in self.record.evidence)


def verify_bundle(path: Path, trust: Trust) -> Bundle:
    """Return the bundle, or raise DamagedBundleError or UnknownSignerError.

    1. The signature fits the bundle's own key.
    2. The files are exactly the signed ones.
    3. Every manifest and figure follows from the problem, the solution and the raw samples.
    4. `trust` accepts the key.

    Whether the kernel passed, and whether the signer measured honestly, is left to the caller.
    """
    try:
        with open_members(path) as members:
            bundle = _check(path, members)
    except DamagedBundleError as error:
        raise DamagedBundleError(
            f"{path} is damaged: {error} Get it again from its author."
        ) from error
    if not trust.accepts(bundle.signer):
        raise UnknownSignerError(
            f"{path} is intact, but its signer {bundle.signer} is not trusted. Get the author's "
            "public key or fingerprint from the author and pass it as --signer, or pass "
            "--any-signer to check integrity alone."
        )
    return bundle


def _check(path: Path, members: Members) -> Bundle:
    try:
        key = parse_public_keys(member_text(members, layout.SIGNER), layout.SIGNER)[0]
        envelope = member_json(members, layout.ENVELOPE)
        payload = open_envelope(envelope, members[layout.ENVELOPE].read(), key)
        statement = _read_statement(path, payload)
        _check_files(members, statement)
        record = check_record(members, statement)
    except InputError as error:
        raise DamagedBundleError(str(error)) from error
    return Bundle(path, digest_bytes(payload), fingerprint(key), statement.predicate, record)


def _read_statement(path: Path, payload: bytes) -> Statement:
    document = parse_member(payload, layout.ENVELOPE)
    match document:
        case {"predicate": {"format_version": int(version)}} if version > FORMAT_VERSION:
            raise MachineError(
                f"{path} has format version {version}, and this release reads up to "
                f"{FORMAT_VERSION}. Upgrade solbench-repro."
            )
    return validate(TypeAdapter(Statement), document, layout.ENVELOPE)


def _check_files(members: Members, statement: Statement) -> None:
    signed = statement.file_digests
    if len(signed) < len(statement.subject) or layout.SIGNER not in signed:
        raise DamagedBundleError(f"{layout.ENVELOPE} does not list each file once.")
    faults = []
    for name in sorted((signed.keys() | members.keys()) - {layout.ENVELOPE}):
        if name not in members:
            faults.append(f"{name} is missing.")
        elif name not in signed:
            faults.append(f"{name} was added.")
        elif (found := members[name].digest()) != signed[name]:
            faults.append(f"{name} was changed (signed {signed[name]}, found {found}).")
    if len(faults) > _MAX_LISTED:
        faults[_MAX_LISTED:] = [f"So are {len(faults) - _MAX_LISTED} more files."]
    if faults:
        raise DamagedBundleError(" ".join(faults))
