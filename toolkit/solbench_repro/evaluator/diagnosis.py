"""Naming the cause of an exception that problem or solution code raised."""

import errno
import traceback
from pathlib import Path

from .failures import Failure

_MAX_CHARACTERS = 20_000
# By name, since none of the JIT compilers has to be installed.
_COMPILER_ERRORS = {
    "SyntaxError",
    "CompilationError",
    "PTXASError",
    "DSLAstPreprocessorError",
    "TileSyntaxError",
    "TileTypeError",
    "TileCompilerError",
}
_CAUSE_OF_ERRNO: dict[int | None, str] = {
    errno.ENOSPC: "disk_full",
    errno.EDQUOT: "disk_full",
    errno.ENOMEM: "out_of_memory",
}


def diagnose(error: BaseException) -> Failure:
    if isinstance(error, Failure):
        return error
    kinds = {kind.__name__ for kind in type(error).__mro__}
    if kinds & _COMPILER_ERRORS:
        cause = "compile_error"
    elif kinds & {"MemoryError", "OutOfMemoryError"} or "can't allocate memory" in str(error):
        cause = "out_of_memory"
    elif isinstance(error, SystemExit):
        cause = "exited"
    elif isinstance(error, OSError):
        cause = _CAUSE_OF_ERRNO.get(error.errno, "exception")
    else:
        cause = "exception"
    return Failure(cause, describe(error))


def describe(error: BaseException) -> str:
    """The traceback, without the frames that lead up to the user's code."""
    report = traceback.TracebackException.from_exception(error)
    ours = (str(Path(__file__).parent), "<frozen importlib")
    report.stack[:] = [frame for frame in report.stack if not frame.filename.startswith(ours)]
    return "".join(report.format()).strip()[-_MAX_CHARACTERS:]
