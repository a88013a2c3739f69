"""`digest`"""

from pathlib import Path
from typing import Annotated

import typer

from solbench_repro.cli import terminal


def digest(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="JSON or YAML.")],
    as_json: terminal.Json = False,
    verbose: terminal.Verbose = False,
) -> None:
    """Print the KernelIndex digest of each manifest in the files.

    A file holds one manifest, a submission document, or a {run, protocol, environment} record.
    A run that does not name the protocol and environment beside it fails.

    \b
    Example:
      solbench-repro digest manifests/runs/000.json
    """
    from solbench_repro.record import digest_manifests

    found = [item for path in files for item in digest_manifests(path)]
    if as_json:
        terminal.result_json([{"digest": i.digest, "kind": i.kind, "name": i.name} for i in found])
        return
    for item in found:
        terminal.result(f"{item.digest} {item.kind} {item.name}")
