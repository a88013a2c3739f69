"""The paper's table beside its rerun, as plain lines that follow the rerun's summary."""

from collections.abc import Iterator, Sequence

from solbench_repro.bundle import Archive, Trust, verify_bundle
from solbench_repro.campaign import Campaign
from solbench_repro.cli import terminal
from solbench_repro.cli.campaigns import tally
from solbench_repro.publish.claims import (
    DIFFERS,
    REPRODUCED,
    Claim,
    Rerun,
    RerunTable,
    claimed_tables,
)
from solbench_repro.publish.entries import Entry
from solbench_repro.publish.escaping import one_line
from solbench_repro.publish.main_table import against, in_time
from solbench_repro.publish.scoreboard import Scoreboard
from solbench_repro.publish.tables import SUITE_LABEL

_MOST_LISTED = 12


def table_lines(original: Archive, rerun: Campaign, margin: float) -> tuple[list[str], bool]:
    """Also says whether any figure differs."""
    reruns = {}
    for slot in filter(None, (outcome.bundle for outcome in rerun.outcomes)):
        bundle = verify_bundle(rerun.folder / slot, Trust.any_signer())
        assert bundle.original and bundle.replication
        reruns[bundle.original.digest] = Rerun(Entry.of(bundle), bundle.replication)
    # A paper's macros have the figures of its table.
    alike: dict[tuple[Claim, ...], dict[str, Scoreboard]] = {}
    for file, board in claimed_tables(original).items() if reruns else ():
        if claims := tuple(RerunTable(board, reruns, margin).claims()):
            alike.setdefault(claims, {})[file] = board
    lines = [line for claims, boards in alike.items() for line in _lines(boards, claims)]
    if reruns and not alike:
        lines.append(
            "No figure of the paper's table was tested. Each needs the rerun of a solution and of "
            "its baseline, and for a method's winner that of its second timing. Raise --sample, "
            "or drop it."
        )
    return lines, any(it.verdict == DIFFERS for claims in alike for it in claims)


def _lines(boards: dict[str, Scoreboard], claims: Sequence[Claim]) -> Iterator[str]:
    files, board = " and ".join(boards), next(iter(boards.values()))
    source = f"As claimed in {files}" if files else "As claimed"
    yield one_line(f"{source}, and as rerun: speed-up{in_time(board)} over {against(board)}")
    listed = claims
    if len(claims) > _MOST_LISTED and not terminal.is_verbose():
        listed = [it for it in claims if it.verdict != REPRODUCED or it.figure == SUITE_LABEL]
    rows = [
        Claim("Solution", "Figure", "Claimed", "Rerun", "Verdict"),
        *(it._replace(solution=board.title(it.solution)) for it in listed),
    ]
    cells = [[*map(one_line, row)] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells if listed else ():
        sized = zip(row, "<<>><", widths, strict=True)
        yield "".join(f"  {text:{side}{width}}" for text, side, width in sized).rstrip()
    yield f"  Figures: {tally(it.verdict for it in claims)}."
    if len(listed) < len(claims):
        yield "  Only means and exceptions are listed, without -v."
