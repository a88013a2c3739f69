"""Checking that all of a bundle follows from its problem, its solution and its raw samples.

Every bound here is one that the evaluator guarantees, so no honest bundle can miss it.
"""

from collections.abc import Collection
from dataclasses import replace

from solbench_repro.choices import Part
from solbench_repro.errors import DamagedBundleError
from solbench_repro.programs.audit import check_program
from solbench_repro.record import layout
from solbench_repro.record.audit import derived, members, reruns, setups, trials, verdicts
from solbench_repro.record.claims import RerunClaim
from solbench_repro.record.contents import Record, Verified
from solbench_repro.record.flags import Decided
from solbench_repro.record.members import Members
from solbench_repro.record.reading import Reader, read_original, read_record
from solbench_repro.record.replication import Replication
from solbench_repro.record.statement import Signature, Statement
from solbench_repro.record.upgrades import with_floor_flags


def verify_record(
    files: Members, signature: Signature, withheld: Collection[Part], kept: Signature | None
) -> Verified:
    """`files` are the signed ones. `kept` is a replication's copy of its original's envelope."""
    statement = signature.statement
    assert isinstance(statement, Statement)
    predicate, setup = statement.predicate, statement.predicate.setup
    if kept and kept.statement.predicate.format_version > predicate.format_version:
        raise DamagedBundleError(f"{layout.ORIGINAL_ENVELOPE} is of a later format than its rerun.")
    members.check_size(files, predicate.workloads)
    reader = Reader(files, predicate.rules, {*signature.unknown, *(kept.unknown if kept else ())})
    with reader.allowing_for_unknown():
        record = read_record(reader, predicate.workloads, withheld)
        readings = reader.telemetry() if setup.clocks else []
        derived.check_inputs(files, statement, record)
        trials.check_counts(record.evidence, predicate, layout.samples)
        derived.check_evidence(files, predicate, record, has_traces=not withheld)
        derived.check_manifests(statement, record)
        original = replication = claim = None
        if kept:
            reruns.check_subject(kept, predicate, record)
            original = read_original(reader, kept)
            trials.check_counts(original.evidence, original.predicate, layout.original_samples)
            replication = reader.model(layout.VERDICT, Replication)
            reruns.check_verdict(replication, original, setup, record)
        elif predicate.replicates:
            claim = reader.model(layout.CLAIM, RerunClaim)
            replication = reader.model(layout.VERDICT, Replication)
            reruns.check_claim(claim, predicate, record, None if withheld else files)
            reruns.check_claim_verdict(replication, claim, setup, record)
        members.check_members(statement, record, original)
        check_program(predicate, record, has_logs=not withheld)
        setups.check_setup(predicate, record)
        setups.check_image(files, predicate)
        setups.check_layer(files, statement, predicate)
        trials.check_trials(record.evidence, predicate)
        trials.check_telemetry(readings, setup, record.evidence)
        trials.check_copies(predicate, record.evidence, original)
        flags = verdicts.check_verdicts(files, predicate, record, has_logs=not withheld)
    if reader.rules.stores_codes and not withheld:
        record = _with_flags_worded(record, flags)
    record = replace(with_floor_flags(record, setup), unknown=tuple(sorted(reader.unknown)))
    return Verified(record, original, replication, claim)


def _with_flags_worded(record: Record, flags: list[Decided]) -> Record:
    logs = []
    for log, decided in zip(record.logs, flags, strict=True):
        words = log.warnings | {str(flag): it for flag, it in decided.items() if it}
        logs.append(log.model_copy(update={"warnings": dict(sorted(words.items()))}))
    return replace(record, logs=logs)
