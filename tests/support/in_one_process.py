"""A judge's checker and a candidate's calls in this process, which costs no start of either."""

from pathlib import Path
from unittest.mock import patch

from solbench_repro.sandbox.judge.checking import CallChecker
from solbench_repro.sandbox.judge.dry_run import dry_run
from solbench_repro.sandbox.judge.exchange import Exchange, Mailboxes
from solbench_repro.sandbox.judge.guards import guard_bytes
from solbench_repro.sandbox.judge.reference import Oracle, ReferenceModule
from solbench_repro.sandbox.shared.calls import Calls
from solbench_repro.sandbox.shared.devices import CpuDevice
from solbench_repro.sandbox.shared.serving import Caller
from solbench_repro.sandbox.wire import to_candidate as asked
from solbench_repro.sandbox.wire.plans import Plan, Program

DEVICE = CpuDevice(Path())


class Candidate:
    def __init__(self, function, arena=None):
        self.function, self.arena = function, arena
        with patch("solbench_repro.sandbox.shared.serving.use_private_caches"):
            self.caller = Caller("cpu", asked.StartTimer(".", gated=False, cores=[]))

    def ask(self, request):
        caller = self.caller
        if isinstance(request, asked.OpenWorkload):
            arena = caller.inbox if request.in_place and self.arena is None else self.arena
            caller.calls = Calls(self.function, caller.device, caller.timer, request, arena)
        elif not isinstance(request, asked.CloseWorkload | asked.ReleaseMemory):
            return caller.handle(request)
        return None

    def allow(self, seconds):
        pass

    def queued_ns(self):
        return 0


def checker_of(reference, case, function, *, passing=False, kind=CallChecker, arena=None, more=()):
    """`reference` is source that defines `run`, and `draw` if the inputs are custom."""
    program = Program({"r.py": f"import torch\n{reference}"}, "r.py", "run")
    plan = Plan(program, None, "draw", [case], 0, 0, False, False)
    oracle = Oracle(ReferenceModule(plan, DEVICE, Path()), case, "seed")
    report = dry_run(oracle, strict=False)
    boxes = Mailboxes(DEVICE, report.input_bytes + guard_bytes(case), report.outbox_bytes + 1024)
    exchange = Exchange(Candidate(function, arena), boxes)
    return kind(oracle, exchange, report, "test", passing, *more)
