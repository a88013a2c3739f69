"""The options and the exit code of a campaign, for `run` and `reproduce`."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from solbench_repro.choices import Executor, Requirement, Time
from solbench_repro.cli import terminal
from solbench_repro.cli.groups import OptionGroup
from solbench_repro.errors import InputError

if TYPE_CHECKING:
    from solbench_repro.campaign import Campaign, Outcome, SlurmOptions

VERDICT_EXIT_CODES = {"reproduced": 0, "differs": 1, "inconclusive": 4, "not_comparable": 4}


@dataclass(frozen=True)
class CampaignGroup(OptionGroup):
    """Giving any of these makes the run a campaign."""

    heading = "Campaign"

    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="A folder for the bundles. It resumes.")
    ] = None
    solution_name: Annotated[
        list[str] | None,
        typer.Option(metavar="FILE", help="This file of each problem. May be repeated."),
    ] = None
    category: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Only this subfolder, or several.")
    ] = None
    limit: Annotated[int | None, typer.Option(metavar="N", help="Only the first problems.")] = None
    rerun: Annotated[bool, typer.Option("--rerun", help="Reuse no result.")] = False
    rerun_failed: Annotated[
        bool, typer.Option("--rerun-failed", help="Reuse only results that passed.")
    ] = False

    @property
    def is_given(self) -> bool:
        return any(asdict(self).values()) or self.limit is not None


def _sbatch(metavar: str, words: str = "As for sbatch.") -> Any:
    return typer.Option(metavar=metavar, help=words)


@dataclass(frozen=True)
class SlurmGroup(OptionGroup):
    """A field goes to the field of `SlurmOptions` that has its name."""

    heading = "Slurm"

    executor: Annotated[Executor, typer.Option(help="Where a campaign runs.")] = Executor.LOCAL
    partition: Annotated[str | None, _sbatch("NAME")] = None
    account: Annotated[str | None, _sbatch("NAME")] = None
    qos: Annotated[str | None, _sbatch("NAME")] = None
    constraint: Annotated[str | None, _sbatch("FEATURES")] = None
    time: Annotated[
        list[str] | None,
        _sbatch(
            "MINUTES|HH:MM:SS|call|device",
            "For each job. Default: 60. With or without Slurm, call or device is the time that "
            "leads and ranks. Give it twice for both.",
        ),
    ] = None
    gres: Annotated[str | None, _sbatch("gpu:KIND:1", "Default: gpu:1, unless on the CPU.")] = None
    cpus_per_task: Annotated[int | None, _sbatch("N", "Default: 4 beside a GPU.")] = None
    mem: Annotated[str | None, _sbatch("SIZE")] = None
    jobs: Annotated[int | None, _sbatch("N", "The most jobs in the array. Default: 16.")] = None
    sbatch: Annotated[list[str] | None, _sbatch("NAME=VALUE", "Any other option of sbatch.")] = None
    detach: Annotated[
        bool, typer.Option("--detach", help="Submit, sign what has arrived, and return.")
    ] = False

    @property
    def leading_time(self) -> Time | None:
        """sbatch's option has the name that the other commands have for this."""
        return next((Time(it) for it in reversed(self.time or ()) if it in list(Time)), None)

    def slurm_options(self) -> "SlurmOptions | None":
        limit = next((it for it in reversed(self.time or ()) if it not in list(Time)), None)
        fields: dict[str, Any] = asdict(self) | {"time": limit}
        given = {name: value for name, value in fields.items() if value is not None}
        if given.pop("detach"):
            given["wait"] = False
        if self.sbatch:
            given["sbatch"] = dict(item.lstrip("-").partition("=")[::2] for item in self.sbatch)
        if given.pop("executor") == Executor.SLURM:
            from solbench_repro.campaign import SlurmOptions

            return SlurmOptions(**given)
        if given:
            raise InputError("An option of Slurm's was given. Add --executor slurm, or drop it.")
        return None


def all_meet(require: list[Requirement] | None, outcomes: list["Outcome"]) -> bool:
    lacking = [words for item in outcomes if item.bundle for words in item.unmet(require)]
    for words in lacking:
        terminal.say(words, "red")
    return not lacking


def exit_code(campaign: "Campaign", require: list[Requirement] | None = None) -> int:
    if not all_meet(require, campaign.outcomes):
        return 1
    codes = {"failed": 1, "refused": 1, "not_run": 3, **VERDICT_EXIT_CODES}
    found = {codes.get(_result(outcome), 0) for outcome in campaign.outcomes}
    return min(found - {0}, default=0)


def _result(outcome: "Outcome") -> str:
    if outcome.bundle and not outcome.verdict:
        return "passed" if outcome.passed == outcome.total else "failed"
    return outcome.verdict or outcome.state


def tally(words: Iterable[str | None]) -> str:
    return ", ".join(f"{number} {word}" for word, number in Counter(words).items() if word)


def result_word(outcome: "Outcome") -> str:
    """A failure that repeats is no reproduced result."""
    if outcome.verdict == "reproduced" and outcome.passed < outcome.total:
        return "partly failed both times" if outcome.passed else "failed both times"
    return _result(outcome).replace("_", " ")
