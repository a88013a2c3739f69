"""`cite`, `export`, `report` and `archive`

They refuse a damaged bundle. They check its signer only if one is named.
"""

from collections.abc import Collection, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from solbench_repro.choices import CitationFormat, ExportFormat, Part, PlotFormat
from solbench_repro.cli import outputs, published, signers, terminal
from solbench_repro.cli.keygen import signing_key
from solbench_repro.errors import InputError

if TYPE_CHECKING:
    from solbench_repro.bundle import Bundle, Trust
    from solbench_repro.bundle.outcomes import Outcome

Bundles = Annotated[
    list[Path], typer.Argument(metavar="BUNDLE...", help="Bundles or archives, zipped or unpacked.")
]
Authors = Annotated[
    list[str] | None, typer.Option("--author", metavar="'FAMILY, GIVEN'", help="May be repeated.")
]
Url = Annotated[str | None, typer.Option("--url", metavar="URL", help="Where it is published.")]
Doi = Annotated[str | None, typer.Option("--doi", metavar="DOI", help="As in 10.5281/...")]
Title = Annotated[
    str | None, typer.Option("--title", metavar="TEXT", help="Default: from the bundles.")
]
Baseline = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="Set all against this solution, or against `reference`."),
]
Rename = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME=HEADING", help="Another name for a column. May be repeated."),
]
Withhold = Annotated[
    list[Part] | None, typer.Option(help="Leave this out of every bundle, and of all that is made.")
]
RequiredOutput = Annotated[
    Path, typer.Option("--output", "-o", metavar="FILE", help="The file to write.")
]


def cite(
    bundle: Annotated[Path, typer.Argument(help="A bundle, an archive or a published record.")],
    form: Annotated[CitationFormat, typer.Option("--format")] = CitationFormat.TEXT,
    author: Authors = None,
    url: Url = None,
    doi: Doi = None,
    claim: published.ClaimNumber = None,
    output: outputs.Output = None,
    force: outputs.Force = False,
    signer: signers.Signers = None,
    any_signer: signers.AnySigner = False,
    as_json: Annotated[bool, typer.Option("--json", help="The same as --format csl.")] = False,
    verbose: terminal.Verbose = False,
) -> None:
    """Write a citation, with the digest, the signer's fingerprint and the date.

    \b
    Example:
      solbench-repro cite result.zip --format bibtex --author 'Family, Given'
    """
    from solbench_repro.bundle import verify_path
    from solbench_repro.publish.citations import Credit, citation_of, format_citation

    credit = Credit(author or (), url, doi)
    outputs.check_text_file(output, force)
    record = published.choose_claim(bundle, published.published_in(bundle, signer), claim)
    citation = citation_of(record or verify_path(bundle, _trust(signer, any_signer)), credit)
    text = format_citation(citation, CitationFormat.CSL if as_json else form)
    outputs.write_text_file(output, text.encode())


def export(
    bundles: Bundles,
    form: Annotated[ExportFormat, typer.Option("--format")] = ExportFormat.KERNELINDEX,
    withhold: Withhold = None,
    url: Url = None,
    baseline: Baseline = None,
    time: outputs.LeadingTime = None,
    rename: Rename = None,
    label: Annotated[
        str | None, typer.Option(metavar="KEY", help="The table's \\label, or the macros' prefix.")
    ] = None,
    caption: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Your own start of the caption.")
    ] = None,
    output: outputs.Output = None,
    key: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Signs the index of a campaign's copy.")
    ] = None,
    force: outputs.Force = False,
    signer: signers.Signers = None,
    any_signer: signers.AnySigner = False,
    verbose: terminal.Verbose = False,
) -> None:
    """Write results in another format, or bundles without their problem or solution.

    \b
    Examples:
      solbench-repro export results --format latex --baseline pytorch -o table.tex
      solbench-repro export results --format macros --baseline pytorch -o numbers.tex
      solbench-repro export results --format bundle --withhold problem -o public.zip
    """
    from solbench_repro.publish import exports

    _refuse_inside(output, bundles)
    if form == ExportFormat.BUNDLE:
        _copy(_read(bundles, signer, any_signer), output, withhold or [], key, force)
        return
    found = _read(bundles, signer, any_signer, withhold or [])
    outputs.check_text_file(output, force)
    text = exports.export(
        found,
        form,
        url,
        baseline=baseline,
        label=label,
        caption=caption,
        time=time,
        rename=_headings(rename),
    )
    outputs.write_text_file(output, text)


def report(
    bundles: Bundles,
    output: RequiredOutput,
    title: Title = None,
    plots: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Also save each plot in this folder.")
    ] = None,
    plot_format: PlotFormat = PlotFormat.PDF,
    baseline: Baseline = None,
    time: outputs.LeadingTime = None,
    rename: Rename = None,
    withhold: Withhold = None,
    force: outputs.Force = False,
    signer: signers.Signers = None,
    any_signer: signers.AnySigner = False,
    as_json: terminal.Json = False,
    verbose: terminal.Verbose = False,
) -> None:
    """Write one self-contained HTML page. It needs the `publish` extra.

    \b
    Example:
      solbench-repro report results -o report.html --baseline pytorch --plots figures
    """
    from solbench_repro.bundle import Bundle
    from solbench_repro.publish.report import Report

    outputs.check_text_file(output, force)
    _refuse_inside(output, bundles)
    _refuse_inside(plots, bundles)
    page = Report(
        title, signers_checked=bool(signer), baseline=baseline, time=time, rename=_headings(rename)
    )
    for result in _read(bundles, signer, any_signer, withhold or []):
        if isinstance(result, Bundle):
            page.add(result)
        else:
            page.add_result(result)
    outputs.write_text_file(output, page.html())
    facts = {"report": str(output)}
    if plots:
        for name, content in page.plots(plot_format):
            outputs.write_text_file(plots / name, content)
        facts["plots"] = str(plots)
    for words in page.omissions():
        terminal.note(words)
    terminal.result_facts(facts, as_json)


def archive(
    bundles: Bundles,
    output: RequiredOutput,
    title: Title = None,
    author: Authors = None,
    url: Url = None,
    doi: Doi = None,
    licence: Annotated[
        str | None, typer.Option("--license", metavar="SPDX|URL", help="Of the archive.")
    ] = None,
    with_image: Annotated[
        bool, typer.Option("--with-image", help="Add each bundle's image from the local engine.")
    ] = False,
    with_dataset: Annotated[
        bool, typer.Option("--with-dataset", help="Keep NVIDIA's problems, in a private archive.")
    ] = False,
    withhold: Withhold = None,
    baseline: Baseline = None,
    time: outputs.LeadingTime = None,
    rename: Rename = None,
    include: Annotated[
        list[Path] | None,
        typer.Option(metavar="PATH", help="A further file or folder. May be repeated."),
    ] = None,
    key: outputs.Key = None,
    timestamp: outputs.Timestamp = None,
    force: outputs.Force = False,
    signer: signers.Signers = None,
    any_signer: signers.AnySigner = False,
    as_json: terminal.Json = False,
    verbose: terminal.Verbose = False,
) -> None:
    """Write an RO-Crate: signed bundles and index, report, tables, figures and an appendix.

    It needs the `publish` extra.

    \b
    Examples:
      solbench-repro archive results -o artifact.zip --withhold problem --include table.tex
      solbench-repro archive *.zip -o ../artifact.zip --author 'Family, Given' --license CC-BY-4.0
    """
    from solbench_repro.cli.progress import show_progress
    from solbench_repro.publish.archiving import ArchiveOptions, write_archive
    from solbench_repro.publish.citations import Credit

    _refuse_inside(output, bundles)
    options = ArchiveOptions(
        title=title,
        credit=Credit(author or (), url, doi),
        licence=licence,
        with_image=with_image,
        with_dataset=with_dataset,
        timestamp=timestamp,
        withheld=withhold or (),
        baseline=baseline,
        time=time,
        include=include or (),
        rename=_headings(rename),
    )
    found, own_key = _read(bundles, signer, any_signer), signing_key(key)
    with show_progress() as reporter:
        digest = write_archive(found, output, own_key, options, overwrite=force, reporter=reporter)
    terminal.result_facts({"archive": str(output), "digest": digest}, as_json)


def _copy(
    results: "Iterator[Bundle | Outcome]",
    output: Path | None,
    parts: list[Part],
    key: Path | None,
    force: bool,
) -> None:
    from solbench_repro.bundle import Bundle
    from solbench_repro.cli.progress import show_progress
    from solbench_repro.publish.copies import copy_bundle, public_copy, refuse_replacing
    from solbench_repro.publish.indexing import copy_campaign

    if output is None:
        raise InputError("--format bundle writes a file or a folder. Name it with -o.")
    first = list(islice(results, 2))
    with show_progress() as reporter:
        if len(first) == 1 and isinstance(whole := first[0], Bundle):
            public = public_copy(whole, parts, reporter)
            refuse_replacing(output, whole, public)
            withheld, digest = copy_bundle(public, output, overwrite=force), whole.digest
        else:
            every, withheld = chain(first, results), frozenset(parts)
            digest = copy_campaign(
                every, output, signing_key(key), parts, overwrite=force, reporter=reporter
            )
    facts = {"bundle": str(output), "digest": digest}
    terminal.result_facts(facts | {"withheld": ", ".join(sorted(withheld)) or "nothing"}, False)


def _headings(renamings: list[str] | None) -> dict[str, str]:
    headings: dict[str, str] = {}
    for renaming in renamings or ():
        name, _, heading = map(str.strip, renaming.partition("="))
        if not (name and heading) or name in headings:
            raise InputError(f"--rename {renaming} must be NAME=HEADING, once for each name.")
        headings[name] = heading
    return headings


def _refuse_inside(output: Path | None, paths: list[Path]) -> None:
    """A signed folder with one more file no longer verifies."""
    for path in paths:
        if output and path.is_dir() and output.resolve().is_relative_to(path.resolve()):
            raise InputError(f"{output} would change {path}, which is signed. Write outside it.")


def _read(
    paths: list[Path], signer: list[str] | None, any_signer: bool, withheld: Collection[Part] = ()
) -> "Iterator[Bundle | Outcome]":
    from solbench_repro.bundle import Bundle, read_results
    from solbench_repro.publish.copies import without

    results = read_results(paths, _trust(signer, any_signer))
    return (without(it, withheld) if isinstance(it, Bundle) else it for it in results)


def _trust(signer: list[str] | None, any_signer: bool) -> "Trust":
    return signers.trust(signer, any_signer or not signer)
