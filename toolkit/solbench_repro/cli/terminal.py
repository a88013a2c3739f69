"""Results to stdout, messages to stderr. Text from files stays text: no markup, no escapes."""

import codecs
import io
import json
import os
import re
import signal
import sys
import textwrap
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.text import Text

from solbench_repro.errors import MachineError

_CLOSED_PIPE_EXIT = 128 + signal.SIGPIPE
# One character for one, so that a table stays in line and an interval stays readable.
_IN_ASCII = str.maketrans("µ×–…±", "ux-~~")
_HEADING_WIDTH = 9
DIGEST_HEADING_WIDTH = 8
"""A digest needs 71 of 80 columns."""


def allow_any_encoding() -> None:
    """For text that people read. JSON is ASCII, and exports are written as bytes."""
    codecs.register_error("solbench", _spell_in_ascii)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="solbench")


def _spell_in_ascii(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    text = error.object[error.start : error.end].translate(_IN_ASCII)
    return text.encode("ascii", "backslashreplace").decode(), error.end


@contextmanager
def writing_results() -> Iterator[None]:
    """A fault of the output must not exit 1, which says that a result is bad."""
    try:
        yield
        sys.stdout.flush()
    except OSError as error:
        # Python flushes again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            raise SystemExit(_CLOSED_PIPE_EXIT) from None
        raise MachineError(f"Cannot write to standard output: {error.strerror}.") from error


class _ResultConsole(Console):
    def print(self, *objects: Any, **options: Any) -> None:
        with writing_results():
            super().print(*objects, **options)

    def on_broken_pipe(self) -> None:
        raise BrokenPipeError


stdout = _ResultConsole(highlight=False, emoji=False, markup=False)
stderr = Console(highlight=False, emoji=False, markup=False, stderr=True)
_flags: set[str] = set()
_notes_said: set[str] = set()


def _remember_verbose(wanted: bool) -> bool:
    if wanted:
        _flags.add("verbose")
    return wanted


Verbose = Annotated[
    bool,
    typer.Option(
        "--verbose",
        "-v",
        callback=_remember_verbose,
        help="Show every step and figure, tools' output, and tracebacks.",
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]


def forget_last_command() -> None:
    _flags.clear()
    _notes_said.clear()


def is_verbose() -> bool:
    return "verbose" in _flags


def plain(text: object, style: str = "", *, multiline: bool = False) -> Text:
    """With every control character spelled out. A name gets one line, so it cannot fake another."""
    allowed = "\n\t" if multiline else ""
    return Text(
        "".join(c if c.isprintable() or c in allowed else ascii(c)[1:-1] for c in str(text)), style
    )


def width_of(console: Console) -> int | None:
    """None for a file or a pipe, where a line stays whole for grep."""
    return console.width if console.is_terminal or os.environ.get("COLUMNS") else None


def _wrapped(text: str, console: Console, first: str, later: str) -> str:
    """Between words, so that a digest, a path or a command in backticks can be copied."""
    width = width_of(console)
    if width is None or len(first + text) <= width:
        return first + text
    joined = re.sub("`[^`]*`", lambda it: it[0].replace(" ", "\0"), text)
    return textwrap.fill(
        joined,
        width,
        initial_indent=first,
        subsequent_indent=later,
        break_long_words=False,
        break_on_hyphens=False,
    ).replace("\0", " ")


def line(text: str, console: Console, style: str = "") -> None:
    console.print(Text(_wrapped(plain(text).plain, console, "", "  "), style), soft_wrap=True)


def fact(
    heading: str, words: str, console: Console = stdout, style: str = "", pad: int = _HEADING_WIDTH
) -> None:
    words = plain(words).plain
    # Where the columns are too few for both, a digest stays on its line and out of its column.
    room = (width_of(console) or sys.maxsize) - len(words.partition(" ")[0]) - 1
    first = f"{heading:<{room if len(heading) <= room < pad else pad}} "
    console.print(Text(_wrapped(words, console, first, " " * (pad + 1)), style), soft_wrap=True)


def say(text: str, style: str = "") -> None:
    line(text, stderr, style)


def note(text: str) -> None:
    """Once in a command, whose steps and GPUs often have the same to say."""
    if text not in _notes_said:
        say(text, "yellow")
    _notes_said.add(text)


def quote(text: str, console: Console = stderr) -> None:
    """Indented, so that a solution's output cannot pass for ours."""
    for part in plain(text.rstrip(), multiline=True).plain.splitlines():
        console.print(Text(_wrapped(part, console, "  | ", "  |   "), "dim"), soft_wrap=True)


def result(text: str, style: str = "") -> None:
    line(text, stdout, style)


def result_json(value: Any) -> None:
    with writing_results():
        print(json.dumps(value, indent=2))


def result_facts(facts: dict[str, Any], as_json: bool) -> None:
    if as_json:
        result_json(facts)
        return
    longest = max(map(len, facts), default=0)
    pad = longest if longest == DIGEST_HEADING_WIDTH else longest + 1
    for key, value in facts.items():
        fact(key.replace("_", " ").capitalize(), str(value), pad=pad)


def report(error: Exception) -> None:
    if is_verbose():
        quote("".join(traceback.format_exception(error)))
    first, _, more = str(error).partition("\n")
    say(f"error: {first}", "red")
    if more:
        quote(more)
