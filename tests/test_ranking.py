"""The order of solutions whose samples are known, and names that tell them apart."""

import io
from dataclasses import replace
from pathlib import Path

import pytest
from rich.console import Console

from solbench_repro.bundle import Trust, verify_bundle
from solbench_repro.bundle.outcomes import Outcome
from solbench_repro.cli.campaign_summary import print_outcomes
from solbench_repro.cli.rankings import standing
from solbench_repro.problem.namesakes import told_apart
from solbench_repro.review import compare, rank
from support.bundles import on_gpu, settled, slowed, write_bundle


@pytest.fixture
def timed(evaluation, key):
    def timed(name, *factors, change=lambda it: it):
        """One factor for each workload."""
        fields = [dict(slowed(evaluation, by).evidence[at]) for at, by in enumerate(factors)]
        path = write_bundle(change(settled(evaluation, fields)), key, Path(f"{name}.zip"))
        return verify_bundle(path, Trust.any_signer())

    return timed


def table(bundles):
    outcomes = [Outcome.of(f"bundles/p/{name}.zip", it, "reused") for name, it in bundles.items()]
    console = Console(file=io.StringIO())
    print_outcomes(outcomes, console, {"p": rank(bundles)}, in_full=True)
    return " ".join(console.file.getvalue().split())


def test_ranks_winners_and_ties_follow_compare(timed):
    factors = {"slow": (2, 2), "twin": (1.001, 1.001), "best": (1, 1), "narrow": (3, 0.5)}
    bundles = {name: timed(name, *own) for name, own in factors.items()}
    (ranking,) = rank(bundles | {"elsewhere": timed("elsewhere", 0.1, 0.1, change=on_gpu)})
    assert [place.name for place in ranking.places] == ["best", "twin", "narrow", "slow"]
    for place in ranking.places[1:]:
        assert place.to_first == compare(bundles["best"], bundles[place.name]).suite
    assert [(it.name, it.rivals) for it in ranking.winners] == [
        ("best", {"twin": "tie"}),
        ("narrow", {}),
    ]
    assert standing("narrow", [ranking])["workloads"] == ["slower", "winner"]
    assert standing("twin", [ranking])["to_first"]["reading"] == "tie"

    shown = table(bundles)
    assert " 2 1.001× tie 1.001× tie " in shown and " 4 2.000× slower 1.633× slower " in shown
    assert "n=2 best twin" in shown and "n=3 narrow" in shown
    assert shown.index("p best") < shown.index("p narrow") < shown.index("p slow")


def test_one_trial_ranks_but_shows_no_tie(timed):
    def one_trial(it):
        method = it.setup.method.model_copy(update={"trials": 1})
        cut = [
            dict(item, trials=item.trials[:1], reference_trials=item.reference_trials[:1])
            for item in it.evidence
        ]
        return settled(replace(it, setup=it.setup.model_copy(update={"method": method})), cut)

    shown = table(
        {name: timed(name, by, by, change=one_trial) for name, by in (("b", 2), ("a", 1))}
    )
    assert "2.000× unsure" in shown and "p all a Unsure: one trial" in shown


@pytest.mark.parametrize(
    ("files", "names"),
    [
        ("k1/kernel.py k2/kernel.py k2/other.py", "k1/kernel k2/kernel other"),
        ("runs/a/src/k.py runs/b/src/k.py", "a/src/k b/src/k"),
        ("k.py k.cu", "k k.cu"),
        ("~/k.py /srv/k.py", "home/k srv/k"),
        ("a/k.py a/../a/k.py", "k k"),
    ],
)
def test_namesakes_get_as_few_folders_as_tell_them_apart(files, names):
    paths = [Path(file).expanduser() for file in files.split()]
    assert told_apart([path.stem for path in paths], paths) == names.split()
