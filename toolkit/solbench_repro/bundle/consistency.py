"""Deriving a bundle's manifests and figures again, from its problem, solution and samples.

The code that writes format version 1 is also its checker. A change to what that code produces
needs a new format version, with this one's code kept for old bundles.
"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from solbench_repro.bundle import layout
from solbench_repro.bundle.contents import (
    describe_conditions,
    describe_problem,
    describe_runs,
    describe_solution,
)
from solbench_repro.bundle.derived import first_difference
from solbench_repro.bundle.logs import WorkloadLog
from solbench_repro.bundle.members import Members
from solbench_repro.bundle.reading import member_json, member_lines, member_model, member_models
from solbench_repro.bundle.statement import RunPredicate, Statement
from solbench_repro.choices import Part
from solbench_repro.documents import validate
from solbench_repro.errors import DamagedBundleError
from solbench_repro.evaluator.job import CHECKED_CALLS
from solbench_repro.problem import Config, Definition, Solution, Trace, Workload
from solbench_repro.problem.baselines import Baselines
from solbench_repro.problem.identity import problem_digest
from solbench_repro.problem.loading import MAX_WORKLOADS
from solbench_repro.record.calibration import Calibration
from solbench_repro.record.evidence import WorkloadEvidence
from solbench_repro.record.identity import manifest_digest
from solbench_repro.record.manifests import Manifest, validate_manifest
from solbench_repro.record.scores import Yardsticks
from solbench_repro.record.setup import Setup
from solbench_repro.record.telemetry import Reading, clocks_held, disturbances
from solbench_repro.record.traces import trace_evaluation
from solbench_repro.record.work import count_work

# All of these are held in memory, several times as large as they are here.
MAX_RECORD_BYTES = 24 * 2**20


@dataclass(frozen=True)
class Record:
    """A bundle's content. The lists run parallel, and what is withheld is None or empty."""

    definition: Definition | None
    workloads: list[Workload] | None
    solution: Solution | None
    evidence: list[WorkloadEvidence]
    logs: list[WorkloadLog]
    manifests: dict[str, Manifest]
    """By their files."""
    yardsticks: Yardsticks

    @property
    def labels(self) -> list[str]:
        if self.workloads is None:
            return [f"workload {index}" for index in range(len(self.evidence))]
        return [workload.label for workload in self.workloads]


def check_record(members: Members, statement: Statement, withheld: Collection[Part]) -> Record:
    predicate, setup = statement.predicate, statement.predicate.setup
    _check_size(members, predicate)
    definition = workloads = solution = None
    described = describe_conditions(setup)
    if Part.PROBLEM not in withheld:
        definition, workloads, of_problem = _check_problem(members, statement)
        described |= of_problem
    if Part.SOLUTION not in withheld:
        solution = _check_solution(members, predicate)
        described |= describe_solution(solution, described.get(layout.OPERATION))
    indices = range(predicate.workloads)
    record = Record(
        definition,
        workloads,
        solution,
        evidence=[member_model(members, layout.samples(i), WorkloadEvidence) for i in indices],
        logs=[
            WorkloadLog() if withheld else member_model(members, layout.log(i), WorkloadLog)
            for i in indices
        ],
        manifests={
            name: validate_manifest(member_json(members, name), name)
            for name in members
            if name.startswith("manifests/")
        },
        yardsticks=_read_yardsticks(members, predicate),
    )
    for index, evidence in enumerate(record.evidence):
        check_trials(evidence, setup, layout.samples(index))
    _check_clocks(members, record, setup)
    if definition and workloads:
        _check_work(definition, workloads, record.evidence)
    if workloads and not withheld:
        _check_traces(members, workloads, record.evidence, predicate)
    _check_manifests(record, described, "the problem, solution and set-up")
    _check_runs(record, statement)
    return record


def _check_size(members: Members, predicate: RunPredicate) -> None:
    if predicate.workloads > MAX_WORKLOADS:
        raise DamagedBundleError(f"it has more than the {MAX_WORKLOADS} workloads allowed.")
    for folders in (("manifests/", "evidence/samples/", layout.LOG_FOLDER), ("replication/",)):
        size = sum(members[name].size for name in members if name.startswith(folders))
        if size > MAX_RECORD_BYTES:
            raise DamagedBundleError(
                f"its manifests, samples and logs are over {MAX_RECORD_BYTES >> 20} MiB, the limit."
            )


def _check_problem(
    members: Members, statement: Statement
) -> tuple[Definition, list[Workload], dict[str, Manifest]]:
    predicate = statement.predicate
    written: dict[str, Any] = member_json(members, layout.DEFINITION)
    lines = member_lines(members, layout.WORKLOADS, predicate.workloads)
    definition = validate(Definition, written, layout.DEFINITION)
    workloads = validate(list[Workload], lines, layout.WORKLOADS)
    evaluated = predicate.problem, predicate.setup.problem_digest
    if (definition.name, problem_digest(written, lines)) != evaluated:
        raise DamagedBundleError(
            f"{layout.DEFINITION} and {layout.WORKLOADS} are not the problem that was evaluated."
        )
    _check_tensor_files(definition, workloads, statement.file_digests)
    _check_config(member_model(members, layout.CONFIG, Config), predicate.setup)
    try:
        return definition, workloads, describe_problem(written, lines)
    except (ValueError, KeyError) as error:
        raise DamagedBundleError(
            f"{layout.WORKLOADS} does not fit the definition: {error}"
        ) from None


def _check_solution(members: Members, predicate: RunPredicate) -> Solution:
    solution = member_model(members, layout.SOLUTION, Solution)
    if (solution.name, solution.digest) != (predicate.solution, predicate.setup.solution_digest):
        raise DamagedBundleError(f"{layout.SOLUTION} is not the solution that was evaluated.")
    return solution


def _check_tensor_files(
    definition: Definition, workloads: list[Workload], file_digests: dict[str, str]
) -> None:
    for workload in workloads:
        for input_name, source in workload.inputs.items():
            if source.type == "safetensors" and input_name in definition.inputs:
                name = layout.PROBLEM_FOLDER + source.path
                content = file_digests.get(name, "").removeprefix("sha256:")
                if source.path != f"data/{content}.safetensors":
                    raise DamagedBundleError(f"{name} is not the file that was evaluated.")


def _check_config(config: Config, setup: Setup) -> None:
    method = setup.method
    stated = (method.warmups, method.iterations, method.seed, method.benchmark_reference)
    if (config.warmup_runs, config.iterations, config.seed, config.benchmark_reference) != stated:
        raise DamagedBundleError(f"{layout.CONFIG} is not the config that the protocol states.")


def check_trials(evidence: WorkloadEvidence, setup: Setup, name: str) -> None:
    if not evidence.passed:
        return
    method = setup.method
    if len(evidence.trials) != method.trials or len(evidence.reference_trials) not in (
        0,
        method.trials,
    ):
        raise DamagedBundleError(f"{name} does not hold the protocol's {method.trials} trials.")
    for trial in (*evidence.trials, *evidence.reference_trials):
        if {len(trial.samples_ns), len(trial.judge_wall_ns)} != {method.iterations}:
            raise DamagedBundleError(f"{name} has a trial without its {method.iterations} samples.")
    for trial in evidence.trials:
        checked = {call for call in trial.checked if call < method.iterations}
        if len(checked) < min(CHECKED_CALLS, method.iterations):
            raise DamagedBundleError(f"{name} has a trial with too few checked calls.")


def _read_yardsticks(members: Members, predicate: RunPredicate) -> Yardsticks:
    calibration = baselines = None
    if layout.CALIBRATION in members:
        calibration = member_model(members, layout.CALIBRATION, Calibration)
    if layout.BASELINES in members:
        baselines = member_model(members, layout.BASELINES, Baselines)
        is_whole = len(baselines.workloads) == predicate.workloads
        if not (is_whole and baselines.fit(predicate.setup.model)):
            raise DamagedBundleError(f"{layout.BASELINES} is for other workloads or another GPU.")
    return Yardsticks(calibration, baselines)


def _check_work(
    definition: Definition, workloads: list[Workload], evidence: list[WorkloadEvidence]
) -> None:
    for index, (workload, item) in enumerate(zip(workloads, evidence, strict=True)):
        try:
            follows = item.work is None or item.work == count_work(definition, workload)
        except ValueError:
            follows = False
        if not follows:
            raise DamagedBundleError(f"{layout.samples(index)} has other counts than the problem.")


def _check_clocks(members: Members, record: Record, setup: Setup) -> None:
    """Locked means seen to hold, so the claim must follow from the telemetry."""
    if setup.clocks is None:
        return
    readings = member_models(members, layout.TELEMETRY, Reading)
    trials = [t for item in record.evidence for t in (*item.trials, *item.reference_trials)]
    if setup.clocks.held != clocks_held(setup.clocks, trials) or any(
        trial.disturbances != disturbances(readings, trial.window_s, setup.clocks)
        for trial in trials
    ):
        raise DamagedBundleError(
            f"what it says of its clocks does not follow from {layout.TELEMETRY}."
        )


def _check_manifests(record: Record, derived: dict[str, Manifest], origin: str) -> None:
    for name, expected in derived.items():
        if name not in record.manifests:
            raise DamagedBundleError(f"{name} is missing.")
        found = {key: record.manifests[name][key] for key in ("kind", "spec")}
        if fault := first_difference(found, {key: expected[key] for key in found}):
            raise DamagedBundleError(f"{name} does not follow from {origin}: {fault}.")


def _check_runs(record: Record, statement: Statement) -> None:
    """From the signed digests, which stand in for the manifests and logs that are withheld."""
    predicate, signed = statement.predicate, statement.file_digests
    expected = layout.manifests(predicate.workloads)
    for name in sorted(expected | predicate.manifests.keys() | record.manifests.keys()):
        manifest, named = record.manifests.get(name), predicate.manifests.get(name)
        is_listed = name in expected and name in signed and named
        if not is_listed or (manifest and manifest_digest(manifest) != named):
            raise DamagedBundleError(f"{name} is not the manifest that the statement names.")
    try:
        runs = describe_runs(predicate.manifests, record.evidence, record.yardsticks, signed)
    except KeyError as error:
        raise DamagedBundleError(f"{error.args[0]} is missing.") from None
    _check_manifests(record, runs, "the samples and the other manifests")


def _check_traces(
    members: Members,
    workloads: list[Workload],
    evidence: list[WorkloadEvidence],
    predicate: RunPredicate,
) -> None:
    lines = member_lines(members, layout.TRACES, predicate.workloads)
    for index, trace in enumerate(validate(list[Trace], lines, layout.TRACES)):
        log = trace.evaluation.log if trace.evaluation else ""
        expected = Trace(
            definition=predicate.problem,
            workload=workloads[index],
            solution=predicate.solution,
            evaluation=trace_evaluation(evidence[index], predicate.setup, log),
        )
        if fault := first_difference(trace.model_dump(), expected.model_dump()):
            raise DamagedBundleError(
                f"{layout.TRACES}, line {index + 1}, does not follow from the samples: {fault}."
            )
