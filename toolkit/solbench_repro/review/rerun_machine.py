"""The software, the protocol and the clocks of a rerun: the original's, as far as they can be.

What needs Docker's or the downloads' libraries is imported late, since every run loads this file.
"""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from solbench_repro.bundle import Bundle, layout
from solbench_repro.choices import ClockMode, ProtocolName, RuntimeName
from solbench_repro.errors import DamagedBundleError, InputError, MachineError, NotComparableError
from solbench_repro.evaluation import RunOptions
from solbench_repro.evaluation.placing import at_place
from solbench_repro.gpu.cards import NoGpuError, choose_card, open_cards
from solbench_repro.gpu.targets import target_of
from solbench_repro.image.layers import Layer, LayerLock
from solbench_repro.image.locks import Lock, LockedRecipe, current_lock, write_recipe
from solbench_repro.image.recipes import (
    CPU_TARGET,
    Recipe,
    find_recipe,
    shipped_recipes,
    was_released,
    wrong_model,
)
from solbench_repro.record.members import Members, member_model
from solbench_repro.record.setup import Setup
from solbench_repro.reporting import Reporter
from solbench_repro.review.options import RerunOptions

Consent = Callable[[LockedRecipe], bool]
MIN_TRIALS = 5


def compare_machine(setup: Setup, gpu: str | None, reporter: Reporter) -> list[str]:
    """How it differs from the original's, in what no image pins."""
    from solbench_repro.doctor.recorded import examine_hardware

    reporter.progress("Comparing the machines")
    differing = (found for found in examine_hardware(setup, gpu) if found.remedy)
    return [f"{one.item}: {one.found} here, {one.wanted} in the original." for one in differing]


def find_gpu_name(measured_on: str | None, machine: RunOptions) -> str | None:
    """Of the GPU that the rerun will use, or None for the CPU, as in `measured_on`."""
    if machine.rules_out_gpu or not (measured_on or machine.gpu_demand):
        return None
    try:
        with open_cards() as cards:
            return choose_card(cards, machine.gpu).name
    except NoGpuError as error:
        raise NoGpuError(
            f"{error} It was measured on {measured_on or 'a CPU'}: reproduce it on such a host. "
            "To run it on the CPU, pass --device cpu."
        ) from error


def follow_method(setup: Setup, options: RerunOptions, gpu_name: str | None) -> RunOptions:
    method, machine = setup.method, options.machine
    # With none, it makes the default number, and adds trials where an interval is wide.
    is_longer = method.first_trials > MIN_TRIALS
    as_original = method.trials if is_longer else None
    trials = as_original if options.trials is None else options.trials
    chosen = replace(machine, runtime=None, trials=trials, strict=method.strict, build_cache=False)
    # Without its witness, the original was timed with pauses. Format 1 knew no other way.
    if method.witness is False and not machine.protocol:
        chosen = replace(chosen, witness=False)
    if gpu_name is None:
        return replace(chosen, protocol=ProtocolName.CPU)
    # Another model's clocks would mean nothing here.
    recorded = setup.clocks if gpu_name == setup.hardware else None
    mode = machine.clocks or (recorded.mode if recorded else ClockMode.OBSERVE)
    if recorded and mode != ClockMode.OBSERVE:
        chosen = replace(
            chosen,
            sm_mhz=machine.sm_mhz or recorded.sm_mhz,
            memory_mhz=machine.memory_mhz or recorded.memory_mhz,
        )
    is_followed = setup.gpu and not method.is_self_checked
    protocol = machine.protocol or (ProtocolName(method.protocol) if is_followed else None)
    return replace(chosen, clocks=mode, protocol=protocol)


def find_images(
    runtime: RuntimeName, locked: LockedRecipe | None, digest: str | None
) -> tuple[str | None, str | None]:
    """The digest that the recipe's name stands for here, and a reference to the image `digest`."""
    from solbench_repro.image.sif_store import find_sif
    from solbench_repro.image.store import find_built
    from solbench_repro.runtime.engine import find_by_digest, open_engine

    if runtime == RuntimeName.APPTAINER:
        sif = find_sif(locked) if locked else None
        return sif.digest if sif else None, digest if digest and find_sif(digest) else None
    with open_engine() as engine:
        built = find_built(engine, locked) if locked else None
        local = find_by_digest(engine, digest) if digest else None
        return built.local.digest if built else None, local.id if local else None


class ImageChoice:
    """Finds what to give `--image`. Nothing of a stranger's is built without consent."""

    def __init__(
        self, original: Bundle, members: Members, gpu_name: str | None, consent: Consent, work: Path
    ):
        self._setup = original.predicate.setup
        self._locked = _recorded_recipe(original, members)
        self._gpu_name = gpu_name
        self._consent = consent
        self._work = work

    def choose(self, machine: RunOptions, runtime: RuntimeName, reporter: Reporter) -> str | None:
        from solbench_repro.image.native_build import is_installed

        image, locked = self._setup.runtime.image, self._locked
        if runtime == RuntimeName.NATIVE:
            if locked is None:
                return None
            return self._from_recipe(locked, at_place(machine, is_installed, locked))
        digest = image.digest if image else None
        built, reference = at_place(machine, find_images, runtime, locked, digest)
        is_exact = built == digest
        # A reference is to the image alone.
        if reference and not is_exact and not (locked and locked.layer):
            return reference
        if self._locked:
            if image and image.site_base and not is_exact:
                reporter.note("Its image had a site's own base, so the one here will differ.")
            return self._from_recipe(self._locked, built is not None)
        name = fitting_image(self._gpu_name)
        lack = "image is not here and has no recipe" if digest else "software was not pinned"
        reporter.note(f"The original's {lack}. Using {name}; --image names another.")
        return name

    def _from_recipe(self, locked: LockedRecipe, is_built: bool) -> str:
        recipe = locked.recipe
        if self._gpu_name and (misfit := wrong_model(recipe, self._gpu_name)):
            raise NotComparableError(
                f"Not comparable: the runs differ in hardware ({self._setup.hardware} there, "
                f"{self._gpu_name} here), so nothing was run. To see the ratios anyway: {misfit}"
            )
        if locked.layer:
            self._require_layer(locked, locked.layer)
        elif _is_shipped(locked):
            return recipe.name
        is_known = is_built or was_released(locked.digest) or _is_shipped(locked)
        if not (locked.layer or is_known or self._consent(locked)):
            raise InputError(
                f"The image {recipe.name} would be built from the bundle's own recipe, which "
                f"installs {len(locked.lock.packages)} packages of its author's choice. Read "
                f"{layout.RECIPE} in the bundle and pass --build, or name an image with --image."
            )
        # Today's smoke test may ask for more than the recipe had to give when it was released.
        untested = recipe.model_copy(update={"smoke_test": False})
        return write_recipe(replace(locked, recipe=untested), self._work)

    def _require_layer(self, locked: LockedRecipe, layer: Layer) -> None:
        """The consent is for the whole recipe."""
        if absent := [it for it in layer.wheels if it.is_carried and it.file not in layer.carried]:
            added = (
                it.file if it.is_carried else f"{it.name}=={it.version}" for it in layer.wheels
            )
            raise InputError(
                f"The bundle withholds {absent[0].file} with its solution. With your own copy, "
                f"pass --image {locked.recipe.name} --with {' --with '.join(added)}."
            )
        if not self._consent(locked):
            names = ", ".join(f"{it.name} {it.version}" for it in layer.wheels)
            raise InputError(
                f"The bundle adds packages of its author's choice to the image "
                f"{locked.recipe.name}: {names:.500}. Read {layout.IMAGE_FOLDER} in the bundle and "
                "pass --build."
            )


def fitting_image(gpu_name: str | None) -> str:
    if gpu_name is None:
        return CPU_TARGET
    if target := target_of(gpu_name):
        return f"{target.name}-v1.1"
    raise MachineError(
        f"No named image fits {gpu_name}. Name one of your own with --image, or pass "
        "--runtime native --unpinned if you trust the code."
    )


def choose_runtime(original: Bundle, options: RerunOptions, own_signer: str) -> RuntimeName:
    was_native = original.predicate.setup.runtime.name == RuntimeName.NATIVE
    # A replication is signed by its reviewer, but its code is still the stranger's.
    is_own = original.signer == own_signer and original.replication is None
    if options.runtime is None and was_native and is_own and not options.machine.image:
        return RuntimeName.NATIVE
    return options.runtime or RuntimeName.DOCKER


def _recorded_recipe(original: Bundle, members: Members) -> LockedRecipe | None:
    image = original.predicate.setup.runtime.image
    if not (image and image.recipe_digest):
        return None
    recipe = member_model(members, layout.RECIPE, Recipe)
    locked = LockedRecipe(recipe, member_model(members, layout.RECIPE_LOCK, Lock))
    if locked.digest != image.recipe_digest:
        raise DamagedBundleError(
            f"{layout.RECIPE} in {original.path} is not the recipe that its statement names."
        )
    if not image.layer_digest:
        return locked
    wheels = member_model(members, layout.LAYER, LayerLock).wheels
    names = {it.file: layout.WHEEL_FOLDER + it.file for it in wheels if it.is_carried}
    carried = {file: members[name].read() for file, name in names.items() if name in members}
    return replace(locked, layer=Layer(wheels, carried))


def _is_shipped(locked: LockedRecipe) -> bool:
    found = find_recipe(locked.recipe.name) if locked.recipe.name in shipped_recipes() else None
    lock = found and current_lock(found)
    return bool(found and lock and LockedRecipe(found.recipe, lock).digest == locked.digest)
