"""Putting out a comparison and its verdict, for `compare` and for `run --against`."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

import typer

from solbench_repro.cli import terminal
from solbench_repro.cli.groups import OptionGroup
from solbench_repro.errors import InputError, NotComparableError

if TYPE_CHECKING:
    from solbench_repro.review.comparing import Comparison

FailIfSlower = Annotated[
    float | None,
    typer.Option(
        metavar="PERCENT",
        help="Exit 1 if a workload or the suite is slower by more than this in either time, "
        "now fails, or is no longer witnessed.",
    ),
]
Markdown = Annotated[
    bool, typer.Option("--markdown", help="Print the comparison as Markdown, for a comment.")
]

_TRUSTING = "To go by a self-timed figure, pass --time call."
_REFUSALS = {
    "fails": (1, "fails a workload that the base passes."),
    "slower": (1, "is over {:g}% slower."),
    "lost witness": (1, f"is self-timed where the base is witnessed. {_TRUSTING}"),
    "self-timed base": (
        NotComparableError.exit_code,
        f"is over {{:g}}% slower, but the base is self-timed. {_TRUSTING}",
    ),
}


@dataclass(frozen=True)
class GateGroup(OptionGroup):
    heading = "Against a revision"

    against: Annotated[
        str | None,
        typer.Option(
            metavar="GIT_REF",
            help="Also evaluate each solution as this revision has it, with their trials in turn, "
            "and compare the two.",
        ),
    ] = None
    fail_if_slower: FailIfSlower = None
    markdown: Markdown = False


def check_options(fail_if_slower: float | None, markdown: bool, prints_json: bool) -> None:
    if fail_if_slower is not None and not fail_if_slower >= 0:
        raise InputError("--fail-if-slower must be a percentage of 0 or more.")
    if markdown and prints_json:
        raise InputError("Markdown and JSON would both be printed. Ask for one of them.")


def judge(comparison: "Comparison", fail_if_slower: float | None) -> tuple[int, str]:
    """The exit code, and what is to be said of the other bundle after its name."""
    if comparison.obstacles:
        return NotComparableError.exit_code, ""
    if fail_if_slower is None:
        return 0, ""
    passing = 0, "is not shown to be over {:g}% slower, and has no new failure."
    code, words = _REFUSALS.get(comparison.gate(fail_if_slower / 100), passing)
    return code, words.format(fail_if_slower)


def print_markdown(comparison: "Comparison", words: str) -> None:
    from solbench_repro.cli.outputs import write_text_file
    from solbench_repro.publish.comparisons import comparison_markdown

    verdict = words and f"{comparison.other.predicate.solution} {words}"
    write_text_file(None, comparison_markdown(comparison, verdict).encode())


def say_refusal(comparison: "Comparison", code: int, words: str) -> None:
    if code and words:
        terminal.say(f"{comparison.other.path} {words}", "red")
