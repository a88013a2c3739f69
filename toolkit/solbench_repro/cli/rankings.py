"""Rankings of several solutions, for people and as JSON."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rich.console import Console

from solbench_repro.cli.tables import print_table
from solbench_repro.cli.terminal import line
from solbench_repro.publish.marks import some_of
from solbench_repro.publish.tables import Table
from solbench_repro.record.equivalence import other_time
from solbench_repro.review.comparing import Contrast
from solbench_repro.review.ranking import Place, Ranking, Winner

PLACE_HEADINGS = ("Rank", "To the first", "To the one above")
_NAMED_RIVALS = _MOST_REMARKS = 5
_MEANINGS = {
    "unclear": "Unclear: the trials show neither a difference nor a tie. Try more --trials.",
    "unsure": "Unsure: one trial gives no interval. Use --trials 3 or more to tell ties.",
}


def place_cells(place: Place | None) -> dict[str, str]:
    cells = (str(place.rank), _words(place.to_first), _words(place.to_previous)) if place else None
    return dict(zip(PLACE_HEADINGS, cells or ("", "", ""), strict=True))


def print_winners(
    rankings: Mapping[str, Sequence[Ranking]], console: Console, *, in_full: bool
) -> None:
    """`rankings` are by the problem. In short, only one problem's upsets are named."""
    each = [(problem, it) for problem, own in rankings.items() for it in own]
    rows: list[Sequence[str]] = []
    remarks = []
    for problem, ranking in each:
        alike, upsets, first = defaultdict(list), defaultdict(list), ranking.places[0].name
        for winner in ranking.winners:
            alike[winner.name, _rivals(winner)].append(winner.workload)
            if first not in (winner.name, *winner.rivals):
                upsets[winner.name].append(winner.workload)
        for (name, rivals), labels in alike.items():
            rows.append([problem, "; ".join(labels) if len(alike) > 1 else "all", name, rivals])
        for name, labels in () if in_full or each[1:] else upsets.items():
            remarks.append(f"On {problem}, {name} is fastest at {some_of(labels)}.")
        remarks += _remarks(problem, ranking)
    if len(remarks := [*dict.fromkeys(remarks)]) > _MOST_REMARKS and not in_full:
        remarks[_MOST_REMARKS:] = [f"-v gives {len(remarks) - _MOST_REMARKS} more such remarks."]
    if rows and in_full:
        print_table(Table(["Problem", "Workloads", "Winner", "Tied with"], "llll", rows), console)
    readings = {*_readings((it for _, it in each), in_full)}
    remarks += (meaning for reading, meaning in _MEANINGS.items() if reading in readings)
    for words in dict.fromkeys(remarks):
        line(words, console)


def standing(name: str, rankings: Sequence[Ranking]) -> dict[str, Any] | None:
    for ranking in rankings:
        for place in (place for place in ranking.places if place.name == name):
            return {
                "rank": place.rank,
                "time": ranking.time,
                "other_order": ranking.other_order,
                "of": len(ranking.places),
                "to_first": _facts(place.to_first),
                "to_previous": _facts(place.to_previous),
                "workloads": [
                    "winner" if it.name == name else it.rivals.get(name, "slower")
                    for it in ranking.winners
                ],
            }
    return None


def _remarks(problem: str, ranking: Ranking) -> Iterable[str]:
    if ranking.has_two_times:
        yield f"Ranks go by {ranking.time} time."
    if ranking.other_order:
        order = ", ".join(ranking.other_order)
        yield f"By {other_time(ranking.time)} time, the order on {problem} differs: {order}."
    if ranking.apart:
        names = ", ".join(ranking.apart)
        yield f"Self-timed on {problem}, and so not ranked without --time call: {names}."


def _words(contrast: Contrast | None) -> str:
    return f"{contrast.latency_ratio:.3f}× {contrast.reading}" if contrast else ""


def _facts(contrast: Contrast | None) -> dict[str, Any] | None:
    if contrast is None:
        return None
    ratio, interval = contrast.latency_ratio, contrast.latency_ratio95
    return {"ratio": ratio, "confidence95": interval, "reading": contrast.reading}


def _rivals(winner: Winner) -> str:
    names = [
        name if reading == "tie" else f"{name} ({reading})"
        for name, reading in winner.rivals.items()
        if reading != "unsure"
    ]
    more = len(names) - _NAMED_RIVALS
    named = ", ".join(names[:_NAMED_RIVALS])
    return f"{named} and {more} more" if more > 0 else named


def _readings(rankings: Iterable[Ranking], in_full: bool) -> Iterable[str]:
    for ranking in rankings:
        for place in ranking.places:
            shown = place.to_first, place.to_previous if in_full else None
            yield from (it.reading for it in shown if it)
        for winner in ranking.winners if in_full else ():
            yield from winner.rivals.values()
