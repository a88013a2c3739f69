"""Compiled C++ solutions, kept by the host between runs.

An entry is named by all that decides the build, and comes from a build of exactly that. It is
sealed with a secret that lies beside the signing key, out of reach of any solution in a container.
"""

import hmac
import secrets
import time
from contextlib import suppress
from pathlib import Path

from solbench_repro.digests import digest_json
from solbench_repro.errors import SolbenchError
from solbench_repro.evaluation.judge_session import Survey
from solbench_repro.evaluator.job import Program
from solbench_repro.locations import USER_DIRS
from solbench_repro.output_files import atomic_write
from solbench_repro.runtime.interface import Runtime
from solbench_repro.runtime.staging import evaluator_digest

_SEAL_BYTES = 32
_KEPT_SECONDS = 30 * 24 * 3600


class CachedBuild:
    def __init__(self, program: Program, runtime: Runtime, survey: Survey):
        inputs = [program, runtime.stack_id, survey.software.model_dump(), survey.capability]
        self._name = digest_json([*inputs, evaluator_digest()]).removeprefix("sha256:")
        self._path = USER_DIRS.user_cache_path / "builds" / self._name

    def read(self) -> bytes | None:
        with suppress(OSError, SolbenchError):
            content = self._path.read_bytes()
            seal, library = content[:_SEAL_BYTES], content[_SEAL_BYTES:]
            if hmac.compare_digest(seal, self._seal(library)):
                self._path.touch()
                return library
        return None

    def write(self, library: bytes) -> None:
        """An unwritable cache costs only the next compilation."""
        with suppress(OSError, SolbenchError):
            with atomic_write(self._path, overwrite=True, mode=0o600) as stream:
                stream.write(self._seal(library) + library)
            _remove_unused(self._path.parent)

    def _seal(self, library: bytes) -> bytes:
        return hmac.digest(_secret(), self._name.encode() + library, "sha256")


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
