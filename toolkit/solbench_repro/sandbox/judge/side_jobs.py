"""Work for which the judge starts a process, but times nothing: compiling, profiling, commands."""

from dataclasses import replace
from pathlib import Path

from ..shared.devices import ComputeDevice
from ..shared.sealing import seal
from ..wire import standalone, to_candidate
from ..wire.plans import BYTECODE_FILE, Program
from ..wire.precompiling import Precompile, Precompiled
from ..wire.to_judge import FileContent, SmokeTest
from .child_processes import MIN_START_SECONDS, ChildProcesses
from .exchange import Arguments
from .reference import Oracle


def compile_program(
    children: ChildProcesses, program: Program, capability: str | None, seconds: float
) -> str:
    home = children.new_folder("build")
    built = children.spawn(seconds).ask(to_candidate.Compile(program, home, capability))
    children.stop_process()
    return built.library


def precompile(children: ChildProcesses, request: Precompile) -> Precompiled:
    # Its last kernels may begin just before the time is up.
    process = children.spawn(request.seconds + MIN_START_SECONDS)
    compiled = process.ask(replace(request, home=children.new_folder("kernels")))
    children.stop_process()
    return compiled


def smoke_test(children: ChildProcesses, request: SmokeTest) -> None:
    program, architecture, seconds = request.program, request.architecture, request.seconds
    library = compile_program(children, program, architecture, seconds) if program.build else None
    process = children.spawn(seconds)
    home = children.new_folder("smoke")
    process.ask(to_candidate.StartTimer(home, gated=False, cores=[]))
    process.ask(to_candidate.LoadProgram(program, home, library))
    process.ask(to_candidate.CallOnce(architecture))


def execute(children: ChildProcesses, order: standalone.Execute) -> standalone.Ended:
    ended = children.spawn(order.seconds + MIN_START_SECONDS).ask(order)
    children.stop_process()
    return ended


def fetch_bytecode(children: ChildProcesses, folder: Path) -> FileContent:
    """From a candidate, which has the spawner's imports as well as ours."""
    saved = folder / BYTECODE_FILE
    children.spawn(MIN_START_SECONDS).ask(to_candidate.SaveBytecode(str(saved)))
    children.stop_process()
    content = saved.read_bytes()
    saved.unlink()
    return FileContent(content)


def to_profile(
    load: to_candidate.LoadProgram, oracle: Oracle, device: ComputeDevice, warmups: int
) -> to_candidate.ProfiledProgram:
    arguments = Arguments.of(oracle.inputs("profile"))
    buffer = device.share(arguments.size)
    seal(device, arguments.tensors, arguments.layouts, buffer.data[: arguments.size], key=None)
    return to_candidate.ProfiledProgram(
        load=load,
        device_kind=device.torch_device.type,
        buffer=buffer.handle,
        inputs=arguments.described,
        outputs=oracle.case.outputs,
        warmups=warmups,
    )
