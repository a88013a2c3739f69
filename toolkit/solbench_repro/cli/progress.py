"""Showing the library's progress: a bar on a terminal, a line now and then elsewhere."""

from collections.abc import Iterator
from contextlib import contextmanager
from threading import Event, Thread

from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from solbench_repro.cli import terminal
from solbench_repro.reporting import Reporter

# Each wait is twice the last, so a log of minutes is a few lines, and one of hours moves.
_FIRST_WAIT_SECONDS, _LONGEST_WAIT_SECONDS = 5, 600


class TerminalReporter(Reporter):
    def __init__(self, bar: Progress):
        self._bar = bar
        self._task = bar.add_task("", total=None)
        self._activity = self._place = ""

    @contextmanager
    def paused(self) -> Iterator[None]:
        """For a question or a result, which progress would break into."""
        self._activity = ""
        if not self._bar.disable:
            self._bar.stop()
        yield
        self._bar.start()

    def note(self, text: str) -> None:
        terminal.note(text)

    def finished(self, text: str) -> None:
        """The summary says it all again, so only its count is kept, as in [3/24]."""
        self._place = text.partition(" ")[0]
        if terminal.is_verbose():
            terminal.say(text)

    def detail(self, text: str) -> None:
        if terminal.is_verbose():
            terminal.quote(text)

    def progress(self, activity: str, done: int = 0, total: int | None = None) -> None:
        if self._place and not activity[:1].isdigit():
            activity = f"{self._place} {activity}"
        if self._bar.disable and terminal.is_verbose() and activity != self._activity:
            terminal.say(activity)
        self._activity = activity
        shown = terminal.plain(activity).plain
        self._bar.update(self._task, description=shown, completed=done, total=total)

    def log_until(self, ended: Event) -> None:
        seconds, said = _FIRST_WAIT_SECONDS, ""
        while not ended.wait(seconds):
            if (activity := self._activity) not in ("", said):
                terminal.say(said := activity)
                seconds = min(2 * seconds, _LONGEST_WAIT_SECONDS)


@contextmanager
def show_progress() -> Iterator[TerminalReporter]:
    bar = Progress(
        SpinnerColumn(),
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TimeElapsedColumn(),
        console=terminal.stderr,
        transient=True,
        refresh_per_second=4,
        disable=not terminal.stderr.is_terminal,
    )
    reporter = TerminalReporter(bar)
    if not bar.disable:
        with bar:
            yield reporter
        return
    log = Thread(target=reporter.log_until, args=[ended := Event()], daemon=True)
    if terminal.is_verbose():
        ended.set()
    log.start()
    try:
        yield reporter
    finally:
        ended.set()
        log.join()
