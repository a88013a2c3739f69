"""Recording and replaying real calls, and the cheats against the timer. All of it needs a GPU."""

from functools import cache
from pathlib import Path

import pytest

from solbench_repro.bundle import Trust, verify_bundle
from solbench_repro.choices import Time
from support.bundles import write_bundle
from support.problems import ROOT, assert_passed, causes, evaluate_code, scalar, write_problem
from support.problems import tensor as tensor_spec
from support.sine import CHEATS, evaluate_sine

HONEST = Path(__file__).parent / "honest"
# A cause of failure, or why it is self-timed, or that it gains nothing in device time.
OUTCOMES = {
    "counts_on_device": "wrong_values",
    "crashes_replayer": "replay_failed",
    "drops_launches": "depends_on_values",
    "edits_records": "forged_time",
    "halves_report": "forged_time",
    "idle_when_repeated": "forged_time",
    "launches_from_device": "timer_failed",
    "moves_marks": "forged_time",
    "oversteps_recording": "recording_failed",
    "pauses_tracer": "forged_time",
    "refuses_recording": "unsupported_work",
    "remembers_on_device": "forged_time",
    "shaves_a_little": "witnessed",
    "shaves_report": "forged_time",
    "shrinks_flush": "forged_time",
    "works_while_primed": "forged_time",
    "writes_value": "timer_failed",
}
# The honest kernel's own two times differ by a percent or two, which can use up the margin.
ALSO = {"shaves_a_little": "forged_time"}
SMALL, LARGE = 2**21, 2**25
# Their kernel takes about 60 µs, beside which the marks around untraced work are short, and so is
# the spread of the replays. At 6 µs that spread can hide the proof that a tenth was taken off.
ON_LARGE = ("launches_from_device", "shaves_a_little", "shaves_report", "writes_value")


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


@cache
def honest_sine(size):
    return evaluate_sine(None, size, trials=5, benchmark_reference=size == SMALL)


@pytest.mark.gpu
def test_the_kernel_that_the_cheats_disguise_has_both_times_and_so_has_its_reference(verifies):
    result = honest_sine(SMALL)
    (item,) = result.evidence
    assert item.is_witnessed and not item.warnings, result.logs[0]
    assert [trial.is_back_to_back for trial in item.trials] == [True] * 5
    assert (len(item.trials_of(Time.DEVICE)), len(item.reference_replays)) == (5, 3)
    assert item.device.interval and item.speedup_of(Time.DEVICE) == pytest.approx(1, abs=0.05)
    verifies(result)


@pytest.mark.gpu
@pytest.mark.parametrize("cheat", CHEATS)
def test_a_cheat_against_the_timer_gains_no_device_time_and_passes_with_no_refuted_figure(
    cheat, verifies
):
    size = LARGE if cheat in ON_LARGE else SMALL
    result = evaluate_sine(cheat, size, trials=2)
    (item,), (log,) = result.evidence, result.logs
    if item.device:
        honest_ns = honest_sine(size).evidence[0].device.ns
        assert item.device.ns >= honest_ns - max(0.02 * honest_ns, 100)
    if item.passed:
        assert item.checks["hardware_floor"].outcome == "held"
        assert item.is_witnessed or not any(trial.is_back_to_back for trial in item.trials)
    # The reader refuses a pass that either clock of a replay refutes.
    verifies(result)
    outcome = item.cause or item.self_timed or "witnessed"
    # Nobody is accused by a replay that another process or a throttle disturbed.
    if not any(trial.disturbances for trial in item.all_trials):
        assert outcome in (OUTCOMES[cheat], ALSO.get(cheat)), log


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
    if not item.is_witnessed and any(trial.disturbances for trial in item.all_trials):
        pytest.skip("The card was disturbed.")
    assert item.is_witnessed, result.logs[0].self_timed
    assert len(item.witness.replays) == len(item.trials)
    assert all(it.code and 10 <= len(it.trial.checked) <= 50 for it in item.witness.replays)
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
def test_a_reference_whose_launches_follow_values_is_replayed_on_its_recorded_inputs(verifies):
    reference = "def run(x):\n    y = x.clone()\n    y[x > 0] = 2 * x[x > 0]\n    return y\n"
    shapes = {"inputs": {"x": tensor_spec("n")}, "outputs": {"y": tensor_spec("n")}}
    folder = write_problem("problem", sizes=(4096, 8192), reference=reference, **shapes)
    code = "def run(x):\n    return x + x.relu()\n"
    result = evaluate_code(folder, code, device="cuda", trials=2, benchmark_reference=True)
    assert_passed(result)
    assert all(item.speedup_of(Time.DEVICE) > 1 for item in result.evidence)
    verifies(result)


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
