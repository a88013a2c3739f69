"""A large workload's replayer and its judge take turns with the memory. No GPU is needed."""

import weakref
from pathlib import Path

import pytest
import torch

from solbench_repro.sandbox.judge.checking import ReplayChecker
from solbench_repro.sandbox.judge.dry_run import dry_run
from solbench_repro.sandbox.judge.exchange import Arguments, Exchange, Mailboxes
from solbench_repro.sandbox.judge.reference import Oracle, ReferenceModule
from solbench_repro.sandbox.shared.calls import Calls
from solbench_repro.sandbox.shared.devices import CpuDevice
from solbench_repro.sandbox.shared.serving import Caller
from solbench_repro.sandbox.wire import to_candidate as asked
from solbench_repro.sandbox.wire.plans import (
    CasePlan,
    ErrorBounds,
    InputKind,
    InputPlan,
    OutputPlan,
    Plan,
    Program,
)
from solbench_repro.sandbox.wire.verdicts import Failure
from support.in_one_process import checker_of

REFERENCE = """
import random, torch
def draw(axes, device):
    return {{"x": torch.rand(64) + {noise}}}
def run(x):
    return x + 1
"""


class Replayer:
    """It has a place of its own for the arguments, and notes the most copies that were held."""

    def __init__(self, function):
        self.function, self.drawn = function, []
        self.is_mapped, self.most_copies = True, 0
        self.caller = Caller("cpu", asked.StartTimer("home", gated=True, cores=[]))

    def count_copies(self):
        held = sum(tensor() is not None for tensor in self.drawn)
        self.most_copies = max(self.most_copies, 1 + held + self.is_mapped)

    def ask(self, request):
        caller = self.caller
        if isinstance(request, asked.OpenWorkload):
            arena = torch.zeros(1024, dtype=torch.uint8)
            caller.calls = Calls(self.function, caller.device, caller.timer, request, arena)
            return None
        if isinstance(request, asked.Stage | asked.ReleaseMemory):
            self.is_mapped = isinstance(request, asked.Stage)
        self.count_copies()
        return None if isinstance(request, asked.ReleaseMemory) else caller.handle(request)


@pytest.fixture
def replay(monkeypatch):
    monkeypatch.setattr("solbench_repro.sandbox.wire.to_judge.LARGE_WORKLOAD_BYTES", 1)
    monkeypatch.setattr("solbench_repro.sandbox.shared.serving.use_private_caches", Path.mkdir)

    def three_checked_calls(function, noise="0"):
        x, y = InputPlan("x", "float32", [64], InputKind.CUSTOM), OutputPlan("y", "float32", [64])
        case = CasePlan("u", {}, {}, [x], [y], ErrorBounds(1e-3, 1e-3, 0, 1, None, False))
        program = Program({"r.py": REFERENCE.format(noise=noise)}, "r.py", "run")
        plan, device = Plan(program, None, "draw", [case], 0, 0, True, False), CpuDevice(Path())
        oracle = Oracle(ReferenceModule(plan, device, Path()), case, "seed")
        report, recorded = (
            dry_run(oracle, strict=False),
            Arguments.of(oracle.inputs("")).described,
        )
        replayer, draw = Replayer(function), oracle.inputs

        def counted_draw(*arguments):
            replayer.drawn += map(weakref.ref, inputs := draw(*arguments))
            replayer.count_copies()
            return inputs

        oracle.inputs = counted_draw
        exchange = Exchange(replayer, Mailboxes(device, 256, 256))
        monkeypatch.setattr(exchange, "_queued_ns", lambda: 0)
        checker = ReplayChecker(oracle, exchange, report, "replay", False, recorded)
        are_modified = checker.open(1, checks=2)
        checker.call("last", check=True)
        return replayer.most_copies, are_modified

    return three_checked_calls


@pytest.mark.parametrize(("noise", "copies"), [("0", 2), ("random.SystemRandom().random()", 3)])
def test_two_copies_of_the_inputs_suffice_where_they_can_be_drawn_again(noise, copies, replay):
    assert replay(lambda x: x + 1, noise) == (copies, False)


def test_inputs_that_are_drawn_again_still_show_a_wrong_answer(replay):
    with pytest.raises(Failure) as failure:
        replay(lambda x: x + 2)
    assert failure.value.cause == "wrong_values"


@pytest.mark.parametrize("has_own_arena", [False, True], ids=["candidate", "replayer"])
def test_a_large_written_input_takes_no_room_in_the_outbox(has_own_arena, monkeypatch):
    monkeypatch.setattr("solbench_repro.sandbox.wire.to_judge.LARGE_WORKLOAD_BYTES", 1)
    x, cache = InputPlan("x", "float32", [64]), InputPlan("cache", "float32", [256, 64])
    y, bounds = OutputPlan("y", "float32", [64]), ErrorBounds(1e-3, 1e-3, 0, 1, None, False)
    case = CasePlan("u", {}, {}, [x, cache], [y], bounds)
    reference = "def run(x, cache):\n    cache[-1] = x\n    return x + 1\n"

    def check(row):
        arena = torch.zeros(2**17, dtype=torch.uint8) if has_own_arena else None
        checker = checker_of(reference, case, lambda x, it: it[row].copy_(x) + 1, arena=arena)
        checker.open(0, checks=2)
        return len(checker.exchange._mailboxes.outbox.data)

    assert check(-1) < 2048
    with pytest.raises(Failure, match=r"cache \(an input that the reference writes"):
        check(0)
