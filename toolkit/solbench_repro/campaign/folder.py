"""A campaign's folder: one bundle for each task, a summary, and a signed index of them all."""

import shutil
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

from filelock import FileLock, Timeout

from solbench_repro.bundle import Bundle, SigningKey, Trust, layout, verify_bundle
from solbench_repro.bundle.members import open_members
from solbench_repro.bundle.outcomes import Outcome, names_of
from solbench_repro.bundle.signatures import open_signature
from solbench_repro.bundle.summaries import campaign_title, signed_row
from solbench_repro.bundle.verification import BUNDLES_A_SECOND, open_signed
from solbench_repro.bundle.writing import rescue_path, sign_digests
from solbench_repro.campaign.origins import Origins
from solbench_repro.choices import Time
from solbench_repro.digests import digest_bytes, digest_file
from solbench_repro.documents import json_bytes, read_json
from solbench_repro.errors import (
    DamagedBundleError,
    InputError,
    MachineError,
    NewerFormatError,
    SolbenchError,
)
from solbench_repro.evaluation.signing import SCRATCH_SUFFIX
from solbench_repro.kernelindex.naming import short_digest
from solbench_repro.kernelindex.scalars import now
from solbench_repro.output_files import atomic_write, check_writable
from solbench_repro.record.layout import BUNDLE_FOLDER, SUMMARY
from solbench_repro.record.samples import samples_among
from solbench_repro.record.statement import FORMAT_VERSION, IndexPredicate
from solbench_repro.review.ranking import Ranking, rank
from solbench_repro.runtime.workers import results_of
from solbench_repro.signals import uninterrupted

_INDEX_FILES = (layout.ENVELOPE, layout.SIGNER, layout.TIMESTAMP, SUMMARY)


@dataclass(frozen=True)
class Campaign:
    folder: Path
    outcomes: list[Outcome]
    digest: str | None
    """The index's. None while Slurm jobs are still queued."""
    earlier: Sequence[Outcome] = ()
    """What the index also has, from earlier commands."""

    def rankings(self, time: Time | None = None) -> dict[str, list[Ranking]]:
        """By the problem, for those on which several solutions passed."""
        passing: dict[str, dict[str, Path]] = defaultdict(dict)
        samples = samples_among(item.solution for item in self.outcomes)
        again = {name for name, sample in samples.items() if sample.is_again}
        for item in self.outcomes:
            if item.bundle and item.passed == item.total and item.solution not in again:
                passing[item.problem][item.solution] = self.folder / item.bundle
        contested = {problem: own for problem, own in passing.items() if len(own) > 1}
        calls = (partial(_ranked, own, time) for own in contested.values())
        workers = sum(map(len, contested.values())) // BUNDLES_A_SECOND
        return dict(zip(contested, results_of(calls, workers), strict=True))


def _ranked(paths: dict[str, Path], time: Time | None) -> list[Ranking]:
    return rank({name: verify_bundle(at, Trust.any_signer()) for name, at in paths.items()}, time)


def _signed_by(signer: str, path: Path) -> Bundle | None:
    try:
        return verify_bundle(path, Trust.signers([signer]))
    except NewerFormatError:
        raise
    except SolbenchError:
        return None


class CampaignFolder:
    def __init__(self, path: Path, key: SigningKey):
        self.path = path
        self.key = key
        self.work = path / layout.CAMPAIGN_WORK
        self.origins = Origins(self.work / "origins")

    def find(self, slot: str) -> Bundle | None:
        """Only a bundle that verifies under our own key. A newer release's stops the run."""
        return _signed_by(self.key.fingerprint, self.path / slot)

    def find_each(self, slots: Iterable[str]) -> Iterator[Bundle | None]:
        paths = [self.path / slot for slot in slots]
        calls = (partial(_signed_by, self.key.fingerprint, path) for path in paths)
        return results_of(calls, sum(map(Path.exists, paths)) // BUNDLES_A_SECOND)

    def scratch_file(self) -> Path:
        """Where to write a bundle before `fill`."""
        (path := self.work / f"next{SCRATCH_SUFFIX}").unlink(missing_ok=True)
        return path

    def fill(self, slot: str, bundle: Path) -> None:
        with uninterrupted():
            try:
                self.vacate(slot)
                (self.path / layout.ENVELOPE).unlink(missing_ok=True)
                (self.path / slot).parent.mkdir(parents=True, exist_ok=True)
                bundle.replace(self.path / slot)
            except OSError as error:
                rescued = rescue_path(digest_file(bundle))
                with atomic_write(rescued, overwrite=True) as stream, bundle.open("rb") as source:
                    shutil.copyfileobj(source, stream)
                raise MachineError(
                    f"Cannot write {self.path / slot}: {error.strerror}. "
                    f"The bundle is saved at {rescued}."
                ) from error

    def vacate(self, slot: str) -> None:
        """An outdated bundle is kept, outside the index."""
        if (old := self.path / slot).is_file():
            (self.path / layout.ENVELOPE).unlink(missing_ok=True)
            shelf = self.work / "superseded" / slot.removeprefix(BUNDLE_FOLDER)
            shelf.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(old, shelf.with_suffix(f".{short_digest(digest_file(old))}.bundle"))

    def finish(self, outcomes: list[Outcome], timestamp: str | None) -> Campaign:
        """The index also covers what earlier runs, of other problems or solutions, left here."""
        earlier = [*self._others(outcomes)]
        earlier += self._samples_without_bundle([*outcomes, *earlier])
        everything = sorted([*outcomes, *earlier], key=lambda it: (it.problem, it.solution))
        bundles = {item.bundle: item.digest for item in everything if item.bundle and item.digest}
        summary = json_bytes([signed_row(outcome) for outcome in everything])
        digests = {slot: digest_file(self.path / slot) for slot in bundles}
        digests[SUMMARY] = digest_bytes(summary)
        if current := self._current_index(digests, bool(timestamp)):
            return Campaign(self.path, outcomes, current, earlier)
        index = IndexPredicate(
            format_version=FORMAT_VERSION,
            created_at=now(),
            title=campaign_title(outcome.problem for outcome in everything),
            bundles=bundles,
        )
        signed = sign_digests(digests, index, self.key, timestamp)
        for name in _INDEX_FILES:
            (self.path / name).unlink(missing_ok=True)
        # The envelope comes last, since it marks the campaign as finished.
        for name, content in {SUMMARY: summary, **signed.files}.items():
            assert isinstance(content, bytes)
            with atomic_write(self.path / name) as stream:
                stream.write(content)
        return Campaign(self.path, outcomes, signed.digest, earlier)

    def _others(self, outcomes: list[Outcome]) -> Iterator[Outcome]:
        slots = {outcome.bundle for outcome in outcomes}

        @cache
        def subjects() -> set[tuple[str, str]]:
            found = ((slot, self.find(slot)) for slot in slots if slot)
            return {_subject(slot, bundle) for slot, bundle in found if bundle}

        def was_renamed(slot: str, bundle: Bundle) -> bool:
            return not self.origins.problem_exists(bundle) and _subject(slot, bundle) in subjects()

        # A second timing goes with its sample.
        voided = {(it.problem, f"{it.solution}.again") for it in outcomes if not it.latency_ns}
        paths = sorted((self.path / BUNDLE_FOLDER).rglob("*.zip"))
        present = (path.relative_to(self.path).as_posix() for path in paths)
        others = [slot for slot in present if slot not in slots]
        for slot, bundle in zip(others, self.find_each(others), strict=True):
            if bundle and not (was_renamed(slot, bundle) or tuple(names_of(slot)) in voided):
                yield Outcome.of(slot, bundle, "reused")
            else:
                self.vacate(slot)

    def _samples_without_bundle(self, outcomes: list[Outcome]) -> list[Outcome]:
        """Those of earlier commands. To forget one would raise its method's pass@k."""
        known = {(it.problem, it.solution) for it in outcomes}
        problems = {it.problem for it in outcomes}
        with suppress(SolbenchError, LookupError, TypeError):
            rows = [it for it in read_json(self.path / SUMMARY) if not it["verdict"]]
            samples = samples_among(it["solution"] for it in rows)
            return [
                Outcome(it["problem"], it["solution"], it["state"], it["failure_reasons"])
                for it in rows
                if (sample := samples.get(it["solution"]))
                and not sample.is_again
                and (it["problem"], it["solution"]) not in known
                and (
                    it["state"] in ("refused", "not_run")
                    or (it["state"] == "skipped" and it["problem"] not in problems)
                )
            ]
        return []

    def _current_index(self, digests: dict[str, str], needs_timestamp: bool) -> str | None:
        """A run that changed nothing keeps the digest that may have been cited."""
        with suppress(SolbenchError, KeyError), open_members(self.path) as members:
            signature = open_signature(members)
            signed = signature.statement.file_digests
            own = {name: members[name].digest() for name in signed if name in _INDEX_FILES}
            is_stamped = layout.TIMESTAMP in signed or not needs_timestamp
            is_ours = signature.signer == self.key.fingerprint
            if is_ours and is_stamped and signed == digests | own == own | digests:
                return signature.digest
        return None


def _subject(slot: str, bundle: Bundle) -> tuple[str, str]:
    """The solution's place, and the problem whatever it is called."""
    documents, digest = bundle.record.documents, bundle.predicate.setup.problem_digest
    if documents:
        digest = documents._replace(definition=documents.definition | {"name": "any"}).digest
    return names_of(slot)[1], digest


def _earlier_signer(path: Path) -> str | None:
    """That of the index, or in an unfinished campaign of the first bundle."""
    for signed in (path, *sorted((path / BUNDLE_FOLDER).rglob("*.zip"))[:1]):
        with suppress(SolbenchError), open_members(signed) as members:
            return open_signature(members).signer
    return None


@contextmanager
def open_folder(
    path: Path, key: SigningKey, *, replaces_all: bool = False
) -> Iterator[CampaignFolder]:
    folder = CampaignFolder(path, key)
    check_writable(folder.work / "lock", overwrite=True)
    is_ours = folder.work.is_dir() or (
        (path / SUMMARY).exists() and (path / layout.SIGNER).exists()
    )
    if path.is_dir() and any(path.iterdir()) and not is_ours:
        raise InputError(f"{path} holds other files, and is no campaign. Name a new folder.")
    # An index of a newer format is not ours to replace.
    with suppress(DamagedBundleError, InputError), open_signed(path, partial(open_members, path)):
        pass
    if not replaces_all and (signer := _earlier_signer(path)) not in (None, key.fingerprint):
        raise InputError(
            f"{path} was signed by {signer}, and this key is {key.fingerprint}. To resume it, "
            "name that key with --key. To start anew, name another folder."
        )
    # Private, since what Slurm jobs leave in it gets signed.
    folder.work.mkdir(mode=0o700, parents=True, exist_ok=True)
    lock = FileLock(folder.work / "lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise MachineError(f"Another run is using {path}. Wait for it, or end it.") from None
    try:
        for leftover in (*path.glob(".solbench-*.partial"), *folder.work.glob("*.partial")):
            leftover.unlink()
        folder.origins.move_paths_out()
        yield folder
    finally:
        lock.release()
