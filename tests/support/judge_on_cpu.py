"""The command line, for a host whose GPUs are stand-ins: they have clocks, but run no kernels."""

from dataclasses import replace

from solbench_repro.cli import main
from solbench_repro.evaluation.judge_session import JudgeSession
from solbench_repro.evaluation.overlap import CANDIDATE
from solbench_repro.runtime.docker import DockerRuntime
from solbench_repro.runtime.native import NativeRuntime
from solbench_repro.sandbox.wire.to_judge import StartAhead, StartCandidate
from solbench_repro.sandbox.wire.verdicts import Cause, Failure

_ask = JudgeSession.ask


def ask_judge(judge, request, *more):
    """Every process is a candidate without a recorder."""
    if isinstance(request, StartAhead):
        request = replace(request, processes=[CANDIDATE] * len(request.processes))
    return _ask(judge, request, *more)


def without_gpu(launch):
    return lambda runtime, staging, gpu_uuid: launch(runtime, staging, None)


def without_recorder(judge, request, *more):
    """No recorder starts on the CPU. As after one that crashed, the calls are then guarded."""
    if isinstance(request, StartCandidate) and request.recorded:
        raise Failure(Cause.CRASHED, "The stand-in GPU crashed in _on_callback.")
    return ask_judge(judge, request, *more)


JudgeSession.ask = without_recorder
for runtime in (NativeRuntime, DockerRuntime):
    runtime.launch = without_gpu(runtime.launch)

if __name__ == "__main__":
    main()
