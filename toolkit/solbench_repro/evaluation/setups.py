"""The set-up that an evaluation will record, as far as it is known beforehand."""

from collections.abc import Sequence
from dataclasses import dataclass

from solbench_repro import __version__
from solbench_repro.choices import AnyProtocol, ProtocolName
from solbench_repro.errors import InputError
from solbench_repro.evaluation.machine import Machine
from solbench_repro.evaluation.options import RunOptions
from solbench_repro.host import describe_host
from solbench_repro.problem import Problem, Solution
from solbench_repro.record.rules import THRESHOLDS
from solbench_repro.record.setup import (
    Clocks,
    Distribution,
    Gpu,
    Host,
    Method,
    Precision,
    Runtime,
    Setup,
    Software,
)
from solbench_repro.runtime.staging import evaluator_digest
from solbench_repro.sandbox.wire.plans import CorrectnessRules

# Beyond these, a bundle would be larger than `verify` is willing to read.
MAX_SAMPLES_OF_WORKLOAD = 50_000
MAX_SAMPLES = 250_000
MAX_TRIALS = 2_500


@dataclass(frozen=True)
class MachineFacts:
    """The part of a set-up that no problem or solution changes."""

    protocol: ProtocolName
    runtime: Runtime
    software: Software
    host: Host
    gpu: Gpu | None
    clocks: Clocks | None
    remote: bool = False


def machine_facts(machine: Machine, software: Software) -> MachineFacts:
    runtime, gpu = machine.stack.runtime.record, machine.card.describe() if machine.card else None
    return MachineFacts(machine.protocol, runtime, software, describe_host(), gpu, machine.clocks)


def planned_setup(
    machine: MachineFacts,
    problem: Problem,
    solution: Solution,
    options: RunOptions,
    distributions: Sequence[Distribution] = (),
) -> Setup:
    return Setup(
        harness_version=__version__,
        evaluator_digest=evaluator_digest(),
        problem_digest=problem.digest,
        solution_digest=solution.digest,
        distributions=list(distributions),
        method=planned_method(problem, options, machine.protocol),
        runtime=machine.runtime,
        software=machine.software,
        host=machine.host,
        gpu=machine.gpu,
        clocks=machine.clocks,
        remote=machine.remote,
        thresholds=THRESHOLDS,
    )


def planned_method(problem: Problem, options: RunOptions, protocol: AnyProtocol) -> Method:
    """`protocol` is the machine's. A program brings its own."""
    config, precision, program = problem.config, None, problem.definition.standalone
    if options.precision is not None:
        most = max(options.planned_trials, min(options.max_trials, most_trials(problem)))
        precision = Precision(
            percent=options.precision, min_trials=options.planned_trials, max_trials=most
        )
    rules, baseline = options.correctness, config.baseline
    if baseline and not config.benchmark_reference:
        raise InputError(f"{problem.definition.name} times no reference. Drop --baseline.")
    if baseline and baseline.has_tf32 and protocol is ProtocolName.CPU:
        raise InputError(f"--baseline {baseline} needs a GPU, since a CPU has no TF32. Drop it.")
    return Method(
        protocol=program.time.protocol if program else protocol,
        trials=options.planned_trials,
        warmups=config.warmup_runs,
        iterations=config.iterations,
        seed=config.seed,
        strict=options.strict,
        benchmark_reference=config.benchmark_reference,
        precision=precision,
        witness=None if program or protocol is ProtocolName.CPU else options.witness,
        correctness=None if program or rules is CorrectnessRules.V1 else rules.value,
        baseline=baseline,
    )


def most_trials(problem: Problem) -> int:
    workloads, iterations = len(problem.cases), problem.config.iterations
    samples = min(MAX_SAMPLES_OF_WORKLOAD, MAX_SAMPLES // workloads)
    return min(samples // iterations, MAX_TRIALS // workloads)
