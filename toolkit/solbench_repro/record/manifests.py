"""The manifests that say what was evaluated, how and where.

KernelIndex's own mapping drops reference code, tolerances, sources, flags and settings. Here each
of them reaches a hashed field, and nothing that varies from run to run does.
"""

from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import Any

from solbench_repro.choices import ProtocolName
from solbench_repro.digests import digest_json
from solbench_repro.kernelindex import sol_mapping
from solbench_repro.kernelindex.manifests import Manifest, manifest_digest, new_manifest
from solbench_repro.kernelindex.naming import kebab, token
from solbench_repro.kernelindex.scalars import clip
from solbench_repro.kernelindex.sol_mapping import COMPARATOR
from solbench_repro.problem import Solution
from solbench_repro.problem.identity import ProblemDocuments
from solbench_repro.programs import manifests as program_manifests
from solbench_repro.record import layout
from solbench_repro.record.official import leaderboard_family
from solbench_repro.record.rules import Rules
from solbench_repro.record.setup import Method, Setup
from solbench_repro.record.trials import most_replayed_calls


def describe_problem(documents: ProblemDocuments, rules: Rules) -> dict[str, Manifest]:
    """Manifests by their files, as in the two functions below."""
    definition, workloads = documents.plainly_spelled() if rules.reads_numbers else documents
    if rules.describes_catalog and (family := leaderboard_family(definition)):
        # As the leaderboard serves it, which is where KernelIndex's operations come from.
        definition = definition | {"tags": [family], "reference": None}
    operation = sol_mapping.operation_manifest(definition)
    manifests = {layout.OPERATION: operation}
    for index, workload in enumerate(workloads):
        manifests[layout.case(index)] = sol_mapping.case_manifest(definition, workload, operation)
    suite_rule = rules.phrases.suite_rule
    manifests[layout.SUITE] = sol_mapping.suite_manifest(
        definition, workloads, operation, suite_rule
    )
    if documents.is_program:
        program_manifests.relabel_problem(manifests, documents, rules.phrases)
    return manifests


def describe_solution(
    solution: Solution, operation: Manifest | None, setup: Setup, rules: Rules
) -> dict[str, Manifest]:
    """`operation` is None where the problem is withheld."""
    title = clip(solution.name, 200)
    metadata = {"name": kebab(solution.name), "title": title}
    manifests = {layout.PROJECT: new_manifest("SoftwareProject", metadata, {"name": title})}
    if operation is None:
        return manifests
    architectures = {"sm_100"} if "B200" in solution.spec.target_hardware else set()
    if rules.describes_catalog:
        architectures.add(_architecture(setup))
    implementation = _implementation(solution, operation, sorted(architectures) or ["unknown"])
    if setup.distributions:
        revision = implementation["spec"]["projectRevision"]
        imported = [it.digest for it in setup.distributions]
        revision["treeDigest"] = digest_json([revision["treeDigest"], *imported])
    if solution.spec.standalone:
        program_manifests.relabel_implementation(implementation)
    return manifests | {layout.IMPLEMENTATION: implementation}


def describe_conditions(setup: Setup, rules: Rules) -> dict[str, Manifest]:
    method = setup.method.planned
    protocol, environment = _protocol(method, setup, rules), _environment(setup)
    if setup.method.is_self_checked:
        program_manifests.relabel_conditions(protocol, environment)
    manifests = {layout.PROTOCOL: protocol, layout.ENVIRONMENT: environment}
    if rules.has_two_times and method.has_two_times:
        replaying = {
            "protocol": ProtocolName.REPLAY,
            "warmups": rules.thresholds.replay_warmups,
            "iterations": min(method.iterations, rules.thresholds.checked_calls),
        }
        replayed = method.model_copy(update=replaying)
        most = most_replayed_calls(method.iterations, rules.thresholds)
        manifests[layout.DEVICE_PROTOCOL] = _protocol(replayed, setup, rules, most_iterations=most)
    return manifests


def _implementation(solution: Solution, operation: Manifest, architectures: list[str]) -> Manifest:
    spec = solution.spec
    inputs = [item.get("tensor") or item["scalar"] for item in operation["spec"]["inputs"]]
    return new_manifest(
        "ImplementationRevision",
        {
            "name": kebab(solution.name),
            "title": clip(solution.name, 200),
            "description": clip(solution.description, 2000) if solution.description else None,
            "authors": [{"name": clip(solution.author, 200)}],
        },
        {
            "projectRevision": {"treeDigest": digest_json(solution.files)},
            "operation": {"specDigest": manifest_digest(operation)},
            "callable": {
                "language": spec.languages[0].replace("cuda_cpp", "cuda"),
                "path": clip(str(PurePosixPath(spec.entry_file)), 500),
                "symbol": clip(spec.entry_function, 200),
                "interface": "pytorch",
            },
            "support": {
                "hardwareArchitectures": architectures,
                "dtypes": [argument["dtype"] for argument in inputs],
            },
            "source": {"contentDigest": solution.digest, "fileName": "solution.json"},
            "licensing": {},
        },
    )


def _protocol(method: Method, setup: Setup, rules: Rules, **more_notes: int) -> Manifest:
    clocks = setup.clocks
    notes = {
        "seed": method.seed,
        "strict": method.strict,
        "benchmark_reference": method.benchmark_reference,
        **(method.precision.model_dump() if method.precision else {}),
        **(clocks.model_dump(mode="json", exclude={"held"}) if clocks else {}),
        "witness": method.witness,
        "correctness": method.correctness,
        "baseline": method.baseline,
        **more_notes,
    }
    is_back_to_back = method.witness and method.timer.counts_gaps
    regeneration = "every_trial_and_replayed_call" if is_back_to_back else "every_call"
    return new_manifest(
        "BenchmarkProtocol",
        {"name": f"solbench-repro-{method.protocol}", "title": f"solbench-repro {method.protocol}"},
        {
            "harness": {"name": "solbench-repro", "version": setup.harness_version},
            "measurement": {
                "timer": method.timer.name,
                "synchronization": "after_each_call",
                "compileIncluded": False,
                "setupIncluded": False,
                "warmupIterations": method.warmups,
                "measuredIterations": method.iterations,
                "samples": method.trials,
                "inputRegeneration": regeneration,
                "outlierPolicy": rules.phrases.outlier_policy,
                "primaryStatistic": "median",
            },
            "correctness": {"reference": setup.problem_digest, "comparator": COMPARATOR},
            "devicePolicy": clocks and {"clocksLocked": clocks.sm_mhz is not None},
            "comparability": {
                "family": token(f"solbench_repro_{method.protocol}"),
                "notes": "; ".join(f"{key}={text}" for key, text in _as_text(notes).items()),
            },
        },
    )


def _environment(setup: Setup) -> Manifest:
    gpu, clocks, software, runtime = setup.gpu, setup.clocks, setup.software, setup.runtime
    # The schema has no fields for these, and `libraries` is its hashed place for anything else.
    facts = {
        "solbench_evaluator": setup.evaluator_digest,
        "solbench_runtime": runtime.name,
        "solbench_isolated": runtime.isolated,
        "solbench_pinned": runtime.pinned,
        "solbench_recipe": runtime.image and runtime.image.recipe_digest,
        "solbench_layer": runtime.image and runtime.image.layer_digest,
        "host_cpu": setup.host.cpu,
        "gpu_vbios": gpu and gpu.vbios,
        "gpu_mig": gpu and gpu.mig,
        "gpu_sm_clock_mhz": clocks and clocks.sm_mhz,
        "gpu_memory_clock_mhz": clocks and clocks.memory_mhz,
    }
    libraries = {token(name): version for name, version in software.libraries.items()} | facts
    return new_manifest(
        "ExecutionEnvironment",
        {"name": kebab(f"{setup.hardware}-{runtime.name}"), "title": clip(setup.hardware, 200)},
        {
            "hardware": {
                "vendor": "nvidia" if gpu else "cpu",
                "product": clip(setup.hardware, 200),
                "architecture": _architecture(setup),
                "memoryBytes": gpu and gpu.memory_bytes,
                "count": 1,
            },
            "software": {
                "operatingSystem": clip(software.operating_system, 200),
                "kernel": clip(setup.host.kernel, 200),
                "driver": gpu and gpu.driver,
                "cudaToolkit": software.cuda,
                "compiler": software.compiler and clip(software.compiler, 200),
                "framework": {"name": "pytorch", "version": clip(software.torch, 100)},
                "libraries": _as_text(libraries),
            },
            "settings": gpu
            and {
                "clocksLocked": bool(clocks and clocks.held),
                "powerLimitWatts": gpu.power_limit_watts,
                "persistenceMode": gpu.persistence,
                "eccEnabled": gpu.ecc,
            },
            "imageDigest": runtime.image and runtime.image.digest,
        },
    )


def _architecture(setup: Setup) -> str:
    return token(setup.gpu.architecture if setup.gpu else setup.host.machine)


def _as_text(facts: Mapping[str, Any]) -> dict[str, str]:
    return {
        key: str(value).lower() if isinstance(value, bool) else clip(str(value), 100)
        for key, value in facts.items()
        if value is not None
    }
