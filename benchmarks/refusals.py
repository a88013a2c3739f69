"""The time and memory in which hostile bundles and problems are refused.

python benchmarks/refusals.py
"""

import json
import shutil
import tempfile
import zipfile
from collections.abc import Iterable
from pathlib import Path

from costs import cost_of

ROOT = Path(__file__).parents[1]
ENVELOPE = "statement.dsse.json"
MIB = 2**20
# Just under the limit on a file's size, so that they are opened.
HOSTILE_JSON = {
    "deep nesting": b"[" * (15 * MIB),
    "millions of objects": b"[" + b"{}," * (5 * MIB) + b"{}]",
    "one long number": b"9" * (15 * MIB),
    "one wide string": b' {"axes": "' + b"a" * (15 * MIB) + '\U0001f600"}\n'.encode(),
}


def refuse_bundle(label: str, folder: Path, members: dict[str, Iterable[bytes]]) -> None:
    with (
        zipfile.ZipFile(ROOT / "examples/rmsnorm-h100.zip") as original,
        zipfile.ZipFile(path := folder / "hostile.zip", "w", zipfile.ZIP_DEFLATED) as hostile,
    ):
        whole = {name: [original.read(name)] for name in original.namelist()}
        for name, chunks in (whole | members).items():
            with hostile.open(name, "w", force_zip64=True) as member:
                member.writelines(chunks)
    print(f"bundle, {label}: {cost_of('verify', path, '--any-signer', exit_code=1)}")


def refuse_problem(label: str, folder: Path, file: str, content: bytes) -> None:
    problem = shutil.copytree(ROOT / "problems/relu", folder / "relu", dirs_exist_ok=True)
    (problem / file).write_bytes(content)
    print(f"{file}, {label}: {cost_of('check', problem, exit_code=2)}")


def main(folder: Path) -> None:
    refuse_bundle("4 GiB of zeros", folder, {"zeros": [bytes(MIB)] * 4096})
    refuse_bundle("an envelope of 900 MiB", folder, {ENVELOPE: [b" " * MIB] * 900})
    refuse_bundle("a name with ..", folder, {"../outside": []})
    refuse_bundle("500,000 files", folder, {str(number): [] for number in range(500_000)})
    for label, content in HOSTILE_JSON.items():
        refuse_bundle(label, folder, {ENVELOPE: [content]})
        for file in ("definition.json", "workload.jsonl"):
            refuse_problem(label, folder, file, content)
    refuse_problem("millions of lines", folder, "workload.jsonl", b"00\n" * (5 * MIB))
    definition = json.loads((ROOT / "problems/relu/definition.json").read_bytes())
    definition["axes"]["huge"] = {"type": "expr", "expression": "9**9**9"}
    refuse_problem("9**9**9", folder, "definition.json", json.dumps(definition).encode())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
