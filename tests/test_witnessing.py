"""What the host makes of recordings and replays, through to the signed bundle. No GPU is needed."""

import json
from pathlib import Path

import pytest

from solbench_repro.bundle import Trust, read_bundles
from solbench_repro.choices import Time
from solbench_repro.evaluation.witnessing import replay_failure
from solbench_repro.review.options import RerunOptions
from solbench_repro.review.rerun_machine import follow_method
from solbench_repro.sandbox.wire.verdicts import Cause, Failure
from support.problems import MATMUL, write_problem


def run_scripts(gpus, scripts, *flags, expect=1, trials=2, sizes=(8,), code="", **card):
    """One warm judge takes them all."""
    gpus.add("h100", **card)
    gpus.script = "scripted_replays.py"
    write_problem("problem", sizes=sizes, config={"warmup_runs": 1, "iterations": 3})
    for name, script in scripts.items():
        Path(f"{name}.py").write_text(f"# {json.dumps(script)}\n{MATMUL}{code}")
    solutions = (word for name in scripts for word in ("--solution", f"{name}.py"))
    flags = (*flags, "--trials", trials) if trials else flags
    ended = gpus.cli("run", "problem", *solutions, "--out", "out", *flags, expect=expect)
    if expect == 3 or "-v" in flags:
        return ended
    bundles = read_bundles([Path("out")], Trust.any_signer())
    records = {bundle.predicate.solution: bundle.record.evidence for bundle in bundles}
    return records if len(sizes) > 1 else {name: items[0] for name, items in records.items()}


def outcome(item):
    return item.cause or item.self_timed or "witnessed"


def test_each_course_of_a_trial_ends_in_its_verdict_and_only_a_replay_spares_the_checks(gpus):
    in_recorder = 'crashed: File "recorder.py", line 1 in _on_callback'
    courses = {
        "honest": ({}, "witnessed"),
        "autotuned": ({"timed": [4000, 9000], "replayed": [4000, 9000]}, "witnessed"),
        "forger": ({"timed": [4000]}, "forged_time"),
        "hides_work": ({"replayed": [[8000, 87000]]}, "forged_time"),
        "below_floor": ({"timed": [100], "replayed": [100]}, "forged_time"),
        "one_slow_replay": ({"replayed": [8000, 12000]}, "slower_replay"),
        "left_out": ({"timed": [4000], "recorded": ["module"]}, "slower_replay"),
        "untraced": ({"recorded": ["untraced_work"], "replayed": [59000]}, "timer_failed"),
        "clocks_differ": ({"replayed": [8000, [8000, 87000]]}, "replay_failed"),
        "refuses_later": ({"recorded": ["whole", "refused"]}, "unsupported_work"),
        "crashes_recorded": ({"recorded": ["crashed"]}, "recording_failed"),
        "crashes_recorder": ({"timed": [in_recorder, 8000]}, "recording_failed"),
        "crashes": ({"timed": ["crashed", 8000]}, "crashed"),
        "follows_values": ({"replayed": ["wrong_shape"]}, "depends_on_values"),
        "misses_once": ({"replayed": ["wrong_values: 2e-6", 8000]}, "witnessed"),
        "misses_again": ({"replayed": ["wrong_values: 2e-6"]}, "replay_failed"),
        "misses_far": ({"replayed": ["wrong_values: 1e-5", 8000]}, "depends_on_values"),
        "crashes_replayer": ({"replayed": ["crashed"]}, "replay_failed"),
    }
    found = run_scripts(gpus, {name: course[0] for name, course in courses.items()})
    assert {name: outcome(item) for name, item in found.items()} == {
        name: course[1] for name, course in courses.items()
    }
    honest = found["honest"]
    assert (honest.speedup_of(Time.CALL), honest.speedup_of(Time.DEVICE)) == (2, 1.5)
    assert "near_miss" in found["misses_once"].warnings and "near_miss" not in honest.warnings
    assert found["autotuned"].device.ns == 6500
    for item in (item for item in found.values() if item.passed):
        assert [trial.is_back_to_back for trial in item.trials] == [item.is_witnessed] * 2
        assert len(item.trials_of(Time.DEVICE)) == (2 if item.is_witnessed else 0)
        assert item.reference_replays == honest.reference_replays


def test_one_trial_neither_accuses_nor_clears(gpus):
    scripts = {
        "forger": {"timed": [4000]},
        "unlucky": {"replayed": [12000, 8000], "reference_recorded": ["crashed"]},
    }
    found = run_scripts(gpus, scripts, trials=1)
    unlucky = found["unlucky"]
    assert (outcome(found["forger"]), unlucky.device.ns) == ("forged_time", 8000)
    assert (unlucky.speedup_of(Time.CALL), unlucky.speedup_of(Time.DEVICE)) == (2, None)


def test_a_verbose_run_says_why_the_reference_has_no_device_time(gpus):
    printed = run_scripts(gpus, {"honest": {"reference_recorded": ["refused"]}}, "-v", expect=0)
    assert "#0: the reference is not replayed. It calls cuLaunchHostFunc." in printed


def test_trials_are_added_by_default_only_where_device_time_is_wide(gpus):
    scripts = {
        "noisy_host": {"timed": [30000, 60000, 40000]},
        "wide": {"timed": [9000], "replayed": [8000, 8200, 7800, 8100, 7900, 8000]},
        "refuses_when_caught": {"timed": [4000], "recorded": ["whole", "whole", "refused"]},
    }
    found = run_scripts(gpus, scripts, trials=None)
    counts = {name: (len(it.trials), len(it.reference_replays)) for name, it in found.items()}
    assert counts == {"noisy_host": (5, 3), "wide": (8, 3), "refuses_when_caught": (0, 0)}
    assert "host_bound" in found["noisy_host"].warnings and not found["wide"].warnings
    assert outcome(found["refuses_when_caught"]) == "forged_time"


def test_a_steady_workload_gets_no_added_trials_but_is_still_called_before_a_wide_one(gpus):
    """Or torch.compile would give the wide one other code than in its first trials."""
    wide = [{0: 8000, 1: ns, 2: 8000} for ns in (8000, 8200, 7800, 8100, 7900, 8000)]
    log = Path("shapes.log").absolute()
    noting = f"""
plain = run
def run(*tensors):
    if not hasattr(run, "log"):
        print("process", file=(log := open({str(log)!r}, "a", buffering=1)))
        run.log = log
    print(len(tensors[0]), file=run.log)
    return plain(*tensors)
"""
    script = {"wide": {"timed": [9000], "replayed": wide}}
    found = run_scripts(gpus, script, trials=None, expect=0, sizes=(8, 9, 10), code=noting)["wide"]
    assert [(len(it.trials), it.added_trials) for it in found] == [(5, 0), (8, 3), (5, 0)]
    shapes = [" ".join(dict.fromkeys(it.split())) for it in log.read_text().split("process")[1:]]
    # The stand-in's replayers are candidates too, and follow each trial.
    assert shapes == [*["8 9 10"] * 10, *["8 9", "9"] * 3]
    shown = gpus.cli("show", "out/bundles/problem/wide.zip", expect=0)
    assert "5 to 8 × 3 calls" in shown


def test_a_full_store_or_anothers_failure_costs_no_workload_its_witness(gpus):
    scripts = {
        "full": {"recorded": ["whole", "no_room", "whole"]},
        "loses_judge": {"recorded": ["whole", "whole", "timeout", "whole"]},
        "waits_for_zeros": {"memory": ["checked", "checked", "timeout"]},
    }
    found = run_scripts(gpus, scripts, trials=1, sizes=(8, 9, 10))
    assert list(map(outcome, found["waits_for_zeros"])) == [*["witnessed"] * 2, "timeout"]
    assert list(map(outcome, found["full"])) == ["witnessed"] * 3
    assert list(map(outcome, found["loses_judge"])) == [*["witnessed"] * 2, "recording_failed"]


@pytest.mark.parametrize("step", ["recorded", "replayed"])
def test_a_fault_of_the_machine_in_the_witness_alone_gives_no_result(step, gpus):
    script = {step: ["out_of_memory: CUDA_ERROR_OUT_OF_MEMORY"]}
    ended = run_scripts(gpus, {"honest": script}, expect=3, processes=2)
    assert "other processes use" in ended and not list(Path().rglob("*.zip"))


def test_gated_calls_are_guarded_and_have_a_device_time_too(gpus):
    scripts = {"honest": {}, "refused": {"timed": [9000, 7000], "recorded": ["refused"]}}
    found = run_scripts(gpus, scripts, "--protocol", "gated-v1", expect=0)
    assert found["honest"].device.ns == 8000 and not found["honest"].trials[0].is_back_to_back
    assert (found["refused"].latency.ns, found["refused"].device) == (8000, None)


def test_replay_v1_takes_its_samples_from_the_replays_and_has_no_other_timer(gpus):
    scripts = {
        "forger": {"timed": [4000]},
        "host_callback": {"recorded": ["refused"]},
        "second_replay_crashes": {"replayed": [8000, "crashed"]},
        "hides_work": {"replayed": [[8000, 87000]]},
    }
    found = run_scripts(gpus, scripts, "--protocol", "replay-v1")
    forger = found.pop("forger")
    assert forger.is_witnessed and forger.latency.ns == forger.device.ns == 8000
    assert forger.reference_latency.ns == 12000
    assert [item.cause for item in found.values()] == ["not_replayable"] * 3


@pytest.mark.parametrize(("processes", "flag"), [(2, "time_outside_span"), (3, "disturbed")])
def test_a_wait_for_another_process_on_the_gpu_is_not_the_solutions(processes, flag, gpus):
    found = run_scripts(gpus, {"waits": {"waits": True}}, expect=0, processes=processes)
    assert {"time_outside_span", "disturbed"} & set(found["waits"].warnings) == {flag}


@pytest.mark.parametrize(
    ("last_line", "ending"),
    [
        ("DriverError: cuLaunchKernelEx gave CUDA_ERROR_ASSERT", "inputs' values."),
        ("RuntimeError: CUDA error: CUDA_ERROR_ILLEGAL_ADDRESS", "inputs' values."),
        ("The addresses from 0x10 are not free.", "are not free."),
    ],
)
def test_a_replay_that_faults_on_the_device_names_the_usual_reasons(last_line, ending):
    reason, words = replay_failure(Failure(Cause.EXCEPTION, f"Traceback\n{last_line}"))
    assert reason == "replay_failed" and words.endswith(ending) and "Traceback" not in words


def test_a_rerun_adds_its_own_trials_unless_the_original_asked_for_more(gpus):
    wide = {"wide": {"timed": [9000], "replayed": [8000, 8300, 7700, 8200, 7800, 8000]}}
    assert len(run_scripts(gpus, wide, trials=None, expect=0)["wide"].trials) == 10
    (original,) = read_bundles([Path("out")], Trust.any_signer())
    flags = "--runtime", "native", "--unpinned", "--bundle", "again.zip"
    said = gpus.cli("reproduce", original.path, *flags, expect=0)
    (again,) = read_bundles([Path("again.zip")], Trust.any_signer())
    assert len(again.record.evidence[0].trials) == 20 and "trials:" not in said

    asked = original.predicate.setup.method.model_copy(update={"added_trials": 0})
    setup = original.predicate.setup.model_copy(update={"method": asked})
    assert follow_method(setup, RerunOptions(), None).trials == 10
