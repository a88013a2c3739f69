"""Deriving a bundle's manifests and figures again, from its problem, solution and samples.

The code that writes format version 1 is also its checker. A change to what that code produces
needs a new format version, with this one's code kept for old bundles.
"""

import math
from dataclasses import dataclass
from typing import Any

from pydantic import TypeAdapter

from solbench_repro.bundle import layout
from solbench_repro.bundle.contents import describe_runs, describe_setup
from solbench_repro.bundle.logs import WorkloadLog
from solbench_repro.bundle.members import Members
from solbench_repro.bundle.reading import member_json, member_lines, member_model, member_models
from solbench_repro.bundle.statement import RunPredicate, Statement
from solbench_repro.documents import validate
from solbench_repro.errors import DamagedBundleError
from solbench_repro.evaluator.job import CHECKED_CALLS
from solbench_repro.problem import Config, Definition, Solution, Trace, Workload
from solbench_repro.problem.identity import problem_digest
from solbench_repro.record.evidence import WorkloadEvidence
from solbench_repro.record.identity import manifest_digest
from solbench_repro.record.manifests import Manifest, validate_manifest
from solbench_repro.record.setup import Setup
from solbench_repro.record.telemetry import Reading, clocks_held, disturbances
from solbench_repro.record.traces import trace_evaluation

# All of these are held in memory, several times as large as they are here.
MAX_RECORD_BYTES = 24 * 2**20


@dataclass(frozen=True)
class Record:
    """A bundle's content. The lists run parallel, in the order of the workloads."""

    definition: Definition
    workloads: list[Workload]
    solution: Solution
    evidence: list[WorkloadEvidence]
    logs: list[WorkloadLog]
    manifests: dict[str, Manifest]
    """By their files."""


def check_record(members: Members, statement: Statement) -> Record:
    predicate = statement.predicate
    _check_size(members)
    definition = member_json(members, layout.DEFINITION)
    workloads = member_lines(members, layout.WORKLOADS, predicate.workloads)
    indices = range(predicate.workloads)
    record = Record(
        definition=validate(TypeAdapter(Definition), definition, layout.DEFINITION),
        workloads=validate(TypeAdapter(list[Workload]), workloads, layout.WORKLOADS),
        solution=member_model(members, layout.SOLUTION, Solution),
        evidence=[member_model(members, layout.samples(i), WorkloadEvidence) for i in indices],
        logs=[member_model(members, layout.log(i), WorkloadLog) for i in indices],
        manifests={
            name: validate_manifest(member_json(members, name), name)
            for name in members
            if name.startswith("manifests/")
        },
    )
    _check_subject(record, predicate, problem_digest(definition, workloads))
    _check_tensor_files(record, statement.file_digests)
    _check_config(member_model(members, layout.CONFIG, Config), predicate.setup)
    for index, evidence in enumerate(record.evidence):
        _check_trials(evidence, predicate.setup, layout.samples(index))
    _check_clocks(members, record, predicate.setup)
    traces = member_lines(members, layout.TRACES, predicate.workloads)
    _check_traces(record, validate(TypeAdapter(list[Trace]), traces, layout.TRACES), predicate)

    try:
        described = describe_setup(definition, workloads, record.solution, predicate.setup)
    except (ValueError, KeyError) as error:
        raise DamagedBundleError(
            f"{layout.WORKLOADS} does not fit the definition: {error}"
        ) from None
    _check_manifests(record, described, "the problem, solution and set-up")
    digests = {name: manifest_digest(manifest) for name, manifest in record.manifests.items()}
    runs = describe_runs(digests, record.evidence, statement.file_digests)
    _check_manifests(record, runs, "the samples and the other manifests")
    for name in sorted(digests.keys() | predicate.manifests.keys()):
        if name not in described | runs or digests.get(name) != predicate.manifests.get(name):
            raise DamagedBundleError(f"{name} is not the manifest that the statement names.")
    return record


def _check_size(members: Members) -> None:
    folders = ("manifests/", "evidence/samples/", "evidence/logs/")
    if sum(members[name].size for name in members if name.startswith(folders)) > MAX_RECORD_BYTES:
        raise DamagedBundleError(
            f"its manifests, samples and logs are over the limit of {MAX_RECORD_BYTES >> 20} MiB."
        )


def _check_subject(record: Record, predicate: RunPredicate, problem: str) -> None:
    setup = predicate.setup
    if (record.definition.name, problem) != (predicate.problem, setup.problem_digest):
        raise DamagedBundleError(
            f"{layout.DEFINITION} and {layout.WORKLOADS} are not the problem that was evaluated."
        )
    if (record.solution.name, record.solution.digest) != (
        predicate.solution,
        setup.solution_digest,
    ):
        raise DamagedBundleError(f"{layout.SOLUTION} is not the solution that was evaluated.")


def _check_tensor_files(record: Record, file_digests: dict[str, str]) -> None:
    for workload in record.workloads:
        for input_name, source in workload.inputs.items():
            if source.type == "safetensors" and input_name in record.definition.inputs:
                name = layout.PROBLEM_FOLDER + source.path
                content = file_digests.get(name, "").removeprefix("sha256:")
                if source.path != f"data/{content}.safetensors":
                    raise DamagedBundleError(f"{name} is not the file that was evaluated.")


def _check_config(config: Config, setup: Setup) -> None:
    method = setup.method
    stated = (method.warmups, method.iterations, method.seed, method.benchmark_reference)
    if (config.warmup_runs, config.iterations, config.seed, config.benchmark_reference) != stated:
        raise DamagedBundleError(f"{layout.CONFIG} is not the config that the protocol states.")


def _check_trials(evidence: WorkloadEvidence, setup: Setup, name: str) -> None:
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
        if fault := _difference(found, {key: expected[key] for key in found}):
            raise DamagedBundleError(f"{name} does not follow from {origin}: {fault}.")


def _check_traces(record: Record, traces: list[Trace], predicate: RunPredicate) -> None:
    for index, trace in enumerate(traces):
        log = trace.evaluation.log if trace.evaluation else ""
        expected = Trace(
            definition=predicate.problem,
            workload=record.workloads[index],
            solution=predicate.solution,
            evaluation=trace_evaluation(record.evidence[index], predicate.setup, log),
        )
        if fault := _difference(trace.model_dump(), expected.model_dump()):
            raise DamagedBundleError(
                f"{layout.TRACES}, line {index + 1}, does not follow from the samples: {fault}."
            )


def _difference(found: Any, expected: Any, field: str = "") -> str | None:
    if isinstance(found, list) and isinstance(expected, list):
        found, expected = dict(enumerate(found)), dict(enumerate(expected))
    if isinstance(found, dict) and isinstance(expected, dict):
        faults = (
            _difference(found.get(key), expected.get(key), f"{field}.{key}")
            for key in {**expected, **found}
        )
        return next(filter(None, faults), None)
    if found == expected:
        return None
    # Another maths library may round an interval's logarithms the other way.
    are_bounds = ".confidence95." in field and None not in (found, expected)
    if are_bounds and math.isclose(found, expected, rel_tol=1e-9, abs_tol=1):
        return None
    return f"{field[1:]} is {found!r:.100}, but should be {expected!r:.100}"
