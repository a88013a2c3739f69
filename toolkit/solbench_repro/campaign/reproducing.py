"""Rerunning the bundles of a campaign or an archive, all of them or a random part."""

import random
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

from solbench_repro.bundle import Bundle, SigningKey, Trust, read_bundles
from solbench_repro.bundle.archives import Archive, require_bundles
from solbench_repro.bundle.outcomes import Outcome, names_of
from solbench_repro.bundle.timestamps import check_authority
from solbench_repro.campaign.folder import Campaign, CampaignFolder, open_folder
from solbench_repro.campaign.tasks import FileNames
from solbench_repro.errors import InputError, NotComparableError
from solbench_repro.evaluation.judge_session import keeping_importer
from solbench_repro.evaluation.log_keeping import without_paths
from solbench_repro.record.layout import BUNDLE_FOLDER
from solbench_repro.record.replication import verdict_time
from solbench_repro.record.samples import Sample, samples_among
from solbench_repro.reporting import SILENT, Reporter
from solbench_repro.review.options import RerunOptions
from solbench_repro.review.own_copies import OwnCopies
from solbench_repro.review.reproducing import reproduce
from solbench_repro.review.rerun_machine import Consent
from solbench_repro.runtime.staging import evaluator_digest
from solbench_repro.signals import exit_on_signals

_DEFAULTS = RerunOptions()


def reproduce_campaign(
    original: Archive,
    path: Path,
    key: SigningKey,
    options: RerunOptions = _DEFAULTS,
    *,
    sample: int | None = None,
    seed: int | None = None,
    consent: Consent = lambda recipe: False,
    timestamp: str | None = None,
    reporter: Reporter = SILENT,
) -> Campaign:
    """`options.problem` may be a tree. A replication that is in `path` already is kept.

    Without `seed`, nobody can foresee the sample.
    """
    require_bundles(original.path, original.predicate)
    if sample is not None and sample < 1:
        raise InputError("--sample must be 1 or more.")
    if path.resolve().is_relative_to(original.path.resolve()):
        raise InputError(f"{path} would change the original. Name a folder outside it with --out.")
    if timestamp:
        check_authority(timestamp)
    digests = sorted(original.predicate.bundles.values())
    chosen = set(random.Random(seed).sample(digests, min(sample or len(digests), len(digests))))
    copies = OwnCopies(options.problem)
    outcomes: list[Outcome] = []
    with exit_on_signals(), open_folder(path, key) as folder, keeping_importer():
        for slot, bundle in _slots(original, chosen):
            outcome = _earlier(folder, slot, bundle, options)
            if outcome is None:
                reporter.finished(f"[{len(outcomes) + 1}/{len(chosen)}] Reproducing {_name(slot)}")
                own = copies.fill_in(bundle, options)
                outcome = _rerun(folder, slot, bundle, own, consent, reporter)
            outcomes.append(outcome)
        return folder.finish(outcomes, timestamp)


def _slots(original: Archive, chosen: set[str]) -> Iterator[tuple[str, Bundle]]:
    names, seconds = FileNames(), _second_timings(original)
    # The index was verified and trusted, and it names these digests.
    for bundle in read_bundles([original.path], Trust.any_signer()):
        problem, solution = bundle.names
        if bundle.digest in seconds:
            solution = seconds[bundle.digest].name
        parts = problem.split("/") if bundle.filed_as else [problem]
        slot = f"{BUNDLE_FOLDER}{names.claim(*parts, solution)}.zip"
        if bundle.digest in chosen:
            yield slot, bundle


def _second_timings(original: Archive) -> dict[str, Sample]:
    """By their digests. A campaign files them as such, but a loop's have their sample's name."""
    names = Counter((it.problem, it.solution) for it in original.outcomes)
    samples = samples_among(name for (_, name), count in names.items() if count > 1)
    runs = defaultdict(list)
    for bundle in read_bundles([original.path], Trust.any_signer()) if samples else ():
        if sample := samples.get(bundle.names[1]):
            same = sample, bundle.names[0], bundle.predicate.setup.implementation
            runs[same].append((bundle.predicate.created_at, bundle.digest))
    return {
        sorted(found)[1][1]: sample._replace(is_again=True)
        for (sample, *_), found in runs.items()
        if found[1:]
    }


def _name(slot: str) -> str:
    """A zip's members have no path that a user could open."""
    return " on ".join(reversed(names_of(slot)))


def _earlier(
    folder: CampaignFolder, slot: str, original: Bundle, options: RerunOptions
) -> Outcome | None:
    rerun = folder.find(slot)
    if not (rerun and rerun.replication and rerun.predicate.replicates == original.digest):
        return None
    # Earlier releases signed a failure for what only this machine lacked.
    has_failed = any(item.reason == "correctness" for item in rerun.replication.workloads)
    if has_failed and rerun.predicate.setup.evaluator_digest != evaluator_digest():
        return None
    is_settled = rerun.replication.verdict in ("reproduced", "differs")
    time = verdict_time(original.predicate.setup, options.time)
    is_same = (rerun.replication.margin, rerun.replication.time) == (options.margin, time)
    return Outcome.of(slot, rerun, "reused") if is_settled and is_same else None


def _rerun(
    folder: CampaignFolder,
    slot: str,
    original: Bundle,
    options: RerunOptions,
    consent: Consent,
    reporter: Reporter,
) -> Outcome:
    try:
        rerun = reproduce(
            original,
            folder.key,
            options,
            consent=consent,
            bundle=folder.scratch_file(),
            reporter=reporter,
        )
    except (InputError, NotComparableError) as error:
        reporter.note(str(error).replace(str(original.path), _name(slot)))
        folder.vacate(slot)
        places = {original.path: _name(slot), options.problem: original.predicate.problem}
        reason = without_paths(str(error), {str(at): to for at, to in places.items() if at})
        verdict = "not_comparable" if isinstance(error, NotComparableError) else None
        return Outcome(*names_of(slot), "refused", [reason], verdict=verdict)
    folder.fill(slot, rerun.path)
    return Outcome.of(slot, rerun, "evaluated")
