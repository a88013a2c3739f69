"""One self-contained HTML page about any number of bundles. It runs no script."""

import base64
import shlex
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from solbench_repro.bundle import Bundle, layout
from solbench_repro.bundle.caveats import Caveats, Fact
from solbench_repro.bundle.outcomes import Outcome
from solbench_repro.choices import Part, PlotFormat, Time
from solbench_repro.errors import InputError
from solbench_repro.extras import require_extra
from solbench_repro.kernelindex.naming import kebab, short_digest
from solbench_repro.problem.readers import kernelbench
from solbench_repro.problem.solution_names import REFERENCE
from solbench_repro.programs.writing import program_text
from solbench_repro.publish import published, tables
from solbench_repro.publish.copies import quotes_reference
from solbench_repro.publish.entries import Entry, entry_of
from solbench_repro.publish.escaping import visible
from solbench_repro.publish.grouping import by_problem, most_open, series_names
from solbench_repro.publish.main_table import main_table
from solbench_repro.publish.replications import replication_table
from solbench_repro.publish.scoreboard import Scoreboard
from solbench_repro.record.equivalence import TrialCounts, has_two_times, leading_time, other_time
from solbench_repro.record.results import suite_estimates
from solbench_repro.record.wording import (
    baseline_words,
    ceiling_words,
    conditions,
    count,
    figures,
    replication_words,
)
from solbench_repro.runtime.workers import results_of

if TYPE_CHECKING:
    from solbench_repro.publish.drawing import Plot

MAX_DETAILED = 50
MAX_TABULATED = 4000
"""The table holds an entry for each in memory."""
# Colour and marker tell no more apart, and the legend would fill a page.
_MAX_DRAWN = 40
# Each must first import matplotlib.
_PLOTS_A_WORKER = 6
_TONES = {"reproduced": "good", "differs": "bad"}


@dataclass(frozen=True, slots=True)
class Summary:
    """All that is kept of a bundle beyond those of the table."""

    file: str
    digest: str
    signer: str
    problem: str
    solution: str
    hardware: str
    outcome: str
    tone: str
    times: dict[Time, str]
    has_two_times: bool
    trials: TrialCounts
    caveats: list[str]


class Report:
    def __init__(
        self,
        title: str | None = None,
        *,
        signers_checked: bool = False,
        baseline: str | None = None,
        time: Time | None = None,
        rename: dict[str, str] | None = None,
    ):
        require_extra("publish", "jinja2", "matplotlib")
        self._title = title
        self._signers_checked = signers_checked
        self._baseline = baseline
        self._time = time
        self._rename = rename
        self._detailed: list[Bundle] = []
        self._board: Scoreboard | None = None
        self.results: list[Entry | Outcome] = []
        """Those of its table. Empty if they are too many."""
        self.summaries: list[Summary] = []

    def add(self, bundle: Bundle, file: str | None = None) -> None:
        """`file` is what the reader's copy of it is called."""
        self.summaries.append(_summarise(bundle, file or bundle.path.name))
        if len(self._detailed) < MAX_DETAILED:
            self._detailed.append(bundle)
        self.add_result(bundle)

    def add_result(self, result: Bundle | Outcome) -> None:
        """For its table alone, as a task that got no bundle is."""
        self._board = None
        if len(self.summaries) <= MAX_TABULATED:
            self.results.append(entry_of(result))
        else:
            self.results.clear()

    def scoreboard(self) -> Scoreboard | None:
        if self._baseline and not self.results:
            raise InputError(
                f"A report's table holds {MAX_TABULATED:,} bundles at most. Drop --baseline, and "
                "make the table with `export`."
            )
        if self.results and not self._board:
            baseline = self._baseline or REFERENCE
            self._board = Scoreboard(self.results, baseline, self._time, titles=self._rename)
        return self._board

    def omissions(self) -> list[str]:
        """What the page and its figures leave out, each with the way to get it."""
        board, total, found = self.scoreboard(), len(self.summaries), []
        if board is None:
            found.append(
                f"The tables and figures over all problems are left out: they take "
                f"{MAX_TABULATED:,} bundles at most. `export` makes the tables of any number."
            )
        elif len(board.solutions) > _MAX_DRAWN:
            found.append(
                f"The figures over all problems are left out: they tell {_MAX_DRAWN} solutions "
                f"apart, and there are {len(board.solutions)}. For those, name fewer bundles."
            )
        if board and self._compares and not board.compared_rows:
            found.append(
                f"There is no main table: no solution has a time that can be set against "
                f"{board.baseline}'s. --baseline names another solution to compare with."
            )
        if total > MAX_DETAILED:
            found.append(
                f"Details, and each problem's own figures, cover the first {MAX_DETAILED} of "
                f"{total:,} bundles. For others, run `report` on those."
            )
        return found

    @property
    def title(self) -> str:
        first, problems = self.summaries[0], {summary.problem for summary in self.summaries}
        if len({summary.solution for summary in self.summaries}) == len(problems) == 1:
            return self._title or f"{first.solution} on {first.problem}"
        subject = first.problem if len(problems) == 1 else count(len(problems), "problem")
        return self._title or f"{len(self.summaries)} kernel results on {subject}"

    def html(self) -> bytes:
        import jinja2

        template = jinja2.Environment(
            loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
            autoescape=True,
            finalize=lambda value: value if hasattr(value, "__html__") else visible(str(value)),
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        ).get_template("report.html")
        problems = [*map(partial(self._problem, self._series()), by_problem(self._detailed))]
        runs = [run for problem in problems for run in problem["runs"]]
        # The page's head may speak only of what holds for every result on it.
        shared = _lift_shared(runs) if len(runs) == len(self.summaries) else []
        for problem in problems:
            problem["facts"] = _lift_shared(problem["runs"])
        plots = [it for problem in problems for it in problem["plots"]]
        plots += (run["telemetry"] for it in problems for run in it["runs"] if run["telemetry"])
        drawn = dict(zip(map(id, plots), _rendered(plots, PlotFormat.SVG), strict=True))
        return template.render(
            embedded=lambda plot: _embedded(plot, drawn.get(id(plot))),
            title=self.title,
            summaries=self.summaries,
            shared=shared,
            names_hardware=not shared or len({it.hardware for it in self.summaries}) > 1,
            own_caveats=_own_caveats(self.summaries, are_detailed=len(runs) == len(self.summaries)),
            legend_of=tables.legend_of,
            time_columns=self._time_columns(),
            detailed=len(self._detailed),
            signers=list(dict.fromkeys(summary.signer for summary in self.summaries)),
            signers_checked=self._signers_checked,
            overview=self._overview(),
            omissions=self.omissions(),
            problems=problems,
            suite_label=tables.SUITE_LABEL,
        ).encode()

    def plots(self, form: PlotFormat) -> Iterator[tuple[str, bytes]]:
        """Each with a name for its file."""
        return self._files(form, lambda plot: True)

    def paper_plots(self, form: PlotFormat) -> Iterator[tuple[str, bytes]]:
        """Those that are a column wide."""
        return self._files(form, lambda plot: plot.fits_column)

    def _files(
        self, form: PlotFormat, is_wanted: Callable[["Plot"], bool]
    ) -> Iterator[tuple[str, bytes]]:
        # These hold every result, which is too much to send to a worker.
        for plot in filter(is_wanted, self._main_plots()):
            yield f"{plot.name}.{form}", plot.render(form)
        named = [(f"{name}.{form}", plot) for name, plot in self._plots() if is_wanted(plot)]
        drawn = _rendered([plot for _, plot in named], form)
        yield from zip((name for name, _ in named), drawn, strict=True)

    def _plots(self) -> Iterator[tuple[str, "Plot"]]:
        from solbench_repro.publish.plots import problem_plots, telemetry_plot

        series = self._series()
        for group in by_problem(self._detailed):
            predicate = group[0].predicate
            stem = (
                f"{kebab(predicate.problem)[:80]}-{short_digest(predicate.setup.problem_digest, 8)}"
            )
            for plot in (
                *problem_plots(group, series, self._time),
                *filter(None, map(telemetry_plot, group)),
            ):
                yield f"{stem}-{plot.name}", plot

    def _time_columns(self) -> dict[Time, str]:
        if not any(summary.has_two_times for summary in self.summaries):
            return {Time.CALL: "Latency"}
        lead = leading_time((summary.trials for summary in self.summaries), self._time)
        return {time: f"{time.title()} time" for time in (lead, other_time(lead))}

    def _series(self) -> list[str]:
        return board.series if (board := self.scoreboard()) else []

    def _overview(self) -> dict[str, Any]:
        board = self.scoreboard() if self._compares else None
        return {
            "sheet": main_table(board) if board and board.compared_rows else None,
            "plots": self._main_plots(),
        }

    def _main_plots(self) -> Iterator["Plot"]:
        from solbench_repro.publish.scoreboard_plots import roofline_plots, speedup_plots

        if (board := self.scoreboard()) and len(board.solutions) <= _MAX_DRAWN:
            yield from speedup_plots(board) if self._compares else ()
            yield from roofline_plots(board, self._time)

    @property
    def _compares(self) -> bool:
        """One bundle's own table says all that there is to say."""
        return bool(self._baseline or self.results[1:])

    def _problem(self, series: list[str], group: list[Bundle]) -> dict[str, Any]:
        from solbench_repro.publish.plots import problem_plots

        return {
            "name": group[0].predicate.problem,
            "definition": (definition := most_open(group).record.definition),
            "description": definition
            and (definition.description or "").replace(f" Its {kernelbench.CAVEAT}.", ""),
            # Its licence forbids republishing it, and a page is made to be passed on.
            "is_dataset": any(Caveats(it).dataset for it in group),
            "program": _program(most_open(group)),
            "side_by_side": tables.side_by_side(group, self._time) if group[1:] else None,
            "plots": [*problem_plots(group, series, self._time)],
            "runs": [*map(self._run, series_names(group), group)],
        }

    def _run(self, name: str, bundle: Bundle) -> dict[str, Any]:
        from solbench_repro.publish.plots import telemetry_plot

        record, telemetry = bundle.record, telemetry_plot(bundle)
        summary = next(item for item in self.summaries if item.digest == bundle.digest)
        method, found = bundle.predicate.setup.method, tables.findings(record.evidence, record.logs)
        verdict = rerun = None
        if bundle.original and bundle.replication:
            verdict = replication_words(
                bundle.replication, bundle.original.observed, bundle.observed
            )
            rerun = replication_table(bundle)
        elif bundle.rerun_claim:
            verdict, rerun = (
                " ".join(published.rerun_sentences(bundle)),
                published.rerun_table(bundle),
            )
        return {
            "name": name,
            "bundle": bundle,
            "summary": summary,
            "facts": _facts(bundle),
            "results": tables.by_topic(
                *tables.result_cells(
                    record.labels, record.evidence, record.yardsticks, method, time=self._time
                )
            ),
            "yardsticks": baseline_words(record.evidence, record.yardsticks),
            "findings": [
                *(it for it in found if it.is_failure),
                *tables.folded(it for it in found if not it.is_failure),
            ],
            "verdict": verdict,
            "replication": rerun,
            "quotes_dataset": bool(Caveats(bundle).dataset) and quotes_reference(bundle),
            "telemetry": telemetry,
            "environment": _environment(bundle),
            "commands": _commands(bundle, summary.file),
        }


def _facts(bundle: Bundle) -> list[Fact]:
    """Without those that its badge, its tables and its findings give."""
    facts = [Fact("Set-up", conditions(bundle.predicate.setup)), *Caveats(bundle).facts()]
    if calibration := bundle.record.yardsticks.calibration:
        facts.append(Fact("GPU's ceilings", ceiling_words(calibration.best)))
    return [
        it
        for it in facts
        if it.heading not in ("Times", "Verdict")
        and (it.weakens or it.heading not in ("Flags", "Result"))
    ]


def _own_caveats(summaries: list[Summary], *, are_detailed: bool) -> list[str]:
    """For each, without those that all have, if the details give them."""
    shared = set.intersection(*({*it.caveats} for it in summaries)) if are_detailed else set()
    return ["; ".join(it for it in one.caveats if it not in shared) for one in summaries]


def _lift_shared(runs: list[dict[str, Any]]) -> list[Fact]:
    """Takes the facts that all have out of them, to be said once."""
    shared = [it for it in runs[0]["facts"] if all(it in run["facts"] for run in runs)]
    for run in runs:
        run["facts"] = [it for it in run["facts"] if it not in shared]
    return shared


def _program(bundle: Bundle) -> str:
    record = bundle.record
    if record.definition and record.definition.standalone and record.workloads:
        return program_text(record.definition, record.workloads, record.solution)
    return ""


def _summarise(bundle: Bundle, file: str) -> Summary:
    predicate, evidence = bundle.predicate, bundle.record.evidence
    outcome = f"{sum(item.passed for item in evidence)} of {len(evidence)} passed"
    tone = "good" if bundle.passed else "bad"
    caveats = Caveats(bundle)
    if bundle.replication:
        outcome = bundle.replication.verdict.replace("_", " ")
        tone = _TONES.get(bundle.replication.verdict, "doubtful")
    elif bundle.passed and any(item.warnings for item in evidence):
        outcome, tone = f"{outcome}, flagged", "doubtful"
    elif bundle.passed and caveats.phrases(with_timing=False):
        tone = "doubtful"
    return Summary(
        file,
        bundle.digest,
        bundle.signer,
        predicate.problem,
        bundle.names[1],
        predicate.setup.hardware,
        outcome,
        tone,
        {time: figures(suite_estimates(evidence, time)[0])[0] for time in Time},
        has_two_times(evidence),
        TrialCounts.of(evidence),
        caveats.phrases(),
    )


def _rendered(plots: list["Plot"], form: PlotFormat) -> Iterator[bytes]:
    calls = (partial(plot.render, form) for plot in plots)
    return results_of(calls, len(plots) // _PLOTS_A_WORKER)


def _embedded(plot: "Plot", drawn: bytes | None) -> dict[str, str]:
    """As an image, in which a browser runs and loads nothing."""
    encoded = base64.b64encode(drawn or plot.render(PlotFormat.SVG)).decode()
    source, width = f"data:image/svg+xml;base64,{encoded}", f"{8.4 * plot.size[0]:.0f}rem"
    return {"caption": plot.caption, "source": source, "width": width}


def _environment(bundle: Bundle) -> dict[str, Any]:
    setup = bundle.predicate.setup
    software, image = setup.software, setup.runtime.image
    gpu = setup.gpu.model_dump() if setup.gpu else {}
    facts = {
        **{f"GPU {name.replace('_', ' ')}": value for name, value in gpu.items()},
        "CPU": setup.host.cpu,
        "System": f"{software.operating_system}, {setup.host.kernel}",
        "Image": image and " ".join(filter(None, (image.name, image.digest))),
        "Recipe": image and image.recipe_digest,
        "torch": software.torch,
        "CUDA": software.cuda,
        "Compiler": software.compiler,
        **software.libraries,
        "solbench-repro": setup.harness_version,
    }
    return {name: value for name, value in facts.items() if value is not None}


def _commands(bundle: Bundle, file: str) -> str:
    path = f"./{file}" if file.startswith("-") else file
    arguments = shlex.join([path, "--signer", bundle.signer])
    own = {Part.PROBLEM: " --problem YOUR_COPY", Part.SOLUTION: " --solution YOUR_COPY"}
    copies = "".join(own[part] for part in sorted(bundle.withheld))
    if file.startswith(layout.BUNDLE_FOLDER):
        # An archive's index allows no further file.
        copies += f" --bundle ../rerun-{short_digest(bundle.digest)}.zip"
    return f"solbench-repro verify {arguments}\nsolbench-repro reproduce {arguments}{copies}"
