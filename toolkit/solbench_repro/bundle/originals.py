"""What a replication keeps of the bundle that it reran: enough to check its verdict."""

from collections.abc import Sequence
from dataclasses import dataclass

from solbench_repro.bundle import layout
from solbench_repro.bundle.consistency import check_trials
from solbench_repro.bundle.derived import first_difference
from solbench_repro.bundle.members import Members
from solbench_repro.bundle.reading import member_model
from solbench_repro.bundle.signatures import open_signature
from solbench_repro.bundle.statement import RunPredicate, Statement
from solbench_repro.errors import DamagedBundleError
from solbench_repro.record.evidence import WorkloadEvidence
from solbench_repro.record.replication import Observed, Replication, judge_replication


@dataclass(frozen=True)
class Original:
    digest: str
    signer: str
    predicate: RunPredicate
    evidence: list[WorkloadEvidence]

    @property
    def observed(self) -> Observed:
        return Observed(self.predicate.setup, self.evidence)


def original_files(members: Members, workloads: int) -> dict[str, bytes]:
    """The files of a bundle that go into its replication, by their names there."""
    names = {
        layout.ORIGINAL_ENVELOPE: layout.ENVELOPE,
        layout.ORIGINAL_SIGNER: layout.SIGNER,
        **{layout.original_samples(index): layout.samples(index) for index in range(workloads)},
    }
    return {there: members[here].read() for there, here in names.items()}


def check_replication(
    members: Members, predicate: RunPredicate, evidence: Sequence[WorkloadEvidence]
) -> tuple[Original, Replication] | tuple[None, None]:
    if predicate.replicates is None:
        if layout.VERDICT in members:
            raise DamagedBundleError(f"it has {layout.VERDICT}, but names no original.")
        return None, None
    original = _read_original(members, predicate)
    stated = member_model(members, layout.VERDICT, Replication)
    rerun = Observed(predicate.setup, evidence)
    derived = judge_replication(original.observed, rerun, stated.margin)
    if fault := first_difference(stated.model_dump(mode="json"), derived.model_dump(mode="json")):
        raise DamagedBundleError(f"{layout.VERDICT} does not follow from the samples: {fault}.")
    return original, stated


def _read_original(members: Members, rerun: RunPredicate) -> Original:
    envelope = layout.ORIGINAL_ENVELOPE
    try:
        signature = open_signature(members, envelope, layout.ORIGINAL_SIGNER)
    except DamagedBundleError as error:
        raise DamagedBundleError(f"{envelope} does not verify: {error}") from error
    statement = signature.statement
    if signature.digest != rerun.replicates or not isinstance(statement, Statement):
        raise DamagedBundleError(f"{envelope} is not the original that the statement names.")
    if _subject(statement.predicate) != _subject(rerun):
        raise DamagedBundleError(f"{envelope} is of another problem, solution or config.")
    signed, evidence = statement.file_digests, []
    for index in range(rerun.workloads):
        name = layout.original_samples(index)
        if name not in members or members[name].digest() != signed.get(layout.samples(index)):
            raise DamagedBundleError(f"{name} is not what the original's signer signed.")
        evidence.append(member_model(members, name, WorkloadEvidence))
        check_trials(evidence[-1], statement.predicate.setup, name)
    return Original(signature.digest, signature.signer, statement.predicate, evidence)


def _subject(predicate: RunPredicate) -> tuple[object, ...]:
    setup = predicate.setup
    method = setup.method.model_dump(exclude={"protocol", "trials"})
    return setup.problem_digest, setup.solution_digest, predicate.workloads, method
