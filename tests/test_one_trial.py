"""The real judge and candidate through one trial, in this process and on the CPU.

Stand-ins take the places of CUPTI's recorder and of the store, and a second candidate that of the
replayer.
"""

from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest

from solbench_repro.sandbox.candidate import recorded_calls
from solbench_repro.sandbox.candidate import requests as candidate
from solbench_repro.sandbox.judge import requests as judging
from solbench_repro.sandbox.judge import state as judge_state
from solbench_repro.sandbox.judge.child_processes import ChildProcesses
from solbench_repro.sandbox.shared import serving
from solbench_repro.sandbox.shared.programs import private_caches
from solbench_repro.sandbox.wire import to_candidate
from solbench_repro.sandbox.wire import to_judge as asked
from solbench_repro.sandbox.wire.messages import Done
from solbench_repro.sandbox.wire.plans import (
    Attempt,
    CasePlan,
    ErrorBounds,
    InputPlan,
    Loop,
    OutputPlan,
    Plan,
    Program,
    Role,
)
from solbench_repro.sandbox.wire.recording import RecordingSummary
from solbench_repro.sandbox.wire.to_replayer import RepeatCall

PROGRAM = Program({"double.py": "def run(x):\n    return 2 * x\n"}, "double.py", "run")


class Recorder:
    state = "waiting"

    def pause(self, is_paused):
        Recorder.state = "paused" if is_paused else "waiting"

    @contextmanager
    def recording(self):
        assert Recorder.state == "waiting"
        Recorder.state = "recording"
        yield
        Recorder.state = "waiting"


class Process:
    def __init__(self):
        self.candidate = candidate.Candidate("cpu")
        self.asked = []

    def ask(self, request, is_long=False):
        if isinstance(request, RepeatCall):
            for again in self.asked[-2:] * request.count:
                self.candidate.handle(again)
            return Done()
        if isinstance(request, to_candidate.Stage | to_candidate.Call):
            self.asked.append(request)
        return self.candidate.handle(request) or Done()

    def allow(self, seconds):
        pass

    def queued_ns(self):
        return 0


class Store:
    def __init__(self, device):
        self.held = {}

    def take(self, case, process, recording, inputs, reply):
        self.held[case] = SimpleNamespace(inputs=inputs, call_ns=reply.wall_ns)
        return RecordingSummary("0" * 64, [], "0" * 64, 1)

    def start(self, replayer, timer):
        replayer.ask(timer)
        replayer.ask(to_candidate.LoadProgram(PROGRAM, timer.home, None))

    def give(self, case, replayer):
        return self.held[case]


@pytest.fixture
def calls():
    """The recorder's state and the first input of each call."""
    return []


@pytest.fixture
def ask(calls, monkeypatch):
    def double(x):
        calls.append((Recorder.state, float(x[0])))
        return 2 * x

    def spawn(children, seconds, party=judging.Party.CANDIDATE):
        children.party = party
        return Process()

    # These would change the process that runs the tests.
    for module in (serving, judging):
        monkeypatch.setattr(module, "use_private_caches", lambda home: None)
    monkeypatch.setattr(serving, "print_by_line", lambda is_wanted: None)
    monkeypatch.setattr(recorded_calls, "leave_room_for_replayer", lambda: None)
    monkeypatch.setattr(ChildProcesses, "take_baseline", lambda children: None)
    monkeypatch.setattr(ChildProcesses, "spawn", spawn)
    monkeypatch.setattr(candidate, "load_entry_point", lambda *given: double)
    monkeypatch.setattr(recorded_calls, "CallRecorder", Recorder)
    described = to_candidate.DescribedCall(SimpleNamespace(forward_steps=None))
    monkeypatch.setattr(recorded_calls.RecordingSession, "hand_over", lambda *given: described)
    monkeypatch.setattr(judge_state, "RecordingStore", Store)
    (folder := Path("scratch/judge").absolute()).mkdir(parents=True)
    judge = judging.Judge(None, "cpu", folder, lambda: None)

    def ask(request):
        answer = judge.answer(request).message
        assert not isinstance(answer, asked.Failed | asked.Unusable), answer
        return answer

    x, y = InputPlan("x", "float32", [64]), OutputPlan("y", "float32", [64])
    case = CasePlan("u", {}, {}, [x], [y], ErrorBounds(1e-3, 1e-3, 0, 1, None, False))
    ask(asked.OpenPlan(Plan(PROGRAM, None, None, [case, case], 0, 2, False, False)))
    ask(asked.BeginAttempt(Attempt(PROGRAM, "nonce", 60, 60, [])))
    ask(asked.DryRun(0)), ask(asked.DryRun(1))
    return ask


@pytest.mark.parametrize("role", Role)
def test_one_process_times_unheard_and_then_records_one_call_of_each_workload(role, ask, calls):
    ask(asked.StartCandidate(role, 60, recorded=True))
    recorded = []
    for case in (0, 1):
        calls.clear()
        report = ask(asked.RunTrial(case, 0, 2, 4, 10, Loop.BACK_TO_BACK))
        states = [state for state, _ in calls]
        assert states[:3] == ["waiting"] * 3 and states[-1] == "waiting"
        assert set(states[3:-1]) == {"paused"} and len(report.calls.samples_ns) == 4
        calls.clear()
        report = ask(asked.RecordCase(case, 0, warmups=2, checks=0))
        assert [state for state, _ in calls] == [*["waiting"] * 4, "recording"]
        assert report.summary and report.reference_calls == 0
        recorded.append(calls[-1][1])
    ask(asked.StartReplayer())
    for case, value in enumerate(recorded):
        calls.clear()
        assert ask(asked.RunTrial(case, 1, 1, 3, 3)).calls.checked == [0, 1, 2]
        values = {value for _, value in calls}
        # Only the reference may be replayed on inputs that its process has seen.
        assert values == {value} if role is Role.REFERENCE else value not in values


def test_the_references_replay_needs_the_judge_only_for_its_checked_calls(ask, calls):
    ask(asked.StartCandidate(Role.REFERENCE, 60, recorded=True))
    ask(asked.RecordCase(0, 0, warmups=0, checks=0))
    ask(asked.StartReplayer())
    report = ask(asked.RunTrial(0, 1, 1, 10, 2, Loop.BACK_TO_BACK))
    assert (len(report.calls.samples_ns), report.calls.checked) == (10, [4, 9])
    assert report.calls.loop_wall_ns > sum(report.calls.samples_ns)
    # Two opening calls, and the two that are checked.
    assert report.reference_calls == 4


def test_a_trial_on_a_gpu_gets_the_compiled_kernels_but_no_choice_among_them(tmp_path, monkeypatch):
    kept = tmp_path / "triton_cache_dir/A/copy.cubin"
    choices = "triton_cache_dir/B/copy.autotune.json", "torchinductor_cache_dir/c/d.best_config"
    for file in (kept, *(tmp_path / name for name in choices)):
        file.parent.mkdir(parents=True)
        file.touch()
    for variable, folder in private_caches(tmp_path).items():
        monkeypatch.setenv(variable, folder)
    monkeypatch.setattr(candidate, "load_entry_point", lambda request, device_kind: None)
    monkeypatch.setattr(candidate.Candidate, "_check_tripwires", lambda self: None)
    candidate.Candidate("cuda").handle(to_candidate.LoadProgram(PROGRAM, str(tmp_path), None))
    assert [file for file in tmp_path.rglob("*") if file.is_file()] == [kept]
