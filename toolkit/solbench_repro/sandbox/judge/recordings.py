"""Having a candidate record a call."""

from ..wire import to_candidate
from ..wire.to_judge import RecordCase, RecordingReport
from ..wire.verdicts import Flag
from .checking import CallChecker
from .exchange import Arguments
from .recording_store import RecordingStore, TooMuchHeld
from .supervision import forged_message
from .trial import side_effect_flags


def record(request: RecordCase, checker: CallChecker, store: RecordingStore) -> RecordingReport:
    candidate, summary, lacks_room = checker.exchange.process, None, False
    are_modified = checker.open(request.warmups, checks=request.checks, recorded=True)
    # A solution may settle on its kernels, or capture a graph, only after some calls.
    candidate.ask(to_candidate.CallBackToBack(0 if checker.is_large else request.warmups))
    flags = side_effect_flags(candidate.ask(to_candidate.RecordNextCall()))
    if are_modified:
        flags[Flag.INPUTS_MODIFIED] = "It writes to its inputs."
    inputs = checker.draw("recorded")
    arguments, reply = Arguments.of(inputs).described, checker.exchange.call(inputs)
    described = candidate.ask(to_candidate.DescribeCall())
    obstacle = described.obstacle[:500]
    if described.recording:
        if (described.recording.forward_steps is not None) != checker.oracle.case.splits_passes:
            raise forged_message(ValueError("the recording has other passes than the problem"))
        try:
            summary = store.take(request.case, candidate, described.recording, arguments, reply)
        except TooMuchHeld as error:
            obstacle, lacks_room = str(error), bool(store.held)
    if request.checks:
        checker.check(inputs, checker.outputs(reply))
    candidate.ask(to_candidate.CloseWorkload())
    return RecordingReport(summary, obstacle, flags, checker.oracle.calls, lacks_room)
