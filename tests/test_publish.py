"""Citations, exports and reports, through the programs that read them."""

import csv
import io
import json
import shlex
import subprocess
from html.parser import HTMLParser
from pathlib import Path

import pytest

from solbench_repro.bundle import Trust, verify_bundle
from solbench_repro.kernelindex.manifest_files import digest_manifests
from solbench_repro.kernelindex.naming import kebab
from solbench_repro.publish.citations import Credit, citation_of, format_citation
from solbench_repro.publish.escaping import latex, markdown
from solbench_repro.publish.exports import export
from support.awkward import AXIS, PROBLEM
from support.bundles import rezip, slowed, unzip, write_bundle
from support.problems import ROOT, cli, program

EXAMPLE = ROOT / "examples/rmsnorm-h100.zip"
DOI, URL = "10.1234/example_1", "https://example.org/a_b?x=1&y=100%25#top"
CREDIT = Credit(["Müller-Ø, Zoë", "R&D and {Friends"], URL, f"https://doi.org/{DOI}")


def opened(path):
    return verify_bundle(Path(path), Trust.any_signer())


def tool(name, *arguments):
    done = subprocess.run(
        [program(name), *arguments], capture_output=True, text=True, errors="replace"
    )
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr
    return done.stdout


@pytest.mark.parametrize("form", ["text", "bibtex", "csl", "cff"])
def test_a_citation_identifies_the_result(form, bundle):
    text = cli("cite", bundle, "--format", form, "--doi", DOI, "--url", URL, expect=0).stdout
    cited = opened(bundle)
    for fact in (cited.digest, cited.signer, cited.predicate.created_at[:4], DOI, URL):
        assert fact in text


def test_names_in_csl(awkward):
    (item,) = json.loads(format_citation(citation_of(opened(awkward), CREDIT), "csl"))
    assert item["author"] == [
        {"family": "Müller-Ø", "given": "Zoë"},
        {"literal": "R&D and {Friends"},
    ]
    assert PROBLEM in item["title"] and item["DOI"] == DOI


@pytest.mark.parametrize("credit", [Credit(), CREDIT])
def test_cff_passes_its_validator(credit, awkward):
    Path("CITATION.cff").write_text(format_citation(citation_of(opened(awkward), credit), "cff"))
    assert "are valid" in tool("cffconvert", "--validate")


def test_latex_and_bibtex_compile(awkward, bundle, evaluation, key):
    other = write_bundle(slowed(evaluation, 20), key, Path("other.zip"))
    cli("export", awkward, bundle, other, EXAMPLE, "--format", "latex", "-o", "t.tex", expect=0)
    citations = (citation_of(opened(awkward), CREDIT), citation_of(opened(bundle), Credit()))
    Path("r.bib").write_text("".join(format_citation(one, "bibtex") for one in citations))
    every_character = latex("".join(map(chr, range(0x250))))
    body = (
        rf"\input{{t}} {every_character} \nocite{{*}}\bibliographystyle{{plain}}\bibliography{{r}}"
    )
    Path("paper.tex").write_text(
        rf"\documentclass{{article}}\begin{{document}}{body}\end{{document}}"
    )
    pdflatex = ("pdflatex", "-halt-on-error", "-interaction=nonstopmode", "-recorder", "paper")
    tool(*pdflatex)
    assert "Warning" not in tool("bibtex", "paper")
    assert "Output written" in tool(*pdflatex)
    assert Path("paper.bbl").read_text().count(r"\bibitem") == 2
    assert "passwd" not in Path("paper.fls").read_text()


def test_csv_has_the_figures_and_no_formula(awkward, bundle):
    rows = list(csv.DictReader(io.StringIO(export(map(opened, (awkward, bundle)), "csv").decode())))
    assert [row["status"] for row in rows] == ["PASSED"] * 2 + ["RUNTIME_ERROR"] + ["PASSED"] * 2
    assert (rows[0]["problem"], rows[0]["uuid"]) == (f"'{PROBLEM}", "'-2+1")
    latency = opened(bundle).record.evidence[1].latency
    figures = [int(rows[4][name]) for name in ("latency_ns", "low95_ns", "high95_ns")]
    assert figures == [latency.ns, *latency.interval]


def test_markdown_keeps_text_as_text(awkward):
    from markdown_it import MarkdownIt

    render = MarkdownIt("js-default", {"html": True}).render
    page = parse(render(export([opened(awkward)], "markdown").decode()))
    assert set(page.tags) == {"p", "table", "thead", "tbody", "tr", "th", "td"}
    assert PROBLEM in page.text and f"{AXIS}=2" in page.text
    assert markdown("batch_size=1") == "batch_size=1"


def test_traces_are_the_bundles_own(bundle):
    done = cli("export", bundle, bundle, "--format", "traces", expect=0)
    assert done.stdout.encode() == 2 * unzip(bundle)["evidence/traces.jsonl"]


def test_a_submission_meets_the_publication_rules(awkward, bundle, evaluation, key):
    other = write_bundle(slowed(evaluation, 2), key, Path("other.zip"))
    bundles = (bundle, other, bundle, awkward, EXAMPLE)
    cli("export", *bundles, "--format", "kernelindex", "--url", URL, "-o", "s.yaml", expect=0)
    document = json.loads(Path("s.yaml").read_text())
    # This also holds each run against the protocol and the environment beside it.
    known = {item.digest for item in digest_manifests(Path("s.yaml"))}
    assert known == {d for path in bundles for d in opened(path).predicate.manifests.values()}
    assert len(document["runs"]) == 3 + 3 + 4 + 4
    for spec in (entry["run"]["spec"] for entry in document["runs"]):
        assert {spec["workloadDigest"], spec["implementationDigest"]} <= known
        assert spec["status"] != "passed" or spec["timing"]["latencyNs"].keys() & {"median", "mean"}
        assert spec["evidence"].keys() & {"rawSamples", "logs"}
    slugs = {kebab(project["metadata"]["name"]) for project in document["projects"]}
    for entry in document["implementations"]:
        spec = entry["manifest"]["spec"]
        assert entry["projectSlug"] in slugs and spec["source"]
        assert spec["operation"]["specDigest"] in known
    names = [kebab(operation["metadata"]["name"]) for operation in document["operations"]]
    assert len(set(names)) == 3 and "rmsnorm" not in names


class Page(HTMLParser):
    def __init__(self):
        super().__init__()
        self.tags, self.attributes, self.text = [], [], ""

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.text += data


def parse(html):
    (page := Page()).feed(html)
    return page


def test_a_report_is_self_contained_and_keeps_text_as_text(awkward):
    cli("report", awkward, EXAMPLE, "-o", "r.html", "--plots", "figures", expect=0)
    page = parse(Path("r.html").read_text())
    assert not {"script", "b", "link"} & set(page.tags) and "onload" not in dict(page.attributes)
    links = [value for name, value in page.attributes if name in ("src", "href")]
    assert all(link.startswith(("data:image/svg+xml;", "#")) for link in links)
    cited = opened(awkward)
    for text in (
        PROBLEM,
        "{{7*7}}",
        "# </pre><script>",
        "<b>too long",
        cited.signer,
        "2 of 3 passed",
    ):
        assert text in page.text
    command = next(line for line in page.text.splitlines() if "solbench-repro reproduce" in line)
    assert shlex.split(command)[2:] == [awkward.name, "--signer", cited.signer]
    plots = list(Path("figures").iterdir())
    assert len(plots) == page.tags.count("img") == 8
    assert all(plot.read_bytes().startswith(b"%PDF") for plot in plots)


@pytest.mark.parametrize("command", ["cite", "export", "report", "archive"])
def test_a_damaged_bundle_is_refused(command, bundle):
    damaged = rezip(unzip(bundle) | {"README.txt": b""}, "damaged.zip")
    assert "README.txt was changed" in cli(command, damaged, "-o", "out", expect=1).stderr
    assert not Path("out").exists()
    before = bundle.read_bytes()
    cli(command, bundle, "-o", bundle, expect=2)
    assert bundle.read_bytes() == before
