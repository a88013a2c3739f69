"""The command line: parse, call the library, print.

Commands import the library only when they run, which keeps `--help` quick.
"""

import gc
import sys
from typing import Annotated

import typer

from solbench_repro import __version__
from solbench_repro.cli import (
    bundles,
    checks,
    clocks,
    compare,
    image,
    keygen,
    problems,
    profile,
    publish,
    reproduce,
    run,
    terminal,
    trying,
)
from solbench_repro.cli.groups import GroupedCommand, grouped
from solbench_repro.errors import MachineError, SolbenchError
from solbench_repro.remote.sharing import shared_connections
from solbench_repro.runtime.workers import worker_processes

app = typer.Typer(
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for _command in (
    run.run,
    trying.try_,
    checks.check,
    bundles.verify,
    bundles.show,
    reproduce.reproduce,
    compare.compare,
    publish.cite,
    publish.export,
    publish.report,
    publish.archive,
    profile.profile,
    checks.digest,
    keygen.keygen,
    checks.doctor,
):
    app.command(_command.__name__.removesuffix("_"), cls=GroupedCommand)(grouped(_command))
app.add_typer(problems.app, name="problems")
app.add_typer(clocks.app, name="clocks")
app.add_typer(image.app, name="image")


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"solbench-repro {__version__}")
        raise typer.Exit


@app.callback()
def overview(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
    verbose: terminal.Verbose = False,
) -> None:
    """Evaluate GPU kernels in a pinned container, sign the result, verify it anywhere.

    \b
    Examples:
      solbench-repro run rmsnorm --bundle result.zip
      solbench-repro verify result.zip --signer author.pub
      solbench-repro reproduce result.zip --signer author.pub

    \b
    Exit codes:
      0  passed, verified, reproduced
      1  a workload failed, the bundle is damaged, the rerun differs
      2  bad usage or a bad file
      3  this machine cannot do it
      4  no verdict: unknown signer, inconclusive, not comparable
    """


def main() -> None:
    # At Python's own rate, collections among the imports take a tenth of a short command.
    gc.set_threshold(20_000)
    terminal.forget_last_command()
    terminal.allow_any_encoding()
    try:
        with shared_connections(), worker_processes():
            app(prog_name="solbench-repro")
    except SolbenchError as error:
        terminal.report(error)
        sys.exit(error.exit_code)
    except OSError as error:
        terminal.report(error)
        sys.exit(MachineError.exit_code)
    except Exception as error:
        if terminal.is_verbose():
            raise
        terminal.say(f"error: unexpected {error!r}. Run again with -v for the traceback.", "red")
        sys.exit(1)
    finally:
        # Python would otherwise collect every module's objects on its way out.
        gc.freeze()
