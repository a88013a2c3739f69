"""`doctor`"""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from solbench_repro.cli import machine, terminal
from solbench_repro.errors import InputError, MachineError

_STYLES = {"ok": "green", "warn": "yellow", "miss": "red"}


def doctor(
    bundle: Annotated[
        Path | None, typer.Argument(help="Compare with the machine that this bundle records.")
    ] = None,
    image: machine.Image = None,
    runtime: machine.Runtime = None,
    gpu: machine.Gpu = None,
    as_json: terminal.Json = False,
    verbose: terminal.Verbose = False,
) -> None:
    """Compare this machine with what a run needs, or with what a bundle recorded.

    It changes nothing. It exits 3 if anything is marked "miss".

    \b
    Examples:
      solbench-repro doctor --image b200-v1.1
      solbench-repro doctor result.zip
    """
    from solbench_repro.doctor import examine, examine_for_bundle

    if bundle and (image or runtime):
        raise InputError("A bundle names its own image and runtime. Drop --image and --runtime.")
    findings = examine_for_bundle(bundle, gpu) if bundle else examine(image, runtime, gpu)
    if as_json:
        terminal.result_json([asdict(finding) for finding in findings])
    else:
        for finding in findings:
            needed = f" (wanted: {finding.wanted})" if finding.wanted and finding.remedy else ""
            line = f"{finding.verdict:<6}{finding.item:<22}{finding.found}{needed}"
            terminal.result(line, _STYLES[finding.verdict])
            if finding.remedy:
                terminal.result(f"{'':<28}{finding.remedy}")
    has_miss = any(finding.verdict == "miss" for finding in findings)
    raise typer.Exit(MachineError.exit_code if has_miss else 0)
