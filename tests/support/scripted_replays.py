"""The command line, with a stand-in for what only a GPU can do: record, replay and time a call.

The judge is real, and runs on the CPU, where a candidate takes the replayer's place. A solution's
first line is a comment in JSON, which gives what each kind of process reads in turn: a time in ns,
or a cause of failure. The last of each list repeats. With `waits`, the judge's clock doubts them.
"""

import hashlib
import json
import runpy
from dataclasses import replace
from itertools import chain, repeat
from pathlib import Path

from solbench_repro.evaluation.judge_session import JudgeSession
from solbench_repro.sandbox.wire import to_judge as asked
from solbench_repro.sandbox.wire.plans import Role
from solbench_repro.sandbox.wire.verdicts import Cause, Failure, Flag

USUAL = {"timed": [8000], "recorded": [8000], "replayed": [8000], "reference": [16000]}
ask_judge = JudgeSession.ask


def ask(judge, request, *more):
    match request:
        case asked.BeginAttempt(attempt):
            code = attempt.solution.files[attempt.solution.entry_file]
            script = USUAL | json.loads(code.splitlines()[0].removeprefix("#"))
            judge.waits = script.pop("waits", False)
            judge.script = {kind: chain(it, repeat(it[-1])) for kind, it in script.items()}
        case asked.StartCandidate(role, _, recorded):
            judge.started = request = replace(request, recorded=False)
            kind = "recorded" if recorded else "timed"
            judge.reads = next(judge.script[kind if role is Role.SOLUTION else "reference"])
        case asked.StartReplayer():
            request = judge.started
            kind = "replayed" if request.role is Role.SOLUTION else "reference"
            judge.reads = next(judge.script[kind])
        case asked.RecordCase() if judge.reads == Cause.NOT_REPLAYABLE:
            return asked.RecordingReport(None, "It calls cuLaunchHostFunc.", {}, 0)
        case asked.RecordCase() | asked.RunTrial() if isinstance(judge.reads, str):
            raise Failure(Cause(judge.reads), "As scripted.")
        case asked.RecordCase():
            digest = hashlib.sha256(repr(request).encode()).hexdigest()
            return asked.RecordingReport(asked.RecordingSummary(digest, [digest], 1), "", {}, 0)
        case asked.RunTrial():
            report = ask_judge(judge, request, *more)
            times = [judge.reads] * len(report.calls.samples_ns)
            calls = replace(report.calls, samples_ns=times, busy_ns=times)
            flags = {Flag.TIME_OUTSIDE_SPAN: "As scripted."} if judge.waits else report.flags
            return replace(report, calls=calls, flags=flags, queued_ahead=True)
    return ask_judge(judge, request, *more)


JudgeSession.ask = ask
runpy.run_path(str(Path(__file__).with_name("judge_on_cpu.py")), run_name=__name__)
