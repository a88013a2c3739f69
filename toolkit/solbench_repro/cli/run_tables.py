"""One run's results in the terminal: the verdict and the times first, the rest on request."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from rich.console import Console

from solbench_repro.choices import Time
from solbench_repro.cli.tables import numbered, print_findings, print_table, print_tables
from solbench_repro.cli.terminal import fact, line
from solbench_repro.publish.tables import Cells, Table, by_topic, result_cells, table_of
from solbench_repro.record.checks import strict_words
from solbench_repro.record.equivalence import has_two_times, leading_time_of, other_time
from solbench_repro.record.evidence import WorkloadEvidence, WorkloadLog
from solbench_repro.record.peaks import CLAIM_WORDS, largest_peak, peak_figure
from solbench_repro.record.setup import Setup
from solbench_repro.record.timing import timing_words
from solbench_repro.record.wording import baseline_words, conditions, fitted_words, yardstick_words
from solbench_repro.record.yardsticks import Yardsticks

TWO_TIMES = "Device time is the GPU's work alone. Call time adds the host's gaps."
_BACKWARD = "The times are of the backward pass. Work can move to the forward pass, so read both."
_HOST_GAPS = "Host gaps are the part of a latency that will not repeat on another machine."
_NOTABLE_GAPS = 0.05
# The cell of each time, and the prefix of the cells that go with it.
_CELLS = {Time.CALL: ("latency", ""), Time.DEVICE: ("device", "device_")}
_BEFORE_A_DIGEST = 7


@dataclass(frozen=True)
class RunTables:
    labels: Sequence[str]
    evidence: Sequence[WorkloadEvidence]
    logs: Sequence[WorkloadLog]
    yardsticks: Yardsticks
    setup: Setup
    asked: Time | None = None

    def print_run(self, console: Console, further: dict[str, str], *, in_full: bool) -> None:
        """For `run`. `further` are the facts that end it."""
        passed = sum(item.passed for item in self.evidence)
        style = "bold green" if passed == len(self.evidence) else "bold red"
        line(
            f"{passed} of {len(self.evidence)} workloads passed{self._headline()}.", console, style
        )
        self.print_results(console, in_full=in_full)
        facts = {
            "Timing": timing_words(self.evidence, self.setup),
            "Memory": "" if in_full else self._memory(),
            "Bound": fitted_words(item.accuracy for item in self.evidence),
            "Set-up": conditions(self.setup),
        }
        for heading, words in (facts | further).items():
            if words:
                fact(heading, words, console, pad=_BEFORE_A_DIGEST)

    def print_results(self, console: Console, *, in_full: bool) -> None:
        headings, rows = self._cells
        if in_full:
            print_tables(map(numbered, by_topic(headings, rows)), console)
        elif any(item.passed for item in self.evidence):
            print_table(self._brief_table(), console)
        else:
            print_table(
                table_of({it: headings[it] for it in ("workload", "status")}, rows), console
            )
        print_findings(console, self.evidence, self.logs)
        for words in self._remarks(in_full):
            line(words, console)

    @cached_property
    def _cells(self) -> tuple[dict[str, str], list[Cells]]:
        method = self.setup.method
        return result_cells(self.labels, self.evidence, self.yardsticks, method, time=self.asked)

    @cached_property
    def _times(self) -> list[Time]:
        """The leading one first."""
        if not has_two_times(self.evidence):
            return [Time.CALL]
        return [lead := leading_time_of(self.evidence, self.asked), other_time(lead)]

    @cached_property
    def _speedup_time(self) -> Time:
        """A reference that could not be replayed has only a call time."""
        rows = self._cells[1]
        found = (it for it in self._times if any(row[f"{_CELLS[it][1]}speedup"] for row in rows))
        return next(found, self._times[0])

    def _headline(self) -> str:
        if not all(item.passed for item in self.evidence):
            return ""
        mean, prefix = self._cells[1][-1], _CELLS[self._speedup_time][1]
        if not (speedup := mean[f"{prefix}speedup"]):
            return ""
        interval = f" ({it})" if (it := mean[f"{prefix}speedup95"]) else " (one trial)"
        return f", at {speedup}{interval} the reference's speed"

    def _brief_table(self) -> Table:
        headings, rows = self._cells
        (lead, prefix), *others = (_CELLS[it] for it in self._times)
        speedup = f"{_CELLS[self._speedup_time][1]}speedup"
        shown = {
            "workload": headings["workload"],
            lead: headings[lead],
            f"{prefix}margin": "",
            speedup: headings.get(speedup, ""),
            f"{speedup}95": "95% interval",
            **{name: headings[name] for name, _ in others},
            f"{prefix}forward": "Forward pass",
        }
        # A failure has no time, so its status takes that place.
        rows = [
            row | {lead: row[lead] or ("" if row["latency"] else row["status"])} for row in rows
        ]
        return table_of({it: words for it, words in shown.items() if _any(it, rows)}, rows)

    def _remarks(self, in_full: bool) -> Iterator[str]:
        evidence = self.evidence
        if baseline := self.setup.method.baseline:
            yield f"Speed-ups are over the reference {baseline.words}."
        if any(item.forward_ns_of(Time.CALL) is not None for item in evidence):
            yield _BACKWARD
        if self._times[1:]:
            yield TWO_TIMES
        elif in_full and any((item.idle_share or 0) >= _NOTABLE_GAPS for item in evidence):
            yield _HOST_GAPS
        peaks = (peak for item in evidence for peak in (item.peak, item.reference_peak))
        if in_full and self.setup.gpu and any(peak and not peak.is_witnessed for peak in peaks):
            yield CLAIM_WORDS
        yield from (yardstick_words if in_full else baseline_words)(evidence, self.yardsticks)
        if words := strict_words([item.checks for item in evidence]):
            yield f"--strict: {words}"

    def _memory(self) -> str:
        own = peak_figure(largest_peak([item.peak for item in self.evidence]))
        theirs = peak_figure(largest_peak([item.reference_peak for item in self.evidence]))
        return own and f"at most {own}" + (f", against the reference's {theirs}" if theirs else "")


def _any(name: str, rows: Sequence[Cells]) -> bool:
    return any(row.get(name) for row in rows)
