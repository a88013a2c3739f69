"""Recipes and locks, and installing them with no Docker."""

import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from solbench_repro.bundle import Trust, verify_bundle
from solbench_repro.image.locks import require_lock
from solbench_repro.image.packages import Package
from solbench_repro.image.recipes import require_recipe
from solbench_repro.image.sbom import bill_of_materials
from solbench_repro.problem.solution import Language
from support.bundles import unzip
from support.problems import ROOT, cli, write_problem

RELEASED_BUNDLE = ROOT / "tests/formats/v1/image.zip"
GPU_IMAGES = ["b200-v1.1", "h200-v1.1", "h100-v1.1", "a100-v1.1"]


def inspect(name):
    return json.loads(cli("image", "inspect", name, "--json", expect=0).stdout)


def test_every_named_image_is_locked_but_the_leaderboards():
    listed = json.loads(cli("image", "list", "--json", expect=0).stdout)
    locked = {image["name"]: image["locked"] for image in listed}
    assert locked == dict.fromkeys([*GPU_IMAGES, "cpu"], True) | {"leaderboard-v1.1": False}


def test_the_gpu_stack_covers_every_language_and_the_docs_list_its_differences():
    b200 = inspect("b200-v1.1")
    # No image has TileLang, and a standalone program brings its own build.
    assert set(b200["languages"]) == set(Language.__args__) - {"tilelang", "program"}
    assert b200["packages"]["torch"] == "2.11.0" and b200["packages"]["python"].startswith("3.12")
    manual = " ".join((ROOT / "docs/machines.md").read_text().split())
    assert b200["differences"] and all(text in manual for text in b200["differences"])


@pytest.mark.parametrize("path", sorted(ROOT.glob("images/*.lock.json")), ids=lambda p: p.name)
def test_locks_hold_hashes_and_no_address(path):
    lock = json.loads(path.read_text())
    assert "@sha256:" in lock["base"] and "://" not in path.read_text()
    assert all(re.fullmatch(r"\w{64}", item["sha256"]) for item in lock["conda"] + lock["wheels"])


@pytest.mark.parametrize(
    ("recipe", "words"),
    [
        ('extends = "cpu"\ntarget = "v100"', "field target"),
        ('extends = "mine.toml"', "no cycle"),
        ('extends = "cpu"\n[pip]\nsix = "@ file:///etc"', "field pip.six"),
        ('extends = "cpu"\n[pip]\nsix = ""', "image lock"),
        ("extends = cpu", "Mend the TOML"),
    ],
)
def test_bad_recipes_name_their_cause(recipe, words):
    Path("mine.toml").write_text(recipe)
    assert words in cli("image", "build", "mine.toml", expect=2).stderr


def test_a_users_recipe_is_locked_installed_and_run_natively(tmp_path):
    home = {"XDG_DATA_HOME": str(tmp_path / "data")}
    recipe = 'extends = "cpu"\nlanguages = ["pytorch"]\n[pip]\neinops = "==0.8.1"\n'
    Path("mine.toml").write_text(recipe)
    cli("image", "lock", "mine.toml", expect=0)
    assert inspect("mine.toml")["packages"] == inspect("cpu")["packages"] | {"einops": "0.8.1"}

    Path("kernel.py").write_text(
        "from einops import einsum\ndef run(x, w):\n    return einsum(x, w, 'n k, k m -> n m')\n"
    )
    run = ["run", write_problem("problem"), "--solution", "kernel.py", "--trials", 1]
    cli(
        *run, "--image", "mine.toml", "--runtime", "native", "--bundle", "b.zip", env=home, expect=0
    )
    setup = verify_bundle(Path("b.zip"), Trust.own_key()).predicate.setup
    assert setup.runtime.pinned and not setup.runtime.isolated
    assert setup.runtime.image.recipe_digest == inspect("mine.toml")["recipe_digest"]
    assert setup.software.libraries["python"].startswith("3.12")


def test_a_download_with_another_hash_is_refused(tmp_path):
    lock = json.loads((ROOT / "images/cpu.lock.json").read_text())
    lock |= {"conda": [], "installer": lock["installer"] | {"sha256": "0" * 64}}
    Path("mine.toml").write_text('extends = "cpu"')
    Path("mine.lock.json").write_text(json.dumps(lock))
    cache = {"XDG_CACHE_HOME": str(tmp_path / "cache")}
    done = cli("image", "build", "mine.toml", "--runtime", "native", env=cache, expect=3)
    assert "is not the locked file" in done.stderr


def test_package_urls_are_canonical():
    locked, version = require_lock(require_recipe("cpu")), {"version": "1!2.0+cu130"}
    (python,) = (item for item in locked.lock.conda if item.name == "python")
    wheel = Package(name="some_wheel", file="some.whl", sha256=python.sha256, **version)
    packages = {"conda": [python.model_copy(update=version)], "wheels": [wheel]}
    bill = bill_of_materials(replace(locked, lock=locked.lock.model_copy(update=packages)), None)
    assert [component["purl"] for component in bill["components"]] == [
        "pkg:conda/python@1%212.0%2Bcu130?channel=conda-forge&subdir=linux-64",
        "pkg:pypi/some-wheel@1%212.0%2Bcu130",
    ]


@pytest.fixture
def later_release(tmp_path):
    """Its `cpu` recipe has changed, and its smoke test asks for what the old one lacks."""
    for folder in ("toolkit", "images"):
        shutil.copytree(ROOT / folder, tmp_path / "later" / folder)
    with Path("later/images/cpu.toml").open("a") as recipe:
        recipe.write('[environment]\nLATER = "1"\n')
    Path("later/images/smoke/pytorch.py").write_text("import os\nos.environ['LATER']\n")
    return {"PYTHONPATH": str(tmp_path / "later/toolkit"), "XDG_DATA_HOME": str(tmp_path / "data")}


def reproduce_released(env):
    rerun = ["--any-signer", "--runtime", "native", "--trials", 1, "--bundle", "rerun.zip"]
    return cli("reproduce", RELEASED_BUNDLE, *rerun, env=env)


def test_a_released_recipe_needs_no_consent_once_it_has_changed(later_release):
    # It gets as far as the installation, which such a folder stops.
    done = reproduce_released(later_release | {"XDG_DATA_HOME": str(Path("a space").absolute())})
    assert done.returncode == 3 and "cpu is not installed yet. Installing it." in done.stderr


@pytest.mark.slow
def test_a_later_release_rebuilds_a_released_bundles_own_image(later_release):
    done = reproduce_released(later_release)
    assert Path("rerun.zip").exists(), done.stderr
    original, rerun = (
        verify_bundle(path, Trust.any_signer()) for path in (RELEASED_BUNDLE, Path("rerun.zip"))
    )
    digests = {one.predicate.setup.runtime.image.recipe_digest for one in (original, rerun)}
    assert rerun.passed and len(digests) == 1
    assert unzip("rerun.zip")["image/recipe.json"] == unzip(RELEASED_BUNDLE)["image/recipe.json"]
