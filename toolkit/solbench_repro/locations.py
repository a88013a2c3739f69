"""Where shipped data and the user's own state live."""

import os
from contextlib import suppress
from pathlib import Path

from platformdirs import PlatformDirs

USER_DIRS = PlatformDirs("solbench-repro")
PASSPHRASE_VARIABLE = "SOLBENCH_REPRO_KEY_PASSPHRASE"
OPENED_KEYS: set[Path] = set()
"""The private keys that this process has read or made."""


def key_paths() -> list[str]:
    """What no solution may read, since all that it prints is published with its result."""
    # Unlike pathlib, this accepts a user who has no home.
    folders = USER_DIRS.user_config_path, Path(os.path.expanduser("~/.ssh"))  # noqa: PTH111
    paths = [*folders, *OPENED_KEYS]
    for folder in folders:
        # A key there may be a link to a file elsewhere.
        with suppress(OSError):
            paths += folder.iterdir()
    return sorted(set(map(os.path.realpath, paths)))


def shipped(folder: str) -> Path:
    """A data folder: inside the package in a wheel, at the top of a checkout."""
    package = Path(__file__).parent
    data = package / "data"
    return (data if data.is_dir() else package.parents[1]) / folder
