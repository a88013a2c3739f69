"""An archive's description of itself: RO-Crate 1.1 metadata, and a page of instructions."""

import re
from collections.abc import Mapping
from typing import Any

from solbench_repro.bundle import layout
from solbench_repro.publish.citations import Citation
from solbench_repro.publish.escaping import markdown

METADATA = "ro-crate-metadata.json"
INSTRUCTIONS = "README.md"
REPORT = "report.html"
BIBTEX = "citations.bib"
CFF = "CITATION.cff"
BUNDLE_FOLDER = "bundles/"
IMAGE_FOLDER = "images/"

_PROFILE = "https://w3id.org/ro/crate/1.1"
_MEDIA_TYPES = {
    "bib": "application/x-bibtex",
    "cff": "application/yaml",
    "html": "text/html",
    "json": "application/json",
    "md": "text/markdown",
    "pub": "application/x-pem-file",
    "tar": "application/x-tar",
    "zip": "application/zip",
}
_OWN_FILES = {
    INSTRUCTIONS: "How to check and rerun the results",
    REPORT: "The results, with plots and sources",
    BIBTEX: "A citation of each bundle",
    CFF: "A citation of the whole",
    layout.ENVELOPE: "The signed index of every other file",
    layout.SIGNER: "The public key of the index's signer",
}


def crate_metadata(
    citation: Citation, licence: str | None, descriptions: Mapping[str, str]
) -> dict[str, Any]:
    """`descriptions` are those of the bundles and the images, by their files."""
    files = [
        {
            "@id": name,
            "@type": "File",
            "name": description,
            "encodingFormat": _MEDIA_TYPES[name.rpartition(".")[2]],
        }
        for name, description in {**_OWN_FILES, **descriptions}.items()
    ]
    people = [
        {"@id": f"#author-{number}", "@type": "Person", "name": name}
        for number, name in enumerate(citation.authors, 1)
    ]
    terms = _licence(licence)
    root = {
        "@id": "./",
        "@type": "Dataset",
        "name": citation.title,
        "description": f"Signed kernel evaluations, made with solbench-repro. See {INSTRUCTIONS}.",
        "datePublished": citation.day.isoformat(),
        "license": {"@id": terms["@id"]},
        "author": [{"@id": person["@id"]} for person in people],
        "hasPart": [{"@id": file["@id"]} for file in files],
    }
    if citation.credit.link:
        root["url"] = citation.credit.link
    if citation.credit.bare_doi:
        root["identifier"] = f"https://doi.org/{citation.credit.bare_doi}"
    descriptor = {
        "@id": METADATA,
        "@type": "CreativeWork",
        "conformsTo": {"@id": _PROFILE},
        "about": {"@id": "./"},
    }
    return {"@context": f"{_PROFILE}/context", "@graph": [descriptor, root, terms, *people, *files]}


def instructions(citation: Citation, signers: list[str], images: Mapping[str, str]) -> str:
    """`images` are the digests of the saved images, by their files."""
    trusted = " ".join(
        f"--signer {signer}" for signer in dict.fromkeys([citation.signer, *signers])
    )
    loading = "".join(
        f"    solbench-repro image load {name} --digest {digest}\n"
        for name, digest in images.items()
    )
    if loading:
        loading = (
            "\nThe images are included. Load them first, with `docker load -i FILE` for one that "
            f"solbench-repro did not build:\n\n{loading}"
        )
    return f"""\
# {markdown(citation.title)}

Signed kernel evaluations, made with solbench-repro. Open `{REPORT}` to read them.

## Check

Confirm each fingerprint with its owner: a copy in here proves nothing. Then run this on the zip
file or the unpacked folder. It needs no GPU, and runs nothing from the archive.

    solbench-repro verify ARCHIVE {trusted}

## Rerun

On the GPU that a bundle names, with Docker. Write the result outside this folder, since the
signed index allows no further file.

    solbench-repro reproduce ARCHIVE/{BUNDLE_FOLDER}NAME.zip {trusted}
{loading}
## Cite

`{CFF}` cites the whole, and `{BIBTEX}` each bundle.
`solbench-repro cite ARCHIVE` gives a citation with the archive's own digest.
"""


def _licence(licence: str | None) -> dict[str, str]:
    address = "#licence"
    if licence and re.fullmatch(r"https?://\S+", licence):
        address = licence
    elif licence and re.fullmatch(r"[A-Za-z0-9.+-]+", licence):
        address = f"https://spdx.org/licenses/{licence}"
    return {
        "@id": address,
        "@type": "CreativeWork",
        "name": licence or "No licence is stated",
        "description": "Each problem, solution and image keeps the terms that it came with.",
    }
