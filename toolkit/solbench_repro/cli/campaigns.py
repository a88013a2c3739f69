"""The options and the summary of a campaign, for `run` and `reproduce`."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from solbench_repro.choices import Executor, Requirement, Time
from solbench_repro.cli import terminal
from solbench_repro.cli.groups import OptionGroup
from solbench_repro.errors import InputError

if TYPE_CHECKING:
    from rich.console import Console

    from solbench_repro.campaign import Campaign, Outcome, SlurmOptions
    from solbench_repro.review.ranking import Place, Ranking

    _Rankings = dict[str, list[Ranking]]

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


def print_outcomes(
    outcomes: list["Outcome"],
    console: "Console",
    rankings: "_Rankings | None" = None,
    time: Time | None = None,
) -> None:
    """A problem's solutions are in the order of their ranks, if they have any."""
    from solbench_repro.cli.rankings import PLACE_HEADINGS, print_winners
    from solbench_repro.cli.tables import print_table
    from solbench_repro.publish.scores import score_words
    from solbench_repro.publish.tables import Table
    from solbench_repro.record.equivalence import leading_time
    from solbench_repro.record.wording import count

    lead = None
    if any(outcome.has_two_times for outcome in outcomes):
        lead = leading_time((outcome.trials for outcome in outcomes), time)
    cells = [_cells(*row, lead) for row in _ranked(outcomes, rankings or {})]
    headings = [heading for heading in cells[0] if any(row[heading] for row in cells)]
    figures = ("Latency", "Speed-up", "Score", " time", " memory", " speed-up", *PLACE_HEADINGS)
    sides = "".join("r" if name.endswith(figures) else "l" for name in headings)
    print_table(
        Table(headings, sides, [[row[name] for name in headings] for row in cells]), console
    )
    print_winners(rankings or {}, console)
    for words, number in Counter(outcome.timing_words for outcome in outcomes).items():
        if words:
            console.print(terminal.plain(f"Timing of {count(number, 'bundle')}: {words}."))
    print_caveats(outcomes, console)
    if any(outcome.speedup for outcome in outcomes):
        named = {it.baseline for it in outcomes if it.speedup}
        ways = " or ".join(sorted(it.words if it else "as written" for it in named))
        over = f"the problem's reference {ways}" if any(named) else "the problem's reference"
        words = f"Latency and speed-up are geometric means. Speed-up is over {over}."
        console.print(words, soft_wrap=True)
    for words in score_words(outcomes, time):
        console.print(terminal.plain(words), soft_wrap=True)


def print_caveats(outcomes: list["Outcome"], console: "Console") -> None:
    """Also names each task that got no bundle."""
    from solbench_repro.problem.readers import gpu_mode, kernelbench

    formats = {kernelbench.CAVEAT: "KernelBench", gpu_mode.CAVEAT: "GPU MODE"}
    for caveat, name in formats.items():
        if any(caveat in outcome.caveats for outcome in outcomes):
            console.print(f"{name}: {caveat}.", style="yellow", soft_wrap=True)
    for outcome in outcomes:
        own = (caveat for caveat in outcome.caveats if caveat not in formats)
        reasons = "; ".join(dict.fromkeys([*outcome.reasons, *own]))
        if reasons and outcome.state != "skipped":
            state = "" if outcome.bundle else f" ({result_word(outcome)})"
            words = f"{outcome.solution} on {outcome.problem}{state}: {reasons}"
            style = "red" if outcome.reasons else "yellow"
            console.print(terminal.plain(words, style), soft_wrap=True)


def print_campaign(
    campaign: "Campaign",
    console: "Console",
    rankings: "_Rankings | None" = None,
    time: Time | None = None,
) -> None:
    def say(text: str) -> None:
        console.print(terminal.plain(text), soft_wrap=True)

    print_outcomes(outcomes := campaign.outcomes, console, rankings, time)
    for words in _method_words(campaign, time):
        say(words)
    tally = Counter(result_word(outcome) for outcome in outcomes)
    reused = sum(outcome.state == "reused" for outcome in outcomes)
    say(f"{', '.join(f'{number} {word}' for word, number in tally.items())}; {reused} reused.")
    say(f"Folder  {campaign.folder}")
    say(f"Digest  {campaign.digest}" if campaign.digest else "Run the same command to rejoin it.")


def _method_words(campaign: "Campaign", time: Time | None) -> Iterator[str]:
    from solbench_repro.bundle import Trust, read_results
    from solbench_repro.publish.main_table import method_summaries
    from solbench_repro.publish.scoreboard import Scoreboard
    from solbench_repro.record.samples import samples_among

    evaluated = (it.solution for it in campaign.outcomes if it.bundle and not it.verdict)
    if campaign.digest and samples_among(evaluated):
        results = read_results([campaign.folder], Trust.any_signer())
        yield from method_summaries(Scoreboard(results, time=time))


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


def result_word(outcome: "Outcome") -> str:
    """A failure that repeats is no reproduced result."""
    if outcome.verdict == "reproduced" and outcome.passed < outcome.total:
        return "partly failed both times" if outcome.passed else "failed both times"
    return _result(outcome).replace("_", " ")


def _ranked(
    outcomes: list["Outcome"], rankings: "_Rankings"
) -> Iterator[tuple["Outcome", "Place | None"]]:
    by_problem = defaultdict(list)
    for outcome in outcomes:
        by_problem[outcome.problem].append(outcome)
    for problem, left in by_problem.items():
        for place in (place for it in rankings.get(problem, ()) for place in it.places):
            yield left.pop([outcome.solution for outcome in left].index(place.name)), place
        yield from ((outcome, None) for outcome in left)


def _cells(outcome: "Outcome", place: "Place | None", lead: Time | None) -> dict[str, str]:
    """`lead` is None where no result has two times."""
    from solbench_repro.cli.rankings import place_cells
    from solbench_repro.record.equivalence import other_time
    from solbench_repro.record.peaks import peak_figure
    from solbench_repro.record.statistics import Estimate
    from solbench_repro.record.wording import figures

    latencies, speedups = {}, {}
    for time in (lead, other_time(lead)) if lead else (Time.CALL,):
        ns, speedup = (
            outcome.device_ns if time is Time.DEVICE else outcome.latency_ns,
            outcome.speedup_of(time),
        )
        names = (
            (f"{time.title()} time", f"{time.title()} speed-up")
            if lead
            else ("Latency", "Speed-up")
        )
        latencies[names[0]] = figures(Estimate(ns, None) if ns else None)[0]
        speedups[names[1]] = f"{speedup:.2f}×" if speedup else ""
    return {
        "Problem": outcome.problem,
        "Solution": outcome.solution,
        "Result": result_word(outcome),
        "Workloads": f"{outcome.passed}/{outcome.total}" if outcome.bundle else "",
        **latencies,
        **place_cells(place),
        "Timing": outcome.timing or "",
        **speedups,
        "Most memory": peak_figure(outcome.peak),
        "Score": "" if outcome.sol_score is None else f"{outcome.sol_score:.3f}",
        "Flags": " ".join(outcome.flags),
    }
