"""Where a result goes, checked before any GPU time is spent on it."""

import secrets
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from solbench_repro.bundle.contents import Evaluation, bundle_contents
from solbench_repro.bundle.keys import SigningKey
from solbench_repro.bundle.self_check import SelfCheckError, check_written
from solbench_repro.bundle.timestamps import TimestampError, check_authority
from solbench_repro.bundle.verification import Bundle
from solbench_repro.bundle.withholding import withhold
from solbench_repro.bundle.writing import SignedFiles, rescue_path, sign_files, write_or_rescue
from solbench_repro.choices import Part
from solbench_repro.kernelindex.naming import bundle_name
from solbench_repro.output_files import check_writable
from solbench_repro.reporting import Reporter

SCRATCH_SUFFIX = ".partial"


@dataclass(frozen=True)
class Destination:
    key: SigningKey
    bundle: Path | None
    folder: Path
    """For a bundle that is given no name."""
    overwrite: bool
    timestamp: str | None

    def __post_init__(self) -> None:
        unnamed = self.folder / f"{secrets.token_hex(6)}.zip"
        check_writable(self.bundle or unnamed, overwrite=self.overwrite)
        if self.timestamp:
            check_authority(self.timestamp)

    def write(self, evaluation: Evaluation, reporter: Reporter) -> tuple[Path, str]:
        """As `sign`, for a caller that keeps only the file and the digest."""
        bundle = self.sign(evaluation, reporter)
        return bundle.path, bundle.digest

    def sign(
        self, evaluation: Evaluation, reporter: Reporter, withheld: Collection[Part] = ()
    ) -> Bundle:
        """Sign, write and verify."""
        files, predicate = bundle_contents(evaluation)
        refusal = None
        try:
            signed = sign_files(files, predicate, self.key, self.timestamp)
        except TimestampError as error:
            signed, refusal = sign_files(files, predicate, self.key), error
        path = self.folder / bundle_name(predicate.problem, predicate.solution, signed.digest)
        if self.bundle and self.bundle.exists() and not self.overwrite:
            path = self.bundle.with_name(path.name)
            reporter.note(f"{self.bundle} appeared during the run, and is left alone.")
        elif self.bundle:
            path = self.bundle
        kept = SignedFiles(signed.digest, withhold(signed.files, withheld))
        write_or_rescue(kept, path, overwrite=self.overwrite)
        try:
            bundle = check_written(path)
        except SelfCheckError as error:
            # A campaign would write the next result over it.
            if path.suffix == SCRATCH_SUFFIX:
                kept.write(path := rescue_path(kept.digest), overwrite=True)
            raise SelfCheckError(f"{error} The result is kept at {path}.") from error
        if refusal:
            raise TimestampError(
                f"{refusal} The bundle is at {path}, without one. "
                "`archive --timestamp` can stamp it later."
            )
        return bundle
