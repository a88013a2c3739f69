"""A workload's evidence as a SOL-ExecBench trace."""

from solbench_repro.problem.trace import Correctness, Environment, Evaluation, Performance
from solbench_repro.record.evidence import WorkloadEvidence
from solbench_repro.record.setup import Setup


def trace_evaluation(evidence: WorkloadEvidence, setup: Setup, log: str) -> Evaluation:
    software, accuracy = setup.software, evidence.accuracy
    libs = {
        "torch": software.torch,
        "triton": software.libraries.get("triton") or software.libraries.get("fbtriton"),
        "cuda": software.cuda,
    }
    performance = None
    if evidence.latency:
        reference = evidence.reference_latency
        performance = Performance(
            latency_ms=evidence.latency.ns / 1e6,
            reference_latency_ms=reference.ns / 1e6 if reference else 0.0,
            speedup_factor=evidence.speedup or 0.0,
        )
    return Evaluation(
        status=evidence.status,
        environment=Environment(
            hardware=setup.hardware,
            libs={name: version for name, version in libs.items() if version},
        ),
        # Scripts expect no zone. KernelIndex reads that as UTC, which this is.
        timestamp=evidence.observed_at.removesuffix("Z"),
        log=log,
        correctness=Correctness(**accuracy.model_dump(include=set(Correctness.model_fields)))
        if accuracy
        else None,
        performance=performance,
    )
