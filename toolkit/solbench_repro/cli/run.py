"""`run`"""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from solbench_repro.choices import Device, RuntimeName
from solbench_repro.cli import inputs, machine, outputs, terminal
from solbench_repro.cli.keygen import signing_key
from solbench_repro.errors import InputError
from solbench_repro.output_files import check_writable

if TYPE_CHECKING:
    from solbench_repro.evaluation import RunResult


def run(
    problems: inputs.Problems = None,
    solution: inputs.SolutionFile = None,
    image: machine.Image = None,
    runtime: Annotated[
        RuntimeName | None, typer.Option(help="Default: docker with --image, else native.")
    ] = None,
    device: machine.Device = Device.AUTO,
    gpu: machine.Gpu = None,
    clocks: machine.Clocks = None,
    sm_clock: machine.SmClock = None,
    memory_clock: machine.MemoryClock = None,
    protocol: machine.Protocol = None,
    trials: Annotated[int, typer.Option(metavar="N", help="Fresh processes to time in.")] = 5,
    strict: Annotated[
        bool, typer.Option("--strict", help="Also check random norm weights and scaled inputs.")
    ] = False,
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
    verbose: terminal.Verbose = False,
) -> None:
    """Evaluate a solution, and write a signed bundle for each problem.

    By default a GPU is timed under sol-v1.1, and its clocks are locked for a named GPU image and
    else observed.

    \b
    Examples:
      solbench-repro run rmsnorm
      solbench-repro run my-problem --solution kernel.py --image b200-v1.1
    """
    from solbench_repro import evaluation
    from solbench_repro.bundle.contents import trace_lines
    from solbench_repro.cli.progress import show_progress
    from solbench_repro.runtime.interface import Limits

    options = evaluation.RunOptions(
        image=image,
        runtime=runtime,
        device=device,
        gpu=gpu,
        protocol=protocol,
        clocks=clocks,
        sm_mhz=sm_clock,
        memory_mhz=memory_clock,
        trials=trials,
        strict=strict,
        timeout=timeout,
        compile_timeout=compile_timeout,
        limits=Limits(memory_bytes=memory_limit and memory_limit * 2**30),
        keep_staging=keep_staging,
    )
    folders = inputs.problem_folders(problems, definition, workload)
    tasks = [inputs.load_inputs(one, solution, definition, workload, config) for one in folders]
    _check_destinations(bundle, output, len(tasks), force)
    signer = signing_key(key)

    traces, all_passed = b"", True
    for problem, chosen in tasks:
        if lock_clocks:
            problem = replace(
                problem, config=problem.config.model_copy(update={"lock_clocks": True})
            )
        terminal.say(f"Evaluating {chosen.name} on {problem.definition.name}", "bold")
        with show_progress() as reporter:
            result = evaluation.run(
                problem,
                chosen,
                signer,
                options,
                bundle=bundle,
                overwrite=force,
                timestamp=timestamp,
                reporter=reporter,
            )
        all_passed &= result.passed
        _print_result(result, as_json)
        lines = trace_lines(result.evaluation.traces())
        traces += lines
        if as_json:
            print(lines.decode(), end="", flush=True)
        if output:
            outputs.write_text_file(output, traces)
    raise typer.Exit(0 if all_passed else 1)


def _check_destinations(bundle: Path | None, output: Path | None, count: int, force: bool) -> None:
    if bundle and count > 1:
        raise InputError(f"--bundle names one file, but {count} problems give one each. Drop it.")
    if bundle:
        check_writable(bundle, overwrite=force)
    outputs.check_text_file(output, force)
    if bundle and output and output.resolve() == bundle.resolve():
        raise InputError("-o and --bundle name the same file. Give the traces another name.")


def _print_result(result: "RunResult", as_json: bool) -> None:
    from solbench_repro.cli.tables import print_results
    from solbench_repro.record.wording import conditions

    console = terminal.stderr if as_json else terminal.stdout
    evaluation = result.evaluation
    labels = [case.workload.label for case in evaluation.problem.cases]
    console.print(terminal.plain(conditions(evaluation.setup)), soft_wrap=True)
    print_results(console, labels, evaluation.evidence, evaluation.logs)
    console.print(terminal.plain(f"Bundle  {result.bundle}"), soft_wrap=True)
    console.print(f"Digest  {result.digest}", soft_wrap=True)
