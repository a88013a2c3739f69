"""Moving built images between engines, as files or through a registry."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from docker.errors import APIError
from docker.utils import parse_repository_tag

from solbench_repro.errors import DigestMismatchError, InputError, MachineError
from solbench_repro.image.store import BuiltImage, adopt, facts_of, untag
from solbench_repro.output_files import atomic_write
from solbench_repro.reporting import SILENT, Reporter
from solbench_repro.runtime.engine import LocalImage, find_image


def save_image(engine: Any, image: BuiltImage, path: Path, *, overwrite: bool = False) -> None:
    with atomic_write(path, overwrite=overwrite) as stream:
        stream.writelines(engine.get_image(image.facts.tag))


def load_image(
    engine: Any, path: Path, *, digest: str | None = None, reporter: Reporter = SILENT
) -> BuiltImage:
    """`digest` is the identity that the image must have, as a bundle records it."""
    if not path.is_file():
        raise InputError(f"{path} is not a file. Name one that `image save` wrote.")
    try:
        with path.open("rb") as stream:
            events = follow(engine.load_image(stream), "Loading", reporter)
    except (MachineError, APIError) as error:
        raise InputError(f"{path} cannot be loaded ({error}). Save or copy it again.") from error
    loaded = re.search(r"Loaded image(?: ID)?: (\S+)", "".join(e.get("stream", "") for e in events))
    return _accept(engine, find_image(engine, loaded[1]) if loaded else None, digest, str(path))


def push_image(
    engine: Any, image: BuiltImage, destination: str, reporter: Reporter = SILENT
) -> str:
    """Returns a reference by digest, which no later push can move."""
    repository, tag = parse_repository_tag(destination)
    tag = tag or image.facts.tag.removeprefix("solbench-repro/").replace(":", "-")
    engine.tag(image.local.id, repository, tag)
    try:
        events = follow(engine.push(repository, tag, stream=True, decode=True), "Pushing", reporter)
    finally:
        if f"{repository}:{tag}" != image.facts.tag:
            untag(engine, f"{repository}:{tag}")
    pushed = re.findall(r"digest: (sha256:\w{64})", " ".join(e.get("status", "") for e in events))
    return f"{repository}@{pushed[-1]}" if pushed else f"{repository}:{tag}"


def pull_image(
    engine: Any, reference: str, *, digest: str | None = None, reporter: Reporter = SILENT
) -> BuiltImage:
    return _accept(engine, pull_reference(engine, reference, reporter), digest, reference)


def pull_reference(engine: Any, reference: str, reporter: Reporter) -> LocalImage:
    try:
        events = engine.pull(reference, stream=True, decode=True, platform="linux/amd64")
        follow(events, f"Pulling {reference}", reporter)
    except APIError as error:
        raise MachineError(f"Cannot pull {reference}: {error.explanation}.") from error
    if (local := find_image(engine, reference)) is None:
        raise MachineError(f"{reference} is not in the engine after its pull.")
    return local


def follow(
    events: Iterable[dict[str, Any]], activity: str, reporter: Reporter
) -> list[dict[str, Any]]:
    """Show an engine's progress, and return its other events. Errors come in the same stream."""
    reporter.progress(activity)
    kept = []
    for event in events:
        if "error" in event or "errorDetail" in event:
            words = event.get("error") or event["errorDetail"]["message"]
            raise MachineError(f"{activity} failed: {words}.")
        if (detail := event.get("progressDetail") or {}).get("total"):
            reporter.progress(activity, detail.get("current", 0), detail["total"])
        else:
            kept.append(event)
    return kept


def _accept(engine: Any, local: LocalImage | None, digest: str | None, origin: str) -> BuiltImage:
    facts = facts_of(local) if local else None
    if local is None or facts is None:
        raise InputError(
            f"{origin} is not an image as solbench-repro built it. "
            "To use it anyway, give its Docker reference to --image."
        )
    if digest not in (None, local.digest):
        if (tagged := find_image(engine, facts.tag)) and tagged.id == local.id:
            untag(engine, facts.tag)
        raise DigestMismatchError(f"{origin} is the image {local.digest}, not {digest}.")
    image = BuiltImage(local, facts)
    adopt(engine, image)
    return image
