"""Campaigns on one host."""

import itertools
import json
import random
import shutil
import signal
import subprocess
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest

from solbench_repro.bundle import generate_key
from solbench_repro.campaign import CampaignOptions, plan_tasks, run_campaign
from solbench_repro.campaign.folder import open_folder
from solbench_repro.errors import InputError, MachineError
from solbench_repro.evaluation import RunOptions
from support.campaigns import bundles, loads, summary, write_tree
from support.problems import cli, command, in_process, wait_until

RUN = ("run", "tree", "--solution-name", "kernel.py", "--out", "out", "--trials", 1)
ON_CPU = (*RUN, "--device", "cpu")


def test_failures_stop_nothing_and_every_command_takes_the_folder():
    write_tree("L1/p1", "L1/p2", "L2/p3", "L2/p4", "L2/p5")
    Path("tree/L1/p1/kernel.py").write_text("def run(x, weight):\n    return x\n")
    Path("tree/L1/p2/definition.json").write_text("{")
    Path("tree/L2/p3/kernel.py").unlink()
    done = cli(*ON_CPU, "-o", "traces.jsonl", expect=1)
    assert "1 failed, 1 refused, 1 skipped, 2 passed" in done.stdout
    found = summary()
    assert [(one["state"], one["passed"], one["failed"]) for one in found.values()] == [
        *(("evaluated", 0, 1), ("refused", 0, 0), ("skipped", 0, 0), *[("evaluated", 1, 0)] * 2)
    ]
    assert "definition.json" in found["L1/p2"]["failure_reasons"][0]
    assert Path("traces.jsonl").read_text().count("\n") == 3

    assert "2 of 3 bundles passed" in in_process("verify", "out", expect=0).stdout
    whole = in_process("compare", "out", "out", "--json", expect=0)
    assert len(json.loads(whole.stdout)) == 3 and "Only out" not in whole.stderr
    part = in_process("compare", "out", Path("out", found["L2/p4"]["bundle"]), expect=0)
    assert "none was compared: p1, p5" in " ".join(part.stderr.split())
    assert in_process("export", "out", "--format", "csv", expect=0).stdout.count("\n") == 1 + 3
    in_process("report", "out", "-o", "r.html", expect=0)
    in_process("archive", "out", "-o", "a.zip", expect=0)
    in_process("verify", "a.zip", shutil.make_archive("zipped", "zip", base_dir="out"), expect=0)

    rerun = ("reproduce", "out", "--sample", 1, "--seed", 1, "--margin", 100_000, "--json")
    (one,) = json.loads(in_process(*rerun, expect=0).stdout)
    assert one["verdict"] == "reproduced" and json.loads(in_process(*rerun, expect=0).stdout) == [
        one
    ]
    assert bundles("out-rerun")[0].original.digest == found[one["problem"]]["digest"]

    stricter = ("--margin", 99_999, "--runtime", "docker", "--image", "absent.toml")
    in_process("reproduce", "out", "--sample", 1, "--seed", 1, *stricter, expect=1)
    (refused,) = json.loads(Path("out-rerun/summary.json").read_text())
    assert refused["state"] == "refused" and not list(Path("out-rerun").rglob("*.zip"))
    assert len(list(Path("out-rerun/.campaign/superseded").rglob("*.bundle"))) == 1

    Path("out", found["L2/p4"]["bundle"]).unlink()
    assert "L2/p4/kernel.zip is missing" in in_process("verify", "out", expect=1).stderr


def test_a_campaign_without_a_bundle_passes_no_comparison_or_rerun(bundle):
    write_tree("p1")
    Path("tree/p1/definition.json").write_text("{")
    in_process(*ON_CPU, expect=1)
    assert json.loads(in_process("show", "out", "--json", expect=0).stdout)["passed"] is False
    for arguments in [
        ("compare", "out", bundle),
        ("compare", bundle, "out", "--fail-if-slower", 1),
        ("report", "out", "-o", "r.html"),
        ("reproduce", "out"),
    ]:
        assert "out holds no bundle" in in_process(*arguments, "--any-signer", expect=2).stderr
    assert not Path("out-rerun").exists()


def test_a_result_is_reused_only_while_nothing_has_changed(key):
    write_tree("p1", "p2")
    options = CampaignOptions(run=RunOptions(device="cpu", trials=1))

    def states(options=options, key=key, **plan):
        tasks = plan_tasks(["tree"], solution_names=["kernel.py"], **plan)
        campaign = run_campaign(tasks, Path("out"), key, options)
        assert len(list(Path("out").rglob("*.zip"))) == len(bundles())
        return [outcome.state for outcome in campaign.outcomes], campaign.digest

    _, digest = states()
    assert states() == (["reused"] * 2, digest) and states(limit=1) == (["reused"], digest)
    with Path("tree/p2/kernel.py").open("a") as kernel:
        kernel.write("# faster\n")
    damaged = Path("out/bundles/p1/kernel.zip")
    damaged.write_bytes(damaged.read_bytes()[:-100])
    assert states()[0] == ["evaluated"] * 2
    assert len(list(Path("out/.campaign/superseded").rglob("*.bundle"))) == 2

    stricter = replace(options, run=replace(options.run, strict=True))
    assert states(stricter, limit=1)[0] == ["evaluated"] and len(bundles()) == 2
    with pytest.raises(InputError, match="name that key"):
        states(stricter, other := generate_key(Path("other")), limit=1)
    assert states(replace(stricter, rerun=True), other, limit=1)[0] == ["evaluated"]
    # --strict loads a solution once more.
    assert loads() == {"p1": 6, "p2": 2}


def test_killed_at_random_moments_it_repeats_no_finished_work():
    write_tree(*(f"p{number}" for number in range(6)))
    # On a machine of any speed, the first problem is finished by then and the last is not.
    first, gate = Path("out/bundles/p0/kernel.zip"), Path("gate").absolute()
    with Path("tree/p5/kernel.py").open("a") as kernel:
        kernel.write(f"while not pathlib.Path({str(gate)!r}).exists(): time.sleep(0.05)\n")
    chance, finished = random.Random(7), {}
    for number in [signal.SIGKILL, signal.SIGINT, signal.SIGKILL, signal.SIGTERM, signal.SIGKILL]:
        before = loads().total()
        with subprocess.Popen(command(*ON_CPU), stderr=subprocess.DEVNULL) as process:
            wait_until(first.exists)
            # A solution is loaded shortly before its bundle is written and the next judge starts.
            wait_until(lambda: loads().total() > before or process.poll() is not None)  # noqa: B023
            with suppress(subprocess.TimeoutExpired):
                process.wait(chance.uniform(0, 1) ** 2)
            process.send_signal(number)
        for path in Path("out").glob("bundles/*/kernel.zip"):
            finished.setdefault(path, (path.read_bytes(), loads()[path.parent.name]))
    assert 0 < len(finished) < 6 and "unfinished" in cli("verify", "out", expect=2).stderr

    gate.touch()
    cli(*ON_CPU, expect=0)
    assert sorted(bundle.predicate.problem for bundle in bundles()) == [f"p{n}" for n in range(6)]
    assert len(list(Path("out").rglob("*.zip"))) == 6
    for path, (content, times_loaded) in finished.items():
        assert (path.read_bytes(), loads()[path.parent.name]) == (content, times_loaded)


def test_eight_gpus_each_run_one_evaluation_at_a_time(gpus):
    cards = [gpus.add("b200", vbios=index) for index in range(8)]
    del gpus.env["CUDA_VISIBLE_DEVICES"]
    # No solution goes on until eight have been loaded, so they must have run side by side.
    barrier = (
        f"print(time.time())\nwhile len(pathlib.Path({str(Path('loads').absolute())!r})"
        ".read_text().split()) < 8: time.sleep(0.05)\nprint(time.time())"
    )
    write_tree(*(f"p{number}" for number in range(9)), prelude=barrier)
    gpus.cli(*RUN, "--gpu", "all", "--clocks", "lock", "--timeout", 120, expect=0)
    spans = defaultdict(list)
    for bundle in bundles():
        assert bundle.predicate.setup.clocks.held
        times = [float(word) for word in bundle.record.logs[0].output.split()]
        spans[bundle.predicate.setup.gpu.vbios].append(times)
    assert sorted(map(len, spans.values())) == [1] * 7 + [2]
    assert all(a[1] < b[0] for own in spans.values() for a, b in itertools.pairwise(sorted(own)))
    assert [card.locks for card in cards] == [(0, 0)] * 8

    assert "9 reused" in gpus.cli(*RUN, "--gpu", "all", "--clocks", "lock", expect=0)
    cards[0].set(driver="581.0")
    assert "0 reused" in gpus.cli(*RUN, "--gpu", "all", "--clocks", "lock", "--limit", 1, expect=0)


def test_gpus_of_two_models_are_not_mixed(gpus):
    gpus.add("b200"), gpus.add("h100")
    write_tree("p1")
    assert "List GPUs of one model" in gpus.cli(*RUN, "--gpu", "0,1", expect=2)


def test_the_batch_runners_options():
    write_tree("L1/p1", "L2/p2", "L2/p3", "Quant/p4")
    with Path("tree/L2/p2/workload.jsonl").open("a") as workloads:
        workloads.write('{"uuid": "more", "axes": {"n": 9}, "inputs": {}}\n')
    flags = (
        "--limit",
        1,
        "--max-workloads",
        1,
        "--iterations",
        11,
        "--trials",
        1,
        "--device",
        "cpu",
    )
    in_process("run", "tree", "--category", "Quant", "L2", *flags, "-o", "results", expect=0)
    (predicate,) = (bundle.predicate for bundle in bundles("results"))
    assert (predicate.problem, predicate.solution, predicate.workloads) == ("p2", "reference", 1)
    assert (predicate.setup.method.iterations, predicate.setup.method.warmups) == (11, 0)


def test_awkward_and_colliding_names_each_get_their_own_file():
    write_tree("a b", "a_b", "A_B", "$(x);é")
    slots = [task.slot for task in plan_tasks(["tree"], solution_names=["kernel.py"])]
    assert len({slot.lower() for slot in slots}) == 4 and not set("".join(slots)) & set(" $(;")


def test_refusals(key):
    write_tree("L1/p1")
    for plan, words in (
        ({"solution_names": ["k.py"]}, "No problem has"),
        ({"categories": ["L9"]}, "L1"),
    ):
        with pytest.raises(InputError, match=words):
            plan_tasks(["tree"], **plan)
    with pytest.raises(InputError, match="holds other files"):
        run_campaign(plan_tasks(["tree"]), Path("tree"), key)
    with open_folder(Path("out"), key), pytest.raises(MachineError, match="Another run"):
        run_campaign(plan_tasks(["tree"]), Path("out"), key)
    assert "--executor slurm" in in_process(*RUN, "--partition", "gpu", expect=2).stderr
