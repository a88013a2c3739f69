"""Format 2, which `run` writes. It is derived again by the code that wrote it."""

from collections.abc import Collection
from typing import Any

from solbench_repro.choices import Part
from solbench_repro.documents import validate
from solbench_repro.errors import DamagedBundleError
from solbench_repro.formats import layout, v1
from solbench_repro.formats.audit.members import check_metadata
from solbench_repro.formats.records import Original, Record, Verified
from solbench_repro.formats.statement import IndexStatement, RunPredicate, Signature, Statement
from solbench_repro.frozen.members import (
    Members,
    member_json,
    member_lines,
    member_model,
    optional_model,
)
from solbench_repro.frozen.v1 import checks
from solbench_repro.problem import Config, Definition, Solution, Workload
from solbench_repro.problem.baselines import Baselines
from solbench_repro.problem.identity import ProblemDocuments
from solbench_repro.problem.loading import MAX_WORKLOADS
from solbench_repro.record import results
from solbench_repro.record.evidence import (
    WorkloadEvidence,
    WorkloadLog,
    clocks_held,
    fewest_checks,
    reference_trials,
)
from solbench_repro.record.replication import Observed, Replication, judge_replication
from solbench_repro.record.setup import Method, Setup
from solbench_repro.record.yardsticks import Calibration, Yardsticks, count_work

MAX_RECORD_BYTES = 24 * 2**20

describe_problem = results.describe_problem


def read_statement(document: Any, name: str, *, is_index: bool) -> Statement | IndexStatement:
    if is_index:
        return validate(IndexStatement, document, name)
    return validate(Statement, document, name)


def read_bundle(
    members: Members, signature: Signature, withheld: Collection[Part], original: Signature | None
) -> Verified:
    statement = signature.statement
    assert isinstance(statement, Statement)
    record = _read_record(members, statement, withheld)
    _check_evidence(members, record, statement.predicate, withheld)
    _check_manifests(record, statement)
    if original is None:
        return Verified(record)
    first = _read_original(members, original, statement.predicate, record)
    stated = member_model(members, layout.VERDICT, Replication)
    rerun = Observed(statement.predicate.setup, record.evidence, record.yardsticks.calibration)
    checks.check_verdict(stated, judge_replication(first.observed, rerun, stated.margin))
    return Verified(record, first, stated)


def _read_record(members: Members, statement: Statement, withheld: Collection[Part]) -> Record:
    predicate, setup = statement.predicate, statement.predicate.setup
    checks.check_size(members, predicate.workloads, MAX_WORKLOADS, MAX_RECORD_BYTES)
    documents = definition = workloads = solution = None
    if Part.PROBLEM not in withheld:
        lines = member_lines(members, layout.WORKLOADS, predicate.workloads)
        documents = ProblemDocuments(member_json(members, layout.DEFINITION), lines)
        definition = validate(Definition, documents.definition, layout.DEFINITION)
        workloads = validate(list[Workload], lines, layout.WORKLOADS)
        checks.check_problem(statement, *documents, documents.digest)
        checks.check_config(member_model(members, layout.CONFIG, Config).model_dump(), setup.method)
    if Part.SOLUTION not in withheld:
        solution = member_model(members, layout.SOLUTION, Solution)
        checks.check_solution(predicate, solution.name, solution.digest)
    indices = range(predicate.workloads)
    return Record(
        definition,
        workloads,
        solution,
        [_read_evidence(members, layout.samples(index), setup) for index in indices],
        [
            WorkloadLog() if withheld else member_model(members, layout.log(index), WorkloadLog)
            for index in indices
        ],
        checks.read_manifests(members, statement),
        Yardsticks(
            optional_model(members, layout.CALIBRATION, Calibration),
            optional_model(members, layout.BASELINES, Baselines),
        ),
        documents,
    )


def _read_evidence(members: Members, name: str, setup: Setup) -> WorkloadEvidence:
    evidence = member_model(members, name, WorkloadEvidence)
    if evidence.passed:
        _check_trials(evidence, setup.method, name)
    return evidence


def _check_trials(evidence: WorkloadEvidence, method: Method, name: str) -> None:
    trials, reference = evidence.trials, evidence.reference_trials
    allowed = 0, reference_trials(method.trials), method.trials
    if len(trials) != method.trials or len(reference) not in allowed:
        raise DamagedBundleError(f"{name} does not hold the protocol's {method.trials} trials.")
    # The reference is timed in fewer calls.
    if any(len(trial.samples_ns) > method.iterations for trial in reference) or any(
        len(trial.samples_ns) != method.iterations for trial in trials
    ):
        raise DamagedBundleError(f"{name} has a trial without its {method.iterations} samples.")
    for trial in trials:
        checked = {call for call in trial.checked if call < method.iterations}
        if trial.is_back_to_back and not evidence.is_witnessed:
            raise DamagedBundleError(f"{name} has calls that neither checks nor a replay guarded.")
        if len(trial.judge_wall_ns) != (0 if trial.is_back_to_back else method.iterations):
            raise DamagedBundleError(f"{name} has a trial without the judge's own times.")
        needed = 1 if trial.is_back_to_back else fewest_checks(method.trials)
        if len(checked) < min(needed, method.iterations) and not method.is_self_checked:
            raise DamagedBundleError(f"{name} has a trial with too few checked calls.")


def _check_evidence(
    members: Members, record: Record, predicate: RunPredicate, withheld: Collection[Part]
) -> None:
    setup, definition, workloads = predicate.setup, record.definition, record.workloads
    picked = predicate.picked_workloads
    if picked and (len(picked) != predicate.workloads or picked != sorted(set(picked))):
        raise DamagedBundleError("picked_workloads does not number each workload once.")
    if picked and picked[-1] >= (predicate.listed_workloads or predicate.workloads):
        raise DamagedBundleError("picked_workloads has more than the problem listed.")
    checks.check_baselines(record.yardsticks.baselines, predicate)
    counted = [trial for it in record.evidence for trial in (*it.trials, *it.reference_trials)]
    if setup.clocks and setup.clocks.held != clocks_held(setup.clocks, counted):
        raise DamagedBundleError(
            f"what it says of its clocks does not follow from {layout.TELEMETRY}."
        )
    if definition and workloads:
        checks.check_work(record.evidence, (count_work(definition, it) for it in workloads))
    if workloads and not withheld:
        traces = (
            (workload.model_dump(), results.trace_evaluation(item, setup, "").model_dump())
            for workload, item in zip(workloads, record.evidence, strict=True)
        )
        checks.check_traces(members, predicate, traces)


def _check_manifests(record: Record, statement: Statement) -> None:
    derived = results.describe_conditions(statement.predicate.setup)
    if record.documents:
        with checks.following(layout.WORKLOADS, "the definition"):
            derived |= describe_problem(record.documents)
    if record.solution:
        operation = derived.get(layout.OPERATION)
        derived |= results.describe_solution(record.solution, operation, statement.predicate.setup)
    derived |= results.describe_runs(
        statement.predicate.manifests, record.evidence, record.yardsticks, statement.file_digests
    )
    checks.check_manifests(record.manifests, derived)
    check_metadata(record.manifests, derived)


def _read_original(
    members: Members, signature: Signature, rerun: RunPredicate, record: Record
) -> Original:
    statement = signature.statement
    assert isinstance(statement, Statement)
    predicate = statement.predicate
    checks.check_subject(predicate, rerun, _is_same_problem(predicate, rerun, record))
    if predicate.format_version == 1:
        return v1.read_original(members, signature)
    samples, calibration = checks.original_copies(members, statement)
    return Original(
        signature.digest,
        signature.signer,
        predicate,
        [_read_evidence(members, name, predicate.setup) for name in samples],
        member_model(members, calibration, Calibration) if calibration else None,
    )


def _is_same_problem(original: RunPredicate, rerun: RunPredicate, record: Record) -> bool:
    if original.setup.problem_digest == rerun.setup.problem_digest:
        return True
    if original.format_version == rerun.format_version:
        return False
    if record.documents:
        return original.setup.problem_digest in record.documents.digests
    # Two formats' digests of a withheld problem cannot be related. Both are their signers' word.
    return original.problem == rerun.problem
