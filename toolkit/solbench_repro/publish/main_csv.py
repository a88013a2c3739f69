"""A paper's main table for spreadsheets: a row for each problem and solution."""

from collections.abc import Iterator
from typing import Any

from solbench_repro.choices import Time
from solbench_repro.publish.editions import Edition
from solbench_repro.publish.main_table import ks_of, marks_in, mean_marks, pass_rate, state_of
from solbench_repro.publish.scoreboard import Row, Scoreboard
from solbench_repro.publish.scores import THRESHOLDS, fast_ps
from solbench_repro.publish.typesetting import Rounded


def csv_headings(board: Scoreboard, edition: Edition) -> dict[str, str]:
    if not board.methods:
        return {**edition.columns["main csv"]}
    shares = [*(f"pass@{k}" for k in ks_of(board)), *(f"fast_{p:g}" for p in THRESHOLDS)]
    further = edition.columns["main csv, with methods"]
    return {**edition.columns["main csv"], **further, **{it: it for it in shares}}


def csv_rows(board: Scoreboard, edition: Edition) -> Iterator[dict[str, Any]]:
    """One for each problem and solution, and then one for each solution's mean."""

    blank = dict.fromkeys(csv_headings(board, edition))

    def fields(label: str, name: str, rows: list[Row], best: list[str]) -> dict[str, Any]:
        found = {
            it: None if name == board.baseline else board.speedup(name, rows, it) for it in Time
        }
        ratios: dict[str, float | None] = {}
        speedup = found[Time.CALL]
        for prefix, it in (("", speedup), ("device_", found[Time.DEVICE])):
            low, high = (it and it.interval) or (None, None)
            ratios |= {
                f"{prefix}speedup": it and it.value,
                f"{prefix}low95": low,
                f"{prefix}high95": high,
            }
        return blank | {
            "problem": label,
            "solution": name,
            "baseline": board.baseline,
            "named_baseline": " ".join(sorted({it.named_baseline or "" for it in rows})).strip(),
            "time": board.time if board.has_two_times else None,
            **{key: value and Rounded.of(value) for key, value in ratios.items()},
            "best": name in best,
            "problems": speedup.problems if speedup else 0,
        }

    for row in board.rows:
        best = board.best([row], edition.ties_need_intervals)
        for name in (board.baseline, *board.solutions):
            found = fields(row.label, name, [row], best)
            found["latency_ns"] = board.latency_ns(name, row, Time.CALL)
            found["device_ns"] = board.latency_ns(name, row, Time.DEVICE)
            if not (name == board.baseline and board.has_own_references(row)):
                found["status"] = state_of(row, name)
                found["samples"], found["correct"] = board.tried(name), board.correct(name, row)
            if winners := board.winners(name, row):
                found["best_sample"] = winners[-1]
                found["timed_again"] = winners[-1] in row.samples[name].second
            if entry := row.entries.get(name):
                found["timing"], found["digest"] = entry.timing, entry.digest
                found["marks"] = marks_in(board, name, row)
                found["caveats"] = "; ".join(entry.wording.caveats)
            yield found
    best = board.best(board.mean_rows, edition.ties_need_intervals)
    for name in board.solutions:
        mean = fields(edition.say("mean row"), name, board.scored_rows, best)
        speedups = board.speedups(name)
        shares = {f"pass@{k}": pass_rate(board, name, k) for k in ks_of(board)}
        shares |= fast_ps(speedups)
        mean |= {key: Rounded.of(it) for key, it in shares.items() if it is not None}
        yield mean | {"marks": mean_marks(board, name), "samples": board.tried(name)}
