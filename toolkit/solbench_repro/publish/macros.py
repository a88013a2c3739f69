"""A scoreboard's figures as LaTeX macros, so that a paper's text cannot drift from its bundles."""

import re
from collections.abc import Iterable, Mapping
from itertools import product

from solbench_repro.choices import Time
from solbench_repro.kernelindex.naming import short_digest
from solbench_repro.publish.editions import Edition
from solbench_repro.publish.escaping import latex
from solbench_repro.publish.main_table import (
    against,
    ks_of,
    marks_in,
    mean_marks,
    measured_on,
    notes_of,
    pass_rate,
    speedup_figures,
    state_of,
)
from solbench_repro.publish.marks import some_of
from solbench_repro.publish.scoreboard import Row, Scoreboard, Speedup
from solbench_repro.publish.scores import fast_ps, mean_sol_score
from solbench_repro.record.statistics import Estimate

Facts = dict[str, str]

# A key that is unknown stops the build, so a result that has gone cannot stay in the text.
PREAMBLE = (
    r"\providecommand\solbenchset[2]{%",
    r"  \expandafter\def\csname solbench:\detokenize{#1}\endcsname{#2}}",
    r"\providecommand\solbench[1]{\ifcsname solbench:#1\endcsname",
    r"  \csname solbench:#1\expandafter\endcsname",
    r"  \else\PackageError{solbench}{No result is named #1}{}\fi}",
)


def macro_values(board: Scoreboard, prefix: str | None, edition: Edition) -> dict[str, str]:
    """The keys are FACT, SOLUTION/FACT and PROBLEM/SOLUTION/FACT, each after `prefix/`."""
    names, values = [board.baseline, *board.solutions], {}
    solutions, problems = _keys(names), _keys(row.label for row in board.rows)

    def add(kind: str | None, facts: Facts, *parts: str) -> None:
        """Without `kind`, the facts' names depend on the results."""
        for fact, last in (edition.columns[kind] if kind else {it: it for it in facts}).items():
            if facts.get(fact) or (fact == "marks" and fact in facts):
                values["/".join(filter(None, (prefix, *parts, last)))] = facts[fact]

    add("macros", _of_all(board, edition))
    for name in board.solutions:
        add("macros, for each solution", _of_solution(board, name), solutions[name])
    for name in (*board.solutions, *({board.baseline} & board.methods.keys())):
        if board.methods and board.scored_rows:
            correct = sum(board.correct(name, row) for row in board.scored_rows)
            facts = {"samples": str(board.tried(name)), "correct": str(correct)}
            add("macros, for each method", facts, solutions[name])
            add(None, _at_each_k(board, name), solutions[name])
    for row, name in product(board.rows, names):
        facts = _of_result(board, row, name, edition)
        add("macros, for each result", facts, problems[row.label], solutions[name])
        if name in board.methods:
            facts = {"correct": str(board.correct(name, row))}
            if winners := board.winners(name, row):
                facts["best_sample"] = str(winners[-1])
            add("macros, for each method's result", facts, problems[row.label], solutions[name])
    return values


def macro_lines(values: Mapping[str, str]) -> list[str]:
    return [*PREAMBLE, *(rf"\solbenchset{{{key}}}{{{latex(it)}}}" for key, it in values.items())]


def _keys(names: Iterable[str]) -> dict[str, str]:
    """Each can be typed in LaTeX, and is given out once."""
    keys: dict[str, str] = {}
    for name in names:
        key = re.sub(r"[^A-Za-z0-9_.+-]+", "-", name).strip("-") or "unnamed"
        while key in keys.values():
            key += "+"
        keys[name] = key
    return keys


def _of_all(board: Scoreboard, edition: Edition) -> Facts:
    notes = notes_of(board, edition)
    setups = [entry.predicate.setup for entry in board.entries]
    return {
        "baseline": against(board, edition),
        "problems": str(len(board.rows)),
        "scored_problems": str(len(board.scored_rows)),
        "bundles": str(len(board.all_entries)),
        "hardware": some_of(setup.hardware for setup in setups),
        "protocol": some_of(setup.method.protocol for setup in setups),
        "conditions": measured_on(board, edition),
        "setup": measured_on(board, edition, in_caption=True),
        "signer": some_of(entry.signer for entry in board.all_entries),
        "caveats": "; ".join(notes.values()) or edition.say("no caveats"),
        "time": f"{board.time} time" if board.has_two_times else "latency",
    }


def _of_solution(board: Scoreboard, name: str) -> Facts:
    mean, speedups = board.speedup(name, board.scored_rows), board.speedups(name)
    found = (board.speedup(name, [row]) for row in board.scored_rows)
    each = sorted(filter(None, found), key=lambda speedup: speedup.value)
    scores = [row.entries[name].sol_score for row in board.scored_rows if name in row.entries]
    score = mean_sol_score(scores, len(board.scored_rows) - len(scores))
    return {
        **_of_speedup(mean),
        **_in_each_time(board, name, board.scored_rows),
        "min": speedup_figures(each[0] if each else None)[0],
        "max": speedup_figures(each[-1] if each else None)[0],
        "problems": str(len(each)),
        "passed": str(sum(speedup is not None for speedup in speedups)),
        **{label: f"{it:.1%}" for label, it in fast_ps(speedups).items()},
        "score": f"{score[0]:.3f}" if score else "",
        "marks": mean_marks(board, name),
    }


def _at_each_k(board: Scoreboard, name: str) -> Facts:
    """pass@k is over all subsets. The others are of the first k, if their best was timed again."""
    facts = {
        f"pass@{k}": f"{pass_rate(board, name, k):.1%}" for k in range(1, board.tried(name) + 1)
    }
    steps = [] if name == board.baseline else board.so_far(name)
    for k in (it for it in ks_of(board) if it <= len(steps)):
        if not board.is_flattered(name, k):
            speedups = board.speedups(name, steps[k - 1])
            facts[f"speedup@{k}"] = speedup_figures(board.speedup(name, steps[k - 1]))[0]
            facts |= {f"{label}@{k}": f"{it:.1%}" for label, it in fast_ps(speedups).items()}
    return facts


def _of_result(board: Scoreboard, row: Row, name: str, edition: Edition) -> Facts:
    def latency(time: Time | None) -> str:
        ns = board.latency_ns(name, row, time)
        return edition.figures(Estimate(ns, None) if ns else None)[0]

    facts = {"latency": latency(None)}
    if board.has_two_times:
        facts |= {f"{time}_time": latency(time) for time in Time}
    if name != board.baseline:
        facts |= {**_of_speedup(board.speedup(name, [row])), "status": state_of(row, name)}
        facts |= _in_each_time(board, name, [row])
    if entry := row.entries.get(name):
        facts |= {
            "score": "" if entry.sol_score is None else f"{entry.sol_score:.3f}",
            "timing": entry.wording.timing,
            "marks": marks_in(board, name, row),
            "digest": short_digest(entry.digest),
        }
    return facts


def _in_each_time(board: Scoreboard, name: str, rows: list[Row]) -> Facts:
    times = Time if board.has_two_times else ()
    return {f"{it}_speedup": speedup_figures(board.speedup(name, rows, it))[0] for it in times}


def _of_speedup(speedup: Speedup | None) -> Facts:
    return dict(zip(("speedup", "interval"), speedup_figures(speedup), strict=True))
