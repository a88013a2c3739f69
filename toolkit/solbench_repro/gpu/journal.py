"""The clock locks that we have set. NVML cannot read a lock back, and it outlives its process."""

from pathlib import Path

from solbench_repro.documents import json_bytes, read_json, validate
from solbench_repro.gpu.cards import Card
from solbench_repro.locations import USER_DIRS
from solbench_repro.output_files import atomic_write
from solbench_repro.record.evidence import RecordModel
from solbench_repro.record.setup import Clocks


class Entry(RecordModel):
    standing: Clocks | None = None
    """Set by `clocks lock`, and meant to stay."""
    temporary: Clocks | None = None
    """Set by a run. If no run holds the GPU, that run was killed."""


def read_entry(card: Card) -> Entry:
    path = _path(card)
    return validate(Entry, read_json(path), str(path)) if path.exists() else Entry()


def write_entry(card: Card, entry: Entry) -> None:
    if entry == Entry():
        _path(card).unlink(missing_ok=True)
        return
    with atomic_write(_path(card), overwrite=True) as stream:
        stream.write(json_bytes(entry.model_dump(mode="json")))


def _path(card: Card) -> Path:
    return USER_DIRS.user_state_path / "clock-locks" / f"{card.uuid}.json"
