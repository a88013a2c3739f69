"""`keygen`, and the key that `run` signs with."""

import getpass
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from solbench_repro.cli import terminal
from solbench_repro.errors import InputError
from solbench_repro.locations import PASSPHRASE_VARIABLE

if TYPE_CHECKING:
    from solbench_repro.bundle import SigningKey


def keygen(
    file: Annotated[Path, typer.Argument(help="The private key. The public key goes to FILE.pub.")],
    p256: Annotated[bool, typer.Option("--p256", help="ECDSA P-256 in place of Ed25519.")] = False,
    encrypt: Annotated[
        bool,
        typer.Option(
            "--encrypt", help=f"With a passphrase, asked for or in {PASSPHRASE_VARIABLE}."
        ),
    ] = False,
    force: Annotated[bool, typer.Option("--force", help="Overwrite existing files.")] = False,
    as_json: terminal.Json = False,
    verbose: terminal.Verbose = False,
) -> None:
    """Make a signing key, and print its fingerprint.

    \b
    Example:
      solbench-repro keygen author --encrypt
    """
    from solbench_repro.bundle.keys import generate_key, public_key_path

    passphrase = _passphrase(file, confirm=True) if encrypt else None
    key = generate_key(file, p256=p256, passphrase=passphrase, overwrite=force)
    public = public_key_path(file)
    terminal.say(f"Wrote {file}, which you keep secret, and {public}, which you hand out.")
    if as_json:
        terminal.result_json(
            {"private_key": str(file), "public_key": str(public), "fingerprint": key.fingerprint}
        )
    else:
        terminal.result(key.fingerprint)


def signing_key(path: Path | None) -> "SigningKey":
    """The named key, or the user's own, which is made on first use."""
    from solbench_repro.bundle import keys

    chosen = path or keys.default_key_path()
    if path is None and (made := keys.ensure_default_key()):
        terminal.say(
            f"Made your signing key at {chosen} (mode 0600). Its fingerprint is "
            f"{made.fingerprint}; give reviewers that, or {keys.public_key_path(chosen)}.",
            "yellow",
        )
    return keys.load_signing_key(chosen, lambda: _passphrase(chosen))


def _passphrase(path: Path, *, confirm: bool = False) -> str:
    if given := os.environ.get(PASSPHRASE_VARIABLE):
        return given
    if not sys.stdin.isatty():
        raise InputError(
            f"{path} needs a passphrase, and there is no terminal. Set {PASSPHRASE_VARIABLE}."
        )
    typed = getpass.getpass(f"Passphrase for {path}: ")
    if confirm and (not typed or typed != getpass.getpass("Again: ")):
        raise InputError("The passphrases are empty or differ. Try again.")
    return typed
