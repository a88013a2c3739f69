"""From --image and --runtime to a runtime that is ready."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field

from solbench_repro.evaluation.options import RunOptions
from solbench_repro.image.locks import LockedRecipe
from solbench_repro.reporting import Reporter
from solbench_repro.runtime.interface import Runtime
from solbench_repro.runtime.native import NativeRuntime


@dataclass(frozen=True)
class Stack:
    runtime: Runtime
    image_files: dict[str, bytes] = field(default_factory=dict)


def open_stack(
    cleanup: ExitStack,
    options: RunOptions,
    locked: LockedRecipe | None,
    before_build: Callable[[], None],
    reporter: Reporter,
) -> Stack:
    """`before_build` is a last chance to refuse, ahead of minutes of downloading."""
    if options.image is None:
        reporter.note("Native runtime: this run is unpinned and not isolated. --image gives both.")
        return Stack(NativeRuntime())
    # Docker's and the downloads' libraries are a quarter of the host's imports.
    from solbench_repro.evaluation.image_runtimes import open_image

    return Stack(*open_image(cleanup, options, locked or options.image, before_build, reporter))
