"""Rerunning a bundle or a published record, and signing the verdict."""

import tempfile
from dataclasses import replace
from pathlib import Path

from solbench_repro.bundle import Bundle, SigningKey, layout
from solbench_repro.bundle.contents import Evaluation, check_recordable
from solbench_repro.choices import Device, ProtocolName, Time
from solbench_repro.documents import json_bytes
from solbench_repro.errors import InputError
from solbench_repro.evaluation import evaluate
from solbench_repro.evaluation.placing import at_place
from solbench_repro.evaluation.signing import Destination
from solbench_repro.problem import load_solution
from solbench_repro.record.claim_verdicts import judge_claim
from solbench_repro.record.claims import Published, RerunClaim
from solbench_repro.record.members import Members
from solbench_repro.record.replication import (
    Observed,
    RecordTerms,
    Replication,
    judge_replication,
    verdict_time,
)
from solbench_repro.remote.sharing import shared_connections
from solbench_repro.reporting import SILENT, Reporter
from solbench_repro.review.claim_reruns import claimed_problem, claimed_run
from solbench_repro.review.options import RerunOptions
from solbench_repro.review.rerun_faults import refuse_other_software, refuse_unknown_software
from solbench_repro.review.rerun_inputs import rerun_problem, rerun_solution
from solbench_repro.review.rerun_machine import (
    Consent,
    ImageChoice,
    choose_runtime,
    compare_machine,
    find_gpu_name,
    follow_method,
)
from solbench_repro.signals import exit_on_signals

_DEFAULTS = RerunOptions()


def reproduce(
    original: Bundle | Published,
    key: SigningKey,
    options: RerunOptions = _DEFAULTS,
    *,
    consent: Consent = lambda recipe: False,
    bundle: Path | None = None,
    folder: Path = Path(),
    overwrite: bool = False,
    timestamp: str | None = None,
    reporter: Reporter = SILENT,
) -> Bundle:
    """Rerun with a new nonce, and write a replication. The verdict is its `replication`.

    `consent` is asked before a recipe that is not shipped is built. What the original withholds,
    the replication withholds too. Raises NotComparableError if its image is for another GPU.
    A published record needs `options.solution`.
    """
    destination = Destination(key, bundle, folder, overwrite, timestamp)
    with (
        exit_on_signals(),
        shared_connections(),
        tempfile.TemporaryDirectory(prefix="solbench-rerun-") as name,
    ):
        if isinstance(original, Published):
            rerun, kept = _rerun_record(original, options, reporter)
        else:
            rerun, kept = _rerun_bundle(original, key, options, consent, Path(name), reporter)
        rerun = replace(
            rerun, attachments={**rerun.attachments, **kept}, replicates=original.digest
        )
        withheld = original.withheld if isinstance(original, Bundle) else ()
        return destination.sign(rerun, reporter, withheld)


def _rerun_bundle(
    original: Bundle,
    key: SigningKey,
    options: RerunOptions,
    consent: Consent,
    work: Path,
    reporter: Reporter,
) -> tuple[Evaluation, dict[str, bytes]]:
    """With the files that make it a replication."""
    setup, machine = original.predicate.setup, options.machine
    with original.files() as members:
        problem = rerun_problem(original, members, options.problem, work, options.axes)
        solution = rerun_solution(original, problem, options.solution)
        kept = _original_files(members, original.predicate.workloads)
        findings = at_place(machine, compare_machine, setup, machine.gpu, reporter)
        gpu_name = at_place(machine, find_gpu_name, setup.gpu and setup.gpu.name, machine)
        images = ImageChoice(original, members, gpu_name, consent, work)
    for words in findings:
        reporter.note(words)
    run = follow_method(setup, options, gpu_name)
    runtime = choose_runtime(original, options, key.fingerprint)
    if run.image is None and not options.unpinned:
        run = replace(run, image=images.choose(machine, runtime, reporter))
    if baselines := original.record.yardsticks.baselines:
        fits = baselines.fit(gpu_name or Device.CPU)
        problem = replace(problem, baselines=baselines if fits else None)
    rerun = evaluate(problem, solution, replace(run, runtime=runtime, rerun_of=setup), reporter)
    refuse_other_software(original, rerun)

    observed = Observed(rerun.setup, rerun.evidence, rerun.calibration)
    time = verdict_time(setup, options.time)
    verdict = judge_replication(original.observed, observed, options.margin, time)
    return rerun, kept | {layout.VERDICT: json_bytes(verdict.model_dump(mode="json"))}


def _rerun_record(
    record: Published, options: RerunOptions, reporter: Reporter
) -> tuple[Evaluation, dict[str, bytes]]:
    claim, machine = record.claim, options.machine
    if options.solution is None:
        raise InputError(f"{record.path} holds no source code. Name it with --solution FILE.")
    if options.time == Time.DEVICE or options.axes:
        raise InputError(f"{record.path} fixes the time and the sizes. Drop --time and --axis.")
    problem, kept = claimed_problem(record, options.problem)
    solution = load_solution(problem, options.solution)
    check_recordable(problem, solution)
    measured_on = None if claim.protocol == ProtocolName.CPU else claim.hardware
    gpu_name = at_place(machine, find_gpu_name, measured_on, machine)
    rerun = evaluate(problem, solution, claimed_run(record, options, gpu_name, reporter), reporter)
    refuse_unknown_software(kept, rerun)

    terms = RecordTerms(source_code="reviewers_word", accepts_self_timed=options.time == Time.CALL)
    verdict = judge_claim(kept, Observed(rerun.setup, rerun.evidence), options.margin, terms)
    return rerun, claim_files(record, kept, verdict)


def claim_files(record: Published, kept: RerunClaim, verdict: Replication) -> dict[str, bytes]:
    return {
        layout.PUBLISHED_RECORD: json_bytes(record.document),
        layout.CLAIM: json_bytes(kept.model_dump(mode="json")),
        layout.VERDICT: json_bytes(verdict.model_dump(mode="json")),
    }


def _original_files(members: Members, workloads: int) -> dict[str, bytes]:
    """The files of a bundle that go into its replication, by their names there."""
    names = {
        layout.ORIGINAL_ENVELOPE: layout.ENVELOPE,
        layout.ORIGINAL_SIGNER: layout.SIGNER,
        **{layout.original_samples(index): layout.samples(index) for index in range(workloads)},
    }
    if layout.CALIBRATION in members:
        names[layout.ORIGINAL_CALIBRATION] = layout.CALIBRATION
    return {there: members[here].read() for there, here in names.items()}
