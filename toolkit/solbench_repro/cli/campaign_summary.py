"""What became of a campaign's tasks: one row for each, and each remark once."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import TYPE_CHECKING

from rich.console import Console

from solbench_repro.bundle import Trust, read_results
from solbench_repro.bundle.outcomes import Outcome
from solbench_repro.choices import Time
from solbench_repro.cli import terminal
from solbench_repro.cli.campaigns import result_word, tally
from solbench_repro.cli.rankings import place_cells, print_winners
from solbench_repro.cli.tables import print_tables
from solbench_repro.problem.readers import gpu_mode, kernelbench
from solbench_repro.publish.main_table import method_summaries
from solbench_repro.publish.scoreboard import Scoreboard
from solbench_repro.publish.scores import score_words
from solbench_repro.publish.tables import Table
from solbench_repro.record.equivalence import leading_time, other_time
from solbench_repro.record.peaks import peak_figure
from solbench_repro.record.samples import samples_among
from solbench_repro.record.statistics import Estimate
from solbench_repro.record.wording import count, figures
from solbench_repro.review.ranking import Place, Ranking

if TYPE_CHECKING:
    from solbench_repro.campaign import Campaign

_Rankings = Mapping[str, Sequence[Ranking]]
_Row = dict[str, str]
"""Its cells, by their headings."""
_ON_THE_LEFT = ("Problem", "Solution", "Result", "Timing", "Flags")
_MOST_NAMED = 5
_FORMATS = {
    **dict.fromkeys((kernelbench.CAVEAT, kernelbench.TIMING_CAVEAT), "KernelBench"),
    gpu_mode.CAVEAT: "GPU MODE",
}


def print_campaign(
    campaign: "Campaign", console: Console, rankings: _Rankings, time: Time | None
) -> None:
    outcomes, in_full = campaign.outcomes, terminal.is_verbose()
    samples = samples_among(it.solution for it in outcomes)
    again = {name for name, sample in samples.items() if sample.is_again}
    first = [it for it in outcomes if it.solution not in again]
    problems = {it.problem for it in first}
    # A method that has nothing for a problem is skipped there under its own name.
    methods = {sample.method for sample in samples.values()}
    solutions = {it.solution for it in first if it.state != "skipped" or it.solution not in methods}
    subjects = (
        count(len(names), noun) if len(names) > 1 else min(names)
        for names, noun in ((solutions, "solution"), (problems, "problem"))
    )
    counts = tally(map(result_word, first))
    if seconds := tally(result_word(it) for it in outcomes if it.solution in again):
        counts += f"; timed again, {seconds}"
    reused = sum(outcome.state == "reused" for outcome in outcomes)
    terminal.line(f"{' on '.join(subjects)}: {counts}; {reused} reused.", console, "bold")
    print_outcomes(outcomes, console, rankings, time, in_full=in_full)
    evaluated = (it.solution for it in outcomes if it.bundle)
    if campaign.digest and samples_among(evaluated):
        results = read_results([campaign.folder], Trust.any_signer())
        for words in method_summaries(Scoreboard(results, time=time)):
            terminal.line(words, console)
    terminal.fact("Folder", str(campaign.folder), console, pad=7)
    if campaign.digest:
        terminal.fact("Digest", campaign.digest, console, pad=7)
    else:
        terminal.line("Run the same command to rejoin it.", console)


def print_reruns(campaign: "Campaign") -> None:
    """What the summary of a rerun leaves out."""
    if terminal.is_verbose():
        print_outcomes(campaign.outcomes, terminal.stdout, in_full=True)
    else:
        print_caveats([it for it in campaign.outcomes if not it.bundle], terminal.stdout)
    terminal.result(f"The reruns are in {campaign.folder}.")
    terminal.stdout.print()


def print_outcomes(
    outcomes: list[Outcome],
    console: Console,
    rankings: _Rankings | None = None,
    time: Time | None = None,
    *,
    in_full: bool,
) -> None:
    print_ranks(outcomes, console, rankings or {}, time, in_full=in_full)
    print_caveats(outcomes, console, with_failures=in_full)
    for words in (*_timing_words(outcomes), *score_words(outcomes, time)):
        terminal.line(words, console)


def print_ranks(
    outcomes: list[Outcome],
    console: Console,
    rankings: _Rankings,
    time: Time | None,
    *,
    in_full: bool,
) -> None:
    """A problem's solutions are in the order of their ranks, if they have any."""
    times = [Time.CALL]
    if any(outcome.has_two_times for outcome in outcomes):
        times = [lead := leading_time((it.trials for it in outcomes), time), other_time(lead)]
    ranked = _ranked(outcomes, rankings)
    if in_full:
        rows = [_all_cells(*it, times) for it in ranked]
    else:
        with_speedups = (it for it in times if any(one.speedups.get(it) for one in outcomes))
        speedup_time = next(with_speedups, times[0])
        rows = [_brief_cells(*it, times, speedup_time) for it in ranked]
    has_scores = any(row["Score"] for row in rows)
    if has_scores and not in_full:
        # A score ranks against the leaderboard's baselines, and takes the speed-up's room.
        rows = [{it: cell for it, cell in row.items() if not _is_of_speedup(it)} for row in rows]
    headings = [heading for heading in rows[0] if any(row[heading] for row in rows)]
    if not in_full:
        headings, rows = _with_one_name(headings, rows)
    sides = "".join("l" if name in _ON_THE_LEFT else "r" for name in headings)
    cells: list[Sequence[str]] = [[row.get(name, "") for name in headings] for row in rows]
    table = Table([it.partition("|")[0] for it in headings], sides, cells)
    print_tables([table], console, keys=2 if in_full else 1)
    print_winners(rankings, console, in_full=in_full)


def _is_of_speedup(heading: str) -> bool:
    return "speed-up" in heading.lower() or "interval" in heading


def _with_one_name(headings: list[str], rows: list[_Row]) -> tuple[list[str], list[_Row]]:
    """The first line has named a problem or a solution that all share. Else problems head rows."""
    if len({row["Problem"] for row in rows}) == 1:
        return [it for it in headings if it != "Problem"], rows
    if len({row["Solution"] for row in rows}) == 1:
        return [it for it in headings if it != "Solution"], rows
    grouped = []
    for problem, own in groupby(rows, lambda row: row["Problem"]):
        grouped += [
            {"Solution": problem},
            *(it | {"Solution": f"  {it['Solution']}"} for it in own),
        ]
    return [it for it in headings if it != "Problem"], grouped


def print_caveats(outcomes: list[Outcome], console: Console, *, with_failures: bool = True) -> None:
    """Each once, with the tasks that it applies to. A run has said its failures already."""
    found: dict[tuple[str, str], list[Outcome]] = defaultdict(list)
    for outcome in outcomes:
        if not outcome.bundle and outcome.reasons and (with_failures or outcome.state == "skipped"):
            style = "yellow" if outcome.state == "skipped" else "red"
            found[f"({result_word(outcome)}): {'; '.join(outcome.reasons)}", style].append(outcome)
        elif with_failures:
            for reason, failed in Counter(outcome.reasons).items():
                some = f" in {failed} of {outcome.total} workloads"
                found[f": {reason}{some if failed < outcome.total else ''}", "red"].append(outcome)
        for caveat in outcome.caveats:
            if not caveat.endswith("workloads failed"):
                found[f": {caveat}", "yellow"].append(outcome)
    for (words, style), own in sorted(found.items(), key=lambda it: it[0][1]):
        names = _FORMATS.get(words.removeprefix(": ")) or _names(own, outcomes)
        terminal.line(f"{names}{' ' if words.startswith('(') else ''}{words}", console, style)


def _names(some: list[Outcome], outcomes: list[Outcome]) -> str:
    if some[1:] and len(some) == len(outcomes):
        return f"All {len(some)}"
    names = [f"{it.solution} on {it.problem}" for it in some]
    if len({it.problem for it in some}) == 1:
        names = [*(it.solution for it in some[:-1]), names[-1]]
    if all(it.bundle for it in some) and 1 < len({it.problem for it in outcomes}) == len(outcomes):
        names = [it.problem for it in some]
    if len(names) > _MOST_NAMED and not terminal.is_verbose():
        return f"{', '.join(names[: _MOST_NAMED - 1])} and {len(names) - _MOST_NAMED + 1} more"
    return ", ".join(names)


def _timing_words(outcomes: list[Outcome]) -> Iterator[str]:
    timings = defaultdict(list)
    for outcome in (it for it in outcomes if it.timing_words):
        timings[outcome.timing_words].append(outcome)
    usual = max(timings, key=lambda words: len(timings[words]), default="")
    for words, own in timings.items():
        whose = count(len(own), "bundle") if words == usual else _names(own, outcomes)
        yield f"Timing of {whose}: {words}."
    if any(outcome.speedup for outcome in outcomes):
        named = {it.baseline for it in outcomes if it.speedup}
        ways = " or ".join(sorted(it.words if it else "as written" for it in named))
        over = f"the problem's reference {ways}" if any(named) else "the problem's reference"
        yield f"Figures are geometric means. Speed-up is over {over}."


def _ranked(outcomes: list[Outcome], rankings: _Rankings) -> Iterator[tuple[Outcome, Place | None]]:
    by_problem = defaultdict(list)
    for outcome in outcomes:
        by_problem[outcome.problem].append(outcome)
    for problem, left in by_problem.items():
        for place in (place for it in rankings.get(problem, ()) for place in it.places):
            yield left.pop([outcome.solution for outcome in left].index(place.name)), place
        yield from ((outcome, None) for outcome in left)


def _brief_cells(
    outcome: Outcome, place: Place | None, times: list[Time], speedup_time: Time
) -> _Row:
    result = result_word(outcome)
    if place:
        behind = place.to_first
        result = f"{behind.latency_ratio:.2f}× {behind.reading}" if behind else "fastest"
    elif outcome.bundle and outcome.reasons:
        causes = dict.fromkeys(reason.partition(": ")[2] for reason in outcome.reasons)
        part = f" ({len(outcome.reasons)} of {outcome.total})" if outcome.passed else ""
        result = ", ".join(causes) + part
    return {
        "Problem": outcome.problem,
        "Solution": outcome.solution,
        "Result": result,
        **_latencies(outcome, times),
        **_speedup(outcome, speedup_time, times),
        "Score": _score(outcome),
    }


def _all_cells(outcome: Outcome, place: Place | None, times: list[Time]) -> _Row:
    return {
        "Problem": outcome.problem,
        "Solution": outcome.solution,
        "Result": result_word(outcome),
        "Workloads": f"{outcome.passed}/{outcome.total}" if outcome.bundle else "",
        **_latencies(outcome, times),
        **place_cells(place),
        "Timing": outcome.timing or "",
        **{name: cell for it in times for name, cell in _speedup(outcome, it, times).items()},
        "Most memory": peak_figure(outcome.peak),
        "Score": _score(outcome),
        "Flags": " ".join(outcome.flags),
    }


def _latencies(outcome: Outcome, times: list[Time]) -> _Row:
    cells = {}
    for time in times:
        ns = outcome.device_ns if time is Time.DEVICE else outcome.latency_ns
        heading = f"{time.title()} time" if times[1:] else "Latency"
        cells[heading] = figures(Estimate(ns, None) if ns else None)[0]
    return cells


def _speedup(outcome: Outcome, time: Time, times: list[Time]) -> _Row:
    """What follows a bar only tells two headings apart."""
    value, interval = own.figures() if (own := outcome.speedups.get(time)) else ("", "")
    heading = f"{time.title()} speed-up" if times[1:] else "Speed-up"
    return {heading: value, f"95% interval|{time}": interval}


def _score(outcome: Outcome) -> str:
    return "" if outcome.sol_score is None else f"{outcome.sol_score:.3f}"
