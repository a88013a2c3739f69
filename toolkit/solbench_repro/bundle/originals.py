"""What a replication keeps of the bundle that it reran: enough to check its verdict."""

from dataclasses import dataclass

from solbench_repro.bundle import layout
from solbench_repro.bundle.consistency import Record, check_trials
from solbench_repro.bundle.derived import first_difference
from solbench_repro.bundle.members import Members
from solbench_repro.bundle.reading import Model, member_model
from solbench_repro.bundle.signatures import open_signature
from solbench_repro.bundle.statement import RunPredicate, Statement
from solbench_repro.errors import DamagedBundleError
from solbench_repro.record.calibration import Calibration
from solbench_repro.record.evidence import WorkloadEvidence
from solbench_repro.record.replication import Observed, Replication, judge_replication


@dataclass(frozen=True)
class Original:
    digest: str
    signer: str
    predicate: RunPredicate
    evidence: list[WorkloadEvidence]
    calibration: Calibration | None

    @property
    def observed(self) -> Observed:
        return Observed(self.predicate.setup, self.evidence, self.calibration)


def original_files(members: Members, workloads: int) -> dict[str, bytes]:
    """The files of a bundle that go into its replication, by their names there."""
    names = {
        layout.ORIGINAL_ENVELOPE: layout.ENVELOPE,
        layout.ORIGINAL_SIGNER: layout.SIGNER,
        **{layout.original_samples(index): layout.samples(index) for index in range(workloads)},
    }
    if layout.CALIBRATION in members:
        names[layout.ORIGINAL_CALIBRATION] = layout.CALIBRATION
    return {there: members[here].read() for there, here in names.items()}


def check_replication(
    members: Members, predicate: RunPredicate, record: Record
) -> tuple[Original, Replication] | tuple[None, None]:
    if predicate.replicates is None:
        if layout.VERDICT in members:
            raise DamagedBundleError(f"it has {layout.VERDICT}, but names no original.")
        return None, None
    original = _read_original(members, predicate)
    stated = member_model(members, layout.VERDICT, Replication)
    rerun = Observed(predicate.setup, record.evidence, record.yardsticks.calibration)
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
    signed = statement.file_digests

    def copy_of(original: str, name: str, model: type[Model]) -> Model:
        if name not in members or members[name].digest() != signed.get(original):
            raise DamagedBundleError(f"{name} is not what the original's signer signed.")
        return member_model(members, name, model)

    evidence, calibration = [], None
    for index in range(rerun.workloads):
        name = layout.original_samples(index)
        evidence.append(copy_of(layout.samples(index), name, WorkloadEvidence))
        check_trials(evidence[-1], statement.predicate.setup, name)
    if layout.CALIBRATION in signed:
        calibration = copy_of(layout.CALIBRATION, layout.ORIGINAL_CALIBRATION, Calibration)
    return Original(signature.digest, signature.signer, statement.predicate, evidence, calibration)


def _subject(predicate: RunPredicate) -> tuple[object, ...]:
    setup = predicate.setup
    method = setup.method.model_dump(exclude={"protocol", "trials", "precision"})
    return setup.problem_digest, setup.solution_digest, predicate.workloads, method
