"""Where shipped data and the user's own state live."""

from pathlib import Path

from platformdirs import PlatformDirs

USER_DIRS = PlatformDirs("solbench-repro")
PASSPHRASE_VARIABLE = "SOLBENCH_REPRO_KEY_PASSPHRASE"


def shipped(folder: str) -> Path:
    """A data folder: inside the package in a wheel, at the top of a checkout."""
    package = Path(__file__).parent
    data = package / "data"
    return (data if data.is_dir() else package.parents[1]) / folder
