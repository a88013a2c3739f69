"""Commands in this process. Under `keeping_importer`, they share one import of torch."""

import signal
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

from solbench_repro.cli import app
from solbench_repro.errors import SolbenchError


class OutOfTime(BaseException):
    """As with Ctrl-C, the command ends its own processes and frees the GPU."""


def exit_code(command: list[str], log: Path, seconds: float) -> int:
    def interrupt(*_: object) -> None:
        raise OutOfTime

    signal.signal(signal.SIGALRM, interrupt)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    with log.open("w") as output, redirect_stdout(output), redirect_stderr(output):
        try:
            return app(command, standalone_mode=False) or 0
        except SolbenchError as error:
            print(error)
            return error.exit_code
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
