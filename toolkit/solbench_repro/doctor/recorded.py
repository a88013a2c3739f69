"""This machine against the one that a bundle records."""

import platform
from collections.abc import Iterator
from pathlib import Path

from solbench_repro import __version__
from solbench_repro.bundle import Trust, verify_bundle
from solbench_repro.choices import RuntimeName
from solbench_repro.doctor.findings import Finding, finding, same
from solbench_repro.doctor.needs import clock_control
from solbench_repro.doctor.software import installed_version
from solbench_repro.errors import MachineError
from solbench_repro.gpu.cards import NoGpuError, choose_card, open_cards
from solbench_repro.host import describe_host
from solbench_repro.image.native_build import has_installation
from solbench_repro.image.sif_store import find_sif
from solbench_repro.record.setup import Clocks, Gpu, Image, Setup, Software
from solbench_repro.runtime.engine import find_by_digest, open_engine

_SMALL_EFFECT = "Nothing to do, unless the numbers differ."
_NOT_PACKAGES = ("nvcc", "cutlass")
_GPU_ITEMS = {
    "memory_bytes": ("GPU memory (bytes)", "Use the same variant of this GPU."),
    "driver": ("Driver", "No image pins the driver. If the numbers differ, install that version."),
    "vbios": ("VBIOS", _SMALL_EFFECT),
    "ecc": ("ECC", "Have an administrator change it with nvidia-smi -e."),
    "mig": ("MIG", "Have an administrator change it with nvidia-smi -mig."),
    "power_limit_watts": ("Power limit (W)", "Have an administrator set it with nvidia-smi -pl."),
}


def examine_for_bundle(path: Path, gpu: str | None = None) -> list[Finding]:
    return examine_setup(recorded_setup(path), gpu)


def recorded_setup(path: Path) -> Setup:
    """The bundle must be intact, whoever signed it: nothing from it is run or built."""
    return verify_bundle(path, Trust.any_signer()).predicate.setup


def examine_setup(setup: Setup, gpu: str | None) -> list[Finding]:
    return [*examine_hardware(setup, gpu), *_software(setup)]


def examine_hardware(setup: Setup, gpu: str | None = None) -> list[Finding]:
    """What no image pins."""
    host = describe_host()
    host_effect = (
        "It moves call time, but seldom device time." if setup.gpu else "The times will differ."
    )
    return [
        *(_gpu(setup.gpu, setup.clocks, gpu) if setup.gpu else ()),
        same("CPU", host.cpu, setup.host.cpu, host_effect),
        same("Kernel", host.kernel, setup.host.kernel, _SMALL_EFFECT),
        same("solbench-repro", __version__, setup.harness_version, "Install that release."),
    ]


def _gpu(recorded: Gpu, clocks: Clocks | None, wanted: str | None) -> Iterator[Finding]:
    try:
        with open_cards() as cards:
            card = choose_card(cards, wanted)
            here = card.describe()
            yield same("GPU", here.name, recorded.name, "Use a host with that GPU.", "miss")
            for field, (item, remedy) in _GPU_ITEMS.items():
                yield same(item, getattr(here, field), getattr(recorded, field), remedy)
            if clocks and clocks.sm_mhz:
                yield clock_control(card, clocks)
    except NoGpuError as error:
        yield finding("GPU", None, f"{error} Use a host with that GPU.", wanted=recorded.name)


def _software(setup: Setup) -> Iterator[Finding]:
    image = setup.runtime.image
    if image is None:
        yield from _unpinned(setup.software)
    elif image.digest and setup.runtime.name == RuntimeName.APPTAINER and find_sif(image.digest):
        yield finding("Image", image.digest, None)
    elif image.digest:
        yield from _docker(image)
    else:
        is_there = has_installation(str(image.name), str(image.recipe_digest))
        remedy = None if is_there else _rebuild(" --runtime native")
        yield finding("Image", image.name if is_there else None, remedy, wanted=image.name)


def _unpinned(recorded: Software) -> Iterator[Finding]:
    for name, version in {"torch": recorded.torch, **recorded.libraries}.items():
        if name in _NOT_PACKAGES:
            continue
        here = platform.python_version() if name == "python" else installed_version(name)
        # torch's own version has a suffix that its package's may lack.
        if here == version.partition("+")[0]:
            here = version
        yield same(name, here, version, "That run was unpinned. Install the same version.")


def _docker(image: Image) -> Iterator[Finding]:
    try:
        with open_engine() as engine:
            yield finding("Docker Engine", engine.version()["Version"], None)
            is_there = find_by_digest(engine, str(image.digest)) is not None
    except MachineError as error:
        yield finding("Docker Engine", None, str(error))
        return
    remedy = "Get the image from the bundle's author."
    if image.recipe_digest and not image.site_base:
        remedy = _rebuild("")
    yield finding(
        "Image",
        image.digest if is_there else None,
        None if is_there else remedy,
        wanted=image.digest,
    )


def _rebuild(flags: str) -> str:
    return f"`solbench-repro reproduce{flags}` builds it from the bundle's recipe."
