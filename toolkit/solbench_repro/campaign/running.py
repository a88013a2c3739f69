"""A campaign from its tasks to its index. Run again, it does only what is missing."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path

from solbench_repro.bundle import Bundle, SigningKey
from solbench_repro.bundle.contents import check_recordable
from solbench_repro.bundle.timestamps import check_authority
from solbench_repro.campaign.converting import converted
from solbench_repro.campaign.folder import Campaign, CampaignFolder, open_folder
from solbench_repro.campaign.origins import present_origin
from solbench_repro.campaign.results import CampaignResults
from solbench_repro.campaign.samples import second_timings
from solbench_repro.campaign.tasks import Task
from solbench_repro.errors import InputError
from solbench_repro.evaluation import RunOptions
from solbench_repro.evaluation.executors import TaskExecutor, Unsupported
from solbench_repro.evaluation.executors.slurm_options import SlurmOptions
from solbench_repro.evaluation.machine import has_layer
from solbench_repro.evaluation.measuring import check_fit
from solbench_repro.evaluation.running import open_executor
from solbench_repro.problem.missing_files import brought_along
from solbench_repro.problem.solution_files import solution_warnings
from solbench_repro.record.layout import SUMMARY
from solbench_repro.record.samples import samples_among
from solbench_repro.record.wording import count
from solbench_repro.reporting import SILENT, Reporter
from solbench_repro.review.rerun_faults import failed_to_load
from solbench_repro.sandbox.wire.verdicts import Cause
from solbench_repro.signals import exit_on_signals


@dataclass(frozen=True, kw_only=True)
class CampaignOptions:
    run: RunOptions = field(default_factory=RunOptions)
    """Its `gpu` may be a list with commas, or `all`."""
    rerun: bool = False
    rerun_failed: bool = False
    timestamp: str | None = None
    """The URL of an RFC 3161 authority, which stamps the index."""
    slurm: SlurmOptions | None = None

    def __post_init__(self) -> None:
        if self.run.dump:
            raise InputError("--dump is not for a campaign. Use `try` on the problem that fails.")

    def keeps(self, bundle: Bundle) -> bool:
        # A judge is also lost when the job or the host is being shut down.
        was_cut_off = any(item.cause == Cause.JUDGE_LOST for item in bundle.record.evidence)
        # No record says which packages a native run had, and the missing one may be here now.
        may_load_now = not bundle.predicate.setup.runtime.isolated and any(
            log.message and failed_to_load(log) for log in bundle.record.logs
        )
        is_asked_again = self.rerun or (self.rerun_failed and not bundle.passed)
        return not (is_asked_again or was_cut_off or may_load_now)


_DEFAULTS = CampaignOptions()


def run_campaign(
    tasks: list[Task],
    path: Path,
    key: SigningKey,
    options: CampaignOptions = _DEFAULTS,
    reporter: Reporter = SILENT,
) -> Campaign:
    """A task that fails stops no other. Raises only if the machine or the folder cannot be used."""
    if options.timestamp:
        check_authority(options.timestamp)
    with exit_on_signals(), open_folder(path, key, replaces_all=options.rerun) as folder:
        origin = present_origin(options.run, [task.file for task in tasks if task.file])
        tasks = converted(tasks, folder.work.absolute() / "problems", options.run, reporter)
        tasks = [*_as_filed(tasks, folder)]
        origin = origin.with_libraries_of(tasks, options.run)
        results = CampaignResults(folder, len(tasks), origin, reporter, options.run.host)
        valid, lock_required = _check(tasks, options.run, results)
        # Each round after the first times the winners among a method's samples again.
        while valid:
            with _open_executor(options, lock_required, folder.work, reporter) as executor:
                pending = list(_unfinished(valid, executor, options, results))
                results.begin()
                executor.evaluate(pending, results.add)
            tasks += (valid := _winners(tasks, results))
            results.total = len(tasks)
        outcomes = results.outcomes(tasks)
        if any(outcome.state == "queued" for outcome in outcomes):
            return Campaign(path, outcomes, None)
        campaign = folder.finish(outcomes, options.timestamp)
    if earlier := campaign.earlier:
        reporter.note(
            f"{path} also keeps {count(len(earlier), 'result')} that this command did not name, "
            f"such as {earlier[0].solution} on {earlier[0].problem}. Its tables count them. To "
            f"drop one, delete its bundle and {SUMMARY}, and run this again."
        )
    return campaign


def _as_filed(tasks: list[Task], folder: CampaignFolder) -> Iterator[Task]:
    """A sample 0 that the folder has under its method's name keeps that, so that it resumes."""
    samples, slots = samples_among(it.solution for it in tasks), {it.slot for it in tasks}
    for task in tasks:
        sample = samples.get(task.solution)
        bare = replace(task, solution=sample.method) if sample and not sample.number else task
        is_free = bare.slot not in slots and not (folder.path / task.slot).exists()
        earlier = folder.find(bare.slot) if is_free else None
        yield replace(bare, longer_name=earlier.predicate.solution) if earlier else task


def _winners(tasks: list[Task], results: CampaignResults) -> list[Task]:
    """The second timings that are not yet among the tasks. None is chosen while any is queued."""
    outcomes, known = results.outcomes(tasks), {(it.problem, it.solution): it for it in tasks}
    if any(outcome.state == "queued" for outcome in outcomes):
        return []
    return [
        replace(known[first.problem, first.solution], solution=name)
        for first, name in second_timings(outcomes)
        if (first.problem, name) not in known
    ]


def _open_executor(
    options: CampaignOptions, lock_required: bool, work: Path, reporter: Reporter
) -> AbstractContextManager[TaskExecutor]:
    if options.slurm is None:
        return open_executor(options.run, lock_required, reporter, many=True)
    from solbench_repro.evaluation.executors.slurm import SlurmExecutor

    return nullcontext(
        SlurmExecutor(options.run, options.slurm, lock_required, work / "slurm", reporter)
    )


def _check(
    tasks: list[Task], options: RunOptions, results: CampaignResults
) -> tuple[list[Task], bool]:
    """Bad files are named before hours are spent. Also says whether any problem has lock_clocks."""
    valid, lock_required, warned = [], False, set[str]()
    is_layered = has_layer(options)
    for number, task in enumerate(tasks):
        results.reporter.progress("Checking the problems", number, len(tasks))
        if task.is_absent:
            results.add(task, Unsupported("It has no such solution."))
            continue
        try:
            problem, solution = task.load()
            check_recordable(problem, solution)
            check_fit(problem, options, None)
        except InputError as error:
            results.add(task, error)
            continue
        of_solution = solution_warnings(problem, task.file, has_layer=is_layered)
        for warning in (*problem.warnings, *of_solution):
            if (findings := warning.partition(": ")[2]) not in warned:
                results.reporter.note(f"{warning} Later files with the same are not named.")
            warned.add(findings)
        if brought := " ".join(brought_along(solution, task.file)):
            results.reporter.note(brought)
        lock_required |= problem.config.lock_clocks
        valid.append(task)
    return valid, lock_required


def _unfinished(
    tasks: list[Task], executor: TaskExecutor, options: CampaignOptions, results: CampaignResults
) -> Iterator[Task]:
    earlier = results.folder.find_each(task.slot for task in tasks)
    for number, (task, bundle) in enumerate(zip(tasks, earlier, strict=True)):
        results.reporter.progress("Checking earlier results", number, len(tasks))
        if (
            bundle
            and options.keeps(bundle)
            and results.origin.would_repeat(results.folder.origins.of(bundle), bundle)
            and executor.would_make(task, bundle)
        ):
            results.reuse(task, bundle)
        else:
            yield task
