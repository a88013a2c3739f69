"""`run`: its options, and which of its two ways they ask for."""

from dataclasses import asdict, astuple, dataclass, replace
from pathlib import Path
from typing import Annotated

import typer

from solbench_repro.choices import Executor, Requirement
from solbench_repro.cli import gating, inputs, terminal
from solbench_repro.cli.campaigns import CampaignGroup, SlurmGroup
from solbench_repro.cli.groups import OptionGroup
from solbench_repro.cli.machine import MeasuringGroup
from solbench_repro.cli.outputs import Dump, Require, SigningGroup, refuse_input_file
from solbench_repro.errors import InputError


@dataclass(frozen=True)
class TrialsGroup(OptionGroup):
    """What `reproduce` decides by itself. A field goes to the one of `RunOptions` with its name."""

    heading = "Trials"

    trials: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            help="Fresh processes to time in. Default: 5, and up to 10 while a device time's "
            "interval is wide.",
        ),
    ] = None
    precision: Annotated[
        float | None,
        typer.Option(metavar="PERCENT", help="Add trials until every interval is within ± this."),
    ] = None
    max_trials: Annotated[int, typer.Option(metavar="N", help="The limit for --precision.")] = 30
    strict: Annotated[
        bool,
        typer.Option(
            "--strict", help="Also check other values and sizes, and whether bits repeat."
        ),
    ] = False
    stop_at_timeout: Annotated[
        bool,
        typer.Option(
            "--stop-at-timeout", help="After a timeout, fail the later workloads untried."
        ),
    ] = False
    build_cache: Annotated[bool, typer.Option(help="Reuse what earlier runs compiled.")] = True


def run(
    *,
    problems: inputs.Problems = None,
    solution: inputs.Solutions = None,
    files: inputs.FilesGroup,
    workloads: inputs.SelectionGroup,
    machine: MeasuringGroup,
    trials: TrialsGroup,
    signing: SigningGroup,
    gate: gating.GateGroup,
    campaign: CampaignGroup,
    cluster: SlurmGroup,
    require: Require = None,
    dump: Dump = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="Write SOL-ExecBench traces here."),
    ] = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print SOL-ExecBench traces, and the table on stderr.")
    ] = False,
    results_json: Annotated[
        bool,
        typer.Option(
            "--results-json",
            help="Print each solution's verdict, diagnosis, latency, flags, score and digest.",
        ),
    ] = False,
    verbose: terminal.Verbose = False,
) -> None:
    """Evaluate solutions, and write a signed bundle for each.

    By default a GPU is timed under sol-v1.1, and its clocks are locked for a named GPU image and
    else observed. With --out it is a campaign, which goes on past failures and can be resumed.
    For a campaign, --gpu also takes all, or ID,ID,...

    \b
    Examples:
      solbench-repro run swiglu.py --solution mine.py::fast
      solbench-repro run my-problem --solution kernel.py --image b200-v1.1
      solbench-repro run my-cmake-benchmark --image h100-v1.1
      solbench-repro run gemm --solution all --axis m=256,4096
      solbench-repro run swiglu.py --solution mine.py::fast --against main --fail-if-slower 3
      solbench-repro run L1 L2 --solution-name kernel.py --gpu all --out results
    """
    if as_json and results_json:
        raise InputError("--json and --results-json both print. Write the traces with -o FILE.")
    gating.check_options(gate.fail_if_slower, gate.markdown, as_json or results_json)
    if gate.against is None and (gate.fail_if_slower is not None or gate.markdown):
        raise InputError("--fail-if-slower and --markdown need a base. Add --against GIT_REF.")
    machine.log_in()
    is_local = cluster.executor is Executor.LOCAL
    if is_local and machine.overlap and trials.build_cache and not machine.keep_staging:
        machine.start_judge_early()
    from solbench_repro.cli import run_modes

    files, numbers = files.without_numbers()
    for destination in (output, signing.bundle):
        refuse_input_file(destination, [*astuple(files), *(solution or ()), workloads.baselines])
    if not trials.strict and (found := set(require or ()) - {Requirement.WITNESSED}):
        raise InputError(f"--require {min(found)} is of a check that --strict makes. Add --strict.")
    inputs.warn_of_whole_suite(problems, solution, files)
    options = machine.run_options(**asdict(trials), dump=dump)
    selection, slurm = replace(workloads.selection(), numbers=numbers), cluster.slurm_options()
    several_gpus = machine.gpu == "all" or "," in (machine.gpu or "")
    if not (campaign.is_given or several_gpus or slurm):
        written = run_modes.Written(
            signing, output, as_json, require, results_json, cluster.leading_time, gate
        )
        raise typer.Exit(run_modes.each(problems, solution, files, selection, options, written))
    if gate.against is not None:
        raise InputError(
            "--against times both revisions on one GPU, in one run. Drop the options of a "
            "campaign and of Slurm, and name one GPU."
        )
    if signing.bundle or files.definition or files.workload:
        raise InputError(
            "--bundle, --definition and --workload FILE are for one problem, not a campaign."
        )
    from solbench_repro.campaign import CampaignOptions, plan_tasks

    # SOL-ExecBench's batch runner takes its folder as -o.
    folder, traces = (campaign.out, output) if campaign.out else (output or Path("out"), None)
    trees, categories = run_modes.split_categories(problems or [], campaign.category or [])
    tasks = plan_tasks(
        trees,
        solutions=solution or (),
        solution_names=campaign.solution_name or (),
        categories=categories,
        limit=campaign.limit,
        selection=run_modes.for_device(selection, options, on_slurm=slurm is not None),
        config=files.config,
    )
    whole = CampaignOptions(
        run=options,
        rerun=campaign.rerun,
        rerun_failed=campaign.rerun_failed,
        timestamp=signing.timestamp,
        slurm=slurm,
    )
    written = run_modes.Written(
        signing, traces, as_json, require, results_json, cluster.leading_time
    )
    raise typer.Exit(run_modes.as_campaign(tasks, folder, whole, written))
