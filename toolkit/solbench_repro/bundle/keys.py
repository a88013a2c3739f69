"""Ed25519 and P-256 keys, in PEM and OpenSSH files."""

import base64
import hashlib
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519
from cryptography.hazmat.primitives.serialization import Encoding, PrivateFormat, PublicFormat

from solbench_repro.documents import read_text
from solbench_repro.errors import InputError
from solbench_repro.locations import OPENED_KEYS, USER_DIRS
from solbench_repro.output_files import atomic_write, check_writable

PublicKey = ed25519.Ed25519PublicKey | ec.EllipticCurvePublicKey
PrivateKey = ed25519.Ed25519PrivateKey | ec.EllipticCurvePrivateKey

_PEM_PUBLIC_KEY = re.compile("-----BEGIN PUBLIC KEY-----.*?-----END PUBLIC KEY-----", re.DOTALL)
# Anywhere in a line, as in authorized_keys and allowed_signers. Other kinds cannot have signed.
OPENSSH_PUBLIC_KEY = re.compile(r"(?<!\S)(?:ssh-ed25519|ecdsa-sha2-nistp256)[ \t]+\S+")


@dataclass(frozen=True)
class SigningKey:
    private: PrivateKey

    @property
    def fingerprint(self) -> str:
        return fingerprint(self.private.public_key())

    @property
    def public_pem(self) -> bytes:
        return self.private.public_key().public_bytes(
            Encoding.PEM, PublicFormat.SubjectPublicKeyInfo
        )


def default_key_path() -> Path:
    return USER_DIRS.user_config_path / "signing.key"


def public_key_path(private: Path) -> Path:
    return private.with_name(f"{private.name}.pub")


def fingerprint(key: PublicKey) -> str:
    """As `ssh-keygen -l` prints it."""
    blob = base64.b64decode(key.public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH).split()[1])
    return "SHA256:" + base64.b64encode(hashlib.sha256(blob).digest()).decode().rstrip("=")


def generate_key(
    path: Path, *, p256: bool = False, passphrase: str | None = None, overwrite: bool = False
) -> SigningKey:
    """Write a private key to `path`, with mode 0600, and its public key to `path`.pub."""
    remedy = "Keep using that key, or name another file. --force would destroy it."
    check_writable(path, overwrite=overwrite, remedy=remedy)
    check_writable(public_key_path(path), overwrite=overwrite)
    key = SigningKey(
        ec.generate_private_key(ec.SECP256R1()) if p256 else ed25519.Ed25519PrivateKey.generate()
    )
    if passphrase:
        # OpenSSH's format stretches a passphrase with bcrypt, far harder than PKCS #8 does here.
        form = PrivateFormat.OpenSSH, serialization.BestAvailableEncryption(passphrase.encode())
        secret = key.private.private_bytes(Encoding.PEM, *form)
    else:
        secret = key.private.private_bytes(
            Encoding.PEM, PrivateFormat.PKCS8, serialization.NoEncryption()
        )
    with atomic_write(path, overwrite=overwrite, mode=0o600) as stream:
        stream.write(secret)
    with atomic_write(public_key_path(path), overwrite=overwrite) as stream:
        stream.write(key.public_pem)
    OPENED_KEYS.add(path.resolve())
    return key


def ensure_default_key() -> SigningKey | None:
    """Make the user's own key if there is none. Returns it only if it is new."""
    from filelock import FileLock

    path = default_key_path()
    if path.exists():
        return None
    check_writable(path, overwrite=True)
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    # Two first runs at once must end up with the same key.
    with FileLock(path.with_suffix(".lock")):
        return None if path.exists() else generate_key(path)


def load_signing_key(path: Path, ask_passphrase: Callable[[], str] | None = None) -> SigningKey:
    """`ask_passphrase` is called only if the key is encrypted."""
    data = read_text(path).encode()
    load: Callable[[bytes, bytes | None], Any] = serialization.load_pem_private_key
    if b"OPENSSH PRIVATE KEY" in data:
        load = serialization.load_ssh_private_key
    try:
        key = load(data, None)
    except TypeError:
        if ask_passphrase is None:
            raise InputError(f"{path} is encrypted. Give its passphrase.") from None
        try:
            key = load(data, ask_passphrase().encode())
        except (ValueError, TypeError, UnsupportedAlgorithm):
            raise InputError(f"{path}: the passphrase is wrong. Try again.") from None
    except (ValueError, UnsupportedAlgorithm):
        raise InputError(
            f"{path} is not a private key in PEM or OpenSSH form. Name the private key's file, "
            "or make one with `solbench-repro keygen`."
        ) from None
    _supported(key.public_key(), str(path))
    # A pipe, as from `--key <(...)`, leaves no file to protect.
    if path.is_file():
        OPENED_KEYS.add(path.resolve())
    return SigningKey(key)


def parse_public_keys(text: str, source: str) -> list[PublicKey]:
    if "PRIVATE KEY-----" in text:
        raise InputError(f"{source} is a private key. Name its public key, usually {source}.pub.")
    lines = [line for line in text.splitlines() if not line.lstrip().startswith("#")]
    try:
        keys = [
            *(
                serialization.load_pem_public_key(pem.encode())
                for pem in _PEM_PUBLIC_KEY.findall(text)
            ),
            *(
                serialization.load_ssh_public_key(found[0].encode())
                for found in map(OPENSSH_PUBLIC_KEY.search, lines)
                if found
            ),
        ]
    except (ValueError, UnsupportedAlgorithm):
        raise InputError(f"{source} holds a damaged public key. Get it again.") from None
    if not keys:
        raise InputError(
            f"{source} holds no Ed25519 or P-256 public key. Name a PEM or OpenSSH public key file."
        )
    return [_supported(key, source) for key in keys]


def _supported(key: object, source: str) -> PublicKey:
    if isinstance(key, ed25519.Ed25519PublicKey) or (
        isinstance(key, ec.EllipticCurvePublicKey) and isinstance(key.curve, ec.SECP256R1)
    ):
        return key
    raise InputError(
        f"{source} is neither an Ed25519 nor a P-256 key. Make one with `solbench-repro keygen`."
    )
