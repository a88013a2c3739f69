"""Solutions of one problem, from their files to signed bundles. One alone takes the same way."""

from collections import defaultdict
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from solbench_repro.bundle.contents import Evaluation, check_recordable
from solbench_repro.bundle.keys import SigningKey
from solbench_repro.choices import ClockMode, ProtocolName
from solbench_repro.errors import InputError, SolbenchError
from solbench_repro.evaluation.dumping import collecting_dumps, dump_files, placing_dumps
from solbench_repro.evaluation.executors import LiveExecutor, LoadedAssignment, Result
from solbench_repro.evaluation.executors.local import open_local
from solbench_repro.evaluation.judge_session import Survey, open_judge
from solbench_repro.evaluation.machine import expected_model, open_machine
from solbench_repro.evaluation.measuring import check_fit
from solbench_repro.evaluation.options import RunOptions
from solbench_repro.evaluation.placing import at_place
from solbench_repro.evaluation.signing import Destination
from solbench_repro.evaluation.trying import TriedWorkload
from solbench_repro.problem import Problem, Solution
from solbench_repro.record.samples import MAX_SAMPLE, Latencies, Sample, winners_in_any_time
from solbench_repro.remote.sharing import shared_connections
from solbench_repro.reporting import SILENT, Reporter
from solbench_repro.signals import exit_on_signals

_DEFAULTS = RunOptions()


@dataclass(frozen=True)
class RunResult:
    evaluation: Evaluation
    bundle: Path
    digest: str

    @property
    def passed(self) -> bool:
        return all(evidence.passed for evidence in self.evaluation.evidence)


class WarmJudge:
    """One problem's judge, from `warm_judge`. It takes one call at a time, from one thread."""

    def __init__(
        self,
        problem: Problem,
        executor: LiveExecutor,
        options: RunOptions,
        placed: RunOptions,
        reporter: Reporter,
    ):
        self._problem = problem
        self._executor: LiveExecutor | None = executor
        self._options = options
        self._placed = placed
        self._reporter = reporter
        self._tried: dict[str, set[int]] = defaultdict(set)
        self._passed: dict[str, dict[int, tuple[Solution, Latencies]]] = defaultdict(dict)
        self._timed_again: set[Sample] = set()
        self._search: Generator[tuple[LoadedAssignment, Result], None, None] | None = None

    def prepare(self, *solutions: Solution) -> None:
        """Have them compiled meanwhile, on cores that nothing is timed on, if any are."""
        self._open_executor.prepare([self._assignment(solution) for solution in solutions])

    def check(self, solution: Solution) -> list[TriedWorkload]:
        """As `try_solution`."""
        with self._dumping(solution):
            return self._open_executor.check(self._assignment(solution))

    def evaluate(self, solution: Solution) -> Evaluation:
        """As `evaluate`."""
        results: list[Result] = []
        with self._dumping(solution):
            assignments = [self._assignment(solution)]
            self._open_executor.evaluate(assignments, lambda _, got: results.append(got))
        if isinstance(results[0], Exception):
            raise results[0]
        return results[0]

    def run(
        self,
        solution: Solution,
        key: SigningKey,
        *,
        bundle: Path | None = None,
        folder: Path = Path(),
        overwrite: bool = False,
        timestamp: str | None = None,
        method: str | None = None,
        sample: int | None = None,
    ) -> RunResult:
        """As `run`. With `method`, it is a sample of that: by default the next, from 0."""
        destination = Destination(key, bundle, folder, overwrite, timestamp)
        if label := self._label(method, sample):
            solution = solution.model_copy(update={"name": label.name})
        check_recordable(self._problem, solution)
        result = _signed(self.evaluate(solution), destination, self._reporter)
        self._note_sample(label, solution, result)
        return result

    def run_many(
        self,
        solutions: Iterable[Solution],
        key: SigningKey,
        *,
        folder: Path = Path(),
        timestamp: str | None = None,
        method: str | None = None,
    ) -> Iterator[RunResult]:
        """As `run` for each, in the order in which they finish. The others go on meanwhile.

        After a timeout, a solution's later workloads fail untried. One that this machine cannot run
        stops no other, and its error is raised at the end. Leaving the loop abandons the rest.
        """
        executor, destination = (
            self._open_executor,
            Destination(key, None, folder, False, timestamp),
        )
        labels: dict[str, Sample | None] = {}
        assignments, faults = [], []
        for number, solution in enumerate(solutions):
            if label := self._label(method, None):
                solution = solution.model_copy(update={"name": label.name})
            check_recordable(self._problem, solution)
            # Two of them may be the same.
            labels[slot := f"{solution.digest}-{number}"] = label
            assignments.append(LoadedAssignment(self._problem, solution, slot))
        self._search = executor.search(assignments)
        try:
            with ExitStack() as dumps, closing(self._search) as results:
                for assignment in assignments:
                    dumps.enter_context(self._dumping(assignment.solution))
                for assignment, got in results:
                    if isinstance(got, Exception):
                        faults.append(got)
                        continue
                    result = RunResult(got, *destination.write(got, self._reporter))
                    self._note_sample(labels[assignment.slot], assignment.solution, result)
                    yield result
        finally:
            self._search = None
        if faults:
            raise faults[0]

    def run_interleaved(
        self,
        solutions: Sequence[Solution],
        key: SigningKey,
        *,
        bundles: Sequence[Path | None] = (),
        folder: Path = Path(),
        overwrite: bool = False,
        timestamp: str | None = None,
    ) -> list[RunResult]:
        """As `run` for each, with their trials in turn, so that a drift slows them alike."""
        check_interleaving(self._options)
        paths = bundles or [None] * len(solutions)
        destinations = [Destination(key, it, folder, overwrite, timestamp) for it in paths]
        assignments, results = [], []
        with ExitStack() as dumps:
            for number, (solution, _) in enumerate(zip(solutions, paths, strict=True)):
                check_recordable(self._problem, solution)
                if bool(solution.spec.standalone) != bool(solutions[0].spec.standalone):
                    raise InputError("Programs and kernels cannot be interleaved. Run them apart.")
                dumps.enter_context(self._dumping(solution))
                # Two of them may be the same.
                slot = f"{solution.digest}-{number}"
                assignments.append(LoadedAssignment(self._problem, solution, slot))
            measured: dict[str, Result] = {}
            if assignments:
                self._open_executor.interleave(
                    assignments, lambda one, got: measured.update({one.slot: got})
                )
        # A fault in signing one must not cost the others.
        faults: list[Exception] = []
        for assignment, destination in zip(assignments, destinations, strict=True):
            if isinstance(got := measured[assignment.slot], Exception):
                faults.append(got)
                continue
            try:
                results.append(_signed(got, destination, self._reporter))
            except SolbenchError as error:
                faults.append(error)
        if faults:
            raise faults[0]
        return results

    def run_winners(
        self, key: SigningKey, *, folder: Path = Path(), timestamp: str | None = None
    ) -> list[RunResult]:
        """Time again each sample that was its method's best so far. Tables use these times."""
        results = []
        while winner := next(self._winners_timed_once(), None):
            own = self._passed[winner.method]
            results.append(self.run(own[winner.number][0], key, folder=folder, timestamp=timestamp))
            self._timed_again.add(winner)
            if not results[-1].passed:
                del own[winner.number]
        return results

    def _note_sample(self, label: Sample | None, solution: Solution, result: RunResult) -> None:
        if label and (times := Latencies.of(result.evaluation.evidence)):
            self._passed[label.method][label.number] = solution, times

    def _winners_timed_once(self) -> Iterator[Sample]:
        for method, own in self._passed.items():
            numbers = winners_in_any_time({number: times for number, (_, times) in own.items()})
            winners = (Sample(method, number) for number in numbers)
            yield from (it for it in winners if it not in self._timed_again)

    def _label(self, method: str | None, number: int | None) -> Sample | None:
        if method is None and number is None:
            return None
        if not method:
            raise InputError("A sample is of a method. Name one with method=.")
        tried = self._tried[method]
        number = max(tried, default=-1) + 1 if number is None else number
        if number in tried or not 0 <= number <= MAX_SAMPLE:
            raise InputError(
                f"{method} cannot have a sample {number}. Give each another number, from 0 to "
                f"{MAX_SAMPLE}."
            )
        tried.add(number)
        return Sample(method, number)

    @property
    def _open_executor(self) -> LiveExecutor:
        if self._executor is None:
            raise InputError("This judge is closed. Use it inside its `with` block.")
        if self._search:
            raise InputError("This judge is busy with `run_many`. Finish or close that loop first.")
        return self._executor

    def _assignment(self, solution: Solution) -> LoadedAssignment:
        return LoadedAssignment(self._problem, solution, slot=solution.digest)

    def _dumping(self, solution: Solution) -> AbstractContextManager[None]:
        files = dump_files(self._problem, solution, self._options)
        return collecting_dumps(files, self._placed, self._reporter)


def check_interleaving(options: RunOptions) -> None:
    if options.protocol == ProtocolName.REPLAY:
        raise InputError(
            f"Trials cannot be interleaved under {ProtocolName.REPLAY}, which records a solution "
            "once. Drop --protocol: the default gives a device time too."
        )


@contextmanager
def warm_judge(
    problem: Problem, options: RunOptions = _DEFAULTS, reporter: Reporter = SILENT
) -> Iterator[WarmJudge]:
    """Hold the GPU, its clocks and one judge, for any number of the problem's solutions.

    The image is started, the card calibrated and the reference timed once. Each solution gets
    fresh processes, and what it leaves is removed before the next.
    """
    with exit_on_signals(), shared_connections():
        check_fit(problem, options, expected_model(options) if problem.baselines else None)
        with _open(problem, options, problem.config.lock_clocks, reporter) as judge:
            yield judge


@contextmanager
def _open(
    problem: Problem, options: RunOptions, lock_required: bool, reporter: Reporter
) -> Iterator[WarmJudge]:
    with (
        placing_dumps(options, reporter) as placed,
        open_executor(placed, lock_required, reporter, many=False) as executor,
    ):
        judge = WarmJudge(problem, executor, options, placed, reporter)
        try:
            yield judge
        finally:
            judge._executor = None
            if judge._search:
                judge._search.close()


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
    check_recordable(problem, solution)
    return _signed(evaluate(problem, solution, options, reporter), destination, reporter)


def _signed(evaluation: Evaluation, destination: Destination, reporter: Reporter) -> RunResult:
    reporter.progress("Signing")
    return RunResult(evaluation, *destination.write(evaluation, reporter))


def evaluate(
    problem: Problem,
    solution: Solution,
    options: RunOptions = _DEFAULTS,
    reporter: Reporter = SILENT,
) -> Evaluation:
    """Measure without signing. Raises MachineError if this machine cannot do it."""
    with warm_judge(problem, options, reporter) as judge:
        return judge.evaluate(solution)


def try_solution(
    problem: Problem,
    solution: Solution,
    options: RunOptions = _DEFAULTS,
    reporter: Reporter = SILENT,
) -> list[TriedWorkload]:
    """Check a few calls of each workload. The clocks are left alone unless `options` name them."""
    options = replace(options, clocks=options.clocks or ClockMode.OBSERVE)
    with exit_on_signals(), shared_connections(), _open(problem, options, False, reporter) as judge:
        return judge.check(solution)


def open_executor(
    options: RunOptions, lock_required: bool, reporter: Reporter, *, many: bool
) -> AbstractContextManager[LiveExecutor]:
    """On this machine, or on the options' host."""
    if options.host is None:
        return open_local(options, lock_required, reporter, many=many)
    from solbench_repro.evaluation.executors.ssh import open_ssh

    return open_ssh(options, lock_required, reporter, many=many)


def survey_machine(options: RunOptions, reporter: Reporter = SILENT) -> Survey:
    """What a judge would find."""
    if options.host is not None:
        return at_place(options, survey_machine, options, reporter)
    with (
        exit_on_signals(),
        open_machine(options, False, reporter) as machine,
        open_judge(machine.stack.runtime, machine.gpu_uuid, use_cache=options.build_cache) as judge,
    ):
        return judge.survey()
