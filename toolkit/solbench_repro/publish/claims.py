"""A paper's main table beside its rerun: each figure as claimed and as found, with a verdict."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from solbench_repro.bundle import Archive, Trust, read_results
from solbench_repro.bundle.members import open_members
from solbench_repro.errors import DamagedBundleError, InputError
from solbench_repro.publish import inclusions
from solbench_repro.publish.entries import Entry, entry_of
from solbench_repro.publish.main_table import (
    TABLED_THRESHOLDS,
    ks_of,
    speedup_figures,
    state_of,
)
from solbench_repro.publish.scoreboard import Row, Scoreboard
from solbench_repro.publish.scores import fast_p, pass_at
from solbench_repro.publish.table_checks import scoreboard_behind
from solbench_repro.record.members import member_text
from solbench_repro.record.replication import Replication
from solbench_repro.record.rules import THRESHOLDS
from solbench_repro.review.comparing import Match, speedup_change

REPRODUCED, DIFFERS, INCONCLUSIVE = "reproduced", "differs", "inconclusive"
NOT_COMPARABLE, FAILED_TWICE = "not comparable", "failed both times"
_NO_SPEEDUP = "no speed-up both times"
_TABLE_SUFFIXES = (".tex", ".md", ".csv")


class Rerun(NamedTuple):
    entry: Entry
    replication: Replication


class Claim(NamedTuple):
    solution: str
    figure: str
    """A problem's name, for its speed-up, or that of a figure over the problems."""
    claimed: str
    rerun: str
    verdict: str


def claimed_tables(original: Archive) -> dict[str, Scoreboard]:
    """By their files: the author's own, or else the archive's. A campaign has one with no name."""
    # The index was verified and trusted, and it names these digests.
    results = [*map(entry_of, read_results([original.path], Trust.any_signer()))]
    with open_members(original.path) as members:
        own = sorted(it for it in members if it.startswith(inclusions.FOLDER))
        for names in (own, ["tables/speedup.tex"]):
            found = {}
            for name in (it for it in names if it.endswith(_TABLE_SUFFIXES)):
                # Most of an author's files are no export.
                with suppress(InputError, DamagedBundleError):
                    if board := scoreboard_behind(member_text(members, name), Path(name), results):
                        found[name] = board
            if found:
                return found
    return {"": Scoreboard(results)}


class RerunTable:
    """A method's rerun is that of the sample which the paper picked. None is picked anew."""

    def __init__(self, board: Scoreboard, reruns: Mapping[str, Rerun], margin: float):
        """`reruns` are by their originals' digests, and may be of only some bundles."""
        self._board, self._reruns, self._margin = board, reruns, margin
        self._pairs = {name: [*self._rerun_rows(name)] for name in board.solutions}
        # Each speed-up and each mean could call the table different.
        self._tests = sum(len(pairs) + 1 for pairs in self._pairs.values())

    def claims(self) -> Iterator[Claim]:
        for name, pairs in self._pairs.items():
            if not (ran := [pair for pair in pairs if name in pair[0].entries]):
                continue
            cells = {old.label: self._cell(name, old, new) for old, new in ran}
            yield from cells.values()
            scored = [pair for pair in pairs if not pair[0].has_constant_answer]
            ran, has_mean = [it for it in scored if name in it[0].entries], self._board.rows[1:]
            if ran and has_mean:
                yield from self._mean(name, ran, cells)
            if ran and (has_mean or self._board.methods):
                yield from self._fast(name, scored, cells)
            yield from self._pass_rates(name)

    def _rerun_rows(self, name: str) -> Iterator[tuple[Row, Row]]:
        """Each in which all that its figure rests on was rerun, as claimed and as rerun."""
        for row in self._board.rows:
            sides = (name, self._board.baseline) if name in row.entries else ()
            needed = {it: row.entries[it].digest for it in sides if it in row.entries}
            if all(digest in self._reruns for digest in needed.values()):
                entries = {it: self._reruns[digest].entry for it, digest in needed.items()}
                yield row, replace(row, entries=entries)

    def _cell(self, name: str, old: Row, new: Row) -> Claim:
        figures = [speedup_figures(self._board.speedup(name, [it]))[0] for it in (old, new)]
        states = [state_of(it, name).replace("passed", "n/a") for it in (old, new)]
        if all(figures):
            verdict = self._verdict(name, [(old, new)])
        elif not self._is_comparable(name, [old]):
            verdict = NOT_COMPARABLE
        elif any(figures) or states[0] != states[1]:
            verdict = DIFFERS
        else:
            verdict = FAILED_TWICE if states[0] == "failed" else _NO_SPEEDUP
        claimed, rerun = (it or state for it, state in zip(figures, states, strict=True))
        return Claim(name, old.label, claimed, rerun, verdict)

    def _mean(
        self, name: str, pairs: Sequence[tuple[Row, Row]], cells: Mapping[str, Claim]
    ) -> Iterator[Claim]:
        board = self._board
        old, new = (board.speedup(name, rows) for rows in zip(*pairs, strict=True))
        if not (old and (whole := board.speedup(name, board.scored_rows))):
            return
        has = [[bool(board.speedup(name, [row])) for row in pair] for pair in pairs]
        if any(it.verdict == NOT_COMPARABLE for it in cells.values()):
            verdict = NOT_COMPARABLE
        elif any(before != after for before, after in has):
            verdict = DIFFERS
        else:
            verdict = self._verdict(
                name, [it for it, both in zip(pairs, has, strict=True) if both[0]]
            )
        label = f"geometric mean{_part(old.problems, whole.problems)}"
        yield Claim(name, label, speedup_figures(old)[0], speedup_figures(new)[0] or "n/a", verdict)

    def _fast(
        self, name: str, pairs: Sequence[tuple[Row, Row]], cells: Mapping[str, Claim]
    ) -> Iterator[Claim]:
        """A share that moved differs only if a speed-up that moved it does."""
        before, after = (self._board.speedups(name, rows) for rows in zip(*pairs, strict=True))
        for p in (0, *TABLED_THRESHOLDS):
            claimed, found = fast_p(before, p), fast_p(after, p)
            crossed = [
                cells[row.label].verdict
                for (row, _), one, two in zip(pairs, before, after, strict=True)
                if fast_p([one], p) != fast_p([two], p)
            ]
            if p and any(it.verdict == NOT_COMPARABLE for it in cells.values()):
                verdict = NOT_COMPARABLE
            elif claimed != found:
                verdict = DIFFERS if DIFFERS in crossed else INCONCLUSIVE
            else:
                verdict = REPRODUCED if any(it is not None for it in before) else FAILED_TWICE
            label = f"fast_{p:g}{_part(len(pairs), len(self._board.scored_rows))}"
            yield Claim(name, label, f"{claimed:.1%}", f"{found:.1%}", verdict)

    def _pass_rates(self, name: str) -> Iterator[Claim]:
        """Only if every sample was rerun. One must pass wherever it had to for the claim."""
        board, tried = self._board, self._board.tried(name)
        samples = [row.samples[name] for row in board.scored_rows if name in row.samples]
        if not samples or any(it.digest not in self._reruns for s in samples for it in s.entries):
            return
        before = [board.correct(name, row) for row in board.scored_rows]
        after = [
            sum(
                self._reruns[first.digest].entry.passed
                and self._reruns[row.samples[name].shown(number).digest].entry.passed
                for number, first in row.samples[name].first.items()
            )
            if name in row.samples
            else 0
            for row in board.scored_rows
        ]
        for k in (it for it in ks_of(board) if it <= tried):
            claimed, found = (f"{pass_at(k, tried, it):.1%}" for it in (before, after))
            verdict = DIFFERS if claimed != found else REPRODUCED if any(before) else FAILED_TWICE
            yield Claim(name, f"pass@{k}", claimed, found, verdict)

    def _verdict(self, name: str, pairs: Sequence[tuple[Row, Row]]) -> str:
        """Of a speed-up that each of these rows has both times."""
        board, (olds, news) = self._board, zip(*pairs, strict=True)
        if not self._is_comparable(name, olds):
            return NOT_COMPARABLE
        before, after = (board.pairs(board.baseline, name, rows) for rows in (olds, news))
        # A rerun that lost its witness has only call time, which cannot bear a device time out.
        if [time for *_, time in before] != [time for *_, time in after]:
            return INCONCLUSIVE
        claimed, found = ([Match(one[it], two[it]) for one, two, it in s] for s in (before, after))
        change = speedup_change(claimed, found).equivalence(self._margin, self._tests, THRESHOLDS)
        if change == "within":
            return REPRODUCED
        reasons = (it.reason for one in self._replications(name, olds) for it in one.workloads)
        is_excused = any(it not in (None, "noise", "slower", "faster") for it in reasons)
        return INCONCLUSIVE if change == "undecided" or is_excused else DIFFERS

    def _is_comparable(self, name: str, rows: Sequence[Row]) -> bool:
        return not any(it.obstacles for it in self._replications(name, rows))

    def _replications(self, name: str, rows: Sequence[Row]) -> Iterator[Replication]:
        found = (row.entries.get(it) for row in rows for it in (name, self._board.baseline))
        return (self._reruns[entry.digest].replication for entry in found if entry)


def _part(rerun: int, whole: int) -> str:
    return f" ({rerun} of {whole} problems)" if rerun < whole else ""
