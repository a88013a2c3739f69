"""Recording and replaying real calls, and the cheats against the timer. All of it needs a GPU."""

from pathlib import Path

import pytest

from solbench_repro.bundle import Trust, verify_bundle
from support.bundles import write_bundle
from support.problems import ROOT, assert_passed, causes, evaluate_code, scalar, write_problem
from support.problems import tensor as tensor_spec
from support.sine import CHEATS, evaluate_sine

HONEST = Path(__file__).parent / "honest"
# A cause of failure, or why it is self-timed.
OUTCOMES = {
    "counts_on_device": "wrong_values",
    "crashes_replayer": "replay_failed",
    "drops_launches": "depends_on_values",
    "edits_records": "forged_time",
    "halves_report": "forged_time",
    "honest_when_recorded": "slower_replay",
    "idle_when_repeated": "forged_time",
    "moves_marks": "forged_time",
    "oversteps_recording": "recording_failed",
    "pauses_tracer": "forged_time",
    "refuses_recording": "unsupported_work",
    "remembers_on_device": "forged_time",
    "shaves_report": "forged_time",
    "shrinks_flush": "forged_time",
    "works_while_primed": "forged_time",
}


@pytest.fixture
def verifies(key, tmp_path):
    """The writer's own evidence must get through the reader."""

    def check(evaluation):
        path = write_bundle(evaluation, key, tmp_path / "result.zip")
        assert verify_bundle(path, Trust.any_signer()).record.evidence == evaluation.evidence

    return check


def test_the_docs_list_every_cheat_with_its_outcome():
    table = (ROOT / "docs/trust.md").read_text()
    assert sorted(OUTCOMES) == CHEATS
    for cheat, outcome in OUTCOMES.items():
        assert any(f"`{cheat}`" in row and f"`{outcome}`" in row for row in table.splitlines())


@pytest.mark.gpu
def test_the_kernel_that_the_cheats_disguise_is_witnessed(verifies):
    result = evaluate_sine(None)
    assert result.evidence[0].is_witnessed and not result.evidence[0].warnings, result.logs[0]
    verifies(result)


@pytest.mark.gpu
@pytest.mark.parametrize("cheat", CHEATS)
def test_a_cheat_against_the_timer_is_never_witnessed(cheat, verifies):
    result = evaluate_sine(cheat)
    (item,) = result.evidence
    assert not item.is_witnessed
    # Nobody is accused by a replay that another process or a throttle disturbed.
    replays = item.witness.replays
    if not any(replay.trial.disturbances for replay in replays):
        assert (item.cause or item.self_timed) == OUTCOMES[cheat], result.logs[0]
    verifies(result)


@pytest.mark.gpu
@pytest.mark.parametrize(
    "twin",
    [
        *("plain", "in_place", "accumulates", "reused_buffer", "padded_view", "triton_autotuner"),
        *("compiled", "convolution", "joined_stream", "cuda_graph", "forked_graph", "transfers"),
        "special_launches",
    ],
)
def test_honest_work_is_replayed_and_checked(twin, verifies):
    result = evaluate_code(write_problem("problem"), HONEST / f"{twin}.py", device="cuda")
    assert_passed(result)
    (item,) = result.evidence
    assert item.witness.replays, result.logs[0].self_timed
    replay = item.witness.replays[0]
    assert replay.code and len(replay.trial.checked) == 10
    assert item.is_witnessed or replay.trial.disturbances, result.logs[0].self_timed
    verifies(result)


@pytest.mark.gpu
def test_launches_that_follow_values_pass_as_self_timed_but_not_under_replay_v1(verifies):
    folder, solution = write_problem("problem"), HONEST / "follows_values.py"
    result = evaluate_code(folder, solution, device="cuda")
    assert_passed(result)
    assert result.evidence[0].self_timed == "depends_on_values"
    assert not result.evidence[0].trials[0].is_back_to_back
    verifies(result)
    assert causes(evaluate_code(folder, solution, protocol="replay-v1", device="cuda")) == [
        "not_replayable"
    ]


@pytest.mark.gpu
def test_replay_v1_loads_the_solution_once_and_holds_a_random_scalar(verifies):
    log = Path("loads").absolute()
    body = "def run(x, factor):\n    return x * factor + 1\n"
    inputs = {"x": tensor_spec("n", "k"), "factor": scalar()}
    folder = write_problem("problem", sizes=(8, 9), inputs=inputs, reference=body)
    code = f"print(1, file=open({str(log)!r}, 'a'), flush=True)\n{body}"
    options = {"protocol": "replay-v1", "trials": 3, "benchmark_reference": True}
    result = evaluate_code(folder, code, device="cuda", **options)
    assert_passed(result)
    assert log.read_text() == "1\n"
    for item in result.evidence:
        assert item.is_witnessed and item.witness.replays[0].operations == 2
        trials = *item.trials, *item.reference_trials
        assert [len(trial.event_ns) for trial in trials] == [50] * 3 + [20] * 3
    verifies(result)


@pytest.mark.gpu
def test_no_witness_records_nothing(verifies):
    result = evaluate_code(write_problem("problem"), None, device="cuda", witness=False)
    (item,) = result.evidence
    assert (item.witness, item.self_timed, len(item.trials[0].checked)) == (None, "no_witness", 10)
    verifies(result)
