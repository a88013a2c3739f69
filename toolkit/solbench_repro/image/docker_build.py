"""Building a locked recipe into a Docker image."""

import re
import secrets
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

from docker.errors import NotFound
from docker.types import LogConfig, Mount

from solbench_repro.digests import digest_file
from solbench_repro.errors import MachineError
from solbench_repro.image.assembly import image_archive, read_tar, write_layer
from solbench_repro.image.kits import INSTALL_SCRIPT, make_kit, stack_environment, work_folder
from solbench_repro.image.locks import LockedRecipe
from solbench_repro.image.smoke import smoke_test
from solbench_repro.image.sources import Sources
from solbench_repro.image.store import LABEL, BuildFacts, BuiltImage, adopt, find_built, untag
from solbench_repro.image.transfer import follow, pull_reference
from solbench_repro.record.setup import Image
from solbench_repro.reporting import SILENT, Reporter
from solbench_repro.runtime.docker import DockerRuntime
from solbench_repro.runtime.engine import LocalImage, find_image, image_digest
from solbench_repro.runtime.interface import Limits
from solbench_repro.signals import exit_on_signals, uninterrupted

PREFIX = PurePosixPath("/opt/solbench")
_KIT = PurePosixPath("/kit")
_DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def ensure_image(
    engine: Any,
    locked: LockedRecipe,
    sources: Sources,
    *,
    site_base: str | None = None,
    force: bool = False,
    reporter: Reporter = SILENT,
) -> BuiltImage:
    """Build, unless the image is there already, on the base that was asked for."""
    built = None if force else find_built(engine, locked)
    if built and site_base:
        base = find_image(engine, site_base)
        built = built if base and base.digest == built.facts.base_digest else None
    return built or build_image(engine, locked, sources, site_base=site_base, reporter=reporter)


def build_image(
    engine: Any,
    locked: LockedRecipe,
    sources: Sources,
    *,
    site_base: str | None = None,
    reporter: Reporter = SILENT,
) -> BuiltImage:
    """Nothing but the downloads is cached. The image gets its tag only if its smoke test passes."""
    reference = site_base or locked.lock.base
    base = find_image(engine, reference) or _pull_base(engine, reference, reporter)
    if base.platform != "linux/amd64":
        raise MachineError(f"{reference} is for {base.platform}. The locks are for linux/amd64.")
    trial_tag = f"solbench-repro/untested:{secrets.token_hex(6)}"
    with exit_on_signals(), work_folder() as work:
        make_kit(locked, work / "kit", sources, reporter, seen_at=_KIT, prefix=PREFIX)
        base_packages = _install(engine, base, work, reporter)
        environment = _environment(locked, base)
        layers = [*base.layers, digest_file(work / "layer.tar")]
        facts = BuildFacts(
            name=locked.recipe.name,
            recipe_digest=locked.digest,
            digest=image_digest(base.platform, layers, environment),
            base_digest=base.digest,
            site_base=site_base is not None,
            base_packages=base_packages,
        )
        reporter.progress("Loading the image into the engine")
        with (work / "base.tar").open("wb") as saved:
            saved.writelines(engine.get_image(base.id))
        labels = {LABEL: facts.model_dump_json()}
        archive = image_archive(
            work / "base.tar", work / "layer.tar", layers, environment, labels, trial_tag
        )
        try:
            follow(engine.load_image(archive), "Loading the image into the engine", reporter)
            local = find_image(engine, trial_tag)
            assert local is not None and local.digest == facts.digest
            runtime = DockerRuntime(engine, local.id, Image(digest=local.digest), Limits())
            smoke_test(locked.recipe, runtime, reporter)
            adopt(engine, BuiltImage(local, facts))
        finally:
            with uninterrupted():
                untag(engine, trial_tag)
    return BuiltImage(local, facts)


def _pull_base(engine: Any, reference: str, reporter: Reporter) -> LocalImage:
    try:
        return pull_reference(engine, reference, reporter)
    except MachineError as error:
        raise MachineError(
            f"{error} If your site has a base of its own, run `image build` with --base."
        ) from error


def _environment(locked: LockedRecipe, base: LocalImage) -> list[str]:
    inherited = {name: value for name, _, value in (v.partition("=") for v in base.environment)}
    variables = {
        **inherited,
        **stack_environment(locked, PREFIX, inherited.get("PATH", _DEFAULT_PATH)),
        "SOLBENCH_TARGET": str(locked.recipe.target),
    }
    return [f"{name}={value}" for name, value in sorted(variables.items())]


def _install(engine: Any, base: LocalImage, work: Path, reporter: Reporter) -> dict[str, str]:
    """Install the kit on the base, save the result as layer.tar, and list the base's packages."""
    container = engine.create_container(
        base.id,
        entrypoint=["/bin/sh", "-c", INSTALL_SCRIPT],
        command=["install", str(_KIT), str(PREFIX), "/tmp"],
        user="0",
        hostname="solbench",
        use_config_proxy=False,
        host_config=engine.create_host_config(
            network_mode="none",
            cap_drop=["ALL"],
            security_opt=["no-new-privileges"],
            mounts=[Mount(str(_KIT), str(work / "kit"), "bind", read_only=True)],
            log_config=LogConfig(type=LogConfig.types.JSON),
        ),
    )
    try:
        reporter.progress("Installing")
        engine.start(container)
        words = ""
        for chunk in engine.logs(container, stream=True, follow=True):
            reporter.detail(text := chunk.decode(errors="replace"))
            words = (words + text)[-2000:]
        if engine.wait(container)["StatusCode"]:
            raise MachineError(f"The installation failed: {' '.join(words.split())}")
        reporter.progress("Packing the layer")
        write_layer(
            engine.get_archive(container, str(PREFIX))[0], PREFIX.parent, work / "layer.tar"
        )
        return _debian_packages(engine, container)
    finally:
        with uninterrupted():
            engine.remove_container(container, force=True, v=True)


def _debian_packages(engine: Any, container: Any) -> dict[str, str]:
    with (
        suppress(NotFound),
        read_tar(engine.get_archive(container, "/var/lib/dpkg/status")[0]) as archive,
    ):
        status = archive.extractfile(next(iter(archive)))
        text = status.read().decode(errors="replace") if status else ""
        entries = (dict(re.findall(r"^(\w+): (.*)", e, re.M)) for e in text.split("\n\n"))
        return {
            entry["Package"]: entry["Version"]
            for entry in entries
            if entry.get("Status", "").endswith(" installed")
        }
    return {}
