"""The identity of a saved image, read without an engine."""

import gzip
import json
import tarfile
import zlib
from pathlib import Path
from typing import IO, Any

from solbench_repro.digests import digest_stream
from solbench_repro.documents import MAX_FILE_BYTES
from solbench_repro.errors import InputError
from solbench_repro.runtime.engine import LocalImage

_FAULTS = (OSError, tarfile.TarError, zlib.error, EOFError, ValueError, LookupError, TypeError)


def inspect_saved(path: Path) -> LocalImage:
    """The layers are hashed here, so the digest is of what the file really holds."""
    try:
        with tarfile.open(path) as archive:
            (manifest,) = json.loads(_member(archive, "manifest.json").read(MAX_FILE_BYTES))
            details = json.loads(_member(archive, manifest["Config"]).read(MAX_FILE_BYTES))
            layers = [_layer_digest(_member(archive, name)) for name in manifest["Layers"]]
            if layers != details["rootfs"]["diff_ids"]:
                raise ValueError("a layer was changed")
            config = details.get("config") or {}
            return LocalImage(
                id=manifest["Config"],
                platform=f"{details['os']}/{details['architecture']}",
                layers=layers,
                environment=config.get("Env") or [],
                labels=config.get("Labels") or {},
                size_bytes=path.stat().st_size,
            )
    except _FAULTS as error:
        raise InputError(f"{path} cannot be loaded ({error}). Save or copy it again.") from error


def _member(archive: tarfile.TarFile, name: str) -> IO[bytes]:
    if (stream := archive.extractfile(name)) is None:
        raise ValueError(f"{name} is not a file")
    return stream


def _layer_digest(stream: IO[bytes]) -> str:
    # The containerd store saves compressed layers, and the classic store plain ones.
    is_compressed = stream.read(2) == b"\x1f\x8b"
    stream.seek(0)
    content: Any = gzip.GzipFile(fileobj=stream) if is_compressed else stream
    return digest_stream(content)
