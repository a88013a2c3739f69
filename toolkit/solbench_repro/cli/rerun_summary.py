"""The few lines that end the rerun of a campaign or an archive, for a reviewer to paste."""

from solbench_repro import __version__
from solbench_repro.bundle import Archive, Trust, verify_bundle
from solbench_repro.bundle.caveats import Caveats
from solbench_repro.campaign import Campaign
from solbench_repro.choices import Time
from solbench_repro.cli import terminal
from solbench_repro.cli.campaigns import result_word, tally
from solbench_repro.publish.marks import some_of
from solbench_repro.record.equivalence import has_two_times
from solbench_repro.record.wording import conditions, count, joint_conditions

_SAID_OTHERWISE = ("failed", "timing", "verdict")


def print_summary(original: Archive, rerun: Campaign, margin: float, seed: int | None) -> None:
    """It holds no path of this machine."""
    outcomes, total = rerun.outcomes, len(original.predicate.bundles)
    setups, signers, has_both = {}, set(), False
    ratios: dict[Time, list[float]] = {time: [] for time in Time}
    times = set()
    caveats: list[str] = []
    for slot in filter(None, (outcome.bundle for outcome in outcomes)):
        bundle = verify_bundle(rerun.folder / slot, Trust.any_signer())
        assert bundle.original and bundle.replication
        setups[conditions(bundle.predicate.setup)] = bundle.predicate.setup
        signers.add(bundle.signer)
        phrases = Caveats(bundle).phrases_by_kind().items()
        caveats += (words for kind, words in phrases if kind not in _SAID_OTHERWISE)
        for one, two in zip(bundle.original.evidence, bundle.record.evidence, strict=True):
            has_both |= has_two_times([one, two])
            for time, found in ratios.items():
                if (before := one.latency_of(time)) and (after := two.latency_of(time)):
                    found.append(after.ns / before.ns)
        times.add(bundle.replication.time)
    spans = (
        {"Device": ratios[Time.DEVICE], "Call": ratios[Time.CALL]}
        if has_both
        else {"Latency": ratios[Time.CALL]}
    )
    drawn = "at random" if seed is None else f"with the seed {seed}"
    reused = sum(it.state == "reused" for it in outcomes)
    others = [it for it in outcomes if it.verdict != "reproduced"]
    facts = {
        "Title": original.predicate.title,
        "Authors": "; ".join(original.authorship.authors),
        "Original": f"{original.digest} signed by {original.signer}",
        "Rerun": f"{len(outcomes)} of {count(total, 'bundle')}"
        + (f", drawn {drawn}" if len(outcomes) < total else "")
        + (f"; {reused} reused from an earlier rerun" if reused else ""),
        "Set-up": some_of(joint_conditions(setups.values())),
        "Verdict": f"{tally(map(result_word, outcomes))}, with a margin of {100 * margin:g}%"
        + "".join(f" in {time} time" for time in times if time and has_both),
        "Except": "; ".join(f"{it.solution} on {it.problem} ({result_word(it)})" for it in others),
        **{heading: _span(found) for heading, found in spans.items() if found},
        "Timing": tally(outcome.timing for outcome in outcomes),
        "Caveats": some_of(caveats),
        "Record": signers and f"{rerun.digest} signed by {some_of(signers)}",
    }
    terminal.result(f"Summary of a rerun with solbench-repro {__version__}", "bold")
    for heading, words in facts.items():
        if words:
            terminal.fact(heading, str(words), pad=8)


def _span(ratios: list[float]) -> str:
    workloads = count(len(ratios), "workload")
    return f"{min(ratios):.3f} to {max(ratios):.3f} times the original's, in {workloads}"
