"""Whether a GPU suits an image."""

from solbench_repro.gpu.targets import target_of
from solbench_repro.image.recipes import Recipe


def wrong_model(recipe: Recipe, gpu_name: str) -> str | None:
    """The refusal and its remedy, if the image is for another GPU."""
    wanted = recipe.gpu_target
    if wanted is None or wanted.fits(gpu_name):
        return None
    fitting = target_of(gpu_name)
    remedy = (
        f"Use --image {fitting.name}-v1.1."
        if fitting
        else "No named image fits it: run natively, or give --image a Docker reference."
    )
    return f"{recipe.name} is for the {wanted.model}, but this GPU is {gpu_name}. {remedy}"


def old_driver(recipe: Recipe, driver: str) -> str | None:
    if recipe.minimum_driver is None or int(driver.partition(".")[0]) >= recipe.minimum_driver:
        return None
    return (
        f"{recipe.name} needs NVIDIA driver {recipe.minimum_driver} or newer, and this host has "
        f"{driver}. Have the driver upgraded."
    )
