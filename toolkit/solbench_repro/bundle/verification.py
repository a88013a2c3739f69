"""Checking a bundle. Nothing in it is executed, and no GPU, engine or network is needed."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import partial
from pathlib import Path

from solbench_repro.bundle.members import open_members
from solbench_repro.bundle.signatures import check_files, check_trust, open_original, open_signature
from solbench_repro.bundle.trust import Trust
from solbench_repro.bundle.withholding import read_notice
from solbench_repro.choices import Part
from solbench_repro.errors import DamagedBundleError, InputError, NewerFormatError, NoBundleError
from solbench_repro.kernelindex.manifests import manifest_digest
from solbench_repro.record import layout
from solbench_repro.record.claims import RerunClaim
from solbench_repro.record.contents import Original, Record
from solbench_repro.record.manifests import describe_problem
from solbench_repro.record.members import Members
from solbench_repro.record.replication import Observed, Replication
from solbench_repro.record.rules import FORMATS
from solbench_repro.record.statement import RunPredicate, Signature, Statement
from solbench_repro.record.verifying import verify_record

Opener = Callable[[], AbstractContextManager[Members]]
BUNDLES_A_SECOND = 30
"""About what one core verifies."""
_REPLACED = "it was replaced while it was being read."


@dataclass(frozen=True)
class Bundle:
    """A bundle that has passed every check."""

    path: Path
    digest: str
    signer: str
    """The key's OpenSSH fingerprint."""
    statement: Statement
    record: Record
    withheld: frozenset[Part]
    original: Original | None
    """What a replication reran, if that is a bundle."""
    replication: Replication | None
    _open: Opener = field(repr=False, compare=False)
    timestamp: datetime | None = None
    """Set only if it was checked against a root."""
    filed_as: tuple[str, str] | None = None
    """The problem and the solution, as the campaign that it was read from calls them."""
    rerun_claim: RerunClaim | None = None
    """What a replication reran, if that is a published record."""

    @property
    def predicate(self) -> RunPredicate:
        return self.statement.predicate

    @property
    def names(self) -> tuple[str, str]:
        """A campaign has one name for a solution, whatever each problem's file calls it."""
        return self.filed_as or (self.predicate.problem, self.predicate.solution)

    @property
    def format_version(self) -> int:
        """Its digests follow that format's rules. Its types are today's in any case."""
        return self.predicate.format_version

    @property
    def problem_digests(self) -> frozenset[str]:
        """Two bundles, of any formats, are of one problem if they share one of these."""
        signed = frozenset(predicate.setup.problem_digest for predicate in self._predicates)
        return signed | self.record.documents.digests if self.record.documents else signed

    @property
    def workload_digests(self) -> list[set[str]]:
        """The same, for each workload."""
        found: list[set[str]] = [set() for _ in self.record.evidence]
        documents = self.record.documents
        # Formats that describe a workload alike need describing only once.
        distinct = {
            (it.reads_numbers, it.describes_catalog, it.phrases.program_operation): it
            for it in FORMATS.values()
        }
        for rules in distinct.values():
            # Format 1 had no programs, and would not tell one from another.
            if documents and (rules.phrases.program_operation or not documents.is_program):
                manifests = describe_problem(documents, rules)
                for index, digests in enumerate(found):
                    digests.add(manifest_digest(manifests[layout.case(index)]))
        for signed in self._predicates:
            for index, digests in enumerate(found):
                if digest := signed.manifests.get(layout.case(index)):
                    digests.add(digest)
        return found

    @property
    def _predicates(self) -> list[RunPredicate]:
        return [self.predicate, *([self.original.predicate] if self.original else [])]

    @property
    def observed(self) -> Observed:
        return Observed(
            self.predicate.setup, self.record.evidence, self.record.yardsticks.calibration
        )

    @property
    def passed(self) -> bool:
        return all(evidence.passed for evidence in self.record.evidence)

    @property
    def has_timestamp(self) -> bool:
        return layout.TIMESTAMP in self.statement.file_digests

    @contextmanager
    def files(self) -> Iterator[Members]:
        """Its files, checked again, since they may have changed on disk meanwhile."""
        with self._open() as members:
            with _naming_damage(self.path):
                if open_signature(members).digest != self.digest:
                    raise DamagedBundleError(_REPLACED)
                check_files(members, self.statement, self.withheld)
            yield members

    def rereader(self) -> Callable[[], "Bundle"]:
        """To keep in its place, where many would not fit in memory."""
        return partial(_read_again, self.path, self._open, self.digest)


def _read_again(path: Path, opener: Opener, digest: str) -> Bundle:
    with open_signed(path, opener) as (members, signature):
        if signature.digest != digest:
            raise DamagedBundleError(_REPLACED)
        return check_bundle(path, opener, members, signature, Trust.any_signer())


def verify_bundle(path: Path, trust: Trust) -> Bundle:
    """Return the bundle, or raise DamagedBundleError, UnknownSignerError or NewerFormatError.

    1. The signature fits the bundle's own key.
    2. The files are exactly the signed ones, but for a part that is declared withheld.
    3. Every manifest and figure follows from the problem, the solution and the raw samples.
    4. A replication's verdict follows from its samples and the original's, or its record.
    5. `trust` accepts the key, and the timestamp if it has roots for one.

    Whether the kernel passed, and whether the signer measured honestly, is left to the caller.
    """
    opener = partial(open_members, path)
    with open_signed(path, opener) as (members, signature):
        return check_bundle(path, opener, members, signature, trust)


@contextmanager
def open_signed(path: Path, opener: Opener) -> Iterator[tuple[Members, Signature]]:
    with _naming_damage(path), opener() as members:
        try:
            signature = open_signature(members)
        except InputError as error:
            raise DamagedBundleError(str(error)) from error
        yield members, signature


def check_bundle(
    path: Path, opener: Opener, members: Members, signature: Signature, trust: Trust
) -> Bundle:
    statement = signature.statement
    if not isinstance(statement, Statement):
        raise InputError(f"{path} holds several bundles. Name one of those in its bundles folder.")
    try:
        withheld = read_notice(members)
        check_files(members, statement, withheld)
        kept = open_original(members, statement.predicate)
        record, original, replication, claim = verify_record(members, signature, withheld, kept)
    except InputError as error:
        raise DamagedBundleError(str(error)) from error
    digest, signer = signature.digest, signature.signer
    bundle = Bundle(
        path, digest, signer, statement, record, withheld, original, replication, opener
    )
    return replace(
        bundle, rerun_claim=claim, timestamp=check_trust(str(path), members, signature, trust)
    )


@contextmanager
def _naming_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except (_NamedDamage, _NamedNewer, NoBundleError):
        raise
    except NewerFormatError as error:
        raise _NamedNewer(f"{path} cannot be checked. {error}") from error
    except DamagedBundleError as error:
        remedy = "Move that out, or get" if str(error).endswith(" was added.") else "Get"
        words = f"{path} is damaged: {error} {remedy} it again from its author."
        raise _NamedDamage(words) from error


class _NamedDamage(DamagedBundleError):
    """Names its bundle already, so an archive around it adds nothing."""


class _NamedNewer(NewerFormatError):
    """The same, for a bundle of a later release."""
