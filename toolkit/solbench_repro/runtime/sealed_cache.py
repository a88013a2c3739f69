"""Files that the host keeps between runs.

Each is sealed with a secret that lies beside the signing key, out of reach of any solution in a
container.
"""

import hmac
import secrets
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from solbench_repro.digests import digest_json
from solbench_repro.errors import SolbenchError
from solbench_repro.locations import USER_DIRS
from solbench_repro.output_files import atomic_write

_SEAL_BYTES = 32
_KEPT_SECONDS = 30 * 24 * 3600


class CacheEntry:
    def __init__(self, folder: str, inputs: list[Any]):
        """`inputs` are all that decides the content."""
        self._name = digest_json(inputs).removeprefix("sha256:")
        self._path = USER_DIRS.user_cache_path / folder / self._name

    def read(self) -> bytes | None:
        with suppress(OSError, SolbenchError):
            sealed = self._path.read_bytes()
            seal, content = sealed[:_SEAL_BYTES], sealed[_SEAL_BYTES:]
            if hmac.compare_digest(seal, self._seal(content)):
                self._path.touch()
                return content
        return None

    def write(self, content: bytes) -> None:
        """An unwritable cache costs only the next compilation."""
        with suppress(OSError, SolbenchError):
            with atomic_write(self._path, overwrite=True, mode=0o600) as stream:
                stream.write(self._seal(content) + content)
            _remove_unused(self._path.parent)

    def _seal(self, content: bytes) -> bytes:
        return hmac.digest(_secret(), self._name.encode() + content, "sha256")


def _secret() -> bytes:
    path = USER_DIRS.user_config_path / "build-cache.secret"
    if not path.exists():
        with atomic_write(path, mode=0o600) as stream:
            stream.write(secrets.token_bytes(32))
    return path.read_bytes()


def _remove_unused(folder: Path) -> None:
    for entry in folder.iterdir():
        if time.time() - entry.stat().st_mtime > _KEPT_SECONDS:
            entry.unlink()
