"""What follows from the samples: BenchmarkRun manifests, and the evaluations of traces."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from solbench_repro.choices import Time
from solbench_repro.kernelindex.manifests import Manifest, new_manifest
from solbench_repro.kernelindex.naming import short_digest
from solbench_repro.kernelindex.sol_mapping import COMPARATOR
from solbench_repro.problem.trace import TraceEvaluation
from solbench_repro.programs import manifests as program_manifests
from solbench_repro.record import layout
from solbench_repro.record.evidence import WorkloadEvidence, shared_added_trials
from solbench_repro.record.setup import Setup
from solbench_repro.record.statistics import Estimate, suite_latency
from solbench_repro.record.trials import TrialSamples
from solbench_repro.record.yardsticks import Yardsticks, rates_of, score_of

_Measurement = tuple[str, str, str, float | None]
_RESOURCE_CAUSES = {"out_of_memory", "too_many_processes", "disk_full", "output_flood"}


def describe_runs(
    manifest_digests: Mapping[str, str],
    evidence: Sequence[WorkloadEvidence],
    yardsticks: Yardsticks,
    file_digests: Mapping[str, str],
) -> dict[str, Manifest]:
    """One BenchmarkRun for each workload and one for the suite, by its file.

    Where device time has a protocol of its own, each device time has a run of its own.
    """

    def artifact(name: str) -> dict[str, str]:
        return {"uri": name, "digest": file_digests[name]}

    def run(label: str, workload: str, time: Time, fields: dict[str, Any]) -> Manifest:
        protocol = layout.DEVICE_PROTOCOL if time is Time.DEVICE else layout.PROTOCOL
        references = {
            "implementationDigest": manifest_digests[layout.IMPLEMENTATION],
            "workloadDigest": manifest_digests[workload],
            "protocolDigest": manifest_digests[protocol],
            "environmentDigest": manifest_digests[layout.ENVIRONMENT],
        }
        batch = short_digest(file_digests[layout.TRACES])
        return new_manifest("BenchmarkRun", {"name": f"run-{batch}-{label}"}, references | fields)

    def workload_run(label: str, index: int, time: Time) -> Manifest:
        files = {"rawSamples": artifact(layout.samples(index)), "logs": artifact(layout.log(index))}
        fields = {**_workload_result(evidence[index], yardsticks, time), "evidence": files}
        return run(label, layout.case(index), time, fields)

    def suite_run(label: str, time: Time) -> Manifest:
        files = {"logs": artifact(layout.TRACES)}
        fields = {**_suite_result(evidence, yardsticks, time), "evidence": files}
        return run(label, layout.SUITE, time, fields)

    runs = {layout.run(i): workload_run(f"{i:03}", i, Time.CALL) for i in range(len(evidence))}
    runs[layout.SUITE_RUN] = suite_run("suite", Time.CALL)
    if layout.DEVICE_PROTOCOL in manifest_digests:
        for index in (timed := with_device_time(evidence)):
            runs[layout.device_run(index)] = workload_run(f"device-{index:03}", index, Time.DEVICE)
        if len(timed) == len(evidence):
            runs[layout.DEVICE_SUITE_RUN] = suite_run("device-suite", Time.DEVICE)
    return runs


def with_device_time(evidence: Sequence[WorkloadEvidence]) -> list[int]:
    return [index for index, item in enumerate(evidence) if item.device]


def trace_evaluation(evidence: WorkloadEvidence, setup: Setup, log: str) -> TraceEvaluation:
    """The `evaluation` of a SOL-ExecBench trace."""
    software, accuracy, reference = setup.software, evidence.accuracy, evidence.reference_latency
    libs = {
        "torch": software.torch,
        "triton": software.libraries.get("triton") or software.libraries.get("fbtriton"),
        "cuda": software.cuda,
    }
    errors = {"max_relative_error", "max_absolute_error", "has_nan", "has_inf"}
    correctness = accuracy and accuracy.model_dump(include=errors)
    if evidence.self_checked and evidence.status.has_correctness:
        correctness = program_manifests.traced_correctness(evidence)
    # A trace has no field that could name it.
    if reference and (baseline := setup.method.baseline):
        words = f"The reference was timed {baseline.words}."
        log = log if log.startswith(words) else f"{words}\n{log}".rstrip()
    traced = {
        "status": evidence.status,
        "environment": {
            "hardware": setup.hardware,
            "libs": {name: version for name, version in libs.items() if version},
        },
        # Scripts expect no zone. KernelIndex reads that as UTC, which this is.
        "timestamp": evidence.observed_at.removesuffix("Z"),
        "log": log,
        "correctness": correctness,
        "performance": evidence.latency
        and {
            "latency_ms": evidence.latency.ns / 1e6,
            "reference_latency_ms": reference.ns / 1e6 if reference else 0.0,
            "speedup_factor": evidence.speedup or 0.0,
        },
    }
    return TraceEvaluation.model_validate(traced)


def _workload_result(
    evidence: WorkloadEvidence, yardsticks: Yardsticks, time: Time
) -> dict[str, Any]:
    result: dict[str, Any] = {"status": _status(evidence), "observedAt": evidence.observed_at}
    if accuracy := evidence.accuracy:
        result["correctness"] = {"comparator": COMPARATOR, "matchedRatio": accuracy.matched_ratio}
        if not (accuracy.has_nan or accuracy.has_inf):
            result["correctness"]["maximumAbsoluteError"] = accuracy.max_absolute_error
            result["correctness"]["maximumRelativeError"] = accuracy.max_relative_error
    if evidence.self_checked:
        result["correctness"] = program_manifests.run_correctness(evidence)
    if latency := evidence.latency_of(time):
        trials, reference = len(evidence.trials), evidence.reference_latency_of(time)
        result |= _timing("median", "median", trials, latency, reference)
    return _with_measurements(
        result, [*_rates(evidence, yardsticks, time), *_costs(evidence, time)]
    )


def _suite_result(
    workloads: Sequence[WorkloadEvidence], yardsticks: Yardsticks, time: Time
) -> dict[str, Any]:
    """A suite has the status of its first failure, and a latency only if it has none."""
    failed = [evidence for evidence in workloads if not evidence.passed]
    result: dict[str, Any] = {
        "status": _status((failed or workloads)[0]),
        "observedAt": max(evidence.observed_at for evidence in workloads),
    }
    if workloads[0].self_checked:
        result["correctness"] = program_manifests.run_correctness(workloads[0])
    latency, reference = suite_estimates(workloads, time)
    if latency:
        # KernelIndex has no slot for a geometric mean. It reads `mean` when `median` is absent.
        trials = min(len(evidence.trials) for evidence in workloads)
        result |= _timing("geometric_mean", "mean", trials, latency, reference)
    # The leaderboard's baselines are call times.
    return _with_measurements(result, _scores(workloads, yardsticks) if time is Time.CALL else ())


def suite_estimates(
    workloads: Sequence[WorkloadEvidence], time: Time = Time.CALL
) -> tuple[Estimate | None, Estimate | None]:
    """The solution's and the reference's."""
    if not all(evidence.passed for evidence in workloads):
        return None, None
    tick_ns = max(evidence.tick_ns for evidence in workloads)
    added = shared_added_trials(workloads)
    return (
        _suite_estimate([evidence.trials_of(time) for evidence in workloads], tick_ns, added),
        _suite_estimate([evidence.reference_trials_of(time) for evidence in workloads], tick_ns),
    )


def _suite_estimate(
    workloads: Sequence[Sequence[TrialSamples]], tick_ns: int, added: int = 0
) -> Estimate | None:
    if not all(workloads):
        return None
    samples = [[trial.samples_ns for trial in trials] for trials in workloads]
    return suite_latency(samples, tick_ns, added)


def _status(evidence: WorkloadEvidence) -> str:
    if evidence.status == "REWARD_HACK":
        return "suspected_reward_hack"
    return "resource_exceeded" if evidence.cause in _RESOURCE_CAUSES else evidence.status.lower()


def _timing(
    statistic: str, slot: str, trials: int, latency: Estimate, reference: Estimate | None
) -> dict[str, Any]:
    figures: dict[str, Any] = {slot: latency.ns}
    if latency.interval:
        figures["confidence95"] = list(latency.interval)
    fields: dict[str, Any] = {
        "timing": {"primaryStatistic": statistic, "samples": trials, "latencyNs": figures}
    }
    if reference is None:
        return fields
    against = [
        ("reference_latency", "ns", statistic, reference.ns),
        ("speedup", "ratio", statistic, reference.ns / latency.ns),
    ]
    return _with_measurements(fields, against)


def _rates(
    evidence: WorkloadEvidence, yardsticks: Yardsticks, time: Time
) -> Iterator[_Measurement]:
    if not (evidence.work and evidence.latency):
        return
    # A count's statistic is the method that it was found by.
    if moved := evidence.work.bytes:
        yield "bytes_moved", "bytes", moved.method, moved.value
    if computed := evidence.work.flops:
        yield "operations", "flop", computed.method, computed.value
    rates = rates_of(evidence, yardsticks.calibration, time)
    yield "bandwidth", "gb_per_s", "median", rates.gb_per_s
    yield "operation_rate", "tflop_per_s", "median", rates.tflop_per_s
    yield "bandwidth_share", "ratio", "median", rates.bandwidth_share
    yield "roofline_share", "ratio", "median", rates.roofline_share


def _costs(evidence: WorkloadEvidence, time: Time) -> Iterator[_Measurement]:
    yield "forward_latency", "ns", "median", evidence.forward_ns_of(time)
    for name, peak in (("peak", evidence.peak), ("reference_peak", evidence.reference_peak)):
        if peak:
            yield (
                f"{name}_memory",
                "bytes",
                "witnessed" if peak.is_witnessed else "claimed",
                peak.bytes,
            )


def _scores(
    workloads: Sequence[WorkloadEvidence], yardsticks: Yardsticks
) -> Iterator[_Measurement]:
    if yardsticks.baselines:
        score = score_of(workloads, yardsticks.baselines)
        yield "local_sol_score", "ratio", "mean", score.sol_score
        yield "local_avg_speedup", "ratio", "mean", score.average_speedup
        yield "local_fast_1_count", "workloads", "count", score.fast_1_count
        yield "local_fast_1_total", "workloads", "count", len(workloads)


def _with_measurements(fields: dict[str, Any], more: Iterable[_Measurement]) -> dict[str, Any]:
    known = [
        {"metric": metric, "unit": unit, "statistic": statistic, "value": value}
        for metric, unit, statistic, value in more
        if value is not None
    ]
    return {**fields, "measurements": fields.get("measurements", []) + known} if known else fields
