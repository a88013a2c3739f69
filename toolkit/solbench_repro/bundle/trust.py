"""Whose signatures to accept. The key inside a bundle grants nothing."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from solbench_repro.bundle.keys import (
    default_key_path,
    fingerprint,
    load_signing_key,
    parse_public_keys,
    public_key_path,
)
from solbench_repro.documents import read_text
from solbench_repro.errors import InputError


@dataclass(frozen=True)
class Trust:
    fingerprints: frozenset[str] | None
    """None accepts anyone."""
    timestamp_roots: Path | None = None
    """A PEM file. With it, there must be a timestamp from that authority."""

    @classmethod
    def any_signer(cls) -> Self:
        """Shows that a bundle is intact, and nothing about who made it."""
        return cls(None)

    @classmethod
    def signers(cls, signers: Iterable[str | Path]) -> Self:
        """Each is a `SHA256:` fingerprint, or a file of one or more public keys."""
        return cls(frozenset(found for signer in signers for found in _fingerprints(str(signer))))

    @classmethod
    def own_key(cls) -> Self:
        """The user's default key, if there is one."""
        private = default_key_path()
        if public_key_path(private).exists():
            return cls.signers([public_key_path(private)])
        return cls.signers([load_signing_key(private).fingerprint] if private.exists() else [])

    def accepts(self, signer: str) -> bool:
        return self.fingerprints is None or signer in self.fingerprints


def _fingerprints(signer: str) -> list[str]:
    if not signer.startswith("SHA256:"):
        return [fingerprint(key) for key in parse_public_keys(read_text(Path(signer)), signer)]
    if not re.fullmatch("SHA256:[A-Za-z0-9+/]{43}=?", signer):
        raise InputError(f"{signer} is not a whole fingerprint. Copy all 43 characters.")
    return [signer.removesuffix("=")]
