"""The options that choose a GPU, its clocks, the software and the limits."""

from typing import Annotated

import typer

from solbench_repro.choices import ClockMode, ProtocolName, RuntimeName
from solbench_repro.choices import Device as DeviceChoice

Gpu = Annotated[
    str | None,
    typer.Option(
        "--gpu",
        metavar="ID",
        help="An index as in nvidia-smi, or a UUID. Default: the first of CUDA_VISIBLE_DEVICES.",
    ),
]
Device = Annotated[DeviceChoice, typer.Option("--device", help="auto takes a GPU if there is one.")]
Clocks = Annotated[ClockMode | None, typer.Option("--clocks", help="Only lock changes the GPU.")]
SmClock = Annotated[
    int | None, typer.Option("--sm-clock", metavar="MHZ", min=1, help="In place of the preset.")
]
MemoryClock = Annotated[
    int | None, typer.Option("--memory-clock", metavar="MHZ", min=1, help="In place of the preset.")
]
Protocol = Annotated[ProtocolName | None, typer.Option("--protocol", help="How calls are timed.")]
Image = Annotated[
    str | None,
    typer.Option(
        "--image",
        metavar="NAME",
        help="A name from `image list`, a recipe file, or any image in the local Docker Engine.",
    ),
]
Runtime = Annotated[
    RuntimeName | None, typer.Option("--runtime", help="Default: docker with --image, else native.")
]
Timeout = Annotated[
    float, typer.Option("--timeout", metavar="SECONDS", help="For each workload in each trial.")
]
CompileTimeout = Annotated[
    float, typer.Option("--compile-timeout", metavar="SECONDS", help="For C++.")
]
MemoryLimit = Annotated[
    int | None,
    typer.Option(
        "--memory-limit", metavar="GIB", min=1, help="Of the container. Default: 3/4 of the host's."
    ),
]
KeepStaging = Annotated[bool, typer.Option("--keep-staging", help="Keep the temporary folder.")]
