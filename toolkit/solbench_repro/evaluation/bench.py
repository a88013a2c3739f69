"""Setting up the machine for a run: the GPU, the runtime and the clocks, in that order.

Every refusal that is cheap to find comes before anything is downloaded, built or locked.
"""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field

from solbench_repro.choices import ClockMode, ProtocolName, RuntimeName
from solbench_repro.errors import InputError, MachineError
from solbench_repro.evaluation.options import RunOptions
from solbench_repro.gpu.cards import Card, NoGpuError, choose_card, open_cards
from solbench_repro.gpu.clocks import ClocksNotFixedError, choose_clocks, fixed_clocks
from solbench_repro.gpu.reservation import reserve
from solbench_repro.record.setup import Clocks, Image
from solbench_repro.reporting import Reporter
from solbench_repro.runtime.interface import Runtime
from solbench_repro.runtime.native import NativeRuntime


@dataclass(frozen=True)
class Bench:
    runtime: Runtime
    protocol: ProtocolName
    card: Card | None = None
    clocks: Clocks | None = None
    image_files: Mapping[str, bytes] = field(default_factory=dict)


@contextmanager
def open_bench(options: RunOptions, lock_required: bool, reporter: Reporter) -> Iterator[Bench]:
    """`lock_required` is SOL-ExecBench's lock_clocks, which asks for a check and sets nothing."""
    with ExitStack() as stack:
        card = _find_card(stack, options, reporter)
        runtime = _open_runtime(stack, options, reporter)
        if card is None:
            yield Bench(runtime, ProtocolName.CPU)
            return
        stack.enter_context(reserve(card, reporter))
        clocks = _fix_clocks(stack, card, options, lock_required, reporter)
        yield Bench(runtime, ProtocolName(options.protocol or ProtocolName.SOL), card, clocks)


def _find_card(stack: ExitStack, options: RunOptions, reporter: Reporter) -> Card | None:
    if options.rules_out_gpu:
        return None
    try:
        return choose_card(stack.enter_context(open_cards()), options.gpu)
    except NoGpuError as error:
        if options.gpu_demand:
            raise NoGpuError(
                f"{error} {options.gpu_demand} needs one. Use a GPU host, or try the tool "
                "with --device cpu."
            ) from error
    reporter.note("No GPU found: timing on the CPU, under cpu-v1. No GPU result compares with it.")
    return None


def _open_runtime(stack: ExitStack, options: RunOptions, reporter: Reporter) -> Runtime:
    if options.image is None:
        reporter.note("Native runtime: this run is unpinned and not isolated. --image gives both.")
        return NativeRuntime()
    if options.runtime == RuntimeName.NATIVE:
        raise InputError(f"{options.image} needs a container. Drop --runtime native.")
    from solbench_repro.runtime.docker import DockerRuntime
    from solbench_repro.runtime.engine import find_image, open_engine

    engine = stack.enter_context(open_engine())
    if (local := find_image(engine, options.image)) is None:
        raise MachineError(
            f"The engine has no image {options.image}. Pull, load or build it first."
        )
    return DockerRuntime(engine, local.id, Image(digest=local.digest), options.limits)


def _fix_clocks(
    stack: ExitStack, card: Card, options: RunOptions, lock_required: bool, reporter: Reporter
) -> Clocks:
    def enter(mode: ClockMode) -> Clocks:
        wanted = choose_clocks(card, mode, options.sm_mhz, options.memory_mhz)
        return stack.enter_context(fixed_clocks(card, wanted, reporter))

    if options.clocks is not None:
        return enter(ClockMode(options.clocks))
    if lock_required:
        try:
            return enter(ClockMode.VERIFY)
        except ClocksNotFixedError as error:
            reporter.note(str(error))
    elif options.sm_mhz or options.memory_mhz:
        raise InputError("A named clock needs --clocks lock or --clocks verify. Add one.")
    return enter(ClockMode.OBSERVE)
