"""The command line, with a stand-in for what only a GPU can do: record, replay and time a call.

The judge is real, and runs on the CPU, where a candidate takes the replayer's place. A solution's
first line is a comment in JSON, with a list for each kind of step, whose last entry repeats:

- `timed` and `reference`: what each process reads, in ns.
- `replayed` and `reference_replayed`: the same, or a pair of the tracer's time and the events'.
  An entry of any of these may be an object, with such a value for each workload's number.
- `recorded` and `reference_recorded`: for each recording, "whole", "refused", "no_room", or
  what it omits.
- `memory`: "checked", for each check of memory in a candidate.

In place of any entry may stand a cause of failure, and after a colon its words. A timeout costs
the judge too. A number after `wrong_values` is the error, where calls that pass have ERROR. With
`waits`, the judge's clock doubts the times.
"""

import hashlib
import json
from dataclasses import replace
from itertools import chain, repeat

from judge_on_cpu import ask_judge, main

from solbench_repro.evaluation.judge_session import JudgeSession
from solbench_repro.sandbox.wire import to_judge as asked
from solbench_repro.sandbox.wire.plans import Role
from solbench_repro.sandbox.wire.recording import Omission, RecordingSummary
from solbench_repro.sandbox.wire.verdicts import Cause, Errors, Failure, Flag

ERROR = 1e-6
USUAL = {
    "timed": [8000],
    "recorded": ["whole"],
    "replayed": [8000],
    "memory": ["checked"],
    "reference": [16000],
    "reference_recorded": ["whole"],
    "reference_replayed": [12000],
}


def fail(judge, entry):
    cause, _, words = entry.partition(": ")
    if cause == Cause.TIMEOUT:
        judge.stop()
    errors = Errors(float(words), matched_ratio=0.9) if cause == Cause.WRONG_VALUES else None
    raise Failure(Cause(cause), words or "As scripted.", errors)


def recording(judge, request, entry):
    assert judge.has_recorder and request.case not in judge.held
    if entry in ("refused", "no_room"):
        return asked.RecordingReport(None, "It calls cuLaunchHostFunc.", {}, 0, entry == "no_room")
    if entry not in ("whole", *Omission):
        fail(judge, entry)
    judge.held.add(request.case)
    digest = hashlib.sha256(repr(request).encode()).hexdigest()
    omissions = [] if entry == "whole" else [Omission(entry)]
    summary = RecordingSummary(digest, [digest], digest, 1, omissions)
    return asked.RecordingReport(summary, "", {}, 0)


def trial(judge, request, *more):
    assert request.case in judge.held or not judge.is_replayer
    if isinstance(judge.reads, str):
        fail(judge, judge.reads)
    report = ask_judge(judge, request, *more)
    reads = judge.reads[str(request.case)] if isinstance(judge.reads, dict) else judge.reads
    traced, events = reads if isinstance(reads, list) else [reads] * 2
    count = len(report.calls.samples_ns)
    times, event_ns = [traced] * count, [events] * count if judge.is_replayer else []
    calls = replace(report.calls, samples_ns=times, busy_ns=times, event_ns=event_ns)
    flags = {Flag.TIME_OUTSIDE_SPAN: "As scripted."} if judge.waits else report.flags
    return replace(report, calls=calls, flags=flags, errors=Errors(ERROR), queued_ahead=True)


def ask(judge, request, *more):
    def following(kind):
        is_solution = judge.started.role is Role.SOLUTION
        return next(judge.script[kind if is_solution else f"reference_{kind}"])

    match request:
        case asked.OpenPlan() | asked.ForgetRecordings():
            judge.held = set()
        case asked.BeginAttempt(attempt) if attempt.nonce != getattr(judge, "nonce", None):
            code = attempt.solution.files[attempt.solution.entry_file]
            script = USUAL | json.loads(code.splitlines()[0].removeprefix("#"))
            script["reference_timed"] = script.pop("reference")
            judge.nonce, judge.waits = attempt.nonce, script.pop("waits", False)
            judge.script = {kind: chain(it, repeat(it[-1])) for kind, it in script.items()}
        case asked.StartCandidate():
            judge.has_recorder, judge.is_replayer = request.recorded, False
            judge.started = request = replace(request, recorded=False)
            judge.reads = following("timed")
        case asked.StartReplayer():
            request, judge.is_replayer, judge.reads = judge.started, True, following("replayed")
        case asked.RecordCase():
            return recording(judge, request, following("recorded"))
        case asked.CheckMemory() if not judge.is_replayer:
            if (entry := following("memory")) != "checked":
                fail(judge, entry)
        case asked.RunTrial():
            return trial(judge, request, *more)
    return ask_judge(judge, request, *more)


JudgeSession.ask = ask
if __name__ == "__main__":
    main()
