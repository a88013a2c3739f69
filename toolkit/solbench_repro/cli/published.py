"""Published records at the command line: opening them, and what each command says of one."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from solbench_repro.choices import ProtocolName
from solbench_repro.cli import terminal
from solbench_repro.errors import InputError, UnknownSignerError

if TYPE_CHECKING:
    from solbench_repro.record.claims import Published
    from solbench_repro.review.claim_comparing import ClaimComparison, ComparedResult

ClaimNumber = Annotated[
    int | None,
    typer.Option("--claim", metavar="N", min=0, help="Of a record with several: as `show` counts."),
]
_MAX_LISTED = 8


def published_in(path: Path, signer: Sequence[str] | None = None) -> "list[Published]":
    """Empty for what must be opened as a bundle. A record meets no `signer` that is asked for."""
    from solbench_repro.bundle.members import is_loose_file

    if not is_loose_file(path):
        return []
    from solbench_repro.record.claim_files import read_claims

    found = read_claims(path)
    if signer:
        raise UnknownSignerError(f"{path} is a published record, which is unsigned. Drop --signer.")
    return found


def in_call_time(found: "list[Published]") -> "list[Published]":
    """Our own submissions give each result in both times."""
    return [it for it in found if it.claim.protocol != ProtocolName.REPLAY] or found


def choose_claim(path: Path, found: "list[Published]", number: int | None) -> "Published | None":
    if number is not None:
        if number >= len(found):
            holds = f"claims 0 to {len(found) - 1}" if found else "no published record"
            raise InputError(f"{path} holds {holds}. Mend or drop --claim {number}.")
        return found[number]
    choices = in_call_time(found)
    if choices[1:]:
        listed = "; ".join(
            f"{n} is {it.claim.solution} on {it.claim.problem}"
            for n, it in enumerate(found[:_MAX_LISTED])
        )
        raise InputError(
            f"{path} holds {len(found)} claims, which `show` lists: {listed}. "
            "Name one with --claim N."
        )
    return choices[0] if choices else None


def print_records(found: "list[Published]", *, with_results: bool) -> None:
    from solbench_repro.cli.tables import print_table
    from solbench_repro.publish import published

    for number, record in enumerate(found):
        claim = record.claim
        facts = [
            ("Claim", f"{number} of 0 to {len(found) - 1}" if found[1:] else "", ""),
            ("Digest", claim.digest, ""),
            ("Signer", f"none: a {published.SOURCE_WORDS[claim.source]} is unsigned", "yellow"),
            ("Kernel", f"{claim.solution} on {claim.problem}, {claim.day}", ""),
            ("Set-up", published.claim_conditions(claim), ""),
            ("Software", ", ".join(map(" ".join, record.software.items())), ""),
            ("Claims", published.claim_words(claim), ""),
            ("Checked", _checked(record), ""),
            ("Omits", ", ".join(record.omissions), "yellow"),
            *(("Remark", words, "yellow") for words in record.remarks),
        ]
        for heading, words, style in facts:
            if words:
                terminal.fact(heading, words, style=style, pad=terminal.DIGEST_HEADING_WIDTH)
        if with_results:
            print_table(published.record_table(record))


def _checked(record: "Published") -> str:
    if record.claim.source == "traces":
        return "its form alone, since traces carry no digest"
    return "that each run names the digests of the protocol and the environment beside it"


def record_json(record: "Published") -> dict[str, Any]:
    from solbench_repro.publish.published import claimed_ns

    fields = record.claim.model_dump(mode="json")
    for workload, name in zip(fields["workloads"], record.names, strict=True):
        workload["label"] = name.label
    return fields | {
        "latency_ns": claimed_ns(record.claim),
        "software": dict(record.software),
        "omits": record.omissions,
        "remarks": record.remarks,
    }


def records_json(path: Path, found: "list[Published]") -> dict[str, Any]:
    return {"record": str(path), "signer": None, "claims": [*map(record_json, found)]}


def print_claim_comparison(comparison: "ClaimComparison") -> None:
    from solbench_repro.cli.tables import print_table
    from solbench_repro.publish.published import latency_figure
    from solbench_repro.publish.tables import SUITE_LABEL, Table
    from solbench_repro.record.wording import ratio_figures
    from solbench_repro.review.comparing import names_of

    def cells(result: "ComparedResult") -> list[str]:
        contrast, sides = result.contrast, zip(result.latencies_ns, result.statuses, strict=True)
        return [
            result.label or SUITE_LABEL,
            *(latency_figure(ns) or status for ns, status in sides),
            *ratio_figures(contrast.latency_ratio, contrast.latency_ratio95),
            "unsure (no interval)" if contrast.reading == "unsure" else contrast.reading,
        ]

    sides = _sides_json(comparison)
    for name, side in (("base", comparison.base), ("other", comparison.other)):
        problem, solution = names_of(side)
        terminal.result(f"{name.title():<5} {side.path}: {solution} on {problem}")
        if words := "; ".join(sides[name]["caveats"]):
            terminal.result(f"      {words}")
    results = list(comparison.workloads)
    if comparison.suite and len(results) != 1:
        results.append(comparison.suite)
    if results:
        headings = ["Call time", "Base", "Other", "Ratio", "95% interval", ""]
        print_table(Table(headings, "lrrrrl", [*map(cells, results)]))
    terminal.result(_ONE_TRIAL, "yellow")
    if comparison.obstacles:
        terminal.result(f"Not comparable: {' and '.join(comparison.obstacles)}.", "bold yellow")


_ONE_TRIAL = "A record has no samples. It counts as one trial, as noisy as one of a bundle's."


def claim_comparison_json(comparison: "ClaimComparison") -> dict[str, Any]:
    def fields(result: "ComparedResult") -> dict[str, Any]:
        base_ns, other_ns = result.latencies_ns
        return {"base_ns": base_ns, "other_ns": other_ns, **asdict(result.contrast)}

    return {
        **_sides_json(comparison),
        "time": "call",
        "obstacles": comparison.obstacles,
        "remarks": [_ONE_TRIAL],
        "workloads": [{"workload": it.label, **fields(it)} for it in comparison.workloads],
        "suite": comparison.suite and fields(comparison.suite),
    }


def _sides_json(comparison: "ClaimComparison") -> dict[str, dict[str, Any]]:
    from solbench_repro.bundle import Bundle
    from solbench_repro.bundle.caveats import Caveats

    return {
        name: {"bundle": str(it.path), "digest": it.digest, "caveats": Caveats(it).phrases()}
        if isinstance(it, Bundle)
        else {
            "record": str(it.path),
            "digest": it.digest,
            "caveats": ["an unsigned record", *it.remarks],
        }
        for name, it in (("base", comparison.base), ("other", comparison.other))
    }
