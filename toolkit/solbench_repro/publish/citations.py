"""Citing a bundle, an archive or a published record by its digest."""

import io
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from typing import Any
from urllib.parse import quote

from solbench_repro.bundle import Archive, Bundle
from solbench_repro.bundle.authorship import key_holder
from solbench_repro.bundle.caveats import Caveats
from solbench_repro.bundle.outcomes import Outcome
from solbench_repro.choices import CitationFormat
from solbench_repro.documents import json_bytes
from solbench_repro.errors import InputError
from solbench_repro.kernelindex.naming import short_digest
from solbench_repro.publish.escaping import latex, one_line
from solbench_repro.publish.published import SOURCE_WORDS, claim_words
from solbench_repro.record.claims import Published
from solbench_repro.record.wording import margin_words, time_words

_DOI_RESOLVER = "https://doi.org/"
_MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec"


@dataclass(frozen=True)
class Credit:
    """What a citation says beyond what was signed."""

    authors: Sequence[str] = ()
    """Each is `Family, Given`, or else a name that is kept whole."""
    url: str | None = None
    doi: str | None = None

    def __post_init__(self) -> None:
        if not all(author.strip(" ,") for author in self.authors):
            raise InputError("An --author is empty. Give a name, as in 'Family, Given'.")
        if self.url is not None and not re.fullmatch(r"https?://[^\s/]\S*", self.url):
            raise InputError(f"--url {self.url} is not an http or https URL. Give a whole one.")
        if self.doi is not None and not re.fullmatch(
            r"10\.\d{4,9}/[\w:/.;()\[\]-]+", self.bare_doi or "", re.ASCII
        ):
            raise InputError(f"--doi {self.doi} is not a DOI. One begins like 10.5281/.")

    @property
    def bare_doi(self) -> str | None:
        return self.doi and re.sub(r"(?i)^(doi:|https?://(dx\.)?doi\.org/)", "", self.doi.strip())

    @property
    def link(self) -> str | None:
        """Percent-encoded, so that it needs no escaping in any format."""
        address = self.url or (self.bare_doi and _DOI_RESOLVER + self.bare_doi)
        return address and quote(address, safe="%/:?#&=+,;@!()*")


@dataclass(frozen=True)
class Citation:
    title: str
    day: date
    signer: str | None
    """None for a published record."""
    credit: Credit
    digest: str | None
    """None in the citation that an archive holds of itself."""
    caveats: Sequence[str] = ()

    @property
    def authors(self) -> list[str]:
        named = [one_line(name) for name in self.credit.authors]
        return named or [key_holder(self.signer) if self.signer else "Anonymous"]

    @property
    def note(self) -> str:
        identity = f" {self.digest}" if self.digest else ""
        if self.signer is None:
            return f"Unsigned record{identity}{self.remarks}"
        return f"solbench-repro record{identity}, signed by {self.signer}{self.remarks}"

    @property
    def remarks(self) -> str:
        return one_line("".join(f"; {phrase}" for phrase in self.caveats))

    @property
    def key(self) -> str:
        return f"solbench-{short_digest(self.digest) if self.digest else 'archive'}"


def citation_of(cited: Bundle | Archive | Published, credit: Credit) -> Citation:
    """What `credit` lacks comes from an archive's metadata, or from the solution's author."""
    if isinstance(cited, Published):
        return _of_record(cited, credit)
    day = date.fromisoformat(cited.predicate.created_at[:10])
    if isinstance(cited, Archive):
        title, caveats = one_line(cited.predicate.title), archive_caveats(cited.outcomes)
        signed = cited.authorship
        # A signed value that is no URL or DOI must not keep it from being cited.
        with suppress(InputError):
            url = None if signed.url == Credit(doi=signed.doi).link else signed.url
            credit = Credit(
                credit.authors or signed.authors, credit.url or url, credit.doi or signed.doi
            )
        return Citation(title, day, cited.signer, credit, cited.digest, caveats)
    predicate, solution = cited.predicate, cited.record.solution
    setup = predicate.setup
    title = (
        f"{predicate.solution} on {predicate.problem}, {setup.hardware}, {setup.method.protocol}"
    )
    if cited.replication:
        title = f"Replication of {title}: {margin_words(cited.replication)}"
    elif not credit.authors and solution and solution.author.strip(" ,") not in ("", "unknown"):
        credit = Credit([solution.author], credit.url, credit.doi)
    # The title has a rerun's verdict.
    phrases = Caveats(cited).phrases_by_kind() | {"verdict": ""}
    remarks = [*filter(None, [time_words(cited.record.evidence), *phrases.values()])]
    return Citation(one_line(title), day, cited.signer, credit, cited.digest, remarks)


def _of_record(record: Published, credit: Credit) -> Citation:
    claim = record.claim
    # The leaderboard names an entry after its author.
    if claim.source == "leaderboard" and claim.solution.strip(" ,") and not credit.authors:
        credit = Credit([claim.solution], credit.url, credit.doi)
    title = one_line(f"{claim.solution} on {claim.problem}, {claim.hardware}")
    remarks = [f"a {SOURCE_WORDS[claim.source]}", f"it claims {claim_words(claim)}"]
    return Citation(title, claim.day, None, credit, claim.digest, [*remarks, *record.remarks])


def archive_caveats(outcomes: Sequence[Outcome]) -> list[str]:
    bundles = [item for item in outcomes if item.bundle]
    tally = Counter(failed=sum(item.passed < item.total for item in bundles))
    tally.update(item.timing for item in bundles if item.timing)
    tally.update(item.verdict.replace("_", " ") for item in bundles if item.verdict)
    tally["with caveats that verify lists"] = sum(bool(item.caveats) for item in bundles)
    phrases = [f"{number} of {len(bundles)} {kind}" for kind, number in tally.items() if number]
    refused = sum(item.state in ("refused", "not_run") for item in outcomes)
    return [*phrases, f"{refused} more refused or not run"] if refused else phrases


def format_citation(citation: Citation, form: CitationFormat = CitationFormat.TEXT) -> str:
    writers = {
        CitationFormat.TEXT: _text,
        CitationFormat.BIBTEX: _bibtex,
        CitationFormat.CSL: _csl,
        CitationFormat.CFF: _cff,
    }
    return writers[form](citation)


def _text(citation: Citation) -> str:
    credit = citation.credit
    links = dict.fromkeys(filter(None, (Credit(doi=credit.doi).link, credit.link)))
    sentences = (
        f"{'; '.join(citation.authors)} ({citation.day}). {citation.title}. {citation.note}."
    )
    return " ".join([sentences, *links]) + "\n"


def _bibtex(citation: Citation) -> str:
    authors = (
        ", ".join(f"{{{latex(part)}}}" for part in _parts(name)) for name in citation.authors
    )
    fields = {
        "author": " and ".join(authors),
        "title": f"{{{latex(citation.title)}}}",
        "year": str(citation.day.year),
        "date": citation.day.isoformat(),
        "note": latex(citation.note),
        "url": citation.credit.link,
        "doi": citation.credit.bare_doi,
    }
    lines = [f"  {name} = {{{value}}},\n" for name, value in fields.items() if value]
    lines.insert(3, f"  month = {_MONTHS.split()[citation.day.month - 1]},\n")
    return f"@misc{{{citation.key},\n{''.join(lines)}}}\n"


def _csl(citation: Citation) -> str:
    day = citation.day
    item = {
        "id": citation.key,
        "type": "dataset",
        "title": citation.title,
        "author": [_name(author, "family", "given", "literal") for author in citation.authors],
        "issued": {"date-parts": [[day.year, day.month, day.day]]},
        "version": citation.digest,
        "note": citation.note,
        "URL": citation.credit.link,
        "DOI": citation.credit.bare_doi,
    }
    return json_bytes([_given(item)]).decode()


def _cff(citation: Citation) -> str:
    from ruamel.yaml import YAML

    identifiers = {"Digest": citation.digest, "Signer's fingerprint": citation.signer}
    authors = dict.fromkeys(citation.authors)
    document = {
        "cff-version": "1.2.0",
        "message": "If you use this result, please cite it as below.",
        "type": "dataset",
        "title": citation.title,
        "abstract": citation.remarks.removeprefix("; "),
        "authors": [_name(author, "family-names", "given-names", "name") for author in authors],
        "date-released": citation.day.isoformat(),
        "identifiers": [
            {"type": "other", "value": value, "description": description}
            for description, value in _given(identifiers).items()
        ],
        "url": citation.credit.link,
        "doi": citation.credit.bare_doi,
    }
    yaml, text = YAML(), io.StringIO()
    yaml.width = 1000
    yaml.dump(_given(document), text)
    return text.getvalue()


def _parts(name: str) -> list[str]:
    parts = [part.strip() for part in name.split(",")]
    return parts if len(parts) == 2 and all(parts) else [name]


def _name(name: str, family: str, given: str, whole: str) -> dict[str, str]:
    parts = _parts(name)
    return dict(zip((family, given) if parts[1:] else (whole,), parts, strict=True))


def _given(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value}
