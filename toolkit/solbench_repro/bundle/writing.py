"""Signing a set of files, and writing them as one zip: the same bytes for the same content."""

import shutil
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from solbench_repro.bundle import layout
from solbench_repro.bundle.envelope import sign_payload
from solbench_repro.bundle.keys import SigningKey
from solbench_repro.bundle.statement import RUN_PREDICATE, STATEMENT_TYPE, RunPredicate, Statement
from solbench_repro.digests import digest_bytes, digest_file
from solbench_repro.errors import MachineError, SolbenchError
from solbench_repro.locations import USER_DIRS
from solbench_repro.output_files import atomic_write

Files = Mapping[str, bytes | Path]


@dataclass(frozen=True)
class SignedFiles:
    digest: str
    files: Files

    def write(self, path: Path, *, overwrite: bool = False) -> None:
        with atomic_write(path, overwrite=overwrite) as stream, zipfile.ZipFile(stream, "w") as out:
            for name, content in sorted(self.files.items()):
                entry = zipfile.ZipInfo(name)
                entry.compress_type = zipfile.ZIP_DEFLATED
                entry.external_attr = 0o100644 << 16
                if isinstance(content, bytes):
                    out.writestr(entry, content)
                else:
                    # Stored, since tensors of zeros would deflate like a zip bomb.
                    entry.compress_type = zipfile.ZIP_STORED
                    entry.file_size = content.stat().st_size
                    with content.open("rb") as source, out.open(entry, "w") as destination:
                        shutil.copyfileobj(source, destination)


def sign_files(files: Files, predicate: RunPredicate, key: SigningKey) -> SignedFiles:
    subjects = {**files, layout.SIGNER: key.public_pem}
    statement = Statement.model_validate(
        {
            "_type": STATEMENT_TYPE,
            "subject": [
                {"name": name, "digest": {"sha256": _digest(content).removeprefix("sha256:")}}
                for name, content in sorted(subjects.items())
            ],
            "predicateType": RUN_PREDICATE,
            "predicate": predicate,
        }
    )
    payload = statement.model_dump_json().encode()
    envelope = sign_payload(payload, key)
    return SignedFiles(digest_bytes(payload), {**subjects, layout.ENVELOPE: envelope})


def write_or_rescue(signed: SignedFiles, path: Path, *, overwrite: bool) -> None:
    """A full disk must not cost the GPU time that went into a result."""
    try:
        signed.write(path, overwrite=overwrite)
    except MachineError as error:
        name = f"{signed.digest.removeprefix('sha256:')[:12]}.zip"
        rescued = USER_DIRS.user_state_path / "rescued" / name
        try:
            signed.write(rescued, overwrite=True)
        except SolbenchError:
            raise error from None
        raise MachineError(f"{error} The bundle is saved at {rescued}.") from error


def _digest(content: bytes | Path) -> str:
    return digest_bytes(content) if isinstance(content, bytes) else digest_file(content)
