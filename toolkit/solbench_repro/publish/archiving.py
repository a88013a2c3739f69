"""Bundles, and all that is made from them, as one RO-Crate under a signed index."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from datetime import date
from functools import partial
from pathlib import Path
from typing import Any

from solbench_repro.bundle import Bundle, SigningKey, layout
from solbench_repro.bundle.caveats import Caveats
from solbench_repro.bundle.outcomes import Outcome
from solbench_repro.bundle.timestamps import check_authority
from solbench_repro.choices import CitationFormat, ExportFormat, Part, PlotFormat, Time
from solbench_repro.documents import json_bytes
from solbench_repro.errors import InputError, MachineError
from solbench_repro.kernelindex.naming import short_digest
from solbench_repro.publish import crate, inclusions
from solbench_repro.publish.appendix import Appendix, latex_appendix, readme
from solbench_repro.publish.citations import Citation, Credit, citation_of, format_citation
from solbench_repro.publish.escaping import one_line
from solbench_repro.publish.exports import TYPESET_FORMATS, export, table_file
from solbench_repro.publish.indexing import IndexedZip, open_indexed_zip
from solbench_repro.publish.marks import some_of
from solbench_repro.publish.report import Report
from solbench_repro.publish.stamps import TableOptions
from solbench_repro.publish.table_checks import check_table, origin_of
from solbench_repro.reporting import SILENT, Reporter

_MAIN_TABLES = {
    "tables/speedup.tex": ExportFormat.LATEX,
    "tables/speedup.md": ExportFormat.MARKDOWN,
    "tables/speedup.csv": ExportFormat.CSV,
    "tables/numbers.tex": ExportFormat.MACROS,
}
_WORKLOADS_TABLE = "tables/workloads.csv"


@dataclass(frozen=True, kw_only=True)
class ArchiveOptions:
    title: str | None = None
    credit: Credit = field(default_factory=Credit)
    licence: str | None = None
    """An SPDX identifier, a URL or a sentence."""
    with_image: bool = False
    timestamp: str | None = None
    """The URL of an RFC 3161 authority."""
    withheld: Collection[Part] = ()
    baseline: str | None = None
    """Of the tables and figures. By default, the reference."""
    include: Sequence[Path] = ()
    """Further files and folders."""
    time: Time | None = None
    """The one that leads in the tables and figures."""
    rename: dict[str, str] = field(default_factory=dict)
    """Other names for columns, in the typeset tables and the figures."""
    with_dataset: bool = False
    """Keep problems of NVIDIA's dataset, for an archive that will not be published."""


_DEFAULTS = ArchiveOptions()


def write_archive(
    bundles: Iterable[Bundle | Outcome],
    path: Path,
    key: SigningKey,
    options: ArchiveOptions = _DEFAULTS,
    *,
    overwrite: bool = False,
    reporter: Reporter = SILENT,
) -> str:
    """Returns its digest. Bundles and images pass through one at a time."""
    if options.timestamp:
        check_authority(options.timestamp)
    further = inclusions.find_inclusions(options.include, path, reporter)
    with ExitStack() as cleanup:
        engine = None
        if options.with_image:
            from solbench_repro.runtime.engine import open_engine

            engine = cleanup.enter_context(open_engine())
        packed = cleanup.enter_context(open_indexed_zip(path, overwrite=overwrite))
        packer = _Packer(packed, options)
        for added in packed.add_results(packer.noting(bundles), options.withheld, reporter):
            if isinstance(added, Outcome):
                packer.report.add_result(added)
                continue
            packer.add_bundle(*added)
            if engine:
                packer.add_image(added[1], engine, reporter)
        reporter.progress("Writing the tables and the report")
        for name, file in further.items():
            packer.add_inclusion(name, file, reporter)
        packer.add_tables(reporter)
        if key.fingerprint not in (signers := [it.signer for it in packer.report.summaries]):
            reporter.note(
                f"Its bundles are signed by {some_of(signers)}, and the archive by "
                f"{key.fingerprint}. Reviewers need the latter, so check your --key."
            )
        return packer.finish(key)


class _Packer:
    def __init__(self, packed: IndexedZip, options: ArchiveOptions):
        self._packed = packed
        self._options = options
        self.report = Report(
            options.title, baseline=options.baseline, time=options.time, rename=options.rename
        )
        self._appendix = Appendix()
        self._descriptions: dict[str, str] = {}
        self._images: dict[str, str] = {}
        self._tables: list[str] = []
        self._bibtex: list[str] = []
        self._withheld_texts: dict[str, str] = {}

    def noting(self, results: Iterable[Bundle | Outcome]) -> Iterator[Bundle | Outcome]:
        """Keeps a little of each problem, to see if an included file gives it away."""
        for it in results:
            if isinstance(it, Bundle) and Part.PROBLEM in self._options.withheld:
                texts = inclusions.telling_texts(it)
                self._withheld_texts |= dict.fromkeys(texts, it.predicate.problem)
            elif isinstance(it, Bundle) and not self._options.with_dataset:
                _refuse_dataset(it)
            yield it

    def add_bundle(self, name: str, bundle: Bundle) -> None:
        citation = citation_of(bundle, self._options.credit)
        self._descriptions[name] = _describe(bundle)
        self._bibtex.append(format_citation(citation, CitationFormat.BIBTEX))
        self.report.add(bundle, name)
        self._appendix.add(bundle, name)

    def add_image(self, bundle: Bundle, engine: Any, reporter: Reporter) -> None:
        from solbench_repro.runtime.engine import find_by_digest

        image = bundle.predicate.setup.runtime.image
        if not (image and image.digest):
            reporter.note(f"{bundle.path} was not made in a container, so it has no image to add.")
            return
        name = f"{crate.IMAGE_FOLDER}{short_digest(image.digest)}.tar"
        if name in self._images:
            return
        if (local := find_by_digest(engine, image.digest)) is None:
            raise MachineError(
                f"The image of {bundle.path}, {image.digest}, is not in this engine. "
                "Build or load it, or drop --with-image."
            )
        reporter.progress("Saving an image")
        self._packed.add(name, engine.get_image(local.id), None)
        self._images[name] = image.digest
        self._descriptions[name] = f"The container image {image.digest}"

    def add_inclusion(self, name: str, file: Path, reporter: Reporter) -> None:
        text = inclusions.text_of(file)
        if quoted := next((of for it, of in self._withheld_texts.items() if it in text), None):
            reporter.note(f"{file} quotes the withheld problem {quoted}, and is included whole.")
        if self.report.results and origin_of(text, str(file)):
            if mismatches := check_table(file, self.report.results).mismatches:
                raise InputError(
                    f"{mismatches[0]} A reviewer's check would fail. Export it again"
                    f"{', with the same --withhold' if self._options.withheld else ''}."
                )
            self._tables.append(name)
        with file.open("rb") as stream:
            self._packed.add(name, iter(partial(stream.read, 2**20), b""), file.stat().st_size)
        self._descriptions[name] = "A file of the author's"

    def add_tables(self, reporter: Reporter) -> None:
        results, board = self.report.results, self.report.scoreboard()
        for words in self.report.omissions():
            reporter.note(words)
        if not results:
            return
        tables = {_WORKLOADS_TABLE: export(results, ExportFormat.CSV)}
        if board and board.compared_rows:
            for name, form in _MAIN_TABLES.items():
                rename = self._options.rename if form in TYPESET_FORMATS else None
                options = TableOptions(
                    format=form,
                    baseline=board.baseline,
                    time=self._options.time,
                    rename=rename or None,
                )
                tables[name] = table_file(results, options, board)
        figures = {f"figures/{it}": drawn for it, drawn in self.report.paper_plots(PlotFormat.PDF)}
        for name, content in (tables | figures).items():
            self._packed.add_text(name, content)
            self._descriptions[name] = "A table" if name in tables else "A figure"
        self._tables += tables

    def finish(self, key: SigningKey) -> str:
        options, packed, title = self._options, self._packed, one_line(self.report.title)
        day = date.fromisoformat(packed.created_at[:10])
        citation = Citation(title, day, key.fingerprint, options.credit, digest=None)
        sections = self._appendix.sections(citation, self._tables, self._images)
        if packed.tasks:
            self._descriptions[layout.TASKS] = "The campaign's tasks, and what became of each"
        metadata = crate.crate_metadata(citation, options.licence, self._descriptions)
        packed.add_text(crate.REPORT, self.report.html())
        packed.add_text(crate.BIBTEX, "\n".join(self._bibtex).encode())
        packed.add_text(crate.CFF, format_citation(citation, CitationFormat.CFF).encode())
        packed.add_text(crate.INSTRUCTIONS, readme(title, sections).encode())
        packed.add_text(crate.APPENDIX, latex_appendix(sections).encode())
        packed.add_text(layout.CRATE, json_bytes(metadata))
        return packed.sign(title, key, options.timestamp)


def _refuse_dataset(bundle: Bundle) -> None:
    """An archive is made to be published, and that cannot be taken back."""
    if Part.PROBLEM not in bundle.withheld and Caveats(bundle).dataset:
        raise InputError(
            f"{bundle.predicate.problem} is a problem of NVIDIA's dataset, whose licence forbids "
            "republishing it. Pass --withhold problem, or --with-dataset for an archive that "
            "stays private."
        )


def _describe(bundle: Bundle) -> str:
    withheld = "".join(f", without its {part}" for part in sorted(bundle.withheld))
    return f"{citation_of(bundle, Credit()).title} ({bundle.digest}{withheld})"
