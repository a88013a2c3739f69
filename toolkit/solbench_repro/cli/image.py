"""`image ...`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from solbench_repro.choices import RuntimeName
from solbench_repro.cli import terminal
from solbench_repro.errors import InputError, MachineError

if TYPE_CHECKING:
    from solbench_repro.image.store import BuiltImage

app = typer.Typer(no_args_is_help=True, help="List, build and move pinned images.")

Name = Annotated[str, typer.Argument(help="A name from `image list`, or a recipe file.")]
Index = Annotated[str | None, typer.Option(metavar="URL", help="Your site's package index.")]
ExtraIndex = Annotated[str | None, typer.Option(metavar="URL", help="A further package index.")]
Channel = Annotated[str, typer.Option(metavar="URL", help="Your site's mirror of conda-forge.")]
CaBundle = Annotated[Path | None, typer.Option(metavar="FILE", help="Your site's certificates.")]
Digest = Annotated[
    str | None, typer.Option(metavar="sha256:...", help="Refuse any other image than this.")
]


@app.command("list")
def list_images(as_json: terminal.Json = False, verbose: terminal.Verbose = False) -> None:
    """List the shipped images, and where each is built."""
    from solbench_repro.image.catalogue import shipped_images

    images = shipped_images()
    if as_json:
        terminal.result_json(images)
        return
    for image in images:
        state = ", ".join(image["built"]) or ("not built" if image["locked"] else "not locked")
        terminal.result(f"{image['name']:<18}{state:<16}{image['description']}")


@app.command()
def inspect(name: Name, as_json: terminal.Json = False, verbose: terminal.Verbose = False) -> None:
    """Show an image's pins, and how it differs from the leaderboard's stack."""
    from solbench_repro.image.catalogue import describe_image

    image = describe_image(name)
    if as_json:
        terminal.result_json(image)
        return
    for key, value in image.items():
        heading = key.replace("_", " ").capitalize()
        if isinstance(value, dict):
            value = ", ".join(f"{item} {version}" for item, version in value.items())
        if key == "differences" and value:
            terminal.result("Differences from the leaderboard's stack", "bold")
            for difference in value:
                terminal.result(f"  - {difference}")
        elif value not in (None, "", []):
            terminal.result(
                f"{heading:<16}{', '.join(value) if isinstance(value, list) else value}"
            )


@app.command()
def lock(
    name: Name,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE.json", help="Lock a copy of the recipe here."),
    ] = None,
    upgrade: Annotated[
        bool, typer.Option("--upgrade", help="Take the newest versions, not those locked before.")
    ] = False,
    index: Index = None,
    extra_index: ExtraIndex = None,
    channel: Channel = "conda-forge",
    ca_bundle: CaBundle = None,
    as_json: terminal.Json = False,
    verbose: terminal.Verbose = False,
) -> None:
    """Resolve a recipe into NAME.lock.json, beside it.

    \b
    Example:
      solbench-repro image lock mine.toml
    """
    from solbench_repro.cli.progress import show_progress
    from solbench_repro.image.locking import lock_recipe
    from solbench_repro.image.recipes import require_recipe, shipped_recipes
    from solbench_repro.image.sources import Sources

    if name in shipped_recipes() and output is None:
        raise InputError(
            f"{name} is part of the installation. Lock a copy of it with -o FILE.json."
        )
    sources = Sources(index=index, extra_index=extra_index, channel=channel, ca_bundle=ca_bundle)
    with show_progress() as reporter:
        path = lock_recipe(
            require_recipe(name), sources, copy_to=output, upgrade=upgrade, reporter=reporter
        )
    terminal.result_facts({"lock": str(path)}, as_json)


@app.command()
def build(
    name: Name,
    runtime: Annotated[
        RuntimeName, typer.Option(help="native installs into a folder, with no Docker and no root.")
    ] = RuntimeName.DOCKER,
    base: Annotated[
        str | None,
        typer.Option(metavar="IMAGE", help="Your site's base, in place of the locked one."),
    ] = None,
    force: Annotated[
        bool, typer.Option("--force", "--no-cache", help="Build even if it is built already.")
    ] = False,
    index: Index = None,
    extra_index: ExtraIndex = None,
    channel: Channel = "conda-forge",
    ca_bundle: CaBundle = None,
    as_json: terminal.Json = False,
    verbose: terminal.Verbose = False,
) -> None:
    """Build an image from its lock, and compile a kernel in each language. It needs no GPU.

    \b
    Examples:
      solbench-repro image build b200-v1.1
      solbench-repro image build h100-v1.1 --runtime native
    """
    from solbench_repro.cli.progress import show_progress
    from solbench_repro.image.docker_build import ensure_image
    from solbench_repro.image.locks import require_lock
    from solbench_repro.image.native_build import install_native
    from solbench_repro.image.recipes import require_recipe
    from solbench_repro.image.sif_store import convert_from_engine
    from solbench_repro.image.sources import Sources
    from solbench_repro.runtime.engine import open_engine

    if base and runtime == RuntimeName.NATIVE:
        raise InputError("A native installation has no base. Drop --base.")
    locked = require_lock(require_recipe(name))
    sources = Sources(index=index, extra_index=extra_index, channel=channel, ca_bundle=ca_bundle)
    with show_progress() as reporter:
        if runtime == RuntimeName.NATIVE:
            folder = install_native(locked, sources, force=force, reporter=reporter)
            facts = {"folder": str(folder), "recipe_digest": locked.digest}
        else:
            with open_engine() as engine:
                image = ensure_image(
                    engine, locked, sources, site_base=base, force=force, reporter=reporter
                )
                facts = _facts(image)
                if runtime == RuntimeName.APPTAINER:
                    facts["file"] = str(convert_from_engine(engine, image.local, reporter).path)
    terminal.result_facts(facts, as_json)


@app.command()
def save(
    name: Name,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="A tar file.")],
    force: Annotated[bool, typer.Option("--force", help="Overwrite the file.")] = False,
    as_json: terminal.Json = False,
    verbose: terminal.Verbose = False,
) -> None:
    """Write a built image to a file.

    \b
    Example:
      solbench-repro image save b200-v1.1 -o b200.tar
    """
    from solbench_repro.image.transfer import save_image
    from solbench_repro.runtime.engine import open_engine

    with open_engine() as engine:
        image = _built(engine, name)
        save_image(engine, image, output, overwrite=force)
    terminal.result_facts({**_facts(image), "file": str(output)}, as_json)


@app.command()
def load(
    file: Annotated[Path, typer.Argument(help="What `image save` wrote.")],
    digest: Digest = None,
    runtime: Annotated[
        RuntimeName, typer.Option(help="apptainer converts it, with no Docker.")
    ] = RuntimeName.DOCKER,
    as_json: terminal.Json = False,
    verbose: terminal.Verbose = False,
) -> None:
    """Load a saved image, which its name then stands for."""
    from solbench_repro.cli.progress import show_progress
    from solbench_repro.image.sif_store import convert_saved
    from solbench_repro.image.transfer import load_image
    from solbench_repro.runtime.engine import open_engine

    if runtime == RuntimeName.NATIVE:
        raise InputError("A native installation is not loaded. Use `image build --runtime native`.")
    if runtime == RuntimeName.APPTAINER:
        with show_progress() as reporter:
            sif = convert_saved(file, digest=digest, reporter=reporter)
        name = sif.facts.name if sif.facts else sif.digest
        terminal.result_facts({"name": name, "digest": sif.digest, "file": str(sif.path)}, as_json)
        return
    with open_engine() as engine, show_progress() as reporter:
        image = load_image(engine, file, digest=digest, reporter=reporter)
    terminal.result_facts(_facts(image), as_json)


@app.command()
def push(
    name: Name,
    repository: Annotated[str, typer.Argument(help="REGISTRY/REPOSITORY[:TAG]")],
    as_json: terminal.Json = False,
    verbose: terminal.Verbose = False,
) -> None:
    """Push a built image, with the credentials of `docker login`.

    \b
    Example:
      solbench-repro image push b200-v1.1 REGISTRY/kernels/b200
    """
    from solbench_repro.cli.progress import show_progress
    from solbench_repro.image.transfer import push_image
    from solbench_repro.runtime.engine import open_engine

    with open_engine() as engine, show_progress() as reporter:
        image = _built(engine, name)
        reference = push_image(engine, image, repository, reporter)
    terminal.result_facts({**_facts(image), "reference": reference}, as_json)


@app.command()
def pull(
    reference: Annotated[str, typer.Argument(help="What `image push` printed.")],
    digest: Digest = None,
    as_json: terminal.Json = False,
    verbose: terminal.Verbose = False,
) -> None:
    """Pull a pushed image, which its name then stands for."""
    from solbench_repro.cli.progress import show_progress
    from solbench_repro.image.transfer import pull_image
    from solbench_repro.runtime.engine import open_engine

    with open_engine() as engine, show_progress() as reporter:
        image = pull_image(engine, reference, digest=digest, reporter=reporter)
    terminal.result_facts(_facts(image), as_json)


def _built(engine: Any, name: str) -> "BuiltImage":
    from solbench_repro.image.locks import require_lock
    from solbench_repro.image.recipes import require_recipe
    from solbench_repro.image.store import find_built

    if image := find_built(engine, require_lock(require_recipe(name))):
        return image
    raise MachineError(f"{name} is not built. Run `solbench-repro image build` on it first.")


def _facts(image: "BuiltImage") -> dict[str, Any]:
    return {
        "name": image.facts.name,
        "tag": image.facts.tag,
        "digest": image.local.digest,
        "size_bytes": image.local.size_bytes,
    }
