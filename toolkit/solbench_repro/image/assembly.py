"""Putting an image together from a base and one layer, with no trace of when or where.

A Dockerfile is reproducible only with BuildKit on the containerd store. This is, on any engine.
"""

import io
import json
import tarfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import IO, Any

_EPOCH = "1970-01-01T00:00:00Z"
_CHUNK_BYTES = 2**20


class ChunkReader(io.RawIOBase):
    """The engine's downloads as a file."""

    def __init__(self, chunks: Iterable[bytes]):
        self._chunks = iter(chunks)
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._rest = self._rest or memoryview(next(self._chunks, b""))
        size = min(len(buffer), len(self._rest))
        buffer[:size], self._rest = self._rest[:size], self._rest[size:]
        return size


def read_tar(chunks: Iterable[bytes]) -> tarfile.TarFile:
    stream = io.BufferedReader(ChunkReader(chunks), _CHUNK_BYTES)
    return tarfile.open(fileobj=stream, mode="r|", bufsize=2**16)


def write_layer(chunks: Iterable[bytes], parent: PurePosixPath, path: Path) -> None:
    """Rewrite the engine's archive of a folder in `parent`, which comes sorted by name."""

    def rooted(name: str) -> str:
        return str(parent / name).lstrip("/")

    with read_tar(chunks) as source, tarfile.open(path, "w", format=tarfile.GNU_FORMAT) as layer:
        for member in source:
            entry = tarfile.TarInfo(rooted(member.name))
            entry.type, entry.size = member.type, member.size
            entry.linkname = rooted(member.linkname) if member.islnk() else member.linkname
            entry.mode = 0o755 if member.isdir() or member.mode & 0o100 else 0o644
            layer.addfile(entry, source.extractfile(member) if member.isreg() else None)


def image_archive(
    base: Path,
    layer: Path,
    layers: list[str],
    environment: list[str],
    labels: Mapping[str, str],
    tag: str,
) -> Iterator[bytes]:
    """What `docker load` takes. `base` is what `docker save` gave, and `layers` all digests."""
    with tarfile.open(base) as saved:

        def member(name: str) -> IO[bytes]:
            stream = saved.extractfile(name)
            assert stream is not None
            return stream

        listing = json.load(member("manifest.json"))[0]
        config = {
            "architecture": "amd64",
            "os": "linux",
            "created": _EPOCH,
            "config": {"Env": environment, "Cmd": ["python3"], "Labels": dict(labels)},
            "rootfs": {"type": "layers", "diff_ids": layers},
            "history": [{"created": _EPOCH} for _ in layers],
        }
        names = [f"{index}.tar" for index in range(len(layers))]
        manifest = [{"Config": "config.json", "RepoTags": [tag], "Layers": names}]
        for name, document in (("manifest.json", manifest), ("config.json", config)):
            yield from _entry(name, io.BytesIO(json.dumps(document, sort_keys=True).encode()))
        for name, stored in zip(names, listing["Layers"], strict=False):
            yield from _entry(name, member(stored))
    with layer.open("rb") as stream:
        yield from _entry(names[-1], stream)
    yield bytes(2 * tarfile.BLOCKSIZE)


def _entry(name: str, stream: IO[bytes]) -> Iterator[bytes]:
    header = tarfile.TarInfo(name)
    header.size = stream.seek(0, io.SEEK_END)
    stream.seek(0)
    yield header.tobuf(tarfile.GNU_FORMAT)
    while chunk := stream.read(_CHUNK_BYTES):
        yield chunk
    if padding := -header.size % tarfile.BLOCKSIZE:
        yield bytes(padding)
