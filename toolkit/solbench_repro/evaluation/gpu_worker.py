"""One GPU's worker. Its judge stays warm while the problem stays the same, and is then renewed."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from solbench_repro.errors import InputError
from solbench_repro.evaluation.distributions import refuse_hidden_layer
from solbench_repro.evaluation.judge_session import JudgeSession, Survey, open_judge
from solbench_repro.evaluation.machine import Machine
from solbench_repro.evaluation.options import RunOptions
from solbench_repro.evaluation.plans import stage_plan
from solbench_repro.evaluation.requirements import UnfitMachineError
from solbench_repro.evaluation.shared_measurements import SharedMeasurements
from solbench_repro.evaluation.solution_run import SolutionRun
from solbench_repro.gpu.sensors import Monitor, Stopwatch
from solbench_repro.problem import Problem, Solution
from solbench_repro.reporting import Reporter
from solbench_repro.sandbox.wire.plans import Plan


class GpuWorker:
    def __init__(
        self, machine: Machine, options: RunOptions, cancel: threading.Event, cores: Sequence[int]
    ):
        """Its judges start, and compile, on `cores`."""
        self.machine = machine
        self._options = options
        self._cancel = cancel
        self._cores = cores
        self._cleanup = ExitStack()
        self._judge: JudgeSession | None = None
        self._served: tuple[object, Plan, SharedMeasurements] | None = None
        self._staged: list[str] = []

    def survey(self) -> Survey:
        return self.launch().survey()

    def launch(self) -> JudgeSession:
        """It imports torch meanwhile, and leaves the GPU alone."""
        machine, options = self.machine, self._options
        self._judge = self._judge or self._cleanup.enter_context(
            open_judge(
                machine.stack.runtime,
                machine.gpu_uuid,
                keep_staging=options.keep_staging,
                cores=self._cores,
                cancel=self._cancel,
                use_cache=options.build_cache,
            )
        )
        self._judge.launch()
        return self._judge

    @contextmanager
    def open_run(
        self, problem: Problem, solution: Solution, cores: Sequence[int], reporter: Reporter
    ) -> Iterator[SolutionRun]:
        """`cores` are those that the timed processes may use."""
        machine, options = self.machine, self._options
        if bool(problem.definition.standalone) != bool(solution.spec.standalone):
            raise InputError(
                f"Only one of {problem.definition.name} and {solution.name} is a standalone "
                "program. Name a solution of that problem."
            )
        refuse_hidden_layer(solution, machine.stack)
        subject = problem.digest, problem.definition, problem.cases, problem.config
        # A staging folder that is kept shows one solution.
        if self._served and options.keep_staging:
            self.close()
        judge = self.launch()
        earlier = SharedMeasurements(Stopwatch())
        if self._served and self._served[0] != subject:
            earlier, self._served = self._served[2] if options.overlap else earlier, None
            reporter.detail(judge.renew())
            judge.staging.remove(self._staged)
        if self._served is None:
            monitor = Stopwatch()
            if machine.card and machine.clocks:
                monitor = Monitor(machine.card, machine.clocks, lambda: judge.waiting)
            self._staged = [*problem.tensor_files()]
            shared = SharedMeasurements(monitor, earlier.ceilings, earlier.steady)
            self._served = subject, stage_plan(judge, problem, options), shared
        _, plan, shared = self._served
        try:
            yield SolutionRun(
                machine, judge, plan, shared, problem, solution, options, cores, reporter
            )
        except UnfitMachineError:
            raise
        except BaseException:
            # It may be amid a request.
            judge.stop()
            raise

    def close(self) -> None:
        if self._judge and not self._options.keep_staging:
            self._judge.staging.remove(self._staged)
        self._judge = self._served = None
        self._cleanup.close()
