"""A row of the dataset's parquet files as the files of a problem's folder."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from solbench_repro.documents import json_bytes, json_lines, parse_json, validate
from solbench_repro.errors import InputError
from solbench_repro.problem import Workload
from solbench_repro.problem.solution import check_source_path

_OPTIONAL = ("hf_id", "description", "custom_inputs_entrypoint")
_JSON = ("axes", "inputs", "outputs", "workloads")


@dataclass(frozen=True)
class Row:
    name: str
    files: dict[str, bytes]
    workloads: int
    tensor_paths: list[str]


def read_rows(table: Path) -> Iterator[Row]:
    import pyarrow
    from pyarrow import parquet

    try:
        rows = parquet.read_table(table).to_pylist()
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(
            f"{table} is not a readable parquet file. Download it again "
            "(a Git LFS pointer is not the file)."
        ) from error
    names = set()
    for number, cells in enumerate(rows, 1):
        row = _unpack(cells, f"{table}, row {number}")
        if row.name in names:
            raise InputError(f"{table} has {row.name} twice. Download it again.")
        names.add(row.name)
        yield row


def _unpack(cells: dict[str, Any], place: str) -> Row:
    # An absent string is null, NaN or empty.
    texts = {column: cell for column, cell in cells.items() if isinstance(cell, str) and cell}
    if absent := [column for column in ("name", "reference", *_JSON) if column not in texts]:
        raise InputError(f"{place} has no {absent[0]}. Is this SOL-ExecBench's dataset?")
    parsed = {column: parse_json(texts[column], f"{place}, {column}") for column in _JSON}
    written = parsed.pop("workloads")
    workloads = validate(list[Workload], written, f"{place}, workloads")
    paths = {
        source.path: None
        for workload in workloads
        for source in workload.inputs.values()
        if source.type == "safetensors"
    }
    name = texts["name"]
    try:
        for path in (name, *paths):
            check_source_path(path)
        if "/" in name:
            raise ValueError
    except ValueError:
        raise InputError(f"{place}: its name or a tensor's path leaves its folder.") from None
    optional = {column: texts[column] for column in _OPTIONAL if column in texts}
    definition = {"name": name, **optional, **parsed, "reference": texts["reference"]}
    files = {
        "reference.py": texts["reference"].encode(),
        "workload.jsonl": json_lines(written),
        # Last, since it is what makes a folder a problem.
        "definition.json": json_bytes(definition),
    }
    return Row(name, files, len(workloads), list(paths))
