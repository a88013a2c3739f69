"""One line of `doctor`."""

from dataclasses import dataclass
from typing import Literal

Verdict = Literal["ok", "warn", "miss"]


@dataclass(frozen=True)
class Finding:
    item: str
    verdict: Verdict
    """A miss stops a run, or its comparison with a bundle. A warning may only move its numbers."""
    found: str
    wanted: str | None = None
    remedy: str | None = None


def finding(
    item: str,
    found: object,
    remedy: str | None,
    *,
    wanted: object = None,
    otherwise: Verdict = "miss",
) -> Finding:
    """It is fine if there is nothing to remedy."""
    shown = "none" if found is None else str(found)
    return Finding(
        item, otherwise if remedy else "ok", shown, None if wanted is None else str(wanted), remedy
    )


def same(
    item: str, found: object, wanted: object, remedy: str, otherwise: Verdict = "warn"
) -> Finding:
    needed = remedy if found != wanted else None
    return finding(
        item, found, needed, wanted="none" if wanted is None else wanted, otherwise=otherwise
    )
