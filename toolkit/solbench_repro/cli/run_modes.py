"""The two ways of `run`: each evaluation with its own table, or all of them as a campaign."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich.console import Console

from solbench_repro.bundle import Bundle, SigningKey, Trust, verify_bundle
from solbench_repro.bundle.contents import check_recordable, trace_lines
from solbench_repro.bundle.outcomes import Outcome
from solbench_repro.choices import Device, ExportFormat, Requirement, Time
from solbench_repro.cli import campaigns, gating, inputs, outputs, rankings, terminal
from solbench_repro.cli.bundle_facts import details, summary
from solbench_repro.cli.campaign_summary import print_campaign, print_ranks
from solbench_repro.cli.keygen import signing_key
from solbench_repro.cli.progress import show_progress
from solbench_repro.cli.run_tables import RunTables
from solbench_repro.cli.tables import meets, print_table
from solbench_repro.cli.verdicts import print_comparison
from solbench_repro.errors import InputError, MachineError
from solbench_repro.evaluation import RunOptions, RunResult, warm_judge
from solbench_repro.evaluation.machine import expected_model, runs_on_cpu
from solbench_repro.evaluation.requirements import missing_requirement
from solbench_repro.evaluation.running import check_interleaving, survey_machine
from solbench_repro.evaluation.signing import Destination
from solbench_repro.evaluation.task_tests import task_words
from solbench_repro.output_files import check_writable
from solbench_repro.problem import Problem, Selection, Solution
from solbench_repro.problem.solution_names import ALL, choose_solutions
from solbench_repro.publish.escaping import markdown
from solbench_repro.publish.grouping import series_names
from solbench_repro.publish.tables import legend_of, side_by_side
from solbench_repro.record.official import dataset_fingerprints
from solbench_repro.review.comparing import compare
from solbench_repro.review.ranking import Ranking, rank
from solbench_repro.review.revisions import NoBase, Revision, open_revision

if TYPE_CHECKING:
    from solbench_repro.campaign import CampaignOptions, Task

_Tasks = list[tuple[Problem, list[Solution]]]
_Base = Solution | NoBase | None
"""None without --against."""


@dataclass(frozen=True)
class Written:
    signing: outputs.SigningGroup
    traces: Path | None
    as_json: bool
    require: list[Requirement] | None = None
    results_json: bool = False
    time: Time | None = None
    gate: gating.GateGroup = field(default_factory=gating.GateGroup)

    @property
    def console(self) -> Console:
        is_taken = self.as_json or self.results_json or self.gate.markdown
        return terminal.stderr if is_taken else terminal.stdout

    @property
    def base_bundle(self) -> Path | None:
        named = self.signing.bundle
        return named.with_stem(f"{named.stem}-base") if named and self.gate.against else None


def each(
    problems: list[str] | None,
    solutions: list[str] | None,
    files: inputs.FilesGroup,
    selection: Selection,
    options: RunOptions,
    written: Written,
) -> int:
    """Returns the exit code, as does `as_campaign`."""
    folders = inputs.problem_folders(problems, files)
    with _revision(written.gate.against, folders, solutions, options) as revision:
        loaded = [inputs.load_inputs(one, solutions, files, options, selection) for one in folders]
        bases = [_bases(revision, problem, read) for problem, read in loaded]
    selection = fitted_to_device(selection, [problem for problem, _ in loaded], options)
    tasks = [(selection.apply(problem), read.solutions) for problem, read in loaded]
    if ALL in (solutions or ()):
        tasks = list(_runnable(tasks, options))
    _check_destinations(written, sum(len(chosen) for _, chosen in tasks))
    key = signing_key(written.signing.key)
    results = _Results(written)
    try:
        for (problem, chosen), (_, read), own in zip(tasks, loaded, bases, strict=True):
            try:
                pairs = [(it, own[read.solutions.index(it)]) for it in chosen]
                _run_with_one_judge(problem, pairs, read, key, options, results)
            finally:
                results.end_problem(problem.definition.name)
    finally:
        if results.facts:
            terminal.result_json(results.facts)
    return min(results.refusals, default=0) if results.all_passed else 1


@contextmanager
def _revision(
    name: str | None, folders: list[Path | None], solutions: list[str] | None, options: RunOptions
) -> Iterator[Revision | None]:
    """What can be refused is, before a problem in Python is run."""
    if name is None:
        yield None
        return
    check_interleaving(options)
    with open_revision(name) as revision:
        names: Sequence[str | None] = solutions or [None]
        for folder, wanted in product(folders, names):
            for choice in choose_solutions(folder, wanted):
                revision.check(choice)
        yield revision


def _bases(revision: Revision | None, problem: Problem, read: inputs.ReadSolutions) -> list[_Base]:
    pairs = zip(read.choices, read.solutions, strict=True)
    return [revision.load(problem, choice, it) if revision else None for choice, it in pairs]


@dataclass
class _Results:
    """Each is put out as it comes, so that a later fault loses none."""

    written: Written
    traces: bytes = b""
    all_passed: bool = True
    refusals: list[int] = field(default_factory=list)
    """The exit codes of comparisons with a base."""
    facts: list[dict[str, Any]] = field(default_factory=list)
    _of_problem: list[Path] = field(default_factory=list)

    def end_problem(self, problem: str) -> None:
        paths, self._of_problem, console = self._of_problem, [], self.written.console
        if not (paths[1:] or self.written.results_json):
            return
        group = [verify_bundle(path, Trust.any_signer()) for path in paths]
        named = dict(zip(series_names(group), group, strict=True))
        ranked = rank(named, self.written.time)
        if self.written.results_json:
            self.facts += [_facts(name, bundle, ranked) for name, bundle in named.items()]
        if paths[1:]:
            console.print()
            terminal.line(f"{len(group)} solutions on {problem}", console, "bold")
            time, in_full = self.written.time, terminal.is_verbose()
            outcomes = [
                replace(
                    Outcome.of(str(it.path.absolute()), it, "evaluated"),
                    problem=problem,
                    solution=name,
                )
                for name, it in named.items()
            ]
            print_ranks(outcomes, console, {problem: ranked}, time, in_full=in_full)
            if in_full:
                print_table(table := side_by_side(group, time), console)
                terminal.line(legend_of(table), console)

    def add(self, result: RunResult, base: RunResult | NoBase | None) -> None:
        if isinstance(base, RunResult):
            self._add_with_base(base, result)
            return
        self._add(result)
        if base:
            self._say_no_base(base, result)

    def _add_with_base(self, base: RunResult, result: RunResult) -> None:
        written, gate = self.written, self.written.gate
        console = written.console
        terminal.line(f"The base: {base.evaluation.solution.name}", console, "bold")
        _print_result(base, console, written.time)
        console.print()
        terminal.line(f"The working tree: {result.evaluation.solution.name}", console, "bold")
        # A gate is for new failures. But where nothing passes, it has tested nothing.
        some_passed = any(item.passed for item in result.evaluation.evidence)
        self._add(result, is_excused=gate.fail_if_slower is not None and some_passed)
        before, after = (verify_bundle(it.bundle, Trust.any_signer()) for it in (base, result))
        comparison = compare(before, after, written.time)
        code, words = gating.judge(comparison, gate.fail_if_slower)
        words = words if some_passed else "passes no workload."
        console.print()
        print_comparison(comparison, console)
        if gate.markdown:
            gating.print_markdown(comparison, words)
        gating.say_refusal(comparison, code, words)
        self.refusals += [code] if code else []

    def _say_no_base(self, base: NoBase, result: RunResult) -> None:
        done, verdict = result.evaluation, "passes" if result.passed else "fails"
        name = f"{done.solution.name} on {done.problem.definition.name}"
        words = f"It {verdict}, and has no base to be compared with."
        terminal.say(f"{name}: {words} {base.reason}", "yellow")
        if self.written.gate.markdown:
            # The reason may name a file that is not to be published.
            outputs.write_text_file(None, f"### {markdown(name)}\n\n**{words}**\n\n".encode())

    def _add(self, result: RunResult, *, is_excused: bool = False) -> None:
        written = self.written
        self._of_problem.append(result.bundle)
        _print_result(result, written.console, written.time)
        self.all_passed &= result.passed or is_excused
        self.all_passed &= meets(written.require, result.evaluation.evidence, result.bundle)
        lines = trace_lines(result.evaluation.traces())
        self.traces += lines
        if written.as_json:
            outputs.write_text_file(None, lines)
        if written.traces:
            outputs.write_text_file(written.traces, self.traces)


def _run_with_one_judge(
    problem: Problem,
    pairs: list[tuple[Solution, _Base]],
    read: inputs.ReadSolutions,
    key: SigningKey,
    options: RunOptions,
    results: _Results,
) -> None:
    signing = results.written.signing
    # What can be refused is, before an image is built.
    Destination(key, signing.bundle, Path(), signing.force, signing.timestamp)
    every = [it for pair in pairs for it in pair if isinstance(it, Solution)]
    for solution in every:
        check_recordable(problem, solution)

    def announce(solution: Solution, base: _Base) -> None:
        names = f"{base.name} and {solution.name}" if isinstance(base, Solution) else solution.name
        terminal.say(f"Evaluating {names} on {problem.definition.name}", "bold")

    announce(*pairs[0])
    how: dict[str, Any] = {"overwrite": signing.force, "timestamp": signing.timestamp}
    with show_progress() as reporter, warm_judge(problem, options, reporter) as judge:
        judge.prepare(*(solution for solution, base in pairs[1:] if base is None))
        for number, (solution, base) in enumerate(pairs):
            if number:
                announce(solution, base)
            before: RunResult | NoBase | None
            if isinstance(base, Solution):
                bundles = results.written.base_bundle, signing.bundle
                before, result = judge.run_interleaved(
                    [base, solution], key, bundles=bundles, **how
                )
            else:
                before, result = base, judge.run(solution, key, bundle=signing.bundle, **how)
            with reporter.paused():
                results.add(result, before)
                read.name_missing_files(solution, result.evaluation.logs)


def as_campaign(
    tasks: list["Task"], folder: Path, options: "CampaignOptions", written: Written
) -> int:
    from solbench_repro.campaign import run_campaign
    from solbench_repro.publish.exports import export

    outputs.check_text_file(written.traces, written.signing.force)
    key = signing_key(written.signing.key)
    with show_progress() as reporter:
        campaign = run_campaign(tasks, folder, key, options, reporter)
    ranked = campaign.rankings(written.time)
    print_campaign(campaign, written.console, ranked, written.time)
    if written.results_json:
        terminal.result_json([_task_facts(folder, it, ranked) for it in campaign.outcomes])
    if written.traces or written.as_json:
        paths = (folder / outcome.bundle for outcome in campaign.outcomes if outcome.bundle)
        traces = export((verify_bundle(p, Trust.any_signer()) for p in paths), ExportFormat.TRACES)
        files = [written.traces] if written.traces else []
        for destination in [*files, None] if written.as_json else files:
            outputs.write_text_file(destination, traces)
    return campaigns.exit_code(campaign, written.require)


def _facts(name: str, bundle: Bundle, ranked: Sequence[Ranking]) -> dict[str, Any]:
    """What `show --json` gives, and its place among the others."""
    return summary(bundle) | details(bundle) | {"standing": rankings.standing(name, ranked)}


def _task_facts(folder: Path, task: Outcome, ranked: dict[str, list[Ranking]]) -> dict[str, Any]:
    names = {"problem": task.problem, "solution": task.solution, "state": task.state}
    if task.bundle is None:
        return names | {"passed": False, "digest": None, "reasons": task.reasons}
    bundle = verify_bundle(folder / task.bundle, Trust.any_signer())
    return _facts(task.solution, bundle, ranked.get(task.problem, ())) | names


def fitted_to_device(
    selection: Selection, problems: list[Problem], options: RunOptions
) -> Selection:
    """The machine is looked at only if one of the problems would shrink on a CPU."""
    if any(replace(selection, on_cpu=True).shrinks(problem) for problem in problems):
        selection = for_device(selection, options)
    if any(selection.shrinks(problem) for problem in problems):
        terminal.say(
            "On the CPU, built-in problems run at their smallest sizes; --axis names others."
        )
    return selection


def for_device(selection: Selection, options: RunOptions, *, on_slurm: bool = False) -> Selection:
    if on_slurm or options.gpu:
        return replace(selection, on_cpu=runs_on_cpu(options))
    if options.host is not None:
        from solbench_repro.remote.hosts import reach

        # A first use installs the tool there, which should not happen in silence.
        with show_progress() as reporter, reach(options.host, options.remote_python, reporter):
            pass
    return replace(selection, on_cpu=expected_model(options) == Device.CPU)


def split_categories(problems: list[str], categories: list[str]) -> tuple[list[str], list[str]]:
    """`TREE --category L1 L2`, as SOL-ExecBench takes it, leaves L2 among the problems."""
    more = [name for name in problems[1:] if categories and Path(problems[0], name).is_dir()]
    more = [name for name in more if not Path(name).is_absolute()]
    listed = [name for option in categories for name in option.split(",")]
    return [name for name in problems if name not in more], listed + more


def _runnable(tasks: _Tasks, options: RunOptions) -> Iterator[tuple[Problem, list[Solution]]]:
    with show_progress() as reporter:
        survey = survey_machine(options, reporter)
    for problem, chosen in tasks:
        for solution in chosen:
            if lacking := missing_requirement(solution, survey):
                words = (
                    f"Skipping {solution.name} on {problem.definition.name}: it needs {lacking}."
                )
                terminal.say(words, "yellow")
        if not (
            runnable := [
                solution for solution in chosen if not missing_requirement(solution, survey)
            ]
        ):
            raise MachineError(f"No solution of {problem.definition.name} can run here.")
        yield problem, runnable


def _check_destinations(written: Written, count: int) -> None:
    bundle, traces = written.signing.bundle, written.traces
    if bundle and count > 1:
        raise InputError(f"--bundle names one file, but this run gives {count}. Use --out DIR.")
    bundles = [it for it in (bundle, written.base_bundle) if it]
    for path in bundles:
        check_writable(path, overwrite=written.signing.force)
    outputs.check_text_file(traces, written.signing.force)
    if traces and traces.suffix == ".zip" and not bundle:
        inputs.warn([f"-o writes traces as JSON lines. For the bundle, pass --bundle {traces}."])
    if traces and any(traces.resolve() == it.resolve() for it in bundles):
        raise InputError("-o and --bundle name the same file. Give the traces another name.")


def _print_result(result: RunResult, console: Console, time: Time | None) -> None:
    done = result.evaluation
    found = done.problem.labels, done.evidence, done.logs, done.yardsticks, done.setup
    facts = {
        "Task": task_words(done.problem),
        "Bundle": str(result.bundle),
        "Digest": result.digest,
    }
    if done.problem.definition.name in dataset_fingerprints():
        facts["Licence"] = (
            "The bundle holds a problem of NVIDIA's dataset, which may not be republished. Share "
            "the copy that `export --format bundle --withhold problem` makes."
        )
    RunTables(*found, time).print_run(console, facts, in_full=terminal.is_verbose())
