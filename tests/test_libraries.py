"""The libraries that a solution imports are a part of its result."""

import json
import os
import shutil
import subprocess
import zipfile
from dataclasses import replace
from pathlib import Path

import pytest

from solbench_repro.bundle import Trust, verify_bundle
from solbench_repro.bundle.withholding import withhold
from solbench_repro.campaign.tasks import plan_tasks
from solbench_repro.choices import Part
from solbench_repro.errors import InputError, MachineError
from solbench_repro.evaluation.distributions import (
    find_distributions,
    refuse_hidden_layer,
    require_same,
)
from solbench_repro.evaluation.machine import SoftwareStack
from solbench_repro.image.layer_files import unpack_layer
from solbench_repro.image.layer_locking import image_with
from solbench_repro.image.locking import lock_recipe
from solbench_repro.image.locks import require_lock
from solbench_repro.image.recipes import require_recipe
from solbench_repro.image.sbom import image_files
from solbench_repro.image.sources import Sources
from solbench_repro.problem import load_problem, load_solution
from solbench_repro.problem.installed import ImportPath
from solbench_repro.problem.solution_files import load_file, solution_warnings
from solbench_repro.remote.calls import decode, encode
from solbench_repro.reporting import SILENT
from solbench_repro.review.differences import differences
from solbench_repro.runtime.native import NativeRuntime
from support.bundles import write_bundle
from support.engines import needs_engine
from support.problems import in_process, write_problem

PROBLEM = """\
import torch
WORKLOADS = [{"n": 8}]
def inputs(n): return (torch.randn(n),)
def reference(x): return 2 * x
"""
MYLIB = {
    "mylib/__init__.py": "",
    "mylib/ops.py": "from .factor import TWO\ndef double(x): return TWO * x\n",
    "mylib/factor.py": "TWO = 2\n",
}
# It needs nothing from an index, and packs whatever it is given.
BACKEND = """\
import pathlib, zipfile
def build_wheel(folder, config_settings=None, metadata_directory=None):
    name = "mylib-1.0-py3-none-any.whl"
    files = {str(it): it.read_text() for it in sorted(pathlib.Path("mylib").glob("*.*"))}
    with zipfile.ZipFile(f"{folder}/{name}", "w") as wheel:
        for path, text in (files | INFO).items():
            wheel.writestr(zipfile.ZipInfo(path), text)
    return name
"""


def put(folder, files):
    for name, text in files.items():
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, name).write_text(text)
    return Path(folder).absolute()


def distribution(name, files, requires=()):
    info = f"{name}-1.0.dist-info"
    needs = "".join(f"Requires-Dist: {it}\n" for it in requires)
    whole = files | {
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n{needs}",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    return whole | {f"{info}/RECORD": "".join(f"{it},,\n" for it in [*whole, f"{info}/RECORD"])}


def write_wheel(name="mylib", files=MYLIB, requires=("torch>=2",)):
    path = Path(f"{name}-1.0-py3-none-any.whl").absolute()
    with zipfile.ZipFile(path, "w") as wheel:
        for member, text in distribution(name, files, requires).items():
            wheel.writestr(member, text)
    return path


def git(folder, *arguments):
    identity = ["-c", "user.name=tests", "-c", "user.email=tests@example.org"]
    command = ["git", "-C", folder, *identity, *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


@pytest.fixture
def site(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(folder := Path("site").absolute()))
    return folder


@pytest.fixture
def no_index(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("UV_OFFLINE", "1")


def native():
    return SoftwareStack(NativeRuntime())


def found(choice="mylib.ops::double", stack=None):
    return find_distributions(load_file(Path(choice), None), stack or native())


def layered(image):
    locked, folder = require_lock(require_recipe(image)), Path("layer").absolute()
    unpack_layer(locked.layer, locked.lock, folder, Sources(), SILENT)
    return SoftwareStack(NativeRuntime(), locked=locked, layer=folder)


def test_a_solution_of_the_stack_alone_reads_no_installation(monkeypatch):
    monkeypatch.setattr(ImportPath, "native", lambda *_: pytest.fail("It looked."))
    script = "if __name__ == '__main__':\n    import pytest\n"
    put(".", {"k.py": f"import math, torch, triton\ndef run(x): return x\n{script}"})
    assert found("k.py") == []


def test_what_torch_requires_is_the_stacks():
    put(".", {"k.py": "import sympy, tomlkit\ndef run(x): return x\n"})
    assert [it.name for it in found("k.py")] == ["tomlkit"]


@pytest.mark.parametrize(
    "code",
    [
        "from mylib.ops import double as run",
        "def run(x):\n    import mylib.ops",
        "import importlib\nrun = importlib.import_module('mylib.ops').double",
    ],
)
def test_a_library_is_found_with_what_it_declares_and_what_it_imports(site, code):
    files = MYLIB | {"mylib/factor.py": "from undeclared import TWO\n"}
    put(site, distribution("mylib", files, ["Declared>=1", "unused; extra == 'test'"]))
    for name in ("declared", "undeclared", "unused"):
        put(site, distribution(name, {f"{name}.py": ""}))
    put(".", {"k.py": code})
    assert [it.name for it in found("k.py")] == ["declared", "mylib", "undeclared"]


def test_an_edit_to_an_installed_file_is_another_implementation(site, evaluation, key):
    put(site, distribution("mylib", MYLIB))
    before = found()
    put(site, {"mylib/__pycache__/ops.pyc": "", "mylib-1.0.dist-info/INSTALLER": "uv"})
    assert found() == before
    put(site, {"mylib/factor.py": "TWO = 3.0\n"})
    bundles = []
    for number, imported in enumerate((before, after := found())):
        setup = evaluation.setup.model_copy(update={"distributions": imported})
        path = write_bundle(replace(evaluation, setup=setup), key, Path(f"{number}.zip"))
        bundles.append(verify_bundle(path, Trust.signers([key.fingerprint])))
    (difference,) = differences(*bundles)
    assert (difference.aspect, difference.item) == ("implementation", "imports.mylib")
    one, two = (it.record.manifests["manifests/implementation.json"] for it in bundles)
    assert one != two
    for here in (after, []):
        with pytest.raises(MachineError, match=r"--with mylib==1\.0"):
            require_same(before, here, native(), SILENT)


def test_a_campaign_does_not_reuse_a_pass_of_a_library_that_was_since_broken(site, monkeypatch):
    put(site, distribution("mylib", MYLIB))
    put(".", {"p.py": PROBLEM})
    # So that only the record can tell.
    monkeypatch.setattr("solbench_repro.campaign.origins._modules", lambda *_: ())
    command = ("run", "p.py", "--solution", "mylib.ops::double", "--trials", "1", "--device", "cpu")
    in_process(*command, "--out", "out", expect=0)
    again = in_process(*command, "--out", "out", expect=0)
    assert "1 reused" in again.stdout + again.stderr
    put(site, {"mylib/factor.py": "TWO = 3.0\n"})
    in_process(*command, "--out", "out", expect=1)


def test_a_campaign_does_not_reuse_a_pass_against_a_reference_whose_library_changed(
    site, monkeypatch
):
    put(site, distribution("mylib", MYLIB))
    problem = "from mylib.ops import double\n" + PROBLEM.replace("2 * x", "double(x)")
    put(".", {"p.py": problem, "k.py": "def run(x): return x + x\n"})
    # As for a library in site-packages.
    monkeypatch.setattr("solbench_repro.campaign.origins._modules", lambda *_: ())
    command = ("run", "p.py", "--solution", "k.py", "--trials", "1", "--device", "cpu")
    in_process(*command, "--out", "out", expect=0)
    first = Path("out/bundles/p/k.zip").read_bytes()
    in_process(*command, "--out", "out", expect=0)
    assert Path("out/bundles/p/k.zip").read_bytes() == first
    put(site, {"mylib/factor.py": "TWO = 3.0\n"})
    in_process(*command, "--out", "out", expect=1)


def test_a_name_may_be_of_a_class_or_of_its_attribute():
    assert load_file(Path("a.b::Norm"), None).spec.entry_function == "Norm"
    method = load_file(Path("a.b::Norm.apply"), None)
    assert method.files == {"solution.py": "from a.b import Norm\n\nrun = Norm.apply\n"}
    tasks = plan_tasks([write_problem("p")], solutions=["a.b::f", "a.b::g"])
    assert (
        [it.solution for it in tasks] == [it.load()[1].name for it in tasks] == ["a.b.f", "a.b.g"]
    )
    with pytest.raises(InputError, match=r"absent\.py"):
        load_file(Path("absent.py::run"), None)


def test_a_checkout_comes_along_without_what_may_not_be_published(site):
    private = {"mylib/local.py": "TOKEN = 1", "mylib/.env": "A=1", "other.py": ""}
    put(site, MYLIB | private | {".gitignore": "local.py\n", "mylib/tiles.json": "{}"})
    git(site, "init")
    git(site, "add", "mylib/tiles.json")
    solution = load_file(Path("mylib.ops::double"), None)
    assert solution.files.keys() == {*MYLIB, "mylib/tiles.json", "solution.py"}
    assert found() == []
    put(site, {"mylib/factor.py": "TWO = 3\n"})
    assert load_file(Path("mylib.ops::double"), None).digest != solution.digest


def test_a_checkout_can_be_read_from_a_copy(site):
    put(site, MYLIB)
    copy = put("copy", MYLIB | {"mylib/factor.py": "TWO = 3\n"})
    solution = load_file(Path("mylib.ops::double"), None, lambda it: copy / it.relative_to(site))
    assert solution.files["mylib/factor.py"] == "TWO = 3\n"


@pytest.mark.parametrize("rule", [{".gitignore": "mylib/"}, {".solbenchinclude": "!mylib"}])
def test_a_package_that_is_private_as_a_whole_stays_out(site, rule):
    put(site, MYLIB | rule)
    git(site, "init")
    assert [*load_file(Path("mylib.ops::double"), None).files] == ["solution.py"]
    assert [it.name for it in found()] == ["mylib"]


def test_a_modules_name_may_start_from_the_working_folder():
    put(".", MYLIB)
    assert load_file(Path("mylib.ops::double"), None).files.keys() == {*MYLIB, "solution.py"}


@pytest.mark.parametrize("left_out", ["mylib/_native.so", "mylib/factor.py"])
def test_a_checkout_whose_copy_would_not_work_is_recorded_by_its_digest(site, left_out):
    put(site, {left_out: "\0"} | MYLIB | {".gitignore": left_out})
    git(site, "init")
    problem, choice = load_problem(write_problem("p")), Path("mylib.ops::double")
    assert [*load_solution(problem, choice).files] == ["solution.py"]
    assert "only its digest" in solution_warnings(problem, choice)[0]
    (before,) = found()
    put(site, {left_out: "changed = 1"})
    assert (before.name, before.version) == ("mylib", None)
    assert found() != [before]


def test_a_wheel_has_the_same_digest_in_a_layer_as_installed(site, no_index, monkeypatch):
    stack = layered(image_with("cpu", [str(write_wheel())]))
    assert stack.locked.digest == require_lock(require_recipe("cpu")).digest
    assert decode(type(stack.locked), encode(type(stack.locked), stack.locked)) == stack.locked
    put(site, distribution("mylib", MYLIB))
    assert found(stack=stack) == found() != []


@pytest.mark.parametrize("as_commit", [False, True])
def test_a_folder_or_a_commit_becomes_a_wheel_that_names_no_path(no_index, tmp_path, as_commit):
    system = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    backend = f"INFO = {distribution('mylib', {})!r}\n{BACKEND}"
    build = {"pyproject.toml": system, "backend.py": backend, ".gitignore": "local.py\n"}
    folder = put("project", MYLIB | build | {"mylib/local.py": "TOKEN = 1"})
    for arguments in (["init"], ["add", "."], ["commit", "-m", "Start"]):
        git(folder, *arguments)
    commit = f"git+{folder.as_uri()}@{git(folder, 'rev-parse', 'HEAD')}"
    stack = layered(image_with("cpu", [commit if as_commit else "./project"]))
    assert {f"mylib/{it.name}" for it in (stack.layer / "mylib").iterdir()} == MYLIB.keys()
    files = {f"image/{name}": data for name, data in image_files(stack.locked, None).items()}
    assert not any(bytes(tmp_path) in data for data in files.values())
    assert files.keys() - withhold(files, [Part.SOLUTION]).keys() == {
        "image/wheels/mylib-1.0-py3-none-any.whl"
    }


def test_a_recipe_locks_its_layer_and_keeps_the_image_that_it_extends(no_index):
    wheel = write_wheel()
    put(".", {"mine.toml": f'extends = "cpu"\nwith = ["{wheel.name}"]\n'})
    with pytest.raises(InputError, match=r"image lock mine\.toml"):
        require_lock(require_recipe("mine.toml"))
    lock_recipe(require_recipe("mine.toml"), Sources())
    wheel.unlink()
    locked = require_lock(require_recipe("mine.toml"))
    assert locked.digest == require_lock(require_recipe("cpu")).digest
    assert [*locked.layer.carried] == [wheel.name]
    Path("mine.wheels", wheel.name).write_bytes(b"other")
    with pytest.raises(InputError, match="not the locked wheel"):
        require_lock(require_recipe("mine.toml"))


@pytest.mark.parametrize(
    ("image", "requirement", "words"),
    [
        (None, "einops", "Name one with --image"),
        ("cpu", "torch==2.9", "has torch .* already"),
        ("cpu", "./absent", "cannot be added"),
        ("cpu", "--index-url=x", "cannot be added"),
        ("cpu", "text-1-py3-none-any.whl", "is no wheel"),
    ],
)
def test_a_requirement_that_cannot_be_added_is_explained(no_index, image, requirement, words):
    put(".", {"text-1-py3-none-any.whl": "text"})
    with pytest.raises(InputError, match=words):
        image_with(image, [requirement])


def test_a_wheel_cannot_write_outside_its_layer(no_index):
    with pytest.raises(InputError, match="leaves its folder"):
        layered(image_with("cpu", [str(write_wheel(files={"../out.py": ""}))]))


def test_a_checkout_does_not_silently_stand_in_for_a_layer(site, no_index):
    stack = layered(image_with("cpu", [str(write_wheel())]))
    put(site, MYLIB)
    refuse_hidden_layer(load_file(Path("mylib.ops::double"), None), stack)
    put(site, {"mylib/factor.py": "TWO = 3\n"})
    with pytest.raises(InputError, match=r"its own mylib/factor\.py"):
        refuse_hidden_layer(load_file(Path("mylib.ops::double"), None), stack)


@needs_engine
def test_a_reviewer_reproduces_a_library_that_only_the_author_had(cpu_image, no_index, tmp_path):
    put(".", {"p.py": PROBLEM})
    wheel = write_wheel()
    chosen = ("--solution", "mylib.ops::double", "--image", "cpu", "--with", wheel)
    in_process("run", "p.py", *chosen, "--trials", "2", "--bundle", "a.zip", expect=0)
    wheel.unlink()
    shutil.rmtree(os.environ["XDG_CACHE_HOME"])
    assert "mylib 1.0" in in_process("reproduce", "a.zip", expect=2).stderr
    in_process("reproduce", "a.zip", "--build", "--trials", "2", "--bundle", "b.zip")
    first, second = (verify_bundle(Path(it), Trust.any_signer()) for it in ("a.zip", "b.zip"))
    assert second.passed
    assert [it.name for it in first.predicate.setup.distributions] == ["mylib"]
    assert second.predicate.setup.implementation == first.predicate.setup.implementation
    assert second.predicate.setup.runtime == first.predicate.setup.runtime
    with zipfile.ZipFile("a.zip") as bundle:
        assert json.loads(bundle.read("image/layer.json"))["wheels"][0]["file"] == wheel.name
        assert not any(bytes(tmp_path) in bundle.read(name) for name in bundle.namelist())
