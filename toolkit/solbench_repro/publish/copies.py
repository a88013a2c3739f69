"""Copies of a bundle: without a part but under the same signature, or its code as plain files."""

import io
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from solbench_repro.bundle import Bundle, Trust
from solbench_repro.bundle.caveats import Caveats
from solbench_repro.bundle.verification import check_bundle, open_signed
from solbench_repro.bundle.withholding import is_withheld, notice
from solbench_repro.bundle.writing import SignedFiles
from solbench_repro.choices import Part
from solbench_repro.errors import InputError
from solbench_repro.output_files import atomic_write, check_writable
from solbench_repro.problem.readers.gpu_mode import is_task, own_reference
from solbench_repro.problem.user_files import INCLUDE_FILE, include_text
from solbench_repro.programs.rules import PROGRAM_FILE
from solbench_repro.programs.sources import source_bytes
from solbench_repro.programs.writing import program_text
from solbench_repro.record.layout import WITHHELD
from solbench_repro.record.members import Member, Members
from solbench_repro.reporting import Reporter

_WORD = re.compile(r"\w+|[^\w\s]")
_SHARED_ANYWAY = re.compile(r"^(?:import |from |@).*|^def (?:run|reference)\([^)]*\)[^:]*:", re.M)
_ADDED = "# Added by solbench-repro"
# In a file of plain Python, KernelBench or GPU MODE, the rest only makes inputs.
_CONVERTED_REFERENCE = re.compile(
    r"^(?:def reference|class Model|def ref_kernel)\b.*?(?=^[^\s)#]|\Z)", re.M | re.S
)
_PROSE = re.compile(r'"""[\s\S]*?"""|#.*')
_QUOTED_RUN = 8
_NOTABLE_SHARE, _SUBSTANTIAL_SHARE = 0.1, 0.5


def copy_bundle(
    bundle: Bundle, path: Path, withheld: Collection[Part] = (), *, overwrite: bool = False
) -> frozenset[Part]:
    """Returns what the copy withholds."""
    public = without(bundle, withheld)
    refuse_replacing(path, bundle, public)
    with public.files() as members:
        SignedFiles(bundle.digest, members).write(path, overwrite=overwrite)
    return public.withheld


def without(bundle: Bundle, withheld: Collection[Part]) -> Bundle:
    """A solution that quotes the reference goes with the problem.

    It is read again from the files that are left, so nothing made from it can quote the others.
    """
    parts = bundle.withheld | frozenset(withheld)
    if Part.PROBLEM in parts and quotes_reference(bundle):
        parts |= {Part.SOLUTION}
    if parts == bundle.withheld:
        return bundle
    opener = partial(_files_without, bundle, parts)
    with open_signed(bundle.path, opener) as opened:
        public = check_bundle(bundle.path, opener, *opened, Trust.any_signer())
    return replace(public, filed_as=bundle.filed_as)


def quotes_reference(bundle: Bundle) -> bool:
    return _share_quoted_in(bundle) >= _SUBSTANTIAL_SHARE


@contextmanager
def _files_without(bundle: Bundle, parts: frozenset[Part]) -> Iterator[Members]:
    text = notice(parts)
    with bundle.files() as members:
        kept = {name: it for name, it in members.items() if not is_withheld(name, parts)}
        yield kept | {WITHHELD: Member(WITHHELD, len(text), partial(io.BytesIO, text))}


def public_copy(bundle: Bundle, withheld: Collection[Part], reporter: Reporter) -> Bundle:
    """As `without`, and it says what the author may not expect."""
    public = without(bundle, withheld)
    if public.withheld - bundle.withheld - set(withheld):
        reporter.note(f"{bundle.names[1]} quotes the problem's reference, so it is withheld too.")
    if public.withheld == {Part.PROBLEM} and (share := _share_quoted_in(bundle)) >= _NOTABLE_SHARE:
        reporter.note(
            f"{bundle.names[1]} on {bundle.names[0]} repeats {share:.0%} of the withheld "
            "reference, and stays. To leave it out, add --withhold solution."
        )
    if Part.PROBLEM not in public.withheld and Caveats(public).dataset:
        reporter.note(
            "This holds problems of NVIDIA's dataset, whose licence forbids republishing them. "
            "Pass --withhold problem before you publish it."
        )
    return public


def refuse_replacing(path: Path, whole: Bundle, public: Bundle) -> None:
    """`whole` may lie in a campaign or an archive."""
    if public.withheld != whole.withheld and whole.path.resolve().is_relative_to(path.resolve()):
        raise InputError(f"{path} holds the whole bundle, which would be lost. Name another file.")


def write_sources(bundle: Bundle, folder: Path, *, overwrite: bool = False) -> list[Path]:
    """The reference, and under `solution` the kernel's files. What is withheld is left out."""
    definition, solution = bundle.record.definition, bundle.record.solution
    sources = source_bytes(solution) if solution else {}
    files = {folder / "solution" / name: content for name, content in sources.items()}
    if sources:
        files[folder / "solution" / INCLUDE_FILE] = include_text(sources).encode()
    if definition and definition.standalone:
        text = program_text(definition, bundle.record.workloads or (), solution)
        files[folder / "solution" / PROGRAM_FILE] = text.encode()
    elif definition:
        reference = own_reference(definition.reference, definition.reference_modules)
        files = {folder / "reference.py": reference.encode()} | files
    if not files:
        raise InputError(f"{bundle.path} withholds both its problem and its solution.")
    for path in files:
        check_writable(path, overwrite=overwrite, remedy="Name another folder, or pass --force.")
    for path, content in files.items():
        with atomic_write(path, overwrite=overwrite) as stream:
            stream.write(content)
    for name in (
        solution.spec.standalone.executable if solution and solution.spec.standalone else ()
    ):
        (folder / "solution" / name).chmod(0o755)
    return list(files)


def as_written(reference: str) -> str:
    """Without what was appended to convert it, which can be the larger part."""
    return reference.partition(_ADDED)[0]


def quoted_share(reference: str, sources: Collection[str]) -> float:
    """The share of the reference's words and signs that are in runs which a source repeats."""
    if any(" ".join(reference.split()) in " ".join(source.split()) for source in sources):
        return 1
    # Any solution shares its imports, its signature and a few words with the reference.
    body = _SHARED_ANYWAY.sub("", reference)
    shares = []
    for text in (body, _PROSE.sub("", body)):
        words = _WORD.findall(text)
        length = min(_QUOTED_RUN, max(len(words) // 3, 3))
        repeated = {
            run
            for source in sources
            for form in (source, _PROSE.sub("", source))
            for run in _runs(_WORD.findall(form), length)
        }
        starts = (index for index, run in enumerate(_runs(words, length)) if run in repeated)
        covered = {start + offset for start in starts for offset in range(length)}
        shares.append(len(covered) / len(words) if len(covered) >= _QUOTED_RUN else 0)
    return max(shares)


def _runs(words: list[str], length: int) -> Iterator[tuple[str, ...]]:
    return zip(*(words[offset:] for offset in range(length)), strict=False)


def _share_quoted_in(bundle: Bundle) -> float:
    definition, solution = bundle.record.definition, bundle.record.solution
    if not (definition and definition.reference and solution):
        return 0
    sources = [*solution.files.values(), solution.description or ""]
    written = as_written(own_reference(definition.reference, definition.reference_modules))
    parts = _CONVERTED_REFERENCE.findall(written) if written != definition.reference else []
    if is_task(definition.reference):
        # As the solution, the reference is the lines that call the task's.
        parts.append(definition.reference)
    return max(quoted_share(text, sources) for text in (written, *parts))
