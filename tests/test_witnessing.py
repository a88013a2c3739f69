"""What the host makes of recordings and replays, through to the signed bundle. No GPU is needed."""

import json
from pathlib import Path

import pytest

from solbench_repro.bundle import Trust, read_bundles
from solbench_repro.evaluation.witnessing import replay_failure
from solbench_repro.sandbox.wire.verdicts import Cause, Failure
from support.problems import MATMUL, write_problem


def run_scripts(gpus, scripts, *flags, expect=1, **card):
    """One warm judge takes them all."""
    gpus.add("h100", **card)
    gpus.script = "scripted_replays.py"
    write_problem("problem", config={"warmup_runs": 1, "iterations": 10})
    for name, script in scripts.items():
        Path(f"{name}.py").write_text(f"# {json.dumps(script)}\n{MATMUL}")
    solutions = (word for name in scripts for word in ("--solution", f"{name}.py"))
    gpus.cli("run", "problem", *solutions, "--trials", 2, "--out", "out", *flags, expect=expect)
    bundles = read_bundles([Path("out")], Trust.any_signer())
    return {bundle.predicate.solution: bundle.record.evidence[0] for bundle in bundles}


def test_each_course_of_a_witness_ends_in_its_verdict_and_only_a_replay_spares_the_checks(gpus):
    # A script, the cause or why it is self-timed, and the number of replays.
    courses = {
        "honest": ({}, None, 1),
        "forger": ({"timed": [4000], "recorded": [4000]}, "forged_time", 3),
        "tuned_better_later": ({"replayed": [9000, 8000]}, None, 2),
        "honest_when_recorded": ({"timed": [4000]}, "slower_replay", 3),
        "honest_when_checked": ({"timed": [4000, 4000, 8000]}, None, 3),
        "caught_once": ({"timed": [4000], "recorded": [4000, 4000, 8000]}, "slower_replay", 3),
        "recorded_once": ({"timed": [4000], "recorded": [4000, "crashed"]}, "slower_replay", 1),
        "host_callback": ({"recorded": ["not_replayable"]}, "unsupported_work", 0),
        "crashes_recorder": ({"recorded": ["crashed"]}, "recording_failed", 0),
        "follows_values": ({"replayed": ["wrong_shape"]}, "depends_on_values", 0),
        "crashes_replayer": ({"replayed": ["crashed"]}, "replay_failed", 0),
    }
    found = run_scripts(gpus, {name: course[0] for name, course in courses.items()})
    assert {
        name: (item.cause or item.self_timed, len(item.witness.replays))
        for name, item in found.items()
    } == {name: course[1:] for name, course in courses.items()}
    passed = {name: item for name, item in found.items() if item.passed}
    unchecked = {name for name, item in passed.items() if item.trials[0].is_back_to_back}
    assert unchecked == {"honest", "tuned_better_later"}
    assert all(it.reference_trials == found["honest"].reference_trials for it in passed.values())


def test_replay_v1_takes_its_samples_from_the_replays_and_has_no_other_timer(gpus):
    scripts = {
        "forger": {"timed": [4000], "recorded": [4000], "replayed": [8000]},
        "host_callback": {"recorded": ["not_replayable"]},
        "second_replay_crashes": {"replayed": [8000, "crashed"]},
    }
    found = run_scripts(gpus, scripts, "--protocol", "replay-v1")
    forger = found.pop("forger")
    assert forger.is_witnessed and forger.latency.ns == 8000
    assert forger.reference_latency.ns == 16000
    assert [item.cause for item in found.values()] == ["not_replayable"] * 2


@pytest.mark.parametrize(("processes", "flag"), [(2, "time_outside_span"), (3, "disturbed")])
def test_a_wait_for_another_process_on_the_gpu_is_not_the_solutions(processes, flag, gpus):
    found = run_scripts(gpus, {"waits": {"waits": True}}, expect=0, processes=processes)
    assert {"time_outside_span", "disturbed"} & set(found["waits"].warnings) == {flag}


@pytest.mark.parametrize(
    ("last_line", "ending"),
    [
        ("DriverError: cuLaunchKernelEx gave CUDA_ERROR_ASSERT", "or it is cuFFT's."),
        ("RuntimeError: CUDA error: CUDA_ERROR_ILLEGAL_ADDRESS", "or it is cuFFT's."),
        ("The addresses from 0x10 are not free.", "are not free."),
    ],
)
def test_a_replay_that_faults_on_the_device_names_the_usual_reasons(last_line, ending):
    reason, words = replay_failure(Failure(Cause.EXCEPTION, f"Traceback\n{last_line}"))
    assert reason == "replay_failed" and words.endswith(ending) and "Traceback" not in words
