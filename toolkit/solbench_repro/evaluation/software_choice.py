"""From --image and --runtime to a runtime that is ready, built first if need be."""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from typing import Any

from solbench_repro.choices import RuntimeName
from solbench_repro.errors import InputError, MachineError, SolbenchError
from solbench_repro.evaluation.options import RunOptions
from solbench_repro.image import native_build, store
from solbench_repro.image.docker_build import build_image
from solbench_repro.image.locks import LockedRecipe
from solbench_repro.image.sbom import image_files
from solbench_repro.image.sources import Sources
from solbench_repro.record.setup import Image
from solbench_repro.reporting import Reporter
from solbench_repro.runtime.docker import DockerRuntime
from solbench_repro.runtime.engine import find_image, open_engine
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
    if options.runtime == RuntimeName.NATIVE:
        if locked is None:
            raise InputError(f"{options.image} is no recipe, so it needs Docker. Drop --runtime.")
        if not native_build.is_installed(locked):
            before_build()
            reporter.note(f"{locked.recipe.name} is not installed yet. Installing it.")
            native_build.install_native(locked, Sources(), reporter=reporter)
        reporter.note("Native runtime: this run is pinned, but not isolated.")
        return Stack(native_build.native_runtime(locked), image_files(locked, None))

    engine = cleanup.enter_context(open_engine())
    if locked is None:
        return _from_reference(engine, options.image, options, reporter)
    if (built := store.find_built(engine, locked)) is None:
        before_build()
        reporter.note(f"The image {locked.recipe.name} is not here yet. Building it.")
        built = build_image(engine, locked, Sources(), reporter=reporter)
    image = Image(
        name=locked.recipe.name,
        digest=built.local.digest,
        recipe_digest=locked.digest,
        site_base=built.facts.site_base,
    )
    runtime = DockerRuntime(engine, built.local.id, image, options.limits)
    return Stack(runtime, image_files(locked, built.facts))


def _from_reference(engine: Any, reference: str, options: RunOptions, reporter: Reporter) -> Stack:
    if (local := find_image(engine, reference)) is None:
        raise MachineError(
            f"{reference} is neither in `solbench-repro image list` nor in the Docker Engine. "
            "Check its spelling, or pull it first."
        )
    if (earlier := store.last_seen(engine, reference)) not in (None, local.digest):
        reporter.note(f"The tag {reference} was moved from {earlier} to {local.digest}.")
    # The record has the digest anyway, so an unwritable home need not stop the run.
    with suppress(SolbenchError):
        store.remember(engine, reference, local.digest)
    return Stack(DockerRuntime(engine, local.id, Image(digest=local.digest), options.limits))
