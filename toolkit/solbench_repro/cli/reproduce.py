"""`reproduce`"""

import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from solbench_repro.choices import Time
from solbench_repro.cli import campaigns, published, signers, terminal
from solbench_repro.cli.keygen import signing_key
from solbench_repro.cli.machine import MeasuringGroup
from solbench_repro.cli.outputs import SigningGroup
from solbench_repro.errors import InputError

if TYPE_CHECKING:
    from solbench_repro.bundle import Bundle
    from solbench_repro.cli.progress import TerminalReporter
    from solbench_repro.image.locks import LockedRecipe
    from solbench_repro.record.claims import Published


def reproduce(
    *,
    original: Annotated[
        Path,
        typer.Argument(metavar="BUNDLE", help="Or a campaign, an archive or a published record."),
    ],
    signer: signers.Signers = None,
    any_signer: signers.AnySigner = False,
    identity: signers.Identity = None,
    revoked: signers.Revoked = None,
    margin: Annotated[
        float, typer.Option(metavar="PERCENT", help="How far a latency may be off.")
    ] = 5,
    time: Annotated[
        Time | None, typer.Option(help="What the verdict rests on. Default: device, on a GPU.")
    ] = None,
    trials: Annotated[
        int | None,
        typer.Option(metavar="N", help="Default: 5 to 20, or the original's --trials if over 5."),
    ] = None,
    problem: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Your copy of a problem that it lacks, or a tree."),
    ] = None,
    solution: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A record's kernel, or a withheld solution.")
    ] = None,
    claim: published.ClaimNumber = None,
    axis: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=V1,V2,...", help="With --problem: a format 1 original's --axis."
        ),
    ] = None,
    sample: Annotated[
        int | None, typer.Option(metavar="N", help="Of a campaign: only this many, at random.")
    ] = None,
    seed: Annotated[
        int | None, typer.Option(metavar="N", help="Draws the same sample again.")
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="For a campaign's replications. Default: NAME-rerun."),
    ] = None,
    build: Annotated[
        bool, typer.Option("--build", "--yes", "-y", help="Build the bundle's own recipe unasked.")
    ] = False,
    unpinned: Annotated[
        bool, typer.Option("--unpinned", help="Natively: use this Python, not the recipe.")
    ] = False,
    machine: MeasuringGroup,
    signing: SigningGroup,
    as_json: terminal.Json = False,
    verbose: terminal.Verbose = False,
) -> None:
    """Rerun a bundle, and sign a verdict: reproduced, differs, inconclusive or not comparable.

    Image, device, protocol and clocks follow the bundle unless you name others. A stranger's code
    runs in a container.

    \b
    Examples:
      solbench-repro reproduce result.zip --signer author.pub
      solbench-repro reproduce campaign --signer author.pub --sample 10
      solbench-repro reproduce record.json --solution kernel.py
    """
    from solbench_repro.bundle import Archive, Bundle, verify_path
    from solbench_repro.cli.progress import show_progress
    from solbench_repro.problem.selection import parse_axes
    from solbench_repro.review import reproducing
    from solbench_repro.review.options import RerunOptions
    from solbench_repro.review.own_copies import OwnCopies

    options = RerunOptions(
        machine=machine.run_options(runtime=None),
        runtime=machine.runtime,
        unpinned=unpinned,
        trials=trials,
        margin=margin / 100,
        time=time,
        problem=problem,
        solution=solution,
        axes=parse_axes(axis or ()),
    )
    record = published.choose_claim(original, published.published_in(original, signer), claim)
    verified = record or verify_path(
        original, signers.trust(signer, any_signer, None, identity, revoked)
    )
    if isinstance(verified, Archive):
        from solbench_repro.campaign.reproducing import reproduce_campaign
        from solbench_repro.cli.campaign_summary import print_reruns
        from solbench_repro.cli.rerun_summary import print_summary
        from solbench_repro.cli.rerun_table import table_lines

        if signing.bundle or solution:
            raise InputError(f"{original} holds several bundles. Drop --bundle and --solution.")
        with show_progress() as reporter:
            campaign = reproduce_campaign(
                verified,
                out or Path(f"{original.resolve().stem}-rerun"),
                signing_key(signing.key),
                options,
                sample=sample,
                seed=seed,
                consent=partial(_consent, reporter, build),
                timestamp=signing.timestamp,
                reporter=reporter,
            )
        table, differs = table_lines(verified, campaign, options.margin)
        if as_json:
            terminal.result_json([outcome.summary() for outcome in campaign.outcomes])
            for line in table:
                terminal.say(line)
        else:
            print_reruns(campaign)
            print_summary(verified, campaign, options.margin, seed)
            for line in table:
                terminal.result(line)
        raise typer.Exit(1 if differs else campaigns.exit_code(campaign))
    if out or sample is not None:
        raise InputError(f"{original} is one result. Drop --sample and --out.")
    if signing.bundle and signing.bundle.exists() and signing.bundle.samefile(original):
        raise typer.BadParameter("it is the original. Name another file.", param_hint="--bundle")
    if problem and isinstance(verified, Bundle):
        found = OwnCopies(problem).fill_in(verified, options)
        options = replace(found, problem=found.problem or problem)
    own_key = signing_key(signing.key)
    named = verified.predicate if isinstance(verified, Bundle) else verified.claim
    terminal.say(f"Reproducing {named.solution} on {named.problem}", "bold")
    for words in record.remarks if record else ():
        terminal.note(f"{words}.")
    with show_progress() as reporter:
        rerun = reproducing.reproduce(
            verified,
            own_key,
            options,
            consent=partial(_consent, reporter, build),
            bundle=signing.bundle,
            overwrite=signing.force,
            timestamp=signing.timestamp,
            reporter=reporter,
        )
    _print(verified, rerun, as_json)
    assert rerun.replication
    raise typer.Exit(campaigns.VERDICT_EXIT_CODES[rerun.replication.verdict])


def _consent(reporter: "TerminalReporter", is_given: bool, locked: "LockedRecipe") -> bool:
    if is_given or not sys.stdin.isatty():
        return is_given
    with reporter.paused():
        terminal.say(
            f"The bundle brings its own recipe, {locked.recipe.name}, on {locked.lock.base}:"
        )
        terminal.quote(", ".join(f"{item.name} {item.version}" for item in locked.lock.packages))
        if locked.layer:
            terminal.say("It adds these:")
            terminal.quote(", ".join(f"{it.name} {it.version}" for it in locked.layer.wheels))
        return typer.confirm("Download these packages and build it?", err=True)


def _print(original: "Bundle | Published", rerun: "Bundle", as_json: bool) -> None:
    from dataclasses import asdict

    from solbench_repro.bundle import Bundle
    from solbench_repro.cli.tables import print_findings
    from solbench_repro.cli.verdicts import print_differences, print_replication, verdict_sentences
    from solbench_repro.publish.published import host_share, rerun_score
    from solbench_repro.record.replication import ran_other_code
    from solbench_repro.record.timing import suite_label
    from solbench_repro.review.differences import differences

    assert rerun.replication
    evidence = rerun.record.evidence
    if as_json:
        own: dict[str, object]
        if isinstance(original, Bundle):
            own = {
                "other_code": [*map(ran_other_code, original.record.evidence, evidence)],
                "differences": [asdict(it) for it in differences(original, rerun)],
                "original_timing": suite_label(original.record.evidence),
            }
        else:
            claimed = published.record_json(original)
            own = {
                "claim": claimed,
                "sol_score": rerun_score(rerun),
                "idle_share": host_share(rerun),
            }
        terminal.result_json(
            {
                **rerun.replication.model_dump(mode="json"),
                **own,
                "more_trials": rerun.replication.more_trials,
                "timing": suite_label(evidence),
                "words": " ".join(verdict_sentences(rerun)),
                "original": original.digest,
                "bundle": str(rerun.path),
                "digest": rerun.digest,
            }
        )
        return
    print_replication(rerun, in_full=terminal.is_verbose())
    print_findings(terminal.stdout, evidence, rerun.record.logs)
    if isinstance(original, Bundle):
        print_differences(differences(original, rerun))
    terminal.fact("Bundle", str(rerun.path), pad=7)
    terminal.fact("Digest", rerun.digest, pad=7)
