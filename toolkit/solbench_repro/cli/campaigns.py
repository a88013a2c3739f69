"""The options and the summary of a campaign, for `run` and `reproduce`."""

from collections import Counter
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Annotated, Any

import typer

from solbench_repro.choices import Executor as ExecutorChoice
from solbench_repro.cli import terminal

if TYPE_CHECKING:
    from rich.console import Console

    from solbench_repro.campaign import Campaign, Outcome

VERDICT_EXIT_CODES = {"reproduced": 0, "differs": 1, "inconclusive": 4, "not_comparable": 4}


def _campaign(*names: str, **settings: Any) -> Any:
    return typer.Option(*names, **{**settings, "help": f"Campaign: {settings['help']}"})


def _slurm(name: str, metavar: str, words: str) -> Any:
    return typer.Option(f"--{name}", metavar=metavar, help=f"Slurm: {words}")


Out = Annotated[
    Path | None, _campaign("--out", metavar="DIR", help="a folder for the bundles. It resumes.")
]
SolutionNames = Annotated[
    list[str] | None,
    _campaign(
        "--solution-name", metavar="FILE", help="this file of each problem. May be repeated."
    ),
]
Categories = Annotated[
    list[str] | None,
    _campaign("--category", metavar="NAME", help="only this subfolder, or several."),
]
Limit = Annotated[int | None, _campaign("--limit", metavar="N", help="only the first problems.")]
Rerun = Annotated[bool, _campaign("--rerun", help="reuse no result.")]
RerunFailed = Annotated[bool, _campaign("--rerun-failed", help="reuse only results that passed.")]
Executor = Annotated[ExecutorChoice, _campaign("--executor", help="where it runs.")]
Partition = Annotated[str | None, _slurm("partition", "NAME", "as for sbatch.")]
Account = Annotated[str | None, _slurm("account", "NAME", "as for sbatch.")]
Qos = Annotated[str | None, _slurm("qos", "NAME", "as for sbatch.")]
Constraint = Annotated[str | None, _slurm("constraint", "FEATURES", "as for sbatch.")]
Time = Annotated[str | None, _slurm("time", "MINUTES|HH:MM:SS", "for each job. Default: 60.")]
Gres = Annotated[str | None, _slurm("gres", "gpu:KIND:1", "Default: gpu:1, unless on the CPU.")]
CpusPerTask = Annotated[int | None, _slurm("cpus-per-task", "N", "Default: 4 beside a GPU.")]
Mem = Annotated[str | None, _slurm("mem", "SIZE", "as for sbatch.")]
Jobs = Annotated[int | None, _slurm("jobs", "N", "the array's size. Default: 16.")]
Sbatch = Annotated[list[str] | None, _slurm("sbatch", "NAME=VALUE", "any other option of sbatch.")]
Detach = Annotated[
    bool, typer.Option("--detach", help="Slurm: submit, sign what has arrived, and return.")
]


def print_outcomes(outcomes: list["Outcome"], console: "Console") -> None:
    from solbench_repro.cli.tables import print_table
    from solbench_repro.publish.tables import Table

    cells = [_cells(outcome) for outcome in outcomes]
    headings = [heading for heading in cells[0] if any(row[heading] for row in cells)]
    sides = "".join("r" if name in ("Latency", "Speed-up", "Score") else "l" for name in headings)
    print_table(
        Table(headings, sides, [[row[name] for name in headings] for row in cells]), console
    )
    for outcome in outcomes:
        if outcome.state != "skipped" and outcome.reasons:
            reasons = "; ".join(dict.fromkeys(outcome.reasons))
            words = f"{outcome.solution} on {outcome.problem}: {reasons}"
            console.print(terminal.plain(words, "red"), soft_wrap=True)


def print_campaign(campaign: "Campaign", console: "Console") -> None:
    def say(text: str) -> None:
        console.print(terminal.plain(text), soft_wrap=True)

    print_outcomes(outcomes := campaign.outcomes, console)
    tally = Counter(_word(outcome) for outcome in outcomes)
    reused = sum(outcome.state == "reused" for outcome in outcomes)
    say(f"{', '.join(f'{number} {word}' for word, number in tally.items())}; {reused} reused.")
    for solution in dict.fromkeys(item.solution for item in outcomes if item.sol_score is not None):
        scores = [item.sol_score or 0 for item in outcomes if item.solution == solution]
        say(f"Local SOL score of {solution}: {fmean(scores):.3f} over {len(scores)} problems.")
    say(f"Folder  {campaign.folder}")
    say(f"Digest  {campaign.digest}" if campaign.digest else "Run the same command to rejoin it.")


def exit_code(campaign: "Campaign") -> int:
    codes = {"failed": 1, "refused": 1, "not_run": 3, **VERDICT_EXIT_CODES}
    found = {codes.get(_result(outcome), 0) for outcome in campaign.outcomes}
    return min(found - {0}, default=0)


def _result(outcome: "Outcome") -> str:
    if outcome.bundle and not outcome.verdict:
        return "passed" if outcome.passed == outcome.total else "failed"
    return outcome.verdict or outcome.state


def _word(outcome: "Outcome") -> str:
    return _result(outcome).replace("_", " ")


def _cells(outcome: "Outcome") -> dict[str, str]:
    from solbench_repro.record.statistics import Estimate
    from solbench_repro.record.wording import figures

    latency = Estimate(outcome.latency_ns, None) if outcome.latency_ns else None
    return {
        "Problem": outcome.problem,
        "Solution": outcome.solution,
        "Result": _word(outcome),
        "Workloads": f"{outcome.passed}/{outcome.total}" if outcome.bundle else "",
        "Latency": figures(latency)[0],
        "Speed-up": f"{outcome.speedup:.2f}×" if outcome.speedup else "",
        "Score": "" if outcome.sol_score is None else f"{outcome.sol_score:.3f}",
        "Flags": " ".join(outcome.flags),
    }
