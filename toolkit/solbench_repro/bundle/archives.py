"""Checking an archive: a signed index, and every bundle that it names."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import partial
from io import BytesIO
from pathlib import Path

from solbench_repro.bundle.authorship import Authorship, read_authorship
from solbench_repro.bundle.members import open_inner_members, open_members
from solbench_repro.bundle.outcomes import Outcome
from solbench_repro.bundle.signatures import check_files, check_trust, require_signer
from solbench_repro.bundle.summaries import SignedSummary
from solbench_repro.bundle.trust import Trust
from solbench_repro.bundle.verification import (
    BUNDLES_A_SECOND,
    Bundle,
    Opener,
    check_bundle,
    open_signed,
)
from solbench_repro.documents import MAX_FILE_BYTES
from solbench_repro.errors import DamagedBundleError, InputError
from solbench_repro.record.layout import TIMESTAMP
from solbench_repro.record.members import Member, Members
from solbench_repro.record.statement import IndexPredicate, IndexStatement
from solbench_repro.runtime.workers import results_of


@dataclass(frozen=True)
class Archive:
    """An archive that has passed every check. It keeps no bundle, so that any number fit."""

    path: Path
    digest: str
    signer: str
    predicate: IndexPredicate
    passed: int
    """The bundles in which every workload passed, and that are reproduced if they are reruns."""
    withholding: int
    has_timestamp: bool
    timestamp: datetime | None
    outcomes: list[Outcome] = field(default_factory=list)
    """Of each bundle, and of each of a campaign's tasks that got none."""
    authorship: Authorship = field(default_factory=Authorship)


def verify_path(
    path: Path, trust: Trust, *, collect: Callable[[Bundle | Outcome], None] = lambda result: None
) -> Bundle | Archive:
    """In an archive, `trust` must accept the signer of the index and of every bundle.

    `collect` gets what `read_results` would yield. It is verified only once this returns.
    """
    opener = partial(open_members, path)
    with open_signed(path, opener) as (members, signature):
        statement = signature.statement
        if not isinstance(statement, IndexStatement):
            collect(single := check_bundle(path, opener, members, signature, trust))
            return single
        passed = withholding = 0
        signers, outcomes = {}, []
        summary = _open_index(members, statement)
        for bundle in _indexed_bundles(path, members, statement, summary):
            collect(bundle)
            verdict = bundle.replication.verdict if bundle.replication else None
            passed += bundle.passed and verdict in (None, "reproduced")
            withholding += bool(bundle.withheld)
            signers[bundle.signer] = bundle.path
            outcome = Outcome.of(bundle.path.relative_to(path).as_posix(), bundle, "evaluated")
            outcomes.append(replace(outcome, problem=bundle.names[0], solution=bundle.names[1]))
        for task in summary.without_bundle:
            collect(task)
        stamped_at = check_trust(str(path), members, signature, trust)
        for signer, inner in signers.items():
            require_signer(str(inner), signer, trust, stamped_at)
        return Archive(
            path,
            signature.digest,
            signature.signer,
            statement.predicate,
            passed,
            withholding,
            has_timestamp=TIMESTAMP in members,
            timestamp=stamped_at,
            outcomes=outcomes + summary.without_bundle,
            authorship=read_authorship(members, signature.signer),
        )


def read_bundles(paths: Iterable[Path], trust: Trust) -> Iterator[Bundle]:
    """Verify and yield, one at a time, the named bundles and those in the named archives."""
    return (result for result in read_results(paths, trust) if isinstance(result, Bundle))


def read_results(paths: Iterable[Path], trust: Trust) -> Iterator[Bundle | Outcome]:
    """As `read_bundles`, and each of a campaign's tasks that got no bundle."""
    for path in paths:
        opener = partial(open_members, path)
        with open_signed(path, opener) as (members, signature):
            if not isinstance(signature.statement, IndexStatement):
                yield check_bundle(path, opener, members, signature, trust)
                continue
            require_signer(str(path), signature.signer, trust)
            require_bundles(path, signature.statement.predicate)
            summary = _open_index(members, signature.statement)
            for bundle in _indexed_bundles(path, members, signature.statement, summary):
                require_signer(str(bundle.path), bundle.signer, trust)
                yield bundle
            yield from summary.without_bundle


def require_bundles(path: Path, index: IndexPredicate) -> None:
    """A comparison or a rerun of nothing must not pass for a success."""
    if not index.bundles:
        raise InputError(f"{path} holds no bundle. Its summary.json says why none was made.")


def _open_index(members: Members, index: IndexStatement) -> SignedSummary:
    check_files(members, index)
    return SignedSummary(members, index)


def _indexed_bundles(
    path: Path, members: Members, index: IndexStatement, summary: SignedSummary
) -> Iterator[Bundle]:
    named = index.predicate.bundles
    if missing := next((name for name in named if name not in members), None):
        raise DamagedBundleError(f"{missing} is missing.")
    checks = (_inner_check(path, members[name], digest) for name, digest in named.items())
    verified = results_of(checks, len(named) // BUNDLES_A_SECOND)
    for name, bundle in zip(named, verified, strict=True):
        summary.check(name, bundle)
        yield replace(bundle, filed_as=summary.filed.get(name))


def _inner_check(path: Path, member: Member, digest: str) -> Callable[[], Bundle]:
    """One that another process can make. To list the archive again for each would be quadratic."""
    opener: Opener = partial(open_inner_members, member)
    reopen = opener
    if not path.is_dir():
        opener = reopen = partial(_reopen, path, member.name)
        if member.size <= MAX_FILE_BYTES:
            copy = replace(member, open=partial(BytesIO, member.read()))
            opener = partial(open_inner_members, copy)
    return partial(_check_inner, path / member.name, opener, reopen, digest)


def _check_inner(path: Path, opener: Opener, reopen: Opener, digest: str) -> Bundle:
    with open_signed(path, opener) as (members, signature):
        if signature.digest != digest or isinstance(signature.statement, IndexStatement):
            raise DamagedBundleError("it is not the bundle that the index names.")
        return check_bundle(path, reopen, members, signature, Trust.any_signer())


@contextmanager
def _reopen(archive: Path, name: str) -> Iterator[Members]:
    with open_members(archive) as outer, open_inner_members(outer[name]) as members:
        yield members
