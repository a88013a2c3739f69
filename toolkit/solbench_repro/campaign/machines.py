"""The GPUs of a campaign, each reserved and at its clocks for as long as it lasts."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace

from solbench_repro.errors import InputError
from solbench_repro.evaluation import RunOptions
from solbench_repro.evaluation.bench import Bench, open_bench
from solbench_repro.evaluation.judge_session import Survey, open_judge
from solbench_repro.evaluation.measuring import planned_setup
from solbench_repro.gpu.cards import choose_cards, open_cards
from solbench_repro.problem import Problem, Solution
from solbench_repro.record.setup import Setup
from solbench_repro.reporting import Reporter


@dataclass(frozen=True)
class Machines:
    benches: list[Bench]
    survey: Survey
    options: RunOptions

    def would_record(self, setup: Setup, problem: Problem, solution: Solution) -> bool:
        """Whether a run on one of them would be set up as this one was."""
        clocks = setup.clocks and setup.clocks.model_copy(update={"held": False})
        planned = setup.model_copy(update={"method": setup.method.planned, "clocks": clocks})
        return any(
            planned == planned_setup(bench, self.survey.software, problem, solution, self.options)
            for bench in self.benches
        )


@contextmanager
def open_machines(
    options: RunOptions, lock_required: bool, reporter: Reporter
) -> Iterator[Machines]:
    """`options.gpu` may be a list with commas, or `all`."""
    with ExitStack() as cleanup:
        benches = [
            cleanup.enter_context(open_bench(replace(options, gpu=gpu), lock_required, reporter))
            for gpu in _gpus(options.gpu)
        ]
        reporter.progress("Starting the evaluator")
        with open_judge(benches[0].stack.runtime, benches[0].gpu_uuid) as judge:
            survey = judge.survey()
        yield Machines(benches, survey, options)


def _gpus(wanted: str | None) -> list[str | None]:
    if wanted is None:
        return [None]
    with open_cards() as cards:
        chosen = choose_cards(cards, wanted)
    if len({card.name for card in chosen}) > 1:
        raise InputError(
            f"--gpu {wanted} mixes {', '.join(map(str, chosen))}, whose times cannot be compared. "
            "List GPUs of one model."
        )
    return [card.uuid for card in chosen]
