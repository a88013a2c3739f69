"""Putting the kernels that a solution has compiled elsewhere into its own cache."""

import io
import re
import zipfile
from contextlib import suppress
from pathlib import Path

from ..wire.precompiling import CACHE_FOLDER, CACHE_PLACE, GROUP_PREFIX, MAX_UNPACKED_BYTES
from .leftovers import remove

_NAME = re.compile(r"\w+/\w[\w.+-]*", re.ASCII)
_MAX_FILES = 20_000


def unpack_kernels(packed: bytes, home: Path) -> None:
    """All or nothing. `packed` is hostile input, and no process may have had `home` yet."""
    cache = home / CACHE_FOLDER
    # Whatever is wrong with it, the solution can still compile in its trial.
    with suppress(Exception), zipfile.ZipFile(io.BytesIO(packed)) as archive:
        members = archive.infolist()
        if len(members) > _MAX_FILES or sum(it.file_size for it in members) > MAX_UNPACKED_BYTES:
            return
        for member in members:
            if not _NAME.fullmatch(member.filename) or member.compress_type != zipfile.ZIP_DEFLATED:
                raise ValueError(member.filename)
            with archive.open(member) as file:
                path, content = cache / member.filename, file.read(member.file_size)
            if path.name.startswith(GROUP_PREFIX):
                content = content[: 2**16].replace(CACHE_PLACE, bytes(cache))
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        return
    remove(cache)
