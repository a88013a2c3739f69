"""`run`: its options, and which of its two ways they ask for."""

from pathlib import Path
from typing import Annotated

import typer

from solbench_repro.choices import Device, Executor
from solbench_repro.cli import campaigns, inputs, machine, outputs, terminal
from solbench_repro.errors import InputError


def run(
    problems: inputs.Problems = None,
    solution: inputs.Solutions = None,
    axis: inputs.Axes = None,
    image: machine.Image = None,
    runtime: machine.Runtime = None,
    device: machine.Device = Device.AUTO,
    gpu: Annotated[
        str | None,
        typer.Option(
            metavar="ID",
            help="An index as in nvidia-smi, or a UUID. For a campaign: all, or ID,ID,...",
        ),
    ] = None,
    clocks: machine.Clocks = None,
    sm_clock: machine.SmClock = None,
    memory_clock: machine.MemoryClock = None,
    protocol: machine.Protocol = None,
    trials: Annotated[int, typer.Option(metavar="N", help="Fresh processes to time in.")] = 5,
    precision: Annotated[
        float | None,
        typer.Option(metavar="PERCENT", help="Add trials until every interval is within ± this."),
    ] = None,
    max_trials: Annotated[int, typer.Option(metavar="N", help="The limit for --precision.")] = 30,
    iterations: Annotated[
        int | None,
        typer.Option(metavar="N", help="Timed calls in a trial, in place of the config's."),
    ] = None,
    max_workloads: Annotated[
        int | None, typer.Option(metavar="N", help="Only the first workloads of a problem.")
    ] = None,
    strict: Annotated[
        bool, typer.Option("--strict", help="Also check random norm weights and scaled inputs.")
    ] = False,
    baselines: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="The leaderboard's times, for a score; or a folder of PROBLEM.json.",
        ),
    ] = None,
    key: outputs.Key = None,
    bundle: outputs.BundleFile = None,
    force: outputs.Force = False,
    timestamp: outputs.Timestamp = None,
    definition: inputs.DefinitionFile = None,
    workload: inputs.WorkloadFile = None,
    config: inputs.ConfigFile = None,
    timeout: machine.Timeout = 600,
    compile_timeout: machine.CompileTimeout = 600,
    memory_limit: machine.MemoryLimit = None,
    build_cache: Annotated[bool, typer.Option(help="Reuse what earlier runs compiled.")] = True,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="Write SOL-ExecBench traces here."),
    ] = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print SOL-ExecBench traces, and the table on stderr.")
    ] = False,
    lock_clocks: Annotated[
        bool, typer.Option("--lock-clocks", help="Fail every workload unless the clocks are fixed.")
    ] = False,
    keep_staging: machine.KeepStaging = False,
    out: campaigns.Out = None,
    solution_name: campaigns.SolutionNames = None,
    category: campaigns.Categories = None,
    limit: campaigns.Limit = None,
    rerun: campaigns.Rerun = False,
    rerun_failed: campaigns.RerunFailed = False,
    executor: campaigns.Executor = Executor.LOCAL,
    partition: campaigns.Partition = None,
    account: campaigns.Account = None,
    qos: campaigns.Qos = None,
    constraint: campaigns.Constraint = None,
    time: campaigns.Time = None,
    gres: campaigns.Gres = None,
    cpus_per_task: campaigns.CpusPerTask = None,
    mem: campaigns.Mem = None,
    jobs: campaigns.Jobs = None,
    sbatch: campaigns.Sbatch = None,
    detach: campaigns.Detach = False,
    verbose: terminal.Verbose = False,
) -> None:
    """Evaluate solutions, and write a signed bundle for each.

    By default a GPU is timed under sol-v1.1, and its clocks are locked for a named GPU image and
    else observed. With --out it is a campaign, which goes on past failures and can be resumed.

    \b
    Examples:
      solbench-repro run my-problem --solution kernel.py --image b200-v1.1
      solbench-repro run gemm --solution all --axis m=256,4096
      solbench-repro run L1 L2 --solution-name kernel.py --gpu all --out results
    """
    from solbench_repro.cli import run_modes
    from solbench_repro.evaluation import RunOptions
    from solbench_repro.problem.selection import Selection, parse_axes
    from solbench_repro.runtime.interface import Limits

    options = RunOptions(
        image=image,
        runtime=runtime,
        device=device,
        gpu=gpu,
        protocol=protocol,
        clocks=clocks,
        sm_mhz=sm_clock,
        memory_mhz=memory_clock,
        trials=trials,
        precision=precision,
        max_trials=max_trials,
        strict=strict,
        timeout=timeout,
        compile_timeout=compile_timeout,
        limits=Limits(memory_bytes=memory_limit and memory_limit * 2**30),
        keep_staging=keep_staging,
        build_cache=build_cache,
    )
    selection = Selection(
        axes=parse_axes(axis or ()),
        max_workloads=max_workloads,
        iterations=iterations,
        lock_clocks=lock_clocks,
        baselines=baselines,
    )
    slurm = run_modes.slurm_options(
        executor,
        partition=partition,
        account=account,
        qos=qos,
        constraint=constraint,
        time=time,
        gres=gres,
        cpus_per_task=cpus_per_task,
        mem=mem,
        jobs=jobs,
        sbatch=sbatch and dict(item.lstrip("-").partition("=")[::2] for item in sbatch),
        wait=False if detach else None,
    )
    several_gpus = gpu == "all" or "," in (gpu or "")
    implied = solution_name or category or limit is not None or rerun or rerun_failed
    if not (out or implied or several_gpus or slurm):
        files = inputs.Files(definition, workload, config)
        written = run_modes.Written(key, bundle, force, timestamp, output, as_json)
        raise typer.Exit(run_modes.each(problems, solution, files, selection, options, written))
    if bundle or definition or workload:
        raise InputError(
            "--bundle, --definition and --workload are for one problem, not a campaign."
        )
    # SOL-ExecBench's batch runner takes its folder as -o.
    folder, traces = (out, output) if out else (output or Path("out"), None)
    trees, categories = run_modes.split_categories(problems or [], category or [])
    from solbench_repro import campaign

    tasks = campaign.plan_tasks(
        trees,
        solutions=solution or (),
        solution_names=solution_name or (),
        categories=categories,
        limit=limit,
        selection=run_modes.for_device(selection, options, on_slurm=slurm is not None),
        config=config,
    )
    whole = campaign.CampaignOptions(
        run=options, rerun=rerun, rerun_failed=rerun_failed, timestamp=timestamp, slurm=slurm
    )
    written = run_modes.Written(key, None, force, timestamp, traces, as_json)
    raise typer.Exit(run_modes.as_campaign(tasks, folder, whole, written))
