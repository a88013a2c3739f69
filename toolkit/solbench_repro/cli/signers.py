"""The options that say whose signatures to accept."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from solbench_repro.errors import InputError

if TYPE_CHECKING:
    from solbench_repro.bundle import Trust

_METAVAR = "FILE|SHA256:..."
_HELP = "Accept only this signer: a file of public keys, or a fingerprint. May be repeated."

Signers = Annotated[list[str] | None, typer.Option("--signer", metavar=_METAVAR, help=_HELP)]
SignersOrKeys = Annotated[
    list[str] | None, typer.Option("--signer", "--key", metavar=_METAVAR, help=_HELP)
]
AnySigner = Annotated[
    bool, typer.Option("--any-signer", help="Check integrity alone, whoever signed.")
]


def trust(signers: list[str] | None, any_signer: bool, roots: Path | None = None) -> "Trust":
    """With neither option, the user's own key."""
    from solbench_repro.bundle import Trust

    if signers and any_signer:
        raise InputError("--any-signer and --signer contradict each other. Drop one of them.")
    if any_signer:
        return replace(Trust.any_signer(), timestamp_roots=roots)
    return replace(Trust.signers(signers) if signers else Trust.own_key(), timestamp_roots=roots)
