"""The options that choose a GPU, its clocks, the software and the limits.

Each group extends the one before. A field goes to the field of `RunOptions` that has its name.
"""

import sys
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Annotated, Any

import typer

from solbench_repro.choices import ClockMode, Device, ProtocolName, RuntimeName
from solbench_repro.cli.groups import OptionGroup

if TYPE_CHECKING:
    from solbench_repro.evaluation import RunOptions

Gpu = Annotated[
    str | None,
    typer.Option(
        "--gpu",
        metavar="ID",
        help="An index as in nvidia-smi, or a UUID. Default: the first of CUDA_VISIBLE_DEVICES.",
    ),
]
SmClock = Annotated[
    int | None, typer.Option("--sm-clock", metavar="MHZ", min=1, help="In place of the preset.")
]
MemoryClock = Annotated[
    int | None, typer.Option("--memory-clock", metavar="MHZ", min=1, help="In place of the preset.")
]


@dataclass(frozen=True)
class PlaceGroup(OptionGroup):
    """For `doctor`, `profile`, `run` and `reproduce`."""

    heading = "Machine"

    image: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="A name from `image list`, a recipe file, or any image of the local Docker.",
        ),
    ] = None
    runtime: Annotated[
        RuntimeName | None,
        typer.Option(
            help="native runs the code with your rights. "
            "Default: docker for an image or a stranger's bundle, else native."
        ),
    ] = None
    gpu: Gpu = None
    host: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Use this machine, through ssh. Your key stays here."),
    ] = None
    remote_python: Annotated[
        str | None,
        typer.Option(metavar="PATH", help="A Python there with this tool. Default: install it."),
    ] = None

    def log_in(self) -> None:
        if self.host is not None:
            from solbench_repro.remote.ssh import log_in_early

            log_in_early(self.host, self.remote_python)


@dataclass(frozen=True)
class MachineGroup(PlaceGroup):
    """For `profile`, `run` and `reproduce`."""

    additions: Annotated[
        list[str] | None,
        typer.Option(
            "--with",
            metavar="REQUIREMENT",
            help="Add a package, a wheel, a ./folder or git+URL@COMMIT to the image. "
            "May be repeated.",
        ),
    ] = None
    device: Annotated[Device, typer.Option(help="auto takes a GPU if there is one.")] = Device.AUTO
    timeout: Annotated[
        float, typer.Option(metavar="SECONDS", help="For each workload in each trial.")
    ] = 600
    compile_timeout: Annotated[float, typer.Option(metavar="SECONDS", help="For C++.")] = 600
    clocks: Annotated[ClockMode | None, typer.Option(help="Only lock changes the GPU.")] = None

    def start_judge_early(self) -> None:
        """It then imports torch while this process imports all else."""
        is_native = self.host is None and self.image is None and not self.additions
        if is_native and "solbench_repro.evaluation" not in sys.modules:
            from solbench_repro.runtime.starting import start_early

            start_early()

    def run_options(self, **others: Any) -> "RunOptions":
        from solbench_repro.evaluation import Limits, RunOptions

        settings = asdict(self) | others
        if gibibytes := settings.pop("memory_limit", None):
            settings["limits"] = Limits(memory_bytes=gibibytes * 2**30)
        if additions := settings.pop("additions"):
            from solbench_repro.image.layer_locking import image_with

            settings["image"] = image_with(self.image, additions)
        return RunOptions(**settings)


@dataclass(frozen=True)
class MeasuringGroup(MachineGroup):
    """For `run` and `reproduce`."""

    sm_mhz: SmClock = None
    memory_mhz: MemoryClock = None
    protocol: Annotated[ProtocolName | None, typer.Option(help="How calls are timed.")] = None
    witness: Annotated[
        bool, typer.Option(help="Replay each call where the solution has no code on the host.")
    ] = True
    overlap: Annotated[
        bool, typer.Option(help="Start processes and compile ahead of their turns.")
    ] = True
    reference_budget: Annotated[
        float,
        typer.Option(metavar="SECONDS", help="For each workload. A slow reference is called less."),
    ] = 30
    memory_limit: Annotated[
        int | None,
        typer.Option(metavar="GIB", min=1, help="Of the container. Default: 3/4 of the host's."),
    ] = None
    keep_staging: Annotated[
        bool, typer.Option("--keep-staging", help="Keep the temporary folder.")
    ] = False
