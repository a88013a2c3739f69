"""One solution on one problem, from its files to a signed bundle."""

import secrets
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from solbench_repro import __version__
from solbench_repro.bundle import layout
from solbench_repro.bundle.contents import Evaluation
from solbench_repro.bundle.keys import SigningKey
from solbench_repro.documents import json_lines
from solbench_repro.errors import InputError
from solbench_repro.evaluation.bench import Bench, open_bench
from solbench_repro.evaluation.doubts import doubts
from solbench_repro.evaluation.jobs import resolve_job
from solbench_repro.evaluation.judge_session import JudgeSession
from solbench_repro.evaluation.log_keeping import LogKeeper
from solbench_repro.evaluation.options import RunOptions
from solbench_repro.evaluation.schedule import Schedule
from solbench_repro.evaluation.signing import Destination
from solbench_repro.evaluation.tally import Tally
from solbench_repro.evaluator.failures import Failure
from solbench_repro.gpu.sensors import Monitor, Stopwatch
from solbench_repro.host import describe_host
from solbench_repro.problem import Problem, Solution
from solbench_repro.record.scalars import now
from solbench_repro.record.setup import Clocks, Method, Setup, Software
from solbench_repro.record.telemetry import clocks_held
from solbench_repro.reporting import SILENT, Reporter
from solbench_repro.runtime.staging import Staging, evaluator_digest, open_staging
from solbench_repro.signals import exit_on_signals

# Beyond these, a bundle would be larger than `verify` is willing to read.
MAX_SAMPLES_OF_WORKLOAD = 50_000
MAX_SAMPLES = 250_000
MAX_TRIALS = 2_500

_DEFAULTS = RunOptions()


@dataclass(frozen=True)
class RunResult:
    evaluation: Evaluation
    bundle: Path
    digest: str

    @property
    def passed(self) -> bool:
        return all(evidence.passed for evidence in self.evaluation.evidence)


def run(
    problem: Problem,
    solution: Solution,
    key: SigningKey,
    options: RunOptions = _DEFAULTS,
    *,
    bundle: Path | None = None,
    folder: Path = Path(),
    overwrite: bool = False,
    timestamp: str | None = None,
    reporter: Reporter = SILENT,
) -> RunResult:
    """Evaluate, sign and write. A solution that fails gets a bundle too.

    Without `bundle`, the file goes into `folder`, named after problem, solution and digest.
    `timestamp` is the URL of an RFC 3161 authority.
    """
    destination = Destination(key, bundle, folder, overwrite, timestamp)
    evaluation = evaluate(problem, solution, options, reporter)
    return RunResult(evaluation, *destination.write(evaluation, reporter))


def evaluate(
    problem: Problem,
    solution: Solution,
    options: RunOptions = _DEFAULTS,
    reporter: Reporter = SILENT,
) -> Evaluation:
    """Measure without signing. Raises MachineError if this machine cannot do it."""
    _check_size(problem, options)
    nonce = secrets.token_hex(16)
    with exit_on_signals(), ExitStack() as stack:
        bench = stack.enter_context(open_bench(options, problem.config.lock_clocks, reporter))
        staging = stack.enter_context(open_staging(keep=options.keep_staging))
        if options.keep_staging:
            _stage_for_inspection(staging, problem, solution)
            reporter.note(f"The staging folder is kept at {staging.root}.")
        staging.put(staging.shown, problem.tensor_files())
        job = resolve_job(
            problem,
            solution,
            options,
            nonce=nonce,
            locate=lambda name: bench.stack.runtime.visible_path(staging, staging.shown / name),
        )
        monitor = Monitor(bench.card, bench.clocks) if bench.card and bench.clocks else None
        with ExitStack() as running:
            uuid = bench.card.uuid if bench.card else None
            judge = running.enter_context(JudgeSession(bench.stack.runtime, staging, uuid, job))
            watch = running.enter_context(monitor) if monitor else Stopwatch()
            schedule = Schedule(judge, watch, reporter)
            if problem.config.lock_clocks and not (bench.clocks and bench.clocks.sm_mhz):
                judge.start()
                _fail_for_unfixed_clocks(schedule.tallies)
            schedule.run(options.trials, benchmark_reference=problem.config.benchmark_reference)
        setup = _describe(problem, solution, options, bench, judge.software, schedule.tallies)

    for tally in schedule.tallies:
        tally.warnings |= doubts(tally, problem.definition, solution, setup.gpu)
    keeper = LogKeeper(staging.root, len(problem.cases))
    attachments = {
        layout.IMAGE_FOLDER + name: data for name, data in bench.stack.image_files.items()
    }
    if monitor:
        attachments[layout.TELEMETRY] = json_lines([item.model_dump() for item in monitor.readings])
    return Evaluation(
        problem=problem,
        solution=solution,
        setup=setup,
        nonce=nonce,
        created_at=now(),
        evidence=[tally.evidence() for tally in schedule.tallies],
        logs=[keeper.log(tally) for tally in schedule.tallies],
        library_digest=schedule.library_digest,
        attachments=attachments,
    )


def _check_size(problem: Problem, options: RunOptions) -> None:
    workloads, samples = len(problem.cases), options.trials * problem.config.iterations
    too_many = samples > MAX_SAMPLES_OF_WORKLOAD or workloads * samples > MAX_SAMPLES
    if too_many or workloads * options.trials > MAX_TRIALS:
        raise InputError(
            f"{workloads} workloads × {options.trials} trials × {problem.config.iterations} "
            f"iterations is more than a bundle holds ({MAX_SAMPLES:,} samples in {MAX_TRIALS:,} "
            f"trials, {MAX_SAMPLES_OF_WORKLOAD:,} for one workload). Lower one of the three."
        )


def _stage_for_inspection(staging: Staging, problem: Problem, solution: Solution) -> None:
    staging.put(staging.root / "problem", problem.portable_files())
    sources = {name: content.encode() for name, content in solution.files.items()}
    staging.put(staging.root / "solution", sources)


def _fail_for_unfixed_clocks(tallies: list[Tally]) -> None:
    failure = Failure("clocks_not_fixed", "lock_clocks is set, but no GPU clocks are locked.")
    for tally in tallies:
        tally.fail("solution", failure, "")


def _describe(
    problem: Problem,
    solution: Solution,
    options: RunOptions,
    bench: Bench,
    software: Software,
    tallies: list[Tally],
) -> Setup:
    config = problem.config
    return Setup(
        harness_version=__version__,
        evaluator_digest=evaluator_digest(),
        problem_digest=problem.digest,
        solution_digest=solution.digest,
        method=Method(
            protocol=bench.protocol,
            trials=options.trials,
            warmups=config.warmup_runs,
            iterations=config.iterations,
            seed=config.seed,
            strict=options.strict,
            benchmark_reference=config.benchmark_reference,
        ),
        runtime=bench.stack.runtime.record,
        software=software,
        host=describe_host(),
        gpu=bench.card.describe() if bench.card else None,
        clocks=_as_seen(bench.clocks, tallies) if bench.clocks else None,
    )


def _as_seen(clocks: Clocks, tallies: list[Tally]) -> Clocks:
    trials = [trial for tally in tallies for role in tally.trials.values() for trial in role]
    return clocks.model_copy(update={"held": clocks_held(clocks, trials)})
