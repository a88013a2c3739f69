"""`compare`"""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from solbench_repro.choices import Time
from solbench_repro.cli import gating, published, signers, terminal
from solbench_repro.errors import InputError, NotComparableError

if TYPE_CHECKING:
    from collections.abc import Iterator

    from solbench_repro.record.claims import Published
    from solbench_repro.review.comparing import Comparison, Contrast


def compare(
    base: Annotated[
        Path, typer.Argument(metavar="BUNDLE", help="The base, an archive of them, or a record.")
    ],
    others: Annotated[
        list[Path], typer.Argument(metavar="BUNDLE...", help="Each is set against it.")
    ],
    signer: signers.SignersOrKeys = None,
    any_signer: signers.AnySigner = False,
    identity: signers.Identity = None,
    revoked: signers.Revoked = None,
    fail_if_slower: gating.FailIfSlower = None,
    time: Annotated[
        Time | None, typer.Option(help="Lead with this time, and fail by it alone.")
    ] = None,
    markdown: gating.Markdown = False,
    as_json: terminal.Json = False,
    verbose: terminal.Verbose = False,
) -> None:
    """Give latency ratios with their intervals, and list what differs between the set-ups.

    A ratio above 1 is slower than the base. It exits 4 if two are not comparable.

    \b
    Examples:
      solbench-repro compare main.zip branch.zip --fail-if-slower 3
      solbench-repro compare main.zip branch.zip --markdown > comment.md
    """
    from solbench_repro.bundle import Bundle, read_bundles
    from solbench_repro.cli.verdicts import print_comparison
    from solbench_repro.review import claim_comparing, comparing

    gating.check_options(fail_if_slower, markdown, as_json)
    trust = signers.trust(signer, any_signer, None, identity, revoked)

    def read(paths: list[Path]) -> "Iterator[Bundle | Published]":
        for path in paths:
            records = published.in_call_time(published.published_in(path))
            if records and markdown:
                raise InputError(f"{path} is a published record, not a bundle. Drop --markdown.")
            if records and (time == Time.DEVICE or (fail_if_slower is not None and not time)):
                raise InputError(f"{path} has only its author's call times. Pass --time call.")
            yield from records or read_bundles([path], trust)

    bases = comparing.Bases(read([base]))
    reports, exit_codes = [], []
    left_out = set(bases.problems)
    for other in read(others):
        fitting = bases.find(other)
        if fitting is None:
            terminal.say(f"{base} has no bundle for {comparing.names_of(other)[0]}.", "yellow")
            exit_codes.append(NotComparableError.exit_code)
            continue
        left_out.discard(comparing.names_of(fitting)[0])
        if not (isinstance(fitting, Bundle) and isinstance(other, Bundle)):
            claimed = claim_comparing.compare_claim(fitting, other)
            reports.append(published.claim_comparison_json(claimed))
            if not as_json:
                published.print_claim_comparison(claimed)
            if claimed.obstacles:
                exit_codes.append(NotComparableError.exit_code)
            elif fail_if_slower is not None and claimed.is_slower_by(fail_if_slower / 100):
                words = f"is over {fail_if_slower:g}% slower, or now fails."
                terminal.say(f"{other.path} {words}", "red")
                exit_codes.append(1)
            continue
        comparison = comparing.compare(fitting, other, time)
        reports.append(_as_json(comparison))
        code, words = gating.judge(comparison, fail_if_slower)
        if markdown:
            gating.print_markdown(comparison, words)
        elif not as_json:
            print_comparison(comparison)
        gating.say_refusal(comparison, code, words)
        exit_codes.append(code)
    if left_out:
        names = ", ".join(sorted(left_out))
        terminal.say(f"Only {base} has a bundle for these, so none was compared: {names}", "yellow")
    if as_json:
        terminal.result_json(reports)
    raise typer.Exit(min(filter(None, exit_codes), default=0))


def _as_json(comparison: "Comparison") -> dict[str, Any]:
    from solbench_repro.bundle.caveats import Caveats
    from solbench_repro.record.peaks import peak_facts
    from solbench_repro.record.timing import timing_label

    sides = {"base": comparison.base, "other": comparison.other}
    return {
        **{
            name: {"bundle": str(it.path), "digest": it.digest, "caveats": Caveats(it).phrases()}
            for name, it in sides.items()
        },
        "time": comparison.time,
        "obstacles": comparison.obstacles,
        "remarks": comparison.remarks,
        "workloads": [
            {
                "workload": pair.label,
                "base_ns": pair.base.latency and pair.base.latency.ns,
                "other_ns": pair.other.latency and pair.other.latency.ns,
                "base_timing": timing_label(pair.base),
                "other_timing": timing_label(pair.other),
                **asdict(pair.contrast),
                "base_device_ns": pair.base.device and pair.base.device.ns,
                "other_device_ns": pair.other.device and pair.other.device.ns,
                **_of_device(pair.device),
                **peak_facts(pair.base, "base_"),
                **peak_facts(pair.other, "other_"),
                "base_forward_ns": pair.base.forward_ns_of(Time.CALL),
                "other_forward_ns": pair.other.forward_ns_of(Time.CALL),
                "base_forward_device_ns": pair.base.forward_ns_of(Time.DEVICE),
                "other_forward_device_ns": pair.other.forward_ns_of(Time.DEVICE),
            }
            for pair in comparison.workloads
        ],
        "suite": comparison.suite
        and asdict(comparison.suite) | _of_device(comparison.device_suite),
        "differences": [asdict(difference) for difference in comparison.differences],
    }


def _of_device(contrast: "Contrast | None") -> dict[str, Any]:
    return {
        "device_ratio": contrast and contrast.latency_ratio,
        "device_ratio95": contrast and contrast.latency_ratio95,
        "device_reading": contrast and contrast.reading,
    }
