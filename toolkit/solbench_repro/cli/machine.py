"""The options that choose a GPU, its clocks and an image."""

from typing import Annotated

import typer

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
Image = Annotated[
    str | None,
    typer.Option(
        "--image",
        metavar="NAME",
        help="A name from `image list`, a recipe file, or any image in the local Docker Engine.",
    ),
]
