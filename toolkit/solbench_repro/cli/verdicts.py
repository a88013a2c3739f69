"""Replications and comparisons, for people."""

from collections.abc import Sequence
from functools import partial

from rich.console import Console

from solbench_repro.bundle import Bundle
from solbench_repro.bundle.caveats import Caveats
from solbench_repro.cli import terminal
from solbench_repro.cli.tables import numbered, print_table, print_tables
from solbench_repro.publish.comparisons import obstacle_words, ratio_tables
from solbench_repro.publish.published import rerun_sentences, rerun_table
from solbench_repro.publish.replications import replication_table
from solbench_repro.publish.tables import Table
from solbench_repro.record.wording import replication_words
from solbench_repro.review.comparing import Comparison
from solbench_repro.review.differences import Difference

_STYLES = {"reproduced": "bold green", "differs": "bold red"}


def print_replication(bundle: Bundle, *, in_full: bool) -> None:
    """In short, its table ends with the verdicts, and so has only the time that they rest on."""
    assert bundle.replication
    verdict, *grounds = verdict_sentences(bundle)
    terminal.result(verdict, _STYLES.get(bundle.replication.verdict, "bold yellow"))
    for words in grounds:
        terminal.result(words)
    table = replication_table(bundle) if bundle.original else rerun_table(bundle)
    if bundle.original and not in_full:
        end = table.headings.index("Verdict")
        # The first line gives a verdict that all share.
        verdicts = {row[end] for row in table.rows} - {""}
        if len(verdicts) > 1 or bundle.replication.verdict == "differs":
            end += 1
        table = Table(table.headings[:end], table.alignment[:end], [it[:end] for it in table.rows])
    print_table(table)


def verdict_sentences(bundle: Bundle) -> list[str]:
    if bundle.original and bundle.replication:
        return [replication_words(bundle.replication, bundle.original.observed, bundle.observed)]
    return rerun_sentences(bundle)


def print_comparison(comparison: Comparison, console: Console = terminal.stdout) -> None:
    def line(text: str, style: str = "") -> None:
        terminal.line(text, console, style)

    fact = partial(terminal.fact, console=console, pad=len("Other"))
    for name, side in (("Base", comparison.base), ("Other", comparison.other)):
        fact(name, f"{side.path}: {side.predicate.solution} on {side.predicate.problem}")
        if words := "; ".join(Caveats(side).phrases()):
            fact("", words)
    print_differences(comparison.differences, console)
    print_tables((numbered(*it) for it in ratio_tables(comparison)), console)
    for remark in comparison.remarks:
        line(remark, "yellow")
    if comparison.obstacles:
        line(obstacle_words(comparison), "bold yellow")


def print_differences(
    differences: Sequence[Difference], console: Console = terminal.stdout
) -> None:
    for item in differences:
        if item.words:
            terminal.fact(item.aspect, item.words, console, pad=14)
    if not differences:
        terminal.line("Protocol, workloads, environment and implementation are the same.", console)
