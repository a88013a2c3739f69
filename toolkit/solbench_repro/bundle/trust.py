"""Whose signatures to accept. The key inside a bundle grants nothing."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Self

from solbench_repro.bundle.allowed_signers import Grant, read_grants
from solbench_repro.bundle.keys import (
    default_key_path,
    load_signing_key,
    public_key_path,
)
from solbench_repro.errors import InputError


@dataclass(frozen=True)
class Trust:
    fingerprints: frozenset[str] | None
    """None accepts anyone."""
    timestamp_roots: Path | None = None
    """A PEM file. With it, there must be a timestamp from that authority."""
    grants: tuple[Grant, ...] = ()
    """The conditions on those keys. One that has none is accepted as it is."""
    identity: str | None = None
    """With it, the key must be listed for this principal."""
    revoked: frozenset[str] = frozenset()

    @classmethod
    def any_signer(cls) -> Self:
        """Shows that a bundle is intact, and nothing about who made it."""
        return cls(None)

    @classmethod
    def signers(cls, signers: Iterable[str | Path]) -> Self:
        """Each is a `SHA256:` fingerprint, a file of public keys, or an allowed_signers file."""
        grants = tuple(grant for signer in signers for grant in _grants(str(signer)))
        return cls(frozenset(grant.key for grant in grants), grants=grants)

    @classmethod
    def own_key(cls) -> Self:
        """The user's default key, if there is one."""
        private = default_key_path()
        if public_key_path(private).exists():
            return cls.signers([public_key_path(private)])
        return cls.signers([load_signing_key(private).fingerprint] if private.exists() else [])

    def accepts(self, signer: str) -> bool:
        return self.refusal(signer) is None

    def refusal(self, signer: str, at: datetime | None = None) -> str | None:
        """`at` is a trusted time of the signature. Without one, a key must be valid now."""
        if signer in self.revoked:
            return "it is revoked"
        if self.fingerprints is None:
            return None
        if signer not in self.fingerprints:
            expected = sorted(self.fingerprints)
            named = expected[0] if len(expected) == 1 else f"any of {len(expected)} keys"
            return f"it does not match {named}" if expected else "no signer was named"
        refusals = [grant.refusal(self.identity, _whole_second(at)) for grant in self._of(signer)]
        return refusals[0] if all(refusals) else None

    def omits_own_key(self, signer: str) -> bool:
        """Naming any signer takes the place of the user's own key."""
        if signer in self.revoked or signer in (self.fingerprints or ()):
            return False
        with suppress(InputError):
            return self.own_key().accepts(signer)
        return False

    def principals(self, signer: str, at: datetime | None = None) -> list[str]:
        """Whom an allowed_signers file says that the key stands for."""
        valid = (it for it in self._of(signer) if not it.refusal(self.identity, _whole_second(at)))
        names = [name for it in valid if it.principals for name in it.principals.split(",")]
        return [self.identity] if names and self.identity else list(dict.fromkeys(names))

    def _of(self, signer: str) -> list[Grant]:
        return [grant for grant in self.grants if grant.key == signer] or [Grant(signer)]


def _whole_second(at: datetime | None) -> datetime:
    return (at or datetime.now(UTC)).replace(microsecond=0)


def _grants(signer: str) -> list[Grant]:
    if not signer.startswith("SHA256:"):
        return read_grants(Path(signer))
    if not re.fullmatch("SHA256:[A-Za-z0-9+/]{43}=?", signer):
        raise InputError(f"{signer} is not a whole fingerprint. Copy all 43 characters.")
    return [Grant(signer.removesuffix("="))]
