"""Having problems of another format run in the sandbox, and converting them by what was seen."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from solbench_repro.choices import Dtype, Pass
from solbench_repro.documents import parse_json, validate
from solbench_repro.errors import InputError, MachineError
from solbench_repro.evaluation.judge_session import JudgeSession, open_judge
from solbench_repro.evaluation.machine import open_machine
from solbench_repro.evaluation.options import RunOptions
from solbench_repro.evaluation.placing import at_place
from solbench_repro.evaluation.plans import pass_scalars
from solbench_repro.problem import Problem
from solbench_repro.problem.loading import load_problem, problem_of
from solbench_repro.problem.omissions import one_warning
from solbench_repro.problem.readers import adapted, conversion, plain_python
from solbench_repro.problem.readers.adapted import AdaptedProblem
from solbench_repro.problem.readers.conversion import Observation, Operand, ProblemSettings
from solbench_repro.problem.readers.scripts import is_script, read_script
from solbench_repro.reporting import SILENT, Reporter
from solbench_repro.sandbox.wire.plans import WORKLOAD_NUMBER, Program
from solbench_repro.sandbox.wire.to_judge import OpenProbe, ProbeCall, SeenCall
from solbench_repro.sandbox.wire.verdicts import Failure
from solbench_repro.signals import exit_on_signals

_DEFAULTS = RunOptions()
# The reference's time is not the solution's, so a short --timeout does not apply to it.
_MIN_SECONDS = 600
_ADVICE = {
    "ModuleNotFoundError": "A problem can import what is installed where it runs, and modules "
    "beside it that git does not ignore.",
    "not compiled with CUDA": "It asks for a GPU. Name no device in it, or use a --host with one.",
    "inputs() missing": "`inputs` is given the keys of WORKLOADS, and nothing else.",
}


@dataclass(frozen=True)
class ProbeReport:
    settings: ProblemSettings
    calls: list[SeenCall]
    is_general: bool = False
    """It was run under the general rules of plain Python."""


def convert_problem(
    file: Path,
    options: RunOptions = _DEFAULTS,
    reporter: Reporter = SILENT,
    *,
    config: Path | None = None,
    axes: Mapping[str, Sequence[int]] | None = None,
    dtype: Dtype | None = None,
    passes: Pass | None = None,
) -> Problem:
    """A file of plain Python or of KernelBench. It is run where `options` would evaluate it.

    `axes` are those of a `Selection` that is to be applied, so that the shapes hold there too.
    """
    (found,) = convert_problems(
        [file], options, reporter, config=config, axes=axes, dtype=dtype, passes=passes
    )
    if isinstance(found, InputError):
        raise found
    return found


def convert_problems(
    files: Sequence[Path],
    options: RunOptions = _DEFAULTS,
    reporter: Reporter = SILENT,
    *,
    config: Path | None = None,
    axes: Mapping[str, Sequence[int]] | None = None,
    dtype: Dtype | None = None,
    passes: Pass | None = None,
) -> list[Problem | InputError]:
    """One sandbox serves all that are Python. One that is refused stops no other."""
    sources: dict[Path, AdaptedProblem] = {}
    reports: dict[Path, ProbeReport | str] = {}
    for file in filter(is_script, files):
        try:
            sources[file] = plain_python.for_passes(read_script(file, dtype), passes)
        except InputError as error:
            reports[file] = str(error)
    swept = {name: list(sizes) for name, sizes in (axes or {}).items()}
    arguments = [*sources.values()], swept, options, reporter
    if sources:
        reports |= zip(sources, at_place(options, probe, *arguments), strict=True)
    found: list[Problem | InputError] = []
    for file in files:
        try:
            if (report := reports.get(file)) is None:
                found.append(load_problem(file, config=config))
            elif isinstance(report, str):
                raise InputError(report)
            else:
                found.append(problem_seen(sources[file], report, file, config))
        except InputError as error:
            found.append(error)
    return found


def problem_seen(
    source: AdaptedProblem, report: ProbeReport, file: Path, config: Path | None
) -> Problem:
    source = plain_python.generalised(source) if report.is_general else source
    seen = [_observed(call) for call in report.calls]
    problem = problem_of(conversion.convert(source, report.settings, seen), file, config)
    return replace(problem, warnings=problem.warnings + one_warning(file, source.findings))


def _observed(call: SeenCall) -> Observation:
    inputs, outputs = (
        [Operand(**vars(it)) for it in group] for group in (call.inputs, call.outputs)
    )
    return Observation(call.axes, inputs, outputs)


def probe(
    sources: list[AdaptedProblem],
    swept: dict[str, list[int]],
    options: RunOptions,
    reporter: Reporter,
) -> list[ProbeReport | str]:
    """For each, what was seen, or why it failed."""
    reports: list[ProbeReport | str] = []
    with (
        exit_on_signals(),
        open_machine(options, False, reporter) as machine,
        open_judge(machine.stack.runtime, machine.gpu_uuid, use_cache=options.build_cache) as judge,
    ):
        for source in sources:
            total = len(sources) if sources[1:] else None
            reporter.progress(f"Running {source.file_name} for its shapes", len(reports), total)
            judge.survey()
            try:
                reports.append(probe_with(judge, source, swept, max(options.timeout, _MIN_SECONDS)))
            except InputError as error:
                reports.append(str(error))
    return reports


def probe_with(
    judge: JudgeSession, source: AdaptedProblem, swept: dict[str, list[int]], seconds: float
) -> ProbeReport:
    """A plain file keeps the first rules, and so its digest, wherever they say all of it."""
    if source.rules == plain_python.RULES:
        with suppress(InputError):
            report = _probe(judge, source, swept, seconds)
            listed = report.calls[: len(report.settings.workloads)]
            are_alike = len({_observed(call).signature for call in listed}) == 1
            if are_alike and not any(call.has_placed_inputs for call in listed):
                return report
        source = plain_python.generalised(source)
    return _probe(judge, source, swept, seconds)


def _probe(
    judge: JudgeSession, source: AdaptedProblem, swept: dict[str, list[int]], seconds: float
) -> ProbeReport:
    is_general = source.rules == plain_python.GENERAL_RULES
    of_passes = pass_scalars(Pass(source.fields.get("passes", Pass.FORWARD)))

    def call(number: int, axes: dict[str, int]) -> SeenCall:
        given = axes | {WORKLOAD_NUMBER: number} | of_passes if is_general else axes
        request = ProbeCall(adapted.DRAW, adapted.REFERENCE, given, source.meta_first)
        return replace(judge.ask(request, seconds), axes=axes)

    name, moment, calls = source.file_name, "as it is imported", []
    modules = source.fields.get("reference_modules", {})
    try:
        opening = OpenProbe(Program({name: source.code}, name, adapted.SETTINGS, modules=modules))
        written = parse_json(judge.ask(opening, seconds).json, name)
        settings = validate(ProblemSettings, written, name)
        for number, values in enumerate(settings.workloads):
            moment, sizes = f"at {conversion.label(values)}", conversion.sizes_of(values)
            if not is_general and sizes != values:
                raise InputError(f"{name} has a workload with values that are no sizes.")
            calls.append(call(number, sizes))
    except Failure as failure:
        advice = "".join(f" {words}" for sign, words in _ADVICE.items() if sign in str(failure))
        raise InputError(f"{name} fails {moment}.{advice}\n{failure}") from None
    # The problem never promised to work at these.
    for number, axes in settings.other_sizes(swept):
        with suppress(Failure, MachineError):
            calls.append(call(number, axes))
    return ProbeReport(settings, calls, is_general)
