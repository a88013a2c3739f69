"""`verify` and `show`"""

import re
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from solbench_repro.choices import Requirement, Time
from solbench_repro.cli import outputs, published, signers, terminal
from solbench_repro.errors import InputError, SolbenchError, UnknownSignerError

if TYPE_CHECKING:
    from collections.abc import Iterable

    from solbench_repro.bundle import Archive, Bundle
    from solbench_repro.bundle.outcomes import Outcome
    from solbench_repro.publish.entries import Result
    from solbench_repro.record.claims import Published

# As many as a table's caption gives.
_DIGEST = "[0-9a-f]{12,64}"


def verify(
    bundles: Annotated[
        list[Path],
        typer.Argument(metavar="BUNDLE...", help="Bundles, archives or published records."),
    ],
    signer: signers.SignersOrKeys = None,
    any_signer: signers.AnySigner = False,
    identity: signers.Identity = None,
    revoked: signers.Revoked = None,
    timestamp_root: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Require a timestamp under this root certificate."),
    ] = None,
    problem: Annotated[
        Path | None,
        typer.Option(
            metavar="PATH", help="Exit 1 unless it ran all of this problem, or this tree's."
        ),
    ] = None,
    source: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            help="Exit 1 unless its sources are those of a kernel in this checkout. It may also "
            "be one kernel, as FILE or FILE::FUNCTION.",
        ),
    ] = None,
    digest: Annotated[
        str | None,
        typer.Option(metavar="SHA256", help="Exit 1 unless its digest is this, or begins so."),
    ] = None,
    require: outputs.Require = None,
    table: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="FILE",
            help="Exit 1 unless this exported table or macro file fits. May be repeated.",
        ),
    ] = None,
    as_json: terminal.Json = False,
    verbose: terminal.Verbose = False,
) -> None:
    """Check bundles: the signature, every file, and every claim against the evidence.

    It needs no GPU, Docker, torch or network, and runs nothing from the bundle. Without --signer,
    only your own key is trusted. A published record is unsigned, and so exits 4.

    \b
    Examples:
      solbench-repro verify result.zip --signer author.pub
      solbench-repro verify result.zip --signer allowed_signers --problem mine --require witnessed
      solbench-repro verify result.zip --signer allowed_signers --source .
      solbench-repro verify artifact.zip --signer author.pub --table table.tex
    """
    from solbench_repro.bundle import Archive, verify_path
    from solbench_repro.cli.bundle_facts import print_facts, summary
    from solbench_repro.cli.campaign_summary import print_caveats

    trust = signers.trust(signer, any_signer, timestamp_root, identity, revoked)
    wanted = None if digest is None else digest.strip().lower().removeprefix("sha256:")
    if wanted is not None and not re.fullmatch(_DIGEST, wanted):
        raise InputError(f"--digest {digest} is not 12 to 64 hexadecimal digits. Copy it again.")
    own_sources = None
    if source:
        from solbench_repro.review.own_sources import OwnSources

        own_sources = OwnSources(source)
    reports, exit_codes, intact = [], [], 0
    results: list[Result] = []

    def collect(result: "Bundle | Outcome") -> None:
        if table:
            from solbench_repro.publish.entries import entry_of

            results.append(entry_of(result))

    for path in bundles:
        try:
            if records := published.published_in(path):
                faults = _record_mismatches(records, problem, wanted, bool(require or table))
                if source:
                    faults.append(f"{path} has no sources to hold against {source}.")
                reports.append(_report_records(path, records, faults, as_json))
                exit_codes.append(1 if faults else UnknownSignerError.exit_code)
                continue
            found = verify_path(path, trust, collect=collect)
            mismatches = _mismatches(found, problem, wanted, require)
            kernels = [*map(own_sources.find, _bundles_in(found))] if own_sources else []
            mismatches += [it for it in kernels if isinstance(it, str)]
        except SolbenchError as error:
            terminal.report(error)
            exit_codes.append(error.exit_code)
            reports.append({"bundle": str(path), "verified": False, "error": str(error)})
            continue
        intact += 1
        principals = trust.principals(found.signer, found.timestamp)
        if as_json:
            checked: dict[str, Any] = {"verified": not mismatches, "mismatches": mismatches}
            if source:
                checked["sources"] = [str(it) for it in kernels if isinstance(it, Path)]
            reports.append(checked | summary(found) | {"principals": principals})
        else:
            heading = (
                ("Intact, but not as required:", "red") if mismatches else ("Verified", "green")
            )
            if intact > 1:
                terminal.result("")
            terminal.result(f"{heading[0]} {path}", heading[1])
            remark = "not checked: --any-signer" if any_signer else ", ".join(principals)
            print_facts(found, remark and f" ({remark})")
            if problem and not mismatches:
                terminal.fact("Your copy", f"{problem} is what was run")
            for kernel in () if mismatches else dict.fromkeys(kernels):
                terminal.result(f"Sources   {kernel} is what was run")
            if isinstance(found, Archive):
                print_caveats(found.outcomes, terminal.stdout)
        for words in mismatches:
            terminal.say(f"mismatch: {words}", "red")
            exit_codes.append(1)
    if table and intact == len(bundles):
        checked_tables = _check_tables(table, results, as_json)
        reports += checked_tables
        exit_codes += [1 for report in checked_tables if not report["verified"]]
    if as_json:
        terminal.result_json(reports)
    # Damage outranks an unknown signer.
    raise typer.Exit(min(exit_codes, default=0))


def _record_mismatches(
    records: "list[Published]", problem: Path | None, digest: str | None, needs_samples: bool
) -> list[str]:
    path, faults = records[0].path, []
    if digest and not any(it.digest.startswith(f"sha256:{digest}") for it in records):
        faults.append(f"{path} has no claim with the digest {digest}.")
    if needs_samples:
        faults.append(f"{path} has no evidence, so it meets no --require and bears no table out.")
    for record in records if problem else ():
        from solbench_repro.review.claim_reruns import claimed_problem

        try:
            if claimed_problem(record, problem)[0].listed_workloads:
                faults.append(f"{path} is of only some of the workloads in {problem}.")
        except InputError as error:
            faults.append(str(error))
    return list(dict.fromkeys(faults))


def _report_records(
    path: Path, records: "list[Published]", mismatches: list[str], as_json: bool
) -> dict[str, Any]:
    if not as_json:
        terminal.result(f"Consistent, but unsigned: {path}", "yellow")
        published.print_records(records, with_results=False)
    for words in mismatches:
        terminal.say(f"mismatch: {words}", "red")
    terminal.say(
        f"Nothing shows who wrote {path}, or that it is true. To test it, rerun it with "
        "`reproduce` and --solution FILE."
    )
    return {"verified": False, "mismatches": mismatches} | published.records_json(path, records)


def _check_tables(
    tables: list[Path], results: "list[Result]", as_json: bool
) -> list[dict[str, Any]]:
    from solbench_repro.publish.marks import some_of
    from solbench_repro.publish.table_checks import check_table

    reports = []
    for path in tables:
        check = check_table(path, results)
        reports.append({"table": str(path), "verified": not check.mismatches, **asdict(check)})
        for words in check.mismatches:
            terminal.say(f"mismatch: {words}", "red")
        if as_json:
            continue
        if check.mismatches:
            terminal.result(f"Table     {path} does NOT say what the bundles say", "red")
            continue
        terminal.result(f"Table     {path} says what the bundles say", "green")
        if check.left_out:
            terminal.fact("", f"It leaves out {some_of(check.left_out)}", style="yellow")
        for words in check.remarks:
            terminal.fact("", words, style="yellow")
    return reports


def _mismatches(
    found: "Bundle | Archive",
    problem: Path | None,
    digest: str | None,
    require: list[Requirement] | None,
) -> list[str]:
    from solbench_repro.bundle import Bundle
    from solbench_repro.record.requirements import unmet

    faults = []
    if digest and not found.digest.startswith(f"sha256:{digest}"):
        faults.append(f"{found.path} has the digest {found.digest}, not {digest}.")
    if isinstance(found, Bundle):
        faults += [f"{found.path}: {words}" for words in unmet(require, found.record.evidence)]
    else:
        run = [item for item in found.outcomes if item.state != "skipped"]
        faults += [words for item in run for words in item.unmet(require)]
    if problem:
        from solbench_repro.review.own_copies import OwnCopies

        faults += filter(None, map(OwnCopies(problem, scripts=True).mismatch, _bundles_in(found)))
    return faults


def _bundles_in(found: "Bundle | Archive") -> "Iterable[Bundle]":
    from solbench_repro.bundle import Bundle, Trust, read_bundles

    return [found] if isinstance(found, Bundle) else read_bundles([found.path], Trust.any_signer())


def show(
    bundle: Annotated[
        Path, typer.Argument(help="Or a campaign, an archive or a published record.")
    ],
    source: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help="Write the kernel and the reference here, as plain files."
        ),
    ] = None,
    time: outputs.LeadingTime = None,
    force: outputs.Force = False,
    as_json: terminal.Json = False,
    verbose: terminal.Verbose = False,
) -> None:
    """Print a bundle's results and set-up. A damaged one is refused; any signer is shown.

    \b
    Examples:
      solbench-repro show result.zip
      solbench-repro show result.zip --source code
    """
    from solbench_repro.bundle import Archive, Trust, verify_path
    from solbench_repro.cli.bundle_facts import details, print_facts, summary
    from solbench_repro.cli.campaign_summary import print_outcomes
    from solbench_repro.publish.copies import write_sources

    if records := published.published_in(bundle):
        if source:
            raise InputError(f"{bundle} is a published record, with no code. Drop --source.")
        if as_json:
            terminal.result_json(published.records_json(bundle, records))
        else:
            published.print_records(records, with_results=True)
        return
    opened = verify_path(bundle, Trust.any_signer())
    if source:
        if isinstance(opened, Archive):
            raise InputError(f"{bundle} holds several bundles. For --source, name one of them.")
        for path in write_sources(opened, source, overwrite=force):
            terminal.say(f"Wrote {path}")
    if as_json:
        more = {} if isinstance(opened, Archive) else details(opened)
        terminal.result_json(summary(opened) | more)
        return
    is_own = Trust.own_key().accepts(opened.signer)
    print_facts(opened, " (your key)" if is_own else " (not checked: use verify --signer)")
    if not isinstance(opened, Archive):
        _print_bundle(opened, time)
    elif opened.outcomes:
        print_outcomes(opened.outcomes, terminal.stdout, time=time, in_full=True)


def _print_bundle(bundle: "Bundle", time: Time | None) -> None:
    from solbench_repro.cli.run_tables import RunTables
    from solbench_repro.cli.verdicts import print_replication

    record, setup = bundle.record, bundle.predicate.setup
    software = {"torch": setup.software.torch, **setup.software.libraries}
    if setup.gpu:
        software["driver"] = setup.gpu.driver
    fact = partial(terminal.fact, pad=terminal.DIGEST_HEADING_WIDTH)
    terminal.result("")
    fact("Software", ", ".join(f"{name} {v}" for name, v in software.items()))
    if image := setup.runtime.image:
        fact("Image", " ".join(filter(None, (image.name, image.digest))))
    if setup.distributions:
        fact("Imports", ", ".join(map(str, setup.distributions)))
    for number, name in enumerate(record.solution.files if record.solution else ()):
        fact("" if number else "Sources", name)
    tables = RunTables(record.labels, record.evidence, record.logs, record.yardsticks, setup, time)
    tables.print_results(terminal.stdout, in_full=True)
    if bundle.replication:
        terminal.result("")
        print_replication(bundle, in_full=True)
