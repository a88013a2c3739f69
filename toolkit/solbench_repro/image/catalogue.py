"""What is known of each image: its recipe, its lock, and where it is built."""

from contextlib import suppress
from typing import Any

from solbench_repro.errors import MachineError
from solbench_repro.image.locks import LockedRecipe, current_lock
from solbench_repro.image.native_build import is_installed
from solbench_repro.image.recipes import require_recipe, shipped_recipes
from solbench_repro.image.store import MovedTagError, find_built
from solbench_repro.runtime.engine import open_engine


def shipped_images() -> list[dict[str, Any]]:
    images = map(describe_image, shipped_recipes())
    keys = ("name", "description", "target", "locked", "built")
    return [{key: image[key] for key in keys} for image in images if image["target"]]


def describe_image(name: str) -> dict[str, Any]:
    found = require_recipe(name)
    recipe, lock = found.recipe, current_lock(found)
    target = recipe.gpu_target
    description: dict[str, Any] = {
        "name": recipe.name,
        "description": recipe.description,
        "target": recipe.target,
        "architecture": target and target.architecture,
        "sm_clock_mhz": target and target.sm_mhz,
        "minimum_driver": recipe.minimum_driver,
        "base": lock.base if lock else recipe.base,
        "languages": [name for name in recipe.languages if name not in recipe.unsupported],
        "locked": lock is not None,
        "built": [],
    }
    if lock:
        locked = LockedRecipe(recipe, lock)
        description |= _builds(locked) | {"recipe_digest": locked.digest}
        description["packages"] = {package.name: package.version for package in lock.packages}
    else:
        description["requirements"] = recipe.conda | recipe.pip
    return description | {"differences": recipe.differences}


def _builds(locked: LockedRecipe) -> dict[str, Any]:
    builds: dict[str, Any] = {"built": []}
    with suppress(MachineError), open_engine() as engine:
        try:
            image = find_built(engine, locked)
        except MovedTagError:
            image, builds["built"] = None, ["tag moved"]
        if image:
            builds = {"built": ["docker"], "tag": image.facts.tag, "digest": image.local.digest}
            builds["site_base"] = image.facts.site_base
    if is_installed(locked):
        builds["built"].append("native")
    return builds
