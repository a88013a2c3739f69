"""Where packages come from. The defaults are those of pip, uv and rattler."""

import os
from dataclasses import dataclass
from pathlib import Path

from solbench_repro.errors import InputError


@dataclass(frozen=True, kw_only=True)
class Sources:
    """A site's own servers. They never reach an image or a lock."""

    index: str | None = None
    extra_index: str | None = None
    channel: str = "conda-forge"
    """A name, or the URL of a mirror."""
    ca_bundle: Path | None = None

    def __post_init__(self) -> None:
        if self.ca_bundle and not self.ca_bundle.is_file():
            raise InputError(f"{self.ca_bundle} is not a file. Name a PEM file of certificates.")

    def index_flags(self) -> list[str]:
        flags = {"--index-url": self.index, "--extra-index-url": self.extra_index}
        return [f"{flag}={url}" for flag, url in flags.items() if url]

    def environment(self) -> dict[str, str]:
        names = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "PIP_CERT") if self.ca_bundle else ()
        return {**os.environ, **dict.fromkeys(names, str(self.ca_bundle))}
