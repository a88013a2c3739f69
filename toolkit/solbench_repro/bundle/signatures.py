"""What bundles and archives share: a signed list of files, which must be exactly those present."""

from collections.abc import Collection
from datetime import datetime

from solbench_repro.bundle.envelope import open_envelope
from solbench_repro.bundle.keys import fingerprint, parse_public_keys
from solbench_repro.bundle.timestamps import stamped_message, verify_timestamp
from solbench_repro.bundle.trust import Trust
from solbench_repro.bundle.withholding import is_withheld
from solbench_repro.choices import Part
from solbench_repro.digests import digest_bytes
from solbench_repro.errors import DamagedBundleError, UnknownSignerError
from solbench_repro.record import layout
from solbench_repro.record.members import Members, member_json, member_text, parse_member
from solbench_repro.record.reading import read_statement
from solbench_repro.record.statement import RunPredicate, Signature, Statement, Subjects

_MAX_LISTED = 10


def open_signature(
    members: Members, envelope: str = layout.ENVELOPE, signer: str = layout.SIGNER
) -> Signature:
    key = parse_public_keys(member_text(members, signer), signer)[0]
    payload = open_envelope(member_json(members, envelope), members[envelope].read(), key)
    document = parse_member(payload, envelope)
    statement, unknown = read_statement(document, envelope)
    return Signature(digest_bytes(payload), fingerprint(key), statement, document, unknown)


def open_original(members: Members, rerun: RunPredicate) -> Signature | None:
    """The envelope that a replication keeps of the bundle that it reran."""
    if rerun.replicates is None:
        if layout.VERDICT in members:
            raise DamagedBundleError(f"it has {layout.VERDICT}, but names no original.")
        return None
    # The rerun of a published record, which has no envelope.
    if layout.CLAIM in members and rerun.format_version >= 3:
        return None
    envelope = layout.ORIGINAL_ENVELOPE
    try:
        signature = open_signature(members, envelope, layout.ORIGINAL_SIGNER)
    except DamagedBundleError as error:
        raise DamagedBundleError(f"{envelope} does not verify: {error}") from error
    if signature.digest != rerun.replicates or not isinstance(signature.statement, Statement):
        raise DamagedBundleError(f"{envelope} is not the original that the statement names.")
    return signature


def check_files(members: Members, statement: Subjects, withheld: Collection[Part] = ()) -> None:
    signed = statement.file_digests
    if len(signed) < len(statement.subject) or layout.SIGNER not in signed:
        raise DamagedBundleError(f"{layout.ENVELOPE} does not list each file once.")
    unsigned = {layout.ENVELOPE, layout.WITHHELD} if withheld else {layout.ENVELOPE}
    faults = []
    for name in sorted((signed.keys() | members.keys()) - unsigned):
        if name in members and name not in signed:
            faults.append(f"{name} was added.")
        elif is_withheld(name, withheld):
            if name in members:
                faults.append(f"{name} is there, though {layout.WITHHELD} says it is not.")
        elif name not in members:
            faults.append(f"{name} is missing.")
        elif (found := members[name].digest()) != signed[name]:
            faults.append(f"{name} was changed (signed {signed[name]}, found {found}).")
    if len(faults) > _MAX_LISTED:
        faults[_MAX_LISTED:] = [f"So are {len(faults) - _MAX_LISTED} more files."]
    if faults:
        raise DamagedBundleError(" ".join(faults))


def check_trust(name: str, members: Members, signature: Signature, trust: Trust) -> datetime | None:
    """Returns the timestamp's time, if `trust` has roots to check it against."""
    stamped_at = None
    if trust.timestamp_roots:
        if layout.TIMESTAMP not in members:
            raise UnknownSignerError(f"{name} is intact, but has no timestamp to check.")
        response, message = members[layout.TIMESTAMP].read(), stamped_message(signature.document)
        stamped_at = verify_timestamp(response, message, trust.timestamp_roots)
    require_signer(name, signature.signer, trust, stamped_at)
    return stamped_at


def require_signer(name: str, signer: str, trust: Trust, at: datetime | None = None) -> None:
    if refusal := trust.refusal(signer, at):
        remedy = (
            "Get the author's public key or fingerprint from the author for --signer, or pass "
            "--any-signer to check integrity alone."
        )
        if trust.omits_own_key(signer):
            remedy = f"It is your own key. To trust it beside the others, add --signer {signer}."
        raise UnknownSignerError(
            f"{name} is intact, but its signer {signer} is not trusted: {refusal}. {remedy}"
        )
